/* The scan itself. A chain is the work of one program from the first token to the last, and there are seldom
 * just enough of them to fill the device. So time is cut into segments, in one of two ways:
 *
 * - A relay, for too many chains. The pieces, ordered by segment, go out in launches that each fill the
 * device once. No launch is as long as a segment's pieces, so each piece finds its state left by an earlier
 * one.
 * - A split, for too few. A cheaper walk first finds the state that enters each segment, and then all run. */
#include "ops/scan.h"

/* Times, in units of what a program takes for a chunk. */
enum { START_COST = 3, MAX_RELAY_SEGMENTS = 8, MAX_RELAY_WAVES = 4 };
static const double SUMMARY_COST = 0.4;

typedef struct {
    int team; /* Units to a program. */
    int64_t chains, segments, chunks_each;
    int64_t pieces_each; /* To a launch. */
    bool is_split;
} Segmentation;

/* Two units in one program share B and C, but two programs overlap better, where TMA feeds them
 * and both fit a multiprocessor. They do not with a tile of z or of an earlier pass, or with scores in fp32.
 */
static int choose_team(const Scan *scan) {
    const ScanTiling *tiling = &scan->tiling;
    bool can_pair = tiling->is_roomy && tiling->width == 64 && scan->units_per_head == 1 &&
                    scan->heads / scan->groups % 2 == 0;
    bool two_fit = scan->passes == 1 && !is_present(&scan->in.z) && scan->scores.dtype != EFT_FLOAT32;
    return can_pair && !(tiling->has_windows && two_fit) ? 2 : 1;
}

static Segmentation choose_schedule(const Scan *scan) {
    int team = choose_team(scan);
    int64_t slots =
        (int64_t)count_processors(scan->plan) * larger(scan->plan->device->resident_programs / team, 1);
    int64_t chains = scan->batch * scan->units / team;
    int64_t waves = divide_up(chains, slots);
    Segmentation best = {.team = team,
                         .chains = chains,
                         .segments = 1,
                         .chunks_each = scan->chunks ? scan->chunks : 1,
                         .pieces_each = chains};
    double lowest = (double)(waves * (scan->chunks + START_COST));
    bool is_split = chains < slots;
    int64_t most = 1;
    /* A split rounds differently, and whether there is one depends on the batch. */
    bool may_cut = !is_split || !is_present(&scan->slots);
    if (chains && waves <= MAX_RELAY_WAVES && may_cut)
        most = is_split ? 3 * slots / chains : MAX_RELAY_SEGMENTS;
    for (int64_t count = 2; count <= least(most, scan->chunks); count++) {
        int64_t each = divide_up(scan->chunks, count);
        int64_t segments = divide_up(scan->chunks, each);
        double piece =
            is_split ? (double)each * (1 + SUMMARY_COST) + 4 * START_COST : (double)(each + START_COST);
        double cost = piece * (double)divide_up(segments * chains, slots);
        if (cost < lowest) {
            lowest = cost;
            best = (Segmentation){.team = team,
                                  .chains = chains,
                                  .segments = segments,
                                  .chunks_each = each,
                                  .pieces_each = is_split ? segments * chains : slots,
                                  .is_split = is_split};
        }
    }
    return best;
}

void prepare_pass(const Scan *pass, bool needs_scores) {
    const eft_scan_inputs *in = &pass->in;
    if (is_present(&pass->opens) && !pass->first_column) {
        Invocation launch = {.kernel = "scan_steps.mark_opens", .grid = {pass->chunks, pass->batch, 1}};
        LAUNCH(pass->plan, launch, SCAN(pass), TENSOR(in->seq_idx), TENSOR(in->cu_seqlens),
               NUMBER(is_present(&in->cu_seqlens) ? in->cu_seqlens.shape[0] : 0), TENSOR(pass->cuts),
               NUMBER(pass->cuts.shape[0]));
    }
    int64_t groups = needs_scores ? pass->groups : 0;
    Invocation launch = {.kernel = "scan_steps.prepare",
                         .grid = {pass->chunks, pass->batch, groups + divide_up(pass->heads, SCAN_HEADS)}};
    LAUNCH(pass->plan, launch, SCAN(pass), TENSOR(in->dt), TENSOR(in->A), TENSOR(in->dt_bias), RULE(pass),
           TENSOR(in->B), TENSOR(in->C), ADDRESS(pass->scores), NUMBER(groups), CONSTANT(SCAN_HEADS));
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

static void export_final_states(const Scan *pass, eft_tensor tensor, eft_tensor states) {
    copy_states(pass, tensor, states, view_last_seq_idx(pass), false);
}

void import_final_gradients(const Scan *pass, eft_tensor tensor, eft_tensor states) {
    copy_states(pass, tensor, states, view_last_seq_idx(pass), true);
}

static void summarize(const Scan *pass, int64_t segments, int64_t chunks_each, eft_tensor cu_seqlens,
                      eft_tensor states, eft_tensor levels) {
    Invocation launch = {.kernel = "scan_walks.summarize", .grid = {pass->batch * pass->units, segments, 1}};
    LAUNCH(pass->plan, launch, SCAN(pass), TENSOR(pass->in.x), TENSOR(pass->in.B), TENSOR(cu_seqlens),
           TENSOR(pass->cuts), ADDRESS(states), NUMBER(is_present(&pass->in.initial_states)), ADDRESS(levels),
           NUMBER(chunks_each * pass->tiling.chunk));
}

void find_entering_states(const Scan *pass, int64_t segments, int64_t chunks_each, eft_tensor states,
                          eft_tensor levels) {
    import_states(pass, pass->in.initial_states, states);
    import_states(pass, pass->sequence_states, pass->starts);
    if (segments == 1)
        return;
    summarize(pass, segments - 1, chunks_each, (eft_tensor){0}, states, levels);
    Invocation launch = {.kernel = "scan_walks.join_segments",
                         .grid = {pass->batch * pass->units * pass->tiling.width / SCAN_ROWS, 1, 1}};
    LAUNCH(pass->plan, launch, ADDRESS(states), ADDRESS(levels), NUMBER(segments),
           NUMBER(is_present(&pass->in.initial_states)), CONSTANT(pass->tiling.width),
           CONSTANT(pass->tiling.columns), CONSTANT(SCAN_ROWS));
}

static void run_pass(const Scan *pass, const Segmentation *segmentation, eft_tensor sum, eft_tensor y,
                     eft_tensor final_states, eft_tensor states, eft_tensor levels) {
    const eft_scan_inputs *in = &pass->in;
    int64_t segments = segmentation->segments;
    int64_t pieces = segments * segmentation->chains;
    int64_t loads = !is_present(&in->initial_states);
    int64_t relayed = segmentation->is_split ? 0 : segments - 1;
    int64_t stores = is_present(&final_states) ? segments : relayed;
    eft_tensor earlier = pass->is_first ? (eft_tensor){0} : sum;
    eft_tensor output = pass->is_last ? y : sum;
    prepare_pass(pass, true);
    find_entering_states(pass, segmentation->is_split ? segments : 1, segmentation->chunks_each, states,
                         levels);
    for (int64_t first = 0; first < pieces; first += segmentation->pieces_each) {
        Invocation launch = {.kernel = "scan_walks.scan_forward",
                             .grid = {least(segmentation->pieces_each, pieces - first), 1, 1},
                             .warps = 4 * segmentation->team,
                             .stages = 2};
        LAUNCH(pass->plan, launch, SCAN(pass), TENSOR(in->x), TENSOR(in->B), TENSOR(in->C), TENSOR(in->D),
               TENSOR(in->z), TENSOR(earlier), TENSOR(output), ADDRESS(pass->scores), ADDRESS(states),
               NUMBER(loads), NUMBER(stores), TUPLE(4), NUMBER(first), NUMBER(segmentation->chains),
               NUMBER(segmentation->chunks_each * pass->tiling.chunk),
               NUMBER(segmentation->is_split ? segmentation->chains : 0), CONSTANT(segmentation->team));
    }
    export_final_states(pass, final_states,
                        slice_axis(states, 0, segmentation->is_split ? segments - 1 : 0, 1));
}

static void find_varlen_states(const Scan *pass, eft_tensor varlen_states, eft_tensor states) {
    import_states(pass, pass->in.initial_states, states);
    summarize(pass, varlen_states.shape[0], 0, pass->in.cu_seqlens, states, (eft_tensor){0});
    export_states(pass, varlen_states, slice_axis(states, 0, 1, varlen_states.shape[0]));
}

void plan_scan_forward(const Scan *scan, const eft_chunk_scan_arguments *outputs) {
    Segmentation segmentation = choose_schedule(scan);
    const eft_tensor *varlen_states = &outputs->varlen_states;
    bool has_states = segmentation.segments > 1 || is_present(&scan->in.initial_states) ||
                      is_present(&scan->in.reverse_initial_states) || is_present(&outputs->final_states) ||
                      is_present(&outputs->reverse_final_states);
    int64_t slots = segmentation.is_split ? segmentation.segments : has_states;
    eft_tensor states = add_states(scan, slots, scan->batch);
    eft_tensor levels = SCRATCH(scan->plan, EFT_FLOAT32, slots, scan->batch, scan->units);
    eft_tensor ends = add_states(scan, is_present(varlen_states) ? varlen_states->shape[0] + 1 : 0, 1);
    eft_tensor sum = add_running_sum(scan, outputs->y);
    for (int index = 0; index < scan->passes; index++) {
        Scan pass = view_pass(scan, index);
        run_pass(&pass, &segmentation, sum, outputs->y,
                 pass.is_reversed ? outputs->reverse_final_states : outputs->final_states, states, levels);
        if (is_present(varlen_states) && !pass.is_reversed)
            find_varlen_states(&pass, *varlen_states, ends);
    }
}

/* The positions cut time into segments, as a split does. Each state is the one that enters a segment. */
void plan_scan_states(const Scan *scan, eft_tensor states) {
    int64_t count = states.shape[0];
    eft_tensor entering = add_states(scan, count + 1, 1);
    eft_tensor levels = SCRATCH(scan->plan, EFT_FLOAT32, count + 1, scan->units);
    for (int index = 0; index < scan->passes; index++) {
        Scan pass = view_pass(scan, index);
        prepare_pass(&pass, false);
        find_entering_states(&pass, count + 1, 0, entering, levels);
        export_states(&pass, states, slice_axis(entering, 0, 1, count));
    }
}
