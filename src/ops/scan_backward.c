/* The scan's gradients. Given the state that enters a chunk and the gradient of the one that leaves it,
 * chunks are independent, so one program can sum dB and dC over many heads with no atomics. Those trails of
 * states would take four times the memory of x, so they are made and used up a slab at a time, latest tokens
 * first. */
#include "ops/scan.h"

enum { HALVES = 2, QUARTERS = 4, STRANDS = 16 }; /* As in kernels/scan_gradients.py. */
enum { LEAST_SLAB_BYTES = 64 << 20, MAX_SHARES = 32, MAX_TRIALS = 16 };
/* Times, in units of what a program takes for a chunk of one unit. */
enum { START_COST = 3, SLAB_COST = 8 };

typedef struct {
    int64_t rows, chunks; /* Of a slab. */
    int64_t count;        /* Slabs along a row. */
    int64_t shares;       /* Programs among which a group's units are divided. */
} Slabs;

typedef struct {
    Slabs slabs;
    eft_tensor entering, levels, adjoint, trails, trail_scales, key_sums, head_sums, skip_sums;
    eft_tensor by_token, arriving, through; /* The flows. */
    /* A pass's views. */
    eft_tensor dy, earlier_dx, dx, ddt, dB, dC, dfinal, dinitial;
} Work;

/* How many chunks, of one row each, a slab may hold. */
static int64_t count_room(const Scan *scan) {
    const ScanTiling *tiling = &scan->tiling;
    int64_t share = count_elements(&scan->in.x) * dtype_bytes(dtype_of(&scan->in.x)) * 3 / 10;
    int64_t each = 2 *
                   (scan->units * tiling->width * dtype_bytes(operand_dtype(scan)) +
                    scan->groups * tiling->chunk * (int64_t)sizeof(float)) *
                   tiling->columns;
    int64_t room = (share > LEAST_SLAB_BYTES ? share : LEAST_SLAB_BYTES) / each;
    /* Each slab of a row also has a state that enters it, so shorter ones would save nothing. */
    while (!room || 2 * room * room < scan->chunks)
        room++;
    return room;
}

static Slabs choose_slabs(const Scan *scan) {
    int64_t room = count_room(scan);
    int64_t processors = count_processors(scan->plan);
    int64_t per_group = scan->units / scan->groups;
    int64_t lowest = INT64_MAX;
    Slabs best = {.rows = 1, .chunks = 0, .count = 1, .shares = 0};
    if (!scan->batch || !scan->chunks)
        return best;
    int stragglers = is_present(&scan->opens); /* A chunk with a boundary takes twice as long. */
    bool cuts_rows = room < scan->chunks;
    int64_t whole = cuts_rows ? scan->chunks : scan->batch;
    int64_t fewest = divide_up(whole, cuts_rows ? room : room / scan->chunks);
    for (int64_t count = fewest; count < fewest + least(fewest, MAX_TRIALS); count++) {
        int64_t size = divide_up(whole, count);
        Slabs slabs = cuts_rows ? (Slabs){.rows = 1, .chunks = size, .count = divide_up(whole, size)}
                                : (Slabs){.rows = size, .chunks = scan->chunks, .count = 1};
        int64_t places = slabs.rows * slabs.chunks * scan->groups;
        int64_t most = least(least(per_group, MAX_SHARES), divide_up(3 * processors, places));
        for (slabs.shares = 1; slabs.shares == 1 || slabs.shares <= most; slabs.shares++) {
            int64_t program = divide_up(per_group, slabs.shares) + START_COST;
            int64_t cost =
                ((divide_up(places * slabs.shares, processors) + stragglers) * program + SLAB_COST) *
                divide_up(whole, size);
            if (cost < lowest) {
                lowest = cost;
                best = slabs;
            }
        }
    }
    return best;
}

static Work add_work(const Scan *scan) {
    Plan *plan = scan->plan;
    const ScanTiling *tiling = &scan->tiling;
    Slabs slabs = choose_slabs(scan);
    int64_t places = slabs.rows * slabs.chunks;
    Work work = {.slabs = slabs};
    work.entering = add_states(scan, slabs.count, slabs.rows);
    work.levels = SCRATCH(plan, EFT_FLOAT32, slabs.count, slabs.rows, scan->units);
    work.adjoint = add_states(scan, 1, slabs.rows);
    work.trails = SCRATCH(plan, tiling->dtype, places, scan->units, 2, tiling->width, tiling->columns);
    if (tiling->dtype == EFT_FLOAT16)
        work.trail_scales = SCRATCH(plan, EFT_FLOAT32, places, scan->units, 2);
    work.by_token = SCRATCH(plan, EFT_FLOAT32, places, scan->units, HALVES, tiling->chunk, 4);
    work.arriving = SCRATCH(plan, EFT_FLOAT32, places, scan->units, QUARTERS, tiling->chunk);
    work.through = SCRATCH(plan, EFT_FLOAT32, places, scan->units, STRANDS);
    work.key_sums =
        SCRATCH(plan, EFT_FLOAT32, places, scan->groups, slabs.shares, 2, tiling->chunk, tiling->columns);
    work.head_sums = SCRATCH(plan, EFT_FLOAT32, scan->batch, scan->chunks, scan->heads, 4);
    if (scan->in.D.rank == 2)
        work.skip_sums = SCRATCH(plan, EFT_FLOAT32, scan->batch, scan->chunks, scan->units, tiling->width);
    return work;
}

#define FLOWS(work)                                                                                      \
    RECORD(3), MEMBER(by_token, ADDRESS((work)->by_token)), MEMBER(arriving, ADDRESS((work)->arriving)), \
        MEMBER(through, ADDRESS((work)->through))

static void run_slab(const Scan *rows, const Work *work, int64_t index) {
    const eft_scan_inputs *in = &rows->in;
    const ScanTiling *tiling = &rows->tiling;
    int64_t first = index * work->slabs.chunks;
    int64_t chunks = least(work->slabs.chunks, rows->chunks - first);
    int64_t shares = work->slabs.shares;
    /* A slab has few walks, so on a GPU each is cut into stripes of columns, unless those must share
     * a scale. */
    bool is_striped = rows->plan->generation != GENERATION_CPU && !is_present(&work->trail_scales);
    int stripe = is_striped ? smaller(tiling->columns, tiling->chunk) : tiling->columns;
    eft_tensor entering = slice_axis(work->entering, 0, index, 1);

    Invocation launch = {.kernel = "scan_walks.trace_states",
                         .grid = {rows->batch * rows->units * (tiling->columns / stripe), 2, 1},
                         .stages = tiling->is_roomy ? 4 : 3};
    LAUNCH(rows->plan, launch, SCAN(rows), TENSOR(in->x), TENSOR(in->B), TENSOR(work->dy), TENSOR(in->C),
           ADDRESS(entering), NUMBER(index > 0 || is_present(&in->initial_states)), ADDRESS(work->adjoint),
           NUMBER(index < work->slabs.count - 1 || is_present(&work->dfinal)), ADDRESS(work->trails),
           ADDRESS(work->trail_scales), TUPLE(2), NUMBER(first), NUMBER(chunks), CONSTANT(stripe));

    launch = (Invocation){.kernel = "scan_gradients.chunk_gradients",
                          .grid = {chunks, rows->batch, rows->groups * shares},
                          .warps = 8,
                          .stages = 2};
    LAUNCH(rows->plan, launch, SCAN(rows), TENSOR(in->x), TENSOR(in->B), TENSOR(in->C), TENSOR(in->D),
           TENSOR(work->dy), TENSOR(work->earlier_dx), TENSOR(work->dx), ADDRESS(work->trails),
           ADDRESS(work->trail_scales), FLOWS(work), ADDRESS(work->key_sums), ADDRESS(work->skip_sums),
           TUPLE(2), NUMBER(first), NUMBER(chunks));

    int64_t parts = rows->groups * (tiling->chunk / SCAN_ROWS) + divide_up(rows->heads, SCAN_HEADS);
    launch = (Invocation){.kernel = "scan_gradients.finish_slab", .grid = {chunks, rows->batch, parts}};
    LAUNCH(rows->plan, launch, SCAN(rows), TENSOR(in->dt), TENSOR(in->A), TENSOR(in->dt_bias), RULE(rows),
           TENSOR(work->ddt), TENSOR(work->dB), TENSOR(work->dC), FLOWS(work), ADDRESS(work->key_sums),
           ADDRESS(work->head_sums), TUPLE(2), NUMBER(rows->is_reversed), NUMBER(!rows->is_first),
           NUMBER(shares), TUPLE(2), NUMBER(first), NUMBER(chunks), CONSTANT(SCAN_HEADS),
           CONSTANT(SCAN_ROWS));
}

static void run_rows(const Scan *pass, Work work, int64_t first) {
    Scan rows = view_rows(pass, first, least(work.slabs.rows, pass->batch - first));
    eft_tensor *tensors[] = {&work.dy, &work.earlier_dx, &work.dx,       &work.ddt,       &work.dB,
                             &work.dC, &work.dfinal,     &work.dinitial, &work.head_sums, &work.skip_sums};
    for (int i = 0; i < COUNT_OF(tensors); i++)
        *tensors[i] = slice_axis(*tensors[i], 0, first, rows.batch);
    find_entering_states(&rows, work.slabs.count, work.slabs.chunks, work.entering, work.levels);
    import_final_gradients(&rows, work.dfinal, work.adjoint);
    for (int64_t index = work.slabs.count - 1; index >= 0; index--)
        run_slab(&rows, &work, index);
    export_states(&rows, work.dinitial, work.adjoint);
}

/* Scans again without the gate, fills dz, and returns the gradient of the ungated output. */
static eft_tensor remove_gate(const Scan *scan, const eft_chunk_scan_backward_arguments *gradients) {
    eft_dtype dtype = intermediate_dtype(scan->in.x.dtype);
    eft_chunk_scan_arguments outputs = {.y = add_scratch(scan->plan, dtype, 4, scan->in.x.shape)};
    Scan ungated = *scan;
    ungated.in.z = (eft_tensor){0};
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

void plan_scan_backward(const Scan *scan, const eft_chunk_scan_backward_arguments *gradients) {
    eft_tensor dy = is_present(&scan->in.z) ? remove_gate(scan, gradients) : gradients->dy;
    Work work = add_work(scan);
    eft_tensor dx = add_running_sum(scan, gradients->dx);
    eft_tensor dB = add_running_sum(scan, gradients->dB);
    eft_tensor dC = add_running_sum(scan, gradients->dC);
    work.ddt = add_running_sum(scan, gradients->ddt);
    work.dy = dy;
    eft_tensor skip_sums = work.skip_sums;
    for (int index = 0; index < scan->passes; index++) {
        Scan pass = view_pass(scan, index);
        work.earlier_dx = pass.is_first ? (eft_tensor){0} : dx;
        work.dx = pass.is_last ? gradients->dx : dx;
        work.dB = in_columns(&pass, dB);
        work.dC = in_columns(&pass, dC);
        work.dfinal = pass.is_reversed ? gradients->dreverse_final_states : gradients->dfinal_states;
        work.dinitial = pass.is_reversed ? gradients->dreverse_initial_states : gradients->dinitial_states;
        if (!pass.is_first) /* D acts once. */
            work.skip_sums = (eft_tensor){0};
        prepare_pass(&pass, false);
        for (int64_t first = 0; first < scan->batch; first += work.slabs.rows)
            run_rows(&pass, work, first);
    }
    finish_running_sum(scan->plan, work.ddt, gradients->ddt);
    finish_running_sum(scan->plan, dB, gradients->dB);
    finish_running_sum(scan->plan, dC, gradients->dC);
    Invocation launch = {.kernel = "scan_gradients.finish_heads", .grid = {scan->heads, 1, 1}};
    LAUNCH(scan->plan, launch, SCAN(scan), TENSOR(gradients->dA), TENSOR(gradients->ddt_bias),
           TENSOR(gradients->dD), ADDRESS(work.head_sums), ADDRESS(skip_sums));
}
