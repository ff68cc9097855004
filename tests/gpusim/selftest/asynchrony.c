/* Warps with roles: named barriers, mbarriers, bulk copies and setmaxnreg. */
#include "selftest.h"

/* `first` runs in the first of two warpgroups and `second` in the other. */
#define ROLES(first, second) "setp.lt.u32 %p3, %t, 128; @!%p3 bra other;" first "ret; other:" second
#define LEADER "setp.eq.u32 %p1, %t, 0;"
#define INIT(count) LEADER "@%p1 mbarrier.init.shared.b64 [%s+2040], " #count "; bar.sync 0;"
#define ARRIVE "mbarrier.arrive.shared.b64 _, [%s+2040];"
#define EXPECT(bytes) "@%p1 mbarrier.arrive.expect_tx.shared.b64 _, [%s+2040], " #bytes ";"
#define AWAIT(parity) \
    "{ poll: mbarrier.try_wait.parity.shared.b64 %p0, [%s+2040], " #parity "; @!%p0 bra poll; }"
#define PRODUCE "st.shared.b32 [%s4+-512], %t;"
#define CONSUME "ld.shared.b32 %r1, [%s4];"
#define FIRST_WORD "ld.shared.b32 %r1, [%s];"
#define BULK_LOAD(at)                                                                 \
    "@%p1 cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes [%s+" #at \
    "], [%in], 512, [%s+2040];"
#define FILL LEADER "st.shared.b32 [%s4], %t;"
#define BULK_STORE                                                                      \
    "bar.sync 0; @%p1 cp.async.bulk.global.shared::cta.bulk_group [%out], [%s], 1024; " \
    "cp.async.bulk.commit_group;"
#define DRAIN "cp.async.bulk.wait_group.read 0;"
#define PROXY "fence.proxy.async;"
#define COPY "cp.async.ca.shared.global [%s4+-512], [%in4], 4;"
#define SIGNAL "cp.async.mbarrier.arrive.noinc.shared.b64 [%s+2040];"
#define REGISTERS(change, count) "setmaxnreg." #change ".sync.aligned.u32 " #count ";"
#define FAILED CUDA_ERROR_LAUNCH_FAILED
#define STUCK CUDA_ERROR_LAUNCH_TIMEOUT

static const ReportCase mistakes[] = {
    {"race", FAILED, ROLES("bar.sync 1, 128;" CONSUME, PRODUCE "bar.sync 2, 128;"),
     ROLES("bar.sync 1, 256;" CONSUME, PRODUCE "bar.arrive 1, 256;")},
    {"race", FAILED, ROLES("bar.sync 1, 256;" CONSUME, "bar.arrive 1, 256;" PRODUCE),
     ROLES(CONSUME "bar.arrive 1, 256;", "bar.sync 1, 256;" PRODUCE)},
    {"deadlock", STUCK, ROLES("bar.sync 1, 256;", ""), ROLES("bar.sync 1, 128;", "")},
    {"race", FAILED, INIT(128) ROLES(AWAIT(1) CONSUME, PRODUCE ARRIVE),
     INIT(128) ROLES(AWAIT(0) CONSUME, PRODUCE ARRIVE)},
    /* The writer knows of one reader's arrival but not of the others'. */
    {"race: write", FAILED,
     INIT(32) ROLES(FIRST_WORD "setp.lt.u32 %p2, %t, 32; @%p2 " ARRIVE, AWAIT(0) PRODUCE),
     INIT(128) ROLES(FIRST_WORD ARRIVE, AWAIT(0) PRODUCE)},
    {"deadlock", STUCK, INIT(257) ARRIVE AWAIT(0), INIT(256) ARRIVE AWAIT(0)},
    {"never initialised", FAILED, ARRIVE, INIT(256) ARRIVE},
    {"overwritten", FAILED, INIT(256) "st.shared.b32 [%s+2040], 0; bar.sync 0;" ARRIVE, INIT(256) ARRIVE},
    {"more arrivals", FAILED, INIT(1) EXPECT(16) ARRIVE, INIT(257) EXPECT(16) ARRIVE},
    {"unfinished cp.async", FAILED, INIT(128) ROLES(AWAIT(0) CONSUME, COPY ARRIVE),
     INIT(128) ROLES(AWAIT(0) CONSUME, COPY SIGNAL)},
    /* A copy that signals may be waited for in either way. */
    {"unfinished cp.async", FAILED,
     INIT(128) ROLES("bar.sync 1, 256;" CONSUME, COPY SIGNAL "bar.sync 1, 256;"),
     INIT(128) ROLES("bar.sync 1, 256;" CONSUME, COPY SIGNAL "cp.async.wait_all; bar.sync 1, 256;")},
    {"race", FAILED, INIT(128) ROLES(AWAIT(0) CONSUME, ARRIVE COPY "cp.async.wait_all;"),
     INIT(128) ROLES(AWAIT(0) CONSUME, COPY SIGNAL "cp.async.wait_all;")},
    {"unfinished cp.async", FAILED, INIT(1) EXPECT(512) BULK_LOAD(0) "bar.sync 0;" FIRST_WORD,
     INIT(1) EXPECT(512) BULK_LOAD(0) AWAIT(0) FIRST_WORD},
    {"unfinished cp.async", FAILED, INIT(1) EXPECT(512) BULK_LOAD(512) BULK_LOAD(0) AWAIT(0) FIRST_WORD,
     INIT(1) EXPECT(1024) BULK_LOAD(512) BULK_LOAD(0) AWAIT(0) FIRST_WORD},
    {"this one has not", FAILED, INIT(1) EXPECT(512) BULK_LOAD(0) ROLES(AWAIT(0), FIRST_WORD),
     INIT(1) EXPECT(512) BULK_LOAD(0) ROLES(AWAIT(0) "bar.arrive 1, 256;", "bar.sync 1, 256;" FIRST_WORD)},
    {"deadlock", STUCK, INIT(1) EXPECT(528) BULK_LOAD(0) AWAIT(0), INIT(1) BULK_LOAD(0) EXPECT(512) AWAIT(0)},
    {"missing fence.proxy.async", FAILED, FILL BULK_STORE DRAIN, FILL PROXY BULK_STORE DRAIN},
    {"unfinished bulk store: write", FAILED, FILL PROXY BULK_STORE "bar.sync 0;" FILL DRAIN,
     FILL PROXY BULK_STORE DRAIN "bar.sync 0;" FILL},
    {"unfinished bulk store: exit", FAILED, FILL PROXY BULK_STORE "ret;", FILL PROXY BULK_STORE DRAIN},
    /* With no .maxnreg or thread limit, a kernel starts with 64 registers. */
    {"deadlock", STUCK, ROLES(REGISTERS(inc, 112), REGISTERS(dec, 24)),
     ROLES(REGISTERS(inc, 104), REGISTERS(dec, 24))},
};

enum {
    ROWS = 5,
    COLUMNS = 22,
    PITCH = 24,
    BOX_ROWS = 8,
    BOX_COLUMNS = 16,
    MAP_WORD = 1024,
    U32 = 2,
    SWIZZLE_64 = 2
};

static CUresult encode(uint32_t *map, uint32_t *tensor, uint64_t pitch, uint32_t box_columns) {
    return cuTensorMapEncodeTiled(map, U32, 2, tensor, (uint64_t[]){COLUMNS, ROWS}, (uint64_t[]){4 * pitch},
                                  (uint32_t[]){box_columns, BOX_ROWS}, (uint32_t[]){1, 1}, 0, SWIZZLE_64, 0,
                                  0);
}

/* Loads the box at (8, -1), shows shared memory after the tensor, and stores the box at (12, 0). */
static void boxes_are_clipped_and_swizzled(void) {
    for (uint32_t i = 0; i < ROWS * PITCH; i++)
        input[i] = 1 + i;
    CHECK_EQ(encode(input + MAP_WORD, input, PITCH - 1, BOX_COLUMNS), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(encode(input + MAP_WORD, input, PITCH, 2 * BOX_COLUMNS), CUDA_ERROR_INVALID_VALUE);
    CHECK_EQ(encode(input + MAP_WORD, input, PITCH, BOX_COLUMNS), CUDA_SUCCESS);
    CHECK_EQ(encode(input + MAP_WORD + 32, output, PITCH, BOX_COLUMNS), CUDA_SUCCESS);
    CHECK_EQ(run(INIT(1) EXPECT(
                     512) "add.u64 %d0, %in, 4096; add.u64 %d1, %d0, 128; mov.b32 %r2, -1; mov.b32 %r3, 0;"
                          "@%p1 cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes "
                          "[%s], [%d0, {8, %r2}], [%s+2040];" AWAIT(0) CONSUME
                 "st.global.b32 [%out4+4096], %r1; elect.sync _|%p2, -1; setp.lt.and.u32 %p2, %t, 32, %p2;"
                 "@%p2 cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%d1, {12, %r3}], [%s];"
                 "cp.async.bulk.commit_group;" DRAIN,
                 1, 128),
             CUDA_SUCCESS);
    for (int row = 0; row < BOX_ROWS; row++) {
        for (int column = 0; column < BOX_COLUMNS; column++) {
            const int value =
                row >= 1 && row <= ROWS && 8 + column < COLUMNS ? 1 + (row - 1) * PITCH + 8 + column : 0;
            CHECK_EQ(output[1024 + row * BOX_COLUMNS + (column ^ row / 2 * 4)], value);
            CHECK_EQ(output[row * PITCH + 12 + column], row < ROWS && 12 + column < COLUMNS ? value : 0);
        }
    }
}

void test_asynchrony(void) {
    boxes_are_clipped_and_swizzled();
    check_reports(mistakes, COUNT(mistakes), 256);
}
