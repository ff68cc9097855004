/* Floating-point arithmetic and comparison. The general path computes in double and rounds once to the
 * type; the commonest f32 forms have handlers of their own. Approximate instructions are computed as
 * well as libm can, so they agree with hardware only within its documented error. */
#include "machine.h"
#include "parser.h"

#include <fenv.h>
#include <math.h>

// clang-format off
typedef enum {
    ADD, SUB, MUL, FMA, DIV, MIN, MAX, RCP, SQRT, RSQRT, EX2, LG2, SIN, COS, TANH,
    DIV_APPROX, MIN_NAN, MAX_NAN, NEG, ABS, OPERATION_COUNT
} Operation;
// clang-format on

/* A NaN loses to a number, and -0 is less than +0. */
static inline double minimum(double a, double b) {
    return b != b || a < b || (a == b && f64_bits(a) >> 63) ? a : b;
}
static inline double maximum(double a, double b) {
    return b != b || a > b || (a == b && f64_bits(b) >> 63) ? a : b;
}

/* For types whose products are exact in double. Rounding the sum to odd makes the later rounding to the
 * type give what a single rounding would. */
static double narrow_fma(double a, double b, double c) {
    double product = a * b;
    double sum = product + c;
    double part = sum - product;
    double error = (product - (sum - part)) + (c - part);
    if (!isfinite(sum) || error == 0 || (f64_bits(sum) & 1))
        return sum;
    return as_f64((error > 0) == (sum > 0) ? f64_bits(sum) + 1 : f64_bits(sum) - 1);
}

static double evaluate(const Instruction *instruction, double a, double b, double c) {
    switch ((Operation)instruction->variant) {
    case ADD: return a + b;
    case SUB: return a - b;
    case MUL: return a * b;
    case FMA:
        return instruction->type == F64 || instruction->mode.rounding ? fma(a, b, c) : narrow_fma(a, b, c);
    case DIV: return a / b;
    case DIV_APPROX: return fabs(b) > 0x1p126 ? a * copysign(0, b) : a / b;
    case MIN: return minimum(a, b);
    case MAX: return maximum(a, b);
    case MIN_NAN: return isunordered(a, b) ? NAN : minimum(a, b);
    case MAX_NAN: return isunordered(a, b) ? NAN : maximum(a, b);
    case RCP: return 1 / a;
    case SQRT: return sqrt(a);
    case RSQRT: return 1 / sqrt(a);
    case EX2: return exp2(a);
    case LG2: return log2(a);
    case SIN: return sin(a);
    case COS: return cos(a);
    case TANH: return tanh(a);
    case NEG: return -a;
    default: return fabs(a);
    }
}

static void run_general(Step *step) {
    static const int host_rounding[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    const Instruction *instruction = step->instruction;
    const FloatMode mode = instruction->mode;
    const Type element = type_info[instruction->type].element;
    if (mode.rounding)
        fesetround(host_rounding[mode.rounding]);
    FOR_EACH_BIT (lane, step->mask) {
        uint64_t result = 0;
        for (int shift = 0; shift < type_info[instruction->type].bits; shift += type_info[element].bits) {
            double values[3] = {0};
            for (int i = 0; i < instruction->input_count; i++)
                values[i] = decode_float(step->in[i][lane] >> shift, element, mode.flush);
            result |= encode_float(evaluate(instruction, values[0], values[1], values[2]), element, mode)
                      << shift;
        }
        step->out[0][lane] = result;
    }
    if (mode.rounding)
        fesetround(FE_TONEAREST);
}

/* The flushing approximations of f64 read and write only the high word. */
static void run_high_word(Step *step) {
    const uint64_t high = ~low_bits(32);
    const Instruction *instruction = step->instruction;
    FOR_EACH_BIT (lane, step->mask) {
        double exact = evaluate(instruction, decode_float(step->in[0][lane] & high, F64, true), 0, 0);
        step->out[0][lane] = encode_float(exact, F64, instruction->mode) & high;
    }
}

static inline uint64_t flush_f32(uint64_t bits) {
    return bits & 0x7F800000 ? bits : bits & 0x80000000;
}

/* A comparison is the set of outcomes for which it holds: 1 less, 2 equal, 4 greater, 8 unordered. */
static inline uint64_t compare(double a, double b, uint64_t outcomes) {
    return outcomes >> ((a == b) + 2 * (a > b) + 3 * ((a != a) | (b != b)));
}

// clang-format off
LANEWISE(run_add_f32, f32_bits(as_f32(a) + as_f32(b)))
LANEWISE(run_sub_f32, f32_bits(as_f32(a) - as_f32(b)))
LANEWISE(run_mul_f32, f32_bits(as_f32(a) * as_f32(b)))
LANEWISE(run_fma_f32, f32_bits(fmaf(as_f32(a), as_f32(b), as_f32(c))))
LANEWISE(run_div_f32, f32_bits(as_f32(a) / as_f32(b)))
LANEWISE(run_min_f32, f32_bits((float)minimum(as_f32(a), as_f32(b))))
LANEWISE(run_max_f32, f32_bits((float)maximum(as_f32(a), as_f32(b))))
LANEWISE(run_ex2_f32, f32_bits(exp2f(as_f32(a))))
LANEWISE(run_ex2_flushed_f32, flush_f32(f32_bits(exp2f(as_f32(a)))))
LANEWISE(run_setp_f32, compare(as_f32(a), as_f32(b), variant))
LANEWISE(run_copysign, (a & ~low_bits(bits - 1)) | (b & low_bits(bits - 1)))
// clang-format on

static void run_setp(Step *step) {
    const Instruction *instruction = step->instruction;
    Type element = type_info[instruction->type].element;
    for (int half = 0; half < instruction->output_count; half++) {
        FOR_EACH_BIT (lane, step->mask) {
            double a = decode_float(step->in[0][lane] >> 16 * half, element, instruction->mode.flush);
            double b = decode_float(step->in[1][lane] >> 16 * half, element, instruction->mode.flush);
            step->out[half][lane] = compare(a, b, instruction->variant);
        }
    }
}

/* Takes .ftz and picks the handler: the last step of every arithmetic decoder. */
static void finish(Parser *parser) {
    static Handler *const quick[OPERATION_COUNT] = {
        [ADD] = run_add_f32, [SUB] = run_sub_f32, [MUL] = run_mul_f32, [FMA] = run_fma_f32,
        [DIV] = run_div_f32, [MIN] = run_min_f32, [MAX] = run_max_f32, [EX2] = run_ex2_f32};
    Instruction *instruction = parser->instruction;
    FloatMode *mode = &instruction->mode;
    TypeSet flushable = instruction->variant == EX2 ? SET(F32) : SET(F32) | F16_TYPES;
    if (instruction->variant == TANH)
        flushable = 0;
    if (is_in(instruction->type, flushable))
        mode->flush = take(parser, "ftz");
    instruction->run = instruction->type == F64 && mode->flush ? run_high_word : run_general;
    if (instruction->type != F32 || mode->rounding || mode->saturate)
        return;
    if (!mode->flush && quick[instruction->variant])
        instruction->run = quick[instruction->variant];
    else if (instruction->variant == EX2)
        instruction->run = run_ex2_flushed_f32;
}

static void decode_arithmetic(Parser *parser) {
    Instruction *instruction = parser->instruction;
    const char *roundings = is_in(instruction->type, HALF_TYPES) ? "rn" : "rn rz rm rp";
    int rounding =
        instruction->variant == FMA ? need_choice(parser, roundings) : take_choice(parser, roundings);
    instruction->mode.rounding = rounding < 0 ? NEAREST_EVEN : (uint8_t)rounding;
    instruction->mode.saturate = is_in(instruction->type, SET(F32) | F16_TYPES) && take(parser, "sat");
    finish(parser);
}

/* div, rcp and sqrt say either how they round or that they approximate. */
static void decode_rounded(Parser *parser) {
    Instruction *instruction = parser->instruction;
    bool divides = instruction->variant == DIV;
    if (instruction->type == F32 && take(parser, "approx"))
        instruction->variant = divides ? DIV_APPROX : instruction->variant;
    else if (instruction->type == F64 && instruction->variant == RCP && take(parser, "approx"))
        instruction->mode.flush = need_choice(parser, "ftz") == 0;
    else if (!(instruction->type == F32 && divides && take(parser, "full")))
        instruction->mode.rounding = (uint8_t)need_choice(parser, "rn rz rm rp");
    finish(parser);
}

static void decode_approximate(Parser *parser) {
    Instruction *instruction = parser->instruction;
    need_choice(parser, "approx");
    if (instruction->type == F64)
        instruction->mode.flush = take(parser, "ftz");
    else if (is_in(instruction->type, BF16_TYPES) && instruction->variant == EX2)
        instruction->mode.flush = need_choice(parser, "ftz") == 0;
    finish(parser);
}

static void decode_extremum(Parser *parser) {
    Instruction *instruction = parser->instruction;
    if (instruction->type != F64 && take(parser, "NaN")) {
        require(parser, 80, 70);
        instruction->variant = instruction->variant == MIN ? MIN_NAN : MAX_NAN;
    }
    finish(parser);
}

static void decode_setp(Parser *parser) {
    Instruction *instruction = parser->instruction;
    /* Listed so that a comparison's position, from one, is its set of outcomes. */
    instruction->variant =
        (uint8_t)(1 + need_choice(parser, "lt eq le gt ne ge num nan ltu equ leu gtu neu geu"));
    instruction->mode.flush = is_in(instruction->type, SET(F32) | F16_TYPES) && take(parser, "ftz");
    instruction->run = instruction->type == F32 && !instruction->mode.flush ? run_setp_f32 : run_setp;
    read_output(parser, PRED);
    if (is_pair(instruction->type) && !read_second_output(parser))
        refuse(parser, "a packed comparison writes two predicates");
    read_input(parser, instruction->type);
    read_input(parser, instruction->type);
    decode_combination(parser);
}

/* Three rows: f32 and f64, which every target has, then f16 and bf16 with the sm and ISA that they need. */
#define EVERY_FLOAT(name, operands, decode, operation, f16_sm, f16_isa, bf16_sm, bf16_isa) \
    {name, FULL_TYPES, NULL, operands, decode, 0, 0, operation},                           \
        {name, F16_TYPES, NULL, operands, decode, f16_sm, f16_isa, operation}, {           \
        name, BF16_TYPES, NULL, operands, decode, bf16_sm, bf16_isa, operation             \
    }

const Opcode float_opcodes[] = {
    EVERY_FLOAT("add", "ttt", decode_arithmetic, ADD, 53, 42, 90, 78),
    EVERY_FLOAT("sub", "ttt", decode_arithmetic, SUB, 53, 42, 90, 78),
    EVERY_FLOAT("mul", "ttt", decode_arithmetic, MUL, 53, 42, 90, 78),
    EVERY_FLOAT("fma", "tttt", decode_arithmetic, FMA, 53, 42, 80, 70),
    EVERY_FLOAT("min", "ttt", decode_extremum, MIN, 80, 70, 80, 70),
    EVERY_FLOAT("max", "ttt", decode_extremum, MAX, 80, 70, 80, 70),
    EVERY_FLOAT("neg", "tt", finish, NEG, 53, 60, 80, 70),
    EVERY_FLOAT("abs", "tt", finish, ABS, 53, 65, 80, 70),
    EVERY_FLOAT("setp", NULL, decode_setp, 0, 53, 42, 90, 78),
    {.name = "mad", .types = FULL_TYPES, .operands = "tttt", .decode = decode_arithmetic, .variant = FMA},
    {.name = "div", .types = FULL_TYPES, .operands = "ttt", .decode = decode_rounded, .variant = DIV},
    {.name = "rcp", .types = FULL_TYPES, .operands = "tt", .decode = decode_rounded, .variant = RCP},
    {.name = "sqrt", .types = FULL_TYPES, .operands = "tt", .decode = decode_rounded, .variant = SQRT},
    {.name = "rsqrt", .types = FULL_TYPES, .operands = "tt", .decode = decode_approximate, .variant = RSQRT},
    {.name = "lg2", .types = SET(F32), .operands = "tt", .decode = decode_approximate, .variant = LG2},
    {.name = "sin", .types = SET(F32), .operands = "tt", .decode = decode_approximate, .variant = SIN},
    {.name = "cos", .types = SET(F32), .operands = "tt", .decode = decode_approximate, .variant = COS},
    {.name = "ex2", .types = SET(F32), .operands = "tt", .decode = decode_approximate, .variant = EX2},
    {.name = "ex2",
     .types = F16_TYPES,
     .operands = "tt",
     .decode = decode_approximate,
     .sm = 75,
     .isa = 70,
     .variant = EX2},
    {.name = "ex2",
     .types = BF16_TYPES,
     .operands = "tt",
     .decode = decode_approximate,
     .sm = 90,
     .isa = 78,
     .variant = EX2},
    {.name = "tanh",
     .types = SET(F32) | F16_TYPES,
     .operands = "tt",
     .decode = decode_approximate,
     .sm = 75,
     .isa = 70,
     .variant = TANH},
    {.name = "tanh",
     .types = BF16_TYPES,
     .operands = "tt",
     .decode = decode_approximate,
     .sm = 90,
     .isa = 78,
     .variant = TANH},
    {.name = "copysign", .types = FULL_TYPES, .run = run_copysign, .operands = "ttt"},
    {0},
};
