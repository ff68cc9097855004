/* Block pointers and tensor descriptors. Both exist only here, as bundles of scalars, and each access through
 * one becomes a LOAD_WINDOW or STORE_WINDOW. */
#include "base/bits.h"
#include "front/builtin/builtin.h"

#include <math.h>

enum { DESCRIPTOR_ALIGNMENT = 16 };

static Object *to_scalars(Front *front, Object *object, int rank, Dtype dtype, const char *what) {
    Object *given = as_tuple(front, object);
    Object *scalars[MAX_RANK];
    if (given->count != rank)
        reject(front, "give one for each axis", "the block has rank %d, but its %s are %s", rank, what,
               spell(front, given));
    for (int axis = 0; axis < rank; axis++) {
        Value *value = to_number(front, given->items[axis], format(front->compiler, "each of the %s", what));
        if (value->type.rank || is_float(value->type.dtype))
            reject(front, NULL, "the %s must be integer scalars, but one is %s", what,
                   describe(front, given->items[axis]));
        scalars[axis] = make_tensor(front, build_cast(&front->builder, value, dtype));
    }
    return make_tuple(front, rank, scalars);
}

static Object *make_window(Front *front, ObjectKind kind, Value *base, Object *shape, Object *strides,
                           Type block, Object *state) {
    if (base->type.rank || !block.rank)
        reject(front, NULL, "a single pointer and a block of at least one axis are needed, not %s and %s",
               spell_type(front, base->type), spell_shape(front, block));
    Object *parts[PART_COUNT] = {make_tensor(front, base)};
    parts[PART_SHAPE] =
        to_scalars(front, shape, block.rank, kind == OBJECT_DESCRIPTOR ? I32 : I64, "extents");
    parts[PART_STRIDES] = to_scalars(front, strides, block.rank, I64, "strides");
    parts[PART_BLOCK] = make_type(front, with_dtype(block, base->type.dtype));
    parts[PART_STATE] = state;
    return with_items(front, (struct Object){.kind = kind}, PART_COUNT, parts);
}

static Type block_of(Object *window) {
    return *window->items[PART_BLOCK]->type;
}

static Inst *build_access(Front *front, Op op, Object *window, Value *value, Object *offsets,
                          uint64_t checked) {
    Value *operands[2 + 3 * MAX_RANK] = {window->items[PART_BASE]->value, value};
    int rank = block_of(window).rank;
    for (int axis = 0; axis < rank; axis++) {
        operands[2 + axis] = build_cast(&front->builder, window->items[PART_SHAPE]->items[axis]->value, I64);
        operands[2 + rank + axis] = window->items[PART_STRIDES]->items[axis]->value;
        operands[2 + 2 * rank + axis] = offsets->items[axis]->value;
    }
    Inst *inst = build_inst(&front->builder, op, 2 + 3 * rank, operands);
    inst->attributes.checked_axes = checked;
    return inst;
}

static Object *load_window(Front *front, Object *window, Object *offsets, uint64_t checked, bool pads_nan) {
    Type block = block_of(window);
    if (pads_nan && !is_float(block.dtype))
        reject(front, "pad with \"zero\"", "%s cannot be padded with NaN", spell_type(front, block));
    Value *padding = to_dtype(front, pads_nan ? make_float(front, NAN) : make_bool(false), block.dtype);
    Inst *inst = build_access(front, OP_LOAD_WINDOW, window, padding, offsets, checked);
    return make_tensor(front, add_result(front->builder.function, inst, block));
}

static bool pads_with_nan(Front *front, Object *padding) {
    return expect_choice(front, padding, "padding_option", CHOICES("zero", "nan")) == 1;
}

static Object *make_block_pointer(Front *front, BuiltinCall call) {
    Value *base = expect_pointer(front, call.arguments[0], call.builtin->name);
    Type block = expect_shape(front, call.arguments[4]);
    Object *offsets = to_scalars(front, call.arguments[3], block.rank, I32, "offsets");
    return make_window(front, OBJECT_BLOCK_POINTER, base, call.arguments[1], call.arguments[2], block,
                       offsets);
}

static Object *expect_window(Front *front, BuiltinCall call, ObjectKind kind) {
    if (call.arguments[0]->kind != kind)
        reject(front,
               kind == OBJECT_DESCRIPTOR ? "make one with tl.make_tensor_descriptor"
                                         : "make one with tl.make_block_ptr",
               "%s cannot take %s", call.builtin->name, describe(front, call.arguments[0]));
    return call.arguments[0];
}

static Object *advance(Front *front, BuiltinCall call) {
    Object *pointer = expect_window(front, call, OBJECT_BLOCK_POINTER);
    Object *parts[PART_COUNT];
    Object *moved[MAX_RANK];
    Object *steps = to_scalars(front, call.arguments[1], block_of(pointer).rank, I32, "offsets");
    for (int axis = 0; axis < steps->count; axis++) {
        Object *offset = pointer->items[PART_STATE]->items[axis];
        Object *step = steps->items[axis];
        moved[axis] =
            is_constant_equal(step->value, 0) ? offset : apply_binary(front, OPERATOR_ADD, offset, step);
    }
    for (int i = 0; i < PART_COUNT; i++)
        parts[i] = i == PART_STATE ? make_tuple(front, steps->count, moved) : pointer->items[i];
    return with_items(front, *pointer, PART_COUNT, parts);
}

static uint64_t axis_set(Front *front, Object *pointer, Object *axes) {
    uint64_t set = 0;
    axes = is_none(axes) ? axes : as_tuple(front, axes);
    for (int i = 0; i < axes->count; i++)
        set |= 1u << expect_axis(front, axes->items[i], block_of(pointer).rank);
    return set;
}

Object *load_block(Front *front, Object *pointer, Object *checked_axes, Object *padding) {
    return load_window(front, pointer, pointer->items[PART_STATE], axis_set(front, pointer, checked_axes),
                       pads_with_nan(front, padding));
}

void store_block(Front *front, Object *pointer, Object *checked_axes, Object *value) {
    Type block = block_of(pointer);
    Value *stored = broadcast_to(front, to_number(front, value, "tl.store"), block);
    if (stored->type.dtype != block.dtype)
        reject(front, "cast it with .to(pointer.dtype.element_ty)", "a block pointer to %s cannot store %s",
               spell_type(front, block), describe(front, value));
    build_access(front, OP_STORE_WINDOW, pointer, stored, pointer->items[PART_STATE],
                 axis_set(front, pointer, checked_axes));
}

Object *make_descriptor(Front *front, Value *base, Object *shape, Object *strides, Type block,
                        DescriptorFlags flags) {
    return make_window(front, OBJECT_DESCRIPTOR, base, shape, strides, block, make_integer(front, flags));
}

/* A descriptor promises that its base and each of its rows are aligned. Those that the host makes need no
 * promise, since their parts are arguments, whose alignment is seen at each launch. */
static Object *make_tensor_descriptor(Front *front, BuiltinCall call) {
    Value *base = expect_pointer(front, call.arguments[0], call.builtin->name);
    Type block = expect_shape(front, call.arguments[3]);
    Object *given = as_tuple(front, call.arguments[2]);
    Object *strides[MAX_RANK];
    Object *scalars = to_scalars(front, given, block.rank, I64, "strides");
    int unit[MAX_RANK] = {DESCRIPTOR_ALIGNMENT / dtype_bytes(base->type.dtype)};
    for (int axis = 0; axis < block.rank; axis++) {
        Object *stride = given->items[axis];
        bool is_last = axis == block.rank - 1;
        if (is_last && is_integer(stride) && stride->integer != 1)
            reject(front, "use a block pointer, which takes any strides",
                   "the last stride of a tensor descriptor must be 1, but it is %s", spell(front, stride));
        strides[axis] =
            is_last || is_integer(stride)
                ? scalars->items[axis]
                : make_tensor(front, build_hint(front, scalars->items[axis]->value, HINT_MULTIPLE_OF, unit));
    }
    base = build_hint(front, base, HINT_MULTIPLE_OF, (int[MAX_RANK]){DESCRIPTOR_ALIGNMENT});
    return make_descriptor(front, base, call.arguments[1], make_tuple(front, block.rank, strides), block,
                           pads_with_nan(front, call.arguments[4]) ? DESCRIPTOR_PADS_WITH_NAN : 0);
}

static Object *load_descriptor(Front *front, BuiltinCall call) {
    Object *descriptor = expect_window(front, call, OBJECT_DESCRIPTOR);
    int rank = block_of(descriptor).rank;
    Integer flags = descriptor->items[PART_STATE]->integer;
    Object *offsets = to_scalars(front, call.arguments[1], rank, I32, "offsets");
    Object *tile = load_window(front, descriptor, offsets, low_bits(rank), flags & DESCRIPTOR_PADS_WITH_NAN);
    if (flags & DESCRIPTOR_ROUNDS_TO_TF32)
        return call_with(front, find_member(front, "descriptor", "_round_to_tf32"), 1, &tile);
    return tile;
}

static Object *store_descriptor(Front *front, BuiltinCall call) {
    Object *descriptor = expect_window(front, call, OBJECT_DESCRIPTOR);
    Type block = block_of(descriptor);
    Value *value = build_cast(&front->builder, to_number(front, call.arguments[2], "a store"), block.dtype);
    value = broadcast_to(front, value, block);
    build_access(front, OP_STORE_WINDOW, descriptor, value,
                 to_scalars(front, call.arguments[1], block.rank, I32, "offsets"), low_bits(block.rank));
    return &none_object;
}

const Builtin window_builtins[] = {
    {.name = "tl.make_block_ptr",
     .parameters = "base, shape, strides, offsets, block_shape, order",
     .run = make_block_pointer},
    {.name = "tl.advance", .parameters = "base, offsets", .run = advance},
    {.name = "tl.make_tensor_descriptor",
     .parameters = "base, shape, strides, block_shape, padding_option='zero'",
     .run = make_tensor_descriptor},
    {.name = "tl.load_tensor_descriptor", .parameters = "desc, offsets", .run = load_descriptor},
    {.name = "tl.store_tensor_descriptor", .parameters = "desc, offsets, value", .run = store_descriptor},
    {0},
};
