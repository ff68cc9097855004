/* How a scan's backward pass cuts its work. The trails of states take four times the memory of x for each
 * direction. If that is little, they are all made at once. Otherwise only the states at the edges of slabs
 * are kept, and each slab's trails are recomputed from those, and used up, in turn. */
#include "ops/scan.h"

enum { MAX_SHARES = 32, MAX_TRIALS = 16, SHORTEST_SEGMENT = 16, WALKS_EACH = 3 };
/* A GPU needs large slabs to fill it. The CPU gains nothing by them. */
enum { GPU_SLAB_BYTES = 160 << 20, CPU_SLAB_BYTES = 64 << 20 };
/* Times, in units of what a program takes for a chunk of one unit. */
enum { START_COST = 3, SLAB_COST = 8 };

int count_ways(const Scan *scan) {
    return scan->in.is_bidirectional && scan->tiling.fits_both_ways ? 2 : 1;
}

/* A pass that adds to an earlier one cannot be done again. In fp16, the runs would share their scales. */
bool takes_runs_at_once(const Scan *scan) {
    return is_present(&scan->opens) && scan->passes == count_ways(scan) && scan->tiling.dtype != EFT_FLOAT16;
}

/* That a slab makes for each direction. */
static int count_trails(const Scan *scan) {
    return is_present(&scan->saved) ? 1 : 2;
}

/* How many chunks, of one row each, a slab may hold. */
static int64_t count_room(const Scan *scan) {
    const ScanTiling *tiling = &scan->tiling;
    int directions = count_ways(scan);
    int64_t x_bytes = count_elements(&scan->in.x) * dtype_bytes(dtype_of(&scan->in.x));
    int64_t bytes = greatest(x_bytes * 3 / 10, CPU_SLAB_BYTES);
    if (scan->plan->generation != GENERATION_CPU)
        bytes = directions * greatest(x_bytes * 11 / 10, GPU_SLAB_BYTES);
    int64_t trail_bytes = scan->units * tiling->width * dtype_bytes(operand_dtype(scan));
    int64_t key_bytes = scan->groups * tiling->chunk * (int64_t)sizeof(float);
    int64_t room =
        bytes / ((directions * count_trails(scan) * trail_bytes + 2 * key_bytes) * tiling->columns);
    /* Each slab of a row also has states at its edges, so shorter ones would save nothing. */
    while (!room || 2 * room * room < scan->chunks)
        room++;
    return room;
}

/* Chooses the rows and chunks of a slab, and its shares, for the fewest idle processors. */
static Slabs fill_device(const Scan *scan) {
    int64_t room = count_room(scan);
    int64_t processors = count_processors(scan->plan);
    int64_t per_group = scan->units / scan->groups;
    int64_t lowest = INT64_MAX;
    Slabs best = {0};
    /* A chunk whose runs are taken in turn takes twice as long. */
    int stragglers = is_present(&scan->opens) && !takes_runs_at_once(scan);
    bool cuts_rows = room < scan->chunks;
    int64_t whole = cuts_rows ? scan->chunks : scan->batch;
    int64_t fewest = divide_up(whole, cuts_rows ? room : room / scan->chunks);
    for (int64_t count = fewest; count < fewest + least(fewest, MAX_TRIALS); count++) {
        int64_t size = divide_up(whole, count);
        Slabs slabs =
            cuts_rows ? (Slabs){.rows = 1, .chunks = size} : (Slabs){.rows = size, .chunks = scan->chunks};
        int64_t places = slabs.rows * slabs.chunks * scan->groups;
        int64_t most = least(least(per_group, MAX_SHARES), divide_up(3 * processors, places));
        for (slabs.shares = 1; slabs.shares == 1 || slabs.shares <= most; slabs.shares++) {
            int64_t program = divide_up(per_group, slabs.shares) + START_COST;
            int64_t waves = divide_up(places * slabs.shares, processors) + stragglers;
            int64_t cost = (waves * program + SLAB_COST) * divide_up(whole, size);
            if (cost < lowest) {
                lowest = cost;
                best = slabs;
            }
        }
    }
    return best;
}

static int64_t count_walks(const Scan *scan, const Slabs *slabs, int stripe) {
    return count_trails(scan) * slabs->rows * scan->units * (scan->tiling.columns / stripe);
}

/* Walks are cut into stripes of columns if a GPU can still run them all at once, and they need no scale. */
static int choose_stripe(const Scan *scan, const Slabs *slabs) {
    const ScanTiling *tiling = &scan->tiling;
    int stripe = smaller(tiling->columns, tiling->chunk);
    if (scan->plan->generation == GENERATION_CPU || tiling->dtype == EFT_FLOAT16)
        return tiling->columns;
    return count_walks(scan, slabs, stripe) <= (int64_t)WALKS_EACH * count_processors(scan->plan)
               ? stripe
               : tiling->columns;
}

/* Segments need a further walk to find their edges. Packed sequences make that short. */
static int64_t count_segments(const Scan *scan, const Slabs *slabs) {
    if (scan->plan->generation == GENERATION_CPU || !scan->units)
        return 1;
    int64_t walks = count_walks(scan, slabs, slabs->stripe);
    int64_t count =
        least((int64_t)WALKS_EACH * count_processors(scan->plan) / walks, slabs->chunks / SHORTEST_SEGMENT);
    int fewest_that_pay = is_present(&scan->opens) ? 2 : 3;
    return count >= fewest_that_pay ? count : 1;
}

Slabs choose_slabs(const Scan *scan) {
    const ScanTiling *tiling = &scan->tiling;
    if (!scan->batch || !scan->chunks)
        return (Slabs){.rows = 1, .count = 1, .segments = 1, .chunks_each = 1, .stripe = tiling->columns};
    Slabs slabs = fill_device(scan);
    slabs.stripe = choose_stripe(scan, &slabs);
    slabs.chunks_each = divide_up(slabs.chunks, count_segments(scan, &slabs));
    slabs.segments = divide_up(slabs.chunks, slabs.chunks_each);
    slabs.chunks = least(slabs.segments * slabs.chunks_each, scan->chunks);
    slabs.count = divide_up(scan->chunks, slabs.chunks);
    return slabs;
}
