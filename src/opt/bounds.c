/* The checker's test of each access. A live element is wrong if it lies outside the footprint of the argument
 * that its pointer came from, or if its offset would have been another had no 32-bit arithmetic wrapped. An
 * access with any wrong element is reported and skipped whole, so its mask stays as regular as it was. */
#include "ir/origins.h"
#include "opt/opt.h"
#include "opt/reports.h"

enum { FOOTPRINT_WORDS = sizeof(Footprint) / sizeof(uint64_t) };
#define FIELD(name) ((int)(offsetof(Footprint, name) / sizeof(uint64_t)))

typedef struct {
    Reporter *reporter;
    Function *function;
    int gap_levels;
    const int *origins;
    Hulls hulls; /* Its user is the access being checked. */
    ValueMap shadows;
    Map remade;
    Value **fields; /* Of the table, each loaded once at the top. */
} Checker;

static Value *origin_of(Checker *checker, Value *pointers);

static Value *follow_channel(Checker *checker, Inst *inst, int index, Value *pointers) {
    int added = add_channel_beside(checker->function, inst, index, with_dtype(pointers->type, I32));
    Channel old = channel_of(inst, index), new = channel_of(inst, added);
    for (int i = 0; i < old.output_count; i++)
        map_value(checker->function, &checker->shadows, old.outputs[i], new.outputs[i]);
    for (int i = 0; i < 2; i++) {
        Value *origin = origin_of(checker, *channel_of(inst, index).inputs[i]);
        *channel_of(inst, added).inputs[i] = origin;
    }
    return mapped(&checker->shadows, pointers);
}

static Value *follow_inst(Checker *checker, Builder *builder, const Inst *inst, Type type) {
    if (!inst || inst->block_count || !inst->operands.count ||
        !operand(inst, inst->op == OP_SELECT)->type.is_pointer || has_flag(inst, READS_MEMORY)) {
        checker->reporter->unchecked = checker->hulls.user;
        return build_integer(builder, type, checker->reporter->argument_count);
    }
    if (inst->op == OP_OFFSET || inst->op == OP_BITCAST || inst->op == OP_HINT)
        return origin_of(checker, operand(inst, 0));
    Inst *copy = build_copy(builder, inst, NULL);
    result(copy)->type = type;
    for (int i = 0; i < inst->operands.count; i++)
        if (operand(inst, i)->type.is_pointer)
            copy->operands.items[i] = origin_of(checker, operand(inst, i));
    return result(copy);
}

/* Each pointer's row of the table. Where that is not known beforehand, it goes wherever the pointer goes. */
static Value *origin_of(Checker *checker, Value *pointers) {
    Value *origin = mapped(&checker->shadows, pointers);
    if (origin != pointers)
        return origin;
    Builder builder = builder_after(checker->function, pointers);
    Type type = with_dtype(pointers->type, I32);
    int index;
    if (checker->origins[pointers->id] >= 0)
        origin = build_integer(&builder, type, checker->origins[pointers->id]);
    else if (find_channel(pointers, &index))
        origin = follow_channel(checker, pointers->inst ? pointers->inst : pointers->block->owner, index,
                                pointers);
    else
        origin = follow_inst(checker, &builder, pointers->inst, type);
    map_value(checker->function, &checker->shadows, pointers, origin);
    return origin;
}

static Value *load_words(const Checker *checker, Builder *builder, Value *indices) {
    Value *zeros = build_integer(builder, with_dtype(indices->type, U64), 0);
    Value *places = build_binary(builder, OP_OFFSET, checker->reporter->footprints, indices);
    return BUILD(builder, OP_LOAD, zeros->type, places,
                 build_integer(builder, with_dtype(zeros->type, I1), 1), zeros);
}

static Value *footprint_field(Checker *checker, Builder *builder, Value *origin, int field) {
    uint64_t row;
    if (!is_constant(origin, &row)) {
        Value *rows =
            build_binary(builder, OP_MUL, origin, build_integer(builder, origin->type, FOOTPRINT_WORDS));
        return load_words(checker, builder,
                          build_binary(builder, OP_ADD, rows, build_integer(builder, rows->type, field)));
    }
    int index = (int)row * FOOTPRINT_WORDS + field;
    Builder top = builder_before(checker->function, checker->function->body->first);
    if (!checker->fields[index])
        checker->fields[index] = load_words(checker, &top, build_integer(&top, scalar_type(I32), index));
    return checker->fields[index];
}

static Value *is_outside(Checker *checker, Builder *builder, Value *pointers, Value *origin, int gap_levels) {
    Value *addresses = BUILD(builder, OP_BITCAST, with_dtype(pointers->type, U64), pointers);
    Value *distance =
        build_binary(builder, OP_SUB, addresses, footprint_field(checker, builder, origin, FIELD(start)));
    Value *overhang = build_integer(builder, scalar_type(U64), dtype_bytes(pointers->type.dtype) - 1);
    Value *outside = build_integer(builder, with_dtype(pointers->type, I1), 0);
    for (int level = 0; level <= gap_levels; level++) {
        if (level)
            distance = build_binary(builder, OP_REM, distance,
                                    footprint_field(checker, builder, origin, FIELD(periods) + level - 1));
        Value *limit = footprint_field(checker, builder, origin, FIELD(limits) + level);
        limit = build_binary(builder, OP_SUB, build_binary(builder, OP_MAX, limit, overhang), overhang);
        outside = build_binary(builder, OP_OR, outside, build_binary(builder, OP_LE, limit, distance));
    }
    return outside;
}

/* For the hint. Simplification has left each part of a mask with only the axes that it needs. */
static unsigned varying_axes(const Value *mask, int depth) {
    if (is_op(mask, OP_BROADCAST))
        return varying_axes(operand(mask->inst, 0), depth);
    if (is_op(mask, OP_AND) && depth)
        return varying_axes(operand(mask->inst, 0), depth - 1) |
               varying_axes(operand(mask->inst, 1), depth - 1);
    unsigned axes = 0;
    for (int axis = 0; axis < mask->type.rank; axis++)
        axes |= (unsigned)(mask->type.shape[axis] > 1) << axis;
    return axes;
}

/* Whether the whole tile, masked or not, lies in a footprint that has no gaps. */
static Value *is_surely_inside(Checker *checker, Builder *builder, Value *pointers, Value *origin) {
    uint64_t row;
    if (!pointers->type.rank || !is_constant(origin, &row))
        return build_integer(builder, scalar_type(I1), 0);
    Hull hull = find_hull(&checker->hulls, pointers);
    for (int end = 0; end < 2; end++) {
        Value *pointer = BUILD(builder, OP_BITCAST, element_type(pointers->type), end ? hull.high : hull.low);
        Value *outside = is_outside(checker, builder, pointer, origin, 0);
        hull.holds = build_binary(builder, OP_LT, outside, hull.holds);
    }
    if (!checker->gap_levels)
        return hull.holds;
    Value *is_dense = build_binary(builder, OP_LT, footprint_field(checker, builder, origin, FIELD(limits)),
                                   footprint_field(checker, builder, origin, FIELD(limits) + 1));
    return build_binary(builder, OP_AND, hull.holds, is_dense);
}

/* Computes a tile's index arithmetic again where the builder is, so that it costs nothing elsewhere. */
static Value *remake(Checker *checker, Builder *builder, Value *tile, int depth) {
    const Inst *inst = tile->inst;
    if (!depth || !tile->type.rank || !inst || !has_flag(inst, PURE) || has_flag(inst, COSTLY))
        return tile;
    const void *key[] = {tile, builder->block};
    Value **copy =
        (Value **)map_place(checker->function->compiler, &checker->remade, (const void *)key, sizeof key);
    if (*copy)
        return *copy;
    Value *operands[3];
    for (int i = 0; i < inst->operands.count; i++)
        operands[i] = remake(checker, builder, operand(inst, i), depth - 1);
    *copy = build_value(builder, inst->op, tile->type, inst->operands.count, operands);
    (*copy)->inst->attributes = inst->attributes;
    return *copy;
}

/* Returns whether all are right. */
static Value *check_each_element(Checker *checker, Builder *builder, const Inst *access, Value *origin) {
    enum { DEEPEST_TERM = 4, DEEPEST_REMAKE = 16 };
    Value *pointers = operand(access, 0), *mask = *mask_of(access);
    Site site = {access->op, access->span, pointers->type, .is_masked = !is_constant_equal(mask, 1),
                 .masked_axes = varying_axes(mask, DEEPEST_TERM)};
    Value *unwrapped = without_wrapping(checker->function, &checker->hulls.twins, pointers);
    unwrapped = remake(checker, builder, unwrapped, DEEPEST_REMAKE);
    pointers = remake(checker, builder, pointers, DEEPEST_REMAKE);
    mask = remake(checker, builder, mask, DEEPEST_REMAKE);
    Value *is_wrong = is_outside(checker, builder, pointers, origin, checker->gap_levels);
    is_wrong = build_binary(builder, OP_OR, is_wrong, build_binary(builder, OP_NE, pointers, unwrapped));
    Value *first = build_first_true(builder, build_binary(builder, OP_AND, is_wrong, mask));

    Builder inner = build_if_found(builder, first, pointers->type);
    Value *row = uniform_source(origin) ? uniform_source(origin) : build_element(&inner, origin, first);
    Value *address = build_element(&inner, pointers, first), *meant = build_element(&inner, unwrapped, first);
    build_fault(checker->reporter, &inner, site, OPERANDS(first, row, address, meant));
    return build_binary(builder, OP_EQ, first, build_integer(builder, first->type, element_count(site.type)));
}

static void check_access(Checker *checker, Inst *access) {
    checker->hulls.user = access;
    Value *origin = origin_of(checker, operand(access, 0));
    if (is_constant_equal(origin, (uint64_t)checker->reporter->argument_count))
        return;
    Builder builder = builder_before(checker->function, access);
    Value *is_sure = is_surely_inside(checker, &builder, operand(access, 0), origin);
    Inst *branch = build_if(&builder, is_sure).block->owner;
    Builder unsure = builder_before(checker->function, branch->blocks[1]->last);
    add_operand(checker->function, branch->blocks[0]->last, is_sure);
    add_operand(checker->function, unsure.before, check_each_element(checker, &unsure, access, origin));
    Value *is_right = add_result(checker->function, branch, is_sure->type);
    *mask_of(access) = build_binary(&builder, OP_AND, *mask_of(access), is_right);
}

void check_accesses(Reporter *reporter, int gap_levels) {
    Function *function = reporter->function;
    Checker checker = {reporter, function, gap_levels, find_origins(function), {function}};
    checker.fields = NEW_ARRAY(function->compiler, Value *, (reporter->argument_count + 1) * FOOTPRINT_WORDS);
    Insts accesses = find_user_accesses(reporter);
    for (int i = 0; i < accesses.count; i++)
        check_access(&checker, accesses.items[i]);
    remove_dead_code(function); /* Before what was remade can be merged with it. */
}
