/* Software pipelining: a loop's loads are started some iterations before their results are used.
 *
 * pipeline.c chooses the loops, their loads and a route for them. run_ahead.c computes the operands that a
 * load will have in a later iteration. rings.c rewrites a loop whose loads go through shared memory, and
 * unroll.c one whose trips are gathered into longer ones. In a flattened loop, a ring runs on from tile to
 * tile behind a cursor (cursor.c), and tensor_stores.c lets stores finish late. */
#ifndef EFT_GPU_PIPELINE_H
#define EFT_GPU_PIPELINE_H

#include "gpu/schedule.h"

typedef enum { BY_TMA, BY_ASYNC_COPY, BY_REGISTERS, BY_UNROLLING } Route;

/* A smaller tile of pointers is not worth TMA's time to start. */
enum { TMA_BYTES = 8192 };

typedef struct {
    const Schedule *schedule;
    bool has_dot, has_obstacle, may_trap, waits_for_grid;
    uint64_t written; /* Arguments. */
} Survey;

void add_to_survey(Inst *inst, void *survey);
Survey survey_block(const Schedule *schedule, Block *block);

/* One loop, and those of its loads that take one route. */
typedef struct Pipeline {
    Schedule *schedule;
    Function *function;
    Inst *loop;
    int stages; /* 0 if the loop wants no ring. */
    Route route;
    bool may_trap;    /* An assertion in the loop may be all that keeps a load in bounds. */
    uint64_t written; /* The arguments that the loop stores through... */
    uint64_t changed; /* ...and those that may have been written by the time that it starts. */
    VECTOR(Inst *) loads;
    int rider_count; /* The last so many are too small for TMA, and the warp that drives it copies them. */
    /* The flattened loop around it, if the loads of one trip of that start in the trip before. Only what can
     * run ahead there too is then early. */
    const struct Pipeline *nest;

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
Values initial_values(const Pipeline *pipeline);
/* Computes the iteration `ahead` steps after `index`, given the early values that it is carried. Leaves in
 * `carried` those for the iteration after it. */
Iteration run_ahead(const Pipeline *pipeline, Builder *builder, Value *index, int ahead, Values carried);
/* For a builder before the loop. */
Iteration first_trip(const Pipeline *nest, Builder *builder);
/* The one after `trip`, or if that is NULL, after the one that the builder is in. */
Iteration next_trip(const Pipeline *nest, Builder *builder, const ValueMap *trip);
/* Completes a map that has the loop's parameters. */
void copy_early_insts(const Pipeline *pipeline, Builder *builder, Iteration *iteration);
/* Whether the loop gets `ahead` steps past `index`. */
Value *iteration_exists(Builder *builder, const Inst *loop, Value *index, int ahead);
/* A load's mask in that iteration, and false if there is none such. */
Value *mask_in(const Iteration *iteration, Builder *builder, const Inst *load);

/* A cursor is the values that name an iteration of a pipeline with a nest (cursor.c). */
Values first_cursor(const Pipeline *pipeline, Builder *builder);
Iteration read_cursor(const Pipeline *pipeline, Builder *builder, Values cursor);
Values advance_cursor(const Pipeline *pipeline, Builder *builder, Values cursor, const Iteration *read);

/* Such as finds a tile's place (tile_places.c). */
bool is_scalar_division(const Inst *inst);

/* Loops that stream (unroll.c). */

typedef struct {
    int64_t start, stop, step;
} Bounds;

/* Whether it counts up between constants, and a trip is plain and short. `loop` may be any instruction. */
bool can_copy_trips(const Schedule *schedule, const Inst *loop, Bounds *bounds);
Value *build_index(Builder *builder, const Inst *loop, int64_t number);
/* `map` has the trip's index, and any of its loads that are already made. `carried` has the values that it
 * starts with, and is left with those that it yields. */
void copy_trip(const Inst *loop, Builder *builder, ValueMap *map, Value **carried);
/* Returns whether it was worth it. */
bool unroll_loop(const Pipeline *pipeline);

/* The arguments that the chosen loads go through. */
uint64_t loaded_arguments(const Pipeline *pipeline);
void rewrite_with_ring(Pipeline *pipeline);
Value *build_number(Builder *builder, int number);
Value *build_buffer(Builder *builder, Type type, int slots);
Value *build_slot(Builder *builder, Value *buffer, Value *index);

/* The stores of one loop that go by TMA. They are chosen before its loads are moved, and rewritten after. */
typedef struct {
    Inst *loop;
    VECTOR(Inst *) stores;
} TensorStores;

/* `loop` may be any instruction. */
TensorStores choose_tensor_stores(Schedule *schedule, Inst *loop);
void rewrite_tensor_stores(Schedule *schedule, const TensorStores *chosen);

#endif
