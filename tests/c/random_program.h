/* Random index arithmetic of the kind that kernels do, with loops and branches, for checking passes and
 * analyses against execution. */
#ifndef EFT_TESTS_RANDOM_PROGRAM_H
#define EFT_TESTS_RANDOM_PROGRAM_H

#include "kernel.h"

enum { RANDOM_TILE_LENGTH = 64, RANDOM_OUTPUT_COUNT = 8 };

/* f(out: *i64, base: *fp32 divisor=16, size: i32 divisor=16 not_negative, shift: i32). It never reads through
 * `base`, and stores RANDOM_OUTPUT_COUNT tiles to `out`. */
Function *random_program(Test *test);
/* Makes up arguments that keep those promises. */
CpuLaunch random_launch(Test *test, Argument out);

/* Stores the elements of a number or pointer, as i64, from `to` on. */
void build_dump(Builder *builder, Value *to, Value *value);

#endif
