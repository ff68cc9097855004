/* Two of the assembler's bugs lie in its spill code. Their workarounds cost registers and instructions, so
 * only a kernel that is expected to spill gets them. */
#include "gpu/ptx/emitter.h"

static bool guards_against(const Emitter *emitter, AssemblerBug bug) {
    return emitter->schedule->options->expects_spills && works_around(emitter->code->target, bug);
}

/* The assembler does not know how small the number of a multiprocessor is. */
static Scalar *unknown_zero(Code *code) {
    return shifted(code, compute(code, B32, "mov.u32 $r, %smid"), -31);
}

/* Adding an unknown zero would not do: the assembler keeps that in a uniform register, and takes it for one
 * more constant. But it never computes again what may have come from a register that changes by itself. */
Scalar *hide_constant(const Emitter *emitter, Scalar *word) {
    if (!guards_against(emitter, BUG_STALE_RECOMPUTATION))
        return word;
    Code *code = emitter->code;
    Scalar *never = is_nonzero(code, unknown_zero(code));
    const char *changing = word->class == B64 ? "%globaltimer" : "%smid";
    int bits = class_bits(word->class);
    return compute(code, word->class, "mov.b$d $r, $x;\n\t$gmov.u$d $r, $s", bits, word, never, bits,
                   changing);
}

static bool is_mixed(const Value *value, bool *is_seen);

static bool mixes_elements(const Inst *inst, bool *is_seen) {
    /* The assembler may fuse a reduction this short into the instructions that use it. */
    enum { SHORT_AXIS = 4 };
    switch (inst->op) {
    case OP_SCAN:
    case OP_PERMUTE:
    case OP_JOIN:
    case OP_SPLIT:
    case OP_GATHER:
    case OP_INLINE_PTX: return true;
    case OP_BROADCAST:
        return element_count(result(inst)->type) <= SHORT_AXIS * element_count(operand(inst, SOURCE)->type);
    case OP_DOT: return is_mixed(operand(inst, DOT_ACCUMULATOR), is_seen);
    case OP_RESHAPE:
    case OP_CONVERT: return is_mixed(operand(inst, SOURCE), is_seen);
    default: break;
    }
    bool passes_on = has_flag(inst, ELEMENTWISE) || inst->op == OP_WAIT_DOTS;
    for (int i = 0; passes_on && i < inst->operands.count; i++)
        if (is_mixed(operand(inst, i), is_seen))
            return true;
    return false;
}

/* Whether an element may be computed straight from another of the same tile, in this trip or the last. */
static bool is_mixed(const Value *value, bool *is_seen) {
    if (!value->type.rank || is_seen[value->id])
        return false;
    is_seen[value->id] = true;
    int index;
    const Inst *control_flow = find_channel(value, &index);
    if (!control_flow)
        return value->inst && mixes_elements(value->inst, is_seen);
    Channel channel = channel_of(control_flow, index);
    return is_mixed(*channel.inputs[0], is_seen) || is_mixed(*channel.inputs[1], is_seen);
}

static bool needs_copy(const Emitter *emitter, const Value *value) {
    /* Narrower elements are packed into new words anyway. */
    if (!guards_against(emitter, BUG_UNRESTORED_ELEMENT) || element_bytes(value->type) < 4)
        return false;
    const Schedule *schedule = emitter->schedule;
    return is_mixed(value, NEW_ARRAY(schedule->compiler, bool, schedule->function->value_count));
}

/* The assembler would merge the two registers of a plain move. */
static Scalar *copy_word(Code *code, Scalar *word) {
    Scalar *zero = unknown_zero(code);
    if (word->class == B64)
        zero = compute(code, B64, "cvt.u64.u32 $r, $x", zero);
    return bitwise(code, OP_XOR, word, zero);
}

const Fragment *fragment_to_store(const Emitter *emitter, const Value *value) {
    const Fragment *original = fragment_of(emitter, value);
    if (!needs_copy(emitter, value))
        return original;
    Fragment *copy = NEW(emitter->code->compiler, Fragment);
    *copy = new_fragment(emitter, original->type, original->layout);
    for (int i = 0; i < register_count(&original->layout); i++)
        copy->items[i] = copy_word(emitter->code, original->items[i]);
    return copy;
}
