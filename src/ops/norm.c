/* Normalisation. A program holds whole groups, of as many rows as make a worthwhile tile. */
#include "ops/operator.h"

enum { MAX_GROUP = 65536, WARPS_EACH = 20 };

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

static Invocation cover(const char *kernel, int64_t rows, const Tiling *tiling) {
    return (Invocation){
        .kernel = kernel, .grid = {divide_up(rows, tiling->rows), tiling->groups, 1}, .warps = tiling->warps};
}

/* Each program of a backward pass leaves a part of the parameters' gradients, so there are only enough to
 * give each processor WARPS_EACH. */
static Invocation share_out(const Plan *plan, const char *kernel, int64_t rows, const Tiling *tiling) {
    Invocation launch = cover(kernel, rows, tiling);
    int64_t enough = (int64_t)larger(WARPS_EACH / tiling->warps, 1) * count_processors(plan);
    launch.grid[0] = least(launch.grid[0], enough);
    return launch;
}

static eft_tensor add_parts(Plan *plan, const Invocation *launch, const eft_tensor *whole) {
    return is_present(whole) ? SCRATCH(plan, EFT_FLOAT32, launch->grid[0], whole->shape[0]) : *whole;
}

#define TILE(tiling) CONSTANT((tiling).rows), CONSTANT((tiling).columns)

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
    Invocation launch = cover("norm.norm_forward", rows, &tiling);
    LAUNCH(plan, launch, TENSOR(a->x), TENSOR(a->z), TENSOR(a->weight), TENSOR(a->bias), TENSOR(a->y),
           NUMBER(rows), SIZE(tiling.size), REAL(a->eps), FLAG(a->norm_before_gate), TILE(tiling));
    return EFT_OK;
}
DEFINE_OPERATOR(gated_norm, forward_fields, plan_forward);
#undef Arguments

/* The arguments of a backward pass are the start of a replay's. */
#define Arguments eft_gated_norm_backward_arguments
#define BACKWARD_FIELDS                                                              \
    INPUT_FIELDS, TWIN_FIELD(dy, x, 0), TWIN_FIELD(dx, x, WRITTEN | IN_PLACE),       \
        TWIN_FIELD(dz, z, WRITTEN | IN_PLACE), TWIN_FIELD(dweight, weight, WRITTEN), \
        TWIN_FIELD(dbias, bias, WRITTEN)
static const Field backward_fields[] = {BACKWARD_FIELDS, {0}};
static const Field replay_fields[] = {
    BACKWARD_FIELDS,
    LATER_TENSOR(gated_norm_replay, y, "rows channels", OPTIONAL | WRITTEN),
    {0},
};

static eft_status plan_gradients(Plan *plan, const Arguments *a, eft_tensor y) {
    int64_t rows = a->x.shape[0];
    Tiling tiling;
    TRY(choose_tiling(plan, a->x.shape[1], a->group_size, &tiling));
    Invocation launch = share_out(plan, "norm.norm_backward", rows, &tiling);
    eft_tensor dweights = add_parts(plan, &launch, &a->dweight);
    eft_tensor dbiases = add_parts(plan, &launch, &a->dbias);
    LAUNCH(plan, launch, TENSOR(a->x), TENSOR(a->z), TENSOR(a->weight), TENSOR(a->bias), TENSOR(a->dy),
           TENSOR(a->dx), TENSOR(a->dz), TENSOR(dweights), TENSOR(dbiases), TENSOR(y), NUMBER(rows),
           SIZE(tiling.size), REAL(a->eps), FLAG(a->norm_before_gate), TILE(tiling));
    add_sum(plan, dweights, a->dweight);
    add_sum(plan, dbiases, a->dbias);
    return EFT_OK;
}

static eft_status plan_backward(Plan *plan, const void *arguments) {
    return plan_gradients(plan, arguments, (eft_tensor){0});
}
DEFINE_OPERATOR(gated_norm_backward, backward_fields, plan_backward);

static eft_status plan_replay(Plan *plan, const void *arguments) {
    const eft_gated_norm_replay_arguments *a = arguments;
    return plan_gradients(plan, &a->backward, a->y);
}
DEFINE_OPERATOR(gated_norm_replay, replay_fields, plan_replay);
#undef Arguments

static eft_status choose_row_tiling(const Plan *plan, int64_t channels, Tiling *tiling) {
    if (channels > MAX_GROUP)
        return FAIL(EFT_ERROR_ARGUMENT, "weight has %lld channels, but at most %d can be normalised together",
                    (long long)channels, MAX_GROUP);
    return choose_tiling(plan, channels, 0, tiling);
}

#define Arguments eft_add_norm_arguments
static const Field add_fields[] = {
    TENSOR_FIELD(x, "rows channels", 0),
    TENSOR_FIELD(residual, "rows channels", OPTIONAL),
    TENSOR_FIELD(weight, "channels", 0),
    TENSOR_FIELD(bias, "channels", OPTIONAL),
    FIELD(eps, FIELD_REAL),
    FIELD(subtracts_mean, FIELD_FLAG),
    TWIN_FIELD(y, x, WRITTEN | IN_PLACE),
    TENSOR_FIELD(total, "rows channels", OPTIONAL | WRITTEN | IN_PLACE),
    TENSOR_FIELD(normal, "rows channels", OPTIONAL | WRITTEN),
    TENSOR_FIELD(factors, "rows", OPTIONAL | WRITTEN),
    {0},
};

static eft_status plan_add(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    if (is_present(&a->normal) != is_present(&a->factors))
        return FAIL(EFT_ERROR_ARGUMENT, "normal and factors must be given together");
    int64_t rows = a->x.shape[0];
    Tiling tiling;
    TRY(choose_row_tiling(plan, a->x.shape[1], &tiling));
    Invocation launch = cover("norm.add_norm_forward", rows, &tiling);
    LAUNCH(plan, launch, TENSOR(a->x), TENSOR(a->residual), TENSOR(a->weight), TENSOR(a->bias), TENSOR(a->y),
           TENSOR(a->total), TENSOR(a->normal), TENSOR(a->factors), NUMBER(rows), SIZE(tiling.size),
           REAL(a->eps), FLAG(a->subtracts_mean), TILE(tiling));
    return EFT_OK;
}
DEFINE_OPERATOR(add_norm, add_fields, plan_add);
#undef Arguments

#define Arguments eft_add_norm_backward_arguments
static const Field add_backward_fields[] = {
    TENSOR_FIELD(kept, "rows channels", 0),
    TENSOR_FIELD(factors, "rows", OPTIONAL),
    TENSOR_FIELD(weight, "channels", 0),
    FIELD(eps, FIELD_REAL),
    FIELD(subtracts_mean, FIELD_FLAG),
    TWIN_FIELD(dy, kept, 0),
    TENSOR_FIELD(dtotal, "rows channels", OPTIONAL),
    TWIN_FIELD(dx, kept, WRITTEN | IN_PLACE),
    TENSOR_FIELD(dresidual, "rows channels", OPTIONAL | WRITTEN | IN_PLACE),
    TWIN_FIELD(dweight, weight, WRITTEN),
    TENSOR_FIELD(dbias, "channels", OPTIONAL | WRITTEN),
    {0},
};

static eft_status plan_add_backward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    int64_t rows = a->kept.shape[0];
    Tiling tiling;
    TRY(choose_row_tiling(plan, a->kept.shape[1], &tiling));
    Invocation launch = share_out(plan, "norm.add_norm_backward", rows, &tiling);
    eft_tensor dweights = add_parts(plan, &launch, &a->dweight);
    eft_tensor dbiases = add_parts(plan, &launch, &a->dbias);
    LAUNCH(plan, launch, TENSOR(a->kept), TENSOR(a->factors), TENSOR(a->weight), TENSOR(a->dy),
           TENSOR(a->dtotal), TENSOR(a->dx), TENSOR(a->dresidual), TENSOR(dweights), TENSOR(dbiases),
           NUMBER(rows), SIZE(tiling.size), REAL(a->eps), FLAG(a->subtracts_mean), TILE(tiling));
    add_sum(plan, dweights, a->dweight);
    add_sum(plan, dbiases, a->dbias);
    return EFT_OK;
}
DEFINE_OPERATOR(add_norm_backward, add_backward_fields, plan_add_backward);
