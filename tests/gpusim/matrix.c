/* Tensor-core instructions. In every fragment, lane L holds row L / 4 (a column, for B) and the
 * (L % 4)th run of as many elements as fill a register; further registers step 8 rows, then along k. */
#include "matrix.h"

#include <math.h>

enum { N = 8, ROW_BYTES = 16 };

/* Where the pair of 16-bit elements that `lane` holds sits in an 8x8 matrix. */
static inline int element_index(int lane, int half, bool transposed) {
    int row = lane / 4;
    int column = lane % 4 * 2 + half;
    return transposed ? column * 8 + row : row * 8 + column;
}

/* Lane 8 * i + r supplies the address of row r of matrix i, and is the thread that the access counts for. */
static uint64_t row_address(Step *step, uint32_t lane) {
    uint64_t address = step->in[0][lane] + (uint64_t)step->instruction->offset;
    if (!resolve_shared(step->instruction->space, &address))
        fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS, "a matrix row is not in shared memory");
    return address;
}

static void begin_matrix_access(Step *step) {
    check_present(step, ALL_LANES);
    check_written(step, 0, (LaneMask)low_bits(8 * step->instruction->count));
    shared_tick(step);
}

void distribute(Row fragment, const uint16_t matrix[64], bool transposed) {
    for (int lane = 0; lane < LANES; lane++)
        fragment[lane] = matrix[element_index(lane, 0, transposed)] |
                         (uint64_t)matrix[element_index(lane, 1, transposed)] << 16;
}

static void run_ldmatrix(Step *step) {
    const bool transposed = step->instruction->variant;
    begin_matrix_access(step);
    for (uint32_t i = 0; i < step->instruction->count; i++) {
        uint16_t matrix[64];
        for (uint32_t row = 0, lane = 8 * i; row < 8; row++, lane++)
            memcpy(&matrix[8 * row], shared_read(step, lane, row_address(step, lane), ROW_BYTES), ROW_BYTES);
        distribute(step->out[i], matrix, transposed);
    }
}

static void run_stmatrix(Step *step) {
    const bool transposed = step->instruction->variant;
    begin_matrix_access(step);
    for (uint32_t i = 0; i < step->instruction->count; i++) {
        uint16_t matrix[64];
        for (int lane = 0; lane < LANES; lane++)
            for (int half = 0; half < 2; half++)
                matrix[element_index(lane, half, transposed)] =
                    (uint16_t)(step->in[1 + i][lane] >> 16 * half);
        for (uint32_t row = 0, lane = 8 * i; row < 8; row++, lane++)
            shared_write(step, lane, row_address(step, lane), (const uint8_t *)&matrix[8 * row], ROW_BYTES);
    }
}

static void run_movmatrix(Step *step) {
    check_present(step, ALL_LANES);
    for (int lane = 0; lane < LANES; lane++) {
        step->out[0][lane] = 0;
        for (int half = 0; half < 2; half++) {
            int index = element_index(lane, half, true);
            step->out[0][lane] |= (step->in[0][index / 2] >> index % 2 * 16 & 0xFFFF) << 16 * half;
        }
    }
}

static void decode_movmatrix(Parser *parser) {
    parser->instruction->converges = true;
    need_choice(parser, "m8n8");
    need_choice(parser, "trans");
}

static void decode_matrix_access(Parser *parser) {
    Instruction *instruction = parser->instruction;
    need_choice(parser, "m8n8");
    instruction->count = (uint8_t)(1 << need_choice(parser, "x1 x2 x4"));
    instruction->variant = take(parser, "trans");
    instruction->space = take_space(parser);
    instruction->converges = true;
    instruction->unchecked_inputs = 1;
    parser->needs_braces = true;
    if (instruction->run == run_ldmatrix)
        read_outputs(parser, B32, instruction->count);
    instruction->offset = read_address(parser, instruction->space);
    if (instruction->run == run_stmatrix)
        read_inputs(parser, B32, instruction->count);
}

static int elements_per_register(Type type) {
    return type == F64 ? 1 : 32 / type_info[type].bits;
}
static int register_count(int elements, Type type) {
    return elements / LANES / elements_per_register(type);
}

/* A branch-free form of decode_float for the commonest operand type. */
static inline float decode_f16(uint32_t bits) {
    uint32_t magnitude = bits & 0x7FFF;
    uint32_t rebias = magnitude >= 0x7C00 ? 224U << 23 : 112U << 23;
    float value =
        magnitude < 0x400 ? (float)(int32_t)magnitude * 0x1p-24F : as_f32((magnitude << 13) + rebias);
    return copysignf(value, as_f32(bits << 16));
}

/* Decodes the element at position `index` of every lane's register. */
static void unpack(double *restrict values, const uint64_t *row, int index, Type type) {
    const int shift = index * type_info[type].bits;
    if (type == F16)
        for (int lane = 0; lane < LANES; lane++)
            values[lane] = decode_f16((uint32_t)(row[lane] >> shift));
    else if (type == F32 || type == TF32 || type == BF16)
        for (int lane = 0, up = type == BF16 ? 16 : 0; lane < LANES; lane++)
            values[lane] = as_f32(row[lane] >> shift << up & (type == TF32 ? ~0x1FFFU : ~0U));
    else if (is_float(type))
        for (int lane = 0; lane < LANES; lane++)
            values[lane] = decode_float(row[lane] >> shift, type, false);
    else
        for (int lane = 0; lane < LANES; lane++)
            values[lane] =
                (double)(int64_t)extend(row[lane] >> shift & low_bits(type_info[type].bits), sign_bit(type));
}

const uint64_t *const *gather(Factor matrix, const uint64_t *const *in, int rows, int k, Type type) {
    const int run = elements_per_register(type);
    for (int first_k = 0; first_k < k; first_k += 4 * run) {
        for (int first_row = 0; first_row < rows; first_row += 8, in++) {
            for (int i = 0; i < run; i++) {
                double values[LANES];
                unpack(values, *in, i, type);
                for (int quad = 0; quad < 4; quad++)
                    for (int row = 0; row < 8; row++)
                        matrix[first_k + quad * run + i][first_row + row] = values[4 * row + quad];
            }
        }
    }
    return in;
}

static inline uint64_t encode_sum(double sum, const Instruction *instruction) {
    if (instruction->type == F32)
        return f32_bits((float)sum);
    if (instruction->type != S32)
        return encode_float(sum, instruction->type, (FloatMode){0});
    return (uint64_t)(int64_t)(instruction->mode.keep_finite ? fmax(INT32_MIN, fmin(sum, INT32_MAX)) : sum);
}

/* Sums in double and rounds once. The manual leaves the order and rounding of the sum to the hardware. */
void multiply_add(Row *results, Factor a, Factor b, const uint64_t *const *in, int m,
                  const Instruction *instruction) {
    const int k = instruction->count;
    const int run = elements_per_register(instruction->type);
    double products[MAX_M][N];
    for (int first_row = 0; first_row < m; first_row += 4) {
        double sums[4][N] = {{0}};
        for (int i = 0; i < k; i++)
            for (int row = 0; row < 4; row++)
                for (int column = 0; column < N; column++)
                    // NOLINTNEXTLINE(clang-analyzer-core.UndefinedBinaryOperatorResult): gather fills both.
                    sums[row][column] += a[i][first_row + row] * b[i][column];
        memcpy(products[first_row], sums, sizeof sums);
    }
    memset(results, 0, (size_t)register_count(m * N, instruction->type) * sizeof(Row));
    for (int i = 0; i < m * N / LANES; i++) {
        double addends[LANES];
        unpack(addends, in[i / run], i % run, instruction->type);
        uint64_t *out = results[i / run];
        for (int lane = 0, shift = i % run * 16; lane < LANES; lane++) {
            // NOLINTNEXTLINE(clang-analyzer-core.uninitialized.Assign): every row was summed above.
            double product = products[i / 2 * 8 + lane / 4][lane % 4 * 2 + i % 2];
            out[lane] |= encode_sum(addends[lane] + product, instruction) << shift;
        }
    }
}

static void run_mma(Step *step) {
    const Instruction *instruction = step->instruction;
    Factor a, b;
    check_present(step, ALL_LANES);
    const uint64_t *const *in =
        gather(a, step->in, instruction->variant, instruction->count, instruction->source_type);
    in = gather(b, in, N, instruction->count, instruction->second_source_type);
    multiply_add(step->out, a, b, in, instruction->variant, instruction);
}

/* Volta's instruction is four 8x8x4 products, each among the lanes that agree in bits 2 and 3. */
enum { A_BY_COLUMNS = 1, B_BY_ROWS = 2 };

/* A lane holds four elements of a factor: along k, or when `across` is set along the other axis. */
static double quad_factor(const uint64_t *const *in, int lane, int index, int k, bool across) {
    int holder = (lane & 12) + index / 4 * 16 + (across ? k : index % 4);
    int element = across ? index % 4 : k;
    return decode_f16((uint32_t)(in[element / 2][holder] >> element % 2 * 16));
}

static void run_quad_mma(Step *step) {
    const Instruction *instruction = step->instruction;
    const int run = elements_per_register(instruction->type);
    check_present(step, ALL_LANES);
    memset(step->out, 0, instruction->output_count * sizeof(Row));
    for (int i = 0; i < 8; i++) {
        double sums[LANES];
        unpack(sums, step->in[4 + i / run], i % run, instruction->type);
        for (int lane = 0; lane < LANES; lane++) {
            int row = lane / 16 * 4 + (run == 2 ? lane % 4 : (lane & 1) + (i & 2));
            int column = run == 2 ? i : (i & 5) + (lane & 2);
            for (int k = 0; k < 4; k++)
                sums[lane] += quad_factor(step->in, lane, row, k, instruction->variant & A_BY_COLUMNS) *
                              quad_factor(step->in + 2, lane, column, k, instruction->variant & B_BY_ROWS);
            step->out[i / run][lane] |= encode_sum(sums[lane], instruction) << i % run * 16;
        }
    }
}

static bool take_by_columns(Parser *parser) {
    bool by_columns = parser->modifier_count && word_is(parser->modifiers[0], "col");
    need_choice(parser, by_columns ? "col" : "row");
    return by_columns;
}

typedef struct {
    const char *name;
    int m, k;
    TypeSet factors, sums;
    int sm, isa;
} Shape;

static const Shape shapes[] = {
    {.name = "m16n8k8",
     .m = 16,
     .k = 8,
     .factors = SET(F16),
     .sums = SET(F16) | SET(F32),
     .sm = 75,
     .isa = 65},
    {.name = "m16n8k16",
     .m = 16,
     .k = 16,
     .factors = SET(F16),
     .sums = SET(F16) | SET(F32),
     .sm = 80,
     .isa = 70},
    {.name = "m16n8k8", .m = 16, .k = 8, .factors = SET(BF16), .sums = SET(F32), .sm = 80, .isa = 70},
    {.name = "m16n8k16", .m = 16, .k = 16, .factors = SET(BF16), .sums = SET(F32), .sm = 80, .isa = 70},
    {.name = "m16n8k4", .m = 16, .k = 4, .factors = SET(TF32), .sums = SET(F32), .sm = 80, .isa = 70},
    {.name = "m16n8k8", .m = 16, .k = 8, .factors = SET(TF32), .sums = SET(F32), .sm = 80, .isa = 70},
    {.name = "m8n8k16", .m = 8, .k = 16, .factors = INT8_TYPES, .sums = SET(S32), .sm = 75, .isa = 65},
    {.name = "m16n8k16", .m = 16, .k = 16, .factors = INT8_TYPES, .sums = SET(S32), .sm = 80, .isa = 70},
    {.name = "m16n8k32", .m = 16, .k = 32, .factors = INT8_TYPES, .sums = SET(S32), .sm = 80, .isa = 70},
    {.name = "m16n8k32", .m = 16, .k = 32, .factors = FP8_TYPES, .sums = SET(F32), .sm = 89, .isa = 84},
    {.name = "m16n8k32", .m = 16, .k = 32, .factors = FP8_TYPES, .sums = SET(F16), .sm = 89, .isa = 87},
    {.name = "m16n8k16",
     .m = 16,
     .k = 16,
     .factors = FP8_TYPES,
     .sums = SET(F16) | SET(F32),
     .sm = 89,
     .isa = 87},
    {.name = "m8n8k4", .m = 8, .k = 4, .factors = SET(F16), .sums = SET(F16) | SET(F32), .sm = 70, .isa = 64},
    {.name = "m16n8k4", .m = 16, .k = 4, .factors = SET(F64), .sums = SET(F64), .sm = 90, .isa = 78},
    {.name = "m16n8k8", .m = 16, .k = 8, .factors = SET(F64), .sums = SET(F64), .sm = 90, .isa = 78},
    {.name = "m16n8k16", .m = 16, .k = 16, .factors = SET(F64), .sums = SET(F64), .sm = 90, .isa = 78},
    {.name = "m8n8k4", .m = 8, .k = 4, .factors = SET(F64), .sums = SET(F64), .sm = 80, .isa = 70},
};

static const Shape *take_shape(Parser *parser, Type sum, Type a, Type b) {
    for (const Shape *shape = shapes; shape < shapes + sizeof shapes / sizeof *shapes; shape++)
        if (is_in(a, shape->factors) && is_in(b, shape->factors) && is_in(sum, shape->sums) &&
            take(parser, shape->name))
            return shape;
    refuse(parser, "unknown instruction: no such shape for these types");
}

Type register_type(Type element) {
    if (element == F16)
        return F16X2;
    if (element == BF16)
        return BF16X2;
    return type_info[element].bits < 32 ? B32 : element;
}

static void decode_mma(Parser *parser) {
    Instruction *instruction = parser->instruction;
    const TypeSet factors = SET(F16) | SET(BF16) | SET(TF32) | SET(F64) | INT8_TYPES | FP8_TYPES;
    const Type sum = instruction->type;
    const Type a = take_type(parser, factors);
    const Type b = take_type(parser, factors);
    instruction->source_type = a;
    instruction->second_source_type = b;
    take_type(parser, SET(sum));
    const Shape *shape = take_shape(parser, sum, a, b);
    require(parser, shape->sm, shape->isa);
    instruction->mode.keep_finite = sum == S32 && take(parser, "satfinite");
    const bool is_quad = a == F16 && shape->m == 8;
    int layouts = take_by_columns(parser) ? A_BY_COLUMNS : 0;
    layouts |= take_by_columns(parser) ? 0 : B_BY_ROWS;
    if (layouts && !is_quad)
        refuse(parser, "the layouts must be .row.col");
    instruction->run = is_quad ? run_quad_mma : run_mma;
    instruction->variant = (uint8_t)(is_quad ? layouts : shape->m);
    instruction->count = (uint8_t)shape->k;
    instruction->converges = true;
    parser->needs_braces = true;
    const int products = is_quad ? 4 : 1;
    read_outputs(parser, register_type(sum), register_count(products * shape->m * N, sum));
    read_inputs(parser, register_type(a), register_count(products * shape->m * shape->k, a));
    read_inputs(parser, register_type(b), register_count(products * N * shape->k, b));
    read_inputs(parser, register_type(sum), register_count(products * shape->m * N, sum));
}

const Opcode matrix_opcodes[] = {
    {.name = "ldmatrix.sync.aligned",
     .types = SET(B16),
     .run = run_ldmatrix,
     .decode = decode_matrix_access,
     .sm = 75,
     .isa = 65},
    {.name = "stmatrix.sync.aligned",
     .types = SET(B16),
     .run = run_stmatrix,
     .decode = decode_matrix_access,
     .sm = 90,
     .isa = 78},
    {.name = "movmatrix.sync.aligned",
     .types = SET(B16),
     .run = run_movmatrix,
     .operands = "uu",
     .decode = decode_movmatrix,
     .sm = 75,
     .isa = 78},
    {.name = "mma.sync.aligned",
     .types = SET(F16) | FULL_TYPES | SET(S32),
     .run = run_mma,
     .decode = decode_mma},
    {0},
};
