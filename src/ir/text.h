/* The IR as text, and the check that it is well formed. */
#ifndef EFT_IR_TEXT_H
#define EFT_IR_TEXT_H

#include "base/text.h"
#include "ir/ir.h"

/* Says everything that affects the generated code and nothing else: values are numbered in order of
 * appearance and spans are left out, so the disk cache can key on it. */
const char *print_function(const Function *function);
/* The same, with whatever `remark` appends to each instruction's last line. */
typedef void Remark(Text *text, const Inst *inst, void *context);
const char *print_with_remarks(const Function *function, Remark *remark, void *context);
/* Reads what print_function writes. Spans point into `source`. */
Function *parse_function(Compiler *compiler, const Source *source);
/* Fails unless every operand is in scope and every instruction obeys its type rule. */
void verify_function(const Function *function);

#endif
