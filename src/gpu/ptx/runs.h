/* Finds the runs of element-wise ops that are long mathematics, for strips.c to write. A run's ops are all
 * put off until its last. What only the first arm of a lazy select needs is put off until that select. */
#ifndef EFT_GPU_PTX_RUNS_H
#define EFT_GPU_PTX_RUNS_H

#include "gpu/schedule.h"

/* Ops on as many elements each, the last first. */
typedef VECTOR(const Inst *) Run;

typedef struct {
    bool is_put_off;
    Run run; /* If it ends one: all of that but the arms. */
    Run arm; /* If it is a lazy select. */
} PlaceInRun;

bool is_lazy_select(const Inst *inst);
/* Directly in the block. */
bool has_long_mathematics(const Block *block);
/* By value id. */
const PlaceInRun *find_runs(Schedule *schedule);

#endif
