/* A model of a GPU kernel, small enough for the host to reason about before every launch.
 *
 * It keeps the integer arithmetic that follows from the grid and the scalar arguments, as formulas. These
 * know nothing of tiles, programs or loops. A formula is one number, and variables say which: so
 *
 *     i = tl.program_id(0) * 128 + tl.arange(0, 128)
 *     tl.load(x + i, i < n)
 *
 * becomes the goal that `x + 4 * (128 * p + e)` is inside x's storage wherever `128 * p + e < n`, for every
 * program p and element e. Other goals are the kernel's assertions, and what its fastest code assumes about
 * wrapping. prover.h tries them on a launch's arguments, and guards.h rewrites the kernel for those that
 * fail. */
#ifndef EFT_SAFETY_MODEL_H
#define EFT_SAFETY_MODEL_H

#include "ir/ir.h"

typedef enum {
    FORMULA_CONSTANT, /* `number`. */
    FORMULA_ARGUMENT, /* The integer parameter `number`. */
    FORMULA_GRID,     /* Its extent along axis `number`. */
    FORMULA_VARIABLE, /* (count): any of 0 to count - 1. A program's id, or the number of a loop's trip. */
    FORMULA_POSITION, /* The same, for an element's place along an axis of its tile. */
    FORMULA_TRIPS,    /* (start, stop, step): the length of that range. */
    FORMULA_OP,       /* The IR's `op`. An offset's elements take `number` bytes. */
    FORMULA_UNKNOWN,  /* Anything that its dtype holds. */
} FormulaKind;

enum { MAX_FORMULA_OPERANDS = 3 };

typedef struct {
    FormulaKind kind;
    Op op;
    Dtype dtype;
    int operand_count;
    int operands[MAX_FORMULA_OPERANDS]; /* Earlier formulas. */
    int64_t number;
} Formula;

/* A pointer is an i64. Where a tensor lies does not matter, so each is given an address of its own. */
static inline int64_t model_address(int parameter) {
    return (int64_t)(parameter + 1) << 48;
}

typedef enum {
    GOAL_LOAD,         /* The subject is an address, inside the storage of one of the origins. */
    GOAL_STORE,        /* The same, for a store or an atomic. */
    GOAL_ASSERTION,    /* It is true. */
    GOAL_NO_WRAP,      /* For FLAG_NO_WRAP: its elements are less than 2^31 apart. */
    GOAL_NOT_NEGATIVE, /* For FLAG_NOT_NEGATIVE. */
} GoalKind;

typedef VECTOR(int) Indices;

typedef struct {
    GoalKind kind;
    int subject;
    int condition; /* The goal need hold only where this formula is true. */
    /* The rest describes an access or an assertion. */
    int site; /* Its place among those that find_sites gives. */
    Span span;
    Op op;
    int element_bytes;
    Indices origins;  /* The parameters that the pointer may come from. */
    const char *text; /* Of an assertion. */
    bool is_loaded;   /* An assertion about what is in memory, which few launches can prove. */
} Goal;

static inline bool is_assumption(const Goal *goal) {
    return goal->kind == GOAL_NO_WRAP || goal->kind == GOAL_NOT_NEGATIVE;
}

typedef struct {
    VECTOR(Formula) formulas;
    VECTOR(Goal) goals;
    Indices numbers, pointers; /* The parameters that any goal depends on. */
    bool *is_scattered_to;     /* By parameter: a store through it has an address from memory, and no goal. */
    const char **names;        /* By parameter, for those pointers. */
} Model;

/* Fills in a zeroed model, in the function's own arena, and sets the function's ASSUMPTIONS. The function
 * must have no dead code. `compiler` holds only what is needed on the way. */
void make_model(Compiler *compiler, Function *kept, bool trusts_accesses, Model *model);

/* The accesses and assertions, in order. */
typedef VECTOR(Inst *) Sites;
Sites find_sites(const Function *function);

#endif
