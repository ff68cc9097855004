/* A pointer that may come from any of several arguments is given a shadow, which says from which. The shadow
 * goes wherever the pointer goes: round loops, out of branches, and through selects, views and joins. */
#include "ir/origins.h"

Tracer open_tracer(Function *function, int integer_origin) {
    return (Tracer){
        .function = function, .origins = find_origins(function), .integer_origin = integer_origin};
}

/* The outputs are mapped first, since what a loop yields may derive from them. */
static Value *trace_channel(Tracer *tracer, Value *pointers, int index) {
    Inst *inst = pointers->inst ? pointers->inst : pointers->block->owner;
    int added = add_channel_beside(tracer->function, inst, index, with_dtype(pointers->type, I32));
    Channel original = channel_of(inst, index);
    Channel shadow = channel_of(inst, added);
    for (int i = 0; i < original.output_count; i++)
        map_value(tracer->function, &tracer->traced, original.outputs[i], shadow.outputs[i]);
    for (int i = 0; i < COUNT_OF(original.inputs); i++) {
        Value *origin = trace_origin(tracer, *channel_of(inst, index).inputs[i]);
        *channel_of(inst, added).inputs[i] = origin;
    }
    return mapped(&tracer->traced, pointers);
}

static bool derives_from_pointers(const Inst *inst) {
    if (!inst || inst->block_count || has_flag(inst, READS_MEMORY))
        return false;
    for (int i = 0; i < inst->operands.count; i++)
        if (operand(inst, i)->type.is_pointer)
            return true;
    return false;
}

static Value *trace_inst(Tracer *tracer, Builder *builder, const Inst *inst) {
    if (inst->op == OP_OFFSET || inst->op == OP_BITCAST || inst->op == OP_HINT)
        return trace_origin(tracer, operand(inst, SOURCE));
    Inst *copy = build_copy(builder, inst, NULL);
    result(copy)->type = with_dtype(result(inst)->type, I32);
    for (int i = 0; i < inst->operands.count; i++)
        if (operand(inst, i)->type.is_pointer)
            copy->operands.items[i] = trace_origin(tracer, operand(inst, i));
    return result(copy);
}

static Value *trace_anew(Tracer *tracer, Value *pointers) {
    Builder builder = builder_after(tracer->function, pointers);
    Type type = with_dtype(pointers->type, I32);
    int origin = tracer->origins[pointers->id];
    int channel;
    if (origin >= 0)
        return build_integer(&builder, type, origin);
    if (find_channel(pointers, &channel))
        return trace_channel(tracer, pointers, channel);
    if (derives_from_pointers(pointers->inst))
        return trace_inst(tracer, &builder, pointers->inst);
    tracer->has_met_integer = true;
    return build_integer(&builder, type, tracer->integer_origin);
}

Value *trace_origin(Tracer *tracer, Value *pointers) {
    Value *origin = find_mapped(&tracer->traced, pointers);
    if (!origin) {
        origin = trace_anew(tracer, pointers);
        map_value(tracer->function, &tracer->traced, pointers, origin);
    }
    return origin;
}
