/* Whole schedules: that their text says everything, and that the verifier catches a fault planted in it. */
#include "schedule.h"

/* Stores to the matrices first, so that TMA needs the wider fence. */
/* What each kernel needs to take a window along a matrix. */
#define WINDOW_CONSTANTS(step)             \
    "  %zero = constant 0 : i32\n"         \
    "  %step = constant " #step " : i32\n" \
    "  %one = constant 1 : i64\n"          \
    "  %side = constant 4096 : i64\n"      \
    "  %pad = constant 0 : fp16\n"

/* clang-format off */
static const char matmul[] =
    "function matmul(%a: *fp16 divisor=16, %b: *fp16 divisor=16, %c: *fp32 divisor=16, %depth: i32) {\n"
    WINDOW_CONSTANTS(64)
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

static const char persistent_matmul[] =
    "function matmul(%a: *fp16 divisor=16, %c: *fp32 divisor=16, %depth: i32, %rows: i32) {\n"
    WINDOW_CONSTANTS(64)
    "  %none = constant 0 : fp32\n"
    "  %zeros = broadcast %none : fp32[64,64]\n"
    "  for %zero, %rows, %step flatten (%row: i32) {\n"
    "    %total = for %zero, %depth, %step, %zeros : fp32[64,64] (%k: i32, %sum: fp32[64,64]) {\n"
    "      %x = load_window %a, %pad, %side, %side, %side, %one, %row, %k checked_axes=3 : fp16[64,64]\n"
    "      %more = dot %x, %x, %sum : fp32[64,64]\n"
    "      yield %more\n"
    "    }\n"
    "    store_window %c, %total, %side, %side, %side, %one, %row, %zero checked_axes=3\n"
    "    yield\n"
    "  }\n"
    "  yield\n"
    "}";

static const char wide_matmul[] =
    "function matmul(%a: *fp16 divisor=16, %c: *fp32 divisor=16, %depth: i32) {\n"
    WINDOW_CONSTANTS(64)
    "  %none = constant 0 : fp32\n"
    "  %zeros = broadcast %none : fp32[128,256]\n"
    "  %total = for %zero, %depth, %step, %zeros flatten : fp32[128,256] (%k: i32, %sum: fp32[128,256]) {\n"
    "    %x = load_window %a, %pad, %side, %side, %side, %one, %zero, %k checked_axes=3 : fp16[128,64]\n"
    "    %y = load_window %a, %pad, %side, %side, %side, %one, %k, %zero checked_axes=3 : fp16[64,256]\n"
    "    %more = dot %x, %y, %sum : fp32[128,256]\n"
    "    yield %more\n"
    "  }\n"
    "  store_window %c, %total, %side, %side, %side, %one, %zero, %zero\n"
    "  yield\n"
    "}";

/* Has only the shape of attention: a reduction between two dots. */
static const char two_dots[] =
    "function matmul(%a: *fp16 divisor=16, %c: *fp32 divisor=16, %depth: i32) {\n"
    WINDOW_CONSTANTS(128)
    "  %none = constant 0 : fp32\n"
    "  %zeros = broadcast %none : fp32[128,128]\n"
    "  %total = for %zero, %depth, %step, %zeros : fp32[128,128] (%k: i32, %sum: fp32[128,128]) {\n"
    "    %x = load_window %a, %pad, %side, %side, %side, %one, %k, %zero checked_axes=3 : fp16[128,128]\n"
    "    %scores = dot %x, %x, %zeros : fp32[128,128]\n"
    "    %peaks = reduce %scores axis=1 : fp32[128] (%p: fp32, %q: fp32) {\n"
    "      %larger = max %p, %q : fp32\n"
    "      yield %larger\n"
    "    }\n"
    "    %column = reshape %peaks : fp32[128,1]\n"
    "    %wide = broadcast %column : fp32[128,128]\n"
    "    %lowered = sub %scores, %wide : fp32[128,128]\n"
    "    %weights = cast %lowered : fp16[128,128]\n"
    "    %more = dot %weights, %x, %sum : fp32[128,128]\n"
    "    yield %more\n"
    "  }\n"
    "  store_window %c, %total, %side, %side, %side, %one, %zero, %zero\n"
    "  yield\n"
    "}";
/* clang-format on */

/* The last three are Hopper with TMA too, but on kernels of their own. */
typedef enum { AMPERE, HOPPER, HOPPER_WITH_TMA, PERSISTENT, IN_TURNS, WITH_PRODUCER, MACHINE_COUNT } Machine;

static const char *kernel_for(Machine machine) {
    switch (machine) {
    case PERSISTENT: return persistent_matmul;
    case IN_TURNS: return two_dots;
    case WITH_PRODUCER: return wide_matmul;
    default: return matmul;
    }
}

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
    if (machine >= IN_TURNS)
        compiled.options->num_warps = 8;
    GpuOptions options = *compiled.options;
    options.takes_tensor_maps = machine >= HOPPER_WITH_TMA;
    options.observe = keep_last;
    options.context = &compiled;
    compiled.ptx = compile_for_gpu(parse_ir(test, "%s", kernel_for(machine)), &options).ptx.text;
    return compiled;
}

TEST(a_schedule_read_back_from_text_gives_the_same_text_and_ptx) {
    for (Machine machine = 0; machine < MACHINE_COUNT; machine++) {
        Compiled compiled = compile_matmul(test, machine);
        CHECK_CONTAINS(compiled.ptx, machine >= HOPPER_WITH_TMA ? "cp.async.bulk.tensor" : "cp.async.cg");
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

TEST(the_verifier_catches_a_store_by_tma_out_of_order) {
    PLANT(PERSISTENT, "", "wait_stores", "#", "TMA is still storing");
    PLANT(PERSISTENT, "wait_stores", "barrier", "#", "slot reused early: another warp");
    PLANT(PERSISTENT, "share_into", "proxy_fence", "#", "missing fence: the async proxy");
    PLANT(PERSISTENT, "store_tensor", "wait_stores", "#", "a store outlives the kernel");
}

TEST(the_verifier_catches_a_warpgroup_out_of_turn) {
    PLANT(IN_TURNS, "", "passes_turn", "", "out of turn");
    PLANT(IN_TURNS, "", "takes_turn", "", "out of turn");
    PLANT(IN_TURNS, "begin_turns", "mbarrier_arrive", "barrier #", "would miss a barrier");
}

TEST(the_verifier_catches_a_producer_that_was_not_told) {
    PLANT(WITH_PRODUCER, "mbarrier_init", "barrier both_roles", "barrier", "may not see the mbarrier yet");
    PLANT(WITH_PRODUCER, "wait_copies", "barrier both_roles", "barrier", "may still be using the mbarrier");
    PLANT(WITH_PRODUCER, "mbarrier_arrive", "mbarrier_wait", "barrier #", "slot reused early: another warp");
}

TEST(the_verifier_catches_misplaced_tiles) {
    PLANT(AMPERE, "= cast", "fp16[64,64] @layout(b1 b2", "fp16[64,64] @layout(b2 b1", "wrong layout");
    PLANT(AMPERE, "= buffer", "@memory[0,", "@memory[16384,", "missing wait: an earlier copy");
    PLANT(HOPPER, "= share", "@shared[1,2", "@shared[2,1", "wgmma cannot read");
}
