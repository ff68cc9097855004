/* A thread has at most 255 registers, and a kernel that needs more spills and runs several times slower.
 * Since num_warps changes no result, such a kernel gets more warps than it asked for. Eight of them own the
 * whole register file, so for tiles that must be held it stops there. */
#include "gpu/schedule.h"

enum { TILE_REGISTERS = 224, FULL_THREAD_BITS = 8 };
/* Loaded tiles need not all be held at once, and more warps hide more of their latency. */
enum { LOADED_REGISTERS = 128, STREAMING_THREAD_BITS = 9 };

/* Integers and pointers are mostly rematerialised. */
static int float_bytes(const Value *value) {
    return is_float(value->type.dtype) && !value->type.is_pointer ? tile_bytes(value->type) : 0;
}

/* The operand whose registers the value can take over, or NULL. */
static const Value *updated_operand(const Value *value) {
    const Inst *inst = value->inst;
    if (inst->op != OP_DOT && !has_flag(inst, ELEMENTWISE))
        return NULL;
    const Value *updated = operand(inst, inst->op == OP_DOT ? DOT_ACCUMULATOR : LEFT);
    return same_type(updated->type, value->type) ? updated : NULL;
}

static bool adds_to_carried(const Value *value) {
    while (value && value->inst)
        value = updated_operand(value);
    return value != NULL;
}

/* A value that an outer loop carries has been counted there. */
static int carried_bytes(const Inst *loop) {
    int bytes = 0;
    for (int i = 0; i < loop->results.count; i++) {
        const Value *initial = *channel_of(loop, i).inputs[CHANNEL_INITIAL];
        if (initial->inst)
            bytes += float_bytes(loop->results.items[i]);
    }
    return bytes;
}

static int bytes_held(const Block *block);

static int bytes_held_by(const Inst *inst) {
    switch (inst->op) {
    case OP_FOR: return carried_bytes(inst) + bytes_held(inst->blocks[BODY]);
    case OP_WHILE:
        return carried_bytes(inst) +
               larger(bytes_held(inst->blocks[WHILE_TEST]), bytes_held(inst->blocks[WHILE_BODY]));
    case OP_IF: return larger(bytes_held(inst->blocks[IF_THEN]), bytes_held(inst->blocks[IF_ELSE]));
    case OP_DOT:
    case OP_SCAN: return adds_to_carried(result(inst)) ? 0 : float_bytes(result(inst));
    case OP_REDUCE: return inst->parent->owner ? 0 : float_bytes(operand(inst, SOURCE));
    default: return 0;
    }
}

/* A floor: what loops carry, and the largest tile that exists all at once beside it. */
static int bytes_held(const Block *block) {
    int most = 0;
    FOR_EACH_INST (inst, block)
        most = larger(most, bytes_held_by(inst));
    return most;
}

int count_thread_registers(const Schedule *schedule) {
    return smaller(MOST_REGISTERS, REGISTER_FILE >> schedule->thread_bits);
}

int float_registers(const Schedule *schedule, const Value *value) {
    return float_bytes(value) / REGISTER_BYTES >> schedule->thread_bits;
}

int carried_registers(const Schedule *schedule, const Inst *loop) {
    int registers = 0;
    for (int i = 0; i < loop->results.count; i++)
        registers += float_registers(schedule, loop->results.items[i]);
    return registers;
}

int loop_registers(const Schedule *schedule, const Inst *loop) {
    return bytes_held_by(loop) / REGISTER_BYTES >> schedule->thread_bits;
}

/* The most that is loaded before a store or a reduction can let any of it go. */
static int bytes_loaded_at_once(const Block *block) {
    int most = 0;
    int loaded = 0;
    FOR_EACH_INST (inst, block) {
        if (inst->op == OP_LOAD)
            loaded += tile_bytes(result(inst)->type);
        else if (inst->op == OP_STORE || inst->block_count)
            loaded = 0;
        most = larger(most, loaded);
        for (int i = 0; i < inst->block_count; i++)
            most = larger(most, bytes_loaded_at_once(inst->blocks[i]));
    }
    return most;
}

static int add_warps(int thread_bits, int bytes, int most_registers, int most_thread_bits) {
    while (thread_bits < most_thread_bits && bytes / REGISTER_BYTES >> thread_bits > most_registers)
        thread_bits++;
    return thread_bits;
}

int choose_thread_bits(const Function *function, const GpuOptions *options) {
    int thread_bits = LANE_BITS + trailing_zeros((uint64_t)options->num_warps);
    if (find_op(function->body, OP_INLINE_PTX)) /* It may count the threads. */
        return thread_bits;
    const Block *body = function->body;
    thread_bits = add_warps(thread_bits, bytes_held(body), TILE_REGISTERS, FULL_THREAD_BITS);
    /* So many warps may not fit under a limit on registers, nor beside the programs that they wait for. */
    if (find_op(body, OP_DOT) || options->max_registers || find_op(body, OP_ATOMIC))
        return thread_bits;
    return add_warps(thread_bits, bytes_loaded_at_once(body), LOADED_REGISTERS, STREAMING_THREAD_BITS);
}
