/* How the threads share the work of a reduction or a scan.
 *
 * The plain way to reduce has each thread combine every part of each result that it holds. With many results
 * to a thread, or a costly combiner, it is quicker for lanes to take different results, and pass them round
 * at the end. Lanes that are then spare can likewise split the parts that other warps left in shared memory.
 * The tree of combinations is the same either way, so the results are too. */
#include "gpu/schedule.h"

/* In instructions. A shuffle counts for more, since it is slow and its result is needed at once. */
enum { SHUFFLE_COST = 4, SELECT_COST = 1, FEWEST_SAVED = 16 };

typedef struct {
    Layout layout; /* Once each thread has combined its own elements. */
    uint32_t axis;
    int operands, combining_cost;
} Reduction;

static void count_inst(Inst *inst, void *count) {
    *(int *)count += inst->op != OP_YIELD && inst->op != OP_CONSTANT;
}

static int combining_cost(const Inst *inst) {
    int count = 0;
    visit_insts(inst->blocks[BODY], count_inst, &count);
    return count;
}

static uint32_t highest_bits(uint32_t bits, int count) {
    while (count_bits(bits) > count)
        bits ^= lowest_bit(bits);
    return bits;
}

Layout scattered_layout(Layout layout, uint32_t axis_bit) {
    uint32_t taken = highest_bit(layout.registers);
    layout.threads[trailing_zeros(threads_holding(&layout, axis_bit))] = taken;
    layout.registers ^= taken;
    return layout;
}

static ReductionPlan make_plan(const Reduction *reduction, int scatters, int spread_bits) {
    ReductionPlan plan = {.written = reduction->layout};
    FOR_EACH_BIT (bit, reduction->axis & lane_bits(&reduction->layout)) {
        if (count_bits(plan.scattering) < scatters) {
            plan.scattering |= bit;
            plan.written = scattered_layout(plan.written, bit);
        } else {
            plan.written = without_bits(plan.written, bit);
        }
    }
    uint32_t across = reduction->axis & warp_bits(&plan.written);
    uint32_t spread = highest_bits(across, spread_bits);
    plan.read = with_spare_threads(with_registers(plan.written, across), spread, LANE_BITS);
    return plan;
}

static int cost_of(const Reduction *reduction, const ReductionPlan *plan) {
    int shuffling = reduction->operands * SHUFFLE_COST;
    int step = shuffling + reduction->combining_cost;
    int results = register_count(&reduction->layout);
    int cost = plan->scattering ? results * shuffling : 0;
    FOR_EACH_BIT (bit, plan->scattering) {
        results /= 2;
        cost += results * (step + 2 * reduction->operands * SELECT_COST);
    }
    uint32_t by_lanes = lane_bits(&reduction->layout) ^ plan->scattering;
    uint32_t butterflies = reduction->axis & (by_lanes | lane_bits(&plan->read));
    int parts = register_count(&plan->read) - results;
    cost += results * count_bits(butterflies) * step;
    return cost + parts * (reduction->combining_cost + reduction->operands);
}

ReductionPlan plan_reduction(Schedule *schedule, const Inst *reduce) {
    const Value *source = operand(reduce, SOURCE);
    Layout layout = *layout_of(schedule, source);
    uint32_t axis = axis_bits(source->type, reduce->attributes.axis);
    Reduction reduction = {
        .layout = without_bits(layout, axis & layout.registers),
        .axis = axis,
        .operands = reduce->operands.count,
        .combining_cost = combining_cost(reduce),
    };

    ReductionPlan best = make_plan(&reduction, 0, 0);
    if (has_warpgroup_dot(schedule)) /* Its sums leave no registers for the numbers of other lanes. */
        return best;
    int plain_cost = cost_of(&reduction, &best);
    int cost_to_beat = plain_cost - larger(plain_cost / 4, FEWEST_SAVED);
    int most_scatters =
        smaller(count_bits(axis & lane_bits(&layout)), count_bits(reduction.layout.registers));
    for (int scatters = 0; scatters <= most_scatters; scatters++) {
        for (int spread_bits = 0; spread_bits <= count_bits(axis & warp_bits(&layout)); spread_bits++) {
            ReductionPlan plan = make_plan(&reduction, scatters, spread_bits);
            int cost = cost_of(&reduction, &plan);
            if (cost < cost_to_beat) {
                best = plan;
                cost_to_beat = cost;
            }
        }
    }
    return best;
}

/* Scans. A thread scans its runs of neighbours alone, and only their totals pass between threads. */

static uint32_t axis_in_threads(const Inst *scan, const Layout *layout) {
    return axis_bits(result(scan)->type, scan->attributes.axis) & ~layout->registers;
}

uint32_t run_bits(const Inst *scan, const Layout *layout) {
    uint32_t axis = axis_bits(result(scan)->type, scan->attributes.axis);
    return axis & (lowest_bit(axis_in_threads(scan, layout)) - 1);
}

static int count_runs(const Inst *scan, const Layout *layout) {
    return register_count(layout) >> count_bits(run_bits(scan, layout));
}

/* For each run and each bit that threads hold, one fetches another's total, and extends its own total and its
 * carry. */
static int cost_across_threads(const Inst *scan, const Layout *layout) {
    int step = 2 * combining_cost(scan) + scan->operands.count * (1 + 2 * SELECT_COST);
    return count_runs(scan, layout) * count_bits(axis_in_threads(scan, layout)) * step;
}

/* Beside its elements, a thread then holds two totals and a carry for each run. */
static bool overflows_registers(const Schedule *schedule, const Inst *scan, const Layout *layout) {
    int passing = axis_in_threads(scan, layout) ? 3 * count_runs(scan, layout) : 0;
    return (register_count(layout) + passing) * scan->operands.count > count_thread_registers(schedule);
}

/* A cheaper scan hides behind its accesses to memory. One warp can convert with no barrier. */
static int fewest_saved_by_element(const Schedule *schedule) {
    return schedule->thread_bits == LANE_BITS ? 16 : 32;
}

Layout layout_to_scan_in(const Schedule *schedule, const Inst *scan, Layout offered) {
    bool has_memory_to_spare = !schedule->budget.is_frugal && !find_op(schedule->function->body, OP_DOT);
    if (!has_memory_to_spare)
        return offered;

    Type type = result(scan)->type;
    Traffic traffic = {0};
    FOR_EACH_BIT (bit, axis_bits(type, scan->attributes.axis))
        traffic.along[trailing_zeros(bit)] = 1;
    Layout long_runs = layout_for_traffic(type, &traffic, schedule->thread_bits);
    if (overflows_registers(schedule, scan, &offered) && !overflows_registers(schedule, scan, &long_runs))
        return long_runs;

    int saved = cost_across_threads(scan, &offered) - cost_across_threads(scan, &long_runs);
    int elements = register_count(&offered) * scan->operands.count;
    return saved >= elements * fewest_saved_by_element(schedule) ? long_runs : offered;
}
