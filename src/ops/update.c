/* A decoding step of either Mamba, or a few. */
#include "ops/recurrence.h"

#include <math.h>

/* An update's arguments are the start of a draft's. `tokens` names the axes that count them. */
#define Arguments eft_state_update_arguments
/* clang-format off */
#define UPDATE_FIELDS(tokens)                                           \
    TENSOR_FIELD(x, tokens " heads head_size", 0),                      \
    TENSOR_FIELD(state, "slots heads head_size state_size", WRITTEN),   \
    TENSOR_FIELD(dt, tokens " heads|" tokens " heads head_size", 0),    \
    TENSOR_FIELD(A, "heads|heads head_size state_size", 0),             \
    TENSOR_FIELD(B, tokens " groups state_size", 0),                    \
    TWIN_FIELD(C, B, 0),                                                \
    TENSOR_FIELD(D, "heads|heads head_size", OPTIONAL),                 \
    TWIN_FIELD(z, x, OPTIONAL),                                         \
    TENSOR_FIELD(dt_bias, "heads|heads head_size", OPTIONAL),           \
    TENSOR_FIELD(state_batch_indices, "batch", OPTIONAL | INDICES),     \
    FIELD(dt_softplus, FIELD_FLAG),                                     \
    FIELD(dt_min, FIELD_REAL),                                          \
    FIELD(dt_max, FIELD_REAL),                                          \
    TWIN_FIELD(y, x, WRITTEN)
/* clang-format on */
static const Field update_fields[] = {UPDATE_FIELDS("batch"), {0}};
static const Field draft_fields[] = {UPDATE_FIELDS("batch length"), ACCEPTED_FIELD(state_draft), {0}};

/* Gives a tensor that has one value for a whole head an axis of channels. */
static eft_tensor per_channel(eft_tensor tensor, int axis, int64_t head_size) {
    return tensor.rank == axis ? insert_axis(tensor, axis, head_size) : tensor;
}

static eft_status plan_steps(Plan *plan, const Arguments *a, Passed length, eft_tensor accepted) {
    int64_t batch = a->x.shape[0];
    int64_t heads = a->x.shape[2];
    int64_t head_size = a->x.shape[3];
    int64_t slots = a->state.shape[0];
    int64_t state_size = a->state.shape[3];
    TRY(check_groups("B", a->B.shape[2], heads, "heads"));
    TRY(check_state_size("state", state_size));
    if (!is_present(&a->state_batch_indices) && slots != batch)
        return FAIL(EFT_ERROR_ARGUMENT, "state has %lld rows, but x has a batch of %lld", (long long)slots,
                    (long long)batch);
    eft_tensor dt = per_channel(a->dt, 3, head_size);
    eft_tensor dt_bias = per_channel(a->dt_bias, 1, head_size);
    eft_tensor D = per_channel(a->D, 1, head_size);
    eft_tensor A = per_channel(a->A, 1, head_size);
    A = A.rank == 2 ? insert_axis(A, 2, state_size) : A;
    bool is_limited = a->dt_min != 0 || a->dt_max != 0;
    int columns = block_for(state_size, 4, MAX_STATE_SIZE);
    int block = block_for(head_size, 1, 2 * plan->device->tile_elements / columns);
    Invocation launch = {.kernel = "update.state_update",
                         .grid = {batch, heads, divide_up(head_size, block)}};
    LAUNCH(plan, launch, TENSOR(a->state), TENSOR(a->x), TENSOR(dt), TENSOR(A), TENSOR(a->B), TENSOR(a->C),
           TENSOR(D), TENSOR(a->z), TENSOR(dt_bias), TENSOR(a->state_batch_indices), TENSOR(accepted),
           TENSOR(a->y), length, NUMBER(slots), NUMBER(heads / a->B.shape[2]), SIZE(head_size),
           SIZE(state_size), REAL(is_limited ? a->dt_min : -INFINITY),
           REAL(is_limited ? a->dt_max : INFINITY), FLAG(a->dt_softplus), FLAG(!A.strides[2]),
           CONSTANT(block), CONSTANT(columns));
    return EFT_OK;
}

static eft_status plan_update(Plan *plan, const void *arguments) {
    Arguments one = *(const Arguments *)arguments;
    eft_tensor *by_token[] = {&one.x, &one.z, &one.dt, &one.B, &one.C, &one.y};
    for (int i = 0; i < COUNT_OF(by_token); i++)
        *by_token[i] = insert_axis(*by_token[i], 1, 1);
    return plan_steps(plan, &one, CONSTANT(1), (eft_tensor){0});
}
DEFINE_OPERATOR(state_update, update_fields, plan_update);

static eft_status plan_draft(Plan *plan, const void *arguments) {
    const eft_state_draft_arguments *a = arguments;
    return plan_steps(plan, &a->update, NUMBER(a->update.x.shape[1]), a->accepted);
}
DEFINE_OPERATOR(state_draft, draft_fields, plan_draft);
