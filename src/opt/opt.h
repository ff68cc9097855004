/* Passes that know no target. Each leaves the IR well formed, with every operand refreshed. */
#ifndef EFT_OPT_OPT_H
#define EFT_OPT_OPT_H

#include "ir/ir.h"

/* All of the below, in the order that both back ends want. */
void optimize(Function *function);
/* The same but for lower_windows, for a back end with a better way to load some of them. */
void optimize_keeping_windows(Function *function);

/* Turns each window access into a masked access through a tile of pointers. */
void lower_windows(Function *function);
/* The same for one instruction, if it is a window access. */
void lower_window(Inst *inst, void *function);
/* Lets a hint whose result is unused apply to later uses of its operand. */
void spread_hints(Function *function);
/* Folds constants, applies identities, merges equal instructions and does arithmetic before broadcasts. */
void simplify(Function *function);
/* Rewrites tiles of pointers as a scalar base plus a tile of offsets, so that a loop which moves the tile
 * as a whole carries only the scalar. */
void split_pointers(Function *function);
/* Turns `c + dot(a, b, 0)` into `dot(a, b, c)`, so that a running sum stays in the dot's accumulator. */
void fuse_accumulators(Function *function);
/* Moves pure instructions out of the loops that they do not depend on. */
void hoist_invariants(Function *function);
/* Drops what no effect depends on, among it values that loops carry and ifs yield. */
void remove_dead_code(Function *function);

/* Not part of `optimize`: computes addresses and their masks in 64 bits, for arrays too large for 32. */
void widen_addresses(Function *function);
/* Adds what a pointer would be if its offsets, shifts included, were computed in 64 bits. `twins` starts
 * zeroed, and spares later calls the work of earlier ones. */
Value *without_wrapping(Function *function, ValueMap *twins, Value *value);

/* Nor is this: compares and divides in 32 bits those i64 that fit. */
void narrow_integers(Function *function);

/* Adds these i32 parameters, by which a launch of part of a grid looks like one of the whole. */
enum { SLICE_START_1, SLICE_START_2, GRID_EXTENT_1, GRID_EXTENT_2, SLICE_PARAMETERS };
void take_slices(Function *function);

/* Makes every product of floats round before it is used. */
void forbid_fusion(Function *function);
/* Fuses 16-bit products into their sums. An assembler does so only if nothing else uses the product, and at
 * this width the rounding shows. */
void fuse_half_products(Function *function);

/* Drops prints and assertions. See opt/reports.h for the alternative. */
void remove_reports(Function *function);
void remove_prints(Function *function);
void make_assertions_fatal(Function *function);
/* Keeps those with FLAG_FATAL. */
void remove_debug_assertions(Function *function);

/* An optimised function whose extents are all powers of two: this one, or else a padded copy. */
const Function *with_padded_tiles(const Function *function);

/* Nor are these. By parameter, whether it is an integer that bounds a loop or a mask. */
const bool *find_sizes(Function *function);
/* Rewrites optimised IR for these values of those parameters, which it then ignores. */
void fix_sizes(Function *function, const bool *is_size, const uint64_t *bits);

/* The bits that an element-wise op gives for constant operands; false if it is left to run time. */
bool fold_constants(const Inst *inst, uint64_t *bits);
/* The same for these elements of its first and last operands. */
bool fold_element(const Inst *inst, uint64_t a, uint64_t b, uint64_t *bits);
/* Builds the minimum or maximum that an element-wise op spells in products of comparisons; else NULL. */
Value *recognize_integer_extremum(Builder *builder, const Inst *inst);
/* The constant that each iteration of a `for` adds to every element of a value, in bytes for pointers. */
bool find_advance(const Value *value, const Inst *loop, int64_t *advance);
/* How often a `for` runs, if its bounds are constants that count up; else INT_MAX. */
int count_trips(const Inst *loop);

typedef struct Sample Sample;
typedef struct {
    Compiler *compiler;
    Sample *samples; /* By value id. */
} Sampler;

Sampler new_sampler(const Function *function);
/* The bits of each element in the first program, where every scalar pointer counts as 0. NULL if they depend
 * on memory, on a loop or on another argument. */
const uint64_t *sample_of(Sampler *sampler, const Value *value);

#endif
