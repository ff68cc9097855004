/* The printer, the parser and the verifier. */
#include "check.h"
#include "ir/text.h"

static Function *parse(Compiler *compiler, const char *text) {
    Source *source = NEW(compiler, Source);
    *source = (Source){.path = "test.ir", .text = text, .first_line = 1};
    Function *function = parse_function(compiler, source);
    verify_function(function);
    return function;
}

TEST(printed_ir_parses_back_to_itself) {
    const char *text =
        "function every_form(%0: *fp32 divisor=16, %1: i32 not_negative) {\n"
        "  %2 = constant -1 : i32\n"
        "  %3 = constant 0.1 : fp32\n"
        "  %4 = constant 1 : i1\n"
        "  %5 = constant 0x7e01 : fp16\n"
        "  %6 = constant -inf : bf16\n"
        "  %7 = program_id axis=2 : i32\n"
        "  %8 = broadcast %3 : fp32[3,5]\n"
        "  %9 = permute %8 order=[1,0] : fp32[5,3]\n"
        "  %10 = scan %9 axis=1 reverse : fp32[5,3] (%11: fp32, %12: fp32) {\n"
        "    %13 = max %11, %12 propagate_nan : fp32\n"
        "    yield %13\n"
        "  }\n"
        "  %14, %15 = for %1, %7, %2, %3, %0 : fp32, *fp32 (%16: i32, %17: fp32, %18: *fp32) {\n"
        "    %19 = if %4 : fp32 {\n"
        "      %20 = atomic %18, %17, %4 kind=max ordering=acq_rel : fp32\n"
        "      yield %20\n"
        "    } {\n"
        "      yield %17\n"
        "    }\n"
        "    yield %19, %18\n"
        "  }\n"
        "  while {\n"
        "    yield %4\n"
        "  } {\n"
        "    store %15, %14, %4 cache=streaming\n"
        "    yield\n"
        "  }\n"
        "  %21, %22 = inline_ptx %4 \"selp.b32 $0, 1, 2, $2; mov.b64 $1, {$0, $0};\" volatile : u32, u64\n"
        "  yield\n"
        "}\n";
    CHECK_TEXT(print_function(parse(test->compiler, text)), text);
}

TEST(names_and_comments_do_not_reach_the_printed_ir) {
    Function *function = parse(test->compiler, "\nfunction f(%size: i32) { # Doubles it.\n\n"
                                               "%twice = add %size,%size:i32\n yield }");
    CHECK_TEXT(function->parameters.items[0].name, "size");
    CHECK_EQ(span_line(function->body->first->span), 4);
    CHECK_TEXT(print_function(function), "function f(%0: i32) {\n  %1 = add %0, %0 : i32\n  yield\n}\n");
}

TEST(constants_keep_every_bit_through_text) {
    for (int i = 0; i < 3000; i++) {
        Function *function = new_function(test->compiler, "f", (Span){0});
        Builder builder = builder_at_end(function, function->body, (Span){0});
        uint64_t bits = random_below(test, 1ull << 32) << 32 | random_below(test, 1ull << 32);
        Value *constant = build_constant(&builder, scalar_type((Dtype)(i % DTYPE_COUNT)), bits);
        build_inst(&builder, OP_YIELD, 0, NULL);
        Function *copy = parse(test->compiler, print_function(function));
        CHECK_EQ(copy->body->first->attributes.bits, constant->inst->attributes.bits);
    }
}

static void parse_stage(Compiler *compiler, void *text) {
    parse(compiler, text);
}

TEST(malformed_ir_is_rejected_with_its_cause) {
    static const char *const cases[][2] = {
        {"%a = add %i, %nobody : i32", "already defined"},
        {"%a = plus %i, %i : i32", "expected an op"},
        {"%a = add %i, %i : int", "expected a type"},
        {"%a = add %i, %i loudly : i32", "expected an attribute"},
        {"%a = constant 1.5 : i32", "expected an integer"},
        {"%a = constant 0x100 : u8", "zero-extended"},
        {"%a = add %i : i32", "number of operands"},
        {"add %i, %i", "one result"},
        {"%a = add %i, %f : i32", "must be i32, not fp32"},
        {"%a = add %p, %p : *fp32", "no arithmetic"},
        {"%a = xor %f, %f : fp32", "takes integers"},
        {"%a = sqrt %i : i32", "takes floats"},
        {"%a = lt %i, %i : i32", "must be i1"},
        {"%a = bitcast %i : fp64", "widths"},
        {"%a = broadcast %t : fp32[4,3]", "stretches"},
        {"%a = broadcast %f : fp32[0]", "empty"},
        {"%a = reshape %t : fp32[5]", "element counts"},
        {"%a = permute %t order=[1,1] : fp32[3,3]", "permutation"},
        {"%a = dot %t, %t, %t : fp32[2,3]", "shapes"},
        {"%a = load %p, %i, %f : fp32", "the mask must be i1"},
        {"%a = atomic %p, %f, %c kind=cas : fp32", "expected value"},
        {"%a = reduce %t axis=2 : fp32[2] (%x: fp32, %y: fp32) { yield %x }", "no such axis"},
        {"%a = reduce %t : fp32[3] (%x: fp32, %y: fp32) { barrier\n yield %x }", "a combiner holds"},
        {"%a = for %i, %i, %i, %f : fp32 (%k: i32, %x: fp32) { yield %k }", "a yielded value must be"},
        {"for %i, %i, %i (%k: i32) { yield }\n %a = abs %k : i32", "not in scope"},
        {"if %c { yield }", "number of blocks"},
        {"if %c { yield } { barrier }", "end in a yield"},
        {"yield", "must end its block"},
    };
    for (int i = 0; i < COUNT_OF(cases); i++) {
        char *text = format(test->compiler,
                            "function f(%%i: i32, %%f: fp32, %%p: *fp32, %%c: i1) {\n"
                            "%%t = broadcast %%f : fp32[2,3]\n%s\nyield\n}",
                            cases[i][0]);
        const char *outcome =
            run_protected(test->compiler, parse_stage, text) ? "accepted" : test->compiler->failure.message;
        if (!strstr(outcome, cases[i][1]))
            check_failed(test, __FILE__, __LINE__, "%s: %s", cases[i][0], outcome);
        CHECK(span_line(test->compiler->failure_span) >= 3);
    }
}
