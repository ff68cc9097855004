/* The GPU back end from end to end. */
#include "gpu/kernel.h"
#include "ir/text.h"
#include "opt/opt.h"

#include <ctype.h>
#include <string.h>

enum { MAX_THRIFT = 4 };

Placement *placement_of(Kernel *kernel, const Value *value) {
    while (kernel->placements.count <= value->id)
        PUSH(kernel->compiler, kernel->placements, NULL);
    Placement **placement = &kernel->placements.items[value->id];
    return *placement ? *placement : (*placement = NEW(kernel->compiler, Placement));
}

Value *pointers_of(const Inst *inst) {
    return operand(inst, is_copy(inst));
}

static void tidy(Kernel *kernel) {
    hoist_invariants(kernel->function);
    simplify(kernel->function);
    remove_dead_code(kernel->function);
    kernel->facts = find_facts(kernel->function);
}

static void show(Kernel *kernel, const GpuOptions *options, const char *stage) {
    if (options->observe)
        options->observe(stage,
                         kernel->placements.count ? print_schedule(kernel) : print_function(kernel->function),
                         options->context);
}

/* Returns how deep the deepest loop was pipelined. */
static int schedule(Kernel *kernel, const GpuOptions *options, int stage_limit) {
    kernel->facts = find_facts(kernel->function);
    legalize(kernel);
    tidy(kernel);
    show(kernel, options, "legalized.ir");
    int value_count = kernel->function->value_count,
        depth = pipeline_loops(kernel, options->num_stages, stage_limit);
    lower_windows(kernel->function);
    if (kernel->function->value_count > value_count)
        tidy(kernel);
    show(kernel, options, "pipelined.ir");
    choose_layouts(kernel);
    materialize(kernel);
    remove_dead_code(kernel->function);
    kernel->facts = find_facts(kernel->function);
    kernel->uses = count_uses(kernel->function);
    settle_dots(kernel);
    allocate_shared(kernel);
    return depth;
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

_Noreturn static void refuse(const Kernel *kernel) {
    const char *message =
        format(kernel->compiler, "the kernel needs %d bytes of shared memory, but sm_%d has %d",
               kernel->shared_bytes, kernel->target->sm, kernel->target->shared_bytes);
    fail_at(kernel->compiler, kernel->function->span,
            (Diagnostic){FAILURE_RESOURCES, message, "use smaller blocks"});
}

GpuProgram compile_for_gpu(const Function *function, const GpuOptions *options) {
    Compiler *compiler = function->compiler;
    if (options->num_warps < 1 || options->num_warps > 32 || !is_power_of_two((uint64_t)options->num_warps))
        fail_at(compiler, function->span,
                (Diagnostic){.message = format(compiler, "num_warps is %d", options->num_warps),
                             .hint = "use 1, 2, 4, 8, 16 or 32"});
    function = with_padded_tiles(function);
    /* Whatever does not fit is scheduled again: with shallower pipelines, then with dots in pieces. */
    Kernel kernel;
    for (int stage_limit = 16, thrift = 0;; stage_limit--) {
        kernel = (Kernel){compiler,
                          copy_function(function->compiler, function),
                          &options->target,
                          choose_thread_bits(function, options),
                          .separate = options->separate,
                          .thrift = thrift};
        kernel.may_use_tensor_maps =
            options->takes_tensor_maps && has_feature(&options->target, FEATURE_BULK_COPY);
        stage_limit = schedule(&kernel, options, stage_limit);
        if (kernel.shared_bytes <= options->target.shared_bytes)
            break;
        if (stage_limit <= 1 && ++thrift > MAX_THRIFT)
            refuse(&kernel);
    }
    insert_barriers(&kernel);
    show(&kernel, options, "scheduled.ir");
    const char *entry = entry_name(function);
    return (GpuProgram){emit_ptx(&kernel, entry, options->max_registers),
                        entry,
                        1 << kernel.thread_bits,
                        kernel.shared_bytes,
                        kernel.separation,
                        kernel.tensor_maps};
}
