/* Plans loads, stores and atomics.
 *
 * Kernels write `base + rows[:, None] * stride + columns[None, :]` under `row_mask[:, None] & column_mask`.
 * An access takes these in parts, one that is the same all along a row and the rest, and puts them together
 * itself. The whole tiles of pointers and of mask are then read by nothing and never made, and the routine,
 * seeing that the rows are alike, examines only one. */
#include "base/bits.h"
#include "cpu/planner.h"

#include <limits.h>

/* The walk is a tree search of a graph, so it must not go far. */
enum { DEEPEST_TERM = 6 };
enum { LONG_RAMP = 64 };

static bool varies_along_row(View view) {
    return !is_uniform_from(view, first_row_axis(view.type, 2));
}

/* An operand in two parts, of which either may have no buffer. */
typedef struct {
    View per_row, per_lane;
} Parts;

static View join_parts(Planner *planner, Op op, View a, View b) {
    if (!a.buffer)
        return b;
    return b.buffer ? emit_binary(planner, op, a, b) : a;
}

/* Does to a part what a broadcast, permutation or reshape did to the whole. False if that needs a copy. */
static bool apply_view(const Inst *inst, View *part) {
    if (inst->op == OP_BROADCAST)
        *part = broadcast_view(*part, result(inst)->type);
    else if (inst->op == OP_PERMUTE)
        *part = permute_view(*part, inst->attributes.order);
    else
        return inst->op == OP_RESHAPE && try_reshape(part, result(inst)->type);
    return true;
}

/* The parts of a view, given those of its source. A transposition exchanges them. */
static Parts view_parts(const Inst *inst, Parts source, View whole) {
    View a = source.per_row;
    View b = source.per_lane;
    if (!a.buffer || !b.buffer || !apply_view(inst, &a) || !apply_view(inst, &b))
        return (Parts){.per_lane = whole};
    if (!varies_along_row(a))
        return (Parts){a, b};
    if (!varies_along_row(b))
        return (Parts){b, a};
    return (Parts){.per_lane = whole};
}

/* Sorts the terms that `op`, which is associative and commutes, has put together. */
static Parts split_terms(Planner *planner, Op op, const Value *value, int depth) {
    View view = view_of(planner, value);
    if (!varies_along_row(view))
        return (Parts){.per_row = view};
    if (planner->is_plain || !value->inst)
        return (Parts){.per_lane = view};
    if (is_op(value, OP_HINT))
        return split_terms(planner, op, source_of(value), depth);
    if (has_flag(value->inst, VIEW))
        return view_parts(value->inst, split_terms(planner, op, source_of(value), depth), view);
    if (!is_op(value, op) || depth == DEEPEST_TERM)
        return (Parts){.per_lane = view};
    Parts a = split_terms(planner, op, operand(value->inst, LEFT), depth + 1);
    Parts b = split_terms(planner, op, operand(value->inst, RIGHT), depth + 1);
    if (!a.per_row.buffer && !b.per_row.buffer)
        return (Parts){.per_lane = view};
    return (Parts){join_parts(planner, op, a.per_row, b.per_row),
                   join_parts(planner, op, a.per_lane, b.per_lane)};
}

static View or_constant(Planner *planner, View view, Dtype dtype, uint64_t bits, Type shape) {
    return view.buffer ? view : broadcast_view(emit_constant(planner, dtype, bits), shape);
}

/* Whether it goes up by one along each row. */
static bool is_ramp(View view) {
    return view.buffer && view.buffer->is_arange && view.type.dtype == I32 && view.type.rank &&
           view.strides[first_row_axis(view.type, 2)] == sizeof(int32_t);
}

/* The usual mask, `start + tl.arange(0, n) < size`, needs only its one edge found. */
View plan_comparison(Planner *planner, const Inst *inst) {
    View sides[] = {view_of(planner, operand(inst, LEFT)), view_of(planner, operand(inst, RIGHT))};
    Type type = sides[0].type;
    bool may_be_ramp = !planner->is_plain && !planner->in_combiner && type.dtype == I32 && type.rank;
    for (int side = 0; side < 2 && may_be_ramp; side++) {
        if (type.shape[first_row_axis(type, 2)] < LONG_RAMP || varies_along_row(sides[!side]))
            continue;
        Parts parts = split_terms(planner, OP_ADD, operand(inst, side), 0);
        if (!is_ramp(parts.per_lane))
            continue;
        View views[] = {{0}, parts.per_lane, or_constant(planner, parts.per_row, I32, 0, type), sides[!side]};
        Type shape = varying_shape(views + 1, 3);
        views[0] = new_view(planner, with_dtype(shape, I1));
        for (int i = 1; i < COUNT_OF(views); i++)
            views[i] = shrink_view(views[i], shape);
        Step *step = emit_nest(planner, STEP_COMPUTE, run_compare_ramp, views, COUNT_OF(views), 0);
        step->ramp.holds_below = side == 0;
        step->ramp.counts_equal_as_below = (inst->op == OP_LE) == (side == 0);
        return broadcast_view(views[0], type);
    }
    return emit_binary(planner, inst->op, sides[0], sides[1]);
}

typedef struct {
    View base;
    Parts offsets;
    int scale;
} Address;

static Address split_address(Planner *planner, const Value *pointers) {
    View view = view_of(planner, pointers);
    int scale = dtype_bytes(pointers->type.dtype);
    /* A scalar access can do the last addition itself, which saves a step. */
    if (is_op(pointers, OP_OFFSET) && !pointers->type.rank && !planner->is_plain) {
        View offset = view_of(planner, operand(pointers->inst, OFFSET_AMOUNTS));
        if (offset.type.dtype == I32 || element_bytes(offset.type) == 8)
            return (Address){.base = view_of(planner, operand(pointers->inst, OFFSET_POINTERS)),
                             .offsets = {.per_lane = offset},
                             .scale = scale};
    }
    if (!varies_along_row(view))
        return (Address){.base = view};
    if (is_op(pointers, OP_HINT) && !planner->is_plain)
        return split_address(planner, source_of(pointers));
    if (is_op(pointers, OP_OFFSET) && !planner->is_plain) {
        const Value *from = operand(pointers->inst, OFFSET_POINTERS);
        const Value *offsets = operand(pointers->inst, OFFSET_AMOUNTS);
        View distance = view_of(planner, offsets);
        if (!varies_along_row(distance)) {
            Address address = split_address(planner, from);
            address.base = emit_offset(planner, address.base, distance, scale);
            return address;
        }
        if (!varies_along_row(view_of(planner, from))) {
            Dtype dtype = offsets->type.dtype;
            Parts parts = dtype == I32 || dtype_bytes(dtype) == 8
                              ? split_terms(planner, OP_ADD, offsets, 0)
                              : (Parts){.per_lane = emit_cast(planner, distance, I64, 0)};
            return (Address){.base = view_of(planner, from), .offsets = parts, .scale = scale};
        }
    }
    /* The pointers serve as offsets from zero. */
    return (Address){.base = broadcast_view(emit_constant(planner, U64, 0), view.type),
                     .offsets = {.per_lane = view},
                     .scale = 1};
}

/* Lanes that would only repeat a load are left out, unless what differs by row would then fall in one row. */
static Type shape_to_load(const View *views, int count) {
    Type shape = varying_shape(views + 1, count - 1);
    bool keeps_rows = !varies_along_row(shrink_view(views[ACCESS_BASE], shape)) &&
                      !varies_along_row(shrink_view(views[ACCESS_SHIFT], shape)) &&
                      !varies_along_row(shrink_view(views[ACCESS_ROW_MASK], shape));
    return keeps_rows ? shape : views[ACCESS_BASE].type;
}

/* Returns the access's origin. If that is not known beforehand, the access must be the next step. */
static int plan_origin(Planner *planner, const Inst *access) {
    const Value *pointers = operand(access, POINTERS);
    const Value *traced = find_mapped(&planner->tracer->traced, pointers);
    uint64_t constant;
    if (!traced)
        return planner->tracer->origins[pointers->id];
    if (is_constant(traced, &constant))
        return (int32_t)constant;
    View origins = view_of(planner, traced);
    if (is_uniform_from(origins, 0)) {
        emit_step(planner, STEP_EFFECT, run_note_origin, (View[]){{0}, origins}, 2);
        return TRACED_ORIGIN;
    }
    View views[] = {{0}, view_of(planner, pointers), view_of(planner, *mask_of(access)), origins};
    Step *check = emit_nest(planner, STEP_EFFECT, run_check_origins, views, COUNT_OF(views), INT_MAX);
    check->access = (Access){.bytes = dtype_bytes(pointers->type.dtype), .origin = TRACED_ORIGIN};
    return TRACED_ORIGIN;
}

static Routine routine_for(const Inst *access) {
    switch (access->op) {
    case OP_LOAD: return run_load;
    case OP_STORE: return run_store;
    default: return run_atomic;
    }
}

/* For the access that comes next. */
static int find_sibling(const Planner *planner, int origin) {
    Origins earlier = planner->access_origins;
    for (int index = earlier.count - 1; index >= 0; index--)
        if (earlier.items[index] == origin)
            return index;
    return earlier.count;
}

static bool is_simple_row(const Step *access) {
    return access->axes[1].extent == 1 && access->access.origin >= 0 && access->access.has_ramp &&
           !access->axes[0].strides[ACCESS_MASK];
}

View plan_access(Planner *planner, const Inst *inst) {
    const Value *pointers = operand(inst, POINTERS);
    Type tile = pointers->type;
    bool is_load = inst->op == OP_LOAD;
    Address address = split_address(planner, pointers);
    Parts mask = split_terms(planner, OP_AND, operand(inst, is_load ? 1 : 2), 0);
    View views[MAX_OPERANDS] = {
        [ACCESS_BASE] = address.base,
        [ACCESS_SHIFT] = or_constant(planner, address.offsets.per_row, U64, 0, tile),
        [ACCESS_OFFSETS] = or_constant(planner, address.offsets.per_lane, U64, 0, tile),
        [ACCESS_ROW_MASK] = or_constant(planner, mask.per_row, I1, 1, tile),
        [ACCESS_MASK] = or_constant(planner, mask.per_lane, I1, 1, tile),
        [ACCESS_VALUE] = view_of(planner, operand(inst, is_load ? 2 : 1)),
    };
    int count = ACCESS_VALUE + 1;
    if (inst->operands.count == 4)
        views[count++] = view_of(planner, operand(inst, ATOMIC_EXPECTED));

    Type shape = is_load ? shape_to_load(views, count) : tile;
    for (int i = ACCESS_BASE; i < count; i++) {
        views[i] = shrink_view(views[i], shape);
        if ((i == ACCESS_OFFSETS || i == ACCESS_MASK) && varies_along_row(views[i]))
            views[i] = dense_from(planner, views[i], first_row_axis(shape, 2));
    }
    if (inst->op != OP_STORE)
        views[ACCESS_RESULT] = new_view(planner, with_dtype(shape, tile.dtype == I1 ? U8 : tile.dtype));

    Routine routine = routine_for(inst);
    int bytes = dtype_bytes(tile.dtype);
    int offset_bytes = element_bytes(views[ACCESS_OFFSETS].type);
    int lead = is_load ? LOAD_LEAD : STORE_LEAD;
    int origin = plan_origin(planner, inst);
    Step *step = emit_nest(planner, STEP_EFFECT, routine, views, count, SHORT_ROW);
    step->access = (Access){
        .bytes = bytes,
        .offset_bytes = offset_bytes,
        .scale = address.scale,
        .index = planner->access_origins.count,
        .sibling = find_sibling(planner, origin),
        .moves_ahead = larger(lead / bytes / element_total(step), 1),
        .origin = origin,
        .has_ramp = is_ramp(views[ACCESS_OFFSETS]),
        .progression_tests = planner->routines->progression_tests,
        .copy = planner->routines->copies[trailing_zeros(bytes)],
    };
    PUSH(planner->compiler, planner->access_origins, origin);
    step->access.is_simple_row = is_simple_row(step);
    if (inst->op == OP_STORE && !planner->is_plain)
        claim_for_last_store(planner);
    /* In memory any byte but zero is true, while the routines count on a mask being 0 or 1. */
    View read = views[ACCESS_RESULT];
    return read.buffer ? broadcast_view(emit_cast(planner, read, tile.dtype, 0), tile) : read;
}
