/* The planner, which turns the IR into the steps of program.h.
 *
 * Every value is a View: a buffer seen through strides that are known at plan time. Broadcasts, permutations,
 * slices and most reshapes therefore cost nothing, and arithmetic is done only along the axes where an
 * operand varies. The planner emits steps freely, each into a fresh buffer; schedule_steps then drops those
 * that nothing reads and lets buffers share the workspace. */
#ifndef EFT_CPU_PLANNER_H
#define EFT_CPU_PLANNER_H

#include "cpu/program.h"

/* A row shorter than this spends more time starting its loop than in it. */
enum { SHORT_ROW = 16 };
/* Places and strides are ints, with room to spare. */
enum { MAX_WORKSPACE_BYTES = 1 << 29 };

typedef struct {
    int bytes;
    bool is_variable; /* Written again after it has been read, as a loop's carried values are. */
    bool is_arange;
    /* The rest is found by schedule_steps. */
    bool is_invariant;
    int read_count, writer_count, writer; /* The last is the index of the first draft that writes it. */
    int first_step, last_step;
    int place;
    /* And by strips.c. */
    int run_number;
    unsigned run_uses;
    bool is_one_strip;
    int loan; /* And by loans.c. */
} Buffer;

/* Pointers are seen as u64. */
typedef struct {
    Buffer *buffer;
    int start; /* In bytes, as the strides are. */
    Type type;
    int strides[MAX_RANK];
} View;

/* A step whose places are still relative to its buffers. */
typedef struct {
    Step step;
    Buffer *buffers[MAX_OPERANDS];
    bool is_map, is_dot;
    const MapRoutine *map; /* NULL for a chain, which otherwise counts as a map. */
} Draft;
typedef VECTOR(Draft *) Drafts;

typedef struct {
    Compiler *compiler;
    const Routines *routines;
    bool is_plain;            /* Takes no shortcut. */
    const Inst *inst;         /* The one being planned. */
    View *views;              /* By value id. */
    const char *const *texts; /* The function's. */
    const Tracer *tracer;
    bool in_combiner;
    Origins access_origins; /* By Access.index. */
    Drafts drafts;
    VECTOR(Buffer *) buffers;
    View arguments, grid, program_ids; /* Filled in by run.c. */
} Planner;

static inline View view_of(const Planner *planner, const Value *value) {
    return planner->views[value->id];
}

static inline Draft *last_draft(const Planner *planner) {
    return planner->drafts.items[planner->drafts.count - 1];
}

static inline bool touches(const Draft *draft, const Buffer *buffer) {
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (draft->buffers[i] == buffer)
            return true;
    return false;
}

static inline bool is_jump(const Step *step) {
    return step->kind != STEP_COMPUTE && step->kind != STEP_EFFECT && step->kind != STEP_END;
}

/* Drafts (drafts.c). */

/* In its two innermost loops. */
int element_total(const Step *step);
/* Whether the step would still be right if its result were in the place of this buffer. */
bool may_overwrite(const Draft *draft, const Buffer *buffer);
/* By draft, whether a jump goes there. */
const bool *find_targets(Compiler *compiler, Drafts drafts);
/* Whether the operand goes through its whole buffer in order. */
bool is_sequential(const Draft *draft, int index);

/* Views (view.c). None of these emits a step. */

_Noreturn void fail_for_space(Planner *planner, Span span);
/* Row-major, in a buffer of its own. */
View new_view(Planner *planner, Type type);
View retype(View view, Dtype dtype);
View broadcast_view(View view, Type shape);
View permute_view(View view, const int *axes);
View move_axis(View view, int from, int to);
/* `count` positions along the axis, `step` apart. */
View slice_view(View view, int axis, int first, int count, int step);
/* One position, without the axis. */
View index_view(View view, int axis, int position);
/* False if no strides give the new shape. */
bool try_reshape(View *view, Type shape);
/* The shape of views[0], with extent 1 along the axes where none of the views varies. */
Type varying_shape(const View *views, int count);
/* Whether it is the same all along the axes from `first` on. */
bool is_uniform_from(View view, int first);
/* Undoes a broadcast, along the axes where `shape` has extent 1. */
View shrink_view(View view, Type shape);

/* Steps (emit.c). */

/* Without loops. A view with no buffer is an operand left out. */
Step *emit_step(Planner *planner, StepKind kind, Routine routine, const View *operands, int count);
/* With loops over the one shape of the operands. Rows are joined while they are shorter than `longest`. */
Step *emit_nest(Planner *planner, StepKind kind, Routine routine, const View *operands, int count,
                int longest);
View emit_constant(Planner *planner, Dtype dtype, uint64_t bits);
/* As if all were read before any is written. */
void emit_copies(Planner *planner, const View *to, const View *from, int count);
/* The same for values that are not used afterwards, which where possible are computed in place instead. */
void emit_moves(Planner *planner, const View *to, View *from, int count);
View copy_of(Planner *planner, View view);
/* The first of the trailing axes that together have `length` elements, or 0 if all together have fewer. */
int first_row_axis(Type type, int length);
/* The view, copied if need be so that it is dense from axis `first` on. */
View dense_from(Planner *planner, View view, int first);
View reshape_view(Planner *planner, View view, Type shape);

/* Element-wise ops (arithmetic.c). Scalars among the operands are broadcast. */

View emit_arithmetic(Planner *planner, Op op, unsigned flags, const View *operands, int count);
View emit_binary(Planner *planner, Op op, View a, View b);
View emit_select(Planner *planner, View condition, View yes, View no);
View emit_cast(Planner *planner, View view, Dtype dtype, unsigned flags);
View emit_offset(Planner *planner, View pointers, View offsets, int scale);
/* The type that arithmetic on a dtype is done in. */
Dtype working_dtype(Dtype dtype);

/* The rest. */

/* The function, or a copy without the columns that a constant mask leaves out (trim.c). */
Function *with_trimmed_tiles(Function *function);
/* Plans all but the yield, and returns the views of what is yielded (plan.c). */
View *plan_block(Planner *planner, const Block *block, const View *parameters);
View *views_of(Planner *planner, Values values);
void bind_views(Planner *planner, Values values, const View *views);
/* Returns what was read; a store reads nothing (address.c). */
View plan_access(Planner *planner, const Inst *inst);
/* LT or LE. */
View plan_comparison(Planner *planner, const Inst *inst);
/* control.c */
void plan_for(Planner *planner, const Inst *inst);
void plan_while(Planner *planner, const Inst *inst);
void plan_if(Planner *planner, const Inst *inst);
/* combine.c */
void plan_reduce(Planner *planner, const Inst *inst);
void plan_scan(Planner *planner, const Inst *inst);
typedef enum { IN_BODY, IN_PROLOGUE, DROPPED } Fate;
/* Needs the buffers' counts of reads and writers. Drops the steps that become part of others (chains.c). */
void link_chains(const Planner *planner, Fate *fates);
/* Steps `first` to `end`, less one, which take turns on each strip of their tiles (strips.c). */
typedef struct {
    int first, end, strip_count;
} StripRun;
typedef VECTOR(StripRun) StripRuns;
/* May reorder the steps between two jumps. */
StripRuns find_strip_runs(Compiler *compiler, Drafts drafts, int entry);
/* Needs the buffers' lifetimes, and keeps them right. */
void cut_run(Drafts drafts, StripRun run);
/* If it may gain, puts a claim and then the step that computes its value before the store (loans.c). */
void claim_for_last_store(Planner *planner);
/* Needs the buffers' lifetimes. Returns the number of loans, NO_LOAN among them. */
int grant_loans(Compiler *compiler, Drafts drafts);
/* Places the buffers and completes the program (schedule.c). */
void schedule_steps(Planner *planner, CpuProgram *program);

#endif
