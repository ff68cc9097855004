/* Which values depend on certain instructions, through arithmetic or through the choice of a branch or a
 * number of trips. */
#ifndef EFT_IR_DEPENDENCE_H
#define EFT_IR_DEPENDENCE_H

#include "ir/ir.h"

typedef bool IsSource(const Inst *inst, const void *context);

/* By value id. The results of the sources themselves count. */
const bool *find_dependents(const Function *function, IsSource *is_source, const void *context);
/* Whether one of them decides the branch or the number of trips of this `if`, `for` or `while`. */
bool is_steered(const bool *is_dependent, const Inst *control_flow);

#endif
