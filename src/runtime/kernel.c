/* The pipeline. */
#include "runtime/kernel.h"

#include "base/bits.h"
#include "base/os.h"
#include "ir/origins.h"
#include "ir/text.h"
#include "opt/opt.h"
#include "runtime/monitor.h"
#include "runtime/safety.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    Kernel *kernel;
    RequestMaker *make_request;
    void *context;
    const Kernel *parent;
    Rewrite rewrite;
    Caution caution;
    int gap_levels;
} Job;

static void dump(const Kernel *kernel, const char *suffix, const char *text) {
    char path[PATH_MAX];
    if (kernel->dump_prefix && snprintf(path, sizeof path, "%s.%s", kernel->dump_prefix, suffix) < PATH_MAX)
        replace_file(path, &(Piece){text, strlen(text)}, 1);
}

static void dump_resources(const Kernel *kernel) {
    char text[128];
    snprintf(text, sizeof text, "threads %d\nregisters %d\nspilled_bytes %d\nshared_bytes %d\n",
             kernel->binary.program.threads, kernel->registers, kernel->local_bytes,
             kernel->binary.program.shared_bytes);
    dump(kernel, "resources", text);
}

static void observe(const char *stage, const char *text, void *kernel) {
    dump(kernel, stage, text);
}

static void inspect(Kernel *kernel, const char *suffix) {
    if (kernel->dump_prefix)
        dump(kernel, suffix, print_function(kernel->function));
    if (kernel->is_verified)
        verify_function(kernel->function);
}

static Digest make_key(Kernel *kernel) {
    const Options *options = &kernel->options;
    const Target *target = &kernel->target;
    const int numbers[] = {
        options->num_warps,
        options->num_stages,
        options->max_registers,
        target->sm,
        target->ptx_version,
        target->shared_bytes,
        target->lacks_tensor_cores,
        (int)target->workarounds,
        kernel->device->capability,
        is_gpu(kernel->device) ? driver.version : 0,
        kernel->caution.avoids_tensor_maps,
    };
    uint64_t separate = separate_arguments(kernel);
    Hasher hasher = start_digest();
    add_to_digest(&hasher, eft_build_id, strlen(eft_build_id));
    add_to_digest(&hasher, numbers, sizeof numbers);
    add_to_digest(&hasher, &separate, sizeof separate);
    add_to_digest(&hasher, target->assembler.text, DIGEST_LENGTH);
    add_to_digest(&hasher, kernel->name, strlen(kernel->name) + 1);
    add_to_digest(&hasher, kernel->ir, strlen(kernel->ir));
    return finish_digest(&hasher);
}

void *require_memory(Compiler *compiler, void *memory) {
    if (!memory)
        fail_at(compiler, (Span){0}, (Diagnostic){FAILURE_MEMORY, "out of memory while compiling"});
    return memory;
}

static char *keep_text(Compiler *compiler, const char *text) {
    return text ? require_memory(compiler, strdup(text)) : NULL;
}

static void describe_function(Compiler *compiler, Kernel *kernel) {
    const Function *function = kernel->function;
    kernel->name = keep_text(compiler, function->name);
    kernel->ir = keep_text(compiler, print_function(function));
    kernel->key = make_key(kernel);
    kernel->slot_count = function->parameters.count;
    if (kernel->slot_count > MAX_ARGUMENTS)
        fail_at(compiler, function->span,
                (Diagnostic){.message = format(compiler, "a kernel takes at most %d run-time arguments",
                                               MAX_ARGUMENTS),
                             .hint = "pass them in a tensor"});
    kernel->slots = require_memory(compiler, calloc((size_t)kernel->slot_count + 1, sizeof(Slot)));
    kernel->writes_elsewhere = writes_elsewhere(function);
    const Inst *const *writers = find_writers(function);
    for (int i = 0; i < kernel->slot_count; i++) {
        const Value *parameter = function->body->parameters.items[i];
        Type type = parameter->type;
        kernel->slots[i] = (Slot){type.dtype, type.is_pointer, type.is_pointer && writers[parameter->id],
                                  function->parameters.items[i].divisor};
    }
}

static void lower(Compiler *compiler, void *context) {
    Job *job = context;
    Kernel *kernel = job->kernel;
    FrontRequest request = {0};
    job->make_request(compiler, &request, job->context);
    request.capability = kernel->target.sm;
    const char *precision = environment("TRITON_F32_DEFAULT");
    request.fp32_precision = precision ? copy_text(compiler, precision, strlen(precision)) : NULL;

    kernel->function = lower_kernel(compiler, &request);
    if (kernel->options.is_wide)
        widen_addresses(kernel->function);
    if (kernel->options.is_unfused)
        forbid_fusion(kernel->function);
    kernel->monitor = open_monitor(kernel);
    kernel->family = new_family();
    if (is_gpu(kernel->device))
        plan_safety(kernel);
    kernel->ptxas = keep_text(compiler, environment("EFT_PTXAS"));
    describe_function(compiler, kernel);

    const char *folder = environment("EFT_DUMP");
    if (folder)
        kernel->dump_prefix =
            keep_text(compiler, format(compiler, "%s/%s-%.8s", folder, kernel->name, kernel->key.text));
    kernel->is_verified = environment_flag("EFT_VERIFY");
    kernel->is_plain = !is_gpu(kernel->device) && environment_flag("EFT_PLAIN");
    inspect(kernel, "lowered.ir");
}

static void inherit(Compiler *compiler, Kernel *kernel, const Kernel *parent) {
    kernel->ptxas = keep_text(compiler, parent->ptxas);
    describe_function(compiler, kernel);
    if (parent->dump_prefix)
        kernel->dump_prefix =
            keep_text(compiler, format(compiler, "%s-%.8s", parent->dump_prefix, kernel->key.text));
    kernel->is_verified = parent->is_verified;
    kernel->is_plain = parent->is_plain;
    inspect(kernel, "lowered.ir");
}

static void derive(Compiler *compiler, void *context) {
    Job *job = context;
    Kernel *kernel = job->kernel;
    Source *source = NEW(compiler, Source);
    *source = (Source){job->parent->name, job->parent->ir, 1};
    kernel->function = parse_function(compiler, source);
    kernel->caution = job->caution;
    if (job->rewrite.apply)
        job->rewrite.apply(kernel->function, job->rewrite.context);
    inherit(compiler, kernel, job->parent);
}

static void accompany(Compiler *compiler, void *context) {
    Job *job = context;
    instrument(job->kernel, job->parent->monitor, job->gap_levels);
    job->kernel->family = job->parent->family;
    if (is_gpu(job->kernel->device) && !job->parent->monitor->checks_accesses)
        plan_safety(job->kernel);
    inherit(compiler, job->kernel, job->parent);
}

static void generate(Compiler *compiler, void *context) {
    (void)compiler;
    Job *job = context;
    Kernel *kernel = job->kernel;
    remove_reports(kernel->function);
    if (kernel->is_plain) {
        lower_windows(kernel->function);
        kernel->cpu_program = plan_plainly(kernel->function);
        return;
    }
    (is_gpu(kernel->device) ? optimize_keeping_windows : optimize)(kernel->function);
    inspect(kernel, "optimized.ir");
    if (!is_gpu(kernel->device)) {
        kernel->is_size = find_sizes(kernel->function);
        kernel->cpu_program = plan_cpu_program(kernel->function);
        return;
    }
    GpuOptions options = {.target = kernel->target,
                          .num_warps = kernel->options.num_warps,
                          .num_stages = larger(kernel->options.num_stages, 1),
                          .max_registers = kernel->options.max_registers,
                          .separate = separate_arguments(kernel),
                          .takes_tensor_maps =
                              driver.cuTensorMapEncodeTiled && !kernel->caution.avoids_tensor_maps,
                          .observe = kernel->dump_prefix ? observe : NULL,
                          .context = kernel};
    kernel->draft = compile_for_gpu(kernel->function, &options);
    dump(kernel, "ptx", kernel->draft.ptx);
}

static eft_status build(Kernel *kernel) {
    Job job = {kernel};
    if (!is_gpu(kernel->device))
        return run_stage(&kernel->compiler, generate, &job);
    kernel->is_from_disk = !kernel->dump_prefix && read_cached_binary(&kernel->key, &kernel->binary);
    if (kernel->is_from_disk)
        return EFT_OK;
    if (!kernel->draft.ptx)
        TRY(run_stage(&kernel->compiler, generate, &job));
    TRY(kernel->ptxas ? assemble_with_ptxas(kernel->ptxas, kernel->device, &kernel->draft, &kernel->binary)
                      : assemble_with_driver(kernel));
    write_cached_binary(&kernel->key, &kernel->binary);
    return EFT_OK;
}

static eft_status check_options(Options options) {
    if (options.num_warps < 1 || !is_power_of_two((uint64_t)options.num_warps))
        return FAIL(EFT_ERROR_ARGUMENT, "num_warps must be a power of two, but it is %d", options.num_warps);
    if (options.num_warps > 32)
        return FAIL(EFT_ERROR_RESOURCES, "num_warps is %d, but a program has at most 32 warps",
                    options.num_warps);
    if (options.num_stages < 0 || options.max_registers < 0)
        return FAIL(EFT_ERROR_ARGUMENT, "num_stages and maxnreg cannot be negative");
    return EFT_OK;
}

static eft_status start_kernel(Kernel blank, void (*stage)(Compiler *, void *), Job job, Kernel **kernel) {
    if (!(job.kernel = malloc(sizeof blank)))
        return FAIL_FOR_MEMORY();
    *job.kernel = blank;
    pthread_mutex_init(&job.kernel->lock, NULL);
    eft_status status = run_stage(&job.kernel->compiler, stage, &job);
    if (status == EFT_OK)
        *kernel = job.kernel;
    else
        free_kernel(job.kernel);
    return status;
}

eft_status create_kernel(Device *device, Options options, RequestMaker *make_request, void *context,
                         Kernel **kernel) {
    *kernel = NULL;
    Target target = {0};
    TRY(check_options(options));
    if (is_gpu(device))
        TRY(choose_device_target(device, &target));
    return start_kernel((Kernel){device, options, target}, lower,
                        (Job){.make_request = make_request, .context = context}, kernel);
}

void forgo_workarounds(Kernel *kernel) {
    kernel->target.workarounds = 0;
    kernel->key = make_key(kernel);
}

uint64_t new_family(void) {
    static _Atomic uint64_t count;
    return ++count;
}

static eft_status make_child(Kernel *parent, void (*stage)(Compiler *, void *), Job job, Kernel **child) {
    if (is_gpu(parent->device))
        TRY(check_not_forked());
    job.parent = parent;
    eft_status status = EFT_OK;
    pthread_mutex_lock(&parent->lock);
    if (!*child)
        status = start_kernel((Kernel){parent->device, parent->options, parent->target}, stage, job, child);
    pthread_mutex_unlock(&parent->lock);
    return status;
}

eft_status derive_kernel(Kernel *parent, Rewrite rewrite, Kernel **derived) {
    return make_child(parent, derive, (Job){.rewrite = rewrite}, derived);
}

eft_status load_next_cautious(Kernel *kernel, Caution caution) {
    TRY(make_child(kernel, derive, (Job){.caution = caution}, &kernel->cautious));
    return load_kernel(kernel->cautious);
}

eft_status load_companion(Kernel *parent, int gap_levels, Kernel **companion) {
    Kernel **place = &parent->monitor->companions[gap_levels];
    TRY(make_child(parent, accompany, (Job){.gap_levels = gap_levels}, place));
    *companion = *place;
    return EFT_OK;
}

static void finish_building(Kernel *kernel, eft_status status) {
    if (status != EFT_OK) {
        kernel->failure = status;
        kernel->failure_message = strdup(eft_last_error());
    }
    if (!kernel->cpu_program && !kernel->monitor && !kernel->companion) {
        compiler_free(&kernel->compiler);
        kernel->function = NULL;
    }
    kernel->state = status == EFT_OK ? KERNEL_BUILT : KERNEL_FAILED;
}

int count_instructions(Kernel *kernel) {
    if (!is_gpu(kernel->device))
        return 0;
    pthread_mutex_lock(&kernel->lock);
    if (kernel->state == KERNEL_LOWERED && !kernel->draft.ptx) {
        eft_status status = run_stage(&kernel->compiler, generate, &(Job){kernel});
        if (status != EFT_OK)
            finish_building(kernel, status);
    }
    const char *ptx = kernel->state == KERNEL_LOWERED ? kernel->draft.ptx : kernel->binary.program.ptx;
    int count = 0;
    for (; ptx && *ptx; ptx++)
        count += *ptx == ';';
    pthread_mutex_unlock(&kernel->lock);
    return count;
}

eft_status build_kernel(Kernel *kernel) {
    if (kernel->state == KERNEL_LOWERED) {
        bool was_pushed = false;
        if (is_gpu(kernel->device)) /* First, since a GPU with no room for a context may have some later. */
            TRY(enter_gpu(kernel->device, &was_pushed));
        pthread_mutex_lock(&kernel->lock);
        if (kernel->state == KERNEL_LOWERED)
            finish_building(kernel, build(kernel));
        pthread_mutex_unlock(&kernel->lock);
        leave_gpu(was_pushed);
    }
    if (kernel->state == KERNEL_FAILED)
        return kernel->failure_message ? FAIL(kernel->failure, "%s", kernel->failure_message)
                                       : FAIL_FOR_MEMORY();
    return EFT_OK;
}

eft_status load_kernel(Kernel *kernel) {
    TRY(build_kernel(kernel));
    if (!is_gpu(kernel->device))
        kernel->state = KERNEL_LOADED;
    if (kernel->state == KERNEL_LOADED)
        return EFT_OK;
    TRY(check_not_forked());
    pthread_mutex_lock(&kernel->lock);
    eft_status status = kernel->state == KERNEL_LOADED ? EFT_OK : load_binary(kernel);
    if (status == EFT_OK && kernel->state != KERNEL_LOADED) {
        dump_resources(kernel);
        kernel->state = KERNEL_LOADED;
    }
    pthread_mutex_unlock(&kernel->lock);
    return status;
}

void free_kernel(Kernel *kernel) {
    if (!kernel)
        return;
    for (int i = 0; kernel->monitor && i < COUNT_OF(kernel->monitor->companions); i++)
        free_kernel(kernel->monitor->companions[i]);
    compiler_free(&kernel->compiler);
    free_tailored(kernel);
    free_safety(kernel->safety);
    free_kernel(kernel->sliced);
    free_kernel(kernel->cautious);
    free(kernel->name);
    free(kernel->ir);
    free(kernel->slots);
    free(kernel->dump_prefix);
    free(kernel->ptxas);
    free(kernel->failure_message);
    free(kernel->binary.storage);
    free(kernel);
}
