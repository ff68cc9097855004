/* Mamba2's chunked scans. kernels/scan.py describes the workspaces, and docs/scans.md the method.
 *
 * A scan is linear in its directions and in the columns of its state, so it is done in passes that add up:
 * one for each direction and each block of columns. Most calls are one pass. */
#ifndef EFT_OPS_SCAN_H
#define EFT_OPS_SCAN_H

#include "ops/operator.h"

/* What one program of a plain sum or copy takes: heads of dt, or rows of a tile. */
enum { SCAN_HEADS = 16, SCAN_ROWS = 16 };

typedef struct {
    int chunk, width, columns; /* Tokens, a head's channels and the state's columns in a tile. */
    eft_dtype dtype;           /* Of the operands of products. */
    const char *precision;
    bool is_roomy;    /* Whether shared memory has room for 16-bit tiles of full size. */
    bool has_windows; /* Whether to leave loads to TMA. */
} ScanTiling;

/* What the launches of a call share. A pass, or some rows of one, is a copy whose tensors are views. */
typedef struct {
    Plan *plan;
    ScanTiling tiling;
    eft_scan_inputs in;
    int64_t batch, length, heads, head_size, groups, state_size;
    int64_t chunks, units; /* Of one row. */
    int64_t units_per_head;
    int passes;
    eft_tensor steps, scores, opens;
    /* What only a forward pass may have. */
    eft_tensor sequence_states,
        starts;       /* An initial state for each sequence: the caller's, and a dense copy. */
    eft_tensor cuts;  /* Positions where a run ends, though its sequence may go on. */
    eft_tensor slots; /* Where each row's state is, among the initial and the final ones. */

    bool is_reversed, is_first, is_last;
    int64_t first_column;
} Scan;

/* Passes (scan_passes.c). */

int count_column_blocks(const Scan *scan);
Scan view_pass(const Scan *scan, int index);
Scan view_rows(const Scan *scan, int64_t first, int64_t count);
/* A pass's view of a tensor whose last axis is the state's columns. */
eft_tensor in_columns(const Scan *pass, eft_tensor tensor);

/* Room for `slots` states of each of `rows` rows. */
eft_tensor add_states(const Scan *scan, int64_t slots, int64_t rows);

/* Where the passes add up their parts of `result`: in the result itself, unless a part may not fit there. */
eft_tensor add_running_sum(const Scan *scan, eft_tensor result);

/* Launches that both directions of differentiation need (scan_forward.c). */

void prepare_pass(const Scan *pass, bool needs_scores);
/* Between a pass's columns of a caller's states and the dense ones that begin at `states`. They do nothing if
 * the former are absent. */
void import_final_gradients(const Scan *pass, eft_tensor tensor, eft_tensor states);
void export_states(const Scan *pass, eft_tensor tensor, eft_tensor states);
/* Fills the first `segments` slots with the state that enters each. `levels` has a float for each unit. */
void find_entering_states(const Scan *pass, int64_t segments, int64_t chunks_each, eft_tensor states,
                          eft_tensor levels);

void plan_scan_forward(const Scan *scan, const eft_chunk_scan_arguments *outputs);
void plan_scan_states(const Scan *scan, eft_tensor states);
void plan_scan_backward(const Scan *scan, const eft_chunk_scan_backward_arguments *gradients);

/* A scan whose rows take their states from `slots` of the initial ones, and leave them there. A row's results
 * then do not depend on the batch. */
void add_scan_in_slots(Plan *plan, const eft_scan_inputs *in, eft_tensor slots, eft_tensor y);

/* Runs of arguments that the kernels have in common. */
#define RULE(scan) \
    TUPLE(3), NUMBER((scan)->in.dt_softplus != 0), REAL((scan)->in.dt_min), REAL((scan)->in.dt_max)
/* clang-format off */
#define SCAN(scan) RECORD(19),                                   \
    MEMBER(batch,     NUMBER((scan)->batch)),                    \
    MEMBER(length,    NUMBER((scan)->length)),                   \
    MEMBER(chunks,    NUMBER((scan)->chunks)),                   \
    MEMBER(heads,     NUMBER((scan)->heads)),                    \
    MEMBER(units,     NUMBER((scan)->units)),                    \
    MEMBER(groups,    NUMBER((scan)->groups)),                   \
    MEMBER(steps,     ADDRESS((scan)->steps)),                   \
    MEMBER(opens,     ADDRESS((scan)->opens)),                   \
    MEMBER(starts,    ADDRESS((scan)->starts)),                  \
    MEMBER(P,         CONSTANT((scan)->head_size)),              \
    MEMBER(N,         CONSTANT((scan)->state_size)),             \
    MEMBER(PER_HEAD,  CONSTANT((scan)->units_per_head)),         \
    MEMBER(WIDTH,     CONSTANT((scan)->tiling.width)),           \
    MEMBER(COLUMNS,   CONSTANT((scan)->tiling.columns)),         \
    MEMBER(CHUNK,     CONSTANT((scan)->tiling.chunk)),           \
    MEMBER(DOT,       DTYPE(operand_dtype(scan))),               \
    MEMBER(PRECISION, TEXT((scan)->tiling.precision)),           \
    MEMBER(WINDOWS,   FLAG((scan)->tiling.has_windows)),         \
    MEMBER(REVERSED,  FLAG((scan)->is_reversed))
/* clang-format on */

static inline Dtype operand_dtype(const Scan *scan) {
    return dtype_of(&(eft_tensor){.dtype = scan->tiling.dtype});
}

static inline int64_t least(int64_t a, int64_t b) {
    return a < b ? a : b;
}

#endif
