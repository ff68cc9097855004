/* The analysis of steps and alignment: that it finds what the back ends need, and that all it says is true.
 */
#include "base/bits.h"
#include "ir/facts.h"
#include "ir/text.h"
#include "random_program.h"

#include <stdlib.h>

/* Of the last value that `body` defines, after %i = %start + arange(64). */
static Facts facts_of(Test *test, const char *body) {
    Function *function =
        parse_ir(test,
                 "function f(%%p: *fp32 divisor=16, %%q: *fp32, %%size: i32 divisor=16, %%any: i32) {\n"
                 "%%id = program_id : i32\n %%block = constant 64 : i32\n %%start = mul %%id, %%block : i32\n"
                 "%%starts = broadcast %%start : i32[64]\n %%lanes = arange : i32[64]\n"
                 "%%i = add %%starts, %%lanes : i32[64]\n %%sizes = broadcast %%size : i32[64]\n"
                 "%%anys = broadcast %%any : i32[64]\n %%ps = broadcast %%p : *fp32[64]\n%s\n yield }",
                 body);
    return find_facts(function)[result(function->body->last->previous)->id];
}

TEST(facts_see_contiguous_aligned_pointers) {
    Facts facts = facts_of(test, "%at = offset %ps, %i : *fp32[64]");
    CHECK_EQ(facts.known, 63);
    CHECK_EQ(bit_with_step(&facts, 4), 1);
    CHECK_EQ(bit_with_step(&facts, 128), 32);
    CHECK_EQ(facts.alignment, 4);
    CHECK_EQ(alignment_without(&facts, 1), 3);
    CHECK_EQ(facts.arguments, 1);
}

TEST(facts_see_a_mask_that_is_constant_over_whole_vectors) {
    Facts aligned = facts_of(test, "%mask = lt %i, %sizes : i1[64]");
    Facts reversed = facts_of(test, "%mask = le %sizes, %i : i1[64]");
    Facts inclusive = facts_of(test, "%mask = le %i, %sizes : i1[64]");
    Facts ragged = facts_of(test, "%mask = lt %i, %anys : i1[64]");
    CHECK_EQ(constant_bits(&aligned), 15);
    CHECK_EQ(constant_bits(&reversed), 15);
    CHECK_EQ(constant_bits(&inclusive), 0);
    CHECK_EQ(constant_bits(&ragged), 0);
}

TEST(facts_keep_contiguity_through_a_remainder_only_without_a_sign) {
    CHECK_EQ(facts_of(test, "%r = rem %lanes, %sizes : i32[64]").known, 15);
    CHECK_EQ(facts_of(test, "%r = rem %i, %sizes : i32[64]").known, 0);
    CHECK_EQ(facts_of(test, "%r = rem %i, %sizes : i32[64]").likely->known, 15);
    CHECK_EQ(facts_of(test, "%r = rem %i, %sizes not_negative : i32[64]").known, 15);
    CHECK_EQ(facts_of(test, "%q = div %i, %sizes not_negative : i32[64]").known, 15);
}

TEST(facts_take_a_remainder_by_any_constant_to_be_likely_contiguous) {
    Facts rest = facts_of(test, "%n = constant 49 : i32\n %ns = broadcast %n : i32[64]\n"
                                "%r = rem %i, %ns not_negative : i32[64]");
    CHECK_EQ(rest.known, 0);
    CHECK_EQ(rest.likely->known, 31);
    CHECK_EQ(bit_with_step(rest.likely, 16), 16);
}

TEST(facts_widen_only_the_steps_that_cannot_wrap) {
    const char *shifted = "%j = add %i, %sizes : i32[64]\n";
    const char *widened = "%s %%at = offset %%ps, %%j %s : *fp32[64]";
    CHECK_EQ(facts_of(test, format(test->compiler, widened, shifted, "")).known, 15);
    CHECK_EQ(facts_of(test, format(test->compiler, widened, shifted, "")).likely->known, 63);
    CHECK_EQ(facts_of(test, format(test->compiler, widened, shifted, "no_wrap")).known, 63);
}

TEST(facts_forget_the_sign_of_what_is_narrowed) {
    const char *wide = "%big = constant 4294967295 : i64\n";
    CHECK(facts_of(test, wide).not_negative);
    CHECK(!facts_of(test, format(test->compiler, "%s %%cut = cast %%big : i32", wide)).not_negative);
}

TEST(facts_follow_a_transposition) {
    Facts facts =
        facts_of(test, "%square = reshape %i : i32[4,16]\n %t = permute %square order=[1,0] : i32[16,4]");
    CHECK_EQ(bit_with_step(&facts, 16), 1);
    CHECK_EQ(bit_with_step(&facts, 1), 4);
}

TEST(facts_believe_hints) {
    Facts facts = facts_of(test, "%r = rem %i, %anys : i32[64]\n %m = hint %r numbers=[8] : i32[64]\n"
                                 "%c = hint %m kind=contiguous numbers=[8] : i32[64]");
    CHECK_EQ(facts.known, 7);
    CHECK_EQ(bit_with_step(&facts, 4), 4);
    CHECK_EQ(facts.alignment, 3);
}

TEST(facts_list_every_argument_that_a_pointer_may_come_from) {
    CHECK_EQ(
        facts_of(test,
                 "%r, %s = for %id, %size, %block, %p, %q : *fp32, *fp32 (%k: i32, %a: *fp32, %b: *fp32) {\n"
                 "yield %b, %a }")
            .arguments,
        3);
}

TEST(facts_keep_a_promise_about_a_loops_result_out_of_the_loop) {
    Function *function =
        parse_ir(test, "%s",
                 "function f(%n: i32, %any: i32) {\n %zero = constant 0 : i32\n"
                 "%last = for %zero, %n, %n, %any : i32 (%i: i32, %x: i32) {\n yield %zero }\n"
                 "%holds = le %zero, %last : i1\n assume %holds\n yield }");
    const Inst *loop = function->body->first->next;
    const Facts *facts = find_facts(function);
    CHECK(facts[result(loop)->id].not_negative);
    CHECK(!facts[loop->blocks[0]->parameters.items[1]->id].not_negative);
}

/* A log of every value that a run computes: the next free place, then entries of an id and the elements. */
enum { ENTRY_LENGTH = 1 + RANDOM_TILE_LENGTH, LOG_LENGTH = 1 << 19 };

static void log_values(Function *function, Inst *before, Values values, const Value **by_id) {
    Builder builder = builder_before(function, before);
    Value *log = function->body->parameters.items[0];
    Value *yes = build_integer(&builder, scalar_type(I1), 1);
    for (int i = 0; i < values.count; i++) {
        Value *value = values.items[i];
        Value *length = build_integer(&builder, scalar_type(I64), ENTRY_LENGTH);
        Value *entry = build_binary(&builder, OP_OFFSET, log,
                                    BUILD(&builder, OP_ATOMIC, length->type, log, length, yes));
        build_dump(&builder, entry, build_integer(&builder, length->type, value->id));
        build_dump(&builder, build_binary(&builder, OP_OFFSET, entry, yes), value);
        by_id[value->id] = value;
    }
}

/* Takes the stores out as well, since they would write over the log. */
static void log_block(Function *function, Block *block, const Value **by_id) {
    Inst *first = block->first;
    FOR_EACH_INST (inst, block) {
        if (inst == first && block->owner)
            log_values(function, first, block->parameters, by_id);
        for (int i = 0; i < inst->block_count; i++)
            log_block(function, inst->blocks[i], by_id);
        if (inst->op == OP_STORE)
            erase_inst(inst);
        else if (inst->next &&
                 !(inst->results.count && result(inst)->type.dtype == I64 && result(inst)->type.is_pointer))
            log_values(function, inst->next, inst->results, by_id);
    }
}

static bool are_true(const Facts *facts, const int64_t *elements, int count) {
    for (uint32_t index = 0; index < (uint32_t)count; index++) {
        FOR_EACH_BIT (bit, facts->known & ~index)
            if ((uint64_t)(elements[index | bit] - elements[index]) != facts->steps[trailing_zeros(bit)])
                return false;
        if ((!(index & facts->known) && trailing_zeros((uint64_t)elements[index]) < facts->alignment) ||
            (facts->not_negative && elements[index] < 0))
            return false;
    }
    return true;
}

/* Facts assume that nothing wraps, so a run is followed only until a product could. */
static int check_log(Test *test, const int64_t *log, const Value **by_id, const Facts *facts) {
    int checked = 0;
    for (const int64_t *entry = log + 1; entry < log + log[0]; entry += ENTRY_LENGTH, checked++) {
        const Value *value = by_id[entry[0]];
        int count = element_count(value->type);
        if (!are_true(&facts[value->id], entry + 1, count))
            check_failed(test, __FILE__, __LINE__, "the facts of a %s are false",
                         value->inst ? op_info[value->inst->op].text : "parameter");
        for (int i = 1; i <= count; i++)
            if (llabs(entry[i]) >= 1 << 15)
                return checked;
    }
    return checked;
}

TEST(facts_hold_when_random_programs_run) {
    int64_t *log = NEW_ARRAY(test->compiler, int64_t, LOG_LENGTH);
    int checked = 0;
    for (int round = 0; round < 60; round++) {
        Function *function = random_program(test);
        const Facts *facts = find_facts(function);
        const Value **by_id = NEW_ARRAY(test->compiler, const Value *, function->value_count);
        log_block(function, function->body, by_id);
        const CpuProgram *program = plan_cpu_program(function);
        for (int run = 0; run < 6; run++) {
            log[0] = 1;
            run_program(test, program, random_launch(test, storage(log, LOG_LENGTH * sizeof *log)));
            checked += check_log(test, log, by_id, facts);
        }
    }
    CHECK(checked > 20000);
}
