/* The host's side of the log that a kernel writes if it prints, if its assertions count, or under the
 * checker. opt/reports.h describes the log itself. */
#ifndef EFT_LAUNCH_LOG_H
#define EFT_LAUNCH_LOG_H

#include "launch/kernel.h"

/* Of one launch. */
typedef struct {
    Kernel *kernel;
    const Launch *launch;
    Variant *writer; /* The whole kernel with its reports, or a probe. */
    /* A row for each argument and one more. The head of the log follows them, as it does on the device. */
    Footprint *footprints;
    size_t table_words;
    uint64_t *buffer; /* On the device, between start_log and finish_log. */
    char *printed;
} Log;

/* Measures the arguments, and finds the variant that writes the log for them. */
eft_status open_log(Log *log, Kernel *kernel, const Launch *launch);
/* Passes on what was printed. Also after a failed open. */
void close_log(Log *log);

static inline bool is_probe(const Log *log) {
    return log->writer->program.log_writer->is_probe;
}
/* Whether a probe has found no fault in a launch of the same sizes. */
bool has_passed_probe(const Log *log);
void note_passed_probe(const Log *log);
/* Nobody would read the log of a launch that is replayed. */
void warn_of_capture(const Log *log);

/* Readies the log on the device. */
eft_status start_log(Log *log);
enum { LOG_ARGUMENTS = 2 };
void list_log_arguments(const Log *log, Argument hidden[LOG_ARGUMENTS]);
/* Waits for the launch, whose status is given, and fails with the first fault that it logged. */
eft_status finish_log(Log *log, eft_status launched);

/* Returns how many levels of gaps it has (footprint.c). */
int find_footprint(const Argument *argument, const Geometry *geometry, Footprint *footprint);
/* For a pointer of unknown extent. */
extern const Footprint all_memory;

/* A launch whose log is to be put into words (transcript.c). */
typedef struct {
    const Reporter *reporter;
    const Launch *launch;
    const Footprint *footprints;
} Scene;
/* Always fails, with a message for the fault that `record` tells of. */
eft_status report_fault(const Scene *scene, const uint64_t *record);
/* NULL if there is no memory. `count` is the log's LOG_PRINTED_WORDS. */
char *format_prints(const Scene *scene, const uint64_t *words, uint64_t count);

#endif
