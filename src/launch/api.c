/* The kernels of the public API, which come from a file's text and a signature. */
#include "launch/api.h"

#include "compile/specialization.h"
#include "device/stopwatch.h"
#include "launch/launch.h"

#include <stdlib.h>

enum { MOST_REPEATS = 1000000 };

eft_status lower_source(Device *device, const char *path, const char *source, const char *name,
                        const char *signature, const char *options, Kernel **kernel) {
    *kernel = NULL;
    if (!device || !source || !name || !signature)
        return FAIL(EFT_ERROR_ARGUMENT, "compiling needs a device, a source, a name and a signature");
    Options parsed = DEFAULT_OPTIONS;
    parsed.aliasing = ALIASING_ANY; /* A launch from C gives bare addresses, so nothing could be checked. */
    TRY(parse_option_list(options ? options : "", &parsed));
    SourceText text = {
        .file = {.path = path ? path : "<source>", .text = source, .first_line = 1},
        .kernel = name,
        .signature = signature,
    };
    return create_kernel(device, parsed, read_source_text, &text, kernel);
}

eft_status eft_compile(eft_device *device, const char *path, const char *source, const char *name,
                       const char *signature, const char *options, eft_kernel **kernel) {
    TRY(lower_source(device, path, source, name, signature, options, kernel));
    eft_status status = load_variant((*kernel)->plain);
    if (status != EFT_OK) {
        free_kernel(*kernel);
        *kernel = NULL;
    }
    return status;
}

void eft_kernel_free(eft_kernel *kernel) {
    if (!kernel)
        return;
    kernel->device->backend->wait_for_all(kernel->device);
    unload_kernel(kernel);
    free_kernel(kernel);
}

static eft_status convert_argument(const Lowered *lowered, int index, eft_value value, uint64_t *bits) {
    Slot slot = lowered->slots[index];
    if (slot.is_pointer)
        *bits = (uintptr_t)value.pointer;
    else if (is_float(slot.dtype))
        *bits = encode_float(slot.dtype, value.real);
    else if (slot.dtype == I1)
        *bits = value.integer != 0;
    else if (!narrow_integer(slot.dtype, value.integer, bits))
        return FAIL(EFT_ERROR_ARGUMENT, "argument %d of %s is %lld, which does not fit %s", index,
                    lowered->name, (long long)value.integer, dtype_info[slot.dtype].name);
    if (*bits % (uint64_t)slot.divisor)
        return FAIL(EFT_ERROR_ARGUMENT, "argument %d of %s is not a multiple of %d, as its signature says",
                    index, lowered->name, slot.divisor);
    return EFT_OK;
}

eft_status eft_launch(eft_kernel *kernel, void *stream, const uint32_t grid[3], const eft_value *arguments,
                      int argument_count) {
    if (!kernel || !grid || (argument_count && !arguments))
        return FAIL(EFT_ERROR_ARGUMENT, "eft_launch needs a kernel, a grid and arguments");
    const Lowered *lowered = &kernel->lowered;
    if (argument_count != lowered->slot_count)
        return FAIL(EFT_ERROR_ARGUMENT, "%s takes %d run-time arguments, but was given %d", lowered->name,
                    lowered->slot_count, argument_count);
    Argument converted[MAX_ARGUMENTS];
    for (int i = 0; i < argument_count; i++) {
        converted[i] = (Argument){0};
        TRY(convert_argument(lowered, i, arguments[i], &converted[i].bits));
    }
    Launch launch = {
        .arguments = converted,
        .argument_count = argument_count,
        .grid = {grid[0], grid[1], grid[2]},
        .stream = stream,
        .trusts_arguments = true,
    };
    return launch_kernel(kernel, &launch);
}

static int compare_times(const void *a, const void *b) {
    double first = *(const double *)a;
    double second = *(const double *)b;
    return (first > second) - (first < second);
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
    if (!kernel || repeats < 1 || repeats > MOST_REPEATS)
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
