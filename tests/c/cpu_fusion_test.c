/* Chains, strips and loans, on random programs in fp32: none may change a bit of what the plain plan gives.
 */
#include "kernel.h"

#include "cpu/program.h"

#include <math.h>

enum { MAX_ELEMENTS = 8192, POOL = 4, ARRAYS = 3 };

typedef struct {
    Test *test;
    const char *text, *type;
    int count, pool[POOL]; /* Values are named %v0, %v1 and so on. The pool has some that are in scope. */
} Writer;

#define WRITE(writer, pattern, ...) \
    ((writer)->text = format((writer)->test->compiler, "%s" pattern "\n", (writer)->text, __VA_ARGS__))

static int below(const Writer *writer, int limit) {
    return (int)random_below(writer->test, (uint64_t)limit);
}

static const char *any_operand(const Writer *writer) {
    static const char *const spread[] = {"rows", "columns", "numbers"};
    return below(writer, 2) ? spread[below(writer, COUNT_OF(spread))]
                            : format(writer->test->compiler, "v%d", writer->pool[below(writer, POOL)]);
}

/* Mostly works on the latest value, since that is what makes chains. */
static void write_step(Writer *writer) {
    static const char *const ops[] = {"add", "add", "sub", "sub", "mul", "div", "max"};
    const char *op = ops[below(writer, COUNT_OF(ops))];
    const char *other = any_operand(writer);
    const char *type = writer->type;
    int kind = below(writer, 12);
    int x = writer->pool[0];
    int made = writer->count++;
    int array = below(writer, ARRAYS);
    if (kind == 0) {
        WRITE(writer, "store %%a%d_at, %%v%d, %%a0_all", array, x);
        return;
    }
    if (kind == 1)
        WRITE(writer, "%%v%d = load %%a%d_at, %%a0_all, %%numbers : %s", made, array, type);
    else if (kind == 2)
        WRITE(writer, "%%v%d = select %%mask, %%v%d, %%%s : %s", made, x, other, type);
    else if (kind == 3)
        WRITE(writer, "%%v%d = %s %%v%d, %%v%d : %s", made, op, x, x, type);
    else if (kind % 2)
        WRITE(writer, "%%v%d = %s %%v%d, %%%s : %s", made, op, x, other, type);
    else
        WRITE(writer, "%%v%d = %s %%%s, %%v%d : %s", made, op, other, x, type);
    writer->pool[below(writer, 4) ? 0 : below(writer, POOL)] = made;
}

static void write_steps(Writer *writer) {
    for (int count = below(writer, 16); count; count--)
        write_step(writer);
}

static void write_loop(Writer *writer) {
    Writer body = *writer;
    int first = writer->count;
    int turn = below(writer, 2);
    WRITE(&body,
          "%%v%d, %%v%d = for %%zero, %%two, %%one, %%v%d, %%v%d : %s, %s (%%i: i32, %%v%d: %s, %%v%d: %s) {",
          first, first + 1, body.pool[0], body.pool[1], body.type, body.type, first + 2, body.type, first + 3,
          body.type);
    body.pool[0] = first + 2;
    body.pool[1] = first + 3;
    body.count += 4;
    write_steps(&body);
    WRITE(writer, "%s yield %%v%d, %%v%d }", body.text + strlen(writer->text), body.pool[turn],
          body.pool[!turn]);
    writer->pool[0] = first;
    writer->pool[1] = first + 1;
    writer->count = body.count;
}

static Function *random_function(Test *test, Type tile) {
    Writer writer = {.test = test, .text = "", .type = type_text(test->compiler, tile), .count = 1};
    for (int i = 0; i < ARRAYS; i++)
        WRITE(&writer, "%s", load_text(test, format(test->compiler, "a%d", i), tile));
    WRITE(&writer, "%s%s", load_text(test, "row", TILE(F32, tile.shape[0], 1)),
          load_text(test, "column", TILE(F32, 1, tile.shape[1])));
    WRITE(&writer, "%%rows = broadcast %%row : %s\n %%columns = broadcast %%column : %s", writer.type,
          writer.type);
    WRITE(&writer, "%%number = constant 1.5 : fp32\n %%numbers = broadcast %%number : %s", writer.type);
    WRITE(&writer, "%%mask = lt %%a1, %%a2 : %s", type_text(test->compiler, with_dtype(tile, I1)));
    WRITE(&writer, "%%v0 = add %%a0, %%numbers : %s", writer.type);
    write_steps(&writer);
    write_loop(&writer);
    write_steps(&writer);
    return parse_ir(test,
                    "function f(%%a0_ptr: *fp32, %%a1_ptr: *fp32, %%a2_ptr: *fp32, %%row_ptr: *fp32, "
                    "%%column_ptr: *fp32) {\n %%zero = constant 0 : i32\n %%one = constant 1 : i32\n"
                    "%%two = constant 2 : i32\n %s store %%a2_at, %%v%d, %%a0_all\n yield }",
                    writer.text, writer.pool[0]);
}

static float given[ARRAYS * MAX_ELEMENTS], expected[COUNT_OF(given)], actual[COUNT_OF(given)];

static void run_on_copy(Test *test, const CpuProgram *program, float *memory, const int *starts) {
    memcpy(memory, given, sizeof given);
    Argument arguments[ARRAYS + 2] = {[ARRAYS] = ARRAY(given), ARRAY(given)};
    for (int i = 0; i < ARRAYS; i++)
        arguments[i] = storage(memory + starts[i], sizeof(float) * MAX_ELEMENTS);
    run_program(test, program, (CpuLaunch){.arguments = arguments, .grid = {1, 1, 1}});
}

TEST(cpu_fusion_changes_no_result_of_a_random_program) {
    const Type tiles[] = {TILE(F32, 1, 64),           TILE(F32, 1, 1024), TILE(F32, 3, 192),
                          TILE(F32, 8, 32),           TILE(F32, 64, 64),  TILE(F32, 2, 2048),
                          TILE(F32, 1, MAX_ELEMENTS), TILE(F32, 3, 300),  TILE(F32, 1, 1001)};
    for (int i = 0; i < COUNT_OF(given); i++)
        given[i] = (float)random_below(test, 4001) / 1000 - 2;
    int chains = 0;
    for (int round = 0; round < 200; round++) {
        Function *function = random_function(test, tiles[round % COUNT_OF(tiles)]);
        int starts[ARRAYS]; /* Apart, the same, or overlapping. */
        for (int i = 0; i < ARRAYS; i++)
            starts[i] = round % 2 ? i * MAX_ELEMENTS : 20 * (int)random_below(test, 3);
        run_on_copy(test, plan_plainly(function), expected, starts);
        const CpuProgram **plans = plan_for_every_processor(function);
        for (const Step *step = plans[0]->steps + plans[0]->entry; step->kind != STEP_END; step++)
            chains += step->routine == baseline_routines()->chain;
        for (; *plans; plans++) {
            run_on_copy(test, *plans, actual, starts);
            for (int i = 0; i < COUNT_OF(actual); i++)
                if (actual[i] != expected[i] && !(isnan(actual[i]) && isnan(expected[i])))
                    check_failed(test, __FILE__, __LINE__, "round %d, element %d: %a, expected %a", round, i,
                                 actual[i], expected[i]);
        }
    }
    CHECK(chains > 200);
}

TEST(cpu_extrema_of_long_rows_skip_nans_and_order_zeros) {
    static const float cases[][4] = {/* Most elements, one other, the minimum, the maximum. */
                                     {-2, -3, -3, -2},      {0.0f, -0.0f, -0.0f, 0.0f},
                                     {NAN, -1, -1, -1},     {5, -NAN, 5, 5},
                                     {NAN, -NAN, NAN, NAN}, {INFINITY, -INFINITY, -INFINITY, INFINITY}};
    for (int is_max = 0; is_max < 2; is_max++) {
        Function *function = parse_ir(
            test,
            "function f(%%x_ptr: *fp32, %%out: *fp32) {\n %s"
            "%%y = reduce %%x : fp32 (%%a: fp32, %%b: fp32) {\n %%c = %s %%a, %%b : fp32\n yield %%c }\n"
            "store %%out, %%y, %%x_true\n yield }",
            load_text(test, "x", TILE(F32, 256)), is_max ? "max" : "min");
        for (const CpuProgram **plan = plan_for_every_processor(function); *plan; plan++)
            for (int i = 0; i < COUNT_OF(cases); i++) {
                float x[256], out[1], wanted = cases[i][2 + is_max];
                for (int lane = 0; lane < COUNT_OF(x); lane++)
                    x[lane] = cases[i][lane == 51 * i];
                run_program(test, *plan, LAUNCH(1, ARRAY(x), ARRAY(out)));
                CHECK(isnan(wanted) ? isnan(out[0])
                                    : out[0] == wanted && !signbit(out[0]) == !signbit(wanted));
            }
    }
}

static void check_inner_products(Test *test, Dtype dtype, int rows, int columns) {
    enum { MOST_ROWS = 12, MOST_COLUMNS = 320 };
    const char *type = type_text(test->compiler, TILE(F32, rows, columns));
    Function *function = parse_ir(test,
                                  "function f(%%a_ptr: *%s, %%b_ptr: *fp32, %%y_ptr: *fp32) {\n %s%s"
                                  "%%wide = cast %%a : %s\n %%row = broadcast %%b : %s\n"
                                  "%%products = mul %%row, %%wide : %s\n"
                                  "%%y = reduce %%products axis=1 : fp32[%d] (%%p: fp32, %%q: fp32) {\n"
                                  "%%s = add %%p, %%q : fp32\n yield %%s }\n"
                                  "%s yield }",
                                  dtype_info[dtype].name, load_text(test, "a", TILE(dtype, rows, columns)),
                                  load_text(test, "b", TILE(F32, 1, columns)), type, type, type, rows,
                                  store_text(test, "y", TILE(F32, rows)));
    _Alignas(float) char a[MOST_ROWS * MOST_COLUMNS * sizeof(float)];
    float b[MOST_COLUMNS] = {0};
    double exact[MOST_ROWS] = {0};
    for (int i = 0; i < rows * columns; i++) {
        int number = (int)random_below(test, 256) - 128;
        uint64_t bits = dtype == I8 ? (uint64_t)number : encode_float(dtype, number);
        memcpy(a + i * dtype_bytes(dtype), &bits, (size_t)dtype_bytes(dtype));
        if (i < columns)
            b[i] = (float)random_below(test, 1000) / 999;
        exact[i / columns] += (double)number * b[i % columns];
    }
    float plain[MOST_ROWS], fused[MOST_ROWS];
    run_program(test, plan_plainly(function), LAUNCH(1, ARRAY(a), ARRAY(b), ARRAY(plain)));
    for (const CpuProgram **plan = plan_for_every_processor(function); *plan; plan++) {
        run_program(test, *plan, LAUNCH(1, ARRAY(a), ARRAY(b), ARRAY(fused)));
        for (int row = 0; row < rows; row++)
            CHECK(fused[row] == plain[row] && fabs(fused[row] - exact[row]) < 0.01);
    }
}

TEST(cpu_inner_products_round_as_separate_steps_do) {
    static const Dtype dtypes[] = {F32, F16, BF16, I8};
    static const int lengths[] = {32, 64, 96, 128, 320};
    for (int i = 0; i < COUNT_OF(dtypes); i++)
        for (int j = 0; j < COUNT_OF(lengths); j++) {
            check_inner_products(test, dtypes[i], 3, lengths[j]);
            check_inner_products(test, dtypes[i], 12, lengths[j]);
        }
}
