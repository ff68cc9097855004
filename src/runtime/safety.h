/* Keeps a GPU launch inside its tensors, and its kernel's assumptions true.
 *
 * Before each launch the host decides the goals of the kernel's model (safety/model.h). If all are proved,
 * the kernel runs as it was compiled. If a store or an assertion is refuted, nothing runs. Otherwise a
 * variant runs, with guards for just those goals that need them. None of this waits for the GPU, so it holds
 * in a CUDA graph. */
#ifndef EFT_RUNTIME_SAFETY_H
#define EFT_RUNTIME_SAFETY_H

#include "runtime/alarms.h"
#include "runtime/kernel.h"
#include "safety/guards.h"
#include "safety/prover.h"

typedef struct Guarded {
    struct Guarded *next; /* An older one, whose guards this one all has. */
    Guarding guarding;
    int *pointers, pointer_count; /* The parameters whose storage it is told. */
    Alarms *alarms;               /* NULL if it has none. */
    Kernel *kernel;
} Guarded;

enum { REMEMBERED_DECISIONS = 64 };

/* Which kernel serves the launches that have these sizes. */
typedef struct {
    Guarded *guarded; /* NULL for the kernel itself. */
    uint64_t sizes[];
} Decision;

struct Safety {
    Model model;
    pthread_mutex_t lock; /* For all that follows. */
    Guarded *variants;
    bool *is_hard; /* By goal: it has had a guard, so no long search for a proof is worth making. */
    Decision *decisions[REMEMBERED_DECISIONS];
    _Atomic(Guarded *) foreseen; /* See foresee_launch. */
};

/* Gives a kernel that is being lowered its `safety`. */
void plan_safety(Kernel *kernel);
void free_safety(Safety *safety);

eft_status launch_safely(Kernel *kernel, CudaStream stream, const CpuLaunch *launch);

/* For a tuner, which builds many kernels before it launches any. The second gives the variant that the launch
 * shown to the first would run, so that no other is built in vain. */
void foresee_launch(Kernel *kernel, const CpuLaunch *launch);
Kernel *foreseen_variant(Kernel *kernel);
/* Whether every store through this parameter is proved to stay in the storage that the launch gives it. */
bool proves_stores(const Kernel *kernel, const CpuLaunch *launch, int parameter);

/* Putting a goal into words (safety_messages.c). Each text is for the caller to free; NULL if there is no
 * memory. */

/* Where and how a launch breaks a goal. */
typedef struct {
    const Verdict *verdict;
    const Range *storages;
} Evidence;

/* `evidence` is NULL if only the device will know. */
char *describe_breach(const Model *model, const Goal *goal, const Evidence *evidence);
/* Equal for the loads of one line and argument, in every specialisation of a function. */
uint64_t topic_of(const Kernel *kernel, const Goal *goal);

#endif
