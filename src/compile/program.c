/* The second half of the pipeline: from lowered IR and a variation to PTX, or to a plan for the CPU. */
#include "compile/compile.h"

#include "base/files.h"
#include "ir/text.h"
#include "opt/opt.h"

#include <stdio.h>
#include <string.h>

static bool has_same_sizes(const Variation *a, const Variation *b) {
    if (a->size_count != b->size_count)
        return false;
    return !a->size_count || !memcmp(a->sizes, b->sizes, (size_t)a->size_count * sizeof *a->sizes);
}

bool is_same_variation(const Variation *a, const Variation *b) {
    return a->guarding == b->guarding && a->writes_log == b->writes_log && a->gap_levels == b->gap_levels &&
           a->is_sliced == b->is_sliced && a->overlapping == b->overlapping &&
           a->avoids_tensor_maps == b->avoids_tensor_maps && has_same_sizes(a, b);
}

static Digest make_key(const Lowered *lowered, const Variation *variation) {
    if (is_same_variation(variation, &(Variation){0}))
        return lowered->key;
    const uint64_t numbers[] = {variation->writes_log, (uint64_t)variation->gap_levels, variation->is_sliced,
                                variation->overlapping, variation->avoids_tensor_maps};
    Hasher hasher = start_digest();
    add_to_digest(&hasher, lowered->key.text, DIGEST_LENGTH);
    add_to_digest(&hasher, numbers, sizeof numbers);
    if (variation->guarding) {
        add_to_digest(&hasher, &variation->guarding->alignment, sizeof variation->guarding->alignment);
        add_to_digest(&hasher, variation->guarding->guards, (size_t)lowered->model.goals.count);
    }
    if (variation->sizes)
        add_to_digest(&hasher, variation->sizes, (size_t)variation->size_count * sizeof *variation->sizes);
    return finish_digest(&hasher);
}

void dump_program(const Program *program, const char *suffix, const char *text) {
    const char *folder = program->lowered->environment.dump_folder;
    if (!folder)
        return;
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s-%.8s.%s", folder, program->lowered->name,
                          program->key.text, suffix);
    if (length < PATH_MAX)
        replace_file(path, &(Piece){text, strlen(text)}, 1);
}

static void observe(const char *stage, const char *text, void *program) {
    dump_program(program, stage, text);
}

static void inspect(const Program *program, const char *stage) {
    if (program->lowered->environment.dump_folder)
        dump_program(program, stage, print_function(program->function));
    if (program->lowered->environment.verifies)
        verify_function(program->function);
}

/* The stages. */

static void apply_variation(Compiler *compiler, void *context) {
    Program *program = context;
    const Variation *variation = &program->variation;
    program->function = copy_function(compiler, program->lowered->function);
    if (variation->guarding)
        add_guards(program->function, variation->guarding, !variation->writes_log);
    if (variation->writes_log)
        instrument(program);
    if (variation->is_sliced)
        take_slices(program->function);
    /* Sizes are fixed later, so this would only repeat the general variant's. */
    if (!variation->sizes)
        inspect(program, "lowered.ir");
}

static void start(Program *program) {
    if (!program->function)
        apply_variation(&program->arena, program);
    remove_reports(program->function);
}

static void generate_for_cpu(Compiler *compiler, void *context) {
    (void)compiler;
    Program *program = context;
    start(program);
    Function *function = program->function;
    if (program->lowered->environment.is_plain) {
        lower_windows(function);
        program->cpu = plan_plainly(function);
        return;
    }
    optimize(function);
    program->is_size = find_sizes(function);
    if (program->variation.sizes)
        fix_sizes(function, program->is_size, program->variation.sizes);
    inspect(program, "optimized.ir");
    program->cpu = plan_cpu_program(function);
}

static GpuOptions choose_gpu_options(Program *program) {
    const Lowered *lowered = program->lowered;
    const Options *options = &program->options;
    bool may_alias = options->is_self_contained || options->aliasing == ALIASING_ANY;
    bool avoids_maps = options->is_self_contained || program->variation.avoids_tensor_maps;
    return (GpuOptions){
        .target = lowered->target,
        .num_warps = options->num_warps,
        .stores_once = options->stores_once,
        .num_stages = larger(options->num_stages, 1),
        .max_registers = options->max_registers,
        .separate = may_alias ? 0 : ~program->variation.overlapping,
        .takes_tensor_maps = !avoids_maps && !lowered->target.lacks_tensor_maps,
        .verifies = lowered->environment.verifies,
        .observe = lowered->environment.dump_folder ? observe : NULL,
        .context = program,
    };
}

static void write_ptx(Program *program, bool expects_spills) {
    GpuOptions options = choose_gpu_options(program);
    options.expects_spills = expects_spills;
    program->gpu = compile_for_gpu(program->function, &options);
    dump_program(program, "ptx", program->gpu.ptx.text);
}

static void generate_for_gpu(Compiler *compiler, void *context) {
    (void)compiler;
    Program *program = context;
    start(program);
    if (program->options.is_self_contained)
        optimize(program->function);
    else
        optimize_keeping_windows(program->function);
    inspect(program, "optimized.ir");
    write_ptx(program, /*expects_spills=*/false);
}

static void generate_expecting_spills(Compiler *compiler, void *context) {
    (void)compiler;
    write_ptx(context, /*expects_spills=*/true);
}

static void only_optimize(Compiler *compiler, void *context) {
    (void)compiler;
    Program *program = context;
    start(program);
    optimize(program->function);
}

eft_status open_program(const Lowered *lowered, const Variation *variation, Program *program) {
    *program = (Program){
        .lowered = lowered,
        .variation = *variation,
        .options = lowered->options,
        .key = make_key(lowered, variation),
    };
    return variation->writes_log ? run_stage(&program->arena, apply_variation, program) : EFT_OK;
}

eft_status generate_program(Program *program) {
    if (program->is_generated)
        return EFT_OK;
    bool is_for_cpu = generation_of(&program->lowered->target) == GENERATION_CPU;
    TRY(run_stage(&program->arena, is_for_cpu ? generate_for_cpu : generate_for_gpu, program));
    program->is_generated = true;
    return EFT_OK;
}

eft_status generate_for_spills(Program *program, bool *is_changed) {
    const char *plain = program->gpu.ptx.text;
    TRY(run_stage(&program->arena, generate_expecting_spills, program));
    *is_changed = strcmp(program->gpu.ptx.text, plain) != 0;
    return EFT_OK;
}

eft_status optimize_program(Program *program) {
    return run_stage(&program->arena, only_optimize, program);
}

void shrink_program(Program *program) {
    if (program->log_writer)
        return;
    compiler_free(&program->arena);
    program->function = NULL;
    program->gpu = (GpuProgram){0};
    program->is_generated = false;
}
