/* To find a later iteration's addresses, everything in the loop that does not depend on memory is copied to
 * run ahead, with its own carried values. Dead code removal then keeps what the loads need.
 *
 * Block-sparse and paged kernels read their addresses from small tables. Those loads run ahead as well. */
#include "gpu/pipeline.h"

bool is_early(const Pipeline *pipeline, const Value *value) {
    if (is_defined_inside(value, pipeline->loop))
        return pipeline->runs_ahead[value->id];
    return !pipeline->nest || is_early(pipeline->nest, value);
}

bool has_early_operands(const Pipeline *pipeline, const Inst *inst) {
    for (int i = 0; i < inst->operands.count; i++)
        if (!is_early(pipeline, operand(inst, i)))
            return false;
    return true;
}

static void mark_address_part(const Pipeline *pipeline, bool *is_part, const Value *value) {
    if (is_part[value->id] || !is_defined_inside(value, pipeline->loop))
        return;
    is_part[value->id] = true;
    int index;
    if (find_channel(value, &index) == pipeline->loop)
        mark_address_part(pipeline, is_part, *channel_of(pipeline->loop, index).inputs[CHANNEL_YIELDED]);
    for (int i = 0; value->inst && i < value->inst->operands.count; i++)
        mark_address_part(pipeline, is_part, operand(value->inst, i));
}

const bool *find_address_parts(const Pipeline *pipeline) {
    bool *is_part = NEW_ARRAY(pipeline->function->compiler, bool, pipeline->function->value_count);
    FOR_EACH_INST (inst, pipeline->loop->blocks[BODY]) {
        if (inst->op == OP_LOAD)
            mark_address_part(pipeline, is_part, operand(inst, LOAD_POINTERS));
        for (int i = 0; inst->op == OP_LOAD_WINDOW && i < inst->operands.count; i++)
            mark_address_part(pipeline, is_part, operand(inst, i));
    }
    return is_part;
}

static bool is_index_load(const Pipeline *pipeline, const Inst *inst) {
    for (int i = 0; i < pipeline->index_loads.count; i++)
        if (pipeline->index_loads.items[i] == inst)
            return true;
    return false;
}

static bool can_run_ahead(const Pipeline *pipeline, const Inst *inst) {
    bool is_arithmetic =
        has_flag(inst, PURE) && !inst->block_count && inst->op != OP_DOT && inst->op != OP_FETCH;
    return (is_arithmetic || is_index_load(pipeline, inst)) && has_early_operands(pipeline, inst);
}

static void list_early_insts(Pipeline *pipeline) {
    pipeline->early.count = 0;
    FOR_EACH_INST (inst, pipeline->loop->blocks[BODY]) {
        if (inst->results.count != 1)
            continue;
        bool runs_ahead = can_run_ahead(pipeline, inst);
        pipeline->runs_ahead[result(inst)->id] = runs_ahead;
        if (runs_ahead)
            PUSH(pipeline->function->compiler, pipeline->early, inst);
    }
}

/* Returns whether it had to give any up. */
static bool list_early_channels(Pipeline *pipeline) {
    bool gave_up = false;
    pipeline->carried.count = 0;
    for (int i = 0; i < pipeline->loop->results.count; i++) {
        Channel channel = channel_of(pipeline->loop, i);
        bool *runs_ahead = &pipeline->runs_ahead[channel.outputs[CHANNEL_PARAMETER]->id];
        if (!*runs_ahead)
            continue;
        if (is_early(pipeline, *channel.inputs[CHANNEL_INITIAL]) &&
            is_early(pipeline, *channel.inputs[CHANNEL_YIELDED])) {
            PUSH(pipeline->function->compiler, pipeline->carried, channel);
        } else {
            *runs_ahead = false;
            gave_up = true;
        }
    }
    return gave_up;
}

/* Supposes that every carried value can run ahead, and gives up those that turn out to depend on memory. */
void find_early(Pipeline *pipeline) {
    const Values *parameters = &pipeline->loop->blocks[BODY]->parameters;
    pipeline->runs_ahead = NEW_ARRAY(pipeline->function->compiler, bool, pipeline->function->value_count);
    for (int i = 0; i < parameters->count; i++)
        pipeline->runs_ahead[parameters->items[i]->id] = true;
    do
        list_early_insts(pipeline);
    while (list_early_channels(pipeline));
}

Values initial_values(const Pipeline *pipeline) {
    Values carried = {0};
    for (int i = 0; i < pipeline->carried.count; i++)
        PUSH(pipeline->function->compiler, carried, *pipeline->carried.items[i].inputs[CHANNEL_INITIAL]);
    return carried;
}

/* `length` times `count`, or the highest number of its type if that is less. */
static Value *saturating_product(Builder *builder, Value *length, int count) {
    uint64_t highest = highest_integer(length->type.dtype);
    Value *product = build_binary(builder, OP_MUL, length, build_integer(builder, length->type, count));
    if (count < 2)
        return product;
    Value *longest = build_constant(builder, length->type, highest / (uint64_t)count);
    return BUILD(builder, OP_SELECT, length->type, build_binary(builder, OP_LE, length, longest), product,
                 build_constant(builder, length->type, highest));
}

/* Distances are taken as unsigned, so that looking ahead cannot wrap around. */
Value *iteration_exists(Builder *builder, const Inst *loop, Value *index, int ahead) {
    Value *stop = operand(loop, FOR_STOP);
    Value *step = operand(loop, FOR_STEP);
    Value *zero = build_integer(builder, step->type, 0);
    Value *counts_down = build_binary(builder, OP_LT, step, zero);
    Value *low = BUILD(builder, OP_SELECT, step->type, counts_down, stop, index);
    Value *high = BUILD(builder, OP_SELECT, step->type, counts_down, index, stop);
    Value *length =
        BUILD(builder, OP_SELECT, step->type, counts_down, build_binary(builder, OP_SUB, zero, step), step);

    Dtype magnitude = element_bytes(step->type) == 8 ? U64 : U32;
    Value *distance = build_cast(builder, build_binary(builder, OP_SUB, high, low), magnitude);
    Value *reach = saturating_product(builder, build_cast(builder, length, magnitude), ahead);
    Value *fits = build_binary(builder, OP_LT, reach, distance);
    bool is_in_range = index->block == loop->blocks[BODY];
    return is_in_range ? fits : build_binary(builder, OP_AND, fits, build_binary(builder, OP_LT, low, high));
}

void copy_early_insts(const Pipeline *pipeline, Builder *builder, Iteration *iteration) {
    for (int i = 0; i < pipeline->early.count; i++) {
        const Inst *inst = pipeline->early.items[i];
        Value *mask = inst->op == OP_LOAD ? mask_in(iteration, builder, inst) : NULL;
        Inst *copy = build_copy(builder, inst, &iteration->map);
        if (mask)
            *mask_of(copy) = mask;
    }
}

Iteration run_ahead(const Pipeline *pipeline, Builder *builder, Value *index, int ahead, Values carried) {
    const Inst *loop = pipeline->loop;
    Iteration iteration = {.exists = iteration_exists(builder, loop, index, ahead)};
    ValueMap *map = &iteration.map;
    Value *step = operand(loop, FOR_STEP);
    Value *moved = build_binary(builder, OP_MUL, step, build_integer(builder, step->type, ahead));
    map_value(pipeline->function, map, loop_index(loop), build_binary(builder, OP_ADD, index, moved));
    for (int i = 0; i < pipeline->carried.count; i++)
        map_value(pipeline->function, map, pipeline->carried.items[i].outputs[CHANNEL_PARAMETER],
                  carried.items[i]);

    copy_early_insts(pipeline, builder, &iteration);
    for (int i = 0; i < pipeline->carried.count; i++)
        carried.items[i] = mapped(map, *pipeline->carried.items[i].inputs[CHANNEL_YIELDED]);
    return iteration;
}

Iteration first_trip(const Pipeline *nest, Builder *builder) {
    return run_ahead(nest, builder, operand(nest->loop, FOR_START), 0, initial_values(nest));
}

Iteration next_trip(const Pipeline *nest, Builder *builder, const ValueMap *trip) {
    Value *index = mapped(trip, loop_index(nest->loop));
    Values carried = {0};
    for (int i = 0; i < nest->carried.count; i++)
        PUSH(nest->function->compiler, carried,
             mapped(trip, nest->carried.items[i].outputs[CHANNEL_PARAMETER]));
    run_ahead(nest, builder, index, 0, carried);
    return run_ahead(nest, builder, index, 1, carried);
}

Value *mask_in(const Iteration *iteration, Builder *builder, const Inst *load) {
    return build_binary(builder, OP_AND, mapped(&iteration->map, operand(load, LOAD_MASK)),
                        iteration->exists);
}
