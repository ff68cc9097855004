/* The matrix product. Its gradients are two more products, of transposed views. */
#include "ops/matmul.h"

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

/* Each has a batch axis. */
typedef struct {
    eft_tensor a, b, c, scales, bias;
} Operands;

static Product describe(const Operands *operands, bool allow_tf32) {
    const int64_t *shape = operands->c.shape;
    return (Product){.batch = shape[0],
                     .m = shape[1],
                     .n = shape[2],
                     .k = operands->a.shape[2],
                     .is_fp32 = operands->a.dtype == EFT_FLOAT32,
                     .allow_tf32 = allow_tf32};
}

/* A program of Hopper's large tiles has a multiprocessor to itself. Those stay, and take equal shares. */
static int64_t count_programs(const Plan *plan, const Product *product, ProductTile tile) {
    int64_t tiles = count_tiles(product, tile);
    bool stays = tile.warps == 8 && product->batch == 1 && tiles;
    return stays ? divide_up(tiles, divide_up(tiles, count_processors(plan))) : tiles;
}

static void add_tiles(Plan *plan, const Operands *operands, const Product *product, ProductTile tile) {
    const eft_tensor *a = &operands->a;
    const eft_tensor *b = &operands->b;
    const eft_tensor *c = &operands->c;
    int64_t programs = count_programs(plan, product, tile);
    Invocation launch = {.kernel = "matmul.matmul",
                         .grid = {programs, product->batch, 1},
                         .warps = tile.warps,
                         .stages = tile.stages,
                         .takes_half_vectors = true,
                         .stores_once = true};
    LAUNCH(plan, launch, TENSOR(*a), TENSOR(*b), TENSOR(*c), TENSOR(operands->scales), TENSOR(operands->bias),
           NUMBER(product->batch), extent(product->m, a->strides[1], c->strides[1]),
           extent(product->n, b->strides[2], c->strides[2]), extent(product->k, a->strides[2], b->strides[1]),
           TEXT(product->allow_tf32 ? "tf32" : "ieee"), CONSTANT(tile.m), CONSTANT(tile.n), CONSTANT(tile.k),
           CONSTANT(tile.piece ? tile.piece : tile.n), CONSTANT(choose_band(plan, product)),
           FLAG(programs < count_tiles(product, tile)));
}

/* The parts of the inner axis become a batch of products, which a second launch adds up. */
static void add_tiles_in_parts(Plan *plan, const Operands *whole, const Product *product, ProductTile tile) {
    enum { ROWS = 8, COLUMNS = 128 };
    Operands parts = {.a = swap_axes(split_axis(index_axis(whole->a, 0, 0), 1, tile.parts), 0, 1),
                      .b = split_axis(index_axis(whole->b, 0, 0), 0, tile.parts),
                      .c = SCRATCH(plan, EFT_FLOAT32, tile.parts, product->m, product->n)};
    Product batch = describe(&parts, product->allow_tf32);
    add_tiles(plan, &parts, &batch, tile);

    eft_tensor c = index_axis(whole->c, 0, 0);
    Invocation launch = {.kernel = "matmul.add_up",
                         .grid = {divide_up(product->m, ROWS) * divide_up(product->n, COLUMNS), 1, 1},
                         .may_start_early = true};
    LAUNCH(plan, launch, TENSOR(parts.c), TENSOR(c), NUMBER(product->m), SIZE(product->n),
           CONSTANT(tile.parts), CONSTANT(ROWS), CONSTANT(COLUMNS));
}

static Operands with_batch(eft_tensor a, eft_tensor b, eft_tensor c) {
    c = batched(c, 1);
    return (Operands){.a = batched(a, c.shape[0]), .b = batched(b, c.shape[0]), .c = c};
}

/* It never splits, so that a row's result does not depend on how many rows there are. */
void add_linear(Plan *plan, const eft_linear *linear, eft_tensor x, eft_tensor y) {
    Operands operands = with_batch(x, swap_axes(linear->weight, 0, 1), y);
    operands.scales = linear->scales;
    operands.bias = linear->bias;
    Product product = describe(&operands, false);
    add_tiles(plan, &operands, &product, choose_product_tile(plan, &product));
}

static eft_status plan_matmul(Plan *plan, const void *arguments) {
    const Arguments *given = arguments;
    if (given->a.dtype != given->b.dtype)
        return FAIL(EFT_ERROR_ARGUMENT, "b must have the dtype of a");
    if (given->c.rank < larger(given->a.rank, given->b.rank))
        return FAIL(EFT_ERROR_ARGUMENT, "c must have shape (batch, m, n), since a or b has a batch");
    Operands operands = with_batch(given->a, given->b, given->c);
    Product product = describe(&operands, given->allow_tf32);
    product.may_split = product.batch == 1;
    ProductTile tile = choose_product_tile(plan, &product);
    if (tile.parts > 1)
        add_tiles_in_parts(plan, &operands, &product, tile);
    else
        add_tiles(plan, &operands, &product, tile);
    return EFT_OK;
}
DEFINE_OPERATOR(matmul, fields, plan_matmul);
