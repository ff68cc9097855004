/* Kernels that pass over a row several times: the order of sums, trimmed tiles, and loans that outlive a
 * store. */
#include "kernel.h"

#include "cpu/program.h"

#include <math.h>

#define ADDING "(%%p: fp32, %%q: fp32) {\n %%s = add %%p, %%q : fp32\n yield %%s }\n"

/* Defines %name as a tile full of the scalar. */
static const char *spread_text(Test *test, const char *name, const char *scalar, Type type) {
    return format(test->compiler, "%%%s = broadcast %%%s : %s\n", name, scalar,
                  type_text(test->compiler, type));
}

static float *random_floats(Test *test, int count) {
    float *numbers = NEW_ARRAY(test->compiler, float, count);
    for (int i = 0; i < count; i++)
        numbers[i] = (float)random_below(test, 4001) / 1000 - 1;
    return numbers;
}

/* As docs/cpu.md says that a long row is summed. */
static float documented_sum(const float *terms, int count) {
    float total = 0;
    for (int first = 0; first < count; first += 4096) {
        float partial[64] = {0};
        for (int i = first; i < count && i < first + 4096; i++)
            partial[i % 64] += terms[i];
        for (int half = 32; half; half /= 2)
            for (int i = 0; i < half; i++)
                partial[i] += partial[half + i];
        total += partial[0];
    }
    return total;
}

/* `terms` is IR that defines %terms from %x and %centres, and `term` does the same to one element. */
static void check_sums(Test *test, const char *terms, float (*term)(float, float), int rows, int columns) {
    Type tile = TILE(F32, rows, columns);
    const char *type = type_text(test->compiler, tile);
    Function *function = parse_ir(test,
                                  "function f(%%x_ptr: *fp32, %%centre_ptr: *fp32, %%y_ptr: *fp32) {\n %s%s%s"
                                  "%%deviations = sub %%x, %%centres : %s\n %%terms = %s : %s\n"
                                  "%%y = reduce %%terms axis=1 : fp32[%d] " ADDING "%s yield }",
                                  load_text(test, "x", tile), load_text(test, "centre", TILE(F32, rows, 1)),
                                  spread_text(test, "centres", "centre", tile), type, terms, type, rows,
                                  store_text(test, "y", TILE(F32, rows)));
    float *x = random_floats(test, rows * columns);
    float *centres = random_floats(test, rows);
    float *wanted = random_floats(test, rows * columns);
    for (int i = 0; i < rows * columns; i++)
        wanted[i] = term(x[i], centres[i / columns]);
    for (const CpuProgram **plan = plan_for_every_processor(function); *plan; plan++) {
        float y[4] = {0};
        run_program(test, *plan,
                    LAUNCH(1, storage(x, sizeof(float) * rows * columns),
                           storage(centres, sizeof(float) * rows), ARRAY(y)));
        for (int row = 0; row < rows; row++)
            CHECK(y[row] == documented_sum(wanted + row * columns, columns));
    }
}

static float shifted(float x, float centre) {
    return x + centre;
}

static float product(float x, float centre) {
    return x * (x - centre);
}

static float squared_deviation(float x, float centre) {
    return (x - centre) * (x - centre);
}

TEST(cpu_sums_long_rows_of_any_length_in_the_documented_order) {
    static const int lengths[] = {256, 257, 288, 319, 1000, 4096, 4097, 8192, 11008};
    for (int i = 0; i < COUNT_OF(lengths); i++)
        for (int rows = 1; rows <= 4; rows += 3) {
            check_sums(test, "add %x, %centres", shifted, rows, lengths[i]);
            check_sums(test, "mul %x, %deviations", product, rows, lengths[i]);
            check_sums(test, "mul %deviations, %deviations", squared_deviation, rows, lengths[i]);
        }
}

static int widest_step(const CpuProgram *program) {
    int widest = 0;
    for (const Step *step = program->steps + program->entry; step->kind != STEP_END; step++)
        if (step->axes[0].extent > widest)
            widest = step->axes[0].extent;
    return widest;
}

TEST(cpu_does_no_work_on_the_columns_that_a_constant_mask_leaves_out) {
    enum { KEPT = 700 };
    Function *function =
        parse_ir(test,
                 "function f(%%x_ptr: *fp32) {\n %%columns = arange : i32[1024]\n %%n = constant %d : i32\n"
                 "%%zero = constant 0 : fp32\n %s%s %%base = broadcast %%x_ptr : *fp32[1024]\n"
                 "%%mask = lt %%columns, %%bound : i1[1024]\n %%at = offset %%base, %%columns : *fp32[1024]\n"
                 "%%x = load %%at, %%mask, %%zeros : fp32[1024]\n %%sum = reduce %%x : fp32 " ADDING
                 "%s %%centred = sub %%x, %%sums : fp32[1024]\n %%y = mul %%centred, %%x : fp32[1024]\n"
                 "store %%at, %%y, %%mask\n yield }",
                 KEPT, spread_text(test, "bound", "n", TILE(I32, 1024)),
                 spread_text(test, "zeros", "zero", TILE(F32, 1024)),
                 spread_text(test, "sums", "sum", TILE(F32, 1024)));
    const float *given = random_floats(test, KEPT);
    float sum = documented_sum(given, KEPT);
    for (const CpuProgram **plan = plan_for_every_processor(function); *plan; plan++) {
        float x[KEPT];
        memcpy(x, given, sizeof x);
        run_program(test, *plan, LAUNCH(1, ARRAY(x)));
        CHECK_EQ(widest_step(*plan), KEPT);
        for (int i = 0; i < KEPT; i++)
            CHECK(x[i] == (given[i] - sum) * given[i]);
    }
}

TEST(cpu_keeps_what_it_loaded_through_a_store_wherever_that_goes) {
    enum { LENGTH = 256 };
    Type tile = TILE(F32, LENGTH);
    Function *function =
        parse_ir(test,
                 "function f(%%x_ptr: *fp32, %%flag: *fp32, %%y_ptr: *fp32) {\n %s"
                 "store %%flag, %%x_zero, %%x_true\n %%y = reshape %%x : fp32[%d]\n %s yield }",
                 load_text(test, "x", tile), LENGTH, store_text(test, "y", tile));
    const CpuProgram *program = plan_cpu_program(function);
    const float *given = random_floats(test, LENGTH);
    float x[LENGTH], y[LENGTH], apart[1];
    const Argument flags[] = {ARRAY(apart), storage(x + 9, sizeof(float)), NUMBER((uintptr_t)(x + 9))};
    for (int i = 0; i < COUNT_OF(flags); i++) {
        memcpy(x, given, sizeof x);
        memset(y, 0, sizeof y);
        run_program(test, program, LAUNCH(1, ARRAY(x), flags[i], ARRAY(y)));
        for (int column = 0; column < LENGTH; column++)
            CHECK(y[column] == given[column]);
    }
}

TEST(cpu_lends_no_row_whose_offsets_wrap) {
    Function *function = parse_ir(
        test,
        "function f(%%x_ptr: *fp32, %%first: i32, %%out: *fp32) {\n %%columns = arange : i32[64]\n"
        "%%zero = constant 0 : fp32\n %%true = constant 1 : i1\n %s%s%s"
        "%%offsets = add %%columns, %%shift : i32[64]\n %%base = broadcast %%x_ptr : *fp32[64]\n"
        "%%at = offset %%base, %%offsets : *fp32[64]\n %%x = load %%at, %%all, %%zeros : fp32[64]\n"
        "%%sum = reduce %%x : fp32 " ADDING "store %%out, %%sum, %%true\n yield }",
        spread_text(test, "shift", "first", TILE(I32, 64)), spread_text(test, "zeros", "zero", TILE(F32, 64)),
        spread_text(test, "all", "true", TILE(I1, 64)));
    float x[64] = {0}, out[1];
    for (uint32_t first = INT32_MAX - 63; first <= INT32_MAX - 62; first++) {
        Argument before_x = ARRAY(x);
        before_x.bits -= first * sizeof(float);
        const char *message =
            try_program(test, plan_cpu_program(function), LAUNCH(1, before_x, NUMBER(first), ARRAY(out)));
        CHECK_EQ(message != NULL, first + 63 > INT32_MAX);
    }
}
