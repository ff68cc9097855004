#include "ir/facts.h"

#include "base/bits.h"

enum { MAX_ALIGNMENT = 30 };

typedef struct {
    Facts *facts;
    bool ignores_wrapping; /* These are the likely facts. */
    const Facts *likely;   /* Once they have been found. */
    bool has_lost_steps;   /* The likely facts would say more. */
    bool *assumed;         /* By value id: the user has promised that it is not negative. */
    bool *is_met;          /* By value id, for the first result of a loop. */
} Analysis;

static uint64_t step_of(const Facts *facts, uint32_t bit) {
    return facts->steps[trailing_zeros(bit)];
}

static void set_step(Facts *facts, uint32_t bit, uint64_t step) {
    facts->known |= bit;
    facts->steps[trailing_zeros(bit)] = step;
}

uint32_t constant_bits(const Facts *facts) {
    uint32_t bits = 0;
    FOR_EACH_BIT (bit, facts->known)
        bits |= step_of(facts, bit) ? 0 : bit;
    return bits;
}

uint32_t bit_with_step(const Facts *facts, uint64_t step) {
    FOR_EACH_BIT (bit, facts->known)
        if (step_of(facts, bit) == step)
            return bit;
    return 0;
}

static Facts keep_only(Facts facts, uint32_t bits) {
    FOR_EACH_BIT (bit, facts.known & ~bits) {
        facts.alignment = smaller(facts.alignment, trailing_zeros(step_of(&facts, bit)));
        facts.steps[trailing_zeros(bit)] = 0;
    }
    facts.known &= bits;
    return facts;
}

uint64_t reach_if_apart(const Facts *facts, Type type) {
    uint64_t reach = (uint64_t)dtype_bytes(type.dtype);
    for (uint32_t rest = index_bits(type); rest; rest ^= lowest_bit(rest)) {
        uint64_t step = facts->steps[trailing_zeros(rest)];
        if (!(facts->known & lowest_bit(rest)) || step < reach || step > UINT32_MAX)
            return 0;
        reach += step;
    }
    return reach;
}

int alignment_without(const Facts *facts, uint32_t bits) {
    return keep_only(*facts, bits).alignment;
}

uint32_t source_index(const Inst *view, uint32_t index) {
    if (view->op == OP_RESHAPE || view->op == OP_SPLIT)
        return view->op == OP_SPLIT ? index << 1 : index;
    Type from = operand(view, SOURCE)->type;
    Type to = result(view)->type;
    uint32_t source = 0;
    for (int axis = 0; axis < from.rank; axis++) {
        int source_axis = view->op == OP_PERMUTE ? view->attributes.order[axis] : axis;
        uint32_t bits = axis_bits(to, axis);
        uint32_t source_bits = axis_bits(from, source_axis);
        if (!bits || !source_bits)
            continue;
        /* An axis has neighbouring bits, so shifts move them all. */
        uint32_t position = (index & bits) >> trailing_zeros(bits);
        source |= position << trailing_zeros(source_bits) & source_bits;
    }
    return source;
}

static Facts through_view(const Inst *view, Facts source) {
    Facts facts = keep_only(source, 0);
    facts.alignment = source.alignment;
    FOR_EACH_BIT (bit, index_bits(result(view)->type)) {
        uint32_t from = source_index(view, bit);
        if (!from || from & source.known)
            set_step(&facts, bit, from ? step_of(&source, from) : 0);
    }
    return facts;
}

static Facts scaled(Facts facts, uint64_t factor) {
    FOR_EACH_BIT (bit, facts.known)
        set_step(&facts, bit, step_of(&facts, bit) * factor);
    facts.alignment = smaller(facts.alignment + trailing_zeros(factor), MAX_ALIGNMENT);
    facts.not_negative &= (int64_t)factor >= 0;
    return facts;
}

static Facts sum(Facts a, Facts b) {
    a = keep_only(a, b.known);
    b = keep_only(b, a.known);
    FOR_EACH_BIT (bit, a.known)
        set_step(&a, bit, step_of(&a, bit) + step_of(&b, bit));
    a.alignment = smaller(a.alignment, b.alignment);
    a.not_negative &= b.not_negative;
    return a;
}

/* What holds of a value that is either `a` or `b`, the choice not depending on `bits`. */
static Facts either(Facts a, Facts b, uint32_t bits) {
    bits &= a.known & b.known;
    FOR_EACH_BIT (bit, bits)
        bits ^= step_of(&a, bit) == step_of(&b, bit) ? 0 : bit;
    a = keep_only(a, bits);
    a.alignment = smaller(a.alignment, alignment_without(&b, bits));
    a.not_negative &= b.not_negative;
    a.arguments |= b.arguments;
    return a;
}

/* The part of x's variation that stays between two neighbouring multiples of 2^block, or of the largest
 * smaller power of two for which there is such a part. */
static Facts within_aligned_block(Facts x, int block) {
    for (block = smaller(block, x.alignment);; block--) {
        uint32_t small = 0;
        uint64_t reach = 0;
        FOR_EACH_BIT (bit, x.known) {
            if (step_of(&x, bit) >> block)
                continue;
            small |= bit;
            reach += step_of(&x, bit);
        }
        Facts part = keep_only(x, small);
        if (part.alignment >= block && reach >> block == 0) {
            part.alignment = block;
            return part;
        }
    }
}

uint32_t aligned_bits(const Facts *facts) {
    return within_aligned_block(*facts, MAX_ALIGNMENT).known;
}

/* The part of x's variation that stays between two neighbouring multiples of the power of two that divides
 * y. Along those bits x < y cannot change, nor can x / y. */
static Facts within_blocks(Facts x, const Facts *y) {
    return within_aligned_block(keep_only(x, constant_bits(y)), alignment_without(y, 0));
}

/* A step is known modulo 2^32. Between elements that are near each other, a small one is the true distance.
 */
static uint32_t bits_with_small_steps(const Facts *facts) {
    enum { LIMIT = 1 << 24 };
    uint32_t bits = 0;
    FOR_EACH_BIT (bit, facts->known)
        if (step_of(facts, bit) + LIMIT < 2 * LIMIT)
            bits |= bit;
    return bits;
}

/* What is left of an integer's facts once `user` has extended it to 64 bits. */
static Facts widened(Analysis *analysis, const Inst *user, const Value *integer) {
    Facts facts = analysis->facts[integer->id];
    int width = dtype_info[integer->type.dtype].bits;
    if (width == 64)
        return facts;
    if (width < 32)
        return keep_only(facts, constant_bits(&facts));
    Facts unwrapped = keep_only(facts, bits_with_small_steps(&facts));
    if (analysis->ignores_wrapping || user->attributes.flags & FLAG_NO_WRAP)
        return unwrapped;
    uint32_t sure = aligned_bits(&unwrapped);
    analysis->has_lost_steps |= sure != unwrapped.known;
    return keep_only(unwrapped, sure);
}

bool divides_magnitudes(const Facts *facts, const Inst *division) {
    return facts[operand(division, LEFT)->id].not_negative || division->attributes.flags & FLAG_NOT_NEGATIVE;
}

/* `multiple_of` speaks of the first element of each run, also of runs whose steps are only likely. */
static int promised_alignment(const Analysis *analysis, const Inst *hint, const Facts *facts, int promised) {
    if (!analysis->likely)
        return promised;
    return smaller(promised, alignment_without(&analysis->likely[result(hint)->id], facts->known));
}

static Facts hinted(const Analysis *analysis, const Inst *inst, Facts facts) {
    /* The launch knows better, and since Triton ignores a hint about an argument, some kernels have false
     * ones. */
    if (!operand(inst, SOURCE)->inst && !operand(inst, SOURCE)->block->owner)
        return facts;
    Type type = result(inst)->type;
    uint64_t unit = type.is_pointer ? (uint64_t)dtype_bytes(type.dtype) : 1;
    for (int axis = 0; axis < larger(type.rank, 1); axis++) {
        int count =
            smaller(trailing_zeros((uint32_t)larger(inst->attributes.hint.numbers[axis], 1)), MAX_ALIGNMENT);
        uint32_t along = type.rank ? axis_bits(type, axis) : 0;
        if (inst->attributes.hint.kind == HINT_MULTIPLE_OF) {
            facts.alignment = larger(facts.alignment, promised_alignment(analysis, inst, &facts, count));
            continue;
        }
        /* Such promises are often true only of the widest vector, so they are believed no further. */
        uint32_t added = deposit_bits((uint32_t)low_bits(count), along) & ~facts.known;
        FOR_EACH_BIT (bit, added)
            set_step(&facts, bit,
                     inst->attributes.hint.kind == HINT_CONTIGUOUS ? unit * extract_bits(bit, along) : 0);
        facts = keep_only(facts, ~added | deposit_bits(15, along));
    }
    return facts;
}

/* Knows only that equal operands give equal results. */
static Facts opaque(const Analysis *analysis, const Inst *inst, Type type) {
    Facts facts = {.arguments = type.is_pointer ? UINT64_MAX : 0};
    facts.alignment = type.is_pointer ? trailing_zeros((uint64_t)dtype_bytes(type.dtype)) : 0;
    facts.not_negative = !type.is_pointer && !is_signed(type.dtype) && !is_float(type.dtype);
    if (inst && (has_flag(inst, ELEMENTWISE) || inst->op == OP_LOAD)) {
        facts.known = index_bits(type);
        for (int i = 0; i < inst->operands.count; i++)
            facts.known &= constant_bits(&analysis->facts[operand(inst, i)->id]);
    }
    return facts;
}

/* The index bits along which a dividend seldom passes a multiple of a constant divisor. */
static uint32_t bits_within_period(const Facts *dividend, const Inst *division) {
    enum { SHORTEST_PERIOD = 4 }; /* In a shorter one, even neighbours often lie on either side. */
    uint64_t period;
    uint32_t bits = 0;
    if (!is_constant(operand(division, RIGHT), &period) || period < SHORTEST_PERIOD || period > INT32_MAX)
        return 0;
    FOR_EACH_BIT (bit, dividend->known)
        if (step_of(dividend, bit) <= period / 2)
            bits |= bit;
    return bits;
}

static Facts division_facts(Analysis *analysis, const Inst *inst, Facts facts) {
    const Facts *dividend = &analysis->facts[operand(inst, LEFT)->id];
    const Facts *divisor = &analysis->facts[operand(inst, RIGHT)->id];
    Facts part = within_blocks(*dividend, divisor);
    uint32_t likely_bits = bits_within_period(dividend, inst) & ~part.known;
    analysis->has_lost_steps |= likely_bits != 0;
    if (analysis->ignores_wrapping)
        FOR_EACH_BIT (bit, likely_bits)
            set_step(&part, bit, step_of(dividend, bit));
    if (!divides_magnitudes(analysis->facts, inst)) {
        analysis->has_lost_steps |= (part.known & ~facts.known) != 0;
        if (inst->op == OP_REM)
            facts.alignment = smaller(alignment_without(dividend, 0), alignment_without(divisor, 0));
        return facts;
    }
    if (inst->op == OP_REM) {
        part.not_negative = true;
        return part;
    }
    facts.known |= part.known;
    /* A count that a program's number is divided by is seldom negative. */
    facts.not_negative |= divisor->not_negative || (analysis->ignores_wrapping && !result(inst)->type.rank);
    return facts;
}

/* For the ops that may wrap. `facts` are those of any element-wise op. */
static Facts ring_facts(const Inst *inst, Facts a, Facts b, Facts facts) {
    uint64_t constant = 0;
    bool by_constant = is_constant(operand(inst, RIGHT), &constant);
    switch (inst->op) {
    case OP_ADD: return sum(a, b);
    case OP_SUB: return sum(a, scaled(b, UINT64_MAX));
    case OP_SHL: return by_constant && constant < MAX_ALIGNMENT ? scaled(a, (uint64_t)1 << constant) : facts;
    default: break;
    }
    if (by_constant)
        return scaled(a, (uint64_t)sign_extend(constant, dtype_info[result(inst)->type.dtype].bits));
    facts.alignment = smaller(alignment_without(&a, 0) + alignment_without(&b, 0), MAX_ALIGNMENT);
    facts.not_negative |= a.not_negative && b.not_negative;
    return facts;
}

static Facts integer_facts(Analysis *analysis, const Inst *inst, Facts a, Facts b, Facts facts) {
    int a_zeros = alignment_without(&a, 0);
    int b_zeros = alignment_without(&b, 0);
    bool keeps_sign = a.not_negative && b.not_negative;
    switch (inst->op) {
    case OP_ADD:
    case OP_SUB:
    case OP_SHL:
    case OP_MUL:
        facts = ring_facts(inst, a, b, facts);
        if (!analysis->ignores_wrapping)
            facts.not_negative = !is_signed(result(inst)->type.dtype);
        return facts;
    case OP_REM:
    case OP_DIV: return division_facts(analysis, inst, facts);
    case OP_MAX: keeps_sign = a.not_negative || b.not_negative; /* fall through */
    case OP_MIN:
    case OP_OR:
    case OP_XOR: facts.alignment = smaller(a_zeros, b_zeros); break;
    case OP_AND:
        facts.alignment = larger(a_zeros, b_zeros);
        keeps_sign = a.not_negative || b.not_negative;
        break;
    case OP_SHR: break;
    default: return facts;
    }
    facts.not_negative |= keeps_sign;
    return facts;
}

static bool is_wide_integer(Type type) {
    return !type.is_pointer && !is_float(type.dtype) && dtype_info[type.dtype].bits >= 32;
}

static Facts cast_facts(Analysis *analysis, const Inst *inst, Facts facts) {
    const Value *source = operand(inst, SOURCE);
    Type from = source->type;
    Type to = result(inst)->type;
    if (from.is_pointer && to.is_pointer)
        return analysis->facts[source->id];
    if (!(from.is_pointer || is_wide_integer(from)) || !is_wide_integer(to))
        return facts;
    bool widens = element_bytes(to) > element_bytes(from);
    Facts kept = widens ? widened(analysis, inst, source) : analysis->facts[source->id];
    kept.not_negative = facts.not_negative || (widens && kept.not_negative);
    kept.arguments = 0;
    return kept;
}

static Facts result_facts(Analysis *analysis, const Inst *inst, Type type) {
    Facts facts = opaque(analysis, inst, type);
    Facts given[3] = {{0}};
    for (int i = 0; i < smaller(inst->operands.count, COUNT_OF(given)); i++)
        given[i] = analysis->facts[operand(inst, i)->id];
    uint64_t bits = inst->attributes.bits;
    switch (inst->op) {
    case OP_CONSTANT:
        facts.alignment = smaller(trailing_zeros(bits), MAX_ALIGNMENT);
        facts.not_negative |= sign_extend(bits, dtype_info[type.dtype].bits) >= 0;
        return facts;
    case OP_PROGRAM_ID:
    case OP_NUM_PROGRAMS: return (Facts){.not_negative = true};
    case OP_INLINE_PTX: return facts;
    case OP_ARANGE:
        facts = (Facts){.alignment = MAX_ALIGNMENT, .not_negative = true};
        FOR_EACH_BIT (bit, index_bits(type))
            set_step(&facts, bit, bit);
        return facts;
    case OP_OFFSET:
        return sum(given[0], scaled(widened(analysis, inst, operand(inst, OFFSET_AMOUNTS)),
                                    (uint64_t)dtype_bytes(type.dtype)));
    case OP_LT:
    case OP_LE: /* y <= x is not x < y. */
        if (is_wide_integer(operand(inst, SOURCE)->type))
            facts.known |= within_blocks(given[inst->op == OP_LE], &given[inst->op == OP_LT]).known;
        return facts;
    case OP_SELECT: return either(given[1], given[2], constant_bits(&given[0]));
    case OP_CAST:
    case OP_BITCAST: return cast_facts(analysis, inst, facts);
    case OP_HINT: return hinted(analysis, inst, given[0]);
    case OP_CONVERT: return given[0];
    default:
        if (has_flag(inst, VIEW))
            return through_view(inst, given[0]);
        return is_wide_integer(type) ? integer_facts(analysis, inst, given[0], given[1], facts) : facts;
    }
}

/* Returns whether anything changed. */
static bool record(Analysis *analysis, const Value *value, Facts facts) {
    Facts *old = &analysis->facts[value->id];
    facts.not_negative |= analysis->assumed[value->id];
    bool changed = old->known != facts.known || old->alignment != facts.alignment ||
                   old->not_negative != facts.not_negative || old->arguments != facts.arguments;
    *old = facts;
    return changed;
}

static void analyse_block(Analysis *analysis, const Block *block);

/* Starts from the hope that whatever holds on entry keeps holding, and weakens it until it does. An inner
 * loop goes on from where it was, or each level of nesting would double the work. */
static void analyse_control_flow(Analysis *analysis, const Inst *inst) {
    const Facts *facts = analysis->facts;
    if (inst->op == OP_FOR)
        record(analysis, inst->blocks[BODY]->parameters.items[0],
               either(facts[operand(inst, FOR_START)->id], facts[operand(inst, FOR_STEP)->id], 0));
    bool is_new = inst->op != OP_IF && inst->results.count && !analysis->is_met[result(inst)->id];
    if (is_new)
        analysis->is_met[result(inst)->id] = true;
    for (bool first = is_new, changed = true; changed; first = false) {
        for (int i = 0; !first && i < inst->block_count; i++)
            analyse_block(analysis, inst->blocks[i]);
        changed = first;
        for (int i = 0; i < inst->results.count; i++) {
            Channel channel = channel_of(inst, i);
            Facts joined =
                either(facts[(*channel.inputs[0])->id], facts[(*channel.inputs[!first])->id], UINT32_MAX);
            if (!first && inst->op != OP_IF)
                joined = either(joined, facts[channel.outputs[CHANNEL_RESULT]->id], UINT32_MAX);
            for (int j = 0; j < channel.output_count; j++)
                changed |= record(analysis, channel.outputs[j], joined) && inst->op != OP_IF;
        }
    }
}

static void analyse_block(Analysis *analysis, const Block *block) {
    FOR_EACH_INST (inst, block) {
        if (is_control_flow(inst)) {
            analyse_control_flow(analysis, inst);
            continue;
        }
        for (int i = 0; i < inst->results.count; i++) {
            const Value *value = inst->results.items[i];
            record(analysis, value, result_facts(analysis, inst, value->type));
        }
    }
}

/* Reads `assume(c <= x)` and `assume(c < x)`. A promise made under a condition says nothing of a value
 * that also lives outside it. */
static void note_promise(Analysis *analysis, const Value *promise, const Block *block) {
    uint64_t bound;
    const Inst *test = promise->inst;
    for (int i = 0; is_op(promise, OP_AND) && i < 2; i++)
        note_promise(analysis, operand(test, i), block);
    if ((is_op(promise, OP_LT) || is_op(promise, OP_LE)) && is_constant(operand(test, LEFT), &bound) &&
        bound <= INT32_MAX && (!block->owner || defining_block(operand(test, RIGHT)) == block))
        analysis->assumed[operand(test, RIGHT)->id] = is_wide_integer(operand(test, RIGHT)->type);
}

static void find_promise(Inst *inst, void *analysis) {
    if (inst->op == OP_ASSUME)
        note_promise(analysis, operand(inst, CONDITION), inst->parent);
}

/* `analysis` comes with its options set. */
static Analysis analyse_function(const Function *function, Analysis analysis) {
    analysis.facts = NEW_ARRAY(function->compiler, Facts, function->value_count);
    analysis.assumed = NEW_ARRAY(function->compiler, bool, function->value_count);
    analysis.is_met = NEW_ARRAY(function->compiler, bool, function->value_count);
    visit_insts(function->body, find_promise, &analysis);
    for (int i = 0; i < function->parameters.count; i++) {
        const Value *argument = function->body->parameters.items[i];
        Parameter parameter = function->parameters.items[i];
        Facts facts = opaque(&analysis, NULL, argument->type);
        facts.alignment = larger(facts.alignment, trailing_zeros((uint64_t)larger(parameter.divisor, 1)));
        facts.not_negative |= parameter.not_negative;
        facts.arguments &= (uint64_t)1 << i % 64;
        record(&analysis, argument, facts);
    }
    analyse_block(&analysis, function->body);
    return analysis;
}

static void find_hint(Inst *inst, void *is_found) {
    *(bool *)is_found |= inst->op == OP_HINT;
}

const Facts *find_facts(const Function *function) {
    Analysis sure = analyse_function(function, (Analysis){0});
    const Facts *likely = sure.facts;
    if (sure.has_lost_steps) {
        likely = analyse_function(function, (Analysis){.ignores_wrapping = true}).facts;
        bool has_hints = false;
        visit_insts(function->body, find_hint, &has_hints);
        if (has_hints)
            sure = analyse_function(function, (Analysis){.likely = likely});
    }
    for (int id = 0; id < function->value_count; id++)
        sure.facts[id].likely = &likely[id];
    return sure.facts;
}
