/* The scan's gradients. Given the state that enters a chunk and the gradient of the one that leaves it,
 * chunks are independent, so one program can sum dB and dC over many heads with no atomics. Those trails of
 * states are made and used up a slab at a time. */
#include "ops/scan.h"

#include <string.h>

enum { HALVES = 2, QUARTERS = 4, STRANDS = 16 }; /* As in kernels/scan_gradients.py. */

/* What one direction has to itself. */
typedef struct {
    Scan pass;
    eft_tensor dfinal, dinitial;
    eft_tensor states, adjoints; /* At the edges of a row's segments. */
    Trail state_trail, adjoint_trail;
    eft_tensor by_token, arriving, through; /* The flows. */
    int64_t first_chunk, first_segment;     /* Of the slab in hand, as this direction counts. */
} Direction;

/* A pass, which takes one direction or both. */
typedef struct {
    Slabs slabs;
    int64_t segments; /* Of a whole row. */
    Direction directions[2];
    int direction_count;
    eft_tensor levels, key_sums, head_sums, skip_sums, spoilt;
    eft_tensor dy, earlier_dx, dx, ddt, dB, dC;
} Work;

static Trail add_trail(const Scan *scan, const Slabs *slabs) {
    Trail trail = {.states = SCRATCH(scan->plan, scan->tiling.dtype, slabs->rows, slabs->chunks,
                                     count_block_elements(scan))};
    if (scan->tiling.dtype == EFT_FLOAT16)
        trail.scales = SCRATCH(scan->plan, EFT_FLOAT32, slabs->rows, slabs->chunks, scan->units);
    return trail;
}

static Direction add_direction(const Scan *scan, const Work *work) {
    Plan *plan = scan->plan;
    const ScanTiling *tiling = &scan->tiling;
    int64_t count = work->slabs.rows * work->slabs.chunks * scan->units;
    Direction direction = {0};
    direction.states = add_states(scan, work->segments, work->slabs.rows);
    direction.adjoints = add_states(scan, work->segments + 1, work->slabs.rows);
    if (!is_present(&scan->saved))
        direction.state_trail = add_trail(scan, &work->slabs);
    direction.adjoint_trail = add_trail(scan, &work->slabs);
    direction.by_token = SCRATCH(plan, EFT_FLOAT32, count, HALVES, tiling->chunk, 4);
    direction.arriving = SCRATCH(plan, EFT_FLOAT32, count, QUARTERS, tiling->chunk);
    direction.through = SCRATCH(plan, EFT_FLOAT32, count, STRANDS);
    return direction;
}

static Work add_work(const Scan *scan) {
    Plan *plan = scan->plan;
    const ScanTiling *tiling = &scan->tiling;
    Work work = {.direction_count = count_ways(scan)};
    Slabs slabs = choose_slabs(scan);
    work.slabs = slabs;
    work.segments = greatest(divide_up(scan->chunks, slabs.chunks_each), 1);
    for (int i = 0; i < work.direction_count; i++)
        work.directions[i] = add_direction(scan, &work);
    work.levels = SCRATCH(plan, EFT_FLOAT32, work.segments, slabs.rows, scan->units);
    int64_t sums = slabs.shares > 1 ? slabs.rows * slabs.chunks * scan->groups * slabs.shares : 0;
    work.key_sums = SCRATCH(plan, EFT_FLOAT32, sums, 2, tiling->chunk, tiling->columns);
    work.head_sums = SCRATCH(plan, EFT_FLOAT32, scan->batch, scan->chunks, scan->heads, 4);
    if (takes_runs_at_once(scan))
        work.spoilt = SCRATCH(plan, EFT_INT32, slabs.rows, slabs.chunks, scan->groups, slabs.shares);
    if (scan->in.D.rank == 2)
        work.skip_sums = SCRATCH(plan, EFT_FLOAT32, scan->batch, scan->chunks, scan->units, tiling->width);
    return work;
}

/* clang-format off */
#define SLAB(direction, count) RECORD(5),               \
    MEMBER(first,    NUMBER((direction)->first_chunk)), \
    MEMBER(chunks,   NUMBER(count)),                    \
    MEMBER(by_token, ADDRESS((direction)->by_token)),   \
    MEMBER(arriving, ADDRESS((direction)->arriving)),   \
    MEMBER(through,  ADDRESS((direction)->through))
/* clang-format on */

static void trace_states(const Work *work, const Direction *direction, int64_t segments) {
    const Scan *rows = &direction->pass;
    const eft_scan_inputs *in = &rows->in;
    int stripe = work->slabs.stripe;
    bool needs_states = !is_present(&rows->saved);
    int64_t walks = rows->batch * rows->units * (rows->tiling.columns / stripe);
    Invocation launch = in_turn("scan_walks.trace_states", walks, needs_states ? 2 : 1, segments);
    launch.max_registers = allow_walk_registers(rows);
    launch.stages = rows->tiling.is_roomy ? 4 : 3;
    LAUNCH(rows->plan, launch, SCAN(rows), ONLY_IF(needs_states), TRAIL(rows, direction->state_trail),
           TRAIL(rows, direction->adjoint_trail), TENSOR(in->x), TENSOR(in->B), TENSOR(work->dy),
           TENSOR(in->C), ADDRESS(direction->states), ADDRESS(direction->adjoints), TUPLE(2),
           NUMBER(is_present(&in->initial_states)), NUMBER(is_present(&direction->dfinal)), TUPLE(3),
           NUMBER(direction->first_segment), NUMBER(work->segments), NUMBER(work->slabs.chunks_each),
           CONSTANT(stripe));
}

/* Whether the other direction has had a pass of its own over these columns. */
static bool adds_to_keys(const Work *work) {
    return work->directions[0].pass.is_reversed;
}

static Scan without_runs(Scan pass) {
    pass.opens = (eft_tensor){0};
    pass.tiling.has_windows = pass.tiling.is_roomy && has_feature(&pass.plan->target, FEATURE_WGMMA);
    return pass;
}

/* Split operands leave no registers for that, and without cp.async the next tiles would be in registers. */
static bool has_room_to_load_ahead(const Scan *pass) {
    return strcmp(pass->tiling.precision, "split") != 0 &&
           has_feature(&pass->plan->target, FEATURE_ASYNC_COPY);
}

static void find_chunk_gradients(const Work *work, int64_t chunks, bool has_runs_at_once) {
    const Direction *own = &work->directions[0];
    const Direction *other = &work->directions[work->direction_count - 1];
    Scan rows = has_runs_at_once ? without_runs(own->pass) : own->pass;
    Scan mirror = has_runs_at_once ? without_runs(other->pass) : other->pass;
    const eft_scan_inputs *in = &rows.in;
    Passed if_mirrored = ONLY_IF(other != own);
    Invocation launch =
        in_turn("scan_gradients.chunk_gradients", chunks, rows.batch, rows.groups * work->slabs.shares);
    launch.warps = rows.tiling.width <= 32 && rows.tiling.columns <= 32 ? 4 : 8;
    launch.stages = has_room_to_load_ahead(&rows) ? 2 : 1;
    /* clang-format off */
    LAUNCH(rows.plan, launch,
           SCAN(&rows), SLAB(own, chunks), TRAIL(&rows, own->state_trail), TRAIL(&rows, own->adjoint_trail),
           if_mirrored, SCAN(&mirror), if_mirrored, SLAB(other, chunks),
           if_mirrored, TRAIL(&rows, other->state_trail), if_mirrored, TRAIL(&rows, other->adjoint_trail),
           TENSOR(in->x), TENSOR(in->B), TENSOR(in->C), TENSOR(in->D), TENSOR(work->dy),
           TENSOR(work->earlier_dx), TENSOR(work->dx), TENSOR(work->dB), TENSOR(work->dC),
           ADDRESS(work->key_sums), ADDRESS(work->skip_sums), NUMBER(adds_to_keys(work)),
           has_runs_at_once ? ADDRESS(own->pass.opens) : ABSENT, ADDRESS(work->spoilt));
    /* clang-format on */
}

static void finish_slab(const Work *work, const Direction *direction, int64_t chunks) {
    const Scan *rows = &direction->pass;
    const eft_scan_inputs *in = &rows->in;
    bool is_mirror = direction != work->directions;
    int64_t shares = work->slabs.shares;
    int64_t for_keys = shares > 1 && !is_mirror ? rows->groups * (rows->tiling.chunk / SCAN_ROWS) : 0;
    Invocation launch =
        in_turn("scan_sums.finish_slab", chunks, rows->batch, for_keys + divide_up(rows->heads, SCAN_HEADS));
    launch.max_registers = allow_registers(rows, 168);
    LAUNCH(rows->plan, launch, SCAN(rows), SLAB(direction, chunks), TENSOR(in->dt), TENSOR(in->A),
           TENSOR(in->dt_bias), RULE(rows), TENSOR(work->ddt), TENSOR(work->dB), TENSOR(work->dC),
           ADDRESS(work->key_sums), ADDRESS(work->head_sums), TUPLE(2), NUMBER(adds_to_keys(work)),
           NUMBER(is_mirror || !rows->is_first), NUMBER(shares), NUMBER(for_keys), CONSTANT(SCAN_HEADS),
           CONSTANT(SCAN_ROWS));
}

/* `index` counts in the order of memory. */
static void run_slab(Work *work, int64_t index) {
    int64_t row_chunks = work->directions[0].pass.chunks;
    int64_t first_chunk = index * work->slabs.chunks;
    int64_t chunks = least(work->slabs.chunks, row_chunks - first_chunk);
    int64_t first_segment = index * work->slabs.segments;
    int64_t segments = least(work->slabs.segments, work->segments - first_segment);
    for (int i = 0; i < work->direction_count; i++) {
        Direction *direction = &work->directions[i];
        bool is_reversed = direction->pass.is_reversed;
        direction->first_chunk = is_reversed ? row_chunks - first_chunk - chunks : first_chunk;
        direction->first_segment = is_reversed ? work->segments - first_segment - segments : first_segment;
        direction->adjoint_trail.first = direction->first_chunk;
        direction->state_trail.first = direction->first_chunk;
        if (is_present(&direction->pass.saved))
            direction->state_trail = view_saved(&direction->pass);
        trace_states(work, direction, segments);
    }
    if (is_present(&work->spoilt))
        find_chunk_gradients(work, chunks, true);
    find_chunk_gradients(work, chunks, false);
    for (int i = 0; i < work->direction_count; i++)
        finish_slab(work, &work->directions[i], chunks);
}

static Work view_work_rows(Work work, int64_t first, int64_t count) {
    eft_tensor *tensors[] = {&work.dy, &work.earlier_dx, &work.dx,        &work.ddt,
                             &work.dB, &work.dC,         &work.head_sums, &work.skip_sums};
    for (int i = 0; i < COUNT_OF(tensors); i++)
        *tensors[i] = slice_axis(*tensors[i], 0, first, count);
    for (int i = 0; i < work.direction_count; i++) {
        Direction *direction = &work.directions[i];
        direction->pass = view_rows(&direction->pass, first, count);
        direction->dfinal = slice_axis(direction->dfinal, 0, first, count);
        direction->dinitial = slice_axis(direction->dinitial, 0, first, count);
        /* The kernels take a workspace as dense, also if the last slabs have fewer rows. */
        direction->adjoints.strides[0] = count * direction->adjoints.strides[1];
    }
    return work;
}

/* Slabs go latest first for the first direction. If it walks each in one piece, that leaves the gradient
 * that the next one starts from. */
static void run_rows(Work *work) {
    const Slabs *slabs = &work->slabs;
    for (int i = 0; i < work->direction_count; i++) {
        const Direction *direction = &work->directions[i];
        const Scan *rows = &direction->pass;
        if (!is_present(&rows->saved))
            find_entering_states(rows, work->segments, slabs->chunks_each, direction->states, work->levels);
        import_final_gradients(rows, direction->dfinal, direction->adjoints);
        if (i > 0 || slabs->segments > 1)
            find_leaving_gradients(rows, work->dy, is_present(&direction->dfinal), work->segments,
                                   slabs->chunks_each, direction->adjoints, work->levels);
    }
    for (int64_t turn = 0; turn < slabs->count; turn++)
        run_slab(work, work->directions[0].pass.is_reversed ? turn : slabs->count - 1 - turn);
    for (int i = 0; i < work->direction_count; i++) {
        const Direction *direction = &work->directions[i];
        export_states(&direction->pass, direction->dinitial,
                      slice_axis(direction->adjoints, 0, work->segments, 1));
    }
}

/* Scans again without the gate, fills dz, and returns the gradient of the ungated output. */
static eft_tensor remove_gate(const Scan *scan, const eft_chunk_scan_backward_arguments *gradients) {
    eft_dtype dtype = intermediate_dtype(scan->in.x.dtype);
    eft_chunk_scan_arguments outputs = {.y = add_scratch(scan->plan, dtype, 4, scan->in.x.shape)};
    Scan ungated = *scan;
    ungated.in.z = (eft_tensor){0};
    ungated.saved = (eft_tensor){0};
    plan_scan_forward(&ungated, &outputs);
    Invocation launch = {.kernel = "scan_gradients.ungate",
                         .grid = {scan->chunks * scan->units, scan->batch, 1}};
    LAUNCH(scan->plan, launch, SCAN(scan), TENSOR(scan->in.z), TENSOR(gradients->dy), TENSOR(outputs.y),
           TENSOR(gradients->dz));
    return outputs.y;
}

static void finish_running_sum(Plan *plan, eft_tensor sum, eft_tensor result) {
    if (sum.dtype != result.dtype)
        add_copy(plan, sum, result);
}

static void aim(Direction *direction, Scan pass, const eft_chunk_scan_backward_arguments *gradients) {
    direction->pass = pass;
    direction->dfinal = pass.is_reversed ? gradients->dreverse_final_states : gradients->dfinal_states;
    direction->dinitial = pass.is_reversed ? gradients->dreverse_initial_states : gradients->dinitial_states;
}

void plan_scan_backward(const Scan *scan, const eft_chunk_scan_backward_arguments *gradients) {
    eft_tensor dy = is_present(&scan->in.z) ? remove_gate(scan, gradients) : gradients->dy;
    Work work = add_work(scan);
    int blocks = count_column_blocks(scan);
    int passes = scan->passes / work.direction_count;
    eft_tensor dx = add_running_sum(scan, gradients->dx, passes);
    eft_tensor dB = add_running_sum(scan, gradients->dB, passes / blocks);
    eft_tensor dC = add_running_sum(scan, gradients->dC, passes / blocks);
    work.ddt = add_running_sum(scan, gradients->ddt, scan->passes);
    work.dy = dy;
    eft_tensor skip_sums = work.skip_sums;
    if (!is_present(&scan->in.z)) /* Else the scan without the gate has done so. */
        prepare_block(scan, 0, false);
    for (int index = 0; index < passes; index++) {
        Scan pass = in_order(view_pass(scan, index % blocks, index >= blocks), index, passes);
        aim(&work.directions[0], pass, gradients);
        if (work.direction_count == 2)
            aim(&work.directions[1], view_pass(scan, index, true), gradients);
        work.earlier_dx = pass.is_first ? (eft_tensor){0} : dx;
        work.dx = pass.is_last ? gradients->dx : dx;
        work.dB = in_columns(&pass, dB);
        work.dC = in_columns(&pass, dC);
        if (!pass.is_first) /* D acts once. */
            work.skip_sums = (eft_tensor){0};
        for (int64_t first = 0; first < scan->batch; first += work.slabs.rows) {
            Work rows = view_work_rows(work, first, least(work.slabs.rows, scan->batch - first));
            run_rows(&rows);
        }
    }
    finish_running_sum(scan->plan, work.ddt, gradients->ddt);
    finish_running_sum(scan->plan, dB, gradients->dB);
    finish_running_sum(scan->plan, dC, gradients->dC);
    Invocation launch = in_turn("scan_sums.finish_heads", scan->heads, 1, 1);
    LAUNCH(scan->plan, launch, SCAN(scan), TENSOR(gradients->dA), TENSOR(gradients->ddt_bias),
           TENSOR(gradients->dD), ADDRESS(work.head_sums), ADDRESS(skip_sums));
}
