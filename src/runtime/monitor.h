/* Launches that the host watches: those of a kernel that prints, whose assertions count, or that was compiled
 * under the checker.
 *
 * Such a kernel is built as usual, without any of that, and also keeps its IR as the front end made it. From
 * that comes a companion that writes to a log (opt/reports.h). The companion is either a probe, which runs
 * first, or the whole kernel, which runs in its place. */
#ifndef EFT_RUNTIME_MONITOR_H
#define EFT_RUNTIME_MONITOR_H

#include "opt/reports.h"
#include "runtime/kernel.h"

#include <stdatomic.h>
#include <stdio.h>

/* In the kernel's arena. */
struct Monitor {
    const Function *function;
    bool checks_accesses, checks_assertions, prints;
    Kernel *companions[MAX_GAP_LEVELS + 1]; /* Made when first needed. */
    atomic_uint warnings;                   /* Those that have been given. */
};

enum { REMEMBERED_LAUNCHES = 256 };

/* In the companion's arena. */
struct Companion {
    Reporter reporter;
    bool is_probe;
    const int *uses;                              /* By value id. */
    _Atomic uint64_t passed[REMEMBERED_LAUNCHES]; /* Hashes of the launches that a probe found no fault in. */
};

/* How an argument's elements lie around its address. */
typedef struct {
    int element_bytes; /* 0 if only its storage is known, or not even that. */
    int rank;
    int64_t shape[MAX_RANK], strides[MAX_RANK]; /* In elements. */
} Geometry;

/* What a launch has to say, even if it fails. Each is NULL or for the caller to free. */
typedef struct {
    char *printed, *warning;
} Transcript;

/* Returns when the kernel is done, unless a probe vouches for it. `geometries` is NULL, or one for each
 * argument. launch_kernel calls this with none, and writes the transcript to stdout and stderr. */
eft_status launch_monitored(Kernel *kernel, CudaStream stream, const CpuLaunch *launch,
                            const Geometry *geometries, Transcript *transcript);

/* Between the files that implement the above. */

/* NULL for a kernel that needs none. Leaves in its function only the assertions that count, and no prints. */
Monitor *open_monitor(Kernel *kernel);
/* Sets the function, the options and the `companion` of a new kernel. */
void instrument(Kernel *kernel, const Monitor *monitor, int gap_levels);
eft_status load_companion(Kernel *parent, int gap_levels, Kernel **companion);
eft_status launch_unmonitored(Kernel *kernel, CudaStream stream, const CpuLaunch *launch);

/* Returns how many levels of gaps it has (footprint.c). */
int find_footprint(const CpuArgument *argument, const Geometry *geometry, Footprint *footprint);
/* For a pointer of unknown extent. */
extern const Footprint all_memory;

/* A launch that has a log to read (transcript.c). */
typedef struct {
    const Reporter *reporter;
    const CpuLaunch *launch;
    const Geometry *geometries;
    const Footprint *footprints;
} Scene;
/* Always fails, with a message for the fault that `record` tells of. */
eft_status report_fault(const Scene *scene, const uint64_t *record);
/* NULL if there is no memory. `count` is the log's LOG_PRINTED_WORDS. */
char *format_prints(const Scene *scene, const uint64_t *words, uint64_t count);

#endif
