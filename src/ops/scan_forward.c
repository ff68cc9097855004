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

static bool is_widened(const ScanTiling *tiling) {
    return tiling->columns > tiling->trail_columns;
}

/* Two units in one program share B and C, but on Hopper two programs overlap better, where
 * both fit a multiprocessor. They do not with a tile of z or of an earlier pass, or with scores in fp32.
 */
static int choose_team(const Scan *pass) {
    const ScanTiling *tiling = &pass->tiling;
    bool can_pair = tiling->is_roomy && tiling->width >= 32 && !is_widened(tiling) &&
                    pass->units_per_head == 1 && pass->units / pass->groups % 2 == 0;
    bool two_fit = pass->is_first && !is_present(&pass->in.z) && pass->scores.dtype != EFT_FLOAT32;
    if (!has_feature(&pass->plan->target, FEATURE_WGMMA)) /* A pair has no registers for a mirror's steps. */
        return can_pair && !pass->in.is_bidirectional ? 2 : 1;
    return can_pair && !(two_fit && tiling->width == 64) ? 2 : 1;
}

/* Four warps hold 64 rows of a state. */
static int count_warps(const ScanTiling *tiling, int team) {
    return is_widened(tiling) || tiling->width * team > 64 ? 8 : 4;
}

static Segmentation choose_schedule(const Scan *scan) {
    int team = choose_team(scan);
    int residents = is_widened(&scan->tiling) ? 1 : larger(scan->plan->device->resident_programs / team, 1);
    int64_t slots = (int64_t)count_processors(scan->plan) * residents;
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

/* `mirror` is the reverse direction, if this pass is to do its work within each chunk. */
static void run_pass(const Scan *pass, const Scan *mirror, eft_tensor sum, eft_tensor y,
                     eft_tensor final_states) {
    const eft_scan_inputs *in = &pass->in;
    Segmentation cut = choose_schedule(pass);
    bool has_states = cut.segments > 1 || is_present(&in->initial_states) || is_present(&final_states);
    int64_t slots = cut.is_split ? cut.segments : has_states;
    eft_tensor states = add_states(pass, slots, pass->batch);
    eft_tensor levels = SCRATCH(pass->plan, EFT_FLOAT32, slots, pass->batch, pass->units);
    find_entering_states(pass, cut.is_split ? cut.segments : 1, cut.chunks_each, states, levels);

    Trail trail = view_saved(pass);
    int64_t pieces = cut.segments * cut.chains;
    int64_t loads = !is_present(&in->initial_states);
    int64_t relayed = cut.is_split ? 0 : cut.segments - 1;
    int64_t stores = is_present(&final_states) ? cut.segments : relayed;
    eft_tensor earlier = pass->is_first ? (eft_tensor){0} : sum;
    eft_tensor output = pass->is_last ? y : sum;
    for (int64_t first = 0; first < pieces; first += cut.pieces_each) {
        Invocation launch = in_turn("scan_walks.scan_forward", least(cut.pieces_each, pieces - first), 1, 1);
        launch.warps = count_warps(&pass->tiling, cut.team);
        launch.max_registers = allow_walk_registers(pass);
        launch.stages =
            has_feature(&pass->plan->target, FEATURE_ASYNC_COPY) || !is_present(&pass->opens) ? 2 : 1;
        LAUNCH(pass->plan, launch, SCAN(pass), ONLY_IF(mirror), SCAN(mirror ? mirror : pass),
               ONLY_IF(is_present(&trail.states)), TRAIL(pass, trail), TENSOR(in->x), TENSOR(in->B),
               TENSOR(in->C), TENSOR(in->D), TENSOR(in->z), TENSOR(earlier), TENSOR(output),
               pass->is_reversed ? ABSENT : ADDRESS(pass->scores), ADDRESS(states), NUMBER(loads),
               NUMBER(stores), TUPLE(4), NUMBER(first), NUMBER(cut.chains), NUMBER(cut.chunks_each),
               NUMBER(cut.is_split ? cut.chains : 0), CONSTANT(cut.team));
    }
    export_final_states(pass, final_states, slice_axis(states, 0, cut.is_split ? cut.segments - 1 : 0, 1));
}

void plan_scan_forward(const Scan *scan, const eft_chunk_scan_arguments *outputs) {
    bool is_bidirectional = scan->in.is_bidirectional;
    eft_tensor sum = add_running_sum(scan, outputs->y, scan->passes);
    size_t scratch_start = scan->plan->scratch_end;
    int index = 0;
    for (int block = 0; block < count_column_blocks(scan); block++) {
        prepare_block(scan, block, true);
        Scan mirror = view_pass(scan, block, true);
        if (is_bidirectional) {
            mirror = in_order(mirror, index++, scan->passes);
            run_pass(&mirror, NULL, sum, outputs->y, outputs->reverse_final_states);
        }
        Scan pass = in_order(view_pass(scan, block, false), index++, scan->passes);
        run_pass(&pass, is_bidirectional ? &mirror : NULL, sum, outputs->y, outputs->final_states);
        if (is_present(&outputs->varlen_states))
            find_varlen_states(&pass, outputs->varlen_states);
        scan->plan->scratch_end = scratch_start;
    }
}

/* The positions cut time into segments, as a split does. Each state is the one that enters a segment. */
void plan_scan_states(const Scan *scan, eft_tensor states) {
    int64_t count = states.shape[0];
    eft_tensor entering = add_states(scan, count + 1, 1);
    eft_tensor levels = SCRATCH(scan->plan, EFT_FLOAT32, count + 1, scan->units);
    for (int block = 0; block < count_column_blocks(scan); block++) {
        Scan pass = view_pass(scan, block, false);
        prepare_block(scan, block, false);
        find_entering_states(&pass, count + 1, 0, entering, levels);
        export_states(&pass, states, slice_axis(entering, 0, 1, count));
    }
}
