/* Instructions give what the PTX manual defines. Expected values are worked out from it, or computed in C. */
#include "selftest.h"

#include <stdio.h>

/* Each leaves its answer in one of %h0, %r0, %d0 and %p0; the others stay zero. */
static const struct {
    const char *code;
    uint64_t expected;
} scalars[] = {
    {"sub.s16 %h0, 3, 5;", 0xFFFE},
    {"mul.hi.s32 %r0, -2, 0x40000001;", 0xFFFFFFFF},
    {"mul.hi.u64 %d0, -1, -1;", 0xFFFFFFFFFFFFFFFE},
    {"mad.wide.s32 %d0, -3, 0x7FFFFFFF, 1;", 0xFFFFFFFE80000004},
    {"div.s32 %r0, -7, 2;", 0xFFFFFFFD},
    {"rem.s32 %r0, -7, 2;", 0xFFFFFFFF},
    {"min.u32 %r1, -1, 2; min.s32 %r0, %r1, -1;", 0xFFFFFFFF},
    {"shr.s32 %r0, -8, 100;", 0xFFFFFFFF},
    {"shr.u32 %r0, -8, 1;", 0x7FFFFFFC},
    {"shl.b32 %r0, 1, 32;", 0},
    {"shf.l.wrap.b32 %r0, 0x80000000, 1, 33;", 3},
    {"bfe.s32 %r0, 0xA50, 4, 8;", 0xFFFFFFA5},
    {"bfi.b32 %r0, 0x12, 0xFFFF, 4, 8;", 0xF12F},
    {"prmt.b32 %r0, 0x33221180, 0x77665544, 0x8074;", 0xFF807744},
    {"lop3.b32 %r0, 0xF0, 0xCC, 0xAA, 0x6A;", 0x6A},
    {"clz.b32 %r1, 0; popc.b32 %r2, 7; add.s32 %r0, %r1, %r2;", 35},
    {"brev.b32 %r0, 6;", 0x60000000},
    {"setp.lt.s32 %p0, -1, 0;", 1},
    {"setp.lt.u32 %p0, -1, 0;", 0},
    {"setp.ne.f32 %p0, 0f7FC00000, 0f00000000;", 0},
    {"setp.geu.f64 %p0, 0d7FF8000000000000, 0d0000000000000000;", 1},
    {"mov.pred %p1, 1; not.pred %p2, %p1; selp.b32 %r0, 4, 5, %p2;", 5},
    {"mov.b64 {_, %r1}, 0x1234567800000000; mov.b32 {%h1, %h2}, %r1; mov.b32 %r0, {%h2, %h1};", 0x56781234},
    {"{ .reg .b32 %r0; mov.b32 %r0, 9; cvt.u64.u32 %d0, %r0; }", 9},
    {"fma.rn.f32 %r0, 0f3F800001, 0f3F800001, 0fBF800002;", 0x28800000}, /* 2^-46 */
    {"add.rp.f32 %r0, 0f3F800000, 0f00000001;", 0x3F800001},
    {"div.rz.f32 %r0, 0f3F800000, 0f40400000;", 0x3EAAAAAA},
    {"mul.ftz.f32 %r0, 0f00800000, 0f3F000000;", 0},
    {"max.f32 %r0, 0f7FC00000, 0fBF800000;", 0xBF800000},
    {"max.NaN.f32 %r0, 0f7FC00000, 0fBF800000;", 0x7FFFFFFF},
    {"min.f32 %r0, 0f00000000, 0f80000000;", 0x80000000},
    {"copysign.f32 %r0, 0f80000000, 0f40000000;", 0xC0000000},
    {"ex2.approx.ftz.f32 %r0, 0f40400000;", 0x41000000},
    {"sqrt.rn.f64 %d0, 0d4000000000000000;", 0x3FF6A09E667F3BCD},
    {"mov.b32 %r1, 0x3C004000; fma.rn.f16x2 %r0, %r1, %r1, %r1;", 0x40004600},
    {"mov.b16 %h1, 0x4040; mul.bf16 %h0, %h1, %h1;", 0x4110},
    {"cvt.rn.f16.f32 %h0, 0f477FF000;", 0x7C00}, /* 65520, halfway to the next power of two */
    {"cvt.rz.f16.f32 %h0, 0f7F000000;", 0x7BFF},
    {"cvt.rn.f16.f32 %h0, 0f33C00000;", 2}, /* 1.5 * 2^-24 */
    {"mov.b16 %h1, 0x8001; cvt.f32.f16 %r0, %h1;", 0xB3800000},
    {"cvt.rn.bf16x2.f32 %r0, 0f3F808000, 0f3F818000;", 0x3F803F82},
    {"cvt.rna.tf32.f32 %r0, 0f3F801000;", 0x3F802000},
    {"cvt.rn.satfinite.e4m3x2.f32 %h0, 0f7F800000, 0fBFC00000;", 0x7EBC},
    {"mov.b16 %h1, 0x7E01; cvt.rn.f16x2.e4m3x2 %r0, %h1;", 0x5F001800},
    {"cvt.rzi.s32.f32 %r0, 0f4F800000;", 0x7FFFFFFF},
    {"cvt.rmi.s32.f32 %r0, 0fBFC00000;", 0xFFFFFFFE},
    {"cvt.rzi.u32.f32 %r0, 0fBFC00000;", 0},
    {"cvt.rni.f32.f32 %r0, 0f40200000;", 0x40000000},
    {"cvt.rn.f32.u64 %r0, 0x8000008000000001;", 0x5F000001},
    {"mov.b32 %r1, 0x180; cvt.s32.s8 %r0, %r1;", 0xFFFFFF80},
    {"cvt.sat.u8.s32 %h0, 300;", 0xFF},
    {"st.shared.b8 [%s4+5], 0x80; add.s32 %r1, %s4, 8; ld.shared.s8 %h0, [%r1+-3];", 0xFF80},
    {"ld.shared.b32 %r0, [%s];", 0xFFFFFFFF},
    {"st.global.v2.b32 [%in], {7, 0x3F800000}; atom.global.add.f32 %r1, [%in+4], 0f3F800000;"
     "atom.acq_rel.gpu.global.cas.b32 %r2, [%in], 7, 8; ld.global.b64 %d0, [%in];",
     0x4000000000000008},
};

static void scalar_instructions_follow_the_manual(void) {
    for (size_t i = 0; i < COUNT(scalars); i++) {
        char body[1024];
        snprintf(body, sizeof body,
                 "mov.b16 %%h0, 0; mov.b32 %%r0, 0; mov.b64 %%d0, 0; mov.pred %%p0, 0;\n%s\n"
                 "@%%p0 mov.b32 %%r0, 1; cvt.u64.u16 %%d1, %%h0; cvt.u64.u32 %%d2, %%r0;\n"
                 "or.b64 %%d0, %%d0, %%d1; or.b64 %%d0, %%d0, %%d2; st.global.b64 [%%out], %%d0;",
                 scalars[i].code);
        CHECK_EQ(run(body, 1, 1), CUDA_SUCCESS);
        check_equal((uint64_t)output[1] << 32 | output[0], scalars[i].expected, scalars[i].code, __FILE__,
                    __LINE__);
    }
}

static void diverged_lanes_rejoin_and_exchange_values(void) {
    CHECK_EQ(run("mov.b32 %r0, 0; mov.b32 %r1, %t;"
                 "again: setp.eq.s32 %p0, %r1, 0; @%p0 bra done;"
                 "add.s32 %r0, %r0, %r1; sub.s32 %r1, %r1, 1; bra again;"
                 "done: shfl.sync.bfly.b32 %r2, %r0, 5, 31, -1; st.global.b32 [%out4], %r2;"
                 "shfl.sync.up.b32 %r2|%p1, %t, 2, 0x1800, -1; @%p1 st.global.b32 [%out4+256], %r2;"
                 "shfl.sync.idx.b32 %r2, %t, 3, 0x101F, -1; st.global.b32 [%out4+512], %r2;"
                 "vote.sync.ballot.b32 %r2, !%p1, -1; st.global.b32 [%out4+768], %r2;"
                 "redux.sync.add.s32 %r2, %t, -1; st.global.b32 [%out4+1024], %r2;",
                 1, 64),
             CUDA_SUCCESS);
    for (uint32_t t = 0; t < 64; t++) {
        CHECK_EQ(output[t], (t ^ 5) * ((t ^ 5) + 1) / 2);
        CHECK_EQ(output[64 + t], t % 8 >= 2 ? t - 2 : 0);
        CHECK_EQ(output[128 + t], t / 16 * 16 + 3);
        CHECK_EQ(output[192 + t], 0x03030303);
        CHECK_EQ(output[256 + t], t < 32 ? 496 : 1520);
    }
}

static void odd_blocks_run_their_warps_backwards(void) {
    CHECK_EQ(run("atom.global.add.u32 %r0, [%out+1024], 1; mov.u32 %r1, %ctaid.x;"
                 "mad.wide.u32 %d0, %r1, 256, %out4; st.global.b32 [%d0], %r0;",
                 2, 64),
             CUDA_SUCCESS);
    CHECK_EQ(output[0] < output[32] && output[64] > output[96], true);
}

int a_at(int row, int k) {
    return (row * 7 + k * k + row * k) % 9 - 4;
}
int b_at(int k, int column) {
    return (k * 5 + column * column * 3 + k * column) % 7 - 3;
}

uint32_t f32_of(int value) {
    union {
        float value;
        uint32_t bits;
    } pun = {.value = (float)value};
    return pun.bits;
}
uint32_t bf16_of(int value) {
    return f32_of(value) >> 16;
}
uint32_t s8_of(int value) {
    return (uint8_t)value;
}
uint32_t noisy_tf32_of(int value) {
    return f32_of(value) | 0x1FFF;
}
uint32_t f16_of(int value) {
    static const uint32_t magnitudes[] = {0, 0x3C00, 0x4000, 0x4200, 0x4400};
    return value < 0 ? 0x8000 | magnitudes[-value] : magnitudes[value];
}
uint32_t e5m2_of(int value) {
    return f16_of(value) >> 8;
}

/* A is 16 rows of 32 bytes. B follows it: 16-bit types by rows, for ldmatrix.trans; others by columns. */
static void check_product(const char *shape_and_types, int width, uint32_t (*encode)(int)) {
    const int depth = 32 / width;
    for (int k = 0; k < depth; k++) {
        for (int i = 0; i < 16; i++) {
            uint32_t a = encode(a_at(i, k));
            uint32_t b = encode(b_at(k, i % 8));
            memcpy((char *)input + i * 32 + k * width, &a, (size_t)width);
            memcpy((char *)input + 512 +
                       (width == 2 ? k * 16 + i % 8 * 2 : k * width / 16 * 128 + i % 8 * 16 + k * width % 16),
                   &b, (size_t)width);
        }
    }
    char body[2048];
    snprintf(
        body, sizeof body,
        "mad.lo.u32 %%r0, %%t, 16, %%s; mad.wide.u32 %%d0, %%t, 16, %%in;"
        "cp.async.cg.shared.global [%%r0], [%%d0], 16; cp.async.cg.shared.global [%%r0+512], [%%d0+512], 16;"
        "cp.async.commit_group; cp.async.wait_group 0; bar.sync 0;"
        "and.b32 %%r1, %%t, 15; and.b32 %%r2, %%t, 16; mad.lo.u32 %%r1, %%r1, 32, %%r2; add.u32 %%r1, %%r1, "
        "%%s;"
        "ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%%r4, %%r5, %%r6, %%r7}, [%%r1];"
        "ldmatrix.sync.aligned.m8n8.x2%s.shared.b16 {%%r8, %%r9}, [%%r0+512]; mov.b32 %%r3, %u;"
        "mma.sync.aligned.%s {%%r10, %%r11, %%r12, %%r13}, {%%r4, %%r5, %%r6, %%r7}, {%%r8, %%r9},"
        "    {%%r3, %%r3, %%r3, %%r3};"
        "mad.wide.u32 %%d1, %%t, 8, %%out;"
        "st.global.v2.b32 [%%d1], {%%r10, %%r11}; st.global.v2.b32 [%%d1+256], {%%r12, %%r13};",
        width == 2 ? ".trans" : "", encode == s8_of ? 100 : f32_of(100), shape_and_types);
    CHECK_EQ(run(body, 1, 32), CUDA_SUCCESS);
    for (int i = 0; i < 16 * 8; i++) {
        int sum = 100;
        for (int k = 0; k < depth; k++)
            sum += a_at(i / 8, k) * b_at(k, i % 8);
        CHECK_EQ(output[i], encode == s8_of ? (uint32_t)sum : f32_of(sum));
    }
}

static void tensor_cores_multiply_matrices(void) {
    check_product("m16n8k16.row.col.f32.f16.f16.f32", 2, f16_of);
    check_product("m16n8k16.row.col.f32.bf16.bf16.f32", 2, bf16_of);
    check_product("m16n8k8.row.col.f32.tf32.tf32.f32", 4, noisy_tf32_of);
    check_product("m16n8k32.row.col.s32.s8.s8.s32", 1, s8_of);
    check_product("m16n8k32.row.col.f32.e5m2.e5m2.f32", 1, e5m2_of);
}

/* Each quad pair multiplies its own A, made of other rows, by B. */
static void check_quad_products(bool a_by_columns, bool b_by_rows) {
    uint16_t halves[32][8];
    for (int lane = 0; lane < 32; lane++) {
        for (int i = 0, own = lane % 4, high = lane / 16 * 4, first = lane / 4 % 4 * 8 + high; i < 4; i++) {
            halves[lane][i] = (uint16_t)f16_of(a_by_columns ? a_at(first + i, own) : a_at(first + own, i));
            halves[lane][4 + i] = (uint16_t)f16_of(b_by_rows ? b_at(own, high + i) : b_at(i, high + own));
        }
    }
    memcpy(input, halves, sizeof halves);
    char body[1024];
    snprintf(body, sizeof body,
             "mad.wide.u32 %%d0, %%t, 16, %%in; ld.global.v4.b32 {%%r0, %%r1, %%r2, %%r3}, [%%d0]; mov.b32 "
             "%%r4, %u;"
             "mma.sync.aligned.m8n8k4.%s.%s.f32.f16.f16.f32 {%%r8, %%r9, %%r10, %%r11, %%r12, %%r13, %%r14, "
             "%%r15},"
             "    {%%r0, %%r1}, {%%r2, %%r3}, {%%r4, %%r4, %%r4, %%r4, %%r4, %%r4, %%r4, %%r4};"
             "mad.wide.u32 %%d1, %%t, 32, %%out; st.global.v4.b32 [%%d1], {%%r8, %%r9, %%r10, %%r11};"
             "st.global.v4.b32 [%%d1+16], {%%r12, %%r13, %%r14, %%r15};",
             f32_of(100), a_by_columns ? "col" : "row", b_by_rows ? "row" : "col");
    CHECK_EQ(run(body, 1, 32), CUDA_SUCCESS);
    for (int place = 0; place < 32 * 8; place++) {
        int lane = place / 8;
        int i = place % 8;
        int sum = 100;
        for (int k = 0; k < 4; k++)
            sum += a_at(lane / 4 % 4 * 8 + lane / 16 * 4 + (lane & 1) + (i & 2), k) *
                   b_at(k, (i & 4) + (lane & 2) + (i & 1));
        CHECK_EQ(output[place], f32_of(sum));
    }
}

static void stmatrix_transposes(void) {
    CHECK_EQ(run("mad.lo.u32 %r0, %t, 0x20002, 0x10000; mad.lo.u32 %r1, %t, 16, %s;"
                 "stmatrix.sync.aligned.m8n8.x1.trans.shared.b16 [%r1], {%r0}; bar.warp.sync -1;"
                 "ld.shared.u16 %r2, [%s4]; st.global.b32 [%out4], %r2;",
                 1, 32),
             CUDA_SUCCESS);
    for (uint32_t t = 0; t < 32; t++)
        CHECK_EQ(output[t], 2 * t % 8 * 8 + 2 * t / 8);
}

static void short_copies_fill_with_zeros(void) {
    input[0] = 0x44332211;
    CHECK_EQ(run("setp.eq.u32 %p0, %t, 0; selp.b64 %d0, %in, 0, %p0; selp.b32 %r0, 3, 0, %p0;"
                 "cp.async.ca.shared.global [%s4], [%d0], 4, %r0; cp.async.wait_all;"
                 "ld.shared.b32 %r1, [%s4]; st.global.b32 [%out4], %r1;",
                 1, 2),
             CUDA_SUCCESS);
    CHECK_EQ(output[0], 0x332211);
    CHECK_EQ(output[1], 0);
}

void test_results(void) {
    scalar_instructions_follow_the_manual();
    diverged_lanes_rejoin_and_exchange_values();
    odd_blocks_run_their_warps_backwards();
    tensor_cores_multiply_matrices();
    for (int layouts = 0; layouts < 4; layouts++)
        check_quad_products(layouts & 1, layouts & 2);
    stmatrix_transposes();
    short_copies_fill_with_zeros();
}
