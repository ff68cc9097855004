/* The kernels of the public API, which come from a file's text and a signature. */
#include "runtime/monitor.h"
#include "runtime/safety.h"
#include "runtime/signature.h"
#include "runtime/specialization.h"
#include "runtime/stopwatch.h"

#include <limits.h>
#include <stdlib.h>
#include <string.h>

const char *eft_version(void) {
    return EFT_VERSION;
}

static eft_status parse_options(const char *text, Options *options, int *cpu_threads) {
    const struct {
        const char *prefix;
        int *value;
    } known[] = {{"num_warps=", &options->num_warps},
                 {"num_stages=", &options->num_stages},
                 {"maxnreg=", &options->max_registers},
                 {"wide_addresses=", &options->is_wide},
                 {"launch_cooperative_grid=", &options->is_cooperative},
                 {"num_cpu_threads=", cpu_threads}};
    while (*(text += strspn(text, ", "))) {
        int i = 0, length = (int)strcspn(text, ", ");
        while (i < COUNT_OF(known) && strncmp(text, known[i].prefix, strlen(known[i].prefix)) != 0)
            i++;
        char *end = NULL;
        long value = i < COUNT_OF(known) ? strtol(text + strlen(known[i].prefix), &end, 10) : -1;
        if (value < 0 || value > INT_MAX || end != text + length || end[-1] == '=')
            return FAIL(EFT_ERROR_ARGUMENT,
                        "cannot read the option '%.*s'\nhint: write num_warps, num_stages, maxnreg, "
                        "wide_addresses, launch_cooperative_grid or num_cpu_threads, then = and a number",
                        length, text);
        *known[i].value = (int)value;
        text = end;
    }
    return EFT_OK;
}

typedef struct {
    const char *path, *source, *name, *signature;
} Order;

static void make_request(Compiler *compiler, FrontRequest *request, void *context) {
    const Order *order = context;
    Source *file = NEW(compiler, Source); /* A fault on the CPU quotes it long after this call. */
    *file = (Source){format(compiler, "%s", order->path), format(compiler, "%s", order->source), 1};
    Host *host = open_file_host(compiler, file, NULL);
    Datum kernel = find_file_function(host, format(compiler, "%s", order->name));
    Datum entries = parse_signature(compiler, order->signature, host, kernel);
    *request = (FrontRequest){host, kernel, entries.items, entries.count};
}

eft_status lower_source(Device *device, const char *path, const char *source, const char *name,
                        const char *signature, const char *options, Kernel **kernel) {
    *kernel = NULL;
    if (!device || !source || !name || !signature)
        return FAIL(EFT_ERROR_ARGUMENT, "compiling needs a device, a source, a name and a signature");
    Options parsed = DEFAULT_OPTIONS;
    parsed.aliasing = ALIASING_ANY; /* A launch from C gives bare addresses, so nothing could be checked. */
    int cpu_threads = 0;
    TRY(parse_options(options ? options : "", &parsed, &cpu_threads));
    TRY(create_kernel(device, parsed, make_request,
                      &(Order){path ? path : "<source>", source, name, signature}, kernel));
    (*kernel)->cpu_threads = cpu_threads;
    return EFT_OK;
}

eft_status eft_compile(eft_device *device, const char *path, const char *source, const char *name,
                       const char *signature, const char *options, eft_kernel **kernel) {
    TRY(lower_source(device, path, source, name, signature, options, kernel));
    eft_status status = load_kernel(*kernel);
    if (status != EFT_OK) {
        free_kernel(*kernel);
        *kernel = NULL;
    }
    return status;
}

static void unload_modules(const Kernel *kernel) {
    if (!kernel)
        return;
    if (kernel->state == KERNEL_LOADED)
        driver.cuModuleUnload(kernel->module);
    for (const Guarded *variant = kernel->safety ? kernel->safety->variants : NULL; variant;
         variant = variant->next)
        unload_modules(variant->kernel);
    unload_modules(kernel->sliced);
    unload_modules(kernel->cautious);
    for (int i = 0; kernel->monitor && i < COUNT_OF(kernel->monitor->companions); i++)
        unload_modules(kernel->monitor->companions[i]);
}

void eft_kernel_free(eft_kernel *kernel) {
    bool was_pushed;
    if (kernel && kernel->module && enter_gpu(kernel->device, &was_pushed) == EFT_OK) {
        driver.cuCtxSynchronize();
        unload_modules(kernel);
        leave_gpu(was_pushed);
    }
    free_kernel(kernel);
}

static eft_status convert_argument(const Kernel *kernel, int index, eft_value value, uint64_t *bits) {
    Slot slot = kernel->slots[index];
    if (slot.is_pointer)
        *bits = (uintptr_t)value.pointer;
    else if (is_float(slot.dtype))
        *bits = encode_float(slot.dtype, value.real);
    else if (slot.dtype == I1)
        *bits = value.integer != 0;
    else if (!narrow_integer(slot.dtype, value.integer, bits))
        return FAIL(EFT_ERROR_ARGUMENT, "argument %d of %s is %lld, which does not fit %s", index,
                    kernel->name, (long long)value.integer, dtype_info[slot.dtype].name);
    if (*bits % (uint64_t)slot.divisor)
        return FAIL(EFT_ERROR_ARGUMENT, "argument %d of %s is not a multiple of %d, as its signature says",
                    index, kernel->name, slot.divisor);
    return EFT_OK;
}

eft_status eft_launch(eft_kernel *kernel, void *stream, const uint32_t grid[3], const eft_value *arguments,
                      int argument_count) {
    if (!kernel || !grid || (argument_count && !arguments))
        return FAIL(EFT_ERROR_ARGUMENT, "eft_launch needs a kernel, a grid and arguments");
    if (argument_count != kernel->slot_count)
        return FAIL(EFT_ERROR_ARGUMENT, "%s takes %d run-time arguments, but was given %d", kernel->name,
                    kernel->slot_count, argument_count);
    CpuArgument converted[MAX_ARGUMENTS];
    for (int i = 0; i < argument_count; i++) {
        converted[i] = (CpuArgument){0};
        TRY(convert_argument(kernel, i, arguments[i], &converted[i].bits));
    }
    CpuLaunch launch = {.arguments = converted,
                        .grid = {grid[0], grid[1], grid[2]},
                        .trusts_arguments = true,
                        .max_threads = kernel->cpu_threads};
    return launch_kernel(kernel, stream, &launch);
}

static int compare_times(const void *a, const void *b) {
    return (*(const double *)a > *(const double *)b) - (*(const double *)a < *(const double *)b);
}

static eft_status time_launches(Stopwatch *watch, Kernel *kernel, const uint32_t *grid,
                                const eft_value *arguments, int argument_count, double *times) {
    for (int lap = 0; lap < watch->lap_count; lap++) {
        TRY(begin_lap(watch, lap));
        TRY(eft_launch(kernel, watch->stream, grid, arguments, argument_count));
        TRY(end_lap(watch, lap));
    }
    for (int lap = 0; lap < watch->lap_count; lap++)
        TRY(read_lap(watch, lap, &times[lap]));
    qsort(times, (size_t)watch->lap_count, sizeof *times, compare_times);
    return EFT_OK;
}

eft_status eft_time(eft_kernel *kernel, void *stream, const uint32_t grid[3], const eft_value *arguments,
                    int argument_count, int repeats, double *milliseconds) {
    *milliseconds = 0;
    if (!kernel || repeats < 1 || repeats > 1000000)
        return FAIL(EFT_ERROR_ARGUMENT, "eft_time needs a kernel, and from one to a million repeats");
    double *times = calloc((size_t)repeats, sizeof *times);
    if (!times)
        return FAIL_FOR_MEMORY();
    Stopwatch watch;
    eft_status status = open_stopwatch(&watch, kernel->device, stream, repeats, true);
    if (status == EFT_OK)
        status = time_launches(&watch, kernel, grid, arguments, argument_count, times);
    if (status == EFT_OK)
        *milliseconds = times[repeats / 2];
    close_stopwatch(&watch);
    free(times);
    return status;
}
