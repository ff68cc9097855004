/* The words that the printer and the parser share. The IR reads like this:
 *
 *     function sum(%0: *fp32 divisor=16, %1: i32 not_negative) {
 *       %2 = constant 0 : i32
 *       ...
 *       %7 = for %2, %1, %3, %4 : fp32[64] (%5: i32, %6: fp32[64]) {
 *         ...
 *         yield %9
 *       }
 *       %10 = atomic %0, %8, %11 immediate=3 mode=max : fp32
 *       yield
 *     }
 *
 * An instruction is one line: results, op, operands, the attributes that are not zero, the results' types,
 * then its blocks. A constant is a number of its type or, in hexadecimal, its bits. The parser also takes any
 * word as a value's name, a number for any mode, and comments from '#' on. */
#ifndef EFT_IR_SYNTAX_H
#define EFT_IR_SYNTAX_H

#include "ir/ops.h"

/* Both give NULL past the last name. */
const char *mode_name(Op op, int mode);
const char *flag_name(int bit);

#endif
