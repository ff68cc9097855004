/* Which argument each pointer comes from. */
#ifndef EFT_IR_ORIGINS_H
#define EFT_IR_ORIGINS_H

#include "ir/ir.h"

enum { UNKNOWN_ORIGIN = -1 };

/* By value id, the parameter that a pointer derives from, or UNKNOWN_ORIGIN. */
const int *find_origins(const Function *function);
/* By value id, a store or atomic whose address may be computed from the value, or NULL. */
const Inst *const *find_writers(const Function *function);

#endif
