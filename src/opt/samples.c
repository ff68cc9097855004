/* Index arithmetic, worked out for a grid's first program. It shows what facts cannot, such as where a sum of
 * quotients and remainders leads, but only for that program. So it may guide a choice, and proves nothing. */
#include "base/bits.h"
#include "ir/facts.h"
#include "opt/opt.h"

struct Sample {
    bool is_tried;
    const uint64_t *elements;
};

Sampler new_sampler(const Function *function) {
    return (Sampler){.compiler = function->compiler,
                     .samples = NEW_ARRAY(function->compiler, Sample, function->value_count)};
}

/* `operands` has a sample of each. */
static bool sample_element(const Inst *inst, const uint64_t *const *operands, uint32_t index,
                           uint64_t *bits) {
    if (has_flag(inst, VIEW)) {
        *bits = operands[SOURCE][source_index(inst, index)];
        return true;
    }
    switch (inst->op) {
    case OP_CONSTANT: *bits = inst->attributes.bits; return true;
    case OP_PROGRAM_ID: *bits = 0; return true;
    case OP_NUM_PROGRAMS: *bits = 1; return true;
    case OP_ARANGE: *bits = index; return true;
    case OP_SELECT:
        *bits = operands[operands[SELECT_CONDITION][index] ? SELECT_IF_TRUE : SELECT_IF_FALSE][index];
        return true;
    case OP_OFFSET: {
        int width = dtype_info[operand(inst, OFFSET_AMOUNTS)->type.dtype].bits;
        int64_t amount = sign_extend(operands[OFFSET_AMOUNTS][index], width);
        *bits = operands[OFFSET_POINTERS][index];
        *bits += (uint64_t)amount * (uint64_t)dtype_bytes(result(inst)->type.dtype);
        return true;
    }
    default:
        return has_flag(inst, ELEMENTWISE) &&
               fold_element(inst, operands[0][index], operands[inst->operands.count - 1][index], bits);
    }
}

static uint64_t *take_sample(Sampler *sampler, const Value *value) {
    const Inst *inst = value->inst;
    if (value->type.is_pointer && !value->type.rank)
        return NEW(sampler->compiler, uint64_t);
    if (!inst || (inst->operands.count && !has_flag(inst, ELEMENTWISE | VIEW)))
        return NULL;
    const uint64_t *operands[3] = {0};
    for (int i = 0; i < inst->operands.count; i++) {
        operands[i] = sample_of(sampler, operand(inst, i));
        if (!operands[i])
            return NULL;
    }

    uint64_t mask = low_bits(value->type.is_pointer ? 64 : dtype_info[value->type.dtype].bits);
    uint64_t *elements = NEW_ARRAY(sampler->compiler, uint64_t, element_count(value->type));
    for (int i = 0; i < element_count(value->type); i++) {
        if (!sample_element(inst, operands, (uint32_t)i, &elements[i]))
            return NULL;
        elements[i] &= mask;
    }
    return elements;
}

const uint64_t *sample_of(Sampler *sampler, const Value *value) {
    Sample *sample = &sampler->samples[value->id];
    if (!sample->is_tried)
        *sample = (Sample){.is_tried = true, .elements = take_sample(sampler, value)};
    return sample->elements;
}
