/* The routines that gain from wide vectors, in portable C. Each file that includes this gets its own copy, as
 * `routines`, after defining:
 *
 *     TARGET         the attribute that lets a function use the instruction set
 *     VECTOR_BYTES   the size of a vector register
 *     BLOCK_VECTORS  the width of a block of a matrix product: an eighth of the registers
 *     HAS_F16C       if the instruction set converts fp16 as x86 does
 *
 * The planner picks one copy, so this needs no ifunc support and no compiler flags for the instruction set.
 */
#include "base/bits.h"
#include "cpu/numbers.h"
#include "cpu/program.h"

#define UNROLLED _Pragma("GCC unroll 8")
#define LONG_UNROLLED _Pragma("GCC unroll 16")

/* Promises that no trip of a loop writes what another reads. Unlike `restrict`, it allows work in place. */
#ifdef __clang__
#pragma clang diagnostic ignored "-Wpass-failed"
#define INDEPENDENT _Pragma("clang loop vectorize(assume_safety)")
#define PARTLY_UNROLLED
#else
#define INDEPENDENT _Pragma("GCC ivdep")
#define PARTLY_UNROLLED _Pragma("GCC unroll 4")
#endif

/* Places were often written just now, one by one. A vector load of several could not be served from those
 * stores, and would wait for them and for every cache miss before them. */
INLINE Place read_place(const Place *places, int index) {
    return ((const volatile Place *)places)[index];
}

#include "cpu/simd/maps.h"

#include "cpu/simd/chains.h"
#include "cpu/simd/copies.h"
#include "cpu/simd/extrema.h"

#include "cpu/simd/dot.h"
#include "cpu/simd/sums.h"

static const Routines routines = {
    .maps = maps,
    .map_count = COUNT_OF(maps),
    .chain = run_chain,
    .copies = {copy_1, copy_2, copy_4, copy_8},
    .dots = {[F32] = dot_F32,
             [F64] = dot_F64,
             [I32] = dot_U32,
             [U32] = dot_U32,
             [I64] = dot_U64,
             [U64] = dot_U64},
    .folds = {[OP_ADD] = fold_ADD, [OP_MIN] = fold_MIN, [OP_MAX] = fold_MAX},
    .inner_products = {[F32] = inner_product_F32,
                       [F16] = inner_product_F16,
                       [BF16] = inner_product_BF16,
                       [I8] = inner_product_I8},
    .squared_deviations = sum_squared_deviations,
    .progression_tests = {is_progression_U32, is_progression_U64},
};
