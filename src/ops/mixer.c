/* A token's way through a layer is four launches:
 *
 *   1. The input projection, which also convolves its results and shifts them into their state. For many
 *      rows, and on the CPU, that is a launch of its own.
 *   2. The recurrence, with the gate and the norm's weight.
 *   3. The output projection, in parts.
 *   4. The outlet, which adds those up. The norm's division waits until here, since it needs every head.
 *
 * Each may start while the one before it runs, and reads its weights and states meanwhile. */
#include "ops/mixer.h"

#include <math.h>

enum { MAX_CONV_WIDTH = 64, MAX_STATE_SIZE = 4096, MAX_NORMED = 65536 };

/* With more, a projection has too few threads and registers for their convolution. */
enum { MOST_FUSED_ROWS = 16 };

static eft_status check_limits(const Mixer *mixer) {
    const struct {
        const char *name;
        long long size, most;
    } limits[] = {
        {"the convolution's width", mixer->conv_width, MAX_CONV_WIDTH},
        {"the state size", mixer->state_size, MAX_STATE_SIZE},
        {"the model's width", mixer->model_width, MAX_NORMED},
        {"the size of a group", mixer->inner / mixer->groups, MAX_NORMED},
    };
    for (int i = 0; i < COUNT_OF(limits); i++)
        if (limits[i].size < 1 || limits[i].size > limits[i].most)
            return FAIL(EFT_ERROR_ARGUMENT, "%s must be from 1 to %lld, but is %lld", limits[i].name,
                        limits[i].most, limits[i].size);
    if (!(mixer->weights.dt_min <= mixer->weights.dt_max))
        return FAIL(EFT_ERROR_ARGUMENT, "dt_limit must be (least, most), but is (%g, %g)",
                    mixer->weights.dt_min, mixer->weights.dt_max);
    return EFT_OK;
}

eft_status open_mixer(const eft_mixer *weights, Mixer *mixer) {
    long long inner = weights->out_proj.weight.shape[1];
    long long channels = weights->conv_weight.shape[0];
    long long heads = weights->A_log.shape[0];
    long long groups = weights->groups;
    long long projected = weights->in_proj.weight.shape[0];
    if (!heads || inner % heads || (weights->D.rank == 2 && weights->D.shape[1] != inner / heads))
        return FAIL(EFT_ERROR_ARGUMENT,
                    "the %lld inputs of out_proj are not %lld heads of one size, that of D's", inner, heads);
    if (groups < 1 || heads % groups)
        return FAIL(EFT_ERROR_ARGUMENT, "groups is %lld, which does not divide the %lld heads", groups,
                    heads);
    if ((channels - inner) % (2 * groups))
        return FAIL(
            EFT_ERROR_ARGUMENT,
            "the %lld channels of conv_weight are not %lld for x and the rest for %lld groups of B and C",
            channels, inner, groups);
    if (projected != inner + channels + heads)
        return FAIL(EFT_ERROR_ARGUMENT, "in_proj must have %lld outputs, for z, x, B, C and dt, but has %lld",
                    inner + channels + heads, projected);
    *mixer = (Mixer){
        .weights = *weights,
        .model_width = weights->in_proj.weight.shape[1],
        .inner = inner,
        .channels = channels,
        .conv_width = weights->conv_weight.shape[1],
        .heads = heads,
        .head_size = inner / heads,
        .groups = groups,
        .state_size = (channels - inner) / (2 * groups),
    };
    if (!weights->has_dt_limit) {
        mixer->weights.dt_min = 0;
        mixer->weights.dt_max = INFINITY;
    }
    return check_limits(mixer);
}

void add_gated_norm(Plan *plan, const Mixer *mixer, eft_tensor y, eft_tensor z, eft_tensor normed) {
    eft_gated_norm_arguments norm = {
        .x = y,
        .z = z,
        .weight = mixer->weights.norm_weight,
        .eps = mixer->weights.eps,
        .group_size = mixer->inner / mixer->groups,
        .norm_before_gate = mixer->weights.norm_before_gate,
        .y = normed,
    };
    add_operator(plan, &gated_norm_operator, &norm);
}

/* clang-format off */
#define CONVOLUTION(mixer, states) RECORD(8),                   \
    MEMBER(weight,   TENSOR((mixer)->weights.conv_weight)),     \
    MEMBER(bias,     TENSOR((mixer)->weights.conv_bias)),       \
    MEMBER(state,    TENSOR((states).conv_state)),              \
    MEMBER(slots,    TENSOR((states).slots)),                   \
    MEMBER(FIRST,    CONSTANT((mixer)->inner)),                 \
    MEMBER(CHANNELS, CONSTANT((mixer)->channels)),              \
    MEMBER(WIDTH,    CONSTANT((mixer)->conv_width)),            \
    MEMBER(KEPT,     CONSTANT((states).conv_state.shape[2]))
/* clang-format on */

static void convolve_in_place(Plan *plan, const MixerStep *step, eft_tensor projected) {
    int block = block_for(step->mixer->channels, 128, plan->device->tile_elements / 4);
    Invocation launch = {.kernel = "mixer.convolve_in_place",
                         .grid = {divide_up(step->mixer->channels, block), projected.shape[0], 1},
                         .may_start_early = true};
    LAUNCH(plan, launch, CONVOLUTION(step->mixer, step->states), TENSOR(projected), CONSTANT(block));
}

/* Gives z, x, B, C and dt side by side, in fp32. */
static eft_tensor project_inputs(Plan *plan, const MixerStep *step) {
    const eft_linear *in_proj = &step->mixer->weights.in_proj;
    Projection projection = plan_projection(plan, in_proj, step->u);
    projection.launch.may_start_early = step->may_start_early;
    if (projection.tile_rows > MOST_FUSED_ROWS || plan->generation == GENERATION_CPU) {
        eft_tensor projected = index_axis(add_projection(plan, &projection, in_proj->bias), 0, 0);
        convolve_in_place(plan, step, projected);
        return projected;
    }
    eft_tensor projected = add_rows(plan, EFT_FLOAT32, projection.rows, projection.outputs);
    Invocation launch = projection.launch;
    launch.kernel = "mixer.project_inputs";
    LAUNCH(plan, launch, PROJECTION(&projection), TENSOR(in_proj->bias),
           CONVOLUTION(step->mixer, step->states), TENSOR(projected));
    return projected;
}

/* `normed` gets what the norm measures, and `mixed` the output projection's input, but for the norm's
 * division.
 */
static void advance_states(Plan *plan, const MixerStep *step, eft_tensor projected, eft_tensor normed,
                           eft_tensor mixed) {
    const Mixer *mixer = step->mixer;
    const eft_mixer *weights = &mixer->weights;
    int columns = block_for(mixer->state_size, 4, MAX_STATE_SIZE);
    int block = block_for(mixer->head_size, 1, 2 * plan->device->tile_elements / columns);
    Invocation launch = {.kernel = "mixer.advance_states",
                         .grid = {mixer->heads * divide_up(mixer->head_size, block), projected.shape[0], 1},
                         .may_start_early = true};
    LAUNCH(plan, launch, TENSOR(projected), TENSOR(step->states.state), TENSOR(step->states.slots),
           TENSOR(weights->dt_bias), TENSOR(weights->A_log), TENSOR(weights->D), TENSOR(weights->norm_weight),
           TENSOR(normed), TENSOR(mixed), REAL(weights->dt_min), REAL(weights->dt_max),
           CONSTANT(mixer->heads), CONSTANT(mixer->head_size), CONSTANT(mixer->groups),
           CONSTANT(mixer->state_size), FLAG(weights->norm_before_gate), CONSTANT(block), CONSTANT(columns));
}

MixerOutput add_mixer_step(Plan *plan, const MixerStep *step) {
    const Mixer *mixer = step->mixer;
    const eft_mixer *weights = &mixer->weights;
    int64_t rows = step->u.shape[0];
    bool has_norm = is_present(&weights->norm_weight);
    eft_tensor projected = project_inputs(plan, step);
    eft_tensor mixed = add_rows(plan, activation_dtype(plan, step->u.dtype), rows, mixer->inner);
    eft_tensor normed = has_norm ? add_rows(plan, EFT_FLOAT32, rows, mixer->inner) : (eft_tensor){0};
    MixerOutput output = {.bias = weights->out_proj.bias, .eps = weights->eps};
    int64_t groups = 1;
    if (has_norm && mixed.dtype == EFT_FLOAT16) {
        /* Until they are divided, the values may not fit. */
        advance_states(plan, step, projected, normed, (eft_tensor){0});
        eft_tensor z =
            weights->norm_before_gate ? slice_axis(projected, 1, 0, mixer->inner) : (eft_tensor){0};
        add_gated_norm(plan, mixer, normed, z, mixed);
    } else {
        advance_states(plan, step, projected, normed, mixed);
        groups = has_norm ? mixer->groups : 1;
        output.normed = swap_axes(split_axis(normed, 1, groups), 0, 1);
    }
    Projection projection = plan_projection_in_parts(plan, &weights->out_proj, mixed, groups);
    output.parts = add_projection(plan, &projection, (eft_tensor){0});
    return output;
}

void add_outlet(Plan *plan, const MixerOutput *output, const MixerOutlet *outlet) {
    bool is_normed = is_present(&output->normed);
    int64_t groups = is_normed ? output->normed.shape[0] : 1;
    int64_t group_size = is_normed ? output->normed.shape[2] : 0;
    int64_t width = output->parts.shape[2];
    int columns = block_for(width, 16, MAX_NORMED);
    Invocation launch = {.kernel = "mixer.combine_parts",
                         .grid = {output->parts.shape[1], 1, 1},
                         .warps = block_for(columns / 256, 1, 16),
                         .may_start_early = true};
    LAUNCH(plan, launch, TENSOR(output->parts), TENSOR(output->bias), TENSOR(output->normed),
           REAL(output->eps), TENSOR(outlet->residual), TENSOR(outlet->norm_weight), REAL(outlet->eps),
           TENSOR(outlet->y), CONSTANT(groups), CONSTANT(output->parts.shape[0] / groups),
           CONSTANT(group_size), CONSTANT(width), CONSTANT(block_for(group_size, 16, MAX_NORMED)),
           CONSTANT(columns));
}

#define Arguments eft_mixer_step_arguments
static const Field fields[] = {
    MIXER_FIELDS,
    TENSOR_FIELD(u, "batch model_width", 0),
    TENSOR_FIELD(conv_state, "batch channels steps", WRITTEN),
    TENSOR_FIELD(state, "batch heads head_size state_size", WRITTEN),
    TWIN_FIELD(y, u, WRITTEN),
    {0},
};

static eft_status plan_step(Plan *plan, const void *arguments) {
    const Arguments *a = arguments;
    Mixer mixer;
    TRY(open_mixer(&a->mixer, &mixer));
    long long kept = a->conv_state.shape[2];
    if (kept < mixer.conv_width - 1 || kept > MAX_CONV_WIDTH)
        return FAIL(EFT_ERROR_ARGUMENT, "conv_state must hold from %lld to %d steps, but holds %lld",
                    (long long)mixer.conv_width - 1, MAX_CONV_WIDTH, kept);
    if (a->state.shape[2] != mixer.head_size || a->state.shape[3] != mixer.state_size)
        return FAIL(EFT_ERROR_ARGUMENT,
                    "state must have a head_size of %lld and a state_size of %lld for these weights",
                    (long long)mixer.head_size, (long long)mixer.state_size);
    MixerStep step = {.mixer = &mixer, .states = {.conv_state = a->conv_state, .state = a->state}, .u = a->u};
    MixerOutput output = add_mixer_step(plan, &step);
    add_outlet(plan, &output, &(MixerOutlet){.y = a->y});
    return EFT_OK;
}
DEFINE_OPERATOR(mixer_step, fields, plan_step);
