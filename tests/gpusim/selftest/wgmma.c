/* wgmma in each type and canonical layout of the manual, and each rule about waiting and fencing. */
#include "selftest.h"

#include <stdio.h>
#include <stdlib.h>

enum { M = 64, N = 16, B_START = 10240, OPERAND_BYTES = 14336 };

typedef struct {
    const char *types, *immediates;
    int width;
    uint32_t (*encode)(int);
    int span; /* Of the swizzle; 16 for none. */
    bool transposed, a_in_registers;
} Product;

/* The two byte offsets of a descriptor, chosen to differ and to leave no overlap. */
static int leading_of(const Product *product) {
    if (product->span == 16)
        return 128;
    return product->transposed ? 16 * product->span : 16;
}
static int stride_of(const Product *product) {
    return product->span == 16 ? 256 : 8 * product->span;
}

/* The manual's table of canonical layouts, in bytes. */
static int place_of(const Product *product, int outer, int k) {
    const int span = product->span;
    const int leading = leading_of(product);
    const int stride = stride_of(product);
    const int across = outer * product->width;
    const int along = k * product->width;
    int place;
    if (product->transposed && span == 16)
        place = across % 16 + across / 16 * stride + k % 8 * 16 + k / 8 * leading;
    else if (product->transposed)
        place = across % span + across / span * leading + k % 8 * span + k / 8 * stride;
    else
        place = outer % 8 * span + outer / 8 * stride + along % 16 + along / 16 * (span == 16 ? leading : 16);
    return place ^ (place >> 7 & (span / 16 - 1)) << 4;
}

static void lay_out(const Product *product) {
    for (int k = 0, width = product->width; k < 32 / width; k++) {
        for (int i = 0; i < M; i++) {
            const uint32_t a = product->encode(a_at(i, k));
            const uint32_t b = product->encode(b_at(k, i % N));
            const int byte = k * width;
            const int thread = i / 16 * 32 + i % 8 * 4 + byte % 16 / 4;
            const int in_fragment = thread * 16 + (byte / 16 * 2 + i % 16 / 8) * 4 + byte % 4;
            memcpy((char *)input + (product->a_in_registers ? in_fragment : place_of(product, i, k)), &a,
                   (size_t)width);
            memcpy((char *)input + B_START + place_of(product, i % N, k), &b, (size_t)width);
        }
    }
}

static void check_product(Product product, int sign, int addend) {
    static const uint64_t modes_by_span[] = {[16] = 0, [32] = 3, [64] = 2, [128] = 1};
    const uint64_t mode = modes_by_span[product.span];
    const uint64_t layout =
        mode << 62 | (uint64_t)stride_of(&product) / 16 << 32 | (uint64_t)leading_of(&product) / 16 << 16;
    uint32_t (*sum_of)(int) = product.encode == s8_of ? NULL : f32_of;
    char body[4096];
    lay_out(&product);
    snprintf(
        body, sizeof body,
        "mul.lo.u32 %%r0, %%t, 16; copy: add.u32 %%r1, %%r0, %%s; mad.wide.u32 %%d0, %%r0, 1, %%in;"
        "cp.async.cg.shared.global [%%r1], [%%d0], 16; add.u32 %%r0, %%r0, 2048; setp.lt.u32 %%p0, %%r0, %d;"
        "@%%p0 bra copy; cp.async.wait_all; fence.proxy.async; bar.sync 0;"
        "mad.wide.u32 %%d0, %%t, 16, %%in; ld.global.v4.b32 {%%r0, %%r1, %%r2, %%r3}, [%%d0];"
        "shr.u32 %%r4, %%s, 4; mad.wide.u32 %%d1, %%r4, 1, 0x%llx; add.u64 %%d2, %%d1, %d; mov.b32 %%r8, %u;"
        "mov.b64 %%d3, {%%r8, %%r8}; mov.b32 %%r9, %%r8; mov.b64 {%%r10, %%r11}, %%d3;"
        "mov.b64 {%%r12, %%r13}, %%d3; mov.b64 {%%r14, %%r15}, %%d3; wgmma.fence.sync.aligned;"
        "wgmma.mma_async.sync.aligned.m64n16k%d.%s {%%r8, %%r9, %%r10, %%r11, %%r12, %%r13, %%r14, %%r15}, "
        "%s, %%d2, %s;"
        "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
        "mad.wide.u32 %%d0, %%t, 32, %%out; st.global.v4.b32 [%%d0], {%%r8, %%r9, %%r10, %%r11};"
        "st.global.v4.b32 [%%d0+16], {%%r12, %%r13, %%r14, %%r15};",
        OPERAND_BYTES, (unsigned long long)layout, B_START / 16, sum_of ? sum_of(100) : 100,
        32 / product.width, product.types, product.a_in_registers ? "{%r0, %r1, %r2, %r3}" : "%d1",
        product.immediates);
    CHECK_EQ(run_with_shared(body, 1, 128, OPERAND_BYTES), CUDA_SUCCESS);
    for (int place = 0; place < M * N; place++) {
        int thread = place / 8;
        int i = place % 8;
        int sum = addend;
        int row = thread / 32 * 16 + thread % 32 / 4 + (i & 2) * 4;
        int column = i / 4 * 8 + thread % 4 * 2 + i % 2;
        for (int k = 0; k < 32 / product.width; k++)
            sum += sign * a_at(row, k) * b_at(k, column);
        CHECK_EQ(output[place], sum_of ? sum_of(sum) : (uint32_t)sum);
    }
}

static void products_follow_their_descriptors(void) {
    for (int span = 16; span <= 128; span *= 2) {
        check_product((Product){.types = "f32.f16.f16",
                                .immediates = "1, 1, 1, 0, 0",
                                .width = 2,
                                .encode = f16_of,
                                .span = span},
                      1, 100);
        check_product((Product){.types = "f32.bf16.bf16",
                                .immediates = "1, -1, 1, 1, 1",
                                .width = 2,
                                .encode = bf16_of,
                                .span = span,
                                .transposed = true},
                      -1, 100);
        check_product((Product){.types = "f32.f16.f16",
                                .immediates = "0, -1, -1, 1",
                                .width = 2,
                                .encode = f16_of,
                                .span = span,
                                .transposed = true,
                                .a_in_registers = true},
                      1, 0);
        for (int registers = 0; registers < 2; registers++) {
            check_product((Product){.types = "f32.tf32.tf32",
                                    .immediates = "1, 1, -1",
                                    .width = 4,
                                    .encode = noisy_tf32_of,
                                    .span = span,
                                    .transposed = false,
                                    .a_in_registers = registers},
                          -1, 100);
            check_product((Product){.types = "f32.e5m2.e5m2",
                                    .immediates = "1, 1, 1",
                                    .width = 1,
                                    .encode = e5m2_of,
                                    .span = span,
                                    .transposed = false,
                                    .a_in_registers = registers},
                          1, 100);
            check_product((Product){.types = "s32.s8.s8",
                                    .immediates = "1",
                                    .width = 1,
                                    .encode = s8_of,
                                    .span = span,
                                    .transposed = false,
                                    .a_in_registers = registers},
                          1, 100);
        }
    }
}

/* With both offsets zero, B is the first 128 bytes. */
#define BEGIN "shr.u32 %r0, %s, 4; cvt.u64.u32 %d0, %r0;"
#define PRODUCT(scale)                                                                               \
    "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%r4, %r5, %r6, %r7}, {%r0, %r0, %r0, %r0}, " \
    "%d0, " scale ", 1, 1, 0;"
#define FENCE "wgmma.fence.sync.aligned;"
#define COMMIT "wgmma.commit_group.sync.aligned;"
#define WAIT(groups) "wgmma.wait_group.sync.aligned " #groups ";"
#define START BEGIN FENCE PRODUCT("0") COMMIT
#define READ_SUM "st.global.b32 [%out4], %r5;"
#define WRITE_B "st.shared.b32 [%s4], %t;"
#define PROXY "fence.proxy.async.shared::cta;"
#define BARRIER "bar.sync 0;"
#define FAILED CUDA_ERROR_LAUNCH_FAILED

static const ReportCase mistakes[] = {
    {"unfinished wgmma: read of register %r5", FAILED, START READ_SUM, START WAIT(0) READ_SUM},
    {"unfinished wgmma: read", FAILED, START WAIT(1) READ_SUM, START COMMIT WAIT(1) READ_SUM},
    {"unfinished wgmma: read", FAILED, BEGIN FENCE PRODUCT("0") WAIT(0) READ_SUM,
     START PRODUCT("1") COMMIT WAIT(0) READ_SUM},
    {"unfinished wgmma: write of register %r0", FAILED, START "mov.b32 %r0, 0;",
     START "mov.b32 %r1, %r0;" WAIT(0) "mov.b32 %r0, 0;"},
    {"unfinished wgmma: write of shared", FAILED, START BARRIER WRITE_B WAIT(0),
     START WAIT(0) BARRIER WRITE_B},
    {"race", FAILED, START WAIT(0) WRITE_B, START WAIT(0) "st.shared.b32 [%s4+128], %t;"},
    {"unwritten register %r4", FAILED, BEGIN FENCE PRODUCT("1"), START WAIT(0)},
    {"missing wgmma.fence", FAILED, BEGIN PRODUCT("0"), START WAIT(0)},
    {"missing wgmma.fence", FAILED, START WAIT(0) READ_SUM PRODUCT("1"),
     START WAIT(0) READ_SUM FENCE PRODUCT("1") COMMIT WAIT(0)},
    {"missing wgmma.fence", FAILED, FENCE BEGIN PRODUCT("0"), START WAIT(0)},
    {"missing fence.proxy.async", FAILED, WRITE_B BARRIER START, WRITE_B PROXY BARRIER START WAIT(0)},
    {"missing fence.proxy.async", FAILED, PROXY WRITE_B BARRIER START, WRITE_B BARRIER PROXY START WAIT(0)},
    {"other descriptors", FAILED,
     BEGIN "shr.u32 %r1, %t, 5; mad.wide.u32 %d0, %r1, 8, %d0;" FENCE PRODUCT("0"), START WAIT(0)},
    {"warpgroup divergence", FAILED, "setp.lt.u32 %p0, %t, 96; @%p0 bra past;" FENCE "past:",
     "setp.lt.u32 %p0, %t, 128; @%p0 bra past;" FENCE "past:"},
};

void test_wgmma(void) {
    products_follow_their_descriptors();
    check_reports(mistakes, COUNT(mistakes), 128);
    const char *copies =
        "cp.async.ca.shared.global [%s4], [%in4], 4; cp.async.wait_all;" BARRIER START WAIT(0);
    CHECK_EQ(run(copies, 1, 128), FAILED);
    setenv("GPUSIM_FENCES", "stores", 1);
    CHECK_EQ(run(WRITE_B BARRIER START WAIT(0), 1, 128), FAILED);
    CHECK_EQ(run(copies, 1, 128), CUDA_SUCCESS);
    unsetenv("GPUSIM_FENCES");
    CUmodule module;
    CHECK_EQ(cuModuleLoadData(&module, wrap("8.4", "sm_90", FENCE)), CUDA_ERROR_INVALID_PTX);
}
