/* Depthwise convolutions along a sequence. */
#include "ops/operator.h"

enum { MAX_WIDTH = 64, MAX_STATE = 4096, MAX_SPAN_TILES = 32 };
/* A strip's windows are all in registers at once, and its neighbours' overlap them. */
enum { MAX_STRIP_WIDTH = 8 };

typedef struct {
    const eft_tensor *x;
    int64_t behind, ahead;
    int channels, strips, strip; /* Of a tile; the last is the steps in a strip. */
    int stages;                  /* Of a ring that tiles pass through; 0 for none. */
    int64_t span;                /* The steps of a program, a whole number of tiles. */
} Convolution;

static bool is_channel_last(const eft_tensor *x) {
    return x->strides[1] == 1;
}

/* Whether a tensor's rows of steps are whole vectors, as long as those of x. */
static bool has_step_vectors(const eft_tensor *tensor, const eft_tensor *x) {
    int bytes = dtype_bytes(dtype_of(x));
    return dtype_bytes(dtype_of(tensor)) == bytes && tensor->strides[2] == 1 &&
           tensor->shape[2] * bytes % VECTOR_BYTES == 0 && is_aligned(tensor, VECTOR_BYTES);
}

/* A span is as long as leaves every processor several programs. */
static Convolution with_span(const Plan *plan, Convolution conv, int most_tiles) {
    const int64_t *shape = conv.x->shape;
    int steps = conv.strips * conv.strip;
    int64_t tiles = shape[0] * divide_up(shape[1], conv.channels) * divide_up(shape[2], steps);
    int programs_each = plan->generation == GENERATION_CPU ? 32 : 8;
    conv.span = (int64_t)steps * block_for(tiles / programs_each / count_processors(plan), 1, most_tiles);
    return conv;
}

/* In tiles whose strips are single steps, which suit any width and layout. `gpu_steps` is as many as a
 * GPU's registers hold for this kernel. */
static Convolution by_steps(const Plan *plan, const eft_tensor *x, const eft_tensor *weight, int64_t ahead,
                            int gpu_steps) {
    bool is_cpu = plan->generation == GENERATION_CPU;
    Convolution conv = {.x = x, .behind = weight->shape[1] - 1 - ahead, .ahead = ahead, .strip = 1};
    if (is_channel_last(x)) {
        conv.channels = is_cpu ? 256 : 128;
        conv.strips = is_cpu ? 16 : gpu_steps;
    } else {
        conv.channels = is_cpu ? 16 : 4;
        conv.strips = 256;
    }
    return with_span(plan, conv, MAX_SPAN_TILES);
}

/* The same in longer strips, if a GPU has the registers for them, and x and `other` are laid out for them. */
static Convolution by_strips(const Plan *plan, Convolution conv, const eft_tensor *other) {
    int64_t width = conv.behind + 1 + conv.ahead;
    if (plan->generation == GENERATION_CPU || width > MAX_STRIP_WIDTH)
        return conv;
    if (is_channel_last(conv.x) && is_channel_last(other)) {
        /* Hopper's memory is too quick for the loads that registers can hold. */
        bool has_ring = plan->generation == GENERATION_HOPPER;
        conv.channels = 64;
        conv.strip = has_ring ? 8 : 16;
        conv.strips = 64 / conv.strip;
        conv.stages = has_ring ? 2 : 0;
    } else if (has_step_vectors(conv.x, conv.x) && has_step_vectors(other, conv.x)) {
        conv.strips = 32;
        conv.strip = VECTOR_BYTES / dtype_bytes(dtype_of(conv.x));
    }
    return with_span(plan, conv, MAX_SPAN_TILES);
}

/* Of `target`, which is (batch, channels, length). */
static int64_t count_spans(const eft_tensor *target, const Convolution *conv) {
    return target->shape[0] * divide_up(target->shape[2], conv->span);
}

static Invocation cover(const char *kernel, const eft_tensor *target, const Convolution *conv) {
    return (Invocation){
        .kernel = kernel,
        .grid = {count_spans(target, conv) * divide_up(target->shape[1], conv->channels), 1, 1},
        .stores_once = true};
}

/* Only strips that are vectors need to know what divides the length. */
static Passed pass_length(const Convolution *conv) {
    int64_t length = conv->x->shape[2];
    return conv->strip > 1 && !is_channel_last(conv->x) ? SIZE(length) : NUMBER(length);
}

/* A tile's last axis is the one that is contiguous in x. */
/* clang-format off */
#define CONV(conv) RECORD(10),                               \
    MEMBER(channels,     SIZE((conv).x->shape[1])),          \
    MEMBER(length,       pass_length(&(conv))),              \
    MEMBER(span,         SIZE((conv).span)),                 \
    MEMBER(BEHIND,       CONSTANT((conv).behind)),           \
    MEMBER(AHEAD,        CONSTANT((conv).ahead)),            \
    MEMBER(BLOCK,        CONSTANT((conv).channels)),         \
    MEMBER(STRIPS,       CONSTANT((conv).strips)),           \
    MEMBER(STRIP,        CONSTANT((conv).strip)),            \
    MEMBER(STAGES,       CONSTANT((conv).stages)),           \
    MEMBER(CHANNEL_LAST, FLAG(is_channel_last((conv).x)))
/* clang-format on */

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
    Convolution conv = by_steps(plan, &a->x, &a->weight, a->lookahead, a->weight.shape[1] <= 4 ? 32 : 16);
    if (!is_resumed) /* Else each step looks up a state of its own, and a strip would share little. */
        conv = by_strips(plan, conv, &a->y);
    if (conv.strip > 1) /* With no sums to carry, programs can be short, and end closer together. */
        conv = with_span(plan, conv, 4);
    if (conv.stages) /* With no gradient to load, there is room for one more. */
        conv.stages++;
    Invocation launch = cover("conv.conv_forward", &a->x, &conv);
    LAUNCH(plan, launch, CONV(conv), TENSOR(a->x), TENSOR(a->weight), TENSOR(a->bias), TENSOR(a->seq_idx),
           TENSOR(a->initial_states), is_resumed ? NUMBER(states) : ABSENT, TENSOR(a->y), FLAG(a->silu));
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
    Convolution conv = by_steps(plan, &a->x, &a->weight, a->lookahead, 16);
    Invocation launch = cover("conv.conv_input_gradient", &target, &conv);
    LAUNCH(plan, launch, CONV(conv), TENSOR(dsums), TENSOR(a->weight), TENSOR(a->seq_idx), TENSOR(target),
           CONSTANT(first), NUMBER(target.shape[2]));
}

/* Room for the gradient before the activation. */
static eft_tensor add_dsums(Plan *plan, const Arguments *a) {
    const int64_t *shape = a->x.shape;
    eft_dtype dtype = intermediate_dtype(a->dy.dtype);
    if (is_channel_last(&a->x))
        return swap_axes(SCRATCH(plan, dtype, shape[0], shape[2], shape[1]), 1, 2);
    return add_scratch(plan, dtype, 3, shape);
}

/* Strips find the gradient of x in the same launch as the filter's. Single steps leave it to a second. */
static eft_status plan_backward(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    TRY(check_window(&a->weight, a->lookahead, &a->initial_states));
    int64_t width = a->weight.shape[1];
    Convolution conv = by_strips(plan, by_steps(plan, &a->x, &a->weight, a->lookahead, 8), &a->dy);
    eft_tensor fused_dx = conv.strip > 1 ? a->dx : (eft_tensor){0};
    eft_tensor later_dx = conv.strip > 1 ? (eft_tensor){0} : a->dx;
    bool stores_dsums = a->silu && (is_present(&later_dx) || is_present(&a->dinitial_states));
    eft_tensor dsums = stores_dsums ? add_dsums(plan, a) : a->dy;
    eft_tensor parts = SCRATCH(plan, EFT_FLOAT32, count_spans(&a->x, &conv), width + 1, a->x.shape[1]);

    Invocation launch = cover("conv.conv_backward", &a->x, &conv);
    LAUNCH(plan, launch, CONV(conv), TENSOR(a->x), TENSOR(a->weight), TENSOR(a->bias), TENSOR(a->seq_idx),
           TENSOR(a->initial_states), TENSOR(a->dy), stores_dsums ? TENSOR(dsums) : ABSENT, TENSOR(fused_dx),
           TENSOR(parts), FLAG(a->silu));
    add_input_gradient(plan, a, dsums, later_dx, 0);
    add_input_gradient(plan, a, dsums, a->dinitial_states, -conv.behind);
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
