/* Warpgroup matrix products. Each warp computes its 16 rows at once, as a row of mma instructions would; any
 * access that could tell before wgmma.wait_group is reported. */
#include "matrix.h"

#include <stdio.h>

enum { TRANSPOSE_A = 1, TRANSPOSE_B = 2, NEGATE = 4 };
enum { A_REGISTERS = 4, DEPTH_BYTES = 32 };

static _Noreturn void report_register(Step *step, const Operand *operand, const char *problem,
                                      uint32_t line) {
    const char *name = step->launch.kernel->program->text + operand->name;
    int length = (int)strcspn(name, " \t\n,;+]}");
    if (line)
        fault(step, 0, CUDA_ERROR_LAUNCH_FAILED,
              "unfinished wgmma: %s register %.*s before waiting for the wgmma at PTX line %u", problem,
              length, name, line);
    fault(step, 0, CUDA_ERROR_LAUNCH_FAILED, "%s register %.*s", problem, length, name);
}

static bool is_in_flight(const Warp *warp, const RegisterUse *use) {
    return use->group > warp->wgmma_finished;
}

/* For every other instruction of a kernel that has wgmma. */
void check_register_uses(Step *step) {
    const Instruction *instruction = step->instruction;
    const Operand *operands = outputs_of(step);
    for (int i = 0; i < instruction->output_count + instruction->input_count; i++) {
        if (operands[i].slot < FIXED_SLOTS)
            continue;
        RegisterUse *use = &step->warp->uses[operands[i].slot];
        const bool writes = i < instruction->output_count;
        if (is_in_flight(step->warp, use) && (writes || use->accumulators))
            report_register(step, &operands[i], writes ? "write of" : "read of", use->line);
        *(writes ? &use->written_before : &use->read_before) = step->warp->wgmma_fences + 1;
    }
}

/* `accumulators` is zero for a register of A. Products of one shape may follow each other on an accumulator.
 */
static void claim_register(Step *step, const Operand *operand, uint32_t accumulators) {
    Warp *warp = step->warp;
    if (operand->slot < FIXED_SLOTS)
        return;
    RegisterUse *use = &warp->uses[operand->slot];
    if (is_in_flight(warp, use) && use->accumulators != accumulators)
        report_register(step, operand, "another use of", use->line);
    if (step->launch.checks_fences &&
        (use->written_before > warp->wgmma_fences || (accumulators && use->read_before > warp->wgmma_fences)))
        report_register(step, operand, "missing wgmma.fence: none since the last access to", 0);
    use->group = warp->wgmma_committed + 1;
    use->line = step->instruction->line;
    use->accumulators = accumulators;
}

static uint64_t uniform_input(Step *step, int input) {
    for (uint32_t lane = 1; lane < LANES; lane++)
        if (step->in[input][lane] != step->in[input][0])
            fault(step, lane, CUDA_ERROR_LAUNCH_FAILED,
                  "warpgroup divergence: lanes differ in a descriptor or scale-d");
    return step->in[input][0];
}

/* Reads the core matrix, 8 rows of 16 bytes, that is `outer` along M or N and `inner` along K. */
static void load_core_matrix(Step *step, Row fragment, uint64_t descriptor, uint32_t outer, uint32_t inner,
                             bool transposed) {
    static const uint32_t spans[] = {CHUNK, 128, 64, 32};
    const uint32_t span = spans[descriptor >> 62];
    const uint32_t first_row = descriptor >> 49 & 7;
    const uint32_t abreast = span / CHUNK;
    const uint32_t leading = (descriptor >> 16 & 0x3FFF) * CHUNK;
    const uint32_t stride = (descriptor >> 32 & 0x3FFF) * CHUNK;
    uint32_t start = (descriptor & 0x3FFF) * CHUNK;
    if (span == CHUNK)
        start += outer * stride + inner * leading;
    else if (transposed)
        start += outer % abreast * CHUNK + outer / abreast * leading + inner * stride;
    else
        start += outer * stride + inner * CHUNK;
    uint16_t matrix[64];
    for (size_t row = 0; row < 8; row++) {
        uint32_t address = swizzled(start + (uint32_t)row * span, span, first_row);
        memcpy(&matrix[8 * row],
               shared_pin(step, &step->warp->wgmma_pins, 0, address, step->warp->wgmma_committed), CHUNK);
    }
    distribute(fragment, matrix, transposed);
}

/* The manual does not say that a warp reads only its own rows of A, so each counts as reading all 64. */
static void load_a(Step *step, Factor a, uint64_t descriptor) {
    const Instruction *instruction = step->instruction;
    Row fragments[WARPGROUP][A_REGISTERS];
    for (uint32_t outer = 0; outer < 2 * WARPGROUP; outer++)
        for (uint32_t inner = 0; inner < 2; inner++)
            load_core_matrix(step, fragments[outer / 2][2 * inner + outer % 2], descriptor, outer, inner,
                             instruction->variant & TRANSPOSE_A);
    Row *own = fragments[step->warp->index % WARPGROUP];
    gather(a, (const uint64_t *[]){own[0], own[1], own[2], own[3]}, MAX_M, instruction->count,
           instruction->source_type);
}

static void accumulate(Step *step, Factor a, uint64_t descriptor, bool adds) {
    static const Row zeros;
    const Instruction *instruction = step->instruction;
    const Operand *accumulators = outputs_of(step) - instruction->accumulator_count;
    const uint32_t count = instruction->type == F16 ? 2 : 4;
    Warp *warp = step->warp;
    for (uint32_t outer = 0; outer < instruction->accumulator_count / count; outer++, accumulators += count) {
        Row fragments[2], sums[4];
        Factor b;
        const uint64_t *addends[4];
        for (uint32_t inner = 0; inner < 2; inner++)
            load_core_matrix(step, fragments[inner], descriptor, outer, inner,
                             instruction->variant & TRANSPOSE_B);
        gather(b, (const uint64_t *[]){fragments[0], fragments[1]}, 8, instruction->count,
               instruction->second_source_type);
        for (uint32_t i = 0; i < count; i++) {
            claim_register(step, &accumulators[i], instruction->accumulator_count);
            if (adds && warp->written[accumulators[i].slot] != ALL_LANES)
                report_register(step, &accumulators[i], "addition to the unwritten", 0);
            addends[i] = adds ? warp->rows[accumulators[i].slot] : zeros;
        }
        multiply_add(sums, a, b, addends, MAX_M, instruction);
        for (uint32_t i = 0; i < count; i++) {
            for (int lane = 0; lane < LANES; lane++)
                warp->rows[accumulators[i].slot][lane] = (uint32_t)sums[i][lane];
            warp->written[accumulators[i].slot] = ALL_LANES;
        }
    }
}

/* The inputs are A, as a descriptor or four registers, then B's descriptor and scale-d. */
static void run_wgmma(Step *step) {
    const Instruction *instruction = step->instruction;
    const int a_count = instruction->input_count - 2;
    const uint64_t a_descriptor = a_count == 1 ? uniform_input(step, 0) : 0;
    const uint64_t b_descriptor = uniform_input(step, a_count);
    check_warpgroup(step, a_descriptor, b_descriptor);
    if (step->launch.checks_fences && !step->warp->wgmma_fences)
        fault(step, 0, CUDA_ERROR_LAUNCH_FAILED, "missing wgmma.fence: one must come before the first wgmma");
    Factor a;
    if (a_count == 1) {
        load_a(step, a, a_descriptor);
    } else {
        for (int i = 0; i < a_count; i++)
            claim_register(step, &outputs_of(step)[i], 0);
        gather(a, step->in, MAX_M, instruction->count, instruction->source_type);
    }
    for (int k = 0; (instruction->variant & NEGATE) && k < instruction->count; k++)
        for (int row = 0; row < MAX_M; row++)
            a[k][row] = -a[k][row];
    accumulate(step, a, b_descriptor, uniform_input(step, a_count + 1));
}

static void decode_warpgroup(Parser *parser) {
    if (parser->program->target != 90 || !parser->program->is_specific)
        refuse(parser, "requires .target sm_90a");
    parser->instruction->converges = true;
    parser->kernel->has_wgmma = true;
}

static TypeSet factor_types(Type sum) {
    switch (sum) {
    case S32: return INT8_TYPES;
    case F16: return SET(F16) | FP8_TYPES;
    default: return SET(F16) | SET(BF16) | SET(TF32) | FP8_TYPES;
    }
}

static TypeSet partner_types(Type factor) {
    if (is_in(factor, INT8_TYPES))
        return INT8_TYPES;
    return is_in(factor, FP8_TYPES) ? FP8_TYPES : SET(factor);
}

static void take_factor_types(Parser *parser) {
    Instruction *instruction = parser->instruction;
    const Type a = take_type(parser, factor_types(instruction->type));
    instruction->source_type = a;
    instruction->second_source_type = take_type(parser, partner_types(a));
    if (instruction->type == S32 && instruction->second_source_type != a)
        require(parser, 90, 84);
    instruction->mode.keep_finite = instruction->type == S32 && take(parser, "satfinite");
    instruction->count = (uint8_t)(8 * DEPTH_BYTES / type_info[a].bits);
}

static int take_width(Parser *parser) {
    for (int n = 8; n <= 256; n += parser->instruction->type == S32 && n >= 32 ? 16 : 8) {
        char shape[32];
        snprintf(shape, sizeof shape, "m64n%dk%d", n, parser->instruction->count);
        if (take(parser, shape))
            return n;
    }
    refuse(parser, "unknown instruction: no such shape for these types");
}

/* Reads an immediate that is either `off` or `on`, and flips `flag` for the second. */
static void read_switch(Parser *parser, int off, int on, int flag) {
    int64_t value = (int64_t)read_literal(parser);
    if (value != off && value != on)
        refuse(parser, "expected %d or %d but found %lld", off, on, (long long)value);
    parser->instruction->variant ^= value == on ? flag : 0;
}

static void decode_wgmma(Parser *parser) {
    Instruction *instruction = parser->instruction;
    decode_warpgroup(parser);
    take_factor_types(parser);
    const bool a_in_registers = count_braced_operands(parser, 1) > 0;
    read_outputs(parser, register_type(instruction->type),
                 take_width(parser) / (instruction->type == F16 ? 4 : 2));
    instruction->accumulator_count = instruction->output_count;
    instruction->first_operand += instruction->output_count;
    instruction->output_count = 0;
    if (a_in_registers)
        read_inputs(parser, register_type(instruction->source_type), A_REGISTERS);
    else
        read_input(parser, B64);
    read_input(parser, B64);
    read_input(parser, PRED);
    for (int factor = 0; instruction->type != S32 && factor < 2; factor++)
        read_switch(parser, 1, -1, NEGATE);
    if (type_info[instruction->source_type].bits != 16)
        return;
    if (!a_in_registers)
        read_switch(parser, 0, 1, TRANSPOSE_A);
    read_switch(parser, 0, 1, TRANSPOSE_B);
}

static void run_fence(Step *step) {
    check_warpgroup(step, 0, 0);
    step->warp->wgmma_fences++;
}

static void run_commit(Step *step) {
    check_warpgroup(step, 0, 0);
    step->warp->wgmma_committed++;
}

static void run_wait(Step *step) {
    Warp *warp = step->warp;
    check_warpgroup(step, 0, 0);
    if (warp->wgmma_committed - step->instruction->offset > warp->wgmma_finished)
        warp->wgmma_finished = warp->wgmma_committed - (uint32_t)step->instruction->offset;
    shared_tick(step);
    shared_unpin(step, &warp->wgmma_pins, 0, warp->wgmma_finished);
}

static void decode_wait(Parser *parser) {
    decode_warpgroup(parser);
    parser->instruction->offset = (uint32_t)read_literal(parser);
}

const Opcode wgmma_opcodes[] = {
    {.name = "wgmma.mma_async.sync.aligned",
     .types = SET(F16) | SET(F32) | SET(S32),
     .run = run_wgmma,
     .decode = decode_wgmma,
     .sm = 90,
     .isa = 80},
    {.name = "wgmma.fence.sync.aligned",
     .types = 0,
     .run = run_fence,
     .decode = decode_warpgroup,
     .sm = 90,
     .isa = 80},
    {.name = "wgmma.commit_group.sync.aligned",
     .types = 0,
     .run = run_commit,
     .decode = decode_warpgroup,
     .sm = 90,
     .isa = 80},
    {.name = "wgmma.wait_group.sync.aligned",
     .types = 0,
     .run = run_wait,
     .decode = decode_wait,
     .sm = 90,
     .isa = 80},
    {0},
};
