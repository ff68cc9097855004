/* The softmax of each row. A row that fits a tile is read once, and a longer one twice. */
#include "ops/operator.h"

enum { MAX_COLUMNS = 16384, LONG_ROW_COLUMNS = 4096 };

typedef struct {
    Invocation launch;
    int rows, columns;
    bool is_whole;
} Tiling;

static Tiling choose_tiling(const Plan *plan, const char *kernel, const eft_tensor *x) {
    bool is_whole = x->shape[1] <= MAX_COLUMNS;
    int columns = is_whole ? block_for(x->shape[1], 16, MAX_COLUMNS) : LONG_ROW_COLUMNS;
    int elements = larger(columns, plan->device->tile_elements);
    int rows = elements / columns;
    int warps = block_for(elements / 512, 4, 16);
    return (Tiling){.launch = {.kernel = kernel,
                               .grid = {divide_up(x->shape[0], rows), x->shape[1] > 0, 1},
                               .warps = warps},
                    .rows = rows,
                    .columns = columns,
                    .is_whole = is_whole};
}

#define Arguments eft_softmax_arguments
static const Field forward_fields[] = {
    TENSOR_FIELD(x, "rows columns", 0), TWIN_FIELD(y, x, WRITTEN | IN_PLACE), {0}};

static eft_status plan_forward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    Tiling tiling = choose_tiling(plan, "softmax.softmax_forward", &a->x);
    LAUNCH(plan, tiling.launch, TENSOR(a->x), TENSOR(a->y), NUMBER(a->x.shape[0]), SIZE(a->x.shape[1]),
           FLAG(tiling.is_whole), CONSTANT(tiling.rows), CONSTANT(tiling.columns));
    return EFT_OK;
}
DEFINE_OPERATOR(softmax, forward_fields, plan_forward);
#undef Arguments

#define Arguments eft_softmax_backward_arguments
static const Field backward_fields[] = {
    TENSOR_FIELD(y, "rows columns", 0), TWIN_FIELD(dy, y, 0), TWIN_FIELD(dx, y, WRITTEN | IN_PLACE), {0}};

static eft_status plan_backward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    Tiling tiling = choose_tiling(plan, "softmax.softmax_backward", &a->y);
    LAUNCH(plan, tiling.launch, TENSOR(a->y), TENSOR(a->dy), TENSOR(a->dx), NUMBER(a->y.shape[0]),
           SIZE(a->y.shape[1]), FLAG(tiling.is_whole), CONSTANT(tiling.rows), CONSTANT(tiling.columns));
    return EFT_OK;
}
DEFINE_OPERATOR(softmax_backward, backward_fields, plan_backward);
