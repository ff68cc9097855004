/* The GPU back end from end to end. */
#include "gpu/schedule.h"
#include "ir/text.h"
#include "opt/opt.h"

#include <ctype.h>
#include <string.h>

enum { MAX_WARPS = 32, MAX_DOT_HALVINGS = 3 };

/* `outcome` names the text that the observer is shown. */
static void run_pass(Schedule *schedule, void (*pass)(Schedule *), const char *outcome) {
    const GpuOptions *options = schedule->options;
    pass(schedule);
    if (options->observe)
        options->observe(outcome, print_schedule(schedule), options->context);
    if (options->verifies)
        verify_function(schedule->function);
}

static void run_placed_pass(Schedule *schedule, void (*pass)(Schedule *), const char *outcome) {
    run_pass(schedule, pass, outcome);
    if (schedule->options->verifies)
        verify_placements(schedule);
}

/* Goes as far as it must to know how much shared memory this budget leads to. */
static Schedule try_budget(const Function *function, const GpuOptions *options, Budget budget) {
    Function *copy = copy_function(function->compiler, function);
    Schedule schedule = new_schedule(copy, options, budget, choose_thread_bits(function, options));
    analyze_schedule(&schedule);
    run_pass(&schedule, start_longest_first, "renumbered.ir");
    run_pass(&schedule, legalize, "legalized.ir");
    run_pass(&schedule, relieve_registers, "relieved.ir");
    run_pass(&schedule, hasten_locks, "hastened.ir");
    run_pass(&schedule, load_uniform_tiles, "uniform.ir");
    run_pass(&schedule, skew_loops, "skewed.ir");
    run_pass(&schedule, peel_loops, "peeled.ir");
    run_pass(&schedule, place_tiles_early, "placed.ir");
    run_pass(&schedule, pipeline_loops, "pipelined.ir");
    run_pass(&schedule, choose_layouts, "layouts.ir");
    run_placed_pass(&schedule, materialize, "materialized.ir");
    run_placed_pass(&schedule, refetch_invariants, "refetched.ir");
    run_placed_pass(&schedule, merge_reductions, "merged.ir");
    run_placed_pass(&schedule, order_dots, "ordered.ir");
    run_placed_pass(&schedule, insert_dot_waits, "waits.ir");
    run_placed_pass(&schedule, insert_fences, "fences.ir");
    run_placed_pass(&schedule, allocate_shared, "allocated.ir");
    return schedule;
}

/* Takes the next concession, given what the last budget led to. False when none is left. */
static bool tighten(Budget *budget, const Schedule *schedule) {
    if (schedule->overlap != OVERLAP_NOTHING) {
        budget->most_overlap = schedule->overlap - 1;
        return true;
    }
    int deepest_pipeline = schedule->deepest_pipeline;
    budget->most_overlap = OVERLAP_STORES; /* It may fit beside fewer stages. */
    budget->max_stages = deepest_pipeline - 1;
    if (deepest_pipeline > 1)
        return true;
    if (budget->is_frugal)
        budget->dot_halvings++;
    budget->is_frugal = true;
    return budget->dot_halvings <= MAX_DOT_HALVINGS;
}

_Noreturn static void refuse(const Schedule *schedule) {
    const char *message =
        format(schedule->compiler, "the kernel needs %d bytes of shared memory, but sm_%d has %d",
               schedule->shared_bytes, schedule->target->sm, schedule->target->shared_bytes);
    fail_at(schedule->compiler, schedule->function->span,
            (Diagnostic){.kind = FAILURE_RESOURCES, .message = message, .hint = "use smaller blocks"});
}

static Schedule make_schedule(const Function *function, const GpuOptions *options) {
    Budget budget = {.most_overlap = OVERLAP_STORES, .max_stages = MAX_STAGES};
    Schedule schedule = try_budget(function, options, budget);
    while (schedule.shared_bytes > options->target.shared_bytes) {
        if (!tighten(&budget, &schedule))
            refuse(&schedule);
        schedule = try_budget(function, options, budget);
    }
    run_placed_pass(&schedule, insert_barriers, "barriers.ir");
    run_placed_pass(&schedule, insert_turns, "turns.ir");
    run_placed_pass(&schedule, add_producer, "scheduled.ir");
    if (options->verifies)
        verify_order(&schedule);
    return schedule;
}

/* PTX names are ASCII, and must not be `_` alone or one of its few reserved words. */
static const char *entry_name(const Function *function) {
    bool is_reserved = !strcmp(function->name, "_") || !strcmp(function->name, "WARP_SZ") ||
                       !strcmp(function->name, "function_name") || !strcmp(function->name, "inlined_at");
    char *name = format(function->compiler, "%s%s", function->name, is_reserved ? "_" : "");
    for (char *letter = name; *letter; letter++)
        if ((unsigned char)*letter >= 128 || !isalnum((unsigned char)*letter))
            *letter = '_';
    return name;
}

static void check_warps(const Function *function, int num_warps) {
    if (num_warps >= 1 && num_warps <= MAX_WARPS && is_power_of_two((uint64_t)num_warps))
        return;
    const char *message = format(function->compiler, "num_warps is %d", num_warps);
    fail_at(function->compiler, function->span,
            (Diagnostic){.message = message, .hint = "use 1, 2, 4, 8, 16 or 32"});
}

GpuProgram compile_for_gpu(const Function *function, const GpuOptions *options) {
    check_warps(function, options->num_warps);
    Schedule schedule = make_schedule(with_padded_tiles(function), options);
    const char *entry = entry_name(function);
    return (GpuProgram){
        .ptx = emit_ptx(&schedule, entry),
        .entry = entry,
        .threads = count_threads(&schedule),
        .shared_bytes = schedule.shared_bytes,
        .separation = schedule.separation,
        .tensor_maps = schedule.tensor_maps,
    };
}
