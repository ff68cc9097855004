#include "ir/facts.h"

#include "base/bits.h"

enum { MAX_ALIGNMENT = 30 };

typedef struct {
    Facts *facts;
    const Facts *certain; /* NULL while these are being found. */
    bool *assumed;        /* By value id: the user has promised that it is not negative. */
    bool *is_met;         /* By value id, for the first result of a loop. */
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
    Type from = operand(view, 0)->type, to = result(view)->type;
    uint32_t source = 0;
    for (int axis = 0; axis < from.rank; axis++) {
        int source_axis = view->op == OP_PERMUTE ? view->attributes.axes[axis] : axis;
        source |= deposit_bits(extract_bits(index, axis_bits(to, axis)), axis_bits(from, source_axis));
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

/* A wrapped step is no longer a step once the number is widened, so only modest ones are kept. */
static Facts widened(Facts facts, Dtype from) {
    uint32_t modest = 0;
    FOR_EACH_BIT (bit, facts.known)
        modest |= step_of(&facts, bit) + (1 << 24) < 1 << 25 ? bit : 0;
    int width = dtype_info[from].bits;
    return width == 64 ? facts : keep_only(facts, width == 32 ? modest : constant_bits(&facts));
}

/* The part of x's variation that stays between two neighbouring multiples of the power of two that divides
 * y. Along those bits x < y cannot change, nor can x / y. */
static Facts within_blocks(Facts x, const Facts *y) {
    x = keep_only(x, constant_bits(y));
    for (int block = alignment_without(y, 0);; block--) {
        uint32_t small = 0;
        uint64_t reach = 0;
        FOR_EACH_BIT (bit, x.known)
            if (step_of(&x, bit) >> block == 0)
                small |= bit, reach += step_of(&x, bit);
        Facts part = keep_only(x, small);
        if (part.alignment >= block && reach >> block == 0) {
            part.alignment = block;
            return part;
        }
    }
}

bool remainder_could_be_contiguous(const Facts *dividend, const Facts *divisor) {
    Facts remainder = within_blocks(*dividend, divisor);
    return bit_with_step(&remainder, 1) != 0;
}

static Facts hinted(const Inst *inst, Facts facts) {
    /* The launch knows better, and since Triton ignores a hint about an argument, some kernels have false
     * ones. */
    if (!operand(inst, 0)->inst && !operand(inst, 0)->block->owner)
        return facts;
    Type type = result(inst)->type;
    uint64_t unit = type.is_pointer ? (uint64_t)dtype_bytes(type.dtype) : 1;
    for (int axis = 0; axis < larger(type.rank, 1); axis++) {
        int count = smaller(trailing_zeros((uint32_t)larger(inst->attributes.axes[axis], 1)), MAX_ALIGNMENT);
        uint32_t along = type.rank ? axis_bits(type, axis) : 0;
        if (inst->attributes.mode == HINT_MULTIPLE_OF) {
            facts.alignment = larger(facts.alignment, count);
            continue;
        }
        /* Such promises are often true only of the widest vector, so they are believed no further. */
        uint32_t added = deposit_bits((uint32_t)low_bits(count), along) & ~facts.known;
        FOR_EACH_BIT (bit, added)
            set_step(&facts, bit,
                     inst->attributes.mode == HINT_CONTIGUOUS ? unit * extract_bits(bit, along) : 0);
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

static Facts integer_facts(const Inst *inst, Facts a, Facts b, Facts facts) {
    Dtype dtype = result(inst)->type.dtype;
    uint64_t constant = 0;
    bool by_constant = inst->operands.count == 2 && is_constant(operand(inst, 1), &constant);
    int a_zeros = alignment_without(&a, 0), b_zeros = alignment_without(&b, 0);
    bool both_not_negative = a.not_negative && b.not_negative;
    switch (inst->op) {
    case OP_ADD: return sum(a, b);
    case OP_SUB: return sum(a, scaled(b, UINT64_MAX));
    case OP_SHL: return by_constant && constant < MAX_ALIGNMENT ? scaled(a, (uint64_t)1 << constant) : facts;
    case OP_MUL:
        if (by_constant)
            return scaled(a, (uint64_t)sign_extend(constant, dtype_info[dtype].bits));
        facts.alignment = smaller(a_zeros + b_zeros, MAX_ALIGNMENT);
        break;
    case OP_REM:
        return a.not_negative ? within_blocks(a, &b)
                              : (Facts){facts.known, .alignment = smaller(a_zeros, b_zeros)};
    case OP_DIV:
        facts.known |= a.not_negative ? within_blocks(a, &b).known : 0;
        /* Like Triton, this trusts a count that a program's number is divided by not to be negative. */
        both_not_negative |= a.not_negative && !by_constant && !result(inst)->type.rank;
        break;
    case OP_MAX: both_not_negative = a.not_negative || b.not_negative; /* fall through */
    case OP_MIN:
    case OP_OR:
    case OP_XOR: facts.alignment = smaller(a_zeros, b_zeros); break;
    case OP_AND:
        facts.alignment = larger(a_zeros, b_zeros);
        both_not_negative = a.not_negative || b.not_negative;
        break;
    case OP_SHR: break;
    default: return facts;
    }
    facts.not_negative |= both_not_negative;
    return facts;
}

static bool is_wide_integer(Type type) {
    return !type.is_pointer && !is_float(type.dtype) && dtype_info[type.dtype].bits >= 32;
}

static Facts cast_facts(const Inst *inst, Facts source, Facts facts) {
    Type from = operand(inst, 0)->type, to = result(inst)->type;
    if (from.is_pointer && to.is_pointer)
        return source;
    if (!is_wide_integer(from) || !is_wide_integer(to))
        return facts;
    bool keeps_number =
        is_signed(from.dtype) == is_signed(to.dtype) || element_bytes(to) > element_bytes(from);
    source.not_negative = facts.not_negative || (keeps_number && source.not_negative);
    return widened(source, from.dtype);
}

static Facts result_facts(const Analysis *analysis, const Inst *inst, Type type) {
    Facts facts = opaque(analysis, inst, type), given[3] = {{0}};
    for (int i = 0; i < smaller(inst->operands.count, COUNT_OF(given)); i++)
        given[i] = analysis->facts[operand(inst, i)->id];
    uint64_t bits = inst->attributes.immediate;
    switch (inst->op) {
    case OP_CONSTANT:
        facts.alignment = smaller(trailing_zeros(bits), MAX_ALIGNMENT);
        facts.not_negative |= sign_extend(bits, dtype_info[type.dtype].bits) >= 0;
        return facts;
    case OP_PROGRAM_ID:
    case OP_NUM_PROGRAMS: return (Facts){.not_negative = true};
    case OP_ARANGE:
        facts = (Facts){.alignment = MAX_ALIGNMENT, .not_negative = true};
        FOR_EACH_BIT (bit, index_bits(type))
            set_step(&facts, bit, bit);
        return facts;
    case OP_OFFSET:
        return sum(given[0], scaled(widened(given[1], operand(inst, 1)->type.dtype),
                                    (uint64_t)dtype_bytes(type.dtype)));
    case OP_LT:
    case OP_LE: /* y <= x is not x < y. */
        if (is_wide_integer(operand(inst, 0)->type))
            facts.known |= within_blocks(given[inst->op == OP_LE], &given[inst->op == OP_LT]).known;
        return facts;
    case OP_SELECT: return either(given[1], given[2], constant_bits(&given[0]));
    case OP_CAST:
    case OP_BITCAST: return cast_facts(inst, given[0], facts);
    case OP_HINT: return hinted(inst, given[0]);
    case OP_CONVERT: return given[0];
    default:
        if (has_flag(inst, VIEW))
            return through_view(inst, given[0]);
        return is_wide_integer(type) ? integer_facts(inst, given[0], given[1], facts) : facts;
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
        record(analysis, inst->blocks[0]->parameters.items[0],
               either(facts[operand(inst, 0)->id], facts[operand(inst, 2)->id], 0));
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
                joined = either(joined, facts[channel.outputs[0]->id], UINT32_MAX);
            for (int j = 0; j < channel.output_count; j++)
                changed |= record(analysis, channel.outputs[j], joined) && inst->op != OP_IF;
        }
    }
}

/* Whether its result could be a sound offset though its operand has wrapped. */
static bool hides_wrapping(const Inst *inst, Type type) {
    bool is_bitwise = inst->op == OP_AND || inst->op == OP_OR || inst->op == OP_XOR || inst->op == OP_SHR;
    return is_bitwise ? type.dtype != I1
                      : inst->op == OP_CAST && element_bytes(type) < element_bytes(operand(inst, 0)->type);
}

static bool may_turn_negative(const Analysis *analysis, const Inst *inst) {
    return inst->op == OP_ADD || inst->op == OP_SUB || inst->op == OP_MUL || inst->op == OP_SHL ||
           (inst->op == OP_DIV && !analysis->facts[operand(inst, 1)->id].not_negative);
}

static void analyse_result(Analysis *analysis, const Inst *inst, const Value *value) {
    Facts facts = analysis->certain && hides_wrapping(inst, value->type)
                      ? analysis->certain[value->id]
                      : result_facts(analysis, inst, value->type);
    if (!analysis->certain && is_signed(value->type.dtype) && may_turn_negative(analysis, inst))
        facts.not_negative = false;
    record(analysis, value, facts);
}

static void analyse_block(Analysis *analysis, const Block *block) {
    FOR_EACH_INST (inst, block) {
        if (is_control_flow(inst))
            analyse_control_flow(analysis, inst);
        for (int i = 0; !is_control_flow(inst) && i < inst->results.count; i++)
            analyse_result(analysis, inst, inst->results.items[i]);
    }
}

/* Reads `assume(c <= x)` and `assume(c < x)`. A promise made under a condition says nothing of a value
 * that also lives outside it. */
static void note_promise(Analysis *analysis, const Value *promise, const Block *block) {
    uint64_t bound;
    const Inst *test = promise->inst;
    for (int i = 0; is_op(promise, OP_AND) && i < 2; i++)
        note_promise(analysis, operand(test, i), block);
    if ((is_op(promise, OP_LT) || is_op(promise, OP_LE)) && is_constant(operand(test, 0), &bound) &&
        bound <= INT32_MAX && (!block->owner || defining_block(operand(test, 1)) == block))
        analysis->assumed[operand(test, 1)->id] = is_wide_integer(operand(test, 1)->type);
}

static void find_promise(Inst *inst, void *analysis) {
    if (inst->op == OP_ASSUME)
        note_promise(analysis, operand(inst, 0), inst->parent);
}

static Facts *analyse_function(const Function *function, const Facts *certain) {
    Analysis analysis = {NEW_ARRAY(function->compiler, Facts, function->value_count), certain,
                         NEW_ARRAY(function->compiler, bool, function->value_count),
                         NEW_ARRAY(function->compiler, bool, function->value_count)};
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
    for (int id = 0; id < function->value_count; id++)
        analysis.facts[id].certain = certain ? &certain[id] : &analysis.facts[id];
    return analysis.facts;
}

static void find_division(Inst *inst, void *is_found) {
    if ((inst->op == OP_DIV || inst->op == OP_REM) && result(inst)->type.rank &&
        is_signed(result(inst)->type.dtype))
        *(bool *)is_found = true;
}

const Facts *find_facts(const Function *function) {
    const Facts *certain = analyse_function(function, NULL);
    bool needs_hope = false;
    visit_insts(function->body, find_division, &needs_hope);
    return needs_hope ? analyse_function(function, certain) : certain;
}
