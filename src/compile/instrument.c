/* Rewrites a program to report its prints, failed assertions and stray accesses in a log.
 *
 * Where the checks follow from the grid and the scalar arguments alone, all else is cut away. What is left is
 * a probe, which runs before the unchanged kernel, and only for sizes that it has not yet passed. */
#include "compile/compile.h"

#include "opt/opt.h"

/* How many elements are checked at a time: a warp's worth on a GPU, and a share of the cache on the CPU. */
enum { GPU_BAND = 128, CPU_BAND = 4096 };
enum { MOST_PROBE_WARPS = 16 };

static int band_for(const Target *target) {
    return generation_of(target) == GENERATION_CPU ? CPU_BAND : GPU_BAND;
}

/* A probe mostly runs scalar code, so it gets only the warps that its largest band needs. */
static void fit_warps(Inst *inst, void *context) {
    int *warps = context;
    int elements = inst->results.count ? element_count(result(inst)->type) : 0;
    while (*warps < MOST_PROBE_WARPS && *warps * 2 * GPU_BAND < elements)
        *warps *= 2;
}

static void become_probe(Program *program, Function *probe) {
    program->function = probe;
    program->log_writer->is_probe = true;
    program->options = (Options){.num_warps = 1, .cpu_threads = program->options.cpu_threads};
    visit_insts(probe->body, fit_warps, &program->options.num_warps);
}

void instrument(Program *program) {
    Logging logging = program->lowered->logging;
    Function *function = program->function;
    drop_assumptions(function);
    bool may_probe = !logging.prints && !program->variation.guarding && !observes_addresses(function);
    if (logging.accesses)
        optimize(function);

    LogWriter *writer = NEW(&program->arena, LogWriter);
    program->log_writer = writer;
    writer->reporter = lower_reports(function, logging.assertions);
    if (logging.accesses)
        check_accesses(&writer->reporter, program->variation.gap_levels, band_for(&program->lowered->target));

    Function *probe = may_probe ? make_probe(&writer->reporter) : NULL;
    if (probe)
        become_probe(program, probe);
    else if (logging.accesses || logging.assertions)
        leave_loops_after_faults(&writer->reporter);
    writer->uses = count_uses(program->function);
}
