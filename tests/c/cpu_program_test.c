/* Whole programs on the CPU: the grid, loops, memory, atomics and faults. */
#include "kernel.h"

/* out[i] = in[i * stride] + 1 for i below `size`, 64 to a program. */
static const char *const increment = "function increment(%in: *i32, %out: *i32, %size: i32, %stride: i32) {\n"
                                     "  %id = program_id : i32\n"
                                     "  %block = constant 64 : i32\n"
                                     "  %first = mul %id, %block : i32\n"
                                     "  %firsts = broadcast %first : i32[64]\n"
                                     "  %lanes = arange : i32[64]\n"
                                     "  %i = add %firsts, %lanes : i32[64]\n"
                                     "  %sizes = broadcast %size : i32[64]\n"
                                     "  %mask = lt %i, %sizes : i1[64]\n"
                                     "  %strides = broadcast %stride : i32[64]\n"
                                     "  %j = mul %i, %strides : i32[64]\n"
                                     "  %ins = broadcast %in : *i32[64]\n"
                                     "  %from = offset %ins, %j : *i32[64]\n"
                                     "  %x = load %from, %mask, %lanes : i32[64]\n"
                                     "  %one = constant 1 : i32\n"
                                     "  %ones = broadcast %one : i32[64]\n"
                                     "  %y = add %x, %ones : i32[64]\n"
                                     "  %outs = broadcast %out : *i32[64]\n"
                                     "  %to = offset %outs, %i : *i32[64]\n"
                                     "  store %to, %y, %mask\n"
                                     "  yield\n"
                                     "}";

TEST(cpu_masked_lanes_are_not_touched) {
    for (int stride = -2; stride <= 2; stride++) {
        int32_t in[2001], out[512] = {0};
        for (int i = 0; i < COUNT_OF(in); i++)
            in[i] = 3 * i;
        Argument middle = ARRAY(in);
        middle.bits = (uintptr_t)&in[1000];
        RUN(parse_ir(test, "%s", increment), 9, middle, ARRAY(out), NUMBER(501), NUMBER((uint32_t)stride));
        for (int i = 0; i < COUNT_OF(out); i++)
            CHECK_EQ(out[i], i < 501 ? 3 * (1000 + i * stride) + 1 : 0);
    }
}

TEST(cpu_names_the_line_argument_program_and_index_of_a_stray_access) {
    int32_t small[500] = {0}, large[4096] = {0};
    const CpuProgram *program = plan_cpu_program(parse_ir(test, "%s", increment));
    const char *message =
        try_program(test, program, LAUNCH(64, ARRAY(small), ARRAY(large), NUMBER(4096), NUMBER(1)));
    CHECK_CONTAINS(message, "test.ir:14");
    CHECK_CONTAINS(message, "%x = load %from, %mask, %lanes");
    CHECK_CONTAINS(message,
                   "program (7, 0, 0) reads offset 500 of 'in', whose storage spans offsets 0 to 499");
    message = try_program(test, program, LAUNCH(64, ARRAY(large), ARRAY(small), NUMBER(4096), NUMBER(1)));
    CHECK_CONTAINS(message, "test.ir:20");
    CHECK_CONTAINS(message, "writes offset 500 of 'out'");
    message =
        try_program(test, program, LAUNCH(1, ARRAY(large), ARRAY(small), NUMBER(9), NUMBER(UINT32_MAX)));
    CHECK_CONTAINS(message, "reads offset -1 of 'in'");
    message = try_program(test, program, LAUNCH(1, NUMBER(0), ARRAY(small), NUMBER(9), NUMBER(1)));
    CHECK_CONTAINS(message, "which has no storage");
}

TEST(cpu_runs_each_program_of_the_grid_once) {
    Function *function = parse_ir(test, "%s",
                                  "function f(%out: *i32) {\n"
                                  "%x = program_id : i32\n %y = program_id axis=1 : i32\n"
                                  "%z = program_id axis=2 : i32\n"
                                  "%width = num_programs : i32\n %height = num_programs axis=1 : i32\n"
                                  "%a = mul %z, %height : i32\n %b = add %a, %y : i32\n"
                                  "%c = mul %b, %width : i32\n %i = add %c, %x : i32\n"
                                  "%at = offset %out, %i : *i32\n %yes = constant 1 : i1\n"
                                  "%old = atomic %at, %i, %yes : i32\n yield }");
    enum { COUNT = 37 * 29 * 31 };
    int32_t *out = NEW_ARRAY(test->compiler, int32_t, COUNT);
    Argument argument = storage(out, COUNT * sizeof *out);
    run_program(test, plan_cpu_program(function), (CpuLaunch){.arguments = &argument, .grid = {37, 29, 31}});
    run_program(test, plan_cpu_program(function), (CpuLaunch){.arguments = &argument, .grid = {37, 0, 31}});
    for (int i = 0; i < COUNT; i++)
        CHECK_EQ(out[i], i);
}

static const char *const count_trips = "function f(%out: *i32, %start: i32, %stop: i32, %step: i32) {\n"
                                       "%zero = constant 0 : i32\n %one = constant 1 : i32\n"
                                       "%trips = for %start, %stop, %step, %zero : i32 (%i: i32, %n: i32) {\n"
                                       "  %next = add %n, %one : i32\n yield %next }\n"
                                       "%yes = constant 1 : i1\n store %out, %trips, %yes\n yield }";

TEST(cpu_loops_run_as_long_as_pythons_ranges) {
    static const int32_t ranges[][4] = {
        {0, 10, 3, 4},  {0, 9, 3, 3},  {5, 5, 1, 0},   {7, 2, 1, 0},
        {7, -2, -4, 3}, {2, 7, -1, 0}, {-9, -3, 2, 3}, {INT32_MAX - 5, INT32_MAX, 4, 2}};
    const CpuProgram *program = plan_cpu_program(parse_ir(test, "%s", count_trips));
    int32_t trips[1];
    for (int i = 0; i < COUNT_OF(ranges); i++) {
        const uint32_t *range = (const uint32_t *)ranges[i];
        run_program(test, program,
                    LAUNCH(1, ARRAY(trips), NUMBER(range[0]), NUMBER(range[1]), NUMBER(range[2])));
        CHECK_EQ(trips[0], range[3]);
    }
    CHECK_CONTAINS(try_program(test, program, LAUNCH(1, ARRAY(trips), NUMBER(0), NUMBER(1), NUMBER(0))),
                   "step of zero");
}

/* Each program takes the lock, adds one to `count` with a plain load and store, and lets go. */
static const char *const locked_increment =
    "function f(%lock: *i32, %count: *i32) {\n"
    "%zero = constant 0 : i32\n %one = constant 1 : i32\n %yes = constant 1 : i1\n"
    "while {\n %held = atomic %lock, %one, %yes, %zero kind=cas : i32\n %busy = eq %held, %one : i1\n"
    "  yield %busy\n } {\n yield }\n"
    "%old = load %count, %yes, %zero : i32\n %new = add %old, %one : i32\n store %count, %new, %yes\n"
    "%was = atomic %lock, %zero, %yes kind=exchange : i32\n yield }";

TEST(cpu_spin_locks_exclude_other_programs) {
    int32_t lock[1] = {0}, count[1] = {0};
    RUN(parse_ir(test, "%s", locked_increment), 50000, ARRAY(lock), ARRAY(count));
    CHECK_EQ(count[0], 50000);
}

TEST(cpu_fault_under_a_lock_frees_the_programs_that_wait) {
    int32_t lock[1] = {0}, count[1] = {0};
    const CpuProgram *program = plan_cpu_program(parse_ir(test, "%s", locked_increment));
    CHECK_CONTAINS(try_program(test, program, LAUNCH(1000, ARRAY(lock), storage(count, 0))), "of 'count'");
}

TEST(cpu_programs_may_wait_for_their_predecessors) {
    int32_t turn[1] = {0};
    RUN(parse_ir(test, "%s",
                 "function f(%turn: *i32) {\n"
                 "%id = program_id : i32\n %one = constant 1 : i32\n %yes = constant 1 : i1\n"
                 "while {\n %now = load %turn, %yes, %one volatile : i32\n %early = ne %now, %id : i1\n"
                 "  yield %early\n } {\n yield }\n"
                 "%was = atomic %turn, %one, %yes : i32\n yield }"),
        200, ARRAY(turn));
    CHECK_EQ(turn[0], 200);
}

/* Four lanes apply `values` to one cell, the third being masked. */
static void check_atomic(Test *test, Dtype dtype, const char *kind, const double *values,
                         const double *seen) {
    const char *name = dtype_info[dtype].name;
    Function *function = parse_ir(
        test,
        "function f(%%cell: *%1$s, %%x_ptr: *%1$s, %%old_ptr: *%1$s) {\n %2$s"
        "%%two = constant 2 : i32\n %%twos = broadcast %%two : i32[4]\n %%mask = ne %%x_line, %%twos : "
        "i1[4]\n"
        "%%cells = broadcast %%cell : *%1$s[4]\n %%old = atomic %%cells, %%x, %%mask kind=%3$s : %1$s[4]\n"
        "%4$s yield }",
        name, load_text(test, "x", TILE(dtype, 4)), kind, store_text(test, "old", TILE(dtype, 4)));
    uint64_t cell[1] = {0};
    uint64_t given[4];
    uint64_t old[4];
    uint64_t expected[5];
    int bytes = dtype_bytes(dtype);
    for (int i = 0; i < 9; i++) {
        double number = i < 4 ? values[i] : seen[i - 4];
        uint64_t bits = is_float(dtype) ? encode_float(dtype, number) : (uint64_t)(int64_t)number;
        memcpy(i < 4 ? (char *)given + i * bytes : (char *)expected + (i - 4) * bytes, &bits, (size_t)bytes);
    }
    memcpy(cell, expected, (size_t)bytes);
    RUN(function, 1, ARRAY(cell), ARRAY(given), ARRAY(old));
    CHECK(!memcmp(old, expected, 4 * (size_t)bytes));
    CHECK(!memcmp(cell, (char *)expected + 4 * bytes, (size_t)bytes));
}

TEST(cpu_atomics_return_what_each_lane_found) {
    static const Dtype dtypes[] = {I16, I32, I64, F16, BF16, F32, F64};
    const double values[] = {-3, 6, 100, -5};
    for (int i = 0; i < COUNT_OF(dtypes); i++) {
        check_atomic(test, dtypes[i], "add", values, (double[]){1, -2, 0, 4, -1});
        check_atomic(test, dtypes[i], "min", values, (double[]){1, -3, 0, -3, -5});
        check_atomic(test, dtypes[i], "max", values, (double[]){1, 1, 0, 6, 6});
        check_atomic(test, dtypes[i], "exchange", values, (double[]){1, -3, 0, 6, -5});
    }
    check_atomic(test, U32, "max", values, (double[]){1, -3, 0, -3, -3});
    check_atomic(test, I32, "and", values, (double[]){15, 13, 0, 4, 0});
    check_atomic(test, I32, "or", values, (double[]){0, -3, 0, -1, -1});
    check_atomic(test, I64, "xor", values, (double[]){1, -4, 0, -6, 1});
}

TEST(cpu_float_atomics_lose_no_update) {
    float sum[1] = {0};
    RUN(parse_ir(test, "%s",
                 "function f(%sum: *fp32) {\n %one = constant 1 : fp32\n %yes = constant 1 : i1\n"
                 "%was = atomic %sum, %one, %yes : fp32\n yield }"),
        200000, ARRAY(sum));
    CHECK_EQ(sum[0], 200000);
}
