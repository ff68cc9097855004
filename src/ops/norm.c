/* Gated RMS normalisation. A program holds whole groups, of as many rows as make a worthwhile tile. */
#include "ops/operator.h"

enum { MAX_GROUP = 65536 };

typedef struct {
    int64_t size, groups;
    int rows, columns, warps;
} Tiling;

static eft_status choose_tiling(const Plan *plan, int64_t channels, int64_t group_size, Tiling *tiling) {
    int64_t size = group_size ? group_size : channels;
    if (size < 0 || (size && channels % size))
        return FAIL(EFT_ERROR_ARGUMENT, "group_size is %lld, which does not divide the %lld channels of x",
                    (long long)size, (long long)channels);
    if (size > MAX_GROUP)
        return FAIL(EFT_ERROR_ARGUMENT,
                    "group_size is %lld, but at most %d channels can be normalised together", (long long)size,
                    MAX_GROUP);
    int columns = block_for(size, 16, MAX_GROUP);
    int elements = larger(columns, plan->device->tile_elements);
    *tiling = (Tiling){.size = size,
                       .groups = size ? channels / size : 0,
                       .rows = elements / columns,
                       .columns = columns,
                       .warps = smaller(elements / 256, 16)};
    return EFT_OK;
}

#define INPUT_FIELDS                                                                   \
    TENSOR_FIELD(x, "rows channels", 0), TENSOR_FIELD(z, "rows channels", OPTIONAL),   \
        TENSOR_FIELD(weight, "channels", 0), TENSOR_FIELD(bias, "channels", OPTIONAL), \
        FIELD(eps, FIELD_REAL), FIELD(group_size, FIELD_INTEGER), FIELD(norm_before_gate, FIELD_FLAG)

#define Arguments eft_gated_norm_arguments
static const Field forward_fields[] = {INPUT_FIELDS, TWIN_FIELD(y, x, WRITTEN | IN_PLACE), {0}};

static eft_status plan_forward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    int64_t rows = a->x.shape[0];
    Tiling tiling;
    TRY(choose_tiling(plan, a->x.shape[1], a->group_size, &tiling));
    Invocation launch = {.kernel = "norm.norm_forward",
                         .grid = {divide_up(rows, tiling.rows), tiling.groups, 1},
                         .warps = tiling.warps};
    LAUNCH(plan, launch, TENSOR(a->x), TENSOR(a->z), TENSOR(a->weight), TENSOR(a->bias), TENSOR(a->y),
           NUMBER(rows), SIZE(tiling.size), REAL(a->eps), FLAG(a->norm_before_gate), CONSTANT(tiling.rows),
           CONSTANT(tiling.columns));
    return EFT_OK;
}
DEFINE_OPERATOR(gated_norm, forward_fields, plan_forward);
#undef Arguments

#define Arguments eft_gated_norm_backward_arguments
static const Field backward_fields[] = {
    INPUT_FIELDS,
    TWIN_FIELD(dy, x, 0),
    TWIN_FIELD(dx, x, WRITTEN | IN_PLACE),
    TWIN_FIELD(dz, z, WRITTEN | IN_PLACE),
    TWIN_FIELD(dweight, weight, WRITTEN),
    TWIN_FIELD(dbias, bias, WRITTEN),
    {0},
};

static eft_status plan_backward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    int64_t rows = a->x.shape[0];
    int64_t channels = a->x.shape[1];
    Tiling tiling;
    TRY(choose_tiling(plan, channels, a->group_size, &tiling));
    int64_t parts = divide_up(rows, tiling.rows);
    int64_t enough = 4 * count_processors(plan);
    parts = parts < enough ? parts : enough;
    eft_tensor dweights = SCRATCH(plan, EFT_FLOAT32, parts, channels);
    eft_tensor dbiases = is_present(&a->bias) ? SCRATCH(plan, EFT_FLOAT32, parts, channels) : a->bias;
    Invocation launch = {
        .kernel = "norm.norm_backward", .grid = {parts, tiling.groups, 1}, .warps = tiling.warps};
    LAUNCH(plan, launch, TENSOR(a->x), TENSOR(a->z), TENSOR(a->weight), TENSOR(a->bias), TENSOR(a->dy),
           TENSOR(a->dx), TENSOR(a->dz), TENSOR(dweights), TENSOR(dbiases), NUMBER(rows), SIZE(tiling.size),
           REAL(a->eps), FLAG(a->norm_before_gate), CONSTANT(tiling.rows), CONSTANT(tiling.columns));
    add_sum(plan, dweights, a->dweight);
    add_sum(plan, dbiases, a->dbias);
    return EFT_OK;
}
DEFINE_OPERATOR(gated_norm_backward, backward_fields, plan_backward);
