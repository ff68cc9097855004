/* Mamba2's chunked scans. kernels/scan.py describes the workspaces, and docs/scans.md the method.
 *
 * A scan is linear in its directions and in the columns of its state, so it is done in passes that add up:
 * one for each block of columns and each direction. Most calls are one pass. */
#ifndef EFT_OPS_SCAN_H
#define EFT_OPS_SCAN_H

#include "ops/operator.h"

/* What one program of a plain sum or copy takes: heads of dt, or rows of a tile. */
enum { SCAN_HEADS = 16, SCAN_ROWS = 16 };

typedef struct {
    int chunk, width, columns; /* Tokens, a head's channels and the state's columns in a tile. */
    int trail_columns;         /* Those of the backward pass, which may be fewer. */
    eft_dtype dtype;           /* Of the operands of products. */
    const char *precision;
    bool is_roomy;       /* Whether shared memory has room for 16-bit tiles of full size. */
    bool has_windows;    /* Whether to leave loads to TMA. */
    bool is_frugal;      /* Whether the gradients take an order of work that needs fewer registers. */
    bool fits_both_ways; /* Whether one program has room for the gradients of both directions. */
} ScanTiling;

ScanTiling choose_scan_tiling(const Plan *plan, const eft_scan_inputs *in, bool has_runs, bool is_backward);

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
    eft_tensor reverse_steps, reverse_opens;
    eft_tensor saved; /* (batch, chunks, elements); optional. The trail of states, from pass to pass. */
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
Scan view_pass(const Scan *scan, int block, bool is_reversed);
/* The same, for the pass that is so many after the first of `count`. */
Scan in_order(Scan pass, int index, int count);
Scan view_rows(const Scan *scan, int64_t first, int64_t count);
/* A pass's view of a tensor whose last axis is the state's columns. */
eft_tensor in_columns(const Scan *pass, eft_tensor tensor);

/* The elements that `saved` needs for a chunk. */
int64_t count_saved(const Scan *scan);

/* A trail's tensor is (rows, chunks, elements), and begins at the chunk `first`. */
typedef struct {
    eft_tensor states, scales;
    int64_t first;
} Trail;

/* A pass's part of `saved`. */
Trail view_saved(const Scan *pass);

/* Room for `slots` states of each of `rows` rows. */
eft_tensor add_states(const Scan *scan, int64_t slots, int64_t rows);

/* Where the passes add up their parts of `result`: in the result itself, unless a part may not fit there. */
eft_tensor add_running_sum(const Scan *scan, eft_tensor result, int passes);

/* Steps, and states at edges (scan_edges.c). */

/* The steps and runs of both directions, and if asked the scores of one block of columns. */
void prepare_block(const Scan *scan, int block, bool needs_scores);
/* Between a pass's columns of a caller's states and the dense ones that begin at `states`. They do nothing if
 * the former are absent. */
void import_final_gradients(const Scan *pass, eft_tensor tensor, eft_tensor states);
void export_final_states(const Scan *pass, eft_tensor tensor, eft_tensor states);
void export_states(const Scan *pass, eft_tensor tensor, eft_tensor states);
/* Fills the first `segments` slots with the state that enters each. `levels` has a float for each unit. */
void find_entering_states(const Scan *pass, int64_t segments, int64_t chunks_each, eft_tensor states,
                          eft_tensor levels);
/* The same for the gradient of the state that leaves each, last segment first. Slot 0 is the caller's. */
void find_leaving_gradients(const Scan *pass, eft_tensor dy, bool has_final, int64_t segments,
                            int64_t chunks_each, eft_tensor gradients, eft_tensor levels);
void find_varlen_states(const Scan *pass, eft_tensor varlen_states);

/* The work of a backward pass (scan_slabs.c). */

typedef struct {
    int64_t rows, chunks;          /* Of a slab. */
    int64_t count;                 /* Slabs along a row. */
    int64_t segments, chunks_each; /* Of a slab's row, which are walked side by side. */
    int64_t shares;                /* Programs among which a group's units are divided. */
    int stripe;                    /* The state's columns in one walk. */
} Slabs;

/* How many directions a pass takes. */
int count_ways(const Scan *scan);
/* Whether a chunk's runs may first be taken at once, as chunk_gradients describes. */
bool takes_runs_at_once(const Scan *scan);
Slabs choose_slabs(const Scan *scan);

/* Whole calls. */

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
#define SCAN(scan) RECORD(20),                                   \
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
    MEMBER(FRUGAL,    FLAG((scan)->tiling.is_frugal)),           \
    MEMBER(REVERSED,  FLAG((scan)->is_reversed))
#define TRAIL(scan, trail) RECORD(7),                                                       \
    MEMBER(data,     ADDRESS((trail).states)),                                              \
    MEMBER(scales,   ADDRESS((trail).scales)),                                              \
    MEMBER(first,    NUMBER((trail).first)),                                                \
    MEMBER(by_row,   SIZE((trail).states.strides[0])),                                      \
    MEMBER(by_chunk, SIZE((trail).states.strides[1])),                                      \
    MEMBER(by_block, SIZE(count_block_elements(scan))),                                     \
    MEMBER(COLUMNS,  CONSTANT((scan)->tiling.trail_columns))
/* clang-format on */

/* Of one block of columns in a trail, for one chunk. */
static inline int64_t count_block_elements(const Scan *scan) {
    return scan->units * scan->tiling.width * scan->tiling.trail_columns;
}

/* Left to itself, the assembler would spill a few registers to fit one more program. Hopper's tiles do not.
 */
static inline int allow_registers(const Scan *scan, int count) {
    return scan->plan->generation == GENERATION_HOPPER ? 0 : count;
}

/* Shared memory limits the walks that fit a multiprocessor, unless their tiles are the small ones of fp32. */
static inline int allow_walk_registers(const Scan *scan) {
    return allow_registers(scan, scan->tiling.dtype == EFT_FLOAT32 ? 0 : 255);
}

/* A launch of a kernel that begins with gdc_wait. */
static inline Invocation in_turn(const char *kernel, int64_t x, int64_t y, int64_t z) {
    return (Invocation){.kernel = kernel, .grid = {x, y, z}, .may_start_early = true};
}

static inline Dtype operand_dtype(const Scan *scan) {
    return dtype_of(&(eft_tensor){.dtype = scan->tiling.dtype});
}

#endif
