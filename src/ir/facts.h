/* What is known of a value from how it was made: how it varies over its tile, and what divides it.
 *
 * Extents are powers of two, so an element's row-major index is a string of bits. For each bit the
 * analysis may know a step: setting that bit adds that much to the element. In
 *
 *     base + rows[:, None] * stride + tl.arange(0, 4)[None, :]      with fp32 elements and 2 rows
 *
 * bits 0 and 1 have steps of 4 and 8 bytes, and bit 2 has none. Contiguity is a doubling run of steps and
 * constancy is a step of zero, along any axis, and both survive any reshape or transposition.
 *
 * Integers wrap, and their steps hold modulo their width. So `x % n` and `x / n` keep steps only if x is not
 * negative, and a widened x keeps only those that cannot cross the end of its type. No analysis can show
 * either of a program's number times a stride. The launch can, and says so by the flags in ASSUMPTIONS. */
#ifndef EFT_IR_FACTS_H
#define EFT_IR_FACTS_H

#include "ir/ir.h"

typedef struct Facts {
    uint32_t known;                /* The index bits that have a step. */
    uint64_t steps[MAX_TILE_BITS]; /* In bytes, for pointers. */
    int alignment;                 /* Trailing zeros of every element whose known index bits are clear. */
    bool not_negative;
    uint64_t arguments; /* For pointers: a bit for each argument that they may come from. */
    /* What would hold if nothing wrapped, not even at the divisor of a remainder. It may guide a choice among
     * right answers, and nothing else. */
    const struct Facts *likely;
} Facts;

/* By value id. Values made afterwards have no entry. */
const Facts *find_facts(const Function *function);

/* The index bits that the value does not depend on. */
uint32_t constant_bits(const Facts *facts);
/* The index bit that moves the value by `step`, or 0. */
uint32_t bit_with_step(const Facts *facts, uint64_t step);
/* Trailing zeros of every element whose index has none of these bits set. */
int alignment_without(const Facts *facts, uint32_t bits);
/* The index bits along which an integer stays within one aligned block of numbers, and so cannot wrap. */
uint32_t aligned_bits(const Facts *facts);
/* Whether the dividend of a DIV or REM is sure not to be negative. `facts` are all the function's. */
bool divides_magnitudes(const Facts *facts, const Inst *division);
/* The bytes that a tile's pointers span, if they are sure to name different elements; else 0. */
uint64_t reach_if_apart(const Facts *facts, Type type);

/* For a view or a split: the index of the operand's element that gives the result's element `index`.
 * It is linear over the bits, but for the half that a split picks, which is left out. */
uint32_t source_index(const Inst *view, uint32_t index);

#endif
