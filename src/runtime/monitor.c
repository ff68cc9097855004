/* Makes a watched kernel's companion, and runs it. */
#include "runtime/monitor.h"

#include "base/bits.h"
#include "base/map.h"
#include "base/os.h"
#include "opt/opt.h"
#include "runtime/warnings.h"

#include <stdlib.h>
#include <string.h>

/* A GPU needs no watching for an assertion that counts outside debug mode: it stops there by itself. */
Monitor *open_monitor(Kernel *kernel) {
    Function *function = kernel->function;
    bool checks_accesses = environment_flag("EFT_CHECK");
    bool is_debug = checks_accesses || kernel->options.is_debug || environment_flag("TRITON_DEBUG");
    if (!is_debug)
        remove_debug_assertions(function);
    bool asserts = contains_op(function, OP_ASSERT);
    bool prints = contains_op(function, OP_PRINT);
    bool watches_assertions = asserts && (is_debug || !is_gpu(kernel->device));
    if (!checks_accesses && !prints && !watches_assertions)
        return NULL;
    Monitor *monitor = NEW(function->compiler, Monitor);
    *monitor = (Monitor){.function = copy_function(function),
                         .checks_accesses = checks_accesses,
                         .checks_assertions = asserts,
                         .prints = prints};
    remove_prints(function);
    return monitor;
}

/* A warp's worth on a GPU, and a share of the cache on the CPU. */
enum { GPU_BAND = 128, CPU_BAND = 4096, MOST_PROBE_WARPS = 16 };

/* A probe mostly runs scalar code, so it gets only the warps that its largest band needs. */
static void fit_warps(Inst *inst, void *context) {
    int *warps = context;
    while (inst->results.count && *warps < MOST_PROBE_WARPS &&
           *warps * 2 * GPU_BAND < element_count(result(inst)->type))
        *warps *= 2;
}

void instrument(Kernel *kernel, const Monitor *monitor, int gap_levels) {
    Function borrowed = *monitor->function;
    borrowed.compiler = &kernel->compiler;
    Function *function = copy_function(&borrowed);
    bool may_probe = !contains_op(function, OP_PRINT) && !observes_addresses(function);
    if (monitor->checks_accesses)
        optimize(function);
    Companion *companion = kernel->companion = NEW(&kernel->compiler, Companion);
    companion->reporter = lower_reports(function, monitor->checks_assertions);
    if (monitor->checks_accesses)
        check_accesses(&companion->reporter, gap_levels, is_gpu(kernel->device) ? GPU_BAND : CPU_BAND);
    Function *probe = may_probe ? make_probe(&companion->reporter) : NULL;
    companion->is_probe = probe;
    if (probe) {
        kernel->options = (Options){.num_warps = 1};
        visit_insts(probe->body, fit_warps, &kernel->options.num_warps);
    } else if (monitor->checks_accesses || monitor->checks_assertions) {
        leave_loops_after_faults(&companion->reporter);
    }
    kernel->function = probe ? probe : function;
    companion->uses = count_uses(kernel->function);
}

typedef struct {
    Kernel *kernel, *companion;
    CudaStream stream;
    Scene scene;
    Transcript *transcript;
    /* The first words of the device's buffer: a row for each argument and one more, then the log's head. */
    uint64_t *head;
    size_t table_words;
    uint64_t *buffer;
} Watch;

typedef enum { WARNING_CAPTURED = 1, WARNING_INTEGER = 2, WARNING_EXTENT = 4 } Warning;

static void warn_once(const Watch *watch, Warning warning, Span span, const char *message) {
    if (watch->transcript->warning || atomic_fetch_or(&watch->kernel->monitor->warnings, warning) & warning)
        return;
    if (asprintf(&watch->transcript->warning, "%s:%d: %s", span.source->path, span_line(span), message) < 0)
        watch->transcript->warning = NULL;
}

static int measure_arguments(const Watch *watch) {
    const Kernel *kernel = watch->kernel;
    Footprint *footprints = (Footprint *)watch->head;
    int gap_levels = 0;
    for (int i = 0; i <= kernel->slot_count; i++) {
        footprints[i] = all_memory;
        if (i == kernel->slot_count || !kernel->slots[i].is_pointer || !kernel->monitor->checks_accesses)
            continue;
        const Geometry *geometry = watch->scene.geometries ? &watch->scene.geometries[i] : NULL;
        gap_levels =
            larger(gap_levels, find_footprint(&watch->scene.launch->arguments[i], geometry, &footprints[i]));
        if (footprints[i].limits[0] != all_memory.limits[0])
            continue;
        const Function *function = kernel->monitor->function;
        char message[256];
        snprintf(message, sizeof message,
                 "the extent of '%.100s' is not known, so its bounds are not checked",
                 function->parameters.items[i].name);
        warn_once(watch, WARNING_EXTENT, function->span, message);
    }
    return gap_levels;
}

/* Of all that a probe's verdict depends on. Where a tensor lies does not matter. */
static uint64_t hash_launch(const Watch *watch) {
    const CpuLaunch *launch = watch->scene.launch;
    struct {
        uint64_t earlier;
        Footprint footprint;
    } part = {hash_bytes(launch->grid, sizeof launch->grid)};
    for (int i = 0; i < watch->kernel->slot_count; i++) {
        if (!watch->companion->companion->uses[i])
            continue;
        part.footprint = watch->scene.footprints[i];
        part.footprint.start -= launch->arguments[i].bits; /* For a number, this is all that varies. */
        part.earlier = hash_bytes(&part, sizeof part);
    }
    return part.earlier | 1;
}

/* On EFT_OK the caller frees *words. */
static eft_status read_log(const Watch *watch, int first, uint64_t count, uint64_t **words) {
    if (!(*words = malloc(count * sizeof **words)))
        return FAIL_FOR_MEMORY();
    eft_status status = download(watch->kernel->device, watch->stream, *words,
                                 watch->buffer + watch->table_words + first, count * sizeof **words);
    if (status != EFT_OK)
        free(*words);
    return status;
}

static eft_status collect_prints(const Watch *watch, uint64_t count) {
    uint64_t *words;
    TRY(read_log(watch, LOG_PRINTS, count < PRINTED_WORDS ? count : PRINTED_WORDS, &words));
    watch->transcript->printed = format_prints(&watch->scene, words, count);
    free(words);
    return watch->transcript->printed ? EFT_OK : FAIL_FOR_MEMORY();
}

static eft_status collect_fault(const Watch *watch, uint64_t program, uint64_t count) {
    uint64_t *records;
    count = count < FAULT_RING ? count : FAULT_RING;
    TRY(read_log(watch, LOG_FAULTS, count * FAULT_WORDS, &records));
    const uint64_t *record = records;
    while (--count && record[RECORD_PROGRAM] != program)
        record += FAULT_WORDS;
    eft_status status = report_fault(&watch->scene, record);
    free(records);
    return status;
}

static CpuArgument words_at(const uint64_t *words, size_t count) {
    return (CpuArgument){(uintptr_t)words, (uintptr_t)words, (uintptr_t)(words + count)};
}

static eft_status run_with_log(const Watch *watch, CpuLaunch launch) {
    Device *device = watch->kernel->device;
    uint64_t *head = watch->head + watch->table_words, *log = watch->buffer + watch->table_words;
    head[LOG_FAULTING_PROGRAM] = NO_PROGRAM;
    TRY(upload(device, watch->stream, watch->buffer, watch->head,
               (watch->table_words + LOG_FAULTS) * sizeof *head));
    CpuArgument arguments[MAX_ARGUMENTS];
    int count = watch->kernel->slot_count;
    launch.arguments = memcpy(arguments, launch.arguments, (size_t)count * sizeof *arguments);
    arguments[count] = words_at(log, LOG_WORDS);
    arguments[count + 1] = words_at(watch->buffer, watch->table_words);
    /* What was printed before a fault on the CPU is still wanted. */
    eft_status status = launch_kernel(watch->companion, watch->stream, &launch);
    if (status != EFT_OK && is_gpu(device))
        return status;
    TRY(download(device, watch->stream, head, log, LOG_FAULTS * sizeof *head));
    if (head[LOG_PRINTED_WORDS])
        TRY(collect_prints(watch, head[LOG_PRINTED_WORDS]));
    return head[LOG_FAULT_COUNT] ? collect_fault(watch, head[LOG_FAULTING_PROGRAM], head[LOG_FAULT_COUNT])
                                 : status;
}

/* A device keeps one buffer between launches, and threads that find it taken get their own. */
static eft_status run_companion(Watch *watch, CpuLaunch launch) {
    Device *device = watch->kernel->device;
    void *buffer = atomic_exchange(&device->spare_log, NULL);
    if (!buffer)
        TRY(eft_allocate(device, MAX_ARGUMENTS * sizeof(Footprint) + LOG_WORDS * sizeof(uint64_t), &buffer));
    watch->buffer = buffer;
    eft_status status = run_with_log(watch, launch);
    eft_free(device, atomic_exchange(&device->spare_log, buffer));
    return status;
}

static eft_status run_watched(Watch *watch) {
    Kernel *kernel = watch->kernel;
    TRY(load_companion(kernel, measure_arguments(watch), &watch->companion));
    Companion *companion = watch->companion->companion;
    watch->scene.reporter = &companion->reporter;
    if (companion->reporter.unchecked)
        warn_once(watch, WARNING_INTEGER, companion->reporter.unchecked->span,
                  "this pointer is made from an integer, so its bounds are not checked");

    CpuLaunch probing = *watch->scene.launch, real = probing;
    real.finds_races = kernel->monitor->checks_accesses;
    uint64_t hash = companion->is_probe ? hash_launch(watch) : 0;
    _Atomic uint64_t *passed = &companion->passed[hash / 2 % REMEMBERED_LAUNCHES];
    if (hash && *passed == hash)
        return launch_unmonitored(kernel, watch->stream, &real);
    if (is_capturing(kernel->device, watch->stream)) {
        if (kernel->monitor->prints || kernel->monitor->checks_accesses)
            warn_once(watch, WARNING_CAPTURED, kernel->monitor->function->span,
                      "this launch is captured in a CUDA graph, so it does not print, and EFT_CHECK does not "
                      "apply");
        return launch_unmonitored(kernel, watch->stream, &real);
    }
    if (!companion->is_probe)
        return run_companion(watch, real);
    TRY(run_companion(watch, probing));
    *passed = hash;
    return launch_unmonitored(kernel, watch->stream, &real);
}

eft_status launch_monitored(Kernel *kernel, CudaStream stream, const CpuLaunch *launch,
                            const Geometry *geometries, Transcript *transcript) {
    *transcript = (Transcript){0};
    Watch watch = {kernel, NULL, stream, {NULL, launch, geometries}, transcript};
    watch.table_words = ((size_t)kernel->slot_count + 1) * sizeof(Footprint) / sizeof(uint64_t);
    if (!(watch.head = calloc(watch.table_words + LOG_FAULTS, sizeof(uint64_t))))
        return FAIL_FOR_MEMORY();
    watch.scene.footprints = (Footprint *)watch.head;
    eft_status status = run_watched(&watch);
    free(watch.head);
    return status;
}

eft_status launch_kernel(Kernel *kernel, CudaStream stream, const CpuLaunch *launch) {
    if (!kernel->monitor)
        return launch_unmonitored(kernel, stream, launch);
    Transcript transcript;
    eft_status status = launch_monitored(kernel, stream, launch, NULL, &transcript);
    if (transcript.printed && fputs(transcript.printed, stdout) >= 0)
        fflush(stdout);
    if (transcript.warning)
        give_warning(transcript.warning);
    free(transcript.printed);
    free(transcript.warning);
    return status;
}
