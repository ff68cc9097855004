/* Checks that a function is well formed: its links are consistent, every operand is in scope, and every
 * instruction obeys the type rule that ir/ops.h names for it. Users' mistakes are caught by the front end, so
 * a failure here is eft's own. */
#include "base/text.h"
#include "ir/text.h"

typedef struct {
    const Function *function;
    const Inst *inst;
    enum { UNSEEN, IN_SCOPE, OUT_OF_SCOPE } * states; /* By value id. */
} Verifier;

static void append_types(Text *text, const char *opening, Values values) {
    append(text, opening);
    for (int i = 0; i < values.count; i++)
        append_format(text, "%s%s", i ? ", " : "", type_text(text->compiler, values.items[i]->type));
    append(text, ")");
}

_Noreturn static void reject(const Verifier *verifier, const char *problem) {
    Compiler *compiler = verifier->function->compiler;
    const Inst *inst = verifier->inst;
    if (!inst)
        fail_internal(compiler, verifier->function->span, "malformed IR: %s", problem);
    Text types = {.compiler = compiler};
    append_types(&types, "(", inst->operands);
    append_types(&types, " -> (", inst->results);
    fail_internal(compiler, inst->span, "malformed IR at %s %s: %s", op_info[inst->op].text, types.bytes,
                  problem);
}

#define REQUIRE(condition, problem) ((condition) ? (void)0 : reject(verifier, problem))

static Type input(const Verifier *verifier, int index) {
    REQUIRE(index < verifier->inst->operands.count, "too few operands");
    return operand(verifier->inst, index)->type;
}

static Type output(const Verifier *verifier) {
    REQUIRE(verifier->inst->results.count == 1, "it must have one result");
    return result(verifier->inst)->type;
}

static void expect(const Verifier *verifier, const char *what, Type actual, Type expected) {
    Compiler *compiler = verifier->function->compiler;
    if (!same_type(actual, expected))
        reject(verifier, format(compiler, "%s must be %s, not %s", what, type_text(compiler, expected),
                                type_text(compiler, actual)));
}

/* Operands `first` to `end`, less one. */
static void expect_inputs(const Verifier *verifier, int first, int end, Type type) {
    for (int i = first; i < end; i++)
        expect(verifier, "an operand", input(verifier, i), type);
}

static void expect_input(const Verifier *verifier, int index, Type type) {
    expect_inputs(verifier, index, index + 1, type);
}

static void expect_output(const Verifier *verifier, Type type) {
    expect(verifier, "the result", output(verifier), type);
}

/* From `first` on, `values` must have the types of the instruction's results. */
static void expect_like_results(const Verifier *verifier, const char *what, Values values, int first) {
    Values results = verifier->inst->results;
    REQUIRE(values.count == first + results.count,
            format(verifier->function->compiler, "each result needs %s", what));
    for (int i = 0; i < results.count; i++)
        expect(verifier, what, values.items[first + i]->type, results.items[i]->type);
}

static int axis_of(const Verifier *verifier, Type type) {
    int axis = verifier->inst->attributes.axis;
    REQUIRE(axis >= 0 && axis < type.rank, "there is no such axis");
    return axis;
}

static bool holds_integers(Type type) {
    return !type.is_pointer && !is_float(type.dtype);
}

static int width_of(Type type) {
    return type.is_pointer ? 64 : dtype_info[type.dtype].bits;
}

/* The type rules, in the order of the op table. */

static void check_constant(const Verifier *verifier) {
    Type type = output(verifier);
    REQUIRE(type.rank == 0, "a constant is a scalar");
    REQUIRE(width_of(type) == 64 || !(verifier->inst->attributes.bits >> width_of(type)),
            "its bits must be zero-extended");
}

static void check_grid(const Verifier *verifier) {
    expect_output(verifier, scalar_type(I32));
    int axis = verifier->inst->attributes.axis;
    REQUIRE(axis >= 0 && axis < 3, "there is no such axis");
}

static void check_arange(const Verifier *verifier) {
    expect_output(verifier, with_axis(scalar_type(I32), 0, element_count(output(verifier))));
}

static void check_unchanged(const Verifier *verifier) {
    expect_inputs(verifier, 0, verifier->inst->operands.count, output(verifier));
}

static void check_numeric(const Verifier *verifier) {
    check_unchanged(verifier);
    REQUIRE(!output(verifier).is_pointer && !is_fp8(output(verifier).dtype), "this type has no arithmetic");
}

static void check_floating(const Verifier *verifier) {
    check_numeric(verifier);
    REQUIRE(is_float(output(verifier).dtype), "it takes floats");
}

static void check_integer(const Verifier *verifier) {
    check_unchanged(verifier);
    REQUIRE(holds_integers(output(verifier)), "it takes integers");
}

static void check_word(const Verifier *verifier) {
    check_integer(verifier);
    REQUIRE(width_of(output(verifier)) >= 32, "it takes 32 or 64 bits");
}

static void check_real(const Verifier *verifier) {
    check_floating(verifier);
    REQUIRE(width_of(output(verifier)) >= 32, "it takes fp32 or fp64");
}

static void check_single(const Verifier *verifier) {
    check_numeric(verifier);
    REQUIRE(output(verifier).dtype == F32, "it takes fp32");
}

static void check_comparison(const Verifier *verifier) {
    Type type = input(verifier, LEFT);
    expect_input(verifier, RIGHT, type);
    expect_output(verifier, with_dtype(type, I1));
    REQUIRE(type.is_pointer || !is_fp8(type.dtype), "this type has no arithmetic");
}

static void check_select(const Verifier *verifier) {
    expect(verifier, "the condition", input(verifier, SELECT_CONDITION), with_dtype(output(verifier), I1));
    expect_input(verifier, SELECT_IF_TRUE, output(verifier));
    expect_input(verifier, SELECT_IF_FALSE, output(verifier));
}

static void check_cast(const Verifier *verifier) {
    REQUIRE(!input(verifier, SOURCE).is_pointer, "pointers take bitcast");
    expect_output(verifier, with_dtype(input(verifier, SOURCE), output(verifier).dtype));
}

static void check_bitcast(const Verifier *verifier) {
    expect_output(verifier, with_shape(output(verifier), input(verifier, SOURCE)));
    REQUIRE(width_of(input(verifier, SOURCE)) == width_of(output(verifier)), "the widths must agree");
}

static void check_offset(const Verifier *verifier) {
    Type pointers = input(verifier, OFFSET_POINTERS);
    Type offsets = input(verifier, OFFSET_AMOUNTS);
    REQUIRE(pointers.is_pointer && holds_integers(offsets), "it takes pointers and integers");
    REQUIRE(same_shape(pointers, offsets), "the shapes must agree");
    expect_output(verifier, pointers);
}

static void check_nothing(const Verifier *verifier) {
    REQUIRE(verifier->inst->results.count == 0, "it has no result");
}

static void check_assume(const Verifier *verifier) {
    check_nothing(verifier);
    expect_input(verifier, CONDITION, scalar_type(I1));
}

static void check_alarm(const Verifier *verifier) {
    check_nothing(verifier);
    expect_input(verifier, ALARM_CONDITION, with_dtype(input(verifier, ALARM_CONDITION), I1));
    expect_input(verifier, ALARM_ADDRESS, pointer_type(U8));
}

static void check_prefetch(const Verifier *verifier) {
    check_nothing(verifier);
    expect_input(verifier, PREFETCH_POINTER, pointer_type(input(verifier, PREFETCH_POINTER).dtype));
    expect_input(verifier, PREFETCH_BYTES, scalar_type(I32));
}

static void check_timer(const Verifier *verifier) {
    expect_output(verifier, scalar_type(I64));
}

static void expect_registers(const Verifier *verifier, Values values) {
    for (int i = 0; i < values.count; i++) {
        Dtype dtype = values.items[i]->type.dtype;
        REQUIRE(dtype == I1 || dtype == F16 || dtype == U32 || dtype == U64,
                "each value must fill a register");
        expect(verifier, "a register", values.items[i]->type,
               with_dtype(result(verifier->inst)->type, dtype));
    }
}

static void check_inline_ptx(const Verifier *verifier) {
    REQUIRE(verifier->inst->results.count, "it must have a result");
    expect_registers(verifier, verifier->inst->results);
    expect_registers(verifier, verifier->inst->operands);
}

static void check_broadcast(const Verifier *verifier) {
    Type from = input(verifier, SOURCE);
    Type to = output(verifier);
    expect_output(verifier, with_shape(from, to));
    REQUIRE(from.rank == 0 || from.rank == to.rank, "the ranks must agree");
    for (int axis = 0; axis < from.rank; axis++)
        REQUIRE(from.shape[axis] == 1 || from.shape[axis] == to.shape[axis], "only an extent of 1 stretches");
}

static void check_reshape(const Verifier *verifier) {
    Type from = input(verifier, SOURCE);
    Type to = output(verifier);
    expect_output(verifier, with_shape(from, to));
    REQUIRE(element_count(from) == element_count(to), "the element counts must agree");
}

static void check_permute(const Verifier *verifier) {
    Type from = input(verifier, SOURCE);
    Type to = from;
    unsigned seen = 0;
    for (int i = 0; i < from.rank; i++) {
        int axis = verifier->inst->attributes.order[i];
        REQUIRE(axis >= 0 && axis < from.rank && !(seen >> axis & 1), "its axes are not a permutation");
        seen |= 1u << axis;
        to.shape[i] = from.shape[axis];
    }
    expect_output(verifier, to);
}

static void check_join(const Verifier *verifier) {
    Type half = input(verifier, LEFT);
    REQUIRE(half.rank < MAX_RANK, "too many axes");
    expect_input(verifier, RIGHT, half);
    expect_output(verifier, with_axis(half, half.rank, 2));
}

static void check_split(const Verifier *verifier) {
    Type half = output(verifier);
    int which = verifier->inst->attributes.half;
    REQUIRE(half.rank < MAX_RANK && (which == 0 || which == 1), "there is no such half");
    expect_input(verifier, SOURCE, with_axis(half, half.rank, 2));
}

static void check_gather(const Verifier *verifier) {
    Type source = input(verifier, GATHER_SOURCE);
    Type picked = source;
    int axis = axis_of(verifier, source);
    picked.shape[axis] = input(verifier, GATHER_INDICES).shape[axis];
    expect(verifier, "the indices", input(verifier, GATHER_INDICES), with_dtype(picked, I32));
    expect_output(verifier, picked);
}

static void check_histogram(const Verifier *verifier) {
    Type numbers = scalar_type(I32);
    expect(verifier, "the operand", input(verifier, SOURCE),
           with_axis(numbers, 0, element_count(input(verifier, SOURCE))));
    expect_output(verifier, with_axis(numbers, 0, element_count(output(verifier))));
}

static bool is_scalar_code(const Block *block) {
    FOR_EACH_INST (inst, block) {
        if (inst->results.count && result(inst)->type.rank)
            return false;
        if (inst->op == OP_IF) {
            if (!is_scalar_code(inst->blocks[IF_THEN]) || !is_scalar_code(inst->blocks[IF_ELSE]))
                return false;
        } else if (!has_flag(inst, ELEMENTWISE) && inst->op != OP_CONSTANT && inst->op != OP_YIELD) {
            return false;
        }
    }
    return true;
}

static void check_combination(const Verifier *verifier, bool keeps_axis) {
    const Inst *inst = verifier->inst;
    Values parameters = inst->blocks[BODY]->parameters;
    Values yielded = inst->blocks[BODY]->last->operands;
    int count = inst->operands.count;
    int axis = axis_of(verifier, input(verifier, SOURCE));
    REQUIRE(inst->results.count == count && parameters.count == 2 * count && yielded.count == count,
            "each operand needs a result, two parameters and a yielded value");
    for (int i = 0; i < count; i++) {
        Type tile = input(verifier, i);
        Type element = element_type(tile);
        REQUIRE(same_shape(tile, input(verifier, SOURCE)), "the shapes must agree");
        expect(verifier, "a result", inst->results.items[i]->type,
               keeps_axis ? tile : without_axis(tile, axis));
        expect(verifier, "a parameter", parameters.items[i]->type, element);
        expect(verifier, "a parameter", parameters.items[count + i]->type, element);
        expect(verifier, "a yielded value", yielded.items[i]->type, element);
    }
    REQUIRE(is_scalar_code(inst->blocks[BODY]), "a combiner holds only element-wise ops and ifs, on scalars");
}

static void check_reduce(const Verifier *verifier) {
    check_combination(verifier, false);
}

static void check_scan(const Verifier *verifier) {
    check_combination(verifier, true);
}

static void check_dot(const Verifier *verifier) {
    Type a = input(verifier, DOT_A);
    Type b = input(verifier, DOT_B);
    Type c = input(verifier, DOT_ACCUMULATOR);
    expect_output(verifier, c);
    REQUIRE(!a.is_pointer && !b.is_pointer && !c.is_pointer, "it takes numbers");
    REQUIRE(is_float(a.dtype) == is_float(c.dtype) && is_float(b.dtype) == is_float(c.dtype),
            "it cannot mix floats and integers");
    REQUIRE(c.rank >= 2 && a.rank == c.rank && b.rank == c.rank, "it takes matrices of one rank");
    Type left = c;
    Type right = c;
    int depth = a.shape[c.rank - 1];
    left.shape[c.rank - 1] = depth;
    right.shape[c.rank - 2] = depth;
    REQUIRE(same_shape(a, left) && same_shape(b, right), "the shapes must agree");
}

/* Returns the type of what it moves. */
static Type check_access(const Verifier *verifier, int value, int mask) {
    Type pointers = input(verifier, POINTERS);
    Type data = with_dtype(pointers, pointers.dtype);
    REQUIRE(pointers.is_pointer, "it takes pointers");
    expect(verifier, "the mask", input(verifier, mask), with_dtype(pointers, I1));
    expect(verifier, "the value", input(verifier, value), data);
    return data;
}

static void check_load(const Verifier *verifier) {
    expect_output(verifier, check_access(verifier, LOAD_OTHER, LOAD_MASK));
}

static void check_store(const Verifier *verifier) {
    check_access(verifier, STORE_VALUE, STORE_MASK);
    check_nothing(verifier);
}

static void check_window(const Verifier *verifier, Type tile) {
    int offsets = WINDOW_EXTENTS + 2 * tile.rank;
    REQUIRE(!tile.is_pointer && verifier->inst->operands.count == offsets + tile.rank,
            "each axis needs an extent, a stride and an offset");
    expect_input(verifier, WINDOW_BASE, pointer_type(tile.dtype));
    expect_inputs(verifier, WINDOW_EXTENTS, offsets, scalar_type(I64));
    expect_inputs(verifier, offsets, offsets + tile.rank, scalar_type(I32));
}

static void check_load_window(const Verifier *verifier) {
    check_window(verifier, output(verifier));
    expect_input(verifier, WINDOW_VALUE, element_type(output(verifier)));
}

static void check_store_window(const Verifier *verifier) {
    check_window(verifier, input(verifier, WINDOW_VALUE));
    check_nothing(verifier);
}

static void check_atomic(const Verifier *verifier) {
    Type data = check_access(verifier, STORE_VALUE, STORE_MASK);
    AtomicKind kind = verifier->inst->attributes.atomic.kind;
    int count = verifier->inst->operands.count;
    REQUIRE(count == ATOMIC_EXPECTED + (kind == ATOMIC_CAS), "cas, and only cas, takes an expected value");
    REQUIRE(!is_float(data.dtype) || !is_bitwise_atomic(kind), "it takes integers");
    REQUIRE(!is_fp8(data.dtype) || is_swap(kind), "this type has no arithmetic");
    expect_inputs(verifier, ATOMIC_EXPECTED, count, data);
    expect_output(verifier, data);
}

static void check_for_loop(const Verifier *verifier) {
    const Block *body = verifier->inst->blocks[BODY];
    Type index = input(verifier, FOR_START);
    REQUIRE(holds_integers(index) && index.rank == 0, "its bounds must be integer scalars");
    expect_inputs(verifier, FOR_STOP, FOR_CARRIED, index);
    expect_like_results(verifier, "an initial value", verifier->inst->operands, FOR_CARRIED);
    expect_like_results(verifier, "a parameter", body->parameters, 1);
    expect_like_results(verifier, "a yielded value", body->last->operands, 0);
    expect(verifier, "the index", body->parameters.items[0]->type, index);
}

static void check_while_loop(const Verifier *verifier) {
    const Block *test = verifier->inst->blocks[WHILE_TEST];
    const Block *body = verifier->inst->blocks[WHILE_BODY];
    expect_like_results(verifier, "an initial value", verifier->inst->operands, 0);
    expect_like_results(verifier, "a parameter", test->parameters, 0);
    expect_like_results(verifier, "a parameter", body->parameters, 0);
    expect_like_results(verifier, "a yielded value", body->last->operands, 0);
    REQUIRE(test->last->operands.count == 1, "its first block yields only the condition");
    expect(verifier, "the condition", first_yielded(test)->type, scalar_type(I1));
}

static void check_branch(const Verifier *verifier) {
    expect(verifier, "the condition", input(verifier, CONDITION), scalar_type(I1));
    for (int arm = 0; arm < 2; arm++) {
        REQUIRE(verifier->inst->blocks[arm]->parameters.count == 0, "its blocks take no parameters");
        expect_like_results(verifier, "a yielded value", verifier->inst->blocks[arm]->last->operands, 0);
    }
}

static void expect_made_by(const Verifier *verifier, int index, Op op) {
    const char *problem =
        format(verifier->function->compiler, "operand %d must be a %s", index, op_info[op].text);
    REQUIRE(is_op(operand(verifier->inst, index), op), problem);
}

static void check_buffer(const Verifier *verifier) {
    REQUIRE(output(verifier).rank > 0, "a buffer holds tiles");
    REQUIRE(verifier->inst->attributes.slots > 0, "a buffer needs slots");
}

static void check_slot(const Verifier *verifier) {
    expect_made_by(verifier, SLOT_BUFFER, OP_BUFFER);
    expect(verifier, "the index", input(verifier, SLOT_INDEX), scalar_type(I32));
    expect_output(verifier, input(verifier, SLOT_BUFFER));
}

static void check_copy_async(const Verifier *verifier) {
    Type tile = input(verifier, COPY_DESTINATION);
    check_nothing(verifier);
    expect_made_by(verifier, COPY_DESTINATION, OP_SLOT);
    expect(verifier, "the pointers", input(verifier, COPY_POINTERS),
           with_shape(pointer_type(tile.dtype), tile));
    expect(verifier, "the mask", input(verifier, COPY_MASK), with_dtype(tile, I1));
}

static void check_wait(const Verifier *verifier) {
    check_nothing(verifier);
    REQUIRE(verifier->inst->attributes.pending >= 0, "it cannot leave fewer than none pending");
}

static void check_copy_tensor(const Verifier *verifier) {
    int count = verifier->inst->operands.count;
    check_nothing(verifier);
    REQUIRE(count > TENSOR_COORDINATES, "too few operands");
    expect_made_by(verifier, TENSOR_DESTINATION, OP_SLOT);
    expect(verifier, "the base", input(verifier, TENSOR_BASE),
           pointer_type(input(verifier, TENSOR_DESTINATION).dtype));
    expect_made_by(verifier, TENSOR_MBARRIER, OP_SLOT);
    expect(verifier, "the mbarrier", input(verifier, TENSOR_MBARRIER), mbarrier_type());
    expect(verifier, "the condition", input(verifier, TENSOR_CONDITION), scalar_type(I1));
    expect_inputs(verifier, TENSOR_COORDINATES, count, scalar_type(I32));
}

static void check_share_into(const Verifier *verifier) {
    Type tile = input(verifier, SHARE_DESTINATION);
    expect_made_by(verifier, SHARE_DESTINATION, OP_SLOT);
    expect(verifier, "the value", input(verifier, SHARE_VALUE), tile);
    expect_output(verifier, tile);
}

static void check_store_tensor(const Verifier *verifier) {
    int count = verifier->inst->operands.count;
    check_nothing(verifier);
    REQUIRE(count > STORED_COORDINATES, "too few operands");
    expect_made_by(verifier, STORED_TILE, OP_SHARE_INTO);
    expect(verifier, "the base", input(verifier, STORED_BASE),
           pointer_type(input(verifier, STORED_TILE).dtype));
    expect_inputs(verifier, STORED_COORDINATES, count, scalar_type(I32));
}

static void check_mbarriers(const Verifier *verifier) {
    check_nothing(verifier);
    expect_made_by(verifier, MBARRIER, OP_BUFFER);
    expect(verifier, "the mbarriers", input(verifier, MBARRIER), mbarrier_type());
}

static void check_mbarrier(const Verifier *verifier) {
    check_nothing(verifier);
    expect_made_by(verifier, MBARRIER, OP_SLOT);
    expect(verifier, "the mbarrier", input(verifier, MBARRIER), mbarrier_type());
}

static void check_mbarrier_wait(const Verifier *verifier) {
    check_mbarrier(verifier);
    expect(verifier, "the parity", input(verifier, MBARRIER_PARITY), scalar_type(I32));
}

static void check_signal_copies(const Verifier *verifier) {
    check_mbarrier(verifier);
    expect(verifier, "the condition", input(verifier, SIGNAL_CONDITION), scalar_type(I1));
}

#define AS_RULE(id, text, operands, rule, flags) [OP_##id] = check_##rule,
static void (*const rules[OP_COUNT])(const Verifier *) = {EFT_OPS(AS_RULE)};

/* Structure and scope. */

static void define_values(Verifier *verifier, Values values, const Inst *inst, const Block *block) {
    for (int i = 0; i < values.count; i++) {
        const Value *value = values.items[i];
        REQUIRE(value->id >= 0 && value->id < verifier->function->value_count &&
                    verifier->states[value->id] == UNSEEN,
                "a value is defined twice, or belongs to another function");
        REQUIRE(value->inst == inst && (inst || value->block == block) && value->index == i,
                "a value does not point back at its definition");
        int64_t count = 1;
        for (int axis = 0; axis < value->type.rank; axis++) {
            count *= value->type.shape[axis];
            REQUIRE(count > 0 && count <= INT32_MAX, "a tile is empty or too large");
        }
        verifier->states[value->id] = IN_SCOPE;
    }
}

static void retire_values(Verifier *verifier, Values values) {
    for (int i = 0; i < values.count; i++)
        verifier->states[values.items[i]->id] = OUT_OF_SCOPE;
}

static int block_count_of(Op op) {
    switch (op) {
    case OP_WHILE:
    case OP_IF: return 2;
    case OP_FOR:
    case OP_REDUCE:
    case OP_SCAN: return 1;
    default: return 0;
    }
}

static void verify_block(Verifier *verifier, const Block *block, const Inst *owner);

static void verify_inst(Verifier *verifier, const Inst *inst) {
    int operand_count = op_info[inst->op].operand_count;
    REQUIRE(operand_count == VARIADIC || operand_count == inst->operands.count, "wrong number of operands");
    for (int i = 0; i < inst->operands.count; i++) {
        int id = operand(inst, i)->id;
        REQUIRE(id < verifier->function->value_count && verifier->states[id] == IN_SCOPE,
                format(verifier->function->compiler, "operand %d is not in scope", i));
    }
    REQUIRE(inst->block_count == block_count_of(inst->op), "wrong number of blocks");
    for (int i = 0; i < inst->block_count; i++)
        verify_block(verifier, inst->blocks[i], inst);
    define_values(verifier, inst->results, inst, NULL);
    rules[inst->op](verifier);
}

static void verify_block(Verifier *verifier, const Block *block, const Inst *owner) {
    REQUIRE(block->owner == owner, "a block does not point back at its owner");
    REQUIRE(block->last && block->last->op == OP_YIELD, "a block must end in a yield");
    define_values(verifier, block->parameters, NULL, block);
    const Inst *previous = NULL;
    FOR_EACH_INST (inst, block) {
        verifier->inst = inst;
        REQUIRE(inst->parent == block && inst->previous == previous && !inst->next == (inst == block->last),
                "it is not linked into its block");
        REQUIRE(inst->op != OP_YIELD || inst == block->last, "a yield must end its block");
        verify_inst(verifier, inst);
        previous = inst;
    }
    FOR_EACH_INST (inst, block)
        retire_values(verifier, inst->results);
    retire_values(verifier, block->parameters);
    verifier->inst = owner;
}

void verify_function(const Function *function) {
    Verifier *verifier = &(Verifier){.function = function};
    verifier->states = allocate(function->compiler, sizeof *verifier->states * (size_t)function->value_count);
    Values arguments = function->body->parameters;
    REQUIRE(function->parameters.count == arguments.count, "each argument needs its facts");
    for (int i = 0; i < arguments.count; i++)
        REQUIRE(arguments.items[i]->type.rank == 0, "arguments are scalars");
    verify_block(verifier, function->body, NULL);
    REQUIRE(function->body->last->operands.count == 0, "a function yields nothing");
}
