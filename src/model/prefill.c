/* Prefilling. A long prompt goes through the model in pieces, which bounds the workspace. Short ones share a
 * pass, padded to the longest. Where a prompt is cut depends on no other, and nor does any kernel's order of
 * sums. */
#include "model/model.h"

#include "ops/scan.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

/* A CPU's pass is smaller, to stay in its cache. */
enum { GPU_PASS_TOKENS = 2048, CPU_PASS_TOKENS = 512, MOST_ROWS = 64, FREE_PADDING = 64 };
enum { CONV_STEPS = 8, CONV_BLOCK = 256, STEPS_TILE = 32 };

/* What the device is told. */
typedef struct {
    int32_t slots[MOST_ROWS], lengths[MOST_ROWS];
    int32_t lasts[MOST_ROWS]; /* The place of each row's last token. */
    int32_t tokens[GPU_PASS_TOKENS];
} Pieces;

typedef struct {
    Plan *plan;
    const LanguageModel *model;
    int rows, length;
    eft_tensor slots, lengths;
} Pass;

static eft_tensor view_member(const LanguageModel *model, size_t offset, int64_t count) {
    return eft_dense((char *)model->prompts.start + offset, EFT_INT32, 1, &count);
}

/* From (rows * length, width) to some channels of (rows, length, width). */
static eft_tensor by_row(const Pass *pass, eft_tensor tensor, int64_t first, int64_t count) {
    return split_axis(slice_axis(tensor, 1, first, count), 0, pass->rows);
}

static eft_tensor add_tokens(const Pass *pass, eft_dtype dtype, int64_t width) {
    return add_rows(pass->plan, dtype, (int64_t)pass->rows * pass->length, width);
}

static eft_tensor convolve(const Pass *pass, const ModelBlock *block, eft_tensor projected) {
    const Mixer *mixer = &block->mixer;
    eft_tensor convolved = add_tokens(pass, pass->model->dtype, mixer->channels);
    eft_tensor x = by_row(pass, projected, mixer->inner, mixer->channels);
    eft_tensor y = by_row(pass, convolved, 0, mixer->channels);
    int64_t blocks = divide_up(mixer->channels, CONV_BLOCK);
    Invocation launch = {.kernel = "model.convolve_prompts",
                         .grid = {blocks, divide_up(pass->length, CONV_STEPS), pass->rows}};
    LAUNCH(pass->plan, launch, TENSOR(x), TENSOR(mixer->weights.conv_weight),
           TENSOR(mixer->weights.conv_bias), TENSOR(block->states.conv_state), TENSOR(pass->slots),
           TENSOR(pass->lengths), TENSOR(y), NUMBER(pass->length), CONSTANT(mixer->channels),
           CONSTANT(mixer->conv_width), CONSTANT(CONV_STEPS), CONSTANT(CONV_BLOCK));
    launch = (Invocation){.kernel = "model.keep_latest", .grid = {blocks, pass->rows, 1}};
    LAUNCH(pass->plan, launch, TENSOR(x), TENSOR(block->states.conv_state), TENSOR(pass->slots),
           TENSOR(pass->lengths), CONSTANT(mixer->channels), CONSTANT(mixer->conv_width - 1),
           CONSTANT(CONV_BLOCK));
    return convolved;
}

/* Fills in dt and A. */
static void find_steps(const Pass *pass, const Mixer *mixer, eft_tensor projected, eft_scan_inputs *in) {
    const eft_mixer *weights = &mixer->weights;
    eft_tensor dt = by_row(pass, projected, mixer->inner + mixer->channels, mixer->heads);
    in->dt = by_row(pass, add_tokens(pass, EFT_FLOAT32, mixer->heads), 0, mixer->heads);
    in->A = SCRATCH(pass->plan, EFT_FLOAT32, mixer->heads);
    Invocation launch = {
        .kernel = "model.find_steps",
        .grid = {divide_up(mixer->heads, STEPS_TILE), divide_up(pass->length, STEPS_TILE), pass->rows}};
    LAUNCH(pass->plan, launch, TENSOR(dt), TENSOR(weights->dt_bias), TENSOR(weights->A_log),
           TENSOR(pass->lengths), TENSOR(in->dt), TENSOR(in->A), NUMBER(pass->length), REAL(weights->dt_min),
           REAL(weights->dt_max), CONSTANT(mixer->heads), CONSTANT(STEPS_TILE), CONSTANT(STEPS_TILE));
}

/* Gives the output projection's input. */
static eft_tensor mix(const Pass *pass, const ModelBlock *block, eft_tensor projected) {
    const Mixer *mixer = &block->mixer;
    bool has_norm = is_present(&mixer->weights.norm_weight);
    int64_t keys = mixer->groups * mixer->state_size;
    eft_tensor convolved = convolve(pass, block, projected);
    eft_scan_inputs in = {
        .x = split_axis(by_row(pass, convolved, 0, mixer->inner), 2, mixer->heads),
        .B = split_axis(by_row(pass, convolved, mixer->inner, keys), 2, mixer->groups),
        .C = split_axis(by_row(pass, convolved, mixer->inner + keys, keys), 2, mixer->groups),
        .D = mixer->weights.D,
        .initial_states = block->states.state,
        .has_dt_limit = true,
        .dt_min = -INFINITY,
        .dt_max = INFINITY,
        .allow_tf32 = pass->model->dtype != EFT_FLOAT32,
    };
    find_steps(pass, mixer, projected, &in);
    if (!has_norm)
        in.z = split_axis(by_row(pass, projected, 0, mixer->inner), 2, mixer->heads);
    eft_tensor y = add_tokens(pass, pass->model->dtype, mixer->inner);
    add_scan_in_slots(pass->plan, &in, pass->slots,
                      split_axis(by_row(pass, y, 0, mixer->inner), 2, mixer->heads));
    if (!has_norm)
        return y;
    eft_tensor normed = add_tokens(pass, pass->model->dtype, mixer->inner);
    add_gated_norm(pass->plan, mixer, y, slice_axis(projected, 1, 0, mixer->inner), normed);
    return normed;
}

static void plan_pass(const Pass *pass) {
    Plan *plan = pass->plan;
    const LanguageModel *model = pass->model;
    eft_tensor tokens = view_member(model, offsetof(Pieces, tokens), (int64_t)pass->rows * pass->length);
    Trunk trunk = add_embedding(plan, model, tokens);
    size_t kept = plan->scratch_end;
    for (int i = 0; i < model->config.block_count; i++) {
        const ModelBlock *block = &model->blocks[i];
        const eft_mixer *weights = &block->mixer.weights;
        eft_tensor projected = add_tokens(pass, model->dtype, weights->in_proj.weight.shape[0]);
        add_linear(plan, &weights->in_proj, trunk.normed, projected);
        eft_tensor mixed = mix(pass, block, projected);
        eft_tensor output = add_tokens(pass, intermediate_dtype(model->dtype), block->mixer.model_width);
        add_linear(plan, &weights->out_proj, mixed, output);
        add_to_trunk(plan, model, i, &(MixerOutput){.parts = insert_axis(output, 0, 1)}, &trunk);
        plan->scratch_end = kept;
    }
    add_move(plan, trunk.normed, view_member(model, offsetof(Pieces, lasts), pass->rows), model->hidden,
             pass->slots);
}

static eft_status run_pass(LanguageModel *model, const Pieces *pieces, int rows, int length) {
    size_t bytes = offsetof(Pieces, tokens) + (size_t)(rows * length) * sizeof *pieces->tokens;
    TRY(upload(model->device, model->config.stream, model->prompts.start, pieces, bytes));
    Plan plan;
    TRY(open_plan(model->device, model->config.stream, &plan));
    plan.is_interrupted = model->is_interrupted;
    plan_pass(&(Pass){
        .plan = &plan,
        .model = model,
        .rows = rows,
        .length = length,
        .slots = view_member(model, offsetof(Pieces, slots), rows),
        .lengths = view_member(model, offsetof(Pieces, lengths), rows),
    });
    eft_status status = plan.status == EFT_OK ? reserve_workspace(model, &plan) : plan.status;
    if (status == EFT_OK)
        status = run_plan(&plan, model->workspace.start);
    close_plan(&plan);
    return status;
}

/* Which prompts share a pass. */

static int longer_first(const void *left, const void *right) {
    const eft_prompt *a = left;
    const eft_prompt *b = right;
    return (a->token_count < b->token_count) - (a->token_count > b->token_count);
}

static int count_pass_tokens(const LanguageModel *model) {
    return model->generation == GENERATION_CPU ? CPU_PASS_TOKENS : GPU_PASS_TOKENS;
}

/* Padding is free on a GPU while a pass is so small that its time is that of reading the weights. */
static int count_sharers(const LanguageModel *model, const eft_prompt *prompts, int count, int length) {
    int most = smaller(smaller(count, MOST_ROWS), count_pass_tokens(model) / length);
    bool is_free = model->generation != GENERATION_CPU && length <= FREE_PADDING;
    int rows = 1;
    while (rows < most && prompts[rows].token_count &&
           (is_free || 4 * prompts[rows].token_count >= 3 * (int64_t)length))
        rows++;
    return rows;
}

/* Takes the tokens off the prompt. */
static void take_piece(LanguageModel *model, eft_prompt *prompt, Pieces *pieces, int row, int length) {
    int taken = (int)least(prompt->token_count, length);
    pieces->slots[row] = prompt->slot;
    pieces->lengths[row] = taken;
    pieces->lasts[row] = row * length + taken - 1;
    for (int i = 0; i < length; i++)
        pieces->tokens[row * length + i] = i < taken ? prompt->tokens[i] : -1;
    prompt->tokens += taken;
    prompt->token_count -= taken;
    model->lengths[prompt->slot] += taken;
}

static eft_status run_passes(LanguageModel *model, eft_prompt *prompts, int count) {
    TRY(reserve(model, &model->prompts, sizeof(Pieces)));
    for (;;) {
        qsort(prompts, (size_t)count, sizeof *prompts, longer_first);
        int length = (int)least(prompts[0].token_count, count_pass_tokens(model));
        if (!length)
            return EFT_OK;
        if (model->is_interrupted && model->is_interrupted())
            return FAIL(EFT_ERROR_FAULT, "the prefill was interrupted");
        Pieces pieces = {0};
        int rows = count_sharers(model, prompts, count, length);
        for (int row = 0; row < rows; row++)
            take_piece(model, &prompts[row], &pieces, row, length);
        TRY(finish_call(model, run_pass(model, &pieces, rows, length)));
    }
}

static eft_status check_prompt(LanguageModel *model, const eft_prompt *prompt) {
    TRY(name_slot(model, prompt->slot));
    if (prompt->token_count < 0)
        return FAIL(EFT_ERROR_ARGUMENT, "the token_count for slot %d is negative", prompt->slot);
    long long tokens = model->config.embedding.shape[0];
    for (int64_t i = 0; i < prompt->token_count; i++)
        if (prompt->tokens[i] < 0 || prompt->tokens[i] >= tokens)
            return FAIL(EFT_ERROR_ARGUMENT,
                        "the prompt for slot %d has the token %d, but the model's are from 0 to %lld",
                        prompt->slot, prompt->tokens[i], tokens - 1);
    return EFT_OK;
}

eft_status eft_prefill(eft_model *model, const eft_prompt *prompts, int count) {
    if (count < 0)
        return FAIL(EFT_ERROR_ARGUMENT, "the count of prompts is negative");
    forget_names(model);
    for (int i = 0; i < count; i++)
        TRY(check_prompt(model, &prompts[i]));
    if (!count)
        return EFT_OK;
    eft_prompt *left = malloc((size_t)count * sizeof *left);
    if (!left)
        return FAIL_FOR_MEMORY();
    eft_status status = run_passes(model, memcpy(left, prompts, (size_t)count * sizeof *left), count);
    free(left);
    return status;
}
