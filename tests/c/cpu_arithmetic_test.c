/* The CPU's element-wise ops on every dtype and instruction set, beside 128-bit integers and libm. */
#include "base/bits.h"
#include "kernel.h"

#include <math.h>

enum { COUNT = 1031 }; /* A prime, so that every vector loop has a remainder. */

typedef struct {
    Dtype dtype;
    char *bytes;
} Column;

static Column new_column(Test *test, Dtype dtype) {
    return (Column){dtype, allocate(test->compiler, COUNT * sizeof(uint64_t))};
}

static uint64_t bits_at(Column column, int index) {
    uint64_t bits = 0;
    memcpy(&bits, column.bytes + index * dtype_bytes(column.dtype), (size_t)dtype_bytes(column.dtype));
    return bits;
}

static void set_bits(Column column, int index, uint64_t bits) {
    memcpy(column.bytes + index * dtype_bytes(column.dtype), &bits, (size_t)dtype_bytes(column.dtype));
}

static double float_at(Column column, int index) {
    return decode_float(column.dtype, bits_at(column, index));
}

static __int128 integer_at(Column column, int index) {
    uint64_t bits = bits_at(column, index);
    return is_signed(column.dtype) ? (__int128)sign_extend(bits, dtype_info[column.dtype].bits) : bits;
}

/* A mixture of the edges of the type, small numbers and any bits at all. */
static uint64_t awkward_bits(Test *test, Dtype dtype) {
    static const double edges[] = {0,         -0.0,  1,      -1,      0.5,    2.5,    INFINITY,
                                   -INFINITY, NAN,   0x1p31, -0x1p31, 0x1p32, 0x1p63, -0x1p63,
                                   0x1p64,    65520, 464,    1e-7,    1e-40};
    int width = dtype_info[dtype].bits;
    uint64_t any = random_below(test, 1ull << 32) << 32 | random_below(test, 1ull << 32);
    switch (random_below(test, 4) + (is_float(dtype) ? 4 : 0)) {
    case 0: return (((any & 1) << (width - 1)) + random_below(test, 3) - 1) & low_bits(width);
    case 1: return (random_below(test, 80) - 10) & low_bits(width);
    case 4: return encode_float(dtype, edges[random_below(test, COUNT_OF(edges))]);
    case 5:
    case 6: return encode_float(dtype, ldexp((double)(int32_t)any, -18 - (int)random_below(test, 16)));
    default: return any & low_bits(width);
    }
}

static Column awkward_column(Test *test, Dtype dtype) {
    Column column = new_column(test, dtype);
    for (int i = 0; i < COUNT; i++)
        set_bits(column, i, awkward_bits(test, dtype));
    return column;
}

typedef struct {
    Op op;
    const char *flags;
    Column a, b, c, out;
} Trial;

static Trial new_trial(Test *test, Op op, const char *flags, Dtype from, Dtype to) {
    return (Trial){.op = op,
                   .flags = flags,
                   .a = awkward_column(test, from),
                   .b = awkward_column(test, from),
                   .c = awkward_column(test, from),
                   .out = new_column(test, op >= OP_EQ && op <= OP_LE ? I1 : to)};
}

/* `is_right` judges one element of the result. */
static void check_trial(Test *test, Trial trial, bool (*is_right)(const Trial *, int)) {
    Type in = TILE(trial.a.dtype, COUNT);
    Type out = TILE(trial.out.dtype, COUNT);
    const char *from = dtype_info[in.dtype].name;
    const char *to = dtype_info[out.dtype].name;
    Function *function =
        parse_ir(test,
                 "function f(%%a_ptr: *%s, %%b_ptr: *%s, %%c_ptr: *%s, %%out_ptr: *%s) {\n"
                 "%s%s%s %%out = %s %.*s %s : %s[%d]\n %s yield }",
                 from, from, from, to, load_text(test, "a", in), load_text(test, "b", in),
                 load_text(test, "c", in), op_info[trial.op].text, 4 * op_info[trial.op].operand_count - 2,
                 "%a, %b, %c", trial.flags, to, COUNT, store_text(test, "out", out));
    size_t bytes = COUNT * sizeof(uint64_t);
    for (const CpuProgram **plan = plan_for_every_processor(function); *plan; plan++) {
        memset(trial.out.bytes, 0xAB, bytes);
        run_program(test, *plan,
                    LAUNCH(1, storage(trial.a.bytes, bytes), storage(trial.b.bytes, bytes),
                           storage(trial.c.bytes, bytes), storage(trial.out.bytes, bytes)));
        for (int i = 0; i < COUNT; i++)
            if (!is_right(&trial, i))
                check_failed(
                    test, __FILE__, __LINE__, "%s %s from %s to %s gives %#llx for %#llx, %#llx, %#llx",
                    op_info[trial.op].text, trial.flags, from, to, (unsigned long long)bits_at(trial.out, i),
                    (unsigned long long)bits_at(trial.a, i), (unsigned long long)bits_at(trial.b, i),
                    (unsigned long long)bits_at(trial.c, i));
    }
}

static __int128 integer_answer(const Trial *trial, int index) {
    __int128 a = integer_at(trial->a, index);
    __int128 b = integer_at(trial->b, index);
    uint64_t bits = bits_at(trial->a, index);
    uint64_t count = bits_at(trial->b, index);
    int width = dtype_info[trial->a.dtype].bits;
    int zeros = 0;
    switch (trial->op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return (uint64_t)a * (uint64_t)b;
    case OP_DIV: return b ? a / b : integer_at(trial->out, index);
    case OP_REM: return b ? a % b : integer_at(trial->out, index);
    case OP_MIN: return a < b ? a : b;
    case OP_MAX: return a < b ? b : a;
    case OP_ABS: return a < 0 ? -a : a;
    case OP_AND: return a & b;
    case OP_OR: return a | b;
    case OP_XOR: return a ^ b;
    case OP_SHL: return count < 64 ? bits << count : 0;
    case OP_SHR: return a >> (count < 100 ? count : 100);
    case OP_MUL_HIGH: return (__int128)((__uint128_t)a * (__uint128_t)b >> width);
    case OP_POPCOUNT: return count_bits(bits);
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return a < b;
    case OP_LE: return a <= b;
    default:
        while (zeros < width && !(bits >> (width - 1 - zeros)))
            zeros++;
        return zeros;
    }
}

static bool holds_integer(Column column, int index, __int128 answer) {
    return bits_at(column, index) == ((uint64_t)answer & low_bits(dtype_info[column.dtype].bits));
}

static bool is_right_integer(const Trial *trial, int index) {
    return holds_integer(trial->out, index, integer_answer(trial, index));
}

TEST(cpu_integer_arithmetic_wraps_at_every_width) {
    for (Dtype dtype = I1; dtype <= U64; dtype++)
        for (Op op = OP_ADD; op <= OP_LE; op++)
            if (op != OP_FMA && (op <= (dtype_bytes(dtype) < 4 ? OP_SHR : OP_POPCOUNT) || op >= OP_EQ))
                check_trial(test, new_trial(test, op, "", dtype, dtype), is_right_integer);
}

static double extremum(const Trial *trial, double a, double b) {
    double number = isnan(a) ? b : a;
    if (isnan(a) || isnan(b))
        return *trial->flags ? NAN : number;
    return (a < b || (a == b && signbit(a))) == (trial->op == OP_MIN) ? a : b;
}

/* Rounded to odd, so that rounding again to a narrower type is as good as rounding once. */
static double fused(Dtype dtype, double a, double b, double c) {
    double sum = fma(a, b, c);
    double share = sum - a * b;
    double lost = (a * b - (sum - share)) + (c - share);
    if (dtype == F64 || !isfinite(sum) || lost == 0 || encode_float(F64, sum) & 1)
        return sum;
    return nextafter(sum, lost * INFINITY);
}

static double float_answer(const Trial *trial, int index) {
    double a = float_at(trial->a, index);
    double b = float_at(trial->b, index);
    switch (trial->op) {
    case OP_ADD: return a + b;
    case OP_SUB: return a - b;
    case OP_MUL: return a * b;
    case OP_DIV: return a / b;
    case OP_REM: return fmod(a, b);
    case OP_ABS: return fabs(a);
    case OP_FMA: return fused(trial->a.dtype, a, b, float_at(trial->c, index));
    case OP_SQRT: return sqrt(a);
    case OP_RSQRT:
    case OP_FAST_RSQRT: return 1 / sqrt(a);
    case OP_FAST_RCP: return 1 / a;
    case OP_FLOOR: return floor(a);
    case OP_CEIL: return ceil(a);
    case OP_TRUNC: return trunc(a);
    case OP_RINT: return rint(a);
    case OP_EXP2: return exp2(a);
    case OP_FAST_LOG2: return log2(a);
    case OP_FAST_SIN: return sin(a);
    case OP_FAST_COS: return cos(a);
    case OP_EQ: return a == b;
    case OP_NE: return a != b;
    case OP_LT: return a < b;
    case OP_LE: return a <= b;
    default: return extremum(trial, a, b);
    }
}

static bool holds_float(Column column, int index, double answer) {
    return isnan(answer) ? isnan(float_at(column, index))
                         : bits_at(column, index) == encode_float(column.dtype, answer);
}

static bool is_right_float(const Trial *trial, int index) {
    double answer = float_answer(trial, index);
    return trial->out.dtype == I1 ? holds_integer(trial->out, index, answer != 0)
                                  : holds_float(trial->out, index, answer);
}

TEST(cpu_float_arithmetic_is_correctly_rounded) {
    static const Op real_ops[] = {OP_SQRT, OP_FLOOR, OP_CEIL, OP_TRUNC, OP_RINT};
    for (Dtype dtype = F16; dtype <= F64; dtype++) {
        for (Op op = OP_ADD; op <= OP_LE; op++)
            if (op <= OP_FMA || op >= OP_EQ)
                check_trial(test, new_trial(test, op, "", dtype, dtype), is_right_float);
        for (Op op = OP_MIN; op <= OP_MAX; op++)
            check_trial(test, new_trial(test, op, "propagate_nan", dtype, dtype), is_right_float);
        for (int i = 0; dtype >= F32 && i < COUNT_OF(real_ops); i++)
            check_trial(test, new_trial(test, real_ops[i], "", dtype, dtype), is_right_float);
    }
}

static bool is_close(const Trial *trial, int index) {
    double answer = float_answer(trial, index);
    double error = fabs(float_at(trial->out, index) - answer);
    return holds_float(trial->out, index, answer) || error <= fabs(answer) * 0x1p-22 ||
           error <= (trial->op > OP_EXP2 ? 0x1p-21 : 0x1p-126);
}

TEST(cpu_special_functions_keep_their_error_bounds) {
    static const Op ops[] = {OP_RSQRT,     OP_FAST_RCP, OP_FAST_RSQRT, OP_EXP2,
                             OP_FAST_LOG2, OP_FAST_SIN, OP_FAST_COS};
    for (int i = 0; i < 4 * COUNT_OF(ops); i++)
        check_trial(test, new_trial(test, ops[i % COUNT_OF(ops)], "", F32, F32), is_close);
}

static double rounded(Dtype dtype, double number, bool toward_zero) {
    uint64_t bits = encode_float(dtype, number);
    return decode_float(dtype, bits - (toward_zero && fabs(decode_float(dtype, bits)) > fabs(number)));
}

static __int128 saturated(Dtype dtype, double number) {
    int width = larger(dtype_info[dtype].bits, 32);
    bool has_sign = is_signed(dtype) || dtype_info[dtype].bits < 32;
    __int128 limit = (__int128)1 << (width - has_sign);
    __int128 lowest = has_sign ? -limit : 0;
    __int128 whole = isnan(number) ? 0 : (__int128)fmax(fmin(number, 0x1p100), -0x1p100);
    if (whole < lowest)
        return lowest;
    return whole < limit ? whole : limit - 1;
}

static bool is_right_cast(const Trial *trial, int index) {
    Dtype from = trial->a.dtype;
    Dtype to = trial->out.dtype;
    if (from == to)
        return bits_at(trial->out, index) == bits_at(trial->a, index);
    if (!is_float(from)) {
        __int128 whole = integer_at(trial->a, index);
        if (is_float(to))
            return holds_float(trial->out, index, to == F64 ? (double)whole : (float)whole);
        return holds_integer(trial->out, index, to == I1 ? whole != 0 : whole);
    }
    double number = float_at(trial->a, index);
    if (!is_float(to))
        return holds_integer(trial->out, index, to == I1 ? number != 0 : saturated(to, number));
    number = to == F64 ? number : rounded(F32, number, *trial->flags);
    return holds_float(trial->out, index, rounded(to, number, *trial->flags));
}

TEST(cpu_casts_between_any_two_dtypes) {
    for (Dtype from = 0; from < DTYPE_COUNT; from++)
        for (Dtype to = 0; to < DTYPE_COUNT; to++) {
            check_trial(test, new_trial(test, OP_CAST, "", from, to), is_right_cast);
            if (is_float(to) && is_float(from) && dtype_bytes(to) < dtype_bytes(from))
                check_trial(test, new_trial(test, OP_CAST, "toward_zero", from, to), is_right_cast);
        }
}
