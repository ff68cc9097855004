/* The matrix product. Its gradients are two more products, of transposed views. */
#include "ops/operator.h"

typedef struct {
    int m, n, k, warps, stages;
} Tile;

/* The largest tile that still gives most multiprocessors one to work on. */
static Tile choose_tile(const Plan *plan, const eft_tensor *c, bool is_fp32, bool allow_tf32) {
    static const Tile tiles[] = {
        {128, 256, 64, 8, 4}, {128, 128, 64, 4, 4}, {64, 64, 64, 4, 4}, {64, 32, 64, 4, 4}};
    int64_t batch = c->shape[0], m = c->shape[1], n = c->shape[2];
    if (!is_gpu(plan->device))
        return m <= 32              ? (Tile){16, 256, 128}
               : m * n <= 256 * 256 ? (Tile){64, 64, 128}
                                    : (Tile){256, 256, 128};
    int capability = plan->device->capability;
    if (capability < 75 || (is_fp32 && (!allow_tf32 || capability < 80))) /* No tensor cores. */
        return (Tile){64, 64, 16, 4, 3};
    const Tile *tile = &tiles[capability == 90 && !is_fp32 ? 0 : 1];
    while (tile + 1 < tiles + COUNT_OF(tiles) &&
           (m <= tile->m / 2 ||
            4 * batch * divide_up(m, tile->m) * divide_up(n, tile->n) < 3 * count_processors(plan)))
        tile++;
    return (Tile){tile->m, tile->n, capability == 90 && !is_fp32 ? tile->k : 32, tile->warps, tile->stages};
}

/* A program of Hopper's largest tile has a multiprocessor to itself. Those stay, and take equal shares. */
static int64_t count_programs(const Plan *plan, const eft_tensor *c, Tile tile) {
    int64_t tiles = divide_up(c->shape[1], tile.m) * divide_up(c->shape[2], tile.n);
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

static eft_status plan_matmul(Plan *plan, const void *arguments) {
    const Arguments *given = arguments;
    if (given->a.dtype != given->b.dtype)
        return FAIL(EFT_ERROR_ARGUMENT, "b must have the dtype of a");
    if (given->c.rank < larger(given->a.rank, given->b.rank))
        return FAIL(EFT_ERROR_ARGUMENT, "c must have shape (batch, m, n), since a or b has a batch");
    eft_tensor c = batched(given->c, 1), a = batched(given->a, c.shape[0]), b = batched(given->b, c.shape[0]);
    int64_t m = c.shape[1], n = c.shape[2], k = a.shape[2];
    Tile tile = choose_tile(plan, &c, a.dtype == EFT_FLOAT32, given->allow_tf32);
    Launch launch = {"matmul.matmul",
                     {count_programs(plan, &c, tile), c.shape[0], 1},
                     tile.warps,
                     tile.stages,
                     .takes_half_vectors = true};
    LAUNCH(plan, launch, TENSOR(a), TENSOR(b), TENSOR(c), NUMBER(c.shape[0]),
           extent(m, a.strides[1], c.strides[1]), extent(n, b.strides[2], c.strides[2]),
           extent(k, a.strides[2], b.strides[1]), TEXT(given->allow_tf32 ? "tf32" : "ieee"), CONSTANT(tile.m),
           CONSTANT(tile.n), CONSTANT(tile.k));
    return EFT_OK;
}
DEFINE_OPERATOR(matmul, fields, plan_matmul);
