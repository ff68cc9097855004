/* Plans element-wise ops. The routines do arithmetic on 32 and 64 bits, so an op on a narrower type is
 * widened before and narrowed after, which also gives fp16 and bf16 their rounding after every op. */
#include "base/bits.h"
#include "cpu/planner.h"

#include <limits.h>

/* A scalar operand is repeated along one row of this length, however large the tile. */
enum { ROW_LENGTH = 256, MAX_INPUTS = 3 };

static Dtype bits_dtype(Dtype dtype) {
    return unsigned_dtype(dtype_bytes(dtype));
}

static Dtype without_sign(Dtype dtype) {
    return is_signed(dtype) ? bits_dtype(dtype) : dtype;
}

Dtype working_dtype(Dtype dtype) {
    if (dtype_info[dtype].bits >= 32)
        return dtype;
    return is_float(dtype) ? F32 : I32;
}

enum { UNIFORM_FLAGS = FLAG_UNIFORM_A | FLAG_UNIFORM_B | FLAG_UNIFORM_C };

/* The closest match: a flag or a sign counts only where the table has a routine for it. What changes the
 * result outweighs what only saves time. */
static const MapRoutine *find_in(const Routines *routines, Op op, unsigned flags, Dtype from, Dtype to) {
    const MapRoutine *best = NULL;
    int best_score = -1;
    for (int i = 0; i < routines->map_count; i++) {
        const MapRoutine *map = &routines->maps[i];
        if (map->op != op || (map->flags & ~flags) ||
            (map->from != from && map->from != without_sign(from)) ||
            (map->to != to && map->to != without_sign(to)))
            continue;
        int score = 4 * (map->flags & ~UNIFORM_FLAGS ? 1 : 0) + 2 * ((map->from == from) + (map->to == to)) +
                    (map->flags & UNIFORM_FLAGS ? 1 : 0);
        if (score > best_score) {
            best = map;
            best_score = score;
        }
    }
    return best && !best->routine ? find_in(baseline_routines(), op, flags, from, to) : best;
}

static const MapRoutine *find_routine(const Planner *planner, Op op, unsigned flags, Dtype from, Dtype to) {
    const MapRoutine *best = find_in(planner->routines, op, flags, from, to);
    if (!best)
        fail_internal(planner->compiler, planner->inst->span, "the CPU has no routine for %s from %s to %s",
                      op_info[op].text, dtype_info[from].name, dtype_info[to].name);
    return best;
}

/* Recuts the views into rows of ROW_LENGTH, if all of them are dense or uniform. */
static void cut_into_rows(View *views, int count) {
    int length = element_count(views[0].type);
    if (length % ROW_LENGTH)
        return;
    Type line = with_axis(scalar_type(I1), 0, length);
    for (int i = 0; i < count; i++) {
        View trial = views[i];
        if (!try_reshape(&trial, line))
            return;
    }
    line.shape[0] = ROW_LENGTH;
    for (int i = 0; i < count; i++)
        try_reshape(&views[i], with_axis(line, 0, length / ROW_LENGTH));
}

/* Which operands are the same all along a row. If the op commutes, such a one is made the second. */
static unsigned uniform_flags(Op op, View *inputs, int count) {
    int first = first_row_axis(inputs[0].type, SHORT_ROW);
    if (op_info[op].flags & COMMUTES && is_uniform_from(inputs[0], first)) {
        View uniform = inputs[0];
        inputs[0] = inputs[1];
        inputs[1] = uniform;
    }
    unsigned flags = 0;
    for (int i = 0; i < count; i++)
        flags |= is_uniform_from(inputs[i], first) ? FLAG_UNIFORM_A << i : 0;
    return flags;
}

/* One routine, chosen by the type of the first input. */
static View emit_map(Planner *planner, Op op, unsigned flags, Dtype dtype, const View *inputs, int count) {
    Type shape = inputs[0].type;
    for (int i = 1; i < count; i++)
        shape = shape.rank ? shape : inputs[i].type;
    View views[1 + MAX_INPUTS] = {0};
    for (int i = 0; i < count; i++)
        views[1 + i] = broadcast_view(inputs[i], shape);
    Type varying = varying_shape(views + 1, count);
    View out = new_view(planner, with_dtype(varying, dtype));
    views[0] = out;
    for (int i = 1; i <= count; i++)
        views[i] = shrink_view(views[i], varying);
    cut_into_rows(views, 1 + count);
    flags |= uniform_flags(op, views + 1, count);
    const MapRoutine *map = find_routine(planner, op, flags, inputs[0].type.dtype, dtype);
    for (int i = 1; i <= count; i++)
        if (!(map->flags & FLAG_UNIFORM_A << (i - 1)))
            views[i] = dense_from(planner, views[i], first_row_axis(views[0].type, SHORT_ROW));
    emit_nest(planner, STEP_COMPUTE, element_count(varying) == 1 && map->single ? map->single : map->routine,
              views, 1 + count, INT_MAX);
    last_draft(planner)->is_map = true;
    last_draft(planner)->map = map;
    return broadcast_view(out, shape);
}

static View convert(Planner *planner, View view, Dtype dtype, unsigned flags) {
    if (without_sign(view.type.dtype) == without_sign(dtype))
        return retype(view, dtype);
    return emit_map(planner, OP_CAST, flags, dtype, &view, 1);
}

View emit_cast(Planner *planner, View view, Dtype dtype, unsigned flags) {
    if (view.type.dtype == dtype)
        return view;
    if (view.type.dtype == I1)
        view = retype(view, U8);
    if (dtype == I1)
        return emit_binary(planner, OP_NE, view, emit_constant(planner, view.type.dtype, 0));
    if (without_sign(view.type.dtype) == without_sign(dtype))
        return retype(view, dtype);
    flags = is_float(view.type.dtype) ? flags : 0;
    view = convert(planner, view, working_dtype(view.type.dtype), 0);
    return convert(planner, convert(planner, view, working_dtype(dtype), flags), dtype, flags);
}

View emit_arithmetic(Planner *planner, Op op, unsigned flags, const View *operands, int count) {
    Dtype dtype = operands[0].type.dtype;
    bool is_bytewise = dtype_bytes(dtype) == 1 && (op == OP_AND || op == OP_OR || op == OP_XOR);
    Dtype working = is_bytewise ? U8 : working_dtype(dtype);
    View inputs[MAX_INPUTS] = {0};
    for (int i = 0; i < count; i++)
        inputs[i] = emit_cast(planner, operands[i], working, 0);
    if (op == OP_FMA && working != dtype)
        flags |= FLAG_TO_ODD;
    View out = emit_map(planner, op, flags, compares(op) ? I1 : working, inputs, count);
    if (compares(op) || is_bytewise)
        return retype(out, compares(op) ? I1 : dtype);
    if (dtype == I1)
        out = emit_binary(planner, OP_AND, out, emit_constant(planner, working, 1));
    return emit_cast(planner, out, dtype, 0);
}

View emit_binary(Planner *planner, Op op, View a, View b) {
    return emit_arithmetic(planner, op, 0, (View[]){a, b}, 2);
}

View emit_select(Planner *planner, View condition, View yes, View no) {
    Dtype bits = bits_dtype(yes.type.dtype);
    View inputs[] = {retype(yes, bits), retype(no, bits), condition};
    return retype(emit_map(planner, OP_SELECT, 0, bits, inputs, 3), yes.type.dtype);
}

/* Most programs begin by moving several scalar pointers, and a step costs more than the arithmetic. */
static View emit_scalar_offset(Planner *planner, View pointer, View offset, int scale) {
    if (offset.type.dtype != I32)
        offset = emit_cast(planner, offset, U64, 0);
    View out = new_view(planner, scalar_type(U64));
    Routine routine = offset.type.dtype == I32 ? run_offset_by_i32 : run_offset_by_u64;
    emit_step(planner, STEP_COMPUTE, routine, (View[]){out, pointer, offset}, 3)->constant = (uint64_t)scale;
    return broadcast_view(out, pointer.type.rank ? pointer.type : offset.type);
}

View emit_offset(Planner *planner, View pointers, View offsets, int scale) {
    if (!planner->is_plain && is_uniform_from(pointers, 0) && is_uniform_from(offsets, 0))
        return emit_scalar_offset(planner, pointers, offsets, scale);
    View bytes = emit_cast(planner, offsets, U64, 0);
    if (scale > 1)
        bytes = emit_binary(planner, OP_MUL, bytes, emit_constant(planner, U64, (uint64_t)scale));
    return emit_binary(planner, OP_ADD, pointers, bytes);
}
