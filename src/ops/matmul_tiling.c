/* A product's tile: by rule for most processors, and on Hopper by an estimate of the time. */
#include "ops/matmul.h"

#include <math.h>

enum { DEEP_K = 1024, MOST_PARTS = 8 };

static ProductTile choose_cpu_tile(const Product *product) {
    if (product->m <= 32)
        return (ProductTile){.m = 16, .n = 256, .k = 128};
    if (product->m * product->n <= 256 * 256)
        return (ProductTile){.m = 64, .n = 64, .k = 128};
    return (ProductTile){.m = 256, .n = 256, .k = 128};
}

static bool uses_tensor_cores(Generation generation, const Product *product) {
    if (generation == GENERATION_BEFORE_TURING)
        return false;
    return !product->is_fp32 || (product->allow_tf32 && generation != GENERATION_TURING);
}

static bool is_half_empty(const Product *product, ProductTile tile) {
    return product->m <= tile.m / 2;
}

/* Whether a tile would be half empty, or leave over a quarter of the multiprocessors without work. */
static bool is_too_large(const Plan *plan, const Product *product, ProductTile tile) {
    int64_t programs = product->batch * count_tiles(product, tile);
    return is_half_empty(product, tile) || 4 * programs < 3 * count_processors(plan);
}

/* Hopper, in 16 bits. Times are in microseconds, as measured on an H100 and an H200. */

typedef struct {
    ProductTile tile;
    double step_time; /* For one `k` of the inner axis. Small tiles are bound by their loads. */
    double store_time;
} Candidate;

static const Candidate candidates[] = {
    {{.m = 128, .n = 256, .k = 64, .warps = 8, .stages = 4, .piece = 128}, 0.655, 0.85},
    {{.m = 256, .n = 128, .k = 64, .warps = 8, .stages = 4, .piece = 64}, 0.668, 0.95},
    {{.m = 128, .n = 192, .k = 64, .warps = 8, .stages = 5, .piece = 64}, 0.503, 0.7},
    {{.m = 128, .n = 160, .k = 64, .warps = 8, .stages = 5, .piece = 32}, 0.45, 0.9},
    {{.m = 128, .n = 128, .k = 64, .warps = 8, .stages = 6}, 0.348, 0.3},
    {{.m = 64, .n = 128, .k = 128, .warps = 4, .stages = 4}, 0.514, 2.0},
    {{.m = 64, .n = 64, .k = 128, .warps = 4, .stages = 6}, 0.423, 2.0},
};

static const double BYTES_PER_MICROSECOND = 4e6;
static const double LAUNCH_TIME = 2.5;

static double estimate_time(const Plan *plan, const Product *product, const Candidate *candidate, int parts) {
    ProductTile tile = candidate->tile;
    int64_t waves = divide_up(product->batch * parts * count_tiles(product, tile), count_processors(plan));
    int64_t steps = divide_up(product->k / parts, tile.k);
    double tile_time = (double)steps * candidate->step_time + candidate->store_time;
    if (product->batch * parts > 1) /* Then programs do not stay, so each fills its pipeline anew. */
        tile_time += LAUNCH_TIME;
    double operand_bytes = 2 * (double)(product->m + product->n) * (double)product->k;
    double time = fmax((double)waves * tile_time, operand_bytes / BYTES_PER_MICROSECOND);
    if (parts == 1)
        return time;
    double part_bytes = sizeof(float) * (double)product->m * (double)product->n;
    return time + LAUNCH_TIME + 2 * parts * part_bytes / BYTES_PER_MICROSECOND;
}

static ProductTile choose_quickest_tile(const Plan *plan, const Product *product, int most_parts) {
    enum { FEWEST_ROWS = 64 };
    ProductTile best = {0};
    double least_time = INFINITY;
    for (int i = 0; i < COUNT_OF(candidates); i++) {
        ProductTile tile = candidates[i].tile;
        if (is_half_empty(product, tile) && tile.m > FEWEST_ROWS)
            continue;
        for (tile.parts = 1; tile.parts <= most_parts; tile.parts *= 2) {
            double time = estimate_time(plan, product, &candidates[i], tile.parts);
            if (time < least_time) {
                least_time = time;
                best = tile;
            }
        }
    }
    return best;
}

/* Parts must be equal, and as aligned as the whole. They pay only where whole tiles leave much of the GPU
 * idle. */
static ProductTile choose_hopper_tile(const Plan *plan, const Product *product) {
    ProductTile whole = choose_quickest_tile(plan, product, 1);
    if (!product->may_split || 5 * count_tiles(product, whole) > 3 * count_processors(plan))
        return whole;
    int most_parts = MOST_PARTS;
    while (most_parts > 1 && product->k % (most_parts * VECTOR_BYTES))
        most_parts /= 2;
    return choose_quickest_tile(plan, product, most_parts);
}

ProductTile choose_product_tile(const Plan *plan, const Product *product) {
    static const ProductTile largest_first[] = {
        {.m = 128, .n = 128, .k = 64, .warps = 4, .stages = 4},
        {.m = 64, .n = 64, .k = 64, .warps = 4, .stages = 4},
        {.m = 64, .n = 32, .k = 64, .warps = 4, .stages = 4},
    };
    if (plan->generation == GENERATION_CPU)
        return choose_cpu_tile(product);
    if (!uses_tensor_cores(plan->generation, product))
        return (ProductTile){.m = 64, .n = 64, .k = 16, .warps = 4, .stages = 3};

    int index = 0;
    while (index + 1 < COUNT_OF(largest_first) && is_too_large(plan, product, largest_first[index]))
        index++;
    ProductTile tile = largest_first[index];
    if (plan->generation != GENERATION_HOPPER || product->is_fp32) {
        tile.k = 32;
        return tile;
    }
    /* A product that is both small and shallow takes little more than its latencies. */
    return index == 0 || product->k >= DEEP_K ? choose_hopper_tile(plan, product) : tile;
}

/* Each band reads all of b, so tall ones save trips to memory. Where b stays in L2 anyway, low ones are up to
 * a sixth quicker on Hopper. */
int choose_band(const Plan *plan, const Product *product) {
    enum { LOW_BAND = 4, TALL_BAND = 16, BYTES_THAT_STAY_IN_L2 = 16 << 20 };
    int64_t element_bytes = product->is_fp32 ? 4 : 2;
    bool stays_in_l2 = product->n * product->k * element_bytes <= BYTES_THAT_STAY_IN_L2;
    return plan->generation == GENERATION_HOPPER && stays_in_l2 ? LOW_BAND : TALL_BAND;
}
