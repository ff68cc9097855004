/* What both passes of a scan launch before they walk: the steps, and the states at the edges of segments. */
#include "ops/scan.h"

static void mark_opens(const Scan *pass) {
    const eft_scan_inputs *in = &pass->in;
    Invocation launch = {.kernel = "scan_steps.mark_opens", .grid = {pass->chunks, pass->batch, 1}};
    LAUNCH(pass->plan, launch, SCAN(pass), TENSOR(in->seq_idx), TENSOR(in->cu_seqlens),
           NUMBER(is_present(&in->cu_seqlens) ? in->cu_seqlens.shape[0] : 0), TENSOR(pass->cuts),
           NUMBER(pass->cuts.shape[0]));
}

void prepare_block(const Scan *scan, int block, bool needs_scores) {
    Scan pass = view_pass(scan, block, false);
    Scan mirror = view_pass(scan, block, true);
    const eft_scan_inputs *in = &pass.in;
    if (!block && is_present(&pass.opens))
        mark_opens(&pass);
    if (!block && is_present(&mirror.opens))
        mark_opens(&mirror);
    int64_t scorers = needs_scores ? pass.groups : 0;
    int64_t steppers = block ? 0 : divide_up(pass.heads, SCAN_HEADS);
    Invocation launch = in_turn("scan_steps.prepare", pass.chunks, pass.batch, scorers + steppers);
    /* The forward walk cannot start until this ends, and more warps end it sooner. */
    if (needs_scores && pass.plan->generation == GENERATION_HOPPER)
        launch.warps = 8;
    LAUNCH(pass.plan, launch, SCAN(&pass), ONLY_IF(in->is_bidirectional), SCAN(&mirror), TENSOR(in->dt),
           TENSOR(in->A), TENSOR(in->dt_bias), RULE(&pass), TENSOR(in->B), TENSOR(in->C),
           ADDRESS(pass.scores), NUMBER(scorers), CONSTANT(SCAN_HEADS));
}

static void copy_states(const Scan *pass, eft_tensor tensor, eft_tensor states, eft_tensor last_seq_idx,
                        bool is_inward) {
    if (!is_present(&tensor))
        return;
    tensor = in_columns(pass, tensor);
    int64_t rows = is_present(&pass->slots) ? pass->batch : tensor.shape[0];
    Invocation launch = {.kernel = "scan_walks.copy_states",
                         .grid = {rows * pass->units * pass->tiling.width / SCAN_ROWS, 1, 1}};
    LAUNCH(pass->plan, launch, SCAN(pass), TENSOR(tensor), TENSOR(pass->slots), ADDRESS(states),
           TENSOR(last_seq_idx), CONSTANT(SCAN_ROWS), FLAG(is_inward));
}

static void import_states(const Scan *pass, eft_tensor tensor, eft_tensor states) {
    copy_states(pass, tensor, states, (eft_tensor){0}, true);
}

void export_states(const Scan *pass, eft_tensor tensor, eft_tensor states) {
    copy_states(pass, tensor, states, (eft_tensor){0}, false);
}

/* Of the token that a pass takes last, for each row. */
static eft_tensor view_last_seq_idx(const Scan *pass) {
    if (!pass->length)
        return (eft_tensor){0};
    return slice_axis(pass->in.seq_idx, 1, pass->is_reversed ? 0 : pass->length - 1, 1);
}

void export_final_states(const Scan *pass, eft_tensor tensor, eft_tensor states) {
    copy_states(pass, tensor, states, view_last_seq_idx(pass), false);
}

void import_final_gradients(const Scan *pass, eft_tensor tensor, eft_tensor states) {
    copy_states(pass, tensor, states, view_last_seq_idx(pass), true);
}

/* Of the state, or given `dy` of its gradient. */
static void summarize(const Scan *pass, const eft_tensor *dy, int64_t segments, int64_t chunks_each,
                      eft_tensor cu_seqlens, eft_tensor states, eft_tensor levels) {
    const eft_scan_inputs *in = &pass->in;
    eft_tensor values = dy ? *dy : in->x;
    eft_tensor keys = dy ? in->C : in->B;
    Invocation launch = in_turn("scan_walks.summarize", pass->batch * pass->units, segments, 1);
    LAUNCH(pass->plan, launch, SCAN(pass), TENSOR(values), TENSOR(keys), TENSOR(cu_seqlens),
           TENSOR(pass->cuts), ADDRESS(states), NUMBER(is_present(&in->initial_states)), ADDRESS(levels),
           NUMBER(chunks_each), NUMBER(dy != NULL));
}

static void join_segments(const Scan *pass, int64_t segments, bool has_first, eft_tensor states,
                          eft_tensor levels) {
    Invocation launch =
        in_turn("scan_walks.join_segments", pass->batch * pass->units * pass->tiling.width / SCAN_ROWS, 1, 1);
    LAUNCH(pass->plan, launch, ADDRESS(states), ADDRESS(levels), NUMBER(segments), NUMBER(has_first),
           CONSTANT(pass->tiling.width), CONSTANT(pass->tiling.columns), CONSTANT(SCAN_ROWS));
}

void find_entering_states(const Scan *pass, int64_t segments, int64_t chunks_each, eft_tensor states,
                          eft_tensor levels) {
    import_states(pass, pass->in.initial_states, states);
    import_states(pass, pass->sequence_states, pass->starts);
    if (segments == 1)
        return;
    summarize(pass, NULL, segments - 1, chunks_each, (eft_tensor){0}, states, levels);
    join_segments(pass, segments, is_present(&pass->in.initial_states), states, levels);
}

void find_leaving_gradients(const Scan *pass, eft_tensor dy, bool has_final, int64_t segments,
                            int64_t chunks_each, eft_tensor gradients, eft_tensor levels) {
    if (segments == 1)
        return;
    summarize(pass, &dy, segments - 1, chunks_each, (eft_tensor){0}, gradients, levels);
    join_segments(pass, segments, has_final, gradients, levels);
}

void find_varlen_states(const Scan *pass, eft_tensor varlen_states) {
    int64_t sequences = varlen_states.shape[0];
    eft_tensor states = add_states(pass, sequences + 1, 1);
    import_states(pass, pass->in.initial_states, states);
    summarize(pass, NULL, sequences, 0, pass->in.cu_seqlens, states, (eft_tensor){0});
    export_states(pass, varlen_states, slice_axis(states, 0, 1, sequences));
}
