/* A scan's tiles, by rule for each generation of GPU. */
#include "ops/scan.h"

#include <string.h>

enum { LARGE_SHARED_BYTES = 160 * 1024, HUGE_SHARED_BYTES = 220 * 1024 };

/* Three products in bf16 are as good as one in fp32, to 17 bits, and far quicker unless the tiles are tiny.
 */
static const char *choose_wide_precision(const Plan *plan, const eft_scan_inputs *in) {
    if (in->allow_tf32)
        return "tf32";
    bool has_tensor_cores = plan->generation != GENERATION_CPU && has_feature(&plan->target, FEATURE_MMA);
    return has_tensor_cores && in->x.shape[3] > 16 ? "split" : "ieee";
}

/* Without Hopper's products and loads, operands and addresses are in registers too. Then fp16's scales and
 * the masks of runs each cost a smaller tile, or it would spill; tests/ops/test_spills.py checks that. */
static ScanTiling choose_narrow_tiling(const Target *target, eft_dtype dtype, bool has_runs) {
    bool is_roomy = target->shared_bytes >= LARGE_SHARED_BYTES;
    ScanTiling tiling = {.chunk = 64,
                         .width = 64,
                         .trail_columns = is_roomy ? 128 : 64,
                         .dtype = dtype,
                         .precision = "ieee",
                         .is_roomy = is_roomy};
    if (has_feature(target, FEATURE_WGMMA)) {
        tiling.has_windows = !has_runs;
        return tiling;
    }
    bool has_scales = dtype == EFT_FLOAT16;
    tiling.chunk = has_scales || has_runs ? 32 : 64;
    tiling.width = has_scales && has_runs ? 32 : 64;
    tiling.trail_columns = has_runs ? 64 : tiling.trail_columns;
    tiling.is_frugal = !has_scales && !has_runs && is_roomy;
    return tiling;
}

static ScanTiling choose_largest_tiling(const Plan *plan, const eft_scan_inputs *in, bool has_runs) {
    const Target *target = &plan->target;
    ScanTiling wide = {.chunk = 64,
                       .width = 64,
                       .trail_columns = 128,
                       .dtype = EFT_FLOAT32,
                       .precision = choose_wide_precision(plan, in)};
    if (plan->generation == GENERATION_CPU)
        return wide;
    bool are_alike = in->x.dtype == in->B.dtype && in->x.dtype == in->C.dtype;
    bool has_tensor_cores = has_feature(target, in->x.dtype == EFT_FLOAT16 ? FEATURE_MMA_QUADS : FEATURE_MMA);
    if (are_alike && in->x.dtype != EFT_FLOAT32 && has_tensor_cores)
        return choose_narrow_tiling(target, in->x.dtype, has_runs);
    wide.chunk = target->shared_bytes < HUGE_SHARED_BYTES ? 32 : 64;
    int bytes_for_full_width = has_runs ? HUGE_SHARED_BYTES : LARGE_SHARED_BYTES;
    wide.width = target->shared_bytes < bytes_for_full_width ? 32 : 64;
    wide.trail_columns = 64;
    return wide;
}

ScanTiling choose_scan_tiling(const Plan *plan, const eft_scan_inputs *in, bool has_runs, bool is_backward) {
    ScanTiling tiling = choose_largest_tiling(plan, in, has_runs);
    bool is_cpu = plan->generation == GENERATION_CPU;
    bool is_hopper = plan->generation == GENERATION_HOPPER;
    /* A forward pass holds fewer tiles, so with twice the warps it has room for twice the columns. */
    int widening = is_hopper && !is_backward && strcmp(tiling.precision, "tf32") != 0 ? 2 : 1;
    int64_t state_size = in->B.shape[3];
    tiling.width = block_for(in->x.shape[3], 16, tiling.width);
    tiling.columns = block_for(state_size, 16, widening * tiling.trail_columns);
    tiling.trail_columns = block_for(state_size, 16, tiling.trail_columns);
    /* Both ways with 128 columns would spill, and take a quarter longer than two passes. */
    tiling.fits_both_ways = is_cpu || (is_hopper && tiling.is_roomy && tiling.columns <= 64);
    return tiling;
}
