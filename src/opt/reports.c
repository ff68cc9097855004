/* Lowers prints and assertions to writes to the log that opt/reports.h describes. */
#include "opt/reports.h"

#include "base/bits.h"
#include "ir/origins.h"
#include "opt/opt.h"

static Value *build_word(Builder *builder, uint64_t number) {
    return build_constant(builder, scalar_type(U64), number);
}

static Value *build_true(Builder *builder, Type shape) {
    return build_integer(builder, with_dtype(shape, I1), 1);
}

/* Zero-extended. */
static Value *build_bits(Builder *builder, Value *value) {
    static const Dtype by_size[] = {[1] = U8, [2] = U16, [4] = U32, [8] = U64};
    if (value->type.is_pointer || value->type.dtype != I1)
        value =
            BUILD(builder, OP_BITCAST, with_dtype(value->type, by_size[element_bytes(value->type)]), value);
    return build_cast(builder, value, U64);
}

static Value *build_indices(Builder *builder, Type shape) {
    Value *indices = build_integer(builder, with_dtype(shape, I32), 0);
    for (int axis = shape.rank - 1, stride = 1; axis >= 0; stride *= shape.shape[axis--]) {
        Value *along = build_binary(builder, OP_MUL, build_positions(builder, shape, axis),
                                    build_integer(builder, scalar_type(I32), stride));
        indices = build_binary(builder, OP_ADD, indices, along);
    }
    return indices;
}

/* One reduction is the least code, but flattening a padded tile would cost more than it saves. */
static Value *build_minimum(Builder *builder, Value *tile) {
    Function *function = builder->function;
    if (tile->type.rank && is_power_of_two((uint64_t)element_count(tile->type)))
        tile = build_reshape(builder, tile, with_axis((Type){0}, 0, element_count(tile->type)));
    while (tile->type.rank) {
        tile = BUILD(builder, OP_REDUCE, without_axis(tile->type, 0), tile);
        Builder inner = builder_at_end(function, add_block(function, tile->inst), builder->span);
        Value *a = add_parameter(function, inner.block, element_type(tile->type));
        Value *least = build_binary(&inner, OP_MIN, a, add_parameter(function, inner.block, a->type));
        build_inst(&inner, OP_YIELD, OPERANDS(least));
    }
    return tile;
}

Builder build_if(Builder *builder, Value *condition) {
    Inst *branch = build_inst(builder, OP_IF, OPERANDS(condition));
    for (int arm = 0; arm < 2; arm++) {
        Builder inner =
            builder_at_end(builder->function, add_block(builder->function, branch), builder->span);
        build_inst(&inner, OP_YIELD, 0, NULL);
    }
    return builder_before(builder->function, branch->blocks[IF_THEN]->last);
}

static Value *word_at(Builder *builder, Value *words, int index) {
    return build_binary(builder, OP_OFFSET, words, build_word(builder, (uint64_t)index));
}

static void build_store(Builder *builder, Value *pointers, Value *words) {
    build_inst(builder, OP_STORE, OPERANDS(pointers, words, build_true(builder, words->type)));
}

static Value *update_log(const Reporter *reporter, Builder *builder, int index, AtomicKind kind,
                         Value *word) {
    Value *place = word_at(builder, reporter->log, index);
    Value *old = BUILD(builder, OP_ATOMIC, word->type, place, word, build_true(builder, word->type));
    old->inst->attributes.atomic.kind = kind;
    return old;
}

/* Returns a pointer to the record. */
static Value *open_record(Reporter *reporter, Builder *builder, Site site, int region, Value *start) {
    Value *record = build_binary(builder, OP_OFFSET, word_at(builder, reporter->log, region), start);
    build_store(builder, word_at(builder, record, RECORD_SITE),
                build_word(builder, (uint64_t)reporter->sites.count));
    build_store(builder, word_at(builder, record, RECORD_PROGRAM), reporter->program);
    PUSH(reporter->function->compiler, reporter->sites, site);
    return record;
}

/* Leaves the builder where the rest of the record is to be written, and returns a pointer to it. */
static Value *open_fault(Reporter *reporter, Builder *builder, Site site) {
    Value *lowest = update_log(reporter, builder, LOG_FAULTING_PROGRAM, ATOMIC_MIN, reporter->program);
    *builder = build_if(builder, build_binary(builder, OP_LT, reporter->program, lowest));
    Value *turn = update_log(reporter, builder, LOG_FAULT_COUNT, ATOMIC_ADD, build_word(builder, 1));
    turn = build_binary(builder, OP_AND, turn, build_word(builder, FAULT_RING - 1));
    return open_record(reporter, builder, site, LOG_FAULTS,
                       build_binary(builder, OP_MUL, turn, build_word(builder, FAULT_WORDS)));
}

static void store_chosen(Builder *builder, Value *place, Value *tile, Value *is_chosen) {
    if (uniform_source(tile)) {
        build_store(builder, place, build_bits(builder, uniform_source(tile)));
        return;
    }
    Value *bits = build_bits(builder, tile);
    build_inst(builder, OP_STORE, OPERANDS(build_broadcast(builder, place, bits->type), bits, is_chosen));
}

Value *report_if_any(Reporter *reporter, Builder *builder, Site site, Value *start, Value *is_wrong,
                     Values details) {
    Type shape = is_wrong->type;
    Value *count = build_integer(builder, scalar_type(I32), element_count(shape));
    Value *indices = build_indices(builder, shape);
    Value *counts = build_broadcast(builder, count, shape);
    Value *first =
        build_minimum(builder, BUILD(builder, OP_SELECT, indices->type, is_wrong, indices, counts));

    Builder inner = build_if(builder, build_binary(builder, OP_LT, first, count));
    Value *record = open_fault(reporter, &inner, site);
    Value *element = build_bits(&inner, build_binary(&inner, OP_ADD, start, first));
    build_store(&inner, word_at(&inner, record, FAULT_ELEMENT), element);
    Value *is_first = build_binary(&inner, OP_EQ, indices, first);
    for (int i = 0; i < details.count; i++)
        store_chosen(&inner, word_at(&inner, record, FAULT_ORIGIN + i), details.items[i], is_first);
    return build_binary(builder, OP_EQ, first, count);
}

static Site site_of(const Function *function, const Inst *inst) {
    return (Site){.op = inst->op,
                  .span = inst->span,
                  .type = inst->operands.count ? operand(inst, SOURCE)->type : (Type){.dtype = DTYPE_COUNT},
                  .text = function->texts.items[inst->attributes.text],
                  .is_hexadecimal = (inst->attributes.flags & FLAG_HEXADECIMAL) != 0};
}

/* The record that crosses the end of the room is cut short, so that the host can tell where to stop. */
static void lower_print(Inst *print, void *context) {
    Reporter *reporter = context;
    if (print->op != OP_PRINT)
        return;
    Builder outer = builder_before(reporter->function, print);
    Builder *builder = &outer;
    Site site = site_of(reporter->function, print);
    Value *length = build_word(builder, RECORD_BODY + (uint64_t)element_count(site.type));
    Value *start = update_log(reporter, builder, LOG_PRINTED_WORDS, ATOMIC_ADD, length);
    Builder inner = build_if(
        builder, build_binary(builder, OP_LE, start, build_word(builder, PRINTED_WORDS - RECORD_BODY)));
    Value *record = open_record(reporter, &inner, site, LOG_PRINTS, start);
    if (!print->operands.count)
        return;
    Value *end = build_binary(&inner, OP_ADD, start, length);
    inner = build_if(&inner, build_binary(&inner, OP_LE, end, build_word(&inner, PRINTED_WORDS)));
    Value *places = build_binary(&inner, OP_OFFSET, word_at(&inner, record, RECORD_BODY),
                                 build_indices(&inner, site.type));
    build_store(&inner, places, build_bits(&inner, operand(print, SOURCE)));
}

static void lower_assertion(Inst *assertion, void *context) {
    Reporter *reporter = context;
    if (assertion->op != OP_ASSERT)
        return;
    Builder builder = builder_before(reporter->function, assertion);
    Value *holds = operand(assertion, CONDITION);
    Value *fails = build_binary(&builder, OP_XOR, holds, build_true(&builder, holds->type));
    report_if_any(reporter, &builder, site_of(reporter->function, assertion),
                  build_integer(&builder, scalar_type(I32), 0), fails, (Values){0});
}

static void remove_print(Inst *inst, void *context) {
    (void)context;
    if (inst->op == OP_PRINT)
        erase_inst(inst);
}

static void remove_assertion(Inst *inst, void *kept_flags) {
    if (inst->op == OP_ASSERT && !(inst->attributes.flags & *(unsigned *)kept_flags))
        erase_inst(inst);
}

void remove_prints(Function *function) {
    visit_insts(function->body, remove_print, NULL);
}

static void make_fatal(Inst *inst, void *context) {
    (void)context;
    if (inst->op == OP_ASSERT)
        inst->attributes.flags |= FLAG_FATAL;
}

void make_assertions_fatal(Function *function) {
    visit_insts(function->body, make_fatal, NULL);
}

void remove_debug_assertions(Function *function) {
    visit_insts(function->body, remove_assertion, &(unsigned){FLAG_FATAL});
}

void remove_reports(Function *function) {
    remove_prints(function);
    visit_insts(function->body, remove_assertion, &(unsigned){0});
}

typedef struct {
    const Reporter *reporter;
    const int *origins;
    Insts found;
} Collector;

static void collect_access(Inst *inst, void *context) {
    Collector *collector = context;
    if (is_access(inst) &&
        collector->origins[operand(inst, POINTERS)->id] < collector->reporter->argument_count)
        PUSH(collector->reporter->function->compiler, collector->found, inst);
}

Insts find_user_accesses(const Reporter *reporter) {
    Collector collector = {.reporter = reporter, .origins = find_origins(reporter->function)};
    visit_insts(reporter->function->body, collect_access, &collector);
    return collector.found;
}

static Value *read_faulting_program(const Reporter *reporter, Builder *builder) {
    Value *place = word_at(builder, reporter->log, LOG_FAULTING_PROGRAM);
    Value *zero = build_word(builder, 0);
    Value *program = BUILD(builder, OP_LOAD, zero->type, place, build_true(builder, zero->type), zero);
    program->inst->attributes.flags = FLAG_VOLATILE;
    return program;
}

/* An assertion often guards an access, so a program that has failed one touches no more memory. Lower
 * programs go on, or what they then computed from missing loads could be reported in its place. */
static void stop_accesses_after_faults(const Reporter *reporter) {
    Insts accesses = find_user_accesses(reporter);
    for (int i = 0; i < accesses.count; i++) {
        Builder builder = builder_before(reporter->function, accesses.items[i]);
        Value *goes_on =
            build_binary(&builder, OP_LT, reporter->program, read_faulting_program(reporter, &builder));
        Value **mask = mask_of(accesses.items[i]);
        *mask = build_binary(&builder, OP_AND, *mask, goes_on);
    }
}

static void leave_loop(Inst *loop, void *reporter) {
    if (loop->op != OP_WHILE)
        return;
    Inst *test = loop->blocks[WHILE_TEST]->last;
    Builder builder = builder_before(((Reporter *)reporter)->function, test);
    Value *faulting = read_faulting_program(reporter, &builder);
    Value *is_well = build_binary(&builder, OP_EQ, faulting, build_word(&builder, NO_PROGRAM));
    test->operands.items[CONDITION] = build_binary(&builder, OP_AND, operand(test, CONDITION), is_well);
}

void leave_loops_after_faults(const Reporter *reporter) {
    visit_insts(reporter->function->body, leave_loop, (void *)reporter);
}

static Value *build_grid_op(Builder *builder, Op op, int axis) {
    Value *value = build_value(builder, op, scalar_type(I32), 0, NULL);
    value->inst->attributes.axis = axis;
    return build_cast(builder, value, U64);
}

Reporter lower_reports(Function *function, bool checks_assertions) {
    Reporter reporter = {.function = function, .argument_count = function->parameters.count};
    reporter.log =
        add_argument(function, pointer_type(U64), (Parameter){.name = "log", .divisor = sizeof(uint64_t)});
    reporter.footprints = add_argument(function, pointer_type(U64),
                                       (Parameter){.name = "footprints", .divisor = sizeof(uint64_t)});
    Builder top = builder_before(function, function->body->first);
    reporter.program = build_grid_op(&top, OP_PROGRAM_ID, 2);
    for (int axis = 1; axis >= 0; axis--) {
        Value *earlier =
            build_binary(&top, OP_MUL, reporter.program, build_grid_op(&top, OP_NUM_PROGRAMS, axis));
        reporter.program = build_binary(&top, OP_ADD, earlier, build_grid_op(&top, OP_PROGRAM_ID, axis));
    }
    visit_insts(function->body, lower_print, &reporter);
    if (checks_assertions && find_op(function->body, OP_ASSERT)) {
        visit_insts(function->body, lower_assertion, &reporter);
        lower_windows(function);
        stop_accesses_after_faults(&reporter);
    }
    remove_reports(function);
    return reporter;
}
