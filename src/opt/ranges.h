/* The least and greatest that an i32 or i64 can be, as far as constants tell. */
#ifndef EFT_OPT_RANGES_H
#define EFT_OPT_RANGES_H

#include "ir/ir.h"

/* Both ends are within i32, so nothing wrapped on the way and no product of two ends can. */
typedef struct {
    bool is_known;
    int64_t low, high;
} ConstantRange;

/* By value id. It starts zeroed, and a walk in program order fills it in. */
typedef VECTOR(ConstantRange) ConstantRanges;

void note_range(Compiler *compiler, ConstantRanges *ranges, const Inst *inst);
void copy_range(Compiler *compiler, ConstantRanges *ranges, const Value *from, const Value *to);
ConstantRange constant_range(const ConstantRanges *ranges, const Value *value);
/* As fold_constants, for a comparison whose sides can only ever be in one order. */
bool decide_comparison(const ConstantRanges *ranges, const Inst *inst, uint64_t *bits);

#endif
