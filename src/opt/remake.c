/* Computes a tile's index arithmetic again, whole or for a band of its rows. Done inside a branch that is
 * seldom taken, the arithmetic then costs nothing elsewhere; done in a loop over bands, it needs little code
 * and few registers however large the tile is. */
#include "opt/reports.h"

enum { WHOLE = -1, NO_SUCH_AXIS = -2, DEEPEST = 32 };

static int elements_after(Type type, int axis) {
    int count = 1;
    while (++axis < type.rank)
        count *= type.shape[axis];
    return count;
}

/* The axis of the operands that becomes this axis of the result. */
static int operand_axis(const Inst *inst, int axis) {
    if (axis == WHOLE || has_flag(inst, ELEMENTWISE))
        return axis;
    if (inst->op == OP_PERMUTE)
        return inst->attributes.order[axis];
    Type from = operand(inst, SOURCE)->type;
    Type to = result(inst)->type;
    if (inst->op == OP_BROADCAST)
        return from.rank && from.shape[axis] > 1 ? axis : WHOLE;
    for (int other = 0; other < from.rank && inst->op == OP_RESHAPE; other++)
        if (from.shape[other] == to.shape[axis] && elements_after(from, other) == elements_after(to, axis))
            return other;
    return NO_SUCH_AXIS;
}

static Value *remake_along(Band *band, Value *tile, int axis, int depth);

static Value *copy_along(Band *band, const Inst *inst, int axis, int depth) {
    Type type = result(inst)->type;
    if (axis != WHOLE)
        type.shape[axis] = band->rows;
    if (inst->op == OP_ARANGE && axis != WHOLE)
        return build_binary(&band->builder, OP_ADD, build_positions(&band->builder, type, 0),
                            band->first_row);
    Value *operands[3] = {0};
    for (int i = 0; i < inst->operands.count; i++) {
        operands[i] = remake_along(band, operand(inst, i), operand_axis(inst, axis), depth + 1);
        if (!operands[i])
            return NULL;
    }
    if (inst->op == OP_HINT) /* A promise about the whole need not hold of a part. */
        return operands[0];
    Value *copy = build_value(&band->builder, inst->op, type, inst->operands.count, operands);
    copy->inst->attributes = inst->attributes;
    return copy;
}

static Value *remake_along(Band *band, Value *tile, int axis, int depth) {
    const Inst *inst = tile->inst;
    if (axis == NO_SUCH_AXIS || depth == DEEPEST || !tile->type.rank || !inst || !has_flag(inst, PURE) ||
        has_flag(inst, COSTLY))
        return axis == WHOLE ? tile : NULL;
    int key[] = {tile->id, axis};
    Value **copy = (Value **)map_place(band->builder.function->compiler, &band->copies, key, sizeof key);
    if (!*copy)
        *copy = copy_along(band, inst, axis, depth);
    return *copy;
}

Value *remake(Band *band, Value *tile) {
    return remake_along(band, tile, band->first_row ? band->axis : WHOLE, 0);
}
