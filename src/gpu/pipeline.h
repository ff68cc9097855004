/* Software pipelining: a loop's loads are started some iterations before their results are used.
 *
 * pipeline.c chooses the loops, their loads and a route for them. run_ahead.c computes the operands that a
 * load will have in a later iteration. rings.c rewrites a loop whose loads go through shared memory, and
 * unroll.c one whose trips are gathered into longer ones. */
#ifndef EFT_GPU_PIPELINE_H
#define EFT_GPU_PIPELINE_H

#include "gpu/schedule.h"

typedef enum { BY_TMA, BY_ASYNC_COPY, BY_REGISTERS, BY_UNROLLING } Route;

/* One loop, and those of its loads that take one route. */
typedef struct {
    Schedule *schedule;
    Function *function;
    Inst *loop;
    int stages; /* 0 if the loop wants no ring. */
    Route route;
    bool may_trap;    /* An assertion in the loop may be all that keeps a load in bounds. */
    uint64_t written; /* The arguments that the loop stores through... */
    uint64_t changed; /* ...and those that may have been written by the time that it starts. */
    VECTOR(Inst *) loads;

    /* What can run ahead, because it depends on no memory but that of these loads, which find addresses. */
    VECTOR(Inst *) index_loads;
    bool *runs_ahead;     /* By value id, for values made in the loop. */
    VECTOR(Inst *) early; /* In order. */
    VECTOR(Channel) carried;
} Pipeline;

/* An iteration that is yet to come. */
typedef struct {
    ValueMap map;  /* From the loop's early values to theirs in that iteration. */
    Value *exists; /* Whether the loop gets that far. */
} Iteration;

/* By value id: whether the address of one of the loop's loads is computed from it. */
const bool *find_address_parts(const Pipeline *pipeline);
void find_early(Pipeline *pipeline);
bool is_early(const Pipeline *pipeline, const Value *value);
bool has_early_operands(const Pipeline *pipeline, const Inst *inst);
/* Beside `pipeline->carried`. */
Value **initial_values(const Pipeline *pipeline);
/* Computes the iteration `ahead` steps after `index`, given the early values that it is carried. Leaves in
 * `carried` those for the iteration after it. */
Iteration run_ahead(const Pipeline *pipeline, Builder *builder, Value *index, int ahead, Value **carried);
/* A load's mask in that iteration, and false if there is none such. */
Value *mask_in(const Iteration *iteration, Builder *builder, const Inst *load);

/* Returns whether it was worth it. */
bool unroll_loop(const Pipeline *pipeline);

/* The arguments that the chosen loads go through. */
uint64_t loaded_arguments(const Pipeline *pipeline);
/* The index of the tensor map that can load this, or -1. */
int find_tensor_map(Schedule *schedule, const Inst *load);
void rewrite_with_ring(Pipeline *pipeline);

#endif
