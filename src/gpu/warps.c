/* A thread has at most 255 registers, and a kernel that needs more spills and runs several times slower.
 * Since num_warps changes no result, such a kernel gets more warps than it asked for. Eight of them own the
 * whole register file, so there it stops. */
#include "gpu/kernel.h"

enum { TILE_REGISTERS = 224, FULL_THREAD_BITS = 8 };

static int tile_bytes(const Value *value) {
    return is_float(value->type.dtype) && !value->type.is_pointer
               ? element_count(value->type) * element_bytes(value->type)
               : 0;
}

static bool adds_to_carried(const Value *value) {
    while (value->inst && (value->inst->op == OP_DOT || has_flag(value->inst, ELEMENTWISE)) &&
           same_type(operand(value->inst, value->inst->op == OP_DOT ? 2 : 0)->type, value->type))
        value = operand(value->inst, value->inst->op == OP_DOT ? 2 : 0);
    return !value->inst;
}

/* A floor: what loops carry, and the largest tile that exists all at once beside it. */
static int bytes_held(const Block *block) {
    int most = 0;
    FOR_EACH_INST (inst, block) {
        int carried = 0, inner = 0;
        for (int i = 0; is_control_flow(inst) && i < inst->block_count; i++)
            inner = larger(inner, bytes_held(inst->blocks[i]));
        for (int i = 0; is_control_flow(inst) && inst->op != OP_IF && i < inst->results.count; i++)
            carried += channel_of(inst, i).inputs[0][0]->inst ? tile_bytes(inst->results.items[i]) : 0;
        if ((inst->op == OP_DOT || inst->op == OP_SCAN) && !adds_to_carried(result(inst)))
            inner = tile_bytes(result(inst));
        if (inst->op == OP_REDUCE && !block->owner)
            inner = tile_bytes(operand(inst, 0));
        most = larger(most, carried + inner);
    }
    return most;
}

int choose_thread_bits(const Function *function, const GpuOptions *options) {
    int thread_bits = LANE_BITS + trailing_zeros((uint64_t)options->num_warps),
        bytes = bytes_held(function->body);
    while (thread_bits < FULL_THREAD_BITS && bytes / 4 >> thread_bits > TILE_REGISTERS)
        thread_bits++;
    return thread_bits;
}
