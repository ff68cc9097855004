/* Each kind of report fires on a kernel with that bug, and stays silent on the kernel with its fix. */
#include "selftest.h"

#include <stdio.h>

#define WRITE_OWN "st.shared.b32 [%s4], %t;"
#define READ_OWN "ld.shared.b32 %r1, [%s4];"
#define READ_NEIGHBOUR "xor.b32 %r0, %s4, 4; ld.shared.b32 %r1, [%r0];"
#define READ_OTHER_WARP "xor.b32 %r0, %s4, 128; ld.shared.b32 %r1, [%r0];"
#define COPY_OWN "cp.async.ca.shared.global [%s4], [%in4], 4;"
#define COMMIT "cp.async.commit_group;"
#define BARRIER "bar.sync 0;"
#define WARP_BARRIER "bar.warp.sync -1;"
#define FAILED CUDA_ERROR_LAUNCH_FAILED

/* All run as one block of two warps. */
static const ReportCase mistakes[] = {
    {"out-of-bounds global", CUDA_ERROR_ILLEGAL_ADDRESS, "ld.global.b32 %r0, [%in4+0x10000000];",
     "ld.global.b32 %r0, [%in4+3840];"},
    {"misaligned global", CUDA_ERROR_MISALIGNED_ADDRESS, "st.global.v2.b32 [%out+4], {0, 0};",
     "st.global.v2.b32 [%out+8], {0, 0};"},
    {"out-of-bounds shared", CUDA_ERROR_ILLEGAL_ADDRESS, "ld.shared.b8 %r0, [%s+2048];",
     "ld.shared.b8 %r0, [%s+2047];"},
    {"out-of-bounds shared", CUDA_ERROR_ILLEGAL_ADDRESS, "ld.shared.b8 %r0, [%s+-1];",
     "ld.shared.b8 %r0, [memory];"},
    {"misaligned shared", CUDA_ERROR_MISALIGNED_ADDRESS, "ld.shared.b32 %r0, [%s+2];",
     "ld.shared.b16 %r0, [%s+2];"},
    {"race: read", FAILED, WRITE_OWN READ_NEIGHBOUR, WRITE_OWN READ_OWN WARP_BARRIER READ_NEIGHBOUR},
    {"race", FAILED, WRITE_OWN WARP_BARRIER READ_OTHER_WARP, WRITE_OWN BARRIER READ_OTHER_WARP},
    {"race: write", FAILED, READ_NEIGHBOUR READ_OWN WRITE_OWN, READ_NEIGHBOUR BARRIER READ_OWN WRITE_OWN},
    {"race: write", FAILED, "st.shared.b32 [%s], %t;", "st.shared.b32 [%s], 7; ld.shared.b32 %r0, [%s];"},
    {"race: write", FAILED, "add.u32 %r0, %s, %t; st.shared.b8 [%r0], 1; st.shared.b8 [%r0+1], 2;",
     "add.u32 %r0, %s, %t; st.shared.b8 [%r0], %t;"},
    {"unfinished cp.async: read", FAILED, COPY_OWN COMMIT BARRIER READ_OWN,
     COPY_OWN "cp.async.wait_all;" READ_OWN},
    {"unfinished cp.async: read", FAILED, COPY_OWN "cp.async.wait_group 0;" READ_OWN,
     COPY_OWN COMMIT "cp.async.wait_group 0;" READ_OWN},
    {"unfinished cp.async: read", FAILED, COPY_OWN COMMIT "cp.async.wait_group 1;" READ_OWN,
     COPY_OWN COMMIT COMMIT "cp.async.wait_group 1;" READ_OWN},
    {"unfinished cp.async: write", FAILED, COPY_OWN WRITE_OWN, COPY_OWN "cp.async.wait_all;" WRITE_OWN},
    {"race: read", FAILED, COPY_OWN BARRIER "cp.async.wait_all;" READ_NEIGHBOUR,
     COPY_OWN "cp.async.wait_all;" BARRIER READ_NEIGHBOUR},
    /* Long enough for the race detector's clock to start again. */
    {"unfinished cp.async", FAILED,
     COPY_OWN "mov.b32 %r2, 0; again: ld.shared.b32 %r1, [%s4+256];" BARRIER
              "add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 40000; @%p0 bra.uni again;" READ_OWN,
     "mov.b32 %r2, 0; again:" WRITE_OWN BARRIER READ_OTHER_WARP BARRIER
     "add.u32 %r2, %r2, 1; setp.lt.u32 %p0, %r2, 40000; @%p0 bra.uni again;"},
    {"barrier divergence", FAILED, "setp.lt.u32 %p0, %t, 5; @%p0 bra past;" BARRIER "past:",
     "setp.lt.u32 %p0, %t, 5; @%p0 bra away; back:" BARRIER "ret; away: bra back;"},
    {"barrier divergence", FAILED, "setp.lt.u32 %p0, %t, 32; @%p0 " BARRIER,
     "setp.lt.u32 %p0, %t, 64; @%p0 " BARRIER},
    {"warp divergence", FAILED, "setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, -1;",
     "setp.lt.u32 %p0, %t, 16; @%p0 shfl.sync.bfly.b32 %r0, %t, 1, 31, 0xFFFF;"},
    {"register %r1, which was never written", FAILED, "mov.b32 %r2, 1; add.u32 %r0, %r1, 1;",
     "mov.b32 %r1, 1; add.u32 %r0, %r1, 1;"},
    {"register %r1, which was never written", FAILED,
     "setp.lt.u32 %p0, %t, 9; @%p0 mov.b32 %r1, 1; selp.b32 %r0, 0, %r1, %p0;",
     "setp.lt.u32 %p0, %t, 9; @%p0 mov.b32 %r1, 1; selp.b32 %r0, %r1, 0, %p0;"},
    {"trap", FAILED, "setp.eq.u32 %p0, %t, 64; bar.red.or.pred %p0, 1, 64, %p0; @!%p0 trap;",
     "setp.eq.u32 %p0, %t, 40; bar.red.or.pred %p0, 1, 64, %p0; @!%p0 trap;"},
    {"runaway", CUDA_ERROR_LAUNCH_TIMEOUT, "forever: bra forever;", "bra done; done:"},
    {"trap", FAILED, "setp.eq.u32 %p0, %t, 63; @%p0 trap;", "setp.eq.u32 %p0, %t, 64; @%p0 trap;"},
};

void check_reports(const ReportCase *cases, size_t count, unsigned threads) {
    char place[32];
    snprintf(place, sizeof place, "PTX line %d:", BODY_LINE);
    for (size_t i = 0; i < count; i++) {
        check_equal(run(cases[i].broken, 1, threads), cases[i].status, cases[i].broken, __FILE__, __LINE__);
        const char *report = gpusim_last_report();
        check_equal(strstr(report, cases[i].report) && strstr(report, place), true, report, __FILE__,
                    __LINE__);
        CHECK_EQ(cuMemsetD8_v2((uintptr_t)output, 0, 1), cases[i].status);
        check_equal(run(cases[i].fixed, 1, threads), CUDA_SUCCESS, cases[i].fixed, __FILE__, __LINE__);
        CHECK_EQ(gpusim_last_report()[0], '\0');
    }
}

void test_reports(void) {
    check_reports(mistakes, COUNT(mistakes), 64);
}
