/* Linear maps of a few rows, whose time is that of reading the weight. A row is summed in the same order
 * whatever the others, so its result does not depend on them. */
#ifndef EFT_OPS_PROJECTION_H
#define EFT_OPS_PROJECTION_H

#include "ops/operator.h"

/* The inputs may be in `groups`, each a `span` long, and a span may be in `cuts`, each a `piece` long. Every
 * piece gives a part of the result. */
typedef struct {
    eft_tensor weight, x; /* (groups, outputs, span) and (groups, rows, span) */
    eft_tensor scales;
    int64_t groups, outputs, rows, span, cuts, piece;
    /* In elements: each program's share of the weight, and how much of that it calls into the cache early. */
    int64_t share, head;
    int tile_outputs, tile_rows, tile_inputs;
    int granule;       /* Pieces are multiples of it. It is the same for any number of rows. */
    int lanes;         /* That share the inputs of a tile; 0 if tensor cores take it. */
    Invocation launch; /* But for its kernel. */
} Projection;

Projection plan_projection(const Plan *plan, const eft_linear *linear, eft_tensor x);
/* With as many parts as fill the device. */
Projection plan_projection_in_parts(const Plan *plan, const eft_linear *linear, eft_tensor x, int64_t groups);

/* Gives fp32 scratch of (groups * cuts, rows, outputs). Only a projection of one part may have a bias. */
eft_tensor add_projection(Plan *plan, const Projection *projection, eft_tensor bias);

/* Scratch whose last axis is padded, so that every row is aligned. */
eft_tensor add_rows(Plan *plan, eft_dtype dtype, int64_t rows, int64_t width);

/* The dtype in which products take their activations, for a model in `dtype`. */
static inline eft_dtype activation_dtype(const Plan *plan, eft_dtype dtype) {
    return plan->generation == GENERATION_CPU ? EFT_FLOAT32 : dtype;
}

/* clang-format off */
#define PROJECTION(projection) RECORD(14),                      \
    MEMBER(weight,   TENSOR((projection)->weight)),             \
    MEMBER(x,        TENSOR((projection)->x)),                  \
    MEMBER(scales,   TENSOR((projection)->scales)),             \
    MEMBER(share,    NUMBER((projection)->share)),              \
    MEMBER(head,     NUMBER((projection)->head)),               \
    MEMBER(rows,     NUMBER((projection)->rows)),               \
    MEMBER(GROUPS,   CONSTANT((projection)->groups)),           \
    MEMBER(OUTPUTS,  CONSTANT((projection)->outputs)),          \
    MEMBER(SPAN,     CONSTANT((projection)->span)),             \
    MEMBER(PIECE,    CONSTANT((projection)->piece)),            \
    MEMBER(M,        CONSTANT((projection)->tile_outputs)),     \
    MEMBER(N,        CONSTANT((projection)->tile_rows)),        \
    MEMBER(K,        CONSTANT((projection)->tile_inputs)),      \
    MEMBER(LANES,    CONSTANT((projection)->lanes))
/* clang-format on */

#endif
