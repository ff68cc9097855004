/* The one pipeline: a request goes in, and a program comes out.
 *
 *     CompileRequest --lower_request--> Lowered --open_program, generate_program--> Program
 *
 * Lowering calls back into the host, so it runs on the thread that asked. All that follows needs no host, and
 * may run on any thread. One Lowered gives a Program for each Variation that a launch turns out to need. */
#ifndef EFT_COMPILE_COMPILE_H
#define EFT_COMPILE_COMPILE_H

#include "compile/options.h"
#include "cpu/cpu.h"
#include "front/front.h"
#include "gpu/gpu.h"
#include "opt/reports.h"
#include "safety/guards.h"

/* A GPU takes 4 KiB of parameters. */
enum { MAX_ARGUMENTS = 512 };

/* Sets the host, the kernel and the arguments of `front`, allocating in `compiler`. May fail as a stage does.
 */
typedef void SourceReader(Compiler *compiler, void *context, FrontRequest *front);

typedef struct {
    SourceReader *read_source;
    void *context;
    Target target;
    Options options;
    Environment environment;
} CompileRequest;

/* What a launch needs to know of one run-time parameter. */
typedef struct {
    Dtype dtype;
    bool is_pointer;
    bool is_written; /* The kernel may store through it. */
    int divisor;
} Slot;

/* What a kernel reports through a log that the host reads (opt/reports.h). Usually nothing. */
typedef struct {
    bool accesses, assertions, prints;
} Logging;

static inline bool needs_log(Logging logging) {
    return logging.accesses || logging.assertions || logging.prints;
}

/* A kernel as the front end made it. Nothing in it changes afterwards, so any thread may read it. */
typedef struct {
    Compiler arena;
    Target target;
    Options options;
    Environment environment;
    Function *function;
    const char *name;
    const char *ir;
    Slot *slots;
    int slot_count;
    bool waits_for_grid;   /* And so may be launched before that one has ended. */
    bool writes_elsewhere; /* Through a pointer that belongs to no argument. */
    Logging logging;
    Model model; /* What each launch must prove. The CPU has no goals, since it checks every access itself. */
    Digest key;  /* Of everything that its programs depend on, besides their variations. */
} Lowered;

/* Whether or not it fails, the caller frees `lowered->arena`. */
eft_status lower_request(const CompileRequest *request, Lowered *lowered);

/* How a program departs from the kernel as it was written. Zeroed, it is the one that most launches run. Any
 * hidden parameters follow the kernel's own, in the order of these fields. */
typedef struct {
    const Guarding *guarding; /* For goals that a launch did not prove. May be NULL. */
    bool writes_log;          /* The prints and checks of `logging`, in place of nothing. */
    int gap_levels;           /* How many levels of gaps in a view those checks follow. */
    bool is_sliced;           /* For a grid that is taller than the device's. */
    uint64_t overlapping;     /* The arguments that may share memory. */
    bool avoids_tensor_maps;
    /* By parameter: the bits of each size, which become constants, and 0 for the rest. May be NULL. */
    const uint64_t *sizes;
    int size_count;
} Variation;

bool is_same_variation(const Variation *a, const Variation *b);

/* What the host needs in order to read a program's log. */
typedef struct {
    Reporter reporter;
    bool is_probe;   /* Only the checks are left, so the kernel itself must still be run. */
    const int *uses; /* By value id. */
} LogWriter;

/* One thread at a time may work on a program. */
typedef struct {
    Compiler arena;
    const Lowered *lowered;
    Variation variation;
    Options options; /* The kernel's, unless this is a probe. */
    Digest key;
    LogWriter *log_writer; /* NULL unless the variation writes a log. */
    Function *function;
    bool is_generated;
    /* Once it is, for the CPU... */
    CpuProgram *cpu;
    const bool *is_size; /* By parameter. NULL if none is worth fixing. */
    /* ...or for a GPU. */
    GpuProgram gpu;
} Program;

/* Does only what is needed to know the program's key and its log. `lowered`, and whatever the variation
 * points to, must outlive it. Whether or not this fails, the caller frees `program->arena`. */
eft_status open_program(const Lowered *lowered, const Variation *variation, Program *program);
/* Cheap to repeat. */
eft_status generate_program(Program *program);
/* Generates a GPU's code again, for a kernel that spills; see SPILL_BUGS. It may need none of their
 * workarounds, and stay as it was. */
eft_status generate_for_spills(Program *program, bool *is_changed);
/* Leaves the function optimised, as it is for any target, and goes no further. */
eft_status optimize_program(Program *program);
/* Gives up the IR and the generated code, once a device has what it needs of them. */
void shrink_program(Program *program);

/* Writes a file about the program into the folder that EFT_DUMP names, if any. */
void dump_program(const Program *program, const char *suffix, const char *text);

/* Between the files that implement the above (instrument.c). */
void instrument(Program *program);

#endif
