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

/* The tiles that may share registers with one that is stored, in this trip or an earlier one. */
typedef struct {
    bool *is_seen;     /* By value id. */
    bool is_mixed;     /* An element may be computed straight from another of its tile. */
    bool keeps_packed; /* Narrow elements cross from block to block in their words. */
} Ancestry;

static bool mixes_elements(const Inst *inst) {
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
    default: return false;
    }
}

static bool may_share_registers(const Inst *inst, int index) {
    switch (inst->op) {
    case OP_DOT: return index == DOT_ACCUMULATOR;
    case OP_RESHAPE:
    case OP_CONVERT:
    case OP_WAIT_DOTS: return true;
    default: return has_flag(inst, ELEMENTWISE) || mixes_elements(inst);
    }
}

static void trace_ancestry(Ancestry *ancestry, const Value *value) {
    if (!value->type.rank || ancestry->is_seen[value->id])
        return;
    ancestry->is_seen[value->id] = true;
    int index;
    const Inst *control_flow = find_channel(value, &index);
    if (control_flow) {
        ancestry->keeps_packed |= element_bytes(value->type) < 4;
        Channel channel = channel_of(control_flow, index);
        for (int i = 0; i < COUNT_OF(channel.inputs); i++)
            trace_ancestry(ancestry, *channel.inputs[i]);
    } else if (value->inst) {
        ancestry->is_mixed |= mixes_elements(value->inst);
        for (int i = 0; i < value->inst->operands.count; i++)
            if (may_share_registers(value->inst, i))
                trace_ancestry(ancestry, operand(value->inst, i));
    }
}

static bool needs_copy(const Emitter *emitter, const Value *value) {
    if (!guards_against(emitter, BUG_UNRESTORED_ELEMENT) || class_of(value->type) == PRED)
        return false;
    const Schedule *schedule = emitter->schedule;
    Ancestry ancestry = {.is_seen = NEW_ARRAY(schedule->compiler, bool, schedule->function->value_count)};
    trace_ancestry(&ancestry, value);
    bool gets_new_words = element_bytes(value->type) < 4 && !ancestry.keeps_packed;
    return ancestry.is_mixed && !gets_new_words;
}

/* The assembler would merge the two registers of a plain move. */
static Scalar *copy_element(Code *code, Scalar *element) {
    Scalar *zero = unknown_zero(code);
    if (element->class != B32)
        zero = compute(code, element->class, "cvt.u$d.u32 $r, $x", class_bits(element->class), zero);
    return bitwise(code, OP_XOR, element, zero);
}

const Fragment *fragment_to_store(const Emitter *emitter, const Value *value) {
    const Fragment *original = fragment_of(emitter, value);
    if (!needs_copy(emitter, value))
        return original;
    Fragment *copy = NEW(emitter->code->compiler, Fragment);
    *copy = new_fragment(emitter, original->type, original->layout);
    for (int i = 0; i < register_count(&original->layout); i++)
        copy->items[i] = copy_element(emitter->code, original->items[i]);
    return copy;
}
