/* Indexing a tensor, by NumPy's rules for integers, slices and None. Picking elements is a gather. */
#include "front/lower.h"

/* Takes the positions `first`, `first` + `step` and so on along one axis. */
static Value *pick(Front *front, Value *tile, int axis, Value *first, int count, int step) {
    Builder *builder = &front->builder;
    Type type = tile->type;
    type.shape[axis] = count;
    Value *steps = build_binary(builder, OP_MUL, build_positions(builder, type, axis),
                                build_integer(builder, scalar_type(I32), step));
    Value *picked = BUILD(builder, OP_GATHER, type, tile, build_binary(builder, OP_ADD, steps, first));
    picked->inst->attributes.axis = axis;
    return picked;
}

static Value *take_slice(Front *front, Value *tile, int axis, Object *slice) {
    int extent = tile->type.shape[axis];
    for (int i = 0; i < slice->count; i++)
        if (is_tensor(slice->items[i]))
            reject(front, "use tl.gather with start + tl.arange(0, length)",
                   "the bounds of a slice must be constexprs, but one is %s",
                   describe(front, slice->items[i]));
    Slice range = resolve_slice(front, slice, extent);
    if (!range.count)
        reject(front, "a block has at least one element", "this slice takes nothing from an extent of %d",
               extent);
    if (range.count == extent && range.step == 1)
        return tile;
    return pick(front, tile, axis, build_integer(&front->builder, scalar_type(I32), range.first), range.count,
                range.step);
}

/* Python would raise, so this counts outside debug mode too. */
static void assert_within(Front *front, Value *index, int extent) {
    Builder *builder = &front->builder;
    index = build_cast(builder, index, is_signed(index->type.dtype) ? I64 : U64);
    Value *holds = build_binary(builder, OP_LT, index, build_integer(builder, index->type, extent));
    if (is_signed(index->type.dtype)) {
        Value *reaches = build_binary(builder, OP_LE, build_integer(builder, index->type, -extent), index);
        holds = build_binary(builder, OP_AND, holds, reaches);
    }
    const char *message = format(front->compiler, "the index is outside an extent of %d", extent);
    build_report(front, OP_ASSERT, holds, message)->attributes.flags = FLAG_FATAL;
}

/* A gather's indices wrap around, which gives negative ones their meaning. */
static Value *take_position(Front *front, Value *tile, int axis, Object *index) {
    int extent = tile->type.shape[axis];
    Type type = scalar_type(index->kind == OBJECT_INTEGER ? I32 : I1);
    if (is_tensor(index))
        type = index->value->type;
    if (type.rank || type.is_pointer || is_float(type.dtype) || type.dtype == I1)
        reject(front, "tl.gather takes a block of indices, and tl.where a block of conditions",
               "a tensor can be indexed with integers, slices and None, but not with %s",
               describe(front, index));
    if (!is_tensor(index) && (index->integer < -extent || index->integer >= extent))
        reject(front, NULL, "index %s is outside an extent of %d", spell(front, index), extent);
    if (is_tensor(index))
        assert_within(front, index->value, extent);
    Value *picked = pick(front, tile, axis, to_dtype(front, index, I32), 1, 1);
    return build_reshape(&front->builder, picked, without_axis(picked->type, axis));
}

static bool is_whole_slice(Object *index) {
    return index->kind == OBJECT_SLICE && is_none(index->items[0]) && is_none(index->items[1]) &&
           is_none(index->items[2]);
}

Object *subscript_tensor(Front *front, Value *tile, Object *index) {
    Object *indices = index->kind == OBJECT_TUPLE ? index : make_tuple(front, 1, &index);
    Type given = tile->type;
    for (int i = 0, axis = 0; i < indices->count; i++) {
        Object *item = indices->items[i];
        if (is_none(item) && tile->type.rank == MAX_RANK)
            reject(front, NULL, "a block has at most %d axes", MAX_RANK);
        if (is_none(item))
            tile = build_reshape(&front->builder, tile, with_axis(tile->type, axis++, 1));
        else if (axis < tile->type.rank && item->kind == OBJECT_SLICE)
            tile = take_slice(front, tile, axis++, item);
        else if (axis < tile->type.rank)
            tile = take_position(front, tile, axis, item);
        else if (!is_whole_slice(item)) /* Triton lets a `:` stand for an axis that a scalar lacks. */
            reject(front, given.is_pointer ? "to read memory, write tl.load(pointer + offset)" : NULL,
                   "there are too many indices for %s", spell_type(front, given));
    }
    return make_tensor(front, tile);
}
