/* Instructions that move a value between registers or change its type: mov, selp, cvt and cvta. */
#include "machine.h"
#include "parser.h"

#include <math.h>
#include <time.h>

// clang-format off
LANEWISE(run_mov, a)
LANEWISE(run_choose, c ? a : b)
LANEWISE(run_shared_to_generic, a + SHARED_WINDOW)
LANEWISE(run_generic_to_shared, a - SHARED_WINDOW)
LANEWISE(run_parameter_to_generic, a + PARAMETER_WINDOW)
// clang-format on

static void run_pack(Step *step) {
    int count = step->instruction->input_count;
    int bits = type_info[step->instruction->type].bits / count;
    Row result = {0};
    for (int i = 0; i < count; i++)
        for (int lane = 0; lane < LANES; lane++)
            result[lane] |= step->in[i][lane] << i * bits;
    memcpy(step->out[0], result, sizeof result);
}

static void run_unpack(Step *step) {
    int count = step->instruction->output_count;
    int bits = type_info[step->instruction->type].bits / count;
    const uint64_t *packed = step->in[0];
    for (int i = 0; i < count; i++)
        for (int lane = 0; lane < LANES; lane++)
            step->out[i][lane] = packed[lane] >> i * bits;
}

static void run_read_timer(Step *step) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    for (int lane = 0; lane < LANES; lane++)
        step->out[0][lane] = (uint64_t)now.tv_sec * 1000000000 + (uint64_t)now.tv_nsec;
}

static void decode_mov(Parser *parser) {
    Type type = parser->instruction->type;
    int outputs = count_braced_operands(parser, 0);
    int inputs = count_braced_operands(parser, 1);
    int parts = outputs > inputs ? outputs : inputs;
    if (parts <= 1) {
        read_outputs(parser, type, 1);
        read_inputs(parser, type, 1);
        if (parser->kernel->operands.items[parser->kernel->operands.count - 1].slot == SLOT_GLOBALTIMER)
            parser->instruction->run = run_read_timer;
        return;
    }
    if (!is_in(type, BIT_TYPES) || (parts != 2 && parts != 4) || type_info[type].bits < 8 * parts)
        refuse(parser, "cannot be split into %d parts", parts);
    Type part = type - parts / 2;
    parser->instruction->run = outputs > 1 ? run_unpack : run_pack;
    read_outputs(parser, outputs > 1 ? part : type, outputs > 1 ? parts : 1);
    read_inputs(parser, outputs > 1 ? type : part, outputs > 1 ? 1 : parts);
}

/* Choosing is how a thread avoids a value that it never loaded, so only the chosen one must be written. */
static void run_selp(Step *step) {
    LaneMask first = true_lanes(step->in[2]);
    check_written(step, 0, step->mask & first);
    check_written(step, 1, step->mask & ~first);
    run_choose(step);
}

static void decode_selp(Parser *parser) {
    parser->instruction->unchecked_inputs = 3;
}

static inline uint64_t extend_from(uint64_t value, Type type) {
    return extend(value & low_bits(type_info[type].bits), sign_bit(type));
}

static uint64_t largest_of(Type type) {
    return sign_bit(type) ? sign_bit(type) - 1 : low_bits(type_info[type].bits);
}

static void run_integer_to_integer(Step *step) {
    const Type to = step->instruction->type;
    const Type from = step->instruction->source_type;
    Row result;
    for (int lane = 0; lane < LANES; lane++)
        result[lane] = extend_from(extend_from(step->in[0][lane], from), to);
    memcpy(step->out[0], result, sizeof result);
}

static void run_saturate_integer(Step *step) {
    const Type to = step->instruction->type;
    const Type from = step->instruction->source_type;
    const uint64_t least = 0 - sign_bit(to);
    const uint64_t largest = largest_of(to);
    FOR_EACH_BIT (lane, step->mask) {
        uint64_t value = extend_from(step->in[0][lane], from);
        if (sign_bit(from) && (int64_t)value < 0)
            step->out[0][lane] = (int64_t)value < (int64_t)least ? least : value;
        else
            step->out[0][lane] = value > largest ? largest : value;
    }
}

static void run_integer_to_float(Step *step) {
    const Instruction *instruction = step->instruction;
    FOR_EACH_BIT (lane, step->mask) {
        uint64_t value = extend_from(step->in[0][lane], instruction->source_type);
        bool negative = sign_bit(instruction->source_type) && (int64_t)value < 0;
        step->out[0][lane] =
            encode_integer(negative, negative ? 0 - value : value, instruction->type, instruction->mode);
    }
}

static double round_to_integer(double value, Rounding rounding) {
    switch (rounding) {
    case TOWARD_ZERO: return trunc(value);
    case DOWNWARD: return floor(value);
    case UPWARD: return ceil(value);
    default: return nearbyint(value);
    }
}

static void run_float_to_integer(Step *step) {
    const Instruction *instruction = step->instruction;
    const Type to = instruction->type;
    const Type from = instruction->source_type;
    const int bits = type_info[to].bits;
    const uint64_t for_nan = from == F64 || bits == 64 ? extend_from(1ULL << (bits - 1), to) : 0;
    FOR_EACH_BIT (lane, step->mask) {
        double value = decode_float(step->in[0][lane], from, instruction->mode.flush && from == F32);
        value = round_to_integer(value, instruction->mode.rounding);
        if (isnan(value))
            step->out[0][lane] = for_nan;
        else if (value >= (double)largest_of(to))
            step->out[0][lane] = largest_of(to);
        else if (value <= -(double)sign_bit(to))
            step->out[0][lane] = 0 - sign_bit(to);
        else
            step->out[0][lane] = value < 0 ? (uint64_t)(int64_t)value : (uint64_t)value;
    }
}

/* A pair comes from a pair, or from two inputs of which the first goes in the upper half. */
static void run_float_to_float(Step *step) {
    const Instruction *instruction = step->instruction;
    const Type to = type_info[instruction->type].element;
    const Type from = type_info[instruction->source_type].element;
    const bool flushes_input = instruction->mode.flush && from == F32;
    const bool rounds_to_integer = instruction->variant;
    FloatMode mode = instruction->mode;
    mode.flush &= to == F32;
    memset(step->out[0], 0, sizeof(Row));
    for (int half = 0; half <= is_pair(instruction->type); half++) {
        const uint64_t *source = step->in[instruction->input_count == 2 ? 1 - half : 0];
        int shift = is_pair(instruction->source_type) ? half * type_info[from].bits : 0;
        FOR_EACH_BIT (lane, step->mask) {
            double value = decode_float(source[lane] >> shift, from, flushes_input);
            if (rounds_to_integer)
                value = round_to_integer(value, mode.rounding);
            step->out[0][lane] |= encode_float(value, to, mode) << half * type_info[to].bits;
        }
    }
}

static void require_fp8(Parser *parser) {
    require(parser, 89, parser->program->target >= 90 ? 78 : 81);
}

/* Conversions to or from a pair, and to tf32: each exists in only a few forms. */
static void decode_special_cvt(Parser *parser, Type to, Type from) {
    FloatMode *mode = &parser->instruction->mode;
    if (is_in(to, FP8_PAIR_TYPES) && (from == F32 || from == F16X2)) {
        require_fp8(parser);
        need_choice(parser, "rn");
        mode->keep_finite = need_choice(parser, "satfinite") == 0;
    } else if (to == F16X2 && is_in(from, FP8_PAIR_TYPES)) {
        require_fp8(parser);
        need_choice(parser, "rn");
    } else if (to == TF32 && from == F32 && take(parser, "rna")) {
        require(parser, 80, 70);
        mode->rounding = NEAREST_AWAY;
    } else if (from == F32) {
        require(parser, to == TF32 ? 90 : 80, to == TF32 ? 78 : 70);
        mode->rounding = (uint8_t)need_choice(parser, "rn rz");
    } else {
        refuse(parser, "no such conversion");
    }
}

static void decode_float_cvt(Parser *parser, Type to, Type from) {
    Instruction *instruction = parser->instruction;
    int rounding = -1;
    if (is_pair(to) || is_pair(from) || to == TF32) {
        decode_special_cvt(parser, to, from);
    } else if (to == from) {
        rounding = take_choice(parser, "rni rzi rmi rpi");
        instruction->variant = rounding >= 0;
    } else if (type_info[to].bits < type_info[from].bits) {
        rounding = need_choice(parser, "rn rz rm rp");
    } else if (to == BF16 || from == BF16) {
        rounding = take_choice(parser, "rn rz rm rp");
    }
    if (rounding >= 0)
        instruction->mode.rounding = (uint8_t)rounding;
    if ((from == F32 || is_pair(from)) && !is_in(to, FULL_TYPES)) {
        instruction->mode.relu = take(parser, "relu");
        if (instruction->mode.relu)
            require(parser, 80, 70);
        if (from == F32 && take(parser, "satfinite")) {
            require(parser, to == TF32 && instruction->mode.rounding != NEAREST_AWAY ? 100 : 70, 81);
            instruction->mode.keep_finite = true;
        }
    }
}

#define CONVERTED_TYPES (INTEGER_TYPES | SET(U8) | SET(S8) | FLOAT_TYPES | FP8_PAIR_TYPES)

static void decode_cvt(Parser *parser) {
    Instruction *instruction = parser->instruction;
    Type to = instruction->type;
    Type from = take_type(parser, CONVERTED_TYPES);
    instruction->source_type = from;
    bool is_special = is_pair(to) || is_pair(from) || to == TF32;
    bool has_bf16 = to == BF16 || from == BF16;
    instruction->mode.flush = !is_special && (to == F32 || from == F32) && take(parser, "ftz");
    instruction->mode.saturate = !is_special && !has_bf16 && take(parser, "sat");
    if (is_special || (is_float(to) && is_float(from))) {
        instruction->run = run_float_to_float;
        decode_float_cvt(parser, to, from);
    } else if (is_float(to)) {
        instruction->run = run_integer_to_float;
        instruction->mode.rounding = (uint8_t)need_choice(parser, "rn rz rm rp");
    } else if (is_float(from)) {
        instruction->run = run_float_to_integer;
        instruction->mode.rounding = (uint8_t)need_choice(parser, "rni rzi rmi rpi");
    } else {
        instruction->run = instruction->mode.saturate ? run_saturate_integer : run_integer_to_integer;
        if (instruction->mode.saturate && largest_of(to) >= largest_of(from) &&
            sign_bit(to) >= sign_bit(from))
            refuse(parser, ".sat is illegal where every value fits");
    }
    if (has_bf16) {
        bool is_basic = (to == F32 || from == F32) && !instruction->mode.flush;
        if (is_basic)
            require(parser, 80, to == F32 ? 71 : 70);
        else
            require(parser, 90, 78);
    }
    parser->allows_wider = !is_special && !has_bf16;
    read_output(parser, to);
    read_input(parser, from);
    if (is_pair(to) && !is_pair(from))
        read_input(parser, from);
}

const Opcode move_opcodes[] = {
    {.name = "mov", .types = WORD_TYPES | SET(PRED), .run = run_mov, .decode = decode_mov},
    {.name = "selp", .types = WORD_TYPES, .run = run_selp, .operands = "tttp", .decode = decode_selp},
    {.name = "cvt", .types = CONVERTED_TYPES | SET(TF32), .decode = decode_cvt},
    {.name = "cvta.global", .types = SET(U64), .run = run_mov, .operands = "tt"},
    {.name = "cvta.to.global", .types = SET(U64), .run = run_mov, .operands = "tt"},
    {.name = "cvta.shared", .types = SET(U64), .run = run_shared_to_generic, .operands = "tt"},
    {.name = "cvta.param",
     .types = SET(U64),
     .run = run_parameter_to_generic,
     .operands = "tt",
     .decode = NULL,
     .sm = 70,
     .isa = 77},
    {.name = "cvta.to.shared", .types = SET(U64), .run = run_generic_to_shared, .operands = "tt"},
    {0},
};
