/* A whole Mamba2 layer, for eft_mixer_step and for models. */
#ifndef EFT_OPS_MIXER_H
#define EFT_OPS_MIXER_H

#include "ops/projection.h"

/* For a struct of arguments whose eft_mixer is called `mixer`. */
/* clang-format off */
#define MIXER_FIELDS                                                                \
    INNER_TENSOR(mixer, in_proj.weight, "projected model_width", MAY_BE_INT8),      \
    INNER_TENSOR(mixer, in_proj.scales, "projected", OPTIONAL),                     \
    INNER_TENSOR(mixer, in_proj.bias, "projected", OPTIONAL),                       \
    INNER_TENSOR(mixer, conv_weight, "channels width", 0),                          \
    INNER_TENSOR(mixer, conv_bias, "channels", OPTIONAL),                           \
    INNER_TENSOR(mixer, dt_bias, "heads", 0),                                       \
    INNER_TENSOR(mixer, A_log, "heads", 0),                                         \
    INNER_TENSOR(mixer, D, "heads|heads head_size", 0),                             \
    INNER_TENSOR(mixer, out_proj.weight, "model_width inner", MAY_BE_INT8),         \
    INNER_TENSOR(mixer, out_proj.scales, "model_width", OPTIONAL),                  \
    INNER_TENSOR(mixer, out_proj.bias, "model_width", OPTIONAL),                    \
    INNER_TENSOR(mixer, norm_weight, "inner", OPTIONAL),                            \
    INNER_FIELD(mixer, groups, FIELD_INTEGER),                                      \
    INNER_FIELD(mixer, eps, FIELD_REAL),                                            \
    INNER_FIELD(mixer, norm_before_gate, FIELD_FLAG),                               \
    INNER_FIELD(mixer, has_dt_limit, FIELD_FLAG),                                   \
    INNER_FIELD(mixer, dt_min, FIELD_REAL),                                         \
    INNER_FIELD(mixer, dt_max, FIELD_REAL)
/* clang-format on */

typedef struct {
    eft_mixer weights; /* With limits on dt, whether or not it was given any. */
    int64_t model_width, inner, channels, conv_width;
    int64_t heads, head_size, groups, state_size;
} Mixer;

/* Finds the sizes of weights whose fields have been checked, and checks that they agree. */
eft_status open_mixer(const eft_mixer *weights, Mixer *mixer);

typedef struct {
    eft_tensor conv_state, state;
    eft_tensor slots; /* Each row's place in those, or -1 for a row that is to be left out. Optional. */
} MixerStates;

/* A layer's output, before its parts are added up. */
typedef struct {
    eft_tensor parts; /* (parts, rows, model_width), with those of each group together */
    eft_tensor bias;
    /* (groups, rows, group_size); optional. Each group's parts are still to be divided by its RMS. */
    eft_tensor normed;
    double eps;
} MixerOutput;

/* Where that goes: y = output, or with a residual, residual += output and y = rms_norm(residual) * weight. */
typedef struct {
    eft_tensor residual, norm_weight;
    double eps;
    eft_tensor y;
} MixerOutlet;

typedef struct {
    const Mixer *mixer;
    MixerStates states;
    eft_tensor u;
    /* Whether the weights, the states and their slots are ready while the launch before this step still runs.
     */
    bool may_start_early;
} MixerStep;

MixerOutput add_mixer_step(Plan *plan, const MixerStep *step);
void add_outlet(Plan *plan, const MixerOutput *output, const MixerOutlet *outlet);

/* The gate and the norm as a launch of their own. `z` is absent if y has been gated. */
void add_gated_norm(Plan *plan, const Mixer *mixer, eft_tensor y, eft_tensor z, eft_tensor normed);

#endif
