/* Lanes for a gather: a load or store whose neighbours are not known to share a cache line.
 *
 * Its address is often a sum of quotients and remainders, as where Inductor transposes three axes, and facts
 * say little of those. Yet the choice of lanes matters. L1 serves a warp's request a few lines at a time, and
 * one word of each bank at a time. So this computes the addresses of the first program, and counts both for
 * each run of five index bits. A wrong guess costs only time. */
#include "gpu/schedule.h"

#include "opt/opt.h"

enum { LANES = 1 << LANE_BITS, BANK_BYTES = 4, MOST_ELEMENTS = 1 << 13 };

/* In the units of `request_cost`: what it takes to pass a tile through shared memory. */
enum { CONVERSION_COST = 8 };

/* The first program's values. Every scalar pointer counts as 0. */

typedef struct {
    bool is_tried;
    uint64_t *elements; /* NULL if they depend on an argument or on memory. */
} Sample;

typedef struct {
    Compiler *compiler;
    Sample *samples; /* By value id. */
} Sampler;

static uint64_t *sample_of(Sampler *sampler, const Value *value);

/* `operands` has a sample of each. */
static bool sample_element(const Inst *inst, uint64_t *const *operands, uint32_t index, uint64_t *bits) {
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
    uint64_t *operands[3] = {0};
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

static uint64_t *sample_of(Sampler *sampler, const Value *value) {
    Sample *sample = &sampler->samples[value->id];
    if (!sample->is_tried)
        *sample = (Sample){.is_tried = true, .elements = take_sample(sampler, value)};
    return sample->elements;
}

/* What a warp's request costs. */

/* Returns whether it was new. */
static bool add_to_set(uint64_t *set, int *count, uint64_t member) {
    for (int i = 0; i < *count; i++)
        if (set[i] == member)
            return false;
    set[(*count)++] = member;
    return true;
}

/* The lines that it touches, and the most words that it wants of one bank. */
static int request_cost(const uint64_t *addresses, uint32_t first, uint32_t lanes) {
    uint64_t lines[LANES];
    uint64_t words[LANES];
    int line_count = 0;
    int word_count = 0;
    int by_bank[LINE_BYTES / BANK_BYTES] = {0};
    int most_in_bank = 0;
    FOR_EACH_SUBSET (lane, lanes) {
        uint64_t address = addresses[first | lane];
        add_to_set(lines, &line_count, address / LINE_BYTES);
        if (add_to_set(words, &word_count, address / BANK_BYTES))
            most_in_bank = larger(most_in_bank, ++by_bank[address % LINE_BYTES / BANK_BYTES]);
    }
    return line_count + most_in_bank;
}

/* The mean over a few of the tile's requests. */
static int cost_of_lanes(const Gather *gather, uint32_t lanes) {
    static const uint32_t patterns[] = {0, 0x55555555, 0xAAAAAAAA, UINT32_MAX};
    int total = 0;
    for (int i = 0; i < COUNT_OF(patterns); i++)
        total += request_cost(gather->addresses, patterns[i] & gather->bits & ~lanes, lanes);
    return total / COUNT_OF(patterns);
}

bool suits_gather(const Gather *gather, const Layout *layout) {
    return cost_of_lanes(gather, lane_bits(layout)) <= gather->cost + CONVERSION_COST;
}

static void choose_lanes(Gather *gather) {
    gather->lanes = LANES - 1;
    gather->cost = cost_of_lanes(gather, gather->lanes);
    for (uint32_t lanes = gather->lanes << 1; !(lanes & ~gather->bits); lanes <<= 1) {
        int cost = cost_of_lanes(gather, lanes);
        if (cost < gather->cost) {
            gather->lanes = lanes;
            gather->cost = cost;
        }
    }
}

/* Those in loops are left out. They wait for L2 whatever their lanes, and would only cost other loads their
 * vectors. */
const Gather *find_gathers(const Schedule *schedule) {
    Compiler *compiler = schedule->compiler;
    int count = schedule->function->value_count;
    Sampler sampler = {.compiler = compiler, .samples = NEW_ARRAY(compiler, Sample, count)};
    Gather *gathers = NEW_ARRAY(compiler, Gather, count);
    FOR_EACH_INST (inst, schedule->function->body) {
        if (inst->op != OP_LOAD && inst->op != OP_STORE)
            continue;
        GlobalAccess access = access_of(schedule, inst);
        if (element_count(access.type) > MOST_ELEMENTS || !is_scattered(access))
            continue;
        Gather *gather = &gathers[pointers_of(inst)->id];
        gather->addresses = sample_of(&sampler, pointers_of(inst));
        gather->bits = index_bits(access.type);
        if (gather->addresses)
            choose_lanes(gather);
    }
    return gathers;
}
