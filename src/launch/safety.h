/* Keeps a GPU launch inside its tensors, and its kernel's assumptions true.
 *
 * Before each launch the host decides the goals of the kernel's model (safety/model.h). If all are proved,
 * the kernel runs as it was compiled. If a store or an assertion is refuted, nothing runs. Otherwise a
 * variant runs, with guards for just those goals that need them. None of this waits for the GPU, so it holds
 * in a CUDA graph. */
#ifndef EFT_LAUNCH_SAFETY_H
#define EFT_LAUNCH_SAFETY_H

#include "device/alarms.h"
#include "launch/kernel.h"
#include "safety/prover.h"

struct GuardSet {
    GuardSet *next; /* An older one, whose guards this one all has. */
    Guarding guarding;
    int *pointers; /* The parameters whose storage the code is told. */
    int pointer_count;
    Alarms *alarms; /* NULL if it has none. */
};

eft_status open_safety(Kernel *kernel);
void close_safety(Kernel *kernel);

typedef struct {
    /* What is asked. */
    bool is_foresight;      /* Nothing is launched, so nothing is to be warned of or learnt. */
    bool leaves_assertions; /* A log will report them, after what the kernel printed. */
    /* The answer. */
    GuardSet *guards; /* NULL if the launch needs none. */
    char *warning;    /* NULL, or for the caller to give and free, whatever the status. */
} Ruling;

/* Fails if the launch must not run. */
eft_status judge_launch(Kernel *kernel, const Launch *launch, Ruling *ruling);
/* The guards that a launch will need whatever its arguments. NULL if there are none, or if it is too late:
 * a launch has chosen some. */
GuardSet *foresee_guards(Kernel *kernel);
/* Whether every store through this parameter is proved to stay in the storage that the launch gives it. */
bool proves_stores(Kernel *kernel, const Launch *launch, int parameter);

/* What guarded code is told of a pointer's storage. */
enum { STORAGE_ARGUMENTS = 2 };
void list_storage_arguments(const Argument *pointer, Argument hidden[STORAGE_ARGUMENTS]);

/* The guard sets of a kernel, under its safety's lock (guard_sets.c). */

/* One that has at least these guards, and suits the alignment of these arguments. */
eft_status find_guard_set(Kernel *kernel, const uint8_t *guards, const Argument *arguments, GuardSet **found);
bool is_aligned_for(const GuardSet *set, const Argument *arguments);

/* Putting a goal into words (safety_messages.c). */

/* Where and how a launch breaks a goal. */
typedef struct {
    const Verdict *verdict;
    const Range *storages;
} Evidence;

/* For the caller to free; NULL if there is no memory. `evidence` is NULL if only the device will know. */
char *describe_breach(const Model *model, const Goal *goal, const Evidence *evidence);
/* Equal for the loads of one line and argument, in every specialisation of a function. */
uint64_t topic_of(const Kernel *kernel, const Goal *goal);

#endif
