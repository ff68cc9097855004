/* Integer arithmetic, comparison, logic and bit manipulation. Handlers work in 64 bits whatever the type. */
#include "machine.h"
#include "parser.h"

__extension__ typedef __int128 Wide;
__extension__ typedef unsigned __int128 UnsignedWide;

static inline uint64_t high_product(uint64_t a, uint64_t b, uint64_t sign, int bits) {
    if (bits < 64)
        return extend(a, sign) * extend(b, sign) >> bits;
    return (uint64_t)((sign ? (UnsignedWide)((Wide)(int64_t)a * (int64_t)b) : (UnsignedWide)a * b) >> 64);
}

/* The manual leaves division by zero to the machine, which gives all ones. */
static inline uint64_t quotient(uint64_t a, uint64_t b, uint64_t sign) {
    if (b == 0)
        return UINT64_MAX;
    if (!sign)
        return a / b;
    return extend(b, sign) == UINT64_MAX ? 0 - a
                                         : (uint64_t)((int64_t)extend(a, sign) / (int64_t)extend(b, sign));
}

static inline uint64_t shift_right(uint64_t a, uint64_t amount, uint64_t sign) {
    uint64_t fill = a & sign ? UINT64_MAX : 0;
    return (amount < 64 ? (extend(a, sign) ^ fill) >> amount : 0) ^ fill;
}

static inline uint64_t funnel_amount(uint64_t amount, bool clamps) {
    if (!clamps)
        return amount & 31;
    return amount < 32 ? amount : 32;
}

static uint64_t extract_field(uint64_t a, int position, int length, uint64_t sign, int bits) {
    if (length == 0)
        return 0;
    uint64_t field = shift_right(a, (uint64_t)position, sign) & low_bits(length);
    return sign && length < bits ? extend(field, 1ULL << (length - 1)) : field;
}

static uint64_t insert_field(uint64_t field, uint64_t base, int position, int length) {
    if (position >= 64)
        return base;
    uint64_t mask = low_bits(length) << position;
    return (base & ~mask) | (field << position & mask);
}

static uint64_t permute_bytes(uint64_t bytes, uint64_t selectors) {
    uint64_t result = 0;
    for (int i = 0; i < 4; i++, selectors >>= 4) {
        uint64_t byte = bytes >> (selectors & 7) * 8 & 0xFF;
        result |= (selectors & 8 ? (byte >> 7) * 0xFF : byte) << i * 8;
    }
    return result;
}

static inline uint64_t look_up_bits(uint64_t a, uint64_t b, uint64_t c, uint64_t table) {
    uint64_t result = 0;
    for (int row = 0; row < 8; row++)
        result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c) & (0 - (table >> row & 1));
    return result;
}

static uint64_t reverse_bits(uint64_t a, int bits) {
    uint64_t result = 0;
    for (int i = 0; i < bits; i++)
        result = result << 1 | (a >> i & 1);
    return result;
}

static uint64_t highest_bit(uint64_t a) {
    return a ? 63 - (uint64_t)__builtin_clzll(a) : UINT64_MAX;
}

/* A comparison is the set of outcomes for which it holds: 1 less, 2 equal, 4 greater. */
static inline uint64_t compare(uint64_t a, uint64_t b, uint64_t outcomes) {
    if (a < b)
        return outcomes;
    return a == b ? outcomes >> 1 : outcomes >> 2;
}

// clang-format off
LANEWISE(run_add, a + b)
LANEWISE(run_sub, a - b)
LANEWISE(run_mul, a * b)
LANEWISE(run_mul_hi, high_product(a, b, sign, bits))
LANEWISE(run_mul_wide, extend(a, sign) * extend(b, sign))
LANEWISE(run_mad, a * b + c)
LANEWISE(run_mad_hi, high_product(a, b, sign, bits) + c)
LANEWISE(run_mad_wide, extend(a, sign) * extend(b, sign) + c)
LANEWISE(run_div, quotient(a, b, sign))
LANEWISE(run_rem, b ? a - quotient(a, b, sign) * b : UINT64_MAX)
LANEWISE(run_abs, a & sign ? 0 - a : a)
LANEWISE(run_neg, 0 - a)
LANEWISE(run_min, (a ^ sign) < (b ^ sign) ? a : b)
LANEWISE(run_max, (a ^ sign) > (b ^ sign) ? a : b)
LANEWISE(run_and, a & b)
LANEWISE(run_or, a | b)
LANEWISE(run_xor, a ^ b)
LANEWISE(run_not, ~a)
LANEWISE(run_shl, b < 64 ? a << b : 0)
LANEWISE(run_shr, shift_right(a, b, sign))
LANEWISE(run_shf_left, (b << 32 | a) << funnel_amount(c, variant) >> 32)
LANEWISE(run_shf_right, (b << 32 | a) >> funnel_amount(c, variant))
LANEWISE(run_bfe, extract_field(a, b & 0xFF, c & 0xFF, sign, bits))
LANEWISE(run_bfi, insert_field(a, b, c & 0xFF, d & 0xFF))
LANEWISE(run_prmt, permute_bytes(b << 32 | a, c))
LANEWISE(run_lop3, look_up_bits(a, b, c, variant))
LANEWISE(run_popc, (uint64_t)__builtin_popcountll(a))
LANEWISE(run_clz, (uint64_t)bits - 1 - highest_bit(a))
LANEWISE(run_bfind, highest_bit(a & sign ? ~extend(a, sign) : a))
LANEWISE(run_brev, reverse_bits(a, bits))
LANEWISE(run_setp, compare(a ^ sign, b ^ sign, variant))
// clang-format on

static void decode_lop3(Parser *parser) {
    parser->instruction->variant = (uint8_t)read_literal(parser);
}

/* `count` is a truth table, indexed by the outcome and the predicate. */
static void run_combination(Step *step) {
    step->instruction->compare(step);
    for (int i = 0; i < step->instruction->output_count; i++)
        for (int lane = 0; lane < LANES; lane++)
            step->out[i][lane] =
                step->instruction->count >> (2 * (step->out[i][lane] & 1) + (step->in[2][lane] & 1));
}

void decode_combination(Parser *parser) {
    static const uint8_t tables[][2] = {{0x8, 0x4}, {0xE, 0xD}, {0x6, 0x9}};
    Instruction *instruction = parser->instruction;
    int operation = take_choice(parser, "and or xor");
    if (operation < 0)
        return;
    expect(parser, ",");
    instruction->count = tables[operation][accept(parser, "!")];
    parser->needs_comma = false;
    read_input(parser, PRED);
    instruction->compare = instruction->run;
    instruction->run = run_combination;
}

static void decode_setp(Parser *parser) {
    static const uint8_t outcomes[] = {2, 5, 1, 3, 4, 6, 1, 3, 4, 6};
    Type type = parser->instruction->type;
    const char *orderings = is_in(type, SIGNED_TYPES) ? "eq ne lt le gt ge" : "eq ne lt le gt ge lo ls hi hs";
    const char *comparisons = is_in(type, BIT_TYPES) ? "eq ne" : orderings;
    parser->instruction->variant = outcomes[need_choice(parser, comparisons)];
    decode_combination(parser);
}

#define NARROW_TYPES (INTEGER_TYPES & ~(SET(U64) | SET(S64)))
#define LONG_TYPES (INTEGER_TYPES & ~(SET(U16) | SET(S16)))
#define LONG_BIT_TYPES (SET(B32) | SET(B64))
#define LOGIC_TYPES (BIT_TYPES | SET(PRED))

const Opcode integer_opcodes[] = {
    {.name = "add", .types = INTEGER_TYPES, .run = run_add, .operands = "ttt"},
    {.name = "sub", .types = INTEGER_TYPES, .run = run_sub, .operands = "ttt"},
    {.name = "mul.lo", .types = INTEGER_TYPES, .run = run_mul, .operands = "ttt"},
    {.name = "mul.hi", .types = INTEGER_TYPES, .run = run_mul_hi, .operands = "ttt"},
    {.name = "mul.wide", .types = NARROW_TYPES, .run = run_mul_wide, .operands = "wtt"},
    {.name = "mad.lo", .types = INTEGER_TYPES, .run = run_mad, .operands = "tttt"},
    {.name = "mad.hi", .types = INTEGER_TYPES, .run = run_mad_hi, .operands = "tttt"},
    {.name = "mad.wide", .types = NARROW_TYPES, .run = run_mad_wide, .operands = "wttw"},
    {.name = "div", .types = INTEGER_TYPES, .run = run_div, .operands = "ttt"},
    {.name = "rem", .types = INTEGER_TYPES, .run = run_rem, .operands = "ttt"},
    {.name = "abs", .types = SIGNED_TYPES, .run = run_abs, .operands = "tt"},
    {.name = "neg", .types = SIGNED_TYPES, .run = run_neg, .operands = "tt"},
    {.name = "min", .types = INTEGER_TYPES, .run = run_min, .operands = "ttt"},
    {.name = "max", .types = INTEGER_TYPES, .run = run_max, .operands = "ttt"},
    {.name = "and", .types = LOGIC_TYPES, .run = run_and, .operands = "ttt"},
    {.name = "or", .types = LOGIC_TYPES, .run = run_or, .operands = "ttt"},
    {.name = "xor", .types = LOGIC_TYPES, .run = run_xor, .operands = "ttt"},
    {.name = "not", .types = LOGIC_TYPES, .run = run_not, .operands = "tt"},
    {.name = "shl", .types = BIT_TYPES, .run = run_shl, .operands = "ttu"},
    {.name = "shr", .types = BIT_TYPES | INTEGER_TYPES, .run = run_shr, .operands = "ttu"},
    {.name = "shf.l.wrap", .types = SET(B32), .run = run_shf_left, .operands = "tttu"},
    {.name = "shf.r.wrap", .types = SET(B32), .run = run_shf_right, .operands = "tttu"},
    {.name = "shf.l.clamp", .types = SET(B32), .run = run_shf_left, .operands = "tttu", .variant = true},
    {.name = "shf.r.clamp", .types = SET(B32), .run = run_shf_right, .operands = "tttu", .variant = true},
    {.name = "bfe", .types = LONG_TYPES, .run = run_bfe, .operands = "ttuu"},
    {.name = "bfi", .types = LONG_BIT_TYPES, .run = run_bfi, .operands = "tttuu"},
    {.name = "prmt", .types = SET(B32), .run = run_prmt, .operands = "tttt"},
    {.name = "lop3",
     .types = SET(B32),
     .run = run_lop3,
     .operands = "tttt",
     .decode = decode_lop3,
     .sm = 50,
     .isa = 43},
    {.name = "popc", .types = LONG_BIT_TYPES, .run = run_popc, .operands = "ut"},
    {.name = "clz", .types = LONG_BIT_TYPES, .run = run_clz, .operands = "ut"},
    {.name = "bfind", .types = LONG_TYPES, .run = run_bfind, .operands = "ut"},
    {.name = "brev", .types = LONG_BIT_TYPES, .run = run_brev, .operands = "tt"},
    {.name = "setp",
     .types = BIT_TYPES | INTEGER_TYPES,
     .run = run_setp,
     .operands = "ptt",
     .decode = decode_setp},
    {0},
};
