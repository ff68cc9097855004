/* Decoding. All that changes from token to token is in the device's memory, so a token is one replay of a
 * graph, and the host waits only at the end of a burst of them. */
#include "model/model.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { LONGEST_BURST = 1024, ROW_GRANULE = 16, LONGEST_BLOCK = 8192 };
/* What stands for a token. The first two are as in kernels/sampling.py. */
enum { STOPPED = -1, NOT_FINITE = -2, NO_STOP = -3 };

/* A sequence in a burst. The sampler advances the first three. */
typedef struct {
    int32_t slot;   /* -1 for padding, and once it has stopped. */
    int32_t latest; /* Its token. */
    int32_t step;
    int32_t top_k;
    float top_p;
    float coldness; /* One over the temperature. */
    int64_t seed, length;
} Row;

/* What the device is told. In its memory, the history of each row's tokens follows the last that there can
 * be. */
typedef struct {
    int32_t stop_tokens[EFT_MAX_STOP_TOKENS];
    Row rows[];
} Orders;

/* Recording a graph takes milliseconds, so on a GPU a few counts serve for all. Padding costs little there.
 */
static int pad_rows(const LanguageModel *model, int count) {
    if (model->generation == GENERATION_CPU)
        return count;
    return count < ROW_GRANULE ? block_for(count, 1, ROW_GRANULE) : round_up(count, ROW_GRANULE);
}

static size_t measure_orders(int rows) {
    return sizeof(Orders) + (size_t)rows * sizeof(Row);
}

static eft_status reserve_orders(LanguageModel *model) {
    int most = pad_rows(model, model->config.slot_count);
    return reserve(model, &model->rows,
                   measure_orders(most) + (size_t)most * LONGEST_BURST * sizeof(int32_t));
}

/* (steps, rows), so that a short burst leaves its tokens together. */
static eft_tensor view_history(const LanguageModel *model, int rows) {
    char *start = (char *)model->rows.start + measure_orders(pad_rows(model, model->config.slot_count));
    return eft_dense(start, EFT_INT32, 2, (int64_t[]){LONGEST_BURST, rows});
}

static eft_tensor view_member(const LanguageModel *model, int rows, size_t offset, eft_dtype dtype) {
    eft_tensor member =
        eft_dense((char *)model->rows.start + sizeof(Orders) + offset, dtype, 1, (int64_t[]){rows});
    member.strides[0] = (int64_t)sizeof(Row) / dtype_bytes(dtype_of(&member));
    return member;
}
#define VIEW_MEMBER(model, rows, member, dtype) view_member(model, rows, offsetof(Row, member), dtype)

/* Planning. */

/* Of the rows of `hidden`. */
static eft_tensor add_head(Plan *plan, const LanguageModel *model, eft_tensor hidden) {
    Projection projection = plan_projection(plan, &model->config.head, hidden);
    return index_axis(add_projection(plan, &projection, model->config.head.bias), 0, 0);
}

static void add_sampling(Plan *plan, const LanguageModel *model, eft_tensor logits) {
    int rows = (int)logits.shape[0];
    eft_tensor slot = VIEW_MEMBER(model, rows, slot, EFT_INT32);
    eft_tensor latest = VIEW_MEMBER(model, rows, latest, EFT_INT32);
    eft_tensor step = VIEW_MEMBER(model, rows, step, EFT_INT32);
    eft_tensor top_k = VIEW_MEMBER(model, rows, top_k, EFT_INT32);
    eft_tensor top_p = VIEW_MEMBER(model, rows, top_p, EFT_FLOAT32);
    eft_tensor coldness = VIEW_MEMBER(model, rows, coldness, EFT_FLOAT32);
    eft_tensor seed = VIEW_MEMBER(model, rows, seed, EFT_INT64);
    eft_tensor length = VIEW_MEMBER(model, rows, length, EFT_INT64);
    eft_tensor stop_tokens = eft_dense(model->rows.start, EFT_INT32, 1, (int64_t[]){EFT_MAX_STOP_TOKENS});
    eft_tensor history = view_history(model, rows);
    int block = block_for(logits.shape[1], 128, LONGEST_BLOCK);
    Invocation launch = {.kernel = "sampling.sample",
                         .grid = {rows, 1, 1},
                         .warps = block_for(block / 512, 1, 16),
                         .may_start_early = true};
    LAUNCH(plan, launch, TENSOR(logits), RECORD(8), MEMBER(slot, TENSOR(slot)),
           MEMBER(latest, TENSOR(latest)), MEMBER(step, TENSOR(step)), MEMBER(top_k, TENSOR(top_k)),
           MEMBER(top_p, TENSOR(top_p)), MEMBER(coldness, TENSOR(coldness)), MEMBER(seed, TENSOR(seed)),
           MEMBER(length, TENSOR(length)), TENSOR(stop_tokens), TENSOR(history), CONSTANT(logits.shape[1]),
           CONSTANT(EFT_MAX_STOP_TOKENS), CONSTANT(block));
}

/* The embedding does not start early. So whatever starts after it sees the slots as the sampler left them. */
static void plan_token(Plan *plan, const LanguageModel *model, int rows) {
    const eft_model_config *config = &model->config;
    eft_tensor slots = VIEW_MEMBER(model, rows, slot, EFT_INT32);
    eft_tensor hidden = add_rows(plan, model->dtype, rows, model->hidden.shape[1]);
    add_move(plan, model->hidden, slots, hidden, (eft_tensor){0});
    add_sampling(plan, model, add_head(plan, model, hidden));

    Trunk trunk = add_embedding(plan, model, VIEW_MEMBER(model, rows, latest, EFT_INT32));
    size_t kept = plan->scratch_end;
    for (int i = 0; i < config->block_count; i++) {
        const ModelBlock *block = &model->blocks[i];
        MixerStep step = {
            .mixer = &block->mixer,
            .states = {.conv_state = block->states.conv_state, .state = block->states.state, .slots = slots},
            .u = trunk.normed,
            .may_start_early = true,
        };
        MixerOutput output = add_mixer_step(plan, &step);
        add_to_trunk(plan, model, i, &output, &trunk);
        plan->scratch_end = kept;
    }
    add_move(plan, trunk.normed, (eft_tensor){0}, model->hidden, slots);
}

typedef struct {
    Plan *plan;
    void *workspace;
} Recording;

static eft_status run_on_stream(void *context, Stream stream) {
    Recording *recording = context;
    recording->plan->stream = stream;
    return run_plan(recording->plan, recording->workspace);
}

static eft_status open_stepper(LanguageModel *model, Stepper *stepper) {
    Plan *plan = &stepper->plan;
    plan_token(plan, model, stepper->rows);
    TRY(plan->status);
    TRY(reserve_workspace(model, plan));
    TRY(build_plan(plan));
    if (read_environment().checks_accesses) /* The checker reads a log after each launch. */
        return EFT_OK;
    Recording recording = {.plan = plan, .workspace = model->workspace.start};
    return model->device->backend->record(model->device, run_on_stream, &recording, &stepper->graph);
}

static eft_status find_stepper(LanguageModel *model, int rows, Stepper **found) {
    for (*found = model->steppers; *found; *found = (*found)->next)
        if ((*found)->rows == rows)
            return EFT_OK;
    Stepper stepper = {.rows = rows};
    TRY(open_plan(model->device, model->config.stream, &stepper.plan));
    *found = malloc(sizeof **found);
    eft_status status = *found ? open_stepper(model, &stepper) : FAIL_FOR_MEMORY();
    if (status != EFT_OK) {
        close_plan(&stepper.plan);
        free(*found);
        return status;
    }
    stepper.next = model->steppers;
    **found = stepper;
    model->steppers = *found;
    return EFT_OK;
}

static eft_status queue_token(LanguageModel *model, Stepper *stepper) {
    if (stepper->graph)
        return model->device->backend->replay(model->device, model->config.stream, stepper->graph);
    stepper->plan.is_interrupted = model->is_interrupted;
    return run_on_stream(&(Recording){.plan = &stepper->plan, .workspace = model->workspace.start},
                         model->config.stream);
}

/* A call. */

static eft_status check_filled(const LanguageModel *model, int slot) {
    if (model->lengths[slot])
        return EFT_OK;
    return FAIL(EFT_ERROR_ARGUMENT, "slot %d is empty\nhint: prefill at least one token", slot);
}

static eft_status check_sampling(const eft_sampling *sampling) {
    if (!(sampling->temperature >= 0) || isinf(sampling->temperature))
        return FAIL(EFT_ERROR_ARGUMENT, "temperature must be finite and not negative, but is %g",
                    sampling->temperature);
    if (sampling->top_k < 0)
        return FAIL(EFT_ERROR_ARGUMENT, "top_k must not be negative, but is %d", sampling->top_k);
    if (!(sampling->top_p >= 0 && sampling->top_p <= 1))
        return FAIL(EFT_ERROR_ARGUMENT, "top_p must be from 0 to 1, but is %g", sampling->top_p);
    return EFT_OK;
}

static eft_status check_decoding(LanguageModel *model, const eft_decoding *decoding) {
    if (decoding->sequence_count < 0 || decoding->steps < 0)
        return FAIL(EFT_ERROR_ARGUMENT, "sequence_count and steps must not be negative");
    if (decoding->stop_token_count < 0 || decoding->stop_token_count > EFT_MAX_STOP_TOKENS)
        return FAIL(EFT_ERROR_ARGUMENT, "there may be %d stop tokens, but there are %d", EFT_MAX_STOP_TOKENS,
                    decoding->stop_token_count);
    forget_names(model);
    for (int i = 0; i < decoding->sequence_count; i++) {
        TRY(name_slot(model, decoding->sequences[i].slot));
        TRY(check_filled(model, decoding->sequences[i].slot));
        TRY(check_sampling(&decoding->sequences[i]));
    }
    return EFT_OK;
}

typedef struct {
    const eft_decoding *decoding;
    Stepper *stepper;
    int first_step, steps;
    /* In the host's memory. */
    Orders *orders;
    int32_t *history;
} Burst;

static int32_t *tokens_of(const Burst *burst, int index) {
    return burst->decoding->tokens + (size_t)index * (size_t)burst->decoding->steps + burst->first_step;
}

static Row make_row(const LanguageModel *model, const Burst *burst, int index) {
    if (index >= burst->decoding->sequence_count)
        return (Row){.slot = -1};
    const eft_sampling *sampling = &burst->decoding->sequences[index];
    bool is_first = burst->first_step == 0;
    int32_t latest = is_first ? STOPPED : tokens_of(burst, index)[-1];
    /* At a lower temperature only the likeliest token has any weight, and at a higher one all have the same.
     */
    double temperature = fmin(sampling->temperature, 1e30);
    return (Row){
        .slot = is_first || latest != STOPPED ? sampling->slot : -1,
        .latest = latest,
        .top_k = sampling->top_k,
        .top_p = sampling->top_p ? (float)sampling->top_p : 1,
        .coldness = temperature < 1e-30 ? INFINITY : (float)(1 / temperature),
        .seed = (int64_t)sampling->seed,
        .length = model->lengths[sampling->slot],
    };
}

static eft_status send_orders(const LanguageModel *model, const Burst *burst) {
    const eft_decoding *decoding = burst->decoding;
    for (int i = 0; i < EFT_MAX_STOP_TOKENS; i++) {
        bool is_stop = i < decoding->stop_token_count && decoding->stop_tokens[i] >= 0;
        burst->orders->stop_tokens[i] = is_stop ? decoding->stop_tokens[i] : NO_STOP;
    }
    for (int i = 0; i < burst->stepper->rows; i++)
        burst->orders->rows[i] = make_row(model, burst, i);
    return upload(model->device, model->config.stream, model->rows.start, burst->orders,
                  measure_orders(burst->stepper->rows));
}

static eft_status collect_tokens(LanguageModel *model, const Burst *burst) {
    int rows = burst->stepper->rows;
    size_t bytes = (size_t)burst->steps * (size_t)rows * sizeof *burst->history;
    TRY(download(model->device, model->config.stream, burst->history, view_history(model, rows).data, bytes));
    for (int i = 0; i < burst->decoding->sequence_count; i++) {
        int slot = burst->decoding->sequences[i].slot;
        for (int step = 0; step < burst->steps; step++) {
            int32_t token = burst->history[step * rows + i];
            if (token == NOT_FINITE)
                return FAIL(
                    EFT_ERROR_FAULT,
                    "after %lld tokens, the logits of slot %d are not finite\n"
                    "hint: look for NaN in the weights; in float16, try bfloat16, which has more range",
                    (long long)model->lengths[slot], slot);
            tokens_of(burst, i)[step] = token;
            model->lengths[slot] += token != STOPPED;
        }
    }
    return EFT_OK;
}

static eft_status run_bursts(LanguageModel *model, Burst *burst) {
    for (int left = burst->decoding->steps; left; left -= burst->steps) {
        burst->first_step = burst->decoding->steps - left;
        burst->steps = smaller(left, LONGEST_BURST);
        TRY(send_orders(model, burst));
        for (int step = 0; step < burst->steps; step++)
            TRY(queue_token(model, burst->stepper));
        TRY(collect_tokens(model, burst));
    }
    return EFT_OK;
}

eft_status eft_decode(eft_model *model, const eft_decoding *decoding) {
    TRY(check_decoding(model, decoding));
    if (!decoding->sequence_count || !decoding->steps)
        return EFT_OK;
    int rows = pad_rows(model, decoding->sequence_count);
    Burst burst = {.decoding = decoding};
    TRY(reserve_orders(model));
    TRY(find_stepper(model, rows, &burst.stepper));
    burst.orders = malloc(measure_orders(rows));
    burst.history =
        calloc((size_t)rows * (size_t)smaller(decoding->steps, LONGEST_BURST), sizeof *burst.history);
    eft_status status =
        finish_call(model, burst.orders && burst.history ? run_bursts(model, &burst) : FAIL_FOR_MEMORY());
    free(burst.orders);
    free(burst.history);
    return status;
}

static eft_status fetch_logits(LanguageModel *model, Plan *plan, int slot, float *logits) {
    eft_tensor hidden = add_rows(plan, model->dtype, 1, model->hidden.shape[1]);
    add_copy(plan, slice_axis(model->hidden, 0, slot, 1), hidden);
    eft_tensor scratch = add_head(plan, model, hidden);
    TRY(plan->status);
    TRY(reserve_workspace(model, plan));
    TRY(run_plan(plan, model->workspace.start));
    const char *start = (char *)model->workspace.start + ((uintptr_t)scratch.data - SCRATCH_BASE);
    return download(model->device, model->config.stream, logits, start,
                    (size_t)scratch.shape[1] * sizeof *logits);
}

eft_status eft_next_logits(eft_model *model, int slot, float *logits) {
    TRY(check_slot(model, slot));
    TRY(check_filled(model, slot));
    Plan plan;
    TRY(open_plan(model->device, model->config.stream, &plan));
    eft_status status = fetch_logits(model, &plan, slot, logits);
    close_plan(&plan);
    return finish_call(model, status);
}
