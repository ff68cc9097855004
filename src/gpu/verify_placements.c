/* Checks that every tile has a place, and that each instruction finds its operands where the emitter will
 * look. */
#include "gpu/schedule.h"

typedef struct {
    Schedule *schedule;
    const Inst *inst;
} Verifier;

static void require(const Verifier *verifier, bool holds, const char *problem) {
    const Inst *inst = verifier->inst;
    if (!holds)
        fail_internal(verifier->schedule->compiler, inst->span, "malformed schedule at %s: %s",
                      op_info[inst->op].text, problem);
}

static void expect_in_layout(const Verifier *verifier, const Value *value, Layout layout) {
    if (!value->type.rank)
        return;
    require(verifier, !is_shared(verifier->schedule, value), "an operand must be in registers");
    require(verifier, same_layout(layout_of(verifier->schedule, value), &layout),
            "an operand is in the wrong layout");
}

static void expect_shared(const Verifier *verifier, const Value *value) {
    require(verifier, is_shared(verifier->schedule, value), "an operand must be in shared memory");
}

/* From `first` on, the operands must suit an instruction that works in the layout of `model`. */
static void expect_like(const Verifier *verifier, int first, const Value *model) {
    const Inst *inst = verifier->inst;
    Layout layout = *layout_of(verifier->schedule, model);
    for (int i = first; i < inst->operands.count; i++)
        expect_in_layout(verifier, operand(inst, i), operand_layout(inst, i, layout));
}

static void check_results(const Verifier *verifier) {
    for (int i = 0; i < verifier->inst->results.count; i++) {
        const Value *value = verifier->inst->results.items[i];
        const Placement *placement = placement_of(verifier->schedule, value);
        bool is_in_registers = placement->storage == STORAGE_REGISTERS && placement->has_layout;
        require(verifier, !value->type.rank || is_in_registers || placement->storage == STORAGE_SHARED,
                "a result has no place");
    }
}

static void check_channels(const Verifier *verifier) {
    const Inst *inst = verifier->inst;
    for (int i = 0; i < inst->results.count; i++) {
        Channel channel = channel_of(inst, i);
        Layout layout = *layout_of(verifier->schedule, inst->results.items[i]);
        for (int input = 0; input < COUNT_OF(channel.inputs); input++)
            expect_in_layout(verifier, *channel.inputs[input], layout);
        for (int output = 0; output < channel.output_count; output++)
            expect_in_layout(verifier, channel.outputs[output], layout);
    }
}

static void check_dot(const Verifier *verifier) {
    Schedule *schedule = verifier->schedule;
    const Inst *dot = verifier->inst;
    DotPlan plan = plan_dot(schedule, dot);
    const Layout *layout = layout_of(schedule, result(dot));
    require(verifier, suits_accumulator(schedule, dot, layout),
            "the sum's layout does not suit the instruction");
    expect_in_layout(verifier, operand(dot, DOT_ACCUMULATOR), *layout);
    for (int side = DOT_A; side <= DOT_B; side++) {
        const Value *value = operand(dot, side);
        if (side == DOT_A && takes_fragments(&plan) && !is_shared(schedule, value)) {
            expect_in_layout(verifier, value, dot_operand_layout(&plan, side, layout));
            continue;
        }
        expect_shared(verifier, value);
        if (plan.engine == ENGINE_WARPGROUP)
            require(verifier,
                    suits_warpgroups(&plan, side, value->type, &placement_of(schedule, value)->swizzle),
                    "wgmma cannot read an operand's swizzle");
    }
}

static void check_tensor_copy(const Verifier *verifier, int first_coordinate) {
    const Inst *copy = verifier->inst;
    const TensorMaps *maps = &verifier->schedule->tensor_maps;
    int index = copy->attributes.tensor_map;
    require(verifier, index >= 0 && index < maps->count, "there is no such tensor map");
    require(verifier, copy->operands.count == first_coordinate + maps->items[index].rank,
            "each axis of the tensor map needs a coordinate");
}

static void check_operands(const Verifier *verifier) {
    const Inst *inst = verifier->inst;
    switch (inst->op) {
    case OP_FOR:
    case OP_WHILE:
    case OP_IF: check_channels(verifier); break;
    case OP_DOT: check_dot(verifier); break;
    case OP_COPY_TENSOR: check_tensor_copy(verifier, TENSOR_COORDINATES); break;
    case OP_STORE_TENSOR: check_tensor_copy(verifier, STORED_COORDINATES); break;
    case OP_SHARE_INTO: expect_like(verifier, SHARE_VALUE, operand(inst, SHARE_VALUE)); break;
    case OP_COPY_ASYNC: expect_like(verifier, COPY_POINTERS, operand(inst, COPY_POINTERS)); break;
    case OP_FETCH: expect_shared(verifier, operand(inst, SOURCE)); break;
    case OP_GATHER:
        expect_shared(verifier, operand(inst, GATHER_SOURCE));
        expect_like(verifier, GATHER_INDICES, result(inst));
        break;
    case OP_WAIT_COPIES:
    case OP_WAIT_STORES:
    case OP_WAIT_DOTS:
        for (int i = 0; i < inst->operands.count; i++)
            expect_shared(verifier, operand(inst, i));
        break;
    /* These work in whatever layout their first operand has. */
    case OP_CONVERT:
    case OP_SHARE:
    case OP_STORE:
    case OP_REDUCE:
    case OP_HISTOGRAM:
    case OP_ALARM: expect_like(verifier, SOURCE, operand(inst, SOURCE)); break;
    default:
        if (!inst->results.count || !inst->operands.count)
            break;
        if (is_shared(verifier->schedule, result(inst)))
            expect_shared(verifier, operand(inst, SOURCE));
        else
            expect_like(verifier, SOURCE, result(inst));
    }
}

static void check_inst(Inst *inst, void *schedule) {
    Verifier verifier = {.schedule = schedule, .inst = inst};
    check_results(&verifier);
    check_operands(&verifier);
}

void verify_placements(Schedule *schedule) {
    visit_insts(schedule->function->body, check_inst, schedule);
}
