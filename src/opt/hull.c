/* Interval arithmetic at run time. A few scalar instructions bound a whole tile of pointers, which spares
 * the checker a look at each element of every access that lies well inside its tensor. Integers are believed
 * only while they fit in 32 bits, so nothing here overflows, and a hull that holds rules out wrapping too. */
#include "opt/opt.h"
#include "opt/reports.h"

enum { DEEPEST = 64 }; /* Past this, a look at each element costs less. */

static Value *number(Builder *builder, int64_t integer) {
    return build_integer(builder, scalar_type(I64), integer);
}

static Value *require(Builder *builder, Value *holds, Value *lesser, Value *greater) {
    return build_binary(builder, OP_AND, holds, build_binary(builder, OP_LE, lesser, greater));
}

static Hull unbounded(Builder *builder) {
    return (Hull){.low = number(builder, 0),
                  .high = number(builder, 0),
                  .holds = build_integer(builder, scalar_type(I1), 0)};
}

static Hull of_scalar(Hulls *hulls, Builder *builder, Value *scalar) {
    Value *twin = without_wrapping(hulls->function, &hulls->twins, scalar);
    if (scalar->type.is_pointer) {
        Value *address = BUILD(builder, OP_BITCAST, scalar_type(I64), scalar);
        return (Hull){.low = address, .high = address, .holds = build_binary(builder, OP_EQ, scalar, twin)};
    }
    return (Hull){.low = twin,
                  .high = twin,
                  .holds = build_binary(builder, OP_EQ, build_cast(builder, scalar, I64), twin)};
}

static Hull spanning(Builder *builder, Hull a, Hull b) {
    return (Hull){.low = build_binary(builder, OP_MIN, a.low, b.low),
                  .high = build_binary(builder, OP_MAX, a.high, b.high),
                  .holds = a.holds};
}

static Hull scaled(Builder *builder, Hull a, Value *factor) {
    Value *x = build_binary(builder, OP_MUL, a.low, factor);
    Value *y = build_binary(builder, OP_MUL, a.high, factor);
    return spanning(builder, (Hull){.low = x, .high = x, .holds = a.holds}, (Hull){.low = y, .high = y});
}

static Hull of_division(Builder *builder, Op op, Hull a, Hull b) {
    Value *holds = require(builder, a.holds, number(builder, 0), a.low);
    holds = require(builder, holds, number(builder, 1), b.low);
    if (op == OP_DIV)
        return (Hull){.low = build_binary(builder, op, a.low, b.high),
                      .high = build_binary(builder, op, a.high, b.low),
                      .holds = holds};
    Value *largest = build_binary(builder, OP_SUB, b.high, number(builder, 1));
    return (Hull){
        .low = number(builder, 0), .high = build_binary(builder, OP_MIN, a.high, largest), .holds = holds};
}

static Hull of_binary(Builder *builder, const Inst *inst, Hull a, Hull b) {
    Op op = inst->op;
    a.holds = build_binary(builder, OP_AND, a.holds, b.holds);
    switch (op) {
    case OP_OFFSET:
        b = scaled(builder, b, number(builder, dtype_bytes(result(inst)->type.dtype)));
        op = OP_ADD;
        break;
    case OP_SUB: b = (Hull){.low = b.high, .high = b.low}; break;
    case OP_MUL: return spanning(builder, scaled(builder, a, b.low), scaled(builder, a, b.high));
    case OP_DIV:
    case OP_REM: return of_division(builder, op, a, b);
    case OP_SELECT: return spanning(builder, a, b);
    default: break;
    }
    return (Hull){.low = build_binary(builder, op, a.low, b.low),
                  .high = build_binary(builder, op, a.high, b.high),
                  .holds = a.holds};
}

static bool is_bounded_by_operand(const Inst *inst) {
    return has_flag(inst, VIEW) || inst->op == OP_HINT || inst->op == OP_CAST ||
           (inst->op == OP_BITCAST && operand(inst, SOURCE)->type.is_pointer &&
            result(inst)->type.is_pointer);
}

static Hull of_operands(Hulls *hulls, Builder *builder, const Inst *inst, int first, int second) {
    Hull a = find_hull(hulls, operand(inst, first));
    Hull b = find_hull(hulls, operand(inst, second));
    return of_binary(builder, inst, a, b);
}

static Hull of_tile(Hulls *hulls, Builder *builder, const Value *tile) {
    const Inst *inst = tile->inst;
    if (!inst)
        return unbounded(builder);
    if (inst->op == OP_ARANGE)
        return (Hull){.low = number(builder, 0),
                      .high = number(builder, tile->type.shape[0] - 1),
                      .holds = build_integer(builder, scalar_type(I1), 1)};
    if (is_bounded_by_operand(inst))
        return find_hull(hulls, operand(inst, SOURCE));
    switch (inst->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_MUL:
    case OP_DIV:
    case OP_REM:
    case OP_MIN:
    case OP_MAX:
    case OP_OFFSET: return of_operands(hulls, builder, inst, LEFT, RIGHT);
    case OP_SELECT: return of_operands(hulls, builder, inst, SELECT_IF_TRUE, SELECT_IF_FALSE);
    default: return unbounded(builder);
    }
}

Hull find_hull(Hulls *hulls, Value *value) {
    Compiler *compiler = hulls->function->compiler;
    Hull **known = (Hull **)map_place(compiler, &hulls->known, &value->id, sizeof value->id);
    if (*known)
        return **known;
    Builder builder = builder_before(hulls->function, ancestor_in(defining_block(value), hulls->user));
    Type type = value->type;
    bool is_index = type.is_pointer || type.dtype == I32 || type.dtype == I64;
    hulls->depth++;
    Hull hull;
    if (hulls->depth > DEEPEST || !is_index)
        hull = unbounded(&builder);
    else
        hull = type.rank ? of_tile(hulls, &builder, value) : of_scalar(hulls, &builder, value);
    hulls->depth--;
    if (!type.is_pointer) {
        hull.holds = require(&builder, hull.holds, number(&builder, INT32_MIN), hull.low);
        hull.holds = require(&builder, hull.holds, hull.high, number(&builder, INT32_MAX));
    }
    *known = NEW(compiler, Hull);
    **known = hull;
    return hull;
}
