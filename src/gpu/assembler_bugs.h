/* What NVIDIA's assemblers are known to get wrong. The back end asks `works_around` where it would otherwise
 * write the PTX that sets a bug off, and `eft doctor` runs a canary for each (doctor/canaries.c). */
#ifndef EFT_GPU_ASSEMBLER_BUGS_H
#define EFT_GPU_ASSEMBLER_BUGS_H

#include <stdbool.h>

typedef enum {
    BUG_STALE_DESCRIPTOR,
    BUG_DROPPED_ABS,
    BUG_DROPPED_NEGATION,
    BUG_REUSED_OPERAND,
    BUG_POSITIVE_ABS,
    BUG_HALF_ATOMIC,
    BUG_STALE_RECOMPUTATION,
    BUG_UNRESTORED_ELEMENT,
    BUG_COUNT
} AssemblerBug;

/* A release is a CUDA version as the driver gives it: 12040 for 12.4. */
enum { UNKNOWN_RELEASE = 0 };

typedef struct {
    const char *name;
    /* The range takes in every release that lies between a faulty one and one that is known to be right. */
    int first_release, last_release;
    int first_capability, last_capability; /* Of the GPU, whichever target the PTX is for. */
    bool outlives_fix; /* The workaround costs nothing, so later releases are not trusted to do without it. */
    const char *effect, *workaround, *source;
} BugInfo;

extern const BugInfo assembler_bugs[BUG_COUNT];

/* Bit i stands for bug i. */
typedef unsigned BugSet;
enum {
    ALL_BUGS = (1 << BUG_COUNT) - 1,
    /* These strike only a kernel that spills, which is then assembled again with their workarounds. */
    SPILL_BUGS = 1 << BUG_STALE_RECOMPUTATION | 1 << BUG_UNRESTORED_ELEMENT,
};

/* The bugs to work around when this release assembles for this GPU. An unknown release may have any. */
BugSet choose_workarounds(int release, int capability);

#endif
