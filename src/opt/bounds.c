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
    const Inst *access;
    ValueMap twins, shadows;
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
        checker->reporter->unchecked = checker->access;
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

static Value *is_outside(Checker *checker, Builder *builder, Value *pointers, Value *origin) {
    Value *addresses = BUILD(builder, OP_BITCAST, with_dtype(pointers->type, U64), pointers);
    Value *distance =
        build_binary(builder, OP_SUB, addresses, footprint_field(checker, builder, origin, FIELD(start)));
    Value *overhang = build_integer(builder, scalar_type(U64), dtype_bytes(pointers->type.dtype) - 1);
    Value *outside = build_integer(builder, with_dtype(pointers->type, I1), 0);
    for (int level = 0; level <= checker->gap_levels; level++) {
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

static void check_access(Checker *checker, Inst *access) {
    enum { DEEPEST_TERM = 4 };
    checker->access = access;
    Value *pointers = operand(access, 0), **mask = mask_of(access), *origin = origin_of(checker, pointers);
    if (is_constant_equal(origin, (uint64_t)checker->reporter->argument_count))
        return;
    Value *unwrapped = without_wrapping(checker->function, &checker->twins, pointers);
    Builder builder = builder_before(checker->function, access);
    Value *is_wrong = build_binary(&builder, OP_NE, pointers, unwrapped);
    is_wrong = build_binary(&builder, OP_OR, is_wrong, is_outside(checker, &builder, pointers, origin));
    Value *first = build_first_true(&builder, build_binary(&builder, OP_AND, is_wrong, *mask));

    Builder inner = build_if_found(&builder, first, pointers->type);
    Site site = {access->op, access->span, pointers->type, .is_masked = !is_constant_equal(*mask, 1),
                 .masked_axes = varying_axes(*mask, DEEPEST_TERM)};
    Value *details[] = {first, uniform_source(origin), build_element(&inner, pointers, first), NULL};
    details[1] = details[1] ? details[1] : build_element(&inner, origin, first);
    details[3] = build_element(&inner, unwrapped, first);
    build_fault(checker->reporter, &inner, site, COUNT_OF(details), details);

    Value *count = build_integer(&builder, first->type, element_count(pointers->type));
    *mask = build_binary(&builder, OP_AND, *mask, build_binary(&builder, OP_EQ, first, count));
}

void check_accesses(Reporter *reporter, int gap_levels) {
    Function *function = reporter->function;
    Checker checker = {reporter, function, gap_levels, find_origins(function)};
    checker.fields = NEW_ARRAY(function->compiler, Value *, (reporter->argument_count + 1) * FOOTPRINT_WORDS);
    Insts accesses = find_user_accesses(reporter);
    for (int i = 0; i < accesses.count; i++)
        check_access(&checker, accesses.items[i]);
}
