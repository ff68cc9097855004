/* Depthwise convolutions along a sequence. */
#include "ops/operator.h"

enum { MAX_WIDTH = 64, MAX_STATE = 4096, MAX_SPAN_TILES = 32 };

typedef struct {
    int steps, channels;
    int64_t span; /* The steps of a program, a whole number of tiles. */
} Tile;

static bool is_channel_last(const eft_tensor *x) {
    return x->strides[1] == 1;
}

/* `gpu_steps` is as many as a GPU's registers hold for this kernel. A span is as long as leaves every
 * processor several programs. */
static Tile choose_tile(const Plan *plan, const eft_tensor *x, int gpu_steps) {
    Tile tile =
        is_channel_last(x) ? (Tile){.steps = 16, .channels = 256} : (Tile){.steps = 256, .channels = 16};
    if (plan->generation != GENERATION_CPU)
        tile = is_channel_last(x) ? (Tile){.steps = gpu_steps, .channels = 128}
                                  : (Tile){.steps = 256, .channels = 4};
    int64_t tiles = x->shape[0] * divide_up(x->shape[1], tile.channels) * divide_up(x->shape[2], tile.steps);
    tile.span = tile.steps * block_for(tiles / 32 / count_processors(plan), 1, MAX_SPAN_TILES);
    return tile;
}

/* Of `target`, which is (batch, channels, length). */
static int64_t count_spans(const eft_tensor *target, Tile tile) {
    return target->shape[0] * divide_up(target->shape[2], tile.span);
}

static Invocation cover(const char *kernel, const eft_tensor *target, Tile tile) {
    return (Invocation){
        .kernel = kernel,
        .grid = {count_spans(target, tile) * divide_up(target->shape[1], tile.channels), 1, 1}};
}

/* A tile's last axis is the one that is contiguous in x. */
#define TILE(tile, x) \
    NUMBER((tile).span), CONSTANT((tile).steps), CONSTANT((tile).channels), FLAG(is_channel_last(x))

static eft_status check_window(const eft_tensor *weight, int64_t lookahead,
                               const eft_tensor *initial_states) {
    long long width = weight->shape[1];
    if (width < 1 || width > MAX_WIDTH)
        return FAIL(EFT_ERROR_ARGUMENT, "weight must have a width from 1 to %d, but has %lld", MAX_WIDTH,
                    width);
    if (lookahead < 0 || lookahead >= width)
        return FAIL(EFT_ERROR_ARGUMENT, "lookahead must be from 0 to %lld, but is %lld", width - 1,
                    (long long)lookahead);
    if (is_present(initial_states) && initial_states->shape[2] != width - 1 - lookahead)
        return FAIL(EFT_ERROR_ARGUMENT, "initial_states must hold %lld steps for this weight, but holds %lld",
                    width - 1 - lookahead, (long long)initial_states->shape[2]);
    return EFT_OK;
}

#define FILTER_FIELDS                                                                    \
    TENSOR_FIELD(weight, "channels width", 0), TENSOR_FIELD(bias, "channels", OPTIONAL), \
        FIELD(silu, FIELD_FLAG)
#define INPUT_FIELDS(initial_axes)                                 \
    TENSOR_FIELD(x, "batch channels length", 0), FILTER_FIELDS,    \
        TENSOR_FIELD(seq_idx, "batch length", OPTIONAL | INDICES), \
        TENSOR_FIELD(initial_states, initial_axes, OPTIONAL), FIELD(lookahead, FIELD_INTEGER)

#define Arguments eft_conv1d_arguments
static const Field forward_fields[] = {INPUT_FIELDS("states channels steps"), TWIN_FIELD(y, x, WRITTEN), {0}};

static eft_status plan_forward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    TRY(check_window(&a->weight, a->lookahead, &a->initial_states));
    long long batch = a->x.shape[0];
    long long states = a->initial_states.shape[0];
    bool is_resumed = is_present(&a->initial_states) && states != batch;
    if (is_resumed && (batch != 1 || !is_present(&a->seq_idx)))
        return FAIL(
            EFT_ERROR_ARGUMENT,
            "initial_states has %lld states, but must have one for each row of the batch, which is %lld, or "
            "in a batch of 1 for each number in seq_idx",
            states, batch);
    Tile tile = choose_tile(plan, &a->x, a->weight.shape[1] <= 4 ? 32 : 16);
    Invocation launch = cover("conv.conv_forward", &a->x, tile);
    LAUNCH(plan, launch, TENSOR(a->x), TENSOR(a->weight), TENSOR(a->bias), TENSOR(a->seq_idx),
           TENSOR(a->initial_states), is_resumed ? NUMBER(states) : ABSENT, TENSOR(a->y), SIZE(a->x.shape[1]),
           NUMBER(a->x.shape[2]), CONSTANT(a->weight.shape[1] - 1 - a->lookahead), CONSTANT(a->lookahead),
           FLAG(a->silu), TILE(tile, &a->x));
    return EFT_OK;
}
DEFINE_OPERATOR(conv1d, forward_fields, plan_forward);
#undef Arguments

#define Arguments eft_conv1d_backward_arguments
static const Field backward_fields[] = {
    INPUT_FIELDS("batch channels steps"),
    TWIN_FIELD(dy, x, 0),
    TWIN_FIELD(dx, x, WRITTEN),
    TWIN_FIELD(dweight, weight, WRITTEN),
    TWIN_FIELD(dbias, bias, WRITTEN),
    TWIN_FIELD(dinitial_states, initial_states, WRITTEN),
    {0},
};

/* Fills `target` with the gradient of the inputs at steps `first` and on. */
static void add_input_gradient(Plan *plan, const Arguments *a, eft_tensor dsums, eft_tensor target,
                               int64_t first) {
    if (!is_present(&target))
        return;
    Tile tile = choose_tile(plan, &a->x, 16);
    Invocation launch = cover("conv.conv_input_gradient", &target, tile);
    LAUNCH(plan, launch, TENSOR(dsums), TENSOR(a->weight), TENSOR(a->seq_idx), TENSOR(target),
           CONSTANT(first), NUMBER(target.shape[2]), SIZE(a->x.shape[1]), NUMBER(a->x.shape[2]),
           CONSTANT(a->weight.shape[1] - 1 - a->lookahead), CONSTANT(a->lookahead), TILE(tile, &a->x));
}

static eft_status plan_backward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    TRY(check_window(&a->weight, a->lookahead, &a->initial_states));
    int64_t batch = a->x.shape[0];
    int64_t channels = a->x.shape[1];
    int64_t length = a->x.shape[2];
    int64_t width = a->weight.shape[1];
    int64_t behind = width - 1 - a->lookahead;
    Tile tile = choose_tile(plan, &a->x, 8);
    Invocation launch = cover("conv.conv_filter_gradient", &a->x, tile);

    eft_tensor dsums = a->dy; /* The gradient before the activation. */
    eft_dtype dtype = intermediate_dtype(a->dy.dtype);
    if (a->silu)
        dsums = is_channel_last(&a->x) ? swap_axes(SCRATCH(plan, dtype, batch, length, channels), 1, 2)
                                       : SCRATCH(plan, dtype, batch, channels, length);
    eft_tensor parts = SCRATCH(plan, EFT_FLOAT32, count_spans(&a->x, tile), width + 1, channels);
    LAUNCH(plan, launch, TENSOR(a->x), TENSOR(a->weight), TENSOR(a->bias), TENSOR(a->seq_idx),
           TENSOR(a->initial_states), TENSOR(a->dy), TENSOR(dsums), TENSOR(parts), SIZE(channels),
           NUMBER(length), CONSTANT(behind), CONSTANT(a->lookahead), FLAG(a->silu), TILE(tile, &a->x));
    add_input_gradient(plan, a, dsums, a->dx, 0);
    add_input_gradient(plan, a, dsums, a->dinitial_states, -behind);
    add_sum(plan, slice_axis(parts, 1, 0, width), swap_axes(a->dweight, 0, 1));
    add_sum(plan, slice_axis(parts, 1, width, 1), insert_axis(a->dbias, 0, 1));
    return EFT_OK;
}
DEFINE_OPERATOR(conv1d_backward, backward_fields, plan_backward);
#undef Arguments

/* An update's arguments are the start of a draft's. */
#define Arguments eft_conv1d_update_arguments
#define UPDATE_FIELDS                                                                                       \
    TENSOR_FIELD(x, "batch channels length", 0), TENSOR_FIELD(conv_state, "slots channels steps", WRITTEN), \
        FILTER_FIELDS, TENSOR_FIELD(cache_seqlens, "batch", OPTIONAL | INDICES),                            \
        TENSOR_FIELD(conv_state_indices, "batch", OPTIONAL | INDICES), TWIN_FIELD(y, x, WRITTEN)
static const Field update_fields[] = {UPDATE_FIELDS, {0}};
static const Field draft_fields[] = {UPDATE_FIELDS, ACCEPTED_FIELD(conv1d_draft), {0}};

static eft_status plan_steps(Plan *plan, const Arguments *a, eft_tensor accepted) {
    TRY(check_window(&a->weight, 0, &(eft_tensor){0}));
    long long batch = a->x.shape[0];
    long long slots = a->conv_state.shape[0];
    long long kept = a->conv_state.shape[2];
    long long width = a->weight.shape[1];
    if (kept < width - 1 || kept > MAX_STATE)
        return FAIL(EFT_ERROR_ARGUMENT, "conv_state must hold from %lld to %d steps, but holds %lld",
                    width - 1, MAX_STATE, kept);
    if (!is_present(&a->conv_state_indices) && slots != batch)
        return FAIL(EFT_ERROR_ARGUMENT, "conv_state has %lld rows, but x has a batch of %lld", slots, batch);
    int columns = block_for(kept, 1, MAX_STATE);
    int block = larger(1024 / larger(columns, 8), 1);
    Invocation launch = {.kernel = "conv.conv_update", .grid = {batch, divide_up(a->x.shape[1], block), 1}};
    LAUNCH(plan, launch, TENSOR(a->x), TENSOR(a->conv_state), TENSOR(a->weight), TENSOR(a->bias),
           TENSOR(a->cache_seqlens), TENSOR(a->conv_state_indices), TENSOR(accepted), TENSOR(a->y),
           NUMBER(slots), SIZE(a->x.shape[1]), NUMBER(a->x.shape[2]), CONSTANT(width), CONSTANT(kept),
           FLAG(a->silu), CONSTANT(columns), CONSTANT(block));
    return EFT_OK;
}

static eft_status plan_update(Plan *plan, const void *arguments) {
    return plan_steps(plan, arguments, (eft_tensor){0});
}
DEFINE_OPERATOR(conv1d_update, update_fields, plan_update);

static eft_status plan_draft(Plan *plan, const void *arguments) {
    const eft_conv1d_draft_arguments *a = arguments;
    return plan_steps(plan, &a->update, a->accepted);
}
DEFINE_OPERATOR(conv1d_draft, draft_fields, plan_draft);
