/* The passes of src/gpu, each on its own: text in and text out. */
#include "schedule.h"

static Schedule read_body(Test *test, int capability, const char *parameters, const char *body) {
    const char *text = format(test->compiler, "warps 4\nfunction f(%s) {\n%s\n yield }", parameters, body);
    return read_schedule(test->compiler, options_for(test, capability), text);
}

/* Names make no difference. */
static void check_pass(Test *test, void (*pass)(Schedule *), int capability, const char *parameters,
                       const char *before, const char *after) {
    Schedule schedule = read_body(test, capability, parameters, before);
    pass(&schedule);
    Schedule expected = read_body(test, capability, parameters, after);
    CHECK_TEXT(print_schedule(&schedule), print_schedule(&expected));
}

/* clang-format off */

TEST(legalize_sums_halves_in_fp32) {
#define INPUTS "%ps = broadcast %p : *fp16[16,16]\n"        \
               "%mask = broadcast %yes : i1[16,16]\n"       \
               "%others = broadcast %other : fp16[16,16]\n" \
               "%x = load %ps, %mask, %others : fp16[16,16]\n"
    check_pass(test, legalize, 80, "%p: *fp16, %yes: i1, %other: fp16",
               INPUTS
               "%y = dot %x, %x, %x : fp16[16,16]\n"
               "store %ps, %y, %mask",

               INPUTS
               "%wide = cast %x : fp32[16,16]\n"
               "%sum = dot %x, %x, %wide : fp32[16,16]\n"
               "%y = cast %sum : fp16[16,16]\n"
               "store %ps, %y, %mask");
#undef INPUTS
}

/* 512 floats in a row, which four warps move as one vector a thread. */
#define ROW_PARAMETERS "%p: *fp32 divisor=16, %q: *fp32 divisor=16, %yes: i1, %other: fp32"
#define ROW(notes)                                   \
    "%i = arange : i32[512]" notes "\n"              \
    "%base = broadcast %p : *fp32[512]" notes "\n"   \
    "%ps = offset %base, %i : *fp32[512]" notes "\n" \
    "%mask = broadcast %yes : i1[512]" notes "\n"
#define IN_VECTORS " @layout(a2 a3 a4 a5 a6 | a7 a8)"
#define IN_ORDER " @layout(a0 a1 a2 a3 a4 | a5 a6)"

TEST(peeling_leaves_a_mask_only_on_the_last_trip) {
#define START "%i = arange : i32[512]\n"                \
              "%base = broadcast %p : *fp32[512]\n"     \
              "%x = broadcast %other : fp32[512]\n"     \
              "%zero = constant 0 : i32\n"              \
              "%step = constant 512 : i32\n"            \
              "%stop = constant 2000 : i32\n"           \
              "%stops = broadcast %stop : i32[512]\n"
#define LOCATE(start, name) "%s" name " = broadcast " start " : i32[512]\n"   \
                            "%at" name " = add %i, %s" name " : i32[512]\n"   \
                            "%ps" name " = offset %base, %at" name " : *fp32[512]\n"
    check_pass(test, peel_loops, 80, ROW_PARAMETERS,
               START
               "for %zero, %stop, %step (%k: i32) {\n"
               LOCATE("%k", "1")
               "  %mask = lt %at1, %stops : i1[512]\n"
               "  store %ps1, %x, %mask\n"
               "  yield\n"
               "}",

               START
               "%full = constant 1536 : i32\n"
               "for %zero, %full, %step (%k: i32) {\n"
               LOCATE("%k", "1")
               "  %true = constant 1 : i1\n"
               "  %all = broadcast %true : i1[512]\n"
               "  store %ps1, %x, %all\n"
               "  yield\n"
               "}\n"
               LOCATE("%full", "2")
               "%mask = lt %at2, %stops : i1[512]\n"
               "store %ps2, %x, %mask");
#undef LOCATE
#undef START
}

TEST(pipelining_copies_one_iteration_ahead_into_a_ring_of_two) {
#define START ROW("")                                     \
              "%zero = constant 0 : i32\n"                \
              "%one = constant 1 : i32\n"                 \
              "%nine = constant 9 : i32\n"                \
              "%none = constant 0 : fp32\n"               \
              "%zeros = broadcast %none : fp32[512]\n"
#define FINISH "%qs = broadcast %q : *fp32[512]\n" \
               "store %qs, %total, %mask"
    check_pass(test, pipeline_loops, 80, ROW_PARAMETERS,
               START
               "%total = for %zero, %nine, %one, %zeros num_stages=2 : fp32[512] (%k: i32, %sum: fp32[512]) {\n"
               "  %x = load %ps, %mask, %zeros : fp32[512]\n"
               "  %more = add %sum, %x : fp32[512]\n"
               "  yield %more\n"
               "}\n"
               FINISH,

               START
               "%ring = buffer slots=2 : fp32[512]\n"
               "%step = constant 1 : u32\n"
               "%first = slot %ring, %zero : fp32[512]\n"
               "copy_async %first, %ps, %mask\n"
               "commit_copies\n"
               "%total, %last_read, %last_written = for %zero, %nine, %one, %zeros, %zero, %one num_stages=2"
               "    : fp32[512], i32, i32 (%k: i32, %sum: fp32[512], %reading: i32, %writing: i32) {\n"
               "  wait_copies %ring\n"
               "  barrier\n"
               "  %left = sub %nine, %k : i32\n"
               "  %distance = cast %left : u32\n"
               "  %has_next = lt %step, %distance : i1\n"
               "  %is_wanted = and %yes, %has_next : i1\n"
               "  %wanted = broadcast %is_wanted : i1[512]\n"
               "  %to = slot %ring, %writing : fp32[512]\n"
               "  copy_async %to, %ps, %wanted @refill[0]\n"
               "  commit_copies\n"
               "  %from = slot %ring, %reading : fp32[512]\n"
               "  %x = fetch %from : fp32[512]\n"
               "  %more = add %sum, %x : fp32[512]\n"
               "  %wraps = eq %reading, %one : i1\n"
               "  %following = add %reading, %one : i32\n"
               "  %next = select %wraps, %zero, %following : i32\n"
               "  yield %more, %next, %reading\n"
               "}\n"
               "wait_copies %ring\n"
               "barrier\n"
               FINISH);
#undef START
#undef FINISH
}

TEST(a_load_gives_its_layout_to_what_is_computed_from_it) {
    check_pass(test, choose_layouts, 80, ROW_PARAMETERS,
               ROW("")
               "%others = broadcast %other : fp32[512]\n"
               "%x = load %ps, %mask, %others : fp32[512]\n"
               "%y = exp2 %x : fp32[512]",

               ROW(" @rematerialized")
               "%others = broadcast %other : fp32[512] @rematerialized\n"
               "%x = load %ps, %mask, %others : fp32[512]" IN_VECTORS "\n"
               "%y = exp2 %x : fp32[512]" IN_VECTORS);
}

TEST(materialize_makes_indices_again_but_converts_data) {
    check_pass(test, materialize, 80, "%out: *u8",
               "%i = arange : i32[512] @rematerialized\n"
               "%x = clz %i : i32[512]" IN_VECTORS "\n"
               "%y = lt %x, %i : i1[512]" IN_ORDER "\n"
               "alarm %y, %out",

               "%i = arange : i32[512]" IN_VECTORS "\n"
               "%x = clz %i : i32[512]" IN_VECTORS "\n"
               "%moved = convert %x : i32[512]" IN_ORDER "\n"
               "%again = arange : i32[512]" IN_ORDER "\n"
               "%y = lt %moved, %again : i1[512]" IN_ORDER "\n"
               "alarm %y, %out");
}

/* One warpgroup's product of a shared tile with itself. */
#define SUM_LAYOUT " @layout(b1 b2 a0 a1 a2 | a4 a5)\n"
#define SWIZZLE " @shared[1,2,4,8,16,32,72,144,288,512,1024,2048]"
#define SHARE "%x = broadcast %h : fp16[64,64]" SUM_LAYOUT \
              "%s = share %x : fp16[64,64]" SWIZZLE "\n"
#define DOT "%c = broadcast %f : fp32[64,64]" SUM_LAYOUT \
            "%d = dot %s, %s, %c : fp32[64,64]" SUM_LAYOUT

TEST(a_warpgroups_dot_is_waited_for_only_where_its_sum_is_read) {
    check_pass(test, insert_dot_waits, 90, "%h: fp16, %f: fp32",
               SHARE DOT
               "%meanwhile = exp2 %c : fp32[64,64]" SUM_LAYOUT
               "%y = add %d, %meanwhile : fp32[64,64]" SUM_LAYOUT,

               SHARE DOT
               "%meanwhile = exp2 %c : fp32[64,64]" SUM_LAYOUT
               "wait_dots %s, %s\n"
               "%y = add %d, %meanwhile : fp32[64,64]" SUM_LAYOUT);
}

TEST(writes_to_shared_memory_are_fenced_only_for_wgmma) {
    check_pass(test, insert_fences, 90, "%h: fp16, %f: fp32", SHARE DOT, SHARE "proxy_fence\n" DOT);
    check_pass(test, insert_fences, 80, "%h: fp16, %f: fp32", SHARE DOT, SHARE DOT);
}

/* Three shared tiles, of which the first is dead before the last is made. */
#define FLAT " @shared[1,2,4,8,16,32,64,128,256]"
#define THREE_TILES(first, second, before_read, before_reuse, third) \
    "%x = broadcast %f : fp32[512]" IN_ORDER "\n"                    \
    "%a = share %x : fp32[512]" FLAT first "\n"                      \
    "%b = share %x : fp32[512]" FLAT second "\n"                     \
    before_read                                                      \
    "%y = fetch %a : fp32[512]" IN_VECTORS "\n"                      \
    before_reuse                                                     \
    "%c = share %y : fp32[512]" FLAT third "\n"                      \
    "%z = fetch %b : fp32[512]" IN_VECTORS "\n"
#define LOW " @memory[0,2048]"
#define HIGH " @memory[2048,2048]"

TEST(shared_memory_is_reused_once_its_tile_is_dead) {
    check_pass(test, allocate_shared, 80, "%f: fp32",
               THREE_TILES("", "", "", "", ""),
               THREE_TILES(LOW, HIGH, "", "", LOW));
}

TEST(barriers_come_between_a_write_and_a_read_and_before_reuse) {
    check_pass(test, insert_barriers, 80, "%f: fp32",
               THREE_TILES(LOW, HIGH, "", "", LOW),
               THREE_TILES(LOW, HIGH, "barrier\n", "barrier\n", LOW));
}

/* clang-format on */
