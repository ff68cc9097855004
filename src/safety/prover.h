/* Decides a model's goals for one launch.
 *
 * Most are proved by one evaluation of the formulas, and the masks read as linear constraints. For the rest,
 * the ranges of the variables are halved until each part is proved or one element is left that breaks the
 * goal. So both answers are certain, and what takes too long to answer is left open. */
#ifndef EFT_SAFETY_PROVER_H
#define EFT_SAFETY_PROVER_H

#include "safety/ranges.h"

typedef enum { VERDICT_PROVED, VERDICT_REFUTED, VERDICT_OPEN } VerdictKind;

typedef struct {
    VerdictKind kind;
    /* If it is refuted: by which program, and the value of the subject there. */
    uint32_t program[3];
    int64_t subject;
} Verdict;

typedef struct {
    const uint64_t *arguments; /* By parameter: its bits. Only the model's numbers are read. */
    /* By parameter: the bytes of its storage, counted from its address, or ANY_NUMBER if they are not known.
     * Only the model's pointers are read. */
    const Range *storages;
    const uint32_t *grid;
    const bool *is_hard; /* By goal: no halving is to be spent on it. */
} Problem;

/* Gives a verdict for each goal. False if there is no memory. */
bool prove_goals(const Model *model, const Problem *problem, Verdict *verdicts);

#endif
