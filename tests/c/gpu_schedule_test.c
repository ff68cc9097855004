/* Whole schedules: that their text says everything, and that the verifier catches a fault planted in it. */
#include "schedule.h"

/* Stores to the matrices first, so that TMA needs the wider fence. */
static const char matmul[] =
    "function matmul(%a: *fp16 divisor=16, %b: *fp16 divisor=16, %c: *fp32 divisor=16, %depth: i32) {\n"
    "  %zero = constant 0 : i32\n"
    "  %step = constant 64 : i32\n"
    "  %one = constant 1 : i64\n"
    "  %side = constant 4096 : i64\n"
    "  %pad = constant 0 : fp16\n"
    "  %yes = constant 1 : i1\n"
    "  store %a, %pad, %yes\n"
    "  %none = constant 0 : fp32\n"
    "  %zeros = broadcast %none : fp32[64,64]\n"
    "  %total = for %zero, %depth, %step, %zeros : fp32[64,64] (%k: i32, %sum: fp32[64,64]) {\n"
    "    %x = load_window %a, %pad, %side, %side, %side, %one, %zero, %k checked_axes=3 : fp16[64,64]\n"
    "    %y = load_window %b, %pad, %side, %side, %side, %one, %k, %zero checked_axes=3 : fp16[64,64]\n"
    "    %more = dot %x, %y, %sum : fp32[64,64]\n"
    "    yield %more\n"
    "  }\n"
    "  %narrow = cast %total : fp16[64,64]\n"
    "  %square = dot %narrow, %narrow, %zeros : fp32[64,64]\n"
    "  store_window %c, %square, %side, %side, %side, %one, %zero, %zero\n"
    "  yield\n"
    "}";

typedef enum { AMPERE, HOPPER, HOPPER_WITH_TMA, MACHINE_COUNT } Machine;

typedef struct {
    Compiler *compiler;
    GpuOptions *options;
    const char *schedule, *ptx;
} Compiled;

static void keep_last(const char *stage, const char *text, void *compiled) {
    (void)stage;
    ((Compiled *)compiled)->schedule = text;
}

static Compiled compile_matmul(Test *test, Machine machine) {
    Compiled compiled = {.compiler = test->compiler,
                         .options = options_for(test, machine == AMPERE ? 80 : 90)};
    GpuOptions options = *compiled.options;
    options.takes_tensor_maps = machine == HOPPER_WITH_TMA;
    options.observe = keep_last;
    options.context = &compiled;
    compiled.ptx = compile_for_gpu(parse_ir(test, "%s", matmul), &options).ptx.text;
    return compiled;
}

TEST(a_schedule_read_back_from_text_gives_the_same_text_and_ptx) {
    for (Machine machine = 0; machine < MACHINE_COUNT; machine++) {
        Compiled compiled = compile_matmul(test, machine);
        CHECK_CONTAINS(compiled.ptx, machine == HOPPER_WITH_TMA ? "cp.async.bulk.tensor" : "cp.async.cg");
        Schedule schedule = read_schedule(test->compiler, compiled.options, compiled.schedule);
        verify_placements(&schedule);
        verify_order(&schedule);
        CHECK_TEXT(print_schedule(&schedule), compiled.schedule);
        CHECK_TEXT(emit_ptx(&schedule, "matmul").text, compiled.ptx);
    }
}

/* The first `old` that follows the first `after` becomes `new`. A '#' turns the rest of its line off. */
typedef struct {
    Machine machine;
    const char *after, *old, *new;
    const char *complaint;
} PlantedFault;

static void verify_stage(Compiler *compiler, void *context) {
    const Compiled *compiled = context;
    Schedule schedule = read_schedule(compiler, compiled->options, compiled->schedule);
    verify_placements(&schedule);
    verify_order(&schedule);
}

static void check_fault(Test *test, PlantedFault fault) {
    Compiled compiled = compile_matmul(test, fault.machine);
    const char *text = compiled.schedule;
    CHECK_CONTAINS(text, fault.after);
    CHECK_CONTAINS(strstr(text, fault.after), fault.old);
    const char *place = strstr(strstr(text, fault.after), fault.old);
    compiled.schedule =
        format(test->compiler, "%.*s%s%s", (int)(place - text), text, fault.new, place + strlen(fault.old));
    bool is_accepted = run_protected(test->compiler, verify_stage, &compiled);
    CHECK_CONTAINS(is_accepted ? compiled.schedule : test->compiler->failure.message, fault.complaint);
}

#define PLANT(where, anchor, from, to, message) \
    check_fault(                                \
        test,                                   \
        (PlantedFault){                         \
            .machine = (where), .after = (anchor), .old = (from), .new = (to), .complaint = (message)})

TEST(the_verifier_catches_a_missing_wait) {
    PLANT(AMPERE, "= for", "wait_copies", "#", "missing wait: it reads a slot");
    PLANT(AMPERE, "= for", "pending=1", "pending=2", "missing wait: it reads a slot");
    PLANT(AMPERE, "= for", "commit_copies", "#", "missing wait: it reads a slot");
    PLANT(HOPPER_WITH_TMA, "= for", "mbarrier_wait", "#", "missing wait: it reads a slot");
    PLANT(HOPPER, "  } @", "wait_dots", "#", "missing wait: it reads the sum");
}

TEST(the_verifier_catches_a_missing_fence) {
    PLANT(HOPPER, "= for", "proxy_fence", "#", "missing fence: the async proxy");
    PLANT(HOPPER, "= share", "proxy_fence", "#", "missing fence: the async proxy");
    PLANT(HOPPER_WITH_TMA, "", "proxy_fence global", "proxy_fence", "missing fence: TMA may read");
}

TEST(the_verifier_catches_a_missing_barrier) {
    PLANT(AMPERE, "= for", "barrier", "#", "missing barrier");
    PLANT(AMPERE, "= share", "barrier", "#", "missing barrier");
    PLANT(HOPPER_WITH_TMA, "proxy_fence global", "barrier", "#", "missing barrier");
}

TEST(the_verifier_catches_a_slot_reused_early) {
    PLANT(HOPPER, "= for", "wait_dots pending=1", "wait_dots pending=2", "slot reused early: a dot");
    PLANT(HOPPER, "wait_dots pending=1", "barrier", "#", "slot reused early: another warp");
    PLANT(HOPPER_WITH_TMA, "mbarrier_arrive", "mbarrier_wait", "#", "slot reused early: another warp");
}

TEST(the_verifier_catches_a_wait_that_never_ends) {
    PLANT(HOPPER_WITH_TMA, "", "arrivals=2", "arrivals=3", "a phase that will not end");
    PLANT(HOPPER_WITH_TMA, "= for", "mbarrier_arrive", "#", "a phase that will not end");
}

TEST(the_verifier_catches_misplaced_tiles) {
    PLANT(AMPERE, "= cast", "fp16[64,64] @layout(b1 b2", "fp16[64,64] @layout(b2 b1", "wrong layout");
    PLANT(AMPERE, "= buffer", "@memory[0,", "@memory[16384,", "missing wait: an earlier copy");
    PLANT(HOPPER, "= share", "@shared[1,2", "@shared[2,1", "wgmma cannot read");
}
