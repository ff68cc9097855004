/* The assembler orders a block's instructions as it likes, and does not know what a wait costs. It moves
 * nothing across a loop, though, even one that never repeats. Such a loop is a pin. */
#include "gpu/ptx/emitter.h"

#include "opt/opt.h"

#include <limits.h>

Pin open_pin(const Emitter *emitter) {
    Code *code = emitter->code;
    Scalar *program = compute(code, B32, "mov.u32 $r, %ctaid.x");
    Scalar *programs = compute(code, B32, "mov.u32 $r, %nctaid.x");
    Pin pin = {.never = compute(code, PRED, "setp.eq.u32 $r, $x, $x", program, programs),
               .label = new_label(code)};
    open_region(code);
    place_label(code, pin.label);
    return pin;
}

void close_pin(const Emitter *emitter, Pin pin) {
    perform(emitter->code, "$gbra.uni $l", pin.never, pin.label);
    close_region(emitter->code);
}

/* To save registers, the assembler puts some loads off until others have been used, and each such group waits
 * for memory by itself. That pays where many programs hide it. A loop that reduces rows and stores them,
 * between run-time bounds, is the mark of a kernel with few. */
static bool is_bound_by_latency(const Inst *loop) {
    if (!loop || loop->op != OP_FOR || count_trips(loop) != INT_MAX)
        return false;
    const Block *body = loop->blocks[BODY];
    bool has_ring = find_op(body, OP_SLOT);
    return find_op(body, OP_REDUCE) && find_op(body, OP_STORE) && !find_op(body, OP_DOT) && !has_ring;
}

/* Nor does it pay before long mathematics, which would be done on the first elements before the rest were
 * asked for. */
static bool is_bound_by_mathematics(const Block *block) {
    return !block->owner && has_long_mathematics(block) && !find_op(block, OP_DOT);
}

static bool ends_loading(const Inst *inst) {
    return inst->op == OP_REDUCE || inst->op == OP_STORE || inst->op == OP_YIELD || is_control_flow(inst);
}

static bool is_followed_by_load(const Inst *load) {
    for (const Inst *inst = load->next; inst && !ends_loading(inst); inst = inst->next)
        if (inst->op == OP_LOAD)
            return true;
    return false;
}

/* If it is the last of the loads with which its block begins, how many those are. */
static int count_opening_loads(const Inst *load) {
    if (is_followed_by_load(load))
        return 0;
    int count = 0;
    for (const Inst *inst = load; inst; inst = inst->previous) {
        if (ends_loading(inst))
            return 0;
        count += inst->op == OP_LOAD;
    }
    return count;
}

static bool needs_pin(const Emitter *emitter, const Inst *load) {
    const Block *block = load->parent;
    const Fragment *loaded = fragment_of(emitter, result(load));
    bool has_several_vectors = register_count(&loaded->layout) * element_bytes(loaded->type) > VECTOR_BYTES;
    int loads = count_opening_loads(load);
    if (loads > 1 && is_bound_by_latency(block->owner))
        return true;
    return (loads > 1 || (loads && has_several_vectors)) && is_bound_by_mathematics(block);
}

void pin_if_last_load(const Emitter *emitter, const Inst *load) {
    if (!needs_pin(emitter, load))
        return;
    Pin pin = open_pin(emitter);
    perform(emitter->code, "$gmembar.cta", pin.never); /* A loop with no effect would be dropped. */
    close_pin(emitter, pin);
}
