/* atom, red and fences. Threads take turns, so every access is already atomic and ordered. */
#include "machine.h"
#include "parser.h"

#include <math.h>

typedef enum { ADD, MIN, MAX, AND, OR, XOR, INC, DEC, EXCH, CAS } Operation;

static uint64_t combine_floats(const Instruction *instruction, uint64_t old, uint64_t operand) {
    const Type element = type_info[instruction->type].element;
    uint64_t result = 0;
    for (int shift = 0; shift < type_info[instruction->type].bits; shift += type_info[element].bits) {
        double a = decode_float(old >> shift, element, instruction->mode.flush);
        double b = decode_float(operand >> shift, element, instruction->mode.flush);
        double extremum = instruction->variant == MIN ? fmin(a, b) : fmax(a, b);
        double value = instruction->variant == ADD ? a + b : extremum;
        result |= encode_float(value, element, instruction->mode) << shift;
    }
    return result;
}

static uint64_t combine(const Instruction *instruction, uint64_t old, uint64_t operand,
                        uint64_t replacement) {
    if (is_float(instruction->type))
        return combine_floats(instruction, old, operand);
    uint64_t sign = sign_bit(instruction->type);
    switch ((Operation)instruction->variant) {
    case ADD: return old + operand;
    case MIN: return (old ^ sign) < (operand ^ sign) ? old : operand;
    case MAX: return (old ^ sign) > (operand ^ sign) ? old : operand;
    case AND: return old & operand;
    case OR: return old | operand;
    case XOR: return old ^ operand;
    case INC: return old >= operand ? 0 : old + 1;
    case DEC: return old == 0 || old > operand ? operand : old - 1;
    case EXCH: return operand;
    default: return old == operand ? replacement : old;
    }
}

static void run_atomic(Step *step) {
    const Instruction *instruction = step->instruction;
    const uint32_t width = (uint32_t)type_info[instruction->type].bits / 8;
    const uint32_t size = width * instruction->count;
    shared_tick(step);
    FOR_EACH_BIT (lane, step->mask) {
        uint64_t address = step->in[0][lane] + (uint64_t)instruction->offset;
        uint8_t *bytes = resolve_shared(instruction->space, &address)
                             ? shared_atomic(step, lane, address, size)
                             : global_bytes(step, lane, address, size, size);
        for (uint32_t i = 0; i < instruction->count; i++, bytes += width) {
            uint64_t old = 0;
            memcpy(&old, bytes, width);
            uint64_t updated = combine(instruction, old, step->in[1 + i][lane], step->in[2][lane]);
            memcpy(bytes, &updated, width);
            step->out[i][lane] = old;
        }
    }
}

static TypeSet types_for(Operation operation, bool is_vector) {
    if (is_vector && operation == ADD)
        return HALF_TYPES | SET(F32);
    if (is_vector)
        return operation == MIN || operation == MAX ? HALF_TYPES : 0;
    switch (operation) {
    case ADD: return SET(U32) | SET(S32) | SET(U64) | FLOAT_TYPES;
    case MIN:
    case MAX: return SET(U32) | SET(S32) | SET(U64) | SET(S64);
    case INC:
    case DEC: return SET(U32);
    case CAS: return BIT_TYPES;
    default: return SET(B32) | SET(B64);
    }
}

static void require_type(Parser *parser, Type type) {
    if (type == F64)
        require(parser, 60, 50);
    else if (type == F16X2)
        require(parser, 60, 62);
    else if (type == F16 || type == B16)
        require(parser, 70, 63);
    else if (is_in(type, BF16_TYPES))
        require(parser, 90, 78);
    if (is_in(type, HALF_TYPES))
        need_choice(parser, "noftz");
}

static void decode_atomic(Parser *parser) {
    Instruction *instruction = parser->instruction;
    const Type type = instruction->type;
    const bool returns = parser->mnemonic.start[0] == 'a';
    instruction->space = take_space(parser);
    if (take(parser, returns ? "relaxed acquire release acq_rel" : "relaxed release"))
        require(parser, 70, 60);
    if (take(parser, "cta gpu sys"))
        require(parser, 60, 50);
    int length = take_vector_length(parser);
    if (length > 1)
        require(parser, 90, 81);
    instruction->count = (uint8_t)length;
    instruction->variant = (uint8_t)need_choice(parser, returns ? "add min max and or xor inc dec exch cas"
                                                                : "add min max and or xor inc dec");
    if (!is_in(type, types_for(instruction->variant, length > 1)))
        refuse(parser, "this operation does not take .%s", type_info[type].name);
    require_type(parser, type);
    instruction->mode.flush = type == F32 && instruction->space != SPACE_SHARED;
    if (returns)
        read_outputs(parser, type, length);
    instruction->offset = read_address(parser, instruction->space);
    read_inputs(parser, type, length);
    if (instruction->variant == CAS)
        read_input(parser, type);
}

static void run_fence(Step *step) {
    (void)step;
}
static void decode_membar(Parser *parser) {
    need_choice(parser, "cta gl sys");
}

static void decode_fence(Parser *parser) {
    take(parser, "sc acq_rel");
    need_choice(parser, "cta gpu sys");
}

/* It covers the writes that this warp knows of, so the writer or the reader may be the one to fence. */
static void run_proxy_fence(Step *step) {
    Knowledge *known = &step->warp->known;
    for (int agent = 0; agent < MAX_WARPS; agent++)
        known->fenced[agent] =
            known->seen[agent] > step->shared.barrier_at ? known->seen[agent] : step->shared.barrier_at;
    known->fenced[step->warp->index] = step->shared.clock;
}

static void decode_proxy_fence(Parser *parser) {
    if (take_choice(parser, "global shared::cta shared::cluster") == 0)
        parser->instruction->run = run_fence;
}

const Opcode atomic_opcodes[] = {
    {.name = "atom", .types = WORD_TYPES | HALF_TYPES, .run = run_atomic, .decode = decode_atomic},
    {.name = "red", .types = WORD_TYPES | HALF_TYPES, .run = run_atomic, .decode = decode_atomic},
    {.name = "membar", .types = 0, .run = run_fence, .decode = decode_membar},
    {.name = "fence.proxy.async",
     .types = 0,
     .run = run_proxy_fence,
     .decode = decode_proxy_fence,
     .sm = 90,
     .isa = 80},
    {.name = "fence.mbarrier_init.release.cluster",
     .types = 0,
     .run = run_fence,
     .decode = NULL,
     .sm = 90,
     .isa = 80},
    {.name = "fence", .types = 0, .run = run_fence, .decode = decode_fence, .sm = 70, .isa = 60},
    {0},
};
