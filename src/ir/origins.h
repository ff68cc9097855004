/* Which argument each pointer comes from. */
#ifndef EFT_IR_ORIGINS_H
#define EFT_IR_ORIGINS_H

#include "ir/ir.h"

enum { UNKNOWN_ORIGIN = -1 };

/* By value id, the parameter that a pointer derives from, or UNKNOWN_ORIGIN. */
const int *find_origins(const Function *function);
/* By value id, a store or atomic whose address may be computed from the value, or NULL. */
const Inst *const *find_writers(const Function *function);

/* Whether it may store through a pointer that was loaded or made from an integer, or by inline PTX. */
bool writes_elsewhere(const Function *function);

/* Follows pointers while the kernel runs, where find_origins cannot tell beforehand. */
typedef struct {
    Function *function;
    const int *origins;
    int integer_origin;   /* What stands for the origin of a pointer that is made from an integer. */
    bool has_met_integer; /* Set when one is first traced. */
    ValueMap traced;
} Tracer;

Tracer open_tracer(Function *function, int integer_origin);
/* Adds to the function an i32 for each of the pointers, which is the index of its parameter. */
Value *trace_origin(Tracer *tracer, Value *pointers);

#endif
