/* Fragments, as mma and wgmma share them. */
#ifndef GPUSIM_MATRIX_H
#define GPUSIM_MATRIX_H

#include "machine.h"
#include "parser.h"

#define INT8_TYPES (SET(S8) | SET(U8))
#define FP8_TYPES (SET(E4M3) | SET(E5M2))

enum { MAX_M = 16, MAX_K = 32 };

/* A or B, indexed first by k. */
typedef double Factor[MAX_K][MAX_M];

Type register_type(Type element);
/* Deals an 8x8 matrix of 16-bit elements out to the lanes. */
void distribute(Row fragment, const uint16_t matrix[64], bool transposed);
/* Decodes a factor of `rows` x `k`; returns the input after its last register. */
const uint64_t *const *gather(Factor matrix, const uint64_t *const *in, int rows, int k, Type type);
/* The m x 8 product plus the fragment `in`, in the instruction's `type` and over its `count` values of k. */
void multiply_add(Row *results, Factor a, Factor b, const uint64_t *const *in, int m,
                  const Instruction *instruction);

#endif
