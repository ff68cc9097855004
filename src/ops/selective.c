/* The recurrences that hold a state for each channel and take no matrix products: a decoding step of either
 * Mamba, and Mamba1's scan. */
#include "ops/operator.h"

#include <math.h>

enum { MAX_STATE_SIZE = 4096 };

static eft_status check_state_size(const char *name, int64_t state_size) {
    if (state_size <= MAX_STATE_SIZE)
        return EFT_OK;
    return FAIL(EFT_ERROR_ARGUMENT, "%s has a state_size of %lld, but the most is %d", name,
                (long long)state_size, MAX_STATE_SIZE);
}

static eft_status check_groups(const char *name, int64_t groups, int64_t members, const char *kind) {
    if (groups && members % groups == 0)
        return EFT_OK;
    return FAIL(EFT_ERROR_ARGUMENT, "%s has %lld groups, which do not divide the %lld %s", name,
                (long long)groups, (long long)members, kind);
}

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
    Invocation launch = {.kernel = "selective.state_update",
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
#undef Arguments

/* A program of the scan takes a block of the channels in a band, which share their B and their C. */
typedef struct {
    int64_t band, blocks;
    int channels, columns, steps;
} Blocking;

static int64_t common_divisor(int64_t a, int64_t b) {
    return b ? common_divisor(b, a % b) : a;
}

static eft_status choose_blocking(const eft_tensor *A, const eft_tensor *B, const eft_tensor *C,
                                  Blocking *blocking) {
    int64_t channels = A->shape[0];
    TRY(check_state_size("A", A->shape[1]));
    TRY(check_groups("B", B->shape[1], channels, "channels"));
    TRY(check_groups("C", C->shape[1], channels, "channels"));
    int64_t band = common_divisor(channels / B->shape[1], channels / C->shape[1]);
    int columns = block_for(A->shape[1], 1, MAX_STATE_SIZE);
    int steps = 16;
    int block = block_for(band, 1, smaller(128 / columns, 32));
    *blocking = (Blocking){.band = band,
                           .blocks = band ? channels / band * divide_up(band, block) : 0,
                           .channels = block,
                           .columns = columns,
                           .steps = steps};
    return EFT_OK;
}

#define INPUT_FIELDS                                                                                     \
    TENSOR_FIELD(u, "batch channels length", 0), TWIN_FIELD(delta, u, 0),                                \
        TENSOR_FIELD(A, "channels state_size", 0), TENSOR_FIELD(B, "batch groups state_size length", 0), \
        TENSOR_FIELD(C, "batch C_groups state_size length", 0), TENSOR_FIELD(D, "channels", OPTIONAL),   \
        TWIN_FIELD(z, u, OPTIONAL), TENSOR_FIELD(delta_bias, "channels", OPTIONAL),                      \
        FIELD(delta_softplus, FIELD_FLAG)

/* What both kernels of the scan begin with. */
#define SCAN_INPUTS(a, blocking)                                                                        \
    TENSOR((a)->u), TENSOR((a)->delta), TENSOR((a)->A), TENSOR((a)->B), TENSOR((a)->C), TENSOR((a)->D), \
        TENSOR((a)->z), TENSOR((a)->delta_bias), NUMBER((blocking).band),                               \
        NUMBER((blocking).blocks / (a)->B.shape[1]), NUMBER((blocking).blocks / (a)->C.shape[1]),       \
        NUMBER((a)->A.shape[1]), NUMBER((a)->u.shape[2]), FLAG((a)->delta_softplus),                    \
        CONSTANT((blocking).channels), CONSTANT((blocking).columns), CONSTANT((blocking).steps)

static const eft_tensor absent;

#define Arguments eft_selective_scan_arguments
static const Field forward_fields[] = {
    INPUT_FIELDS,
    TWIN_FIELD(y, u, WRITTEN),
    TENSOR_FIELD(last_state, "batch channels state_size", OPTIONAL | WRITTEN),
    {0},
};

static eft_status plan_forward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    Blocking blocking;
    TRY(choose_blocking(&a->A, &a->B, &a->C, &blocking));
    Invocation launch = {
        .kernel = "selective.selective_forward", .grid = {blocking.blocks, a->u.shape[0], 1}, .stages = 1};
    LAUNCH(plan, launch, SCAN_INPUTS(a, blocking), TENSOR(a->y), TENSOR(a->last_state), TENSOR(absent));
    return EFT_OK;
}
DEFINE_OPERATOR(selective_scan, forward_fields, plan_forward);
#undef Arguments

#define Arguments eft_selective_scan_backward_arguments
static const Field backward_fields[] = {
    INPUT_FIELDS,
    TWIN_FIELD(dy, u, 0),
    TENSOR_FIELD(dlast_state, "batch channels state_size", OPTIONAL),
    TWIN_FIELD(du, u, WRITTEN),
    TWIN_FIELD(ddelta, u, WRITTEN),
    TWIN_FIELD(dz, z, WRITTEN),
    TWIN_FIELD(dA, A, WRITTEN),
    TWIN_FIELD(dB, B, WRITTEN),
    TWIN_FIELD(dC, C, WRITTEN),
    TWIN_FIELD(dD, D, WRITTEN),
    TWIN_FIELD(ddelta_bias, delta_bias, WRITTEN),
    {0},
};

/* Room for each block's part of the gradient of B or of C. */
static eft_tensor add_parts(Plan *plan, const eft_tensor *whole, int64_t blocks) {
    const int64_t *shape = whole->shape;
    return SCRATCH(plan, EFT_FLOAT32, blocks / shape[1], shape[0], shape[1], shape[2], shape[3]);
}

static eft_status plan_backward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    Blocking blocking;
    TRY(choose_blocking(&a->A, &a->B, &a->C, &blocking));
    int64_t batch = a->u.shape[0];
    int64_t channels = a->u.shape[1];
    int64_t state_size = a->A.shape[1];
    eft_tensor starts =
        SCRATCH(plan, EFT_FLOAT32, batch, divide_up(a->u.shape[2], blocking.steps), channels, state_size);
    Invocation launch = {
        .kernel = "selective.selective_forward", .grid = {blocking.blocks, batch, 1}, .stages = 1};
    LAUNCH(plan, launch, SCAN_INPUTS(a, blocking), TENSOR(absent), TENSOR(absent), TENSOR(starts));

    eft_tensor dAs = SCRATCH(plan, EFT_FLOAT32, batch, channels, state_size);
    eft_tensor dBs = add_parts(plan, &a->B, blocking.blocks);
    eft_tensor dCs = add_parts(plan, &a->C, blocking.blocks);
    eft_tensor dDs = SCRATCH(plan, EFT_FLOAT32, batch, channels);
    eft_tensor dbiases = SCRATCH(plan, EFT_FLOAT32, batch, channels);
    launch.kernel = "selective.selective_backward";
    launch.warps = 8;
    LAUNCH(plan, launch, SCAN_INPUTS(a, blocking), TENSOR(starts), TENSOR(a->dy), TENSOR(a->dlast_state),
           TENSOR(a->du), TENSOR(a->ddelta), TENSOR(a->dz), TENSOR(dAs), TENSOR(dBs), TENSOR(dCs),
           TENSOR(dDs), TENSOR(dbiases));
    add_sum(plan, dAs, a->dA);
    add_sum(plan, dBs, a->dB);
    add_sum(plan, dCs, a->dC);
    add_sum(plan, dDs, a->dD);
    add_sum(plan, dbiases, a->ddelta_bias);
    return EFT_OK;
}
DEFINE_OPERATOR(selective_scan_backward, backward_fields, plan_backward);
