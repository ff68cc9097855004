/* The matrix product. Its gradients are two more products, of transposed views. */
#include "ops/operator.h"

enum { DEEP_K = 1024 };

typedef struct {
    int m, n, k, warps, stages;
} Tile;

static Tile choose_cpu_tile(int64_t m, int64_t n) {
    if (m <= 32)
        return (Tile){.m = 16, .n = 256, .k = 128};
    if (m * n <= 256 * 256)
        return (Tile){.m = 64, .n = 64, .k = 128};
    return (Tile){.m = 256, .n = 256, .k = 128};
}

static bool uses_tensor_cores(Generation generation, bool is_fp32, bool allow_tf32) {
    if (generation == GENERATION_BEFORE_TURING)
        return false;
    return !is_fp32 || (allow_tf32 && generation != GENERATION_TURING);
}

/* Of one matrix. */
static int64_t count_tiles(const eft_tensor *c, Tile tile) {
    return divide_up(c->shape[1], tile.m) * divide_up(c->shape[2], tile.n);
}

/* Whether a tile would be half empty, or leave over a quarter of the multiprocessors without work. */
static bool is_too_large(const Plan *plan, const eft_tensor *c, const Tile *tile) {
    int64_t programs = c->shape[0] * count_tiles(c, *tile);
    return c->shape[1] <= tile->m / 2 || 4 * programs < 3 * count_processors(plan);
}

/* Along a deep K, the time is the number of waves of tiles, times what one step of a tile takes. */
static Tile choose_deep_hopper_tile(const Plan *plan, const eft_tensor *c) {
    static const struct {
        Tile tile;
        int cost; /* In hundredths of the first, as measured on an H100. Small tiles are bound by their loads.
                   */
    } choices[] = {
        {{.m = 128, .n = 256, .k = 64, .warps = 8, .stages = 4}, 100},
        {{.m = 128, .n = 128, .k = 64, .warps = 8, .stages = 5}, 56},
        {{.m = 64, .n = 128, .k = 128, .warps = 4, .stages = 4}, 39},
        {{.m = 64, .n = 64, .k = 128, .warps = 4, .stages = 6}, 31},
    };
    Tile best = {0};
    int64_t least_time = INT64_MAX;
    for (int i = 0; i < COUNT_OF(choices); i++) {
        int64_t waves = divide_up(c->shape[0] * count_tiles(c, choices[i].tile), count_processors(plan));
        if (waves * choices[i].cost < least_time) {
            least_time = waves * choices[i].cost;
            best = choices[i].tile;
        }
    }
    return best;
}

static Tile choose_tile(const Plan *plan, const eft_tensor *c, int64_t k, bool is_fp32, bool allow_tf32) {
    static const Tile largest_first[] = {
        {.m = 128, .n = 256, .k = 64, .warps = 8, .stages = 4}, /* Only wgmma gains from this one. */
        {.m = 128, .n = 128, .k = 64, .warps = 4, .stages = 4},
        {.m = 64, .n = 64, .k = 64, .warps = 4, .stages = 4},
        {.m = 64, .n = 32, .k = 64, .warps = 4, .stages = 4},
    };
    if (plan->generation == GENERATION_CPU)
        return choose_cpu_tile(c->shape[1], c->shape[2]);
    if (!uses_tensor_cores(plan->generation, is_fp32, allow_tf32))
        return (Tile){.m = 64, .n = 64, .k = 16, .warps = 4, .stages = 3};

    bool uses_wgmma = plan->generation == GENERATION_HOPPER && !is_fp32;
    if (uses_wgmma && k >= DEEP_K)
        return choose_deep_hopper_tile(plan, c);
    int index = uses_wgmma ? 0 : 1;
    while (index + 1 < COUNT_OF(largest_first) && is_too_large(plan, c, &largest_first[index]))
        index++;
    Tile tile = largest_first[index];
    if (!uses_wgmma)
        tile.k = 32;
    return tile;
}

/* A program of Hopper's large tiles has a multiprocessor to itself. Those stay, and take equal shares. */
static int64_t count_programs(const Plan *plan, const eft_tensor *c, Tile tile) {
    int64_t tiles = count_tiles(c, tile);
    bool stays = tile.warps == 8 && c->shape[0] == 1 && tiles;
    return stays ? divide_up(tiles, divide_up(tiles, count_processors(plan))) : tiles;
}

#define Arguments eft_matmul_arguments
static const Field fields[] = {
    TENSOR_FIELD(a, "m k|batch m k", 0),
    TENSOR_FIELD(b, "k n|batch k n", 0),
    FIELD(allow_tf32, FIELD_FLAG),
    TENSOR_FIELD(c, "m n|batch m n", WRITTEN),
    {0},
};

static eft_tensor batched(eft_tensor matrix, int64_t batch) {
    return matrix.rank == 2 ? insert_axis(matrix, 0, batch) : matrix;
}

/* What divides an extent matters only along memory, and would otherwise just multiply the variants. */
static Passed extent(int64_t size, int64_t stride, int64_t other_stride) {
    return stride == 1 || other_stride == 1 ? SIZE(size) : NUMBER(size);
}

static void add_product(Plan *plan, const Arguments *given, eft_tensor scales, eft_tensor bias) {
    eft_tensor c = batched(given->c, 1);
    eft_tensor a = batched(given->a, c.shape[0]);
    eft_tensor b = batched(given->b, c.shape[0]);
    int64_t m = c.shape[1];
    int64_t n = c.shape[2];
    int64_t k = a.shape[2];
    Tile tile = choose_tile(plan, &c, k, a.dtype == EFT_FLOAT32, given->allow_tf32);
    int64_t programs = count_programs(plan, &c, tile);
    Invocation launch = {.kernel = "matmul.matmul",
                         .grid = {programs, c.shape[0], 1},
                         .warps = tile.warps,
                         .stages = tile.stages,
                         .takes_half_vectors = true};
    LAUNCH(plan, launch, TENSOR(a), TENSOR(b), TENSOR(c), TENSOR(scales), TENSOR(bias), NUMBER(c.shape[0]),
           extent(m, a.strides[1], c.strides[1]), extent(n, b.strides[2], c.strides[2]),
           extent(k, a.strides[2], b.strides[1]), TEXT(given->allow_tf32 ? "tf32" : "ieee"), CONSTANT(tile.m),
           CONSTANT(tile.n), CONSTANT(tile.k), FLAG(programs < count_tiles(&c, tile)));
}

void add_linear(Plan *plan, const eft_linear *linear, eft_tensor x, eft_tensor y) {
    Arguments product = {.a = x, .b = swap_axes(linear->weight, 0, 1), .c = y};
    add_product(plan, &product, linear->scales, linear->bias);
}

static eft_status plan_matmul(Plan *plan, const void *arguments) {
    const Arguments *given = arguments;
    if (given->a.dtype != given->b.dtype)
        return FAIL(EFT_ERROR_ARGUMENT, "b must have the dtype of a");
    if (given->c.rank < larger(given->a.rank, given->b.rank))
        return FAIL(EFT_ERROR_ARGUMENT, "c must have shape (batch, m, n), since a or b has a batch");
    add_product(plan, given, (eft_tensor){0}, (eft_tensor){0});
    return EFT_OK;
}
DEFINE_OPERATOR(matmul, fields, plan_matmul);
