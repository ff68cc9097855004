/* The passes of src/opt: text in and text out, and the same results with and without them. */
#include "ir/text.h"
#include "opt/opt.h"
#include "random_program.h"

#include <math.h>

/* Dead code is removed after the pass, and names make no difference. */
static void check_pass(Test *test, void (*pass)(Function *), const char *parameters, const char *before,
                       const char *after) {
    Function *function = parse_ir(test, "function f(%s) {\n%s\n yield }", parameters, before);
    pass(function);
    verify_function(function);
    remove_dead_code(function);
    verify_function(function);
    CHECK_TEXT(print_function(function),
               print_function(parse_ir(test, "function f(%s) {\n%s\n yield }", parameters, after)));
}

TEST(simplify_folds_constants_and_takes_known_branches) {
    check_pass(test, simplify, "%p: *i8, %yes: i1, %x: i8",
               "%a = constant 100 : i8\n %b = add %a, %a : i8\n %wrapped = lt %b, %a : i1\n"
               "%y = if %wrapped : i8 {\n %z = mul %b, %x : i8\n yield %z\n } {\n yield %x }\n"
               "store %p, %y, %yes",
               "%b = constant -56 : i8\n %z = mul %x, %b : i8\n store %p, %z, %yes");
}

TEST(simplify_folds_the_float_zero_that_kernels_give_for_masked_integers) {
    check_pass(test, simplify, "%p: *i8, %yes: i1",
               "%zero = constant 0 : fp32\n %y = cast %zero : i8\n store %p, %y, %yes",
               "%y = constant 0 : i8\n store %p, %y, %yes");
}

TEST(simplify_knows_that_an_integer_has_no_remainder_by_one) {
    check_pass(test, simplify, "%p: *i32, %yes: i1, %x: i32",
               "%one = constant 1 : i32\n %y = rem %x, %one : i32\n store %p, %y, %yes",
               "%y = constant 0 : i32\n store %p, %y, %yes");
}

TEST(simplify_follows_ranges_through_selects) {
    check_pass(test, simplify, "%p: *i1, %yes: i1, %x: i8",
               "%wide = cast %x : i64\n %far = constant 200 : i64\n %farther = constant 201 : i64\n"
               "%either = select %yes, %wide, %far : i64\n %never = eq %either, %farther : i1\n"
               "store %p, %never, %yes",
               "%never = constant 0 : i1\n store %p, %never, %yes");
}

TEST(simplify_follows_ranges_through_extrema) {
    check_pass(test, simplify, "%p: *i1, %yes: i1, %x: i8",
               "%wide = cast %x : i32\n %low = constant 2 : i32\n %high = constant 9 : i32\n"
               "%raised = max %wide, %low : i32\n %clamped = min %raised, %high : i32\n"
               "%below = lt %clamped, %low : i1\n %within = le %clamped, %high : i1\n"
               "store %p, %below, %within",
               "%below = constant 0 : i1\n %within = constant 1 : i1\n store %p, %below, %within");
}

TEST(simplify_knows_the_sign_of_a_remainder_only_from_its_dividend) {
    check_pass(test, simplify, "%p: *i1, %x: i32, %y: i32",
               "%zero = constant 0 : i32\n %n = constant 7 : i32\n"
               "%a = rem %x, %n not_negative : i32\n %b = rem %y, %n : i32\n"
               "%sure = le %zero, %a : i1\n %unsure = le %zero, %b : i1\n store %p, %sure, %unsure",
               "%zero = constant 0 : i32\n %n = constant 7 : i32\n %b = rem %y, %n : i32\n"
               "%sure = constant 1 : i1\n %unsure = le %zero, %b : i1\n store %p, %sure, %unsure");
}

#define SUM_OF_GATED(first, second)                                                          \
    "%a = " first " : i1\n %i = cast %a : i32\n %b = " second " : i1\n %j = cast %b : i32\n" \
    "%s = mul %x, %i : i32\n %t = mul %j, %y : i32\n %z = add %s, %t : i32\n store %p, %z, %yes"

TEST(simplify_finds_an_extremum_in_products_of_comparisons) {
    const char *parameters = "%p: *i32, %yes: i1, %x: i32, %y: i32";
    check_pass(test, simplify, parameters, SUM_OF_GATED("le %x, %y", "lt %y, %x"),
               "%z = min %x, %y : i32\n store %p, %z, %yes");
    check_pass(test, simplify, parameters, SUM_OF_GATED("lt %y, %x", "le %x, %y"),
               "%z = max %x, %y : i32\n store %p, %z, %yes");
    check_pass(test, simplify, parameters,
               "%zero = constant 0 : i32\n %a = lt %zero, %x : i1\n %i = cast %a : i32\n"
               "%z = mul %x, %i : i32\n store %p, %z, %yes",
               "%zero = constant 0 : i32\n %z = max %x, %zero : i32\n store %p, %z, %yes");
}

TEST(simplify_finds_no_extremum_where_both_terms_or_neither_may_count) {
    const char *bodies[] = {SUM_OF_GATED("le %x, %y", "le %y, %x"), SUM_OF_GATED("lt %x, %y", "lt %y, %x"),
                            SUM_OF_GATED("le %x, %y", "lt %x, %y")};
    for (int i = 0; i < COUNT_OF(bodies); i++)
        check_pass(test, simplify, "%p: *i32, %yes: i1, %x: i32, %y: i32", bodies[i], bodies[i]);
}

TEST(simplify_leaves_alone_a_half_that_is_only_widened_and_narrowed) {
    check_pass(test, simplify, "%p: *bf16, %yes: i1, %x: bf16",
               "%wide = cast %x : fp32\n %y = cast %wide : bf16\n store %p, %y, %yes", "store %p, %x, %yes");
}

TEST(narrowing_compares_the_low_words_of_what_fits) {
    check_pass(
        test, narrow_integers, "%p: *i1, %yes: i1, %x: i32, %y: i32, %z: i64",
        "%a = cast %x : i64\n %b = cast %y : i64\n %fits = lt %a, %b : i1\n %may_not = lt %a, %z : i1\n"
        "store %p, %fits, %may_not",
        "%a = cast %x : i64\n %fits = lt %x, %y : i1\n %may_not = lt %a, %z : i1\n"
        "store %p, %fits, %may_not");
}

TEST(simplify_opens_loops_that_run_once_or_never) {
    check_pass(test, simplify, "%p: *i32, %yes: i1, %x: i32",
               "%a = constant 3 : i32\n %b = constant 8 : i32\n"
               "%y = for %a, %b, %b, %x : i32 (%i: i32, %s: i32) {\n %t = mul %s, %i : i32\n yield %t }\n"
               "%z = for %b, %a, %a, %y : i32 (%j: i32, %u: i32) {\n store %p, %j, %yes\n yield %j }\n"
               "store %p, %z, %yes",
               "%a = constant 3 : i32\n %t = mul %x, %a : i32\n store %p, %t, %yes");
}

TEST(simplify_leaves_float_identities_alone) {
    const char *body = "%zero = constant 0 : fp32\n %y = add %x, %zero : fp32\n %z = mul %y, %zero : fp32\n"
                       "store %p, %z, %yes";
    check_pass(test, simplify, "%p: *fp32, %yes: i1, %x: fp32", body, body);
}

TEST(simplify_merges_arithmetic_but_not_loads_or_values_out_of_scope) {
    check_pass(test, simplify, "%p: *i32, %yes: i1, %x: i32",
               "if %yes {\n %a = mul %x, %x : i32\n store %p, %a, %yes\n yield } {\n yield }\n"
               "%b = mul %x, %x : i32\n %c = mul %x, %x : i32\n %d = load %p, %yes, %b : i32\n"
               "%e = load %p, %yes, %c : i32\n %f = sub %d, %e : i32\n store %p, %f, %yes",
               "if %yes {\n %a = mul %x, %x : i32\n store %p, %a, %yes\n yield } {\n yield }\n"
               "%b = mul %x, %x : i32\n %d = load %p, %yes, %b : i32\n"
               "%e = load %p, %yes, %b : i32\n %f = sub %d, %e : i32\n store %p, %f, %yes");
}

TEST(simplify_does_arithmetic_before_broadcasts) {
    const char *store =
        "%ps = broadcast %p : *i32[8]\n %mask = broadcast %yes : i1[8]\n store %ps, %z, %mask";
    check_pass(
        test, simplify, "%p: *i32, %yes: i1, %x: i32",
        format(test->compiler, "%%xs = broadcast %%x : i32[8]\n %%z = mul %%xs, %%xs : i32[8]\n%s", store),
        format(test->compiler, "%%y = mul %%x, %%x : i32\n %%z = broadcast %%y : i32[8]\n%s", store));
}

TEST(dead_code_includes_what_a_loop_carries_only_for_itself) {
    check_pass(
        test, remove_dead_code, "%p: *i32, %yes: i1, %n: i32",
        "%unused = load %p, %yes, %n : i32\n %polled = load %p, %yes, %n volatile : i32\n"
        "%a, %b = for %n, %n, %n, %n, %polled : i32, i32 (%i: i32, %x: i32, %y: i32) {\n"
        "  %u = add %x, %y : i32\n %v = mul %y, %i : i32\n yield %u, %v }\n"
        "%c, %d = while %n, %b : i32, i32 (%r: i32, %s: i32) {\n %go = lt %s, %n : i1\n yield %go\n"
        "} (%t: i32, %w: i32) {\n store %p, %n, %yes\n yield %w, %n }",
        "%polled = load %p, %yes, %n volatile : i32\n"
        "%b = for %n, %n, %n, %polled : i32 (%i: i32, %y: i32) {\n %v = mul %y, %i : i32\n yield %v }\n"
        "%d = while %b : i32 (%s: i32) {\n %go = lt %s, %n : i1\n yield %go\n"
        "} (%w: i32) {\n store %p, %n, %yes\n yield %n }");
}

TEST(hoisting_moves_arithmetic_as_far_as_it_can_and_leaves_loads) {
    check_pass(
        test, hoist_invariants, "%p: *i32, %yes: i1, %n: i32",
        "for %n, %n, %n (%i: i32) {\n for %n, %n, %n (%j: i32) {\n"
        "  %a = mul %n, %n : i32\n %b = add %a, %i : i32\n %c = load %p, %yes, %b : i32\n"
        "  store %p, %c, %yes\n yield }\n yield }",
        "%a = mul %n, %n : i32\n for %n, %n, %n (%i: i32) {\n %b = add %a, %i : i32\n"
        "for %n, %n, %n (%j: i32) {\n %c = load %p, %yes, %b : i32\n store %p, %c, %yes\n yield }\n yield }");
}

TEST(a_sum_joins_a_dot_that_has_no_other_use) {
    const char *start = "%zero = constant 0 : fp32\n %zeros = broadcast %zero : fp32[2,2]\n";
    const char *inputs = "%a = broadcast %x : fp32[2,2]\n %ps = broadcast %p : *fp32[2,2]\n"
                         "%mask = broadcast %yes : i1[2,2]\n";
    const char *sum = format(test->compiler,
                             "%s%s%%d = dot %%a, %%a, %%zeros precision=tf32 : fp32[2,2]\n"
                             "%%s = add %%a, %%d : fp32[2,2]\n store %%ps, %%s, %%mask\n",
                             start, inputs);
    const char *parameters = "%p: *fp32, %yes: i1, %x: fp32";
    check_pass(test, fuse_accumulators, parameters, sum,
               format(test->compiler,
                      "%s%%s = dot %%a, %%a, %%a precision=tf32 : fp32[2,2]\n store %%ps, %%s, %%mask",
                      inputs));
    const char *shared = format(test->compiler, "%s store %%ps, %%d, %%mask", sum);
    check_pass(test, fuse_accumulators, parameters, shared, shared);
}

TEST(a_loop_carries_the_distance_that_its_pointers_have_moved) {
    Function *function =
        parse_ir(test, "%s",
                 "function f(%p: *i32, %n: i32, %step: i32) {\n"
                 "%lanes = arange : i32[4]\n %ps = broadcast %p : *i32[4]\n"
                 "%first = offset %ps, %lanes : *i32[4]\n %zero = constant 0 : i32\n"
                 "%yes = constant 1 : i1\n %mask = broadcast %yes : i1[4]\n"
                 "%last = for %zero, %n, %step, %first : *i32[4] (%i: i32, %at: *i32[4]) {\n"
                 "  %is = broadcast %i : i32[4]\n store %at, %is, %mask\n"
                 "  %steps = broadcast %step : i32[4]\n %next = offset %at, %steps : *i32[4]\n"
                 "  yield %next }\n"
                 "store %last, %lanes, %mask\n yield }");
    optimize(function);
    verify_function(function);
    FOR_EACH_INST (inst, function->body)
        CHECK(inst->op != OP_FOR ||
              (inst->results.count == 1 && same_type(result(inst)->type, scalar_type(I64))));
    int32_t out[14] = {-1, -1, -1, -1, -1}, expected[14] = {0, 0, 0, 0, -1, 5, 5, 5, 5, 0, 0, 1, 2, 3};
    RUN(function, 1, ARRAY(out), NUMBER(10), NUMBER(5));
    CHECK(!memcmp(out, expected, sizeof out));
}

TEST(windows_are_masked_along_the_axes_that_ask_for_it) {
    Function *function = parse_ir(
        test, "%s",
        "function f(%in: *i32, %out: *i32, %top: i32, %left: i32) {\n"
        "%one = constant 1 : i64\n %three = constant 3 : i64\n %five = constant 5 : i64\n"
        "%four = constant 4 : i64\n %zero = constant 0 : i32\n %pad = constant -1 : i32\n"
        "%x = load_window %in, %pad, %three, %five, %five, %one, %top, %left checked_axes=3 : i32[4,4]\n"
        "store_window %out, %x, %one, %three, %one, %four, %zero, %zero checked_axes=2\n yield }");
    optimize(function);
    verify_function(function);
    int32_t in[15];
    for (int i = 0; i < 15; i++)
        in[i] = 100 + i;
    for (int top = -5; top < 5; top++)
        for (int left = -5; left < 7; left++) {
            int32_t out[16] = {0};
            RUN(function, 1, ARRAY(in), ARRAY(out), NUMBER((uint32_t)top), NUMBER((uint32_t)left));
            for (int i = 0; i < 16; i++) {
                int row = top + i % 4, column = left + i / 4;
                bool is_inside = row >= 0 && row < 3 && column >= 0 && column < 5;
                CHECK_EQ(out[i], i >= 12 ? 0 : is_inside ? in[5 * row + column] : -1);
            }
        }
}

TEST(optimizing_changes_no_result_of_a_random_program) {
    for (int round = 0; round < 200; round++) {
        Function *plain = random_program(test), *optimized = copy_function(plain->compiler, plain);
        optimize(optimized);
        verify_function(optimized);
        int64_t out[RANDOM_OUTPUT_COUNT * RANDOM_TILE_LENGTH], expected[COUNT_OF(out)];
        CpuLaunch launch = random_launch(test, ARRAY(out));
        run_program(test, plan_cpu_program(plain), launch);
        memcpy(expected, out, sizeof out);
        memset(out, 0, sizeof out);
        run_program(test, plan_cpu_program(optimized), launch);
        if (memcmp(out, expected, sizeof out) != 0)
            check_failed(test, __FILE__, __LINE__, "%sdiffers from\n%s", print_function(optimized),
                         print_function(plain));
    }
}

TEST(fixing_sizes_changes_no_result_of_a_random_program) {
    for (int round = 0; round < 200; round++) {
        Function *general = random_program(test);
        optimize(general);
        int64_t out[RANDOM_OUTPUT_COUNT * RANDOM_TILE_LENGTH], expected[COUNT_OF(out)];
        CpuLaunch launch = random_launch(test, ARRAY(out));
        uint64_t *bits = NEW_ARRAY(test->compiler, uint64_t, general->parameters.count);
        for (int i = 0; i < general->parameters.count; i++)
            bits[i] = launch.arguments[i].bits;
        Function *fixed = copy_function(general->compiler, general);
        fix_sizes(fixed, find_sizes(general), bits);
        verify_function(fixed);
        run_program(test, plan_cpu_program(general), launch);
        memcpy(expected, out, sizeof out);
        memset(out, 0, sizeof out);
        run_program(test, plan_cpu_program(fixed), launch);
        CHECK(!memcmp(out, expected, sizeof out));
    }
}

TEST(fixing_sizes_drops_a_loop_of_one_trip_and_a_mask_that_is_full) {
    static const struct {
        int size;
        bool has_loop, has_mask;
    } cases[] = {{8, false, false}, {7, false, true}, {9, true, true},
                 {24, true, false}, {23, true, true}, {0, false, false}};
    for (int i = 0; i < COUNT_OF(cases); i++) {
        Function *function =
            parse_ir(test, "%s",
                     "function f(%p: *i32, %size: i32, %seed: i32) {\n %zero = constant 0 : i32\n %step = "
                     "constant 8 : i32\n"
                     "%lanes = arange : i32[8]\n %sizes = broadcast %size : i32[8]\n %seeds = broadcast "
                     "%seed : i32[8]\n"
                     "%ps = broadcast %p : *i32[8]\n for %zero, %size, %step (%first: i32) {\n"
                     "%firsts = broadcast %first : i32[8]\n %i = add %firsts, %lanes : i32[8]\n %mask = lt "
                     "%i, %sizes : i1[8]\n"
                     "%at = offset %ps, %i : *i32[8]\n store %at, %seeds, %mask\n yield }\n yield }");
        const bool *is_size = find_sizes(function);
        CHECK(!is_size[0] && is_size[1] && !is_size[2]);
        fix_sizes(function, is_size, (uint64_t[]){0, (uint64_t)cases[i].size, 0});
        CHECK_EQ(strstr(print_function(function), "for ") != NULL, cases[i].has_loop);
        CHECK_EQ(strstr(print_function(function), "lt ") != NULL, cases[i].has_mask);
    }
}

/* What the target computes at run time is the standard for what is folded. */
static void check_folding(Test *test, Op op, Dtype from, Dtype to) {
    Function *function = new_function(test->compiler, "f", (Span){0});
    Builder builder = builder_at_end(function, function->body, (Span){0});
    Value *out = add_argument(function, pointer_type(to), (Parameter){.name = "out", .divisor = 1});
    Value *operands[2];
    for (int i = 0; i < 2; i++) {
        uint64_t bits =
            (random_below(test, 1ull << 32) << 32 | random_below(test, 1ull << 32)) >> random_below(test, 64);
        operands[i] = build_constant(&builder, scalar_type(from), random_below(test, 3) ? bits : ~bits);
    }
    Value *value = build_value(&builder, op, scalar_type(to), op_info[op].operand_count, operands);
    build_inst(&builder, OP_STORE, OPERANDS(out, value, build_integer(&builder, scalar_type(I1), 1)));
    build_inst(&builder, OP_YIELD, 0, NULL);
    const char *text = print_function(function);
    uint64_t computed[1] = {0};
    uint64_t folded[1] = {0};
    RUN(function, 1, ARRAY(computed));
    simplify(function);
    RUN(function, 1, ARRAY(folded));
    if (*computed != *folded &&
        !(is_float(to) && isnan(decode_float(to, *computed)) && isnan(decode_float(to, *folded))))
        check_failed(test, __FILE__, __LINE__, "%sfolds to\n%s", text, print_function(function));
}

TEST(folding_agrees_with_execution) {
    for (int round = 0; round < 6; round++)
        for (Dtype from = 0; from < DTYPE_COUNT; from++) {
            for (Dtype to = 0; to < DTYPE_COUNT; to++)
                check_folding(test, OP_CAST, from, to);
            for (Op op = OP_ADD; op <= OP_LE && !is_float(from); op++)
                if (op != OP_FMA && (op <= OP_SHR || op >= OP_EQ))
                    check_folding(test, op, from, op >= OP_EQ ? I1 : from);
        }
}

static void fix_no_size(Function *function) {
    fix_sizes(function, (bool[3]){0}, NULL);
}

TEST(fixing_sizes_adds_a_zero_to_the_sum_and_not_to_each_term) {
    const char *terms = "%xs = broadcast %x : fp32[4]\n %i = arange : i32[4]\n %f = cast %i : fp32[4]\n %t = "
                        "mul %xs, %f : fp32[4]\n";
    const char *adding = "(%a: fp32, %b: fp32) {\n %c = add %a, %b : fp32\n yield %c }\n";
    check_pass(
        test, fix_no_size, "%p: *fp32, %yes: i1, %x: fp32",
        format(test->compiler,
               "%s %%z = constant 0 : fp32\n %%zs = broadcast %%z : fp32[4]\n %%u = add %%zs, %%t : fp32[4]\n"
               "%%s = reduce %%u : fp32 %s store %%p, %%s, %%yes",
               terms, adding),
        format(test->compiler,
               "%s %%s = reduce %%t : fp32 %s %%z = constant 0 : fp32\n %%u = add %%s, %%z : fp32\n"
               "store %%p, %%u, %%yes",
               terms, adding));
}
