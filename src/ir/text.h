/* The IR as text, and the check that it is well formed. It reads like this:
 *
 *     function sum(%0: *fp32 divisor=16, %1: i32 not_negative) {
 *       %2 = constant 0 : i32
 *       ...
 *       %7 = for %2, %1, %3, %4 : fp32[64] (%5: i32, %6: fp32[64]) {
 *         ...
 *         yield %9
 *       }
 *       %10 = atomic %0, %8, %11 kind=max ordering=acq_rel : fp32
 *       yield
 *     }
 *
 * An instruction is one line: results, op, operands, the attributes that are not zero, the results' types,
 * then its blocks. A constant is a number of its type or, in hexadecimal, its bits. The parser also takes any
 * word as a value's name, and comments from '#' on. */
#ifndef EFT_IR_TEXT_H
#define EFT_IR_TEXT_H

#include "base/text.h"
#include "ir/ir.h"
#include "ir/reader.h"

/* Says everything that affects the generated code and nothing else: values are numbered in order of
 * appearance and spans are left out, so the disk cache can key on it. */
const char *print_function(const Function *function);
/* Reads what print_function writes. Spans point into `source`. */
Function *parse_function(Compiler *compiler, const Source *source);

/* A back end may end an instruction's last line with notes of its own, each of which starts with '@'. */
typedef void NotePrinter(Text *text, const Inst *inst, void *context);
typedef void NoteParser(Reader *reader, Inst *inst, void *context);
const char *print_with_notes(const Function *function, NotePrinter *print_notes, void *context);
/* Reads from `reader` to the end of its text. `parse_note` is called just after each '@'. */
Function *parse_with_notes(Reader *reader, NoteParser *parse_note, void *context);

/* Fails unless every operand is in scope and every instruction obeys its type rule. */
void verify_function(const Function *function);

#endif
