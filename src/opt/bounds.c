/* The checker's test of each access. A live element is wrong if it lies outside the footprint of the argument
 * that its pointer came from, or if its offset would have been another had no 32-bit arithmetic wrapped. An
 * access with any wrong element is reported and skipped whole, so its mask stays as regular as it was. */
#include "base/bits.h"
#include "ir/origins.h"
#include "opt/opt.h"
#include "opt/reports.h"

/* Bands take turns, and a launch waits for its slowest program. */
enum { MOST_BANDS = 16 };
enum { FOOTPRINT_WORDS = sizeof(Footprint) / sizeof(uint64_t) };
#define FIELD(name) ((int)(offsetof(Footprint, name) / sizeof(uint64_t)))

typedef struct {
    Reporter *reporter;
    Function *function;
    int gap_levels, band_elements;
    Tracer tracer;
    Hulls hulls;    /* Its user is the access being checked. */
    Value **fields; /* Of the table, each loaded once at the top. */
} Checker;

/* Each pointer's row of the table. */
static Value *origin_of(Checker *checker, Value *pointers) {
    checker->tracer.has_met_integer = false;
    Value *origin = trace_origin(&checker->tracer, pointers);
    if (checker->tracer.has_met_integer)
        checker->reporter->unchecked = checker->hulls.user;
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
        return varying_axes(source_of(mask), depth);
    if (is_op(mask, OP_AND) && depth)
        return varying_axes(operand(mask->inst, LEFT), depth - 1) |
               varying_axes(operand(mask->inst, RIGHT), depth - 1);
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

/* Returns whether all its elements are right, or NULL if the band cannot be made. */
static Value *check_band(Checker *checker, Band *band, const Inst *access, Value *start) {
    enum { DEEPEST_TERM = 4 };
    Builder *builder = &band->builder;
    Value *pointers = operand(access, POINTERS);
    Value *mask = *mask_of(access);
    Value *origin = origin_of(checker, pointers);
    Value *unwrapped = without_wrapping(checker->function, &checker->hulls.twins, pointers);
    Site site = {.op = access->op,
                 .span = access->span,
                 .type = pointers->type,
                 .is_masked = !is_constant_equal(mask, 1),
                 .masked_axes = varying_axes(mask, DEEPEST_TERM)};
    Value **remade[] = {&pointers, &unwrapped, &mask, &origin};
    for (int i = 0; i < COUNT_OF(remade); i++) {
        *remade[i] = remake(band, *remade[i]);
        if (!*remade[i])
            return NULL;
    }
    Value *is_wrong = is_outside(checker, builder, pointers, origin, checker->gap_levels);
    is_wrong = build_binary(builder, OP_OR, is_wrong, build_binary(builder, OP_NE, pointers, unwrapped));
    is_wrong = build_binary(builder, OP_AND, is_wrong, mask);
    Value *details[] = {origin, pointers, unwrapped};
    return report_if_any(checker->reporter, builder, site, start, is_wrong,
                         (Values){.items = details, .count = COUNT_OF(details)});
}

static Value *build_count(Builder *builder, int count) {
    return build_integer(builder, scalar_type(I32), count);
}

/* The same for a whole access, by a loop over bands along its first axis that has any length. */
static Value *check_in_bands(Checker *checker, Builder *builder, const Inst *access) {
    Function *function = checker->function;
    Type type = operand(access, POINTERS)->type;
    Band band = {.rows = 1};
    if (element_count(type) <= checker->band_elements)
        return NULL;
    while (type.shape[band.axis] == 1)
        band.axis++;
    int extent = type.shape[band.axis];
    int width = element_count(type) / extent;
    int largest = larger(checker->band_elements, element_count(type) / MOST_BANDS);
    while (extent % (2 * band.rows) == 0 && 2 * band.rows * width <= largest)
        band.rows *= 2;
    Value *bounds[] = {build_count(builder, 0), build_count(builder, extent),
                       build_count(builder, band.rows)};
    Value *yes = build_integer(builder, scalar_type(I1), 1);
    Inst *loop = build_inst(builder, OP_FOR, COUNT_OF(bounds), bounds);
    band.builder = builder_at_end(function, add_block(function, loop), builder->span);
    band.first_row = add_parameter(function, loop->blocks[BODY], scalar_type(I32));
    Value *was_right = add_carried(function, loop, yes);
    Value *start = build_binary(&band.builder, OP_MUL, band.first_row, build_count(&band.builder, width));
    Value *is_right = check_band(checker, &band, access, start);
    if (!is_right) {
        erase_inst(loop);
        return NULL;
    }
    is_right = build_binary(&band.builder, OP_AND, was_right, is_right);
    build_inst(&band.builder, OP_YIELD, OPERANDS(is_right));
    return result(loop);
}

static void check_access(Checker *checker, Inst *access) {
    checker->hulls.user = access;
    Value *origin = origin_of(checker, operand(access, POINTERS));
    if (is_constant_equal(origin, (uint64_t)checker->reporter->argument_count))
        return;
    Builder builder = builder_before(checker->function, access);
    Value *is_sure = is_surely_inside(checker, &builder, operand(access, POINTERS), origin);
    Inst *branch = build_if(&builder, is_sure).block->owner;
    Builder unsure = builder_before(checker->function, branch->blocks[IF_ELSE]->last);
    add_operand(checker->function, branch->blocks[IF_THEN]->last, is_sure);
    Value *verdict = check_in_bands(checker, &unsure, access);
    verdict =
        verdict ? verdict : check_band(checker, &(Band){.builder = unsure}, access, build_count(&unsure, 0));
    add_operand(checker->function, unsure.before, verdict);
    Value *is_right = add_result(checker->function, branch, is_sure->type);
    *mask_of(access) = build_binary(&builder, OP_AND, *mask_of(access), is_right);
}

void check_accesses(Reporter *reporter, int gap_levels, int band_elements) {
    Function *function = reporter->function;
    Checker checker = {.reporter = reporter,
                       .function = function,
                       .gap_levels = gap_levels,
                       .band_elements = band_elements,
                       .tracer = open_tracer(function, reporter->argument_count),
                       .hulls = {.function = function}};
    checker.fields = NEW_ARRAY(function->compiler, Value *, (reporter->argument_count + 1) * FOOTPRINT_WORDS);
    Insts accesses = find_user_accesses(reporter);
    for (int i = 0; i < accesses.count; i++)
        check_access(&checker, accesses.items[i]);
    remove_dead_code(function); /* Before what was remade can be merged with it. */
}
