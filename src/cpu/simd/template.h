/* The routines that gain from wide vectors, in portable C. Each file that includes this gets its own copy, as
 * `routines`, after defining:
 *
 *     TARGET         the attribute that lets a function use the instruction set
 *     VECTOR_BYTES   the size of a vector register
 *     BLOCK_VECTORS  the width of a block of a matrix product, which should fill half of the registers
 *
 * The planner picks one copy, so this needs no ifunc support and no compiler flags for the instruction set.
 */
#include "cpu/numbers.h"
#include "cpu/program.h"

#include "cpu/simd/maps.h"

#include "cpu/simd/dot.h"

static const Routines routines = {
    .maps = maps,
    .map_count = COUNT_OF(maps),
    .copies = {copy_U8, copy_U16, copy_U32, copy_U64},
    .dots = {[F32] = dot_F32,
             [F64] = dot_F64,
             [I32] = dot_U32,
             [U32] = dot_U32,
             [I64] = dot_U64,
             [U64] = dot_U64},
    .progression_tests = {is_progression_U32, is_progression_U64},
};
