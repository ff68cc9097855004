#include "launch/log.h"

#include "base/map.h"
#include "base/messages.h"

#include <stdio.h>
#include <stdlib.h>

typedef enum { WARNING_CAPTURED = 1, WARNING_INTEGER = 2, WARNING_EXTENT = 4 } Warning;

static void warn_once(const Log *log, Warning warning, Span span, const char *message) {
    char *text;
    if (atomic_fetch_or(&log->kernel->warnings, warning) & warning)
        return;
    if (asprintf(&text, "%s:%d: %s", span.source->path, span_line(span), message) < 0)
        return;
    give_warning(text);
    free(text);
}

void warn_of_capture(const Log *log) {
    const Lowered *lowered = &log->kernel->lowered;
    if (lowered->logging.prints || lowered->logging.accesses)
        warn_once(
            log, WARNING_CAPTURED, lowered->function->span,
            "this launch is captured in a CUDA graph, so it does not print, and EFT_CHECK does not apply");
}

static void warn_of_extent(const Log *log, int parameter) {
    const Function *function = log->kernel->lowered.function;
    char message[256];
    snprintf(message, sizeof message, "the extent of '%.100s' is not known, so its bounds are not checked",
             function->parameters.items[parameter].name);
    warn_once(log, WARNING_EXTENT, function->span, message);
}

/* Returns the most levels of gaps that any has. */
static int measure_arguments(const Log *log) {
    const Lowered *lowered = &log->kernel->lowered;
    const Launch *launch = log->launch;
    for (int i = 0; i <= lowered->slot_count; i++)
        log->footprints[i] = all_memory;
    int gap_levels = 0;
    for (int i = 0; lowered->logging.accesses && i < lowered->slot_count; i++) {
        if (!lowered->slots[i].is_pointer)
            continue;
        const Geometry *geometry = launch->geometries ? &launch->geometries[i] : NULL;
        gap_levels = larger(gap_levels, find_footprint(&launch->arguments[i], geometry, &log->footprints[i]));
        if (log->footprints[i].limits[0] == all_memory.limits[0])
            warn_of_extent(log, i);
    }
    return gap_levels;
}

static const Reporter *reporter_of(const Log *log) {
    return &log->writer->program.log_writer->reporter;
}

eft_status open_log(Log *log, Kernel *kernel, const Launch *launch) {
    *log = (Log){.kernel = kernel, .launch = launch};
    log->table_words = ((size_t)kernel->lowered.slot_count + 1) * sizeof(Footprint) / sizeof(uint64_t);
    void *words = calloc(log->table_words + LOG_FAULTS, sizeof(uint64_t));
    log->footprints = words;
    if (!log->footprints)
        return FAIL_FOR_MEMORY();
    Variation variation = {.writes_log = true, .gap_levels = measure_arguments(log)};
    TRY(find_variant(kernel, &variation, &log->writer));
    if (reporter_of(log)->unchecked)
        warn_once(log, WARNING_INTEGER, reporter_of(log)->unchecked->span,
                  "this pointer is made from an integer, so its bounds are not checked");
    return EFT_OK;
}

void close_log(Log *log) {
    if (log->printed)
        give_output(log->printed);
    free(log->printed);
    free(log->footprints);
}

/* Probes. */

/* Of all that a probe's verdict depends on. Where a tensor lies does not matter. Never 0. */
static uint64_t hash_launch(const Log *log) {
    const Launch *launch = log->launch;
    struct {
        uint64_t earlier;
        Footprint footprint;
    } part = {.earlier = hash_bytes(launch->grid, sizeof launch->grid)};
    for (int i = 0; i < launch->argument_count; i++) {
        if (!log->writer->program.log_writer->uses[i])
            continue;
        part.footprint = log->footprints[i];
        part.footprint.start -= launch->arguments[i].bits; /* For a number, this is all that varies. */
        part.earlier = hash_bytes(&part, sizeof part);
    }
    return part.earlier | 1;
}

static _Atomic uint64_t *place_of(const Log *log, uint64_t hash) {
    return &log->writer->passed[hash / 2 % REMEMBERED_PROBES];
}

bool has_passed_probe(const Log *log) {
    if (!is_probe(log))
        return false;
    uint64_t hash = hash_launch(log);
    return *place_of(log, hash) == hash;
}

void note_passed_probe(const Log *log) {
    uint64_t hash = hash_launch(log);
    *place_of(log, hash) = hash;
}

/* Writing and reading. */

static uint64_t *head_on_host(const Log *log) {
    return (uint64_t *)log->footprints + log->table_words;
}

static uint64_t *head_on_device(const Log *log) {
    return log->buffer + log->table_words;
}

/* A device keeps one buffer between launches, and threads that find it taken get their own. */
static eft_status take_buffer(Log *log) {
    Device *device = log->kernel->device;
    void *buffer = atomic_exchange(&device->spare_log, NULL);
    size_t bytes = (MAX_ARGUMENTS + 1) * sizeof(Footprint) + LOG_WORDS * sizeof(uint64_t);
    if (!buffer)
        TRY(eft_allocate(device, bytes, &buffer));
    log->buffer = buffer;
    return EFT_OK;
}

static void return_buffer(Log *log) {
    Device *device = log->kernel->device;
    eft_free(device, atomic_exchange(&device->spare_log, log->buffer));
    log->buffer = NULL;
}

eft_status start_log(Log *log) {
    TRY(take_buffer(log));
    head_on_host(log)[LOG_FAULTING_PROGRAM] = NO_PROGRAM;
    size_t bytes = (log->table_words + LOG_FAULTS) * sizeof(uint64_t);
    eft_status status = upload(log->kernel->device, log->launch->stream, log->buffer, log->footprints, bytes);
    if (status != EFT_OK)
        return_buffer(log);
    return status;
}

static Argument words_at(const uint64_t *words, size_t count) {
    return (Argument){.bits = (uintptr_t)words,
                      .storage_start = (uintptr_t)words,
                      .storage_end = (uintptr_t)(words + count)};
}

void list_log_arguments(const Log *log, Argument hidden[LOG_ARGUMENTS]) {
    hidden[0] = words_at(head_on_device(log), LOG_WORDS);
    hidden[1] = words_at(log->buffer, log->table_words);
}

/* On EFT_OK the caller frees *words. */
static eft_status read_words(const Log *log, int first, uint64_t count, uint64_t **words) {
    *words = malloc(count * sizeof **words);
    if (!*words)
        return FAIL_FOR_MEMORY();
    eft_status status = download(log->kernel->device, log->launch->stream, *words,
                                 head_on_device(log) + first, count * sizeof **words);
    if (status != EFT_OK)
        free(*words);
    return status;
}

static Scene scene_of(const Log *log) {
    return (Scene){.reporter = reporter_of(log), .launch = log->launch, .footprints = log->footprints};
}

static eft_status collect_prints(Log *log, uint64_t count) {
    uint64_t *words;
    TRY(read_words(log, LOG_PRINTS, count < PRINTED_WORDS ? count : PRINTED_WORDS, &words));
    Scene scene = scene_of(log);
    log->printed = format_prints(&scene, words, count);
    free(words);
    return log->printed ? EFT_OK : FAIL_FOR_MEMORY();
}

static eft_status collect_fault(const Log *log, uint64_t program, uint64_t count) {
    uint64_t *records;
    count = count < FAULT_RING ? count : FAULT_RING;
    TRY(read_words(log, LOG_FAULTS, count * FAULT_WORDS, &records));
    const uint64_t *record = records;
    while (--count && record[RECORD_PROGRAM] != program)
        record += FAULT_WORDS;
    Scene scene = scene_of(log);
    eft_status status = report_fault(&scene, record);
    free(records);
    return status;
}

static eft_status read_log(Log *log, eft_status launched) {
    uint64_t *head = head_on_host(log);
    TRY(download(log->kernel->device, log->launch->stream, head, head_on_device(log),
                 LOG_FAULTS * sizeof *head));
    if (head[LOG_PRINTED_WORDS])
        TRY(collect_prints(log, head[LOG_PRINTED_WORDS]));
    if (head[LOG_FAULT_COUNT])
        return collect_fault(log, head[LOG_FAULTING_PROGRAM], head[LOG_FAULT_COUNT]);
    return launched;
}

/* A launch that is only queued has written nothing if it fails. Any other may have printed before its fault.
 */
eft_status finish_log(Log *log, eft_status launched) {
    bool is_unwritten = launched != EFT_OK && log->kernel->device->has_streams;
    eft_status status = is_unwritten ? launched : read_log(log, launched);
    return_buffer(log);
    return status;
}
