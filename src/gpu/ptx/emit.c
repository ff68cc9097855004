/* The walk over a kernel, and the ops that stay within a thread. */
#include "gpu/ptx/emitter.h"

static Scalar *bitcast_scalar(Code *code, Scalar *scalar, Type from, Type to) {
    if (element_bytes(to) >= 4)
        return scalar;
    Words words = pack_words(code, from, 1, &scalar);
    return unpack_element(code, to, &words, 0);
}

static const Facts *facts_of(const Emitter *emitter, const Value *value) {
    return &emitter->schedule->facts[value->id];
}

/* For `calculate`, FLAG_NOT_NEGATIVE speaks of both operands. A scalar's division is too rare to matter. */
static unsigned known_flags(const Emitter *emitter, const Inst *inst) {
    unsigned flags = inst->attributes.flags & ~(unsigned)FLAG_NOT_NEGATIVE;
    if ((inst->op != OP_DIV && inst->op != OP_REM) || !result(inst)->type.rank)
        return flags;
    bool has_magnitudes = divides_magnitudes(emitter->schedule->facts, inst) &&
                          facts_of(emitter, operand(inst, RIGHT))->not_negative;
    return has_magnitudes ? flags | FLAG_NOT_NEGATIVE : flags;
}

static Scalar *map_element(const Emitter *emitter, const Inst *inst, Scalar *const *operands) {
    Code *code = emitter->code;
    Type from = operand(inst, inst->operands.count - 1)->type;
    Type to = result(inst)->type;
    switch (inst->op) {
    case OP_HINT: return operands[0];
    case OP_CAST: return cast_scalar(code, operands[0], from.dtype, to.dtype, inst->attributes.flags);
    case OP_BITCAST: return bitcast_scalar(code, operands[0], from, to);
    default:
        return calculate(code, inst->op, known_flags(emitter, inst), from.is_pointer ? U64 : from.dtype,
                         operands);
    }
}

static bool is_approximate_division(const Inst *inst) {
    return inst->op == OP_DIV && result(inst)->type.dtype == F32 && !(inst->attributes.flags & FLAG_PRECISE);
}

static bool shares_divisor(const Emitter *emitter, const Inst *inst) {
    if (!is_approximate_division(inst))
        return false;
    const Fragment *divisors = fragment_of(emitter, operand(inst, RIGHT));
    for (int i = 1; i < register_count(&divisors->layout); i *= 2)
        if (divisors->items[i] == divisors->items[0])
            return !divisors->items[0]->is_constant;
    return false;
}

/* Whether enough dividends, in a thread or in a loop's trips, meet one divisor to repay its reciprocal. That
 * is as quick as carrying a quotient and a remainder round the loop, and holds fewer registers. */
static bool shares_integer_divisor(const Emitter *emitter, const Inst *inst) {
    enum { FEWEST_DIVIDENDS = 4 };
    if ((inst->op != OP_DIV && inst->op != OP_REM) || result(inst)->type.dtype != I32)
        return false;
    const Value *divisor = uniform_source(operand(inst, RIGHT));
    const Fragment *divisors = fragment_of(emitter, operand(inst, RIGHT));
    if (!result(inst)->type.rank || !divisor || divisors->items[0]->is_constant)
        return false;
    if (!divides_magnitudes(emitter->schedule->facts, inst))
        return false;
    const Inst *loop = inst->parent->owner;
    if (loop && loop->op == OP_FOR && !is_defined_inside(divisor, loop))
        return true;
    uint32_t divided = divisors->layout.registers & ~facts_of(emitter, result(inst))->known;
    return 1 << count_bits(divided) >= FEWEST_DIVIDENDS;
}

/* Such a divisor is neither subnormal nor huge, so `div.full` would scale it by one. */
static bool divides_by_integers(const Inst *inst) {
    if (!is_approximate_division(inst) || !result(inst)->type.rank)
        return false;
    const Value *divisor = operand(inst, RIGHT);
    return is_op(divisor, OP_CAST) && !is_float(source_of(divisor)->type.dtype);
}

/* Whether it looks for a number among a thread's positions, which differ from each other by constants. */
static bool matches_positions(const Emitter *emitter, const Inst *inst) {
    if (inst->op != OP_EQ && inst->op != OP_NE)
        return false;
    bool has_positions = false;
    for (int side = LEFT; side <= RIGHT; side++) {
        const Fragment *numbers = fragment_of(emitter, operand(inst, side));
        for (int i = 0; i < register_count(&numbers->layout); i++) {
            if (numbers->items[i]->is_constant)
                return false;
            has_positions |= constant_term(numbers->items[i]) != constant_term(numbers->items[0]);
        }
    }
    return has_positions && !is_float(operand(inst, LEFT)->type.dtype);
}

/* Which operand of an integer product is the same for all of a thread's elements while the other is not; or
 * -1. */
static int find_stride(const Emitter *emitter, const Inst *inst) {
    Dtype dtype = result(inst)->type.dtype;
    uint32_t registers = fragment_of(emitter, result(inst))->layout.registers;
    if (inst->op != OP_MUL || is_float(dtype) || dtype_bytes(dtype) < 4 || !registers)
        return -1;
    for (int i = 1; i >= 0; i--)
        if (!(registers & ~constant_bits(facts_of(emitter, operand(inst, i)))))
            return i;
    return -1;
}

/* Whether it widens a tile that lies within one aligned block of numbers, and so cannot wrap. */
static bool widens_evenly(const Emitter *emitter, const Inst *inst) {
    if (inst->op != OP_CAST || operand(inst, SOURCE)->type.dtype != I32 || result(inst)->type.dtype != I64)
        return false;
    return aligned_bits(facts_of(emitter, operand(inst, SOURCE))) == index_bits(result(inst)->type);
}

/* The bits of a register's number along which the offsets that a thread holds cannot wrap past each other. */
static int unwrapped_registers(const Emitter *emitter, const Inst *offset) {
    const Layout *layout = &fragment_of(emitter, result(offset))->layout;
    if (offset->attributes.flags & FLAG_NO_WRAP)
        return register_count(layout) - 1;
    return register_of(layout,
                       aligned_bits(facts_of(emitter, operand(offset, OFFSET_AMOUNTS))) & layout->registers);
}

/* Only the offset of an anchor is widened. Those of the elements near it become distances from its address.
 */
static void emit_offset(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Fragment *made = define_value(emitter, result(inst));
    Scalar *const *pointers = fragment_of(emitter, operand(inst, OFFSET_POINTERS))->items;
    Scalar *const *offsets = fragment_of(emitter, operand(inst, OFFSET_AMOUNTS))->items;
    Dtype dtype = operand(inst, OFFSET_AMOUNTS)->type.dtype;
    int unwrapped = unwrapped_registers(emitter, inst);
    for (int i = 0; i < register_count(&made->layout); i++) {
        int anchor = i;
        FOR_EACH_BIT (bit, (uint32_t)(i & unwrapped))
            if (is_near(offsets[anchor ^ (int)bit], offsets[i]))
                anchor ^= (int)bit;
        Index index = {.value = offsets[i], .anchor = offsets[anchor], .dtype = dtype};
        if (dtype == I1) {
            index.value = cast_scalar(code, offsets[i], I1, I32, 0);
            index.anchor = index.value;
        }
        made->items[i] = indexed(code, pointers[i], index, dtype_bytes(made->type.dtype));
    }
}

/* Returns whether the target could do it two elements at a time. */
static bool emit_in_pairs(Emitter *emitter, const Inst *inst, Fragment *made) {
    Code *code = emitter->code;
    if (!made->layout.registers || !can_calculate_halves(code, inst->op, made->type.dtype))
        return false;
    for (int i = 0; i < register_count(&made->layout); i += 2) {
        Scalar *words[3] = {0};
        for (int j = 0; j < inst->operands.count; j++)
            words[j] =
                pack_words(code, made->type, 2, &fragment_of(emitter, operand(inst, j))->items[i]).items[0];
        Scalar *word = calculate_halves(code, inst->op, inst->attributes.flags, made->type.dtype, words);
        Words pair = {.count = 1, .bytes = 4, .items = {word}};
        for (int j = 0; j < 2; j++)
            made->items[i + j] = unpack_element(code, made->type, &pair, j);
    }
    return true;
}

/* The index bits along which one result gives the others, though the operands differ. A bound or a divisor
 * that is a multiple of the vector's length needs one comparison or one division for the whole vector. */
static uint32_t derivable_bits(const Emitter *emitter, const Inst *inst) {
    bool is_bound = inst->op == OP_LT || inst->op == OP_LE;
    bool is_division = inst->op == OP_DIV || inst->op == OP_REM;
    return is_bound || is_division ? facts_of(emitter, result(inst))->known : 0;
}

/* From the element whose index lacks the lowest of these bits. */
static Scalar *derive_element(const Emitter *emitter, const Value *value, uint32_t index, uint32_t bits) {
    Scalar *neighbor = *item_at(fragment_of(emitter, value), index ^ lowest_bit(bits));
    uint64_t step = facts_of(emitter, value)->steps[trailing_zeros(bits)];
    return step ? plus_number(emitter->code, neighbor, (int64_t)step) : neighbor;
}

void emit_elements(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Fragment *made = fragment_of(emitter, result(inst));
    if (emit_in_pairs(emitter, inst, made))
        return;
    bool is_even = widens_evenly(emitter, inst);
    uint32_t derivable = derivable_bits(emitter, inst);
    int stride = find_stride(emitter, inst);
    bool has_shared_divisor = shares_divisor(emitter, inst);
    bool has_shared_integer = shares_integer_divisor(emitter, inst);
    bool has_integer_divisor = divides_by_integers(inst);
    bool is_match = matches_positions(emitter, inst);
    for (int i = 0; i < register_count(&made->layout); i++) {
        uint32_t index = deposit_bits((uint32_t)i, made->layout.registers);
        Scalar *operands[3] = {0};
        Scalar *first = fragment_of(emitter, operand(inst, SOURCE))->items[0];
        for (int j = 0; j < inst->operands.count; j++)
            operands[j] = fragment_of(emitter, operand(inst, j))->items[i];
        if (index & derivable)
            made->items[i] = derive_element(emitter, result(inst), index, index & derivable);
        else if (i && is_even && without_constant(code, first) == without_constant(code, operands[0]))
            made->items[i] = plus_number(code, made->items[0],
                                         (uint32_t)(constant_term(operands[0]) - constant_term(first)));
        else if (stride >= 0)
            made->items[i] = times_stride(code, operands[!stride], operands[stride]);
        else if (has_shared_integer)
            made->items[i] = divide_by_shared_integer(code, inst->op, operands[LEFT], operands[RIGHT]);
        else if (has_integer_divisor)
            made->items[i] = times_reciprocal(code, operands[LEFT], operands[RIGHT]);
        else if (has_shared_divisor)
            made->items[i] = divide_by_shared(code, operands[LEFT], operands[RIGHT]);
        else if (is_match)
            made->items[i] = compare_by_difference(code, inst->op, operands[LEFT], operands[RIGHT]);
        else
            made->items[i] = map_element(emitter, inst, operands);
    }
}

static void emit_view(Emitter *emitter, const Inst *view) {
    const Fragment *source = fragment_of(emitter, operand(view, SOURCE));
    Fragment *made = define_value(emitter, result(view));
    int count = 1;
    int *sources = NEW_ARRAY(emitter->code->compiler, int, register_count(&made->layout));
    sources[0] = view->op == OP_SPLIT ? view->attributes.half : 0;
    FOR_EACH_BIT (bit, made->layout.registers) {
        int moved = register_of(&source->layout, source_index(view, bit));
        for (int i = 0; i < count; i++)
            sources[count + i] = sources[i] | moved;
        count *= 2;
    }
    for (int i = 0; i < count; i++)
        made->items[i] = source->items[sources[i]];
}

static void emit_arange(Emitter *emitter, const Inst *inst) {
    Fragment *made = define_value(emitter, result(inst));
    Scalar *first = first_index(emitter, &made->layout);
    first->limit = held_by(&made->layout, 0, MAX_THREAD_BITS) + 1;
    FOR_EACH_SUBSET (index, made->layout.registers)
        *item_at(made, index) = plus_number(emitter->code, first, index);
}

/* Of the ops whose result is one number, or one address in shared memory. */
static void define_scalar(Emitter *emitter, const Inst *inst, Scalar *scalar) {
    define_value(emitter, result(inst))->items[0] = scalar;
}

static void emit_constant(Emitter *emitter, const Inst *inst) {
    define_scalar(emitter, inst, typed_literal(emitter->code, result(inst)->type, inst->attributes.bits));
}

static void emit_grid_op(Emitter *emitter, const Inst *inst) {
    static const char *const axes[] = {"x", "y", "z"};
    const char *pattern = inst->op == OP_PROGRAM_ID ? "mov.u32 $r, %ctaid.$s" : "mov.u32 $r, %nctaid.$s";
    Scalar *number = compute(emitter->code, B32, pattern, axes[inst->attributes.axis]);
    define_scalar(emitter, inst, hide_constant(emitter, number));
}

static void emit_timer(Emitter *emitter, const Inst *inst) {
    Fragment *time = define_value(emitter, result(inst));
    time->items[0] = new_register(emitter->code, B64);
    perform(emitter->code, "mov.u64 $x, %globaltimer", time->items[0]);
    if (placement_of(emitter->schedule, result(inst))->allocation)
        *time = *exchange_fragments(emitter, inst, time, time->layout);
}

static void emit_buffer(Emitter *emitter, const Inst *inst) {
    int offset = placement_of(emitter->schedule, result(inst))->allocation->offset;
    define_scalar(emitter, inst, plus_number(emitter->code, emitter->shared_base, offset));
}

static void emit_slot(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Scalar *size = literal(code, B32, (uint64_t)tile_bytes(result(inst)->type));
    Scalar *offset = times(code, scalar_of(emitter, operand(inst, SLOT_INDEX)), size);
    define_scalar(emitter, inst, plus(code, scalar_of(emitter, operand(inst, SLOT_BUFFER)), offset));
}

static void fill_shared(const Emitter *emitter, const Value *shared, const Value *value) {
    SharedTile tile = shared_tile_of(emitter, shared);
    write_shared(emitter, &tile, fragment_to_store(emitter, value), literal(emitter->code, PRED, 1));
}

static void emit_share(Emitter *emitter, const Inst *inst) {
    emit_buffer(emitter, inst);
    fill_shared(emitter, result(inst), operand(inst, SOURCE));
}

static void emit_share_into(Emitter *emitter, const Inst *inst) {
    define_scalar(emitter, inst, scalar_of(emitter, operand(inst, SHARE_DESTINATION)));
    fill_shared(emitter, result(inst), operand(inst, SHARE_VALUE));
}

static void emit_fetch(Emitter *emitter, const Inst *inst) {
    SharedTile tile = shared_tile_of(emitter, operand(inst, SOURCE));
    *fragment_of(emitter, result(inst)) =
        read_shared(emitter, &tile, *layout_of(emitter->schedule, result(inst)), 0, NULL);
}

/* The fence lets the byte reach the host before the trap ends everything. */
static void emit_alarm(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    const Fragment *conditions = fragment_of(emitter, operand(inst, ALARM_CONDITION));
    Scalar *place = scalar_of(emitter, operand(inst, ALARM_ADDRESS));
    Scalar *any = literal(code, PRED, 0);
    for (int i = 0; i < register_count(&conditions->layout); i++)
        any = bitwise(code, OP_OR, any, conditions->items[i]);
    if (is_literal(any, 0))
        return;
    if (!is_literal(place, 0))
        perform(code, "$gst.volatile.global.u8 $a, $x", any, place, literal(code, B32, 1));
    if (inst->attributes.flags & FLAG_FATAL) {
        perform(code, "$gmembar.sys", any);
        perform(code, "$gtrap", any);
    }
}

static void emit_barrier(const Emitter *emitter, const Inst *inst) {
    if (inst->attributes.flags & FLAG_BOTH_ROLES)
        perform(emitter->code, "bar.sync $d, $d", ROLES_BARRIER, count_both_roles(emitter));
    else
        synchronize(emitter);
}

static void emit_grid_dependency(Code *code, const char *action) {
    if (use_feature(code, FEATURE_GRID_DEPENDENCIES))
        perform(code, "griddepcontrol.$s", action);
}

void emit_inst(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    const Attributes *attributes = &inst->attributes;
    switch (inst->op) {
    case OP_CONSTANT: emit_constant(emitter, inst); break;
    case OP_PROGRAM_ID:
    case OP_NUM_PROGRAMS: emit_grid_op(emitter, inst); break;
    case OP_ARANGE: emit_arange(emitter, inst); break;
    case OP_OFFSET: emit_offset(emitter, inst); break;
    case OP_ASSUME: break;
    case OP_BROADCAST:
    case OP_RESHAPE:
    case OP_PERMUTE:
    case OP_SPLIT: emit_view(emitter, inst); break;
    case OP_GATHER: emit_gather(emitter, inst); break;
    case OP_HISTOGRAM: emit_histogram(emitter, inst); break;
    case OP_REDUCE: emit_reduce(emitter, inst); break;
    case OP_SCAN: emit_scan(emitter, inst); break;
    case OP_DOT: emit_dot(emitter, inst); break;
    case OP_LOAD:
        emit_load(emitter, inst);
        pin_if_last_load(emitter, inst);
        break;
    case OP_STORE: emit_store(emitter, inst); break;
    case OP_ATOMIC: emit_atomic(emitter, inst); break;
    case OP_TIMER: emit_timer(emitter, inst); break;
    case OP_INLINE_PTX: emit_inline_ptx(emitter, inst); break;
    case OP_BARRIER: emit_barrier(emitter, inst); break;
    case OP_GRID_RELEASE: emit_grid_dependency(code, "launch_dependents"); break;
    case OP_GRID_WAIT: emit_grid_dependency(code, "wait"); break;
    case OP_PREFETCH: emit_prefetch(emitter, inst); break;
    case OP_ALARM: emit_alarm(emitter, inst); break;
    case OP_FOR: emit_for(emitter, inst); break;
    case OP_WHILE: emit_while(emitter, inst); break;
    case OP_IF: emit_if(emitter, inst); break;
    case OP_CONVERT: emit_convert(emitter, inst); break;
    case OP_SHARE: emit_share(emitter, inst); break;
    case OP_FETCH: emit_fetch(emitter, inst); break;
    case OP_BUFFER: emit_buffer(emitter, inst); break;
    case OP_SLOT: emit_slot(emitter, inst); break;
    case OP_COPY_ASYNC: emit_copy_async(emitter, inst); break;
    case OP_COMMIT_COPIES: perform(code, "cp.async.commit_group"); break;
    case OP_WAIT_COPIES: perform(code, "cp.async.wait_group $d", attributes->pending); break;
    case OP_COPY_TENSOR: emit_copy_tensor(emitter, inst); break;
    case OP_SIGNAL_COPIES: emit_signal_copies(emitter, inst); break;
    case OP_BEGIN_TURNS: emit_begin_turns(emitter); break;
    case OP_END_TURNS: emit_end_turns(emitter); break;
    case OP_SHARE_INTO: emit_share_into(emitter, inst); break;
    case OP_STORE_TENSOR: emit_store_tensor(emitter, inst); break;
    case OP_WAIT_STORES: emit_wait_stores(emitter, inst); break;
    case OP_MBARRIER_INIT: emit_mbarrier_init(emitter, inst); break;
    case OP_MBARRIER_INVAL: emit_mbarrier_inval(emitter, inst); break;
    case OP_MBARRIER_ARRIVE: emit_mbarrier_arrive(emitter, inst); break;
    case OP_MBARRIER_WAIT: emit_mbarrier_wait(emitter, inst); break;
    case OP_WAIT_DOTS: perform(code, "wgmma.wait_group.sync.aligned $d", attributes->pending); break;
    case OP_PROXY_FENCE: emit_proxy_fence(emitter, inst); break;
    default:
        if (!has_flag(inst, ELEMENTWISE))
            fail_internal(code->compiler, inst->span, "no PTX for %s", op_info[inst->op].text);
        define_value(emitter, result(inst));
        emit_elements(emitter, inst);
    }
}

void emit_block(Emitter *emitter, const Block *block) {
    for (const Inst *inst = block->first; inst != block->last; inst = inst->next) {
        if (is_put_off(emitter, inst))
            emit_run_if_complete(emitter, inst);
        else
            emit_inst(emitter, inst);
    }
}
