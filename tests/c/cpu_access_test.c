/* Loads and stores of two-dimensional tiles on the CPU, in all the ways that kernels spell their addresses,
 * beside one lane at a time. */
#include "kernel.h"

enum { MEMORY_LENGTH = 1 << 14, MAX_EXTENT = 40 };

/* Lane (i, j) is at rows[i] + columns[j] + shift, if row_mask[i] and column_mask[j]. */
typedef struct {
    Type tile;
    int32_t rows[MAX_EXTENT], columns[MAX_EXTENT], shift;
    uint8_t row_mask[MAX_EXTENT], column_mask[MAX_EXTENT];
} Window;

static void fill_axis(Test *test, int32_t *offsets, uint8_t *mask, int count, int step) {
    int first = random_below(test, 2) ? 0 : (int)random_below(test, (uint64_t)count);
    int end = random_below(test, 2) ? count : (int)random_below(test, (uint64_t)count);
    int period = random_below(test, 4) ? count : 1 + (int)random_below(test, (uint64_t)count);
    bool has_holes = !random_below(test, 6);
    for (int i = 0; i < count; i++) {
        offsets[i] = i % period * step;
        mask[i] = i >= first && i < end && !(has_holes && !random_below(test, 4));
    }
}

static Window random_window(Test *test, Dtype dtype) {
    static const int extents[] = {1, 2, 4, 8, 13, 16, 32, MAX_EXTENT};
    static const int steps[][2] = {{50, 1}, {50, 1}, {1, 50}, {1, 50}, {-90, 2}, {50, -1}, {0, 1}, {1, 0}};
    Window window = {.tile = TILE(dtype, 1, 1), .shift = (int32_t)random_below(test, 9)};
    for (int axis = 0; axis < 2; axis++)
        window.tile.shape[axis] = extents[random_below(test, COUNT_OF(extents))];
    const int *step = steps[random_below(test, COUNT_OF(steps))];
    fill_axis(test, window.rows, window.row_mask, window.tile.shape[0], step[0]);
    fill_axis(test, window.columns, window.column_mask, window.tile.shape[1], step[1]);
    return window;
}

static const char *spread_text(Test *test, const char *name, Type tile, Dtype dtype, int axis) {
    Type line = with_dtype(tile, dtype);
    line.shape[!axis] = 1;
    return format(test->compiler, "%s%%%ss = broadcast %%%s : %s\n", load_text(test, name, line), name, name,
                  type_text(test->compiler, with_dtype(tile, dtype)));
}

/* In each, $ stands for the tile's shape and @ for the type of its pointers. The first two add in 32 bits. */
static const char *const spellings[] = {
    "%a = add %rows, %columns : i32$\n %b = add %a, %shifts : i32$\n %at = offset %bases, %b : @",
    "%a = add %rows, %columns : i32$\n %b = add %shifts, %a : i32$\n %c = cast %b : i64$\n"
    "%at = offset %bases, %c : @",
    "%a = offset %bases, %rows : @\n %b = offset %a, %columns : @\n %at = offset %b, %shifts : @",
    "%a = offset %bases, %columns : @\n %b = offset %a, %rows : @\n %at = offset %b, %shifts : @",
    "%a = cast %rows : i64$\n %b = cast %columns : i64$\n %c = add %b, %a : i64$\n"
    "%d = offset %bases, %shifts : @\n %at = offset %d, %c : @",
    /* Summed the other way round, where ^ is the shape transposed. */
    "%a = permute %rows order=[1,0] : i32^\n %b = permute %columns order=[1,0] : i32^\n %c = add %a, %b : "
    "i32^\n"
    "%d = permute %c order=[1,0] : i32$\n %e = add %d, %shifts : i32$\n %at = offset %bases, %e : @",
};

static const char *spell(Test *test, const char *text, Type tile) {
    const char *type = type_text(test->compiler, tile);
    const char *mark = strpbrk(text, "$@^");
    if (!mark)
        return text;
    if (*mark == '^')
        type = format(test->compiler, "[%d,%d]", tile.shape[1], tile.shape[0]);
    return format(test->compiler, "%.*s%s%s%s", (int)(mark - text), text, *mark == '@' ? "*" : "",
                  *mark == '@' ? type : strchr(type, '['), spell(test, mark + 1, tile));
}

/* Loads the window into `old` with `new` for masked lanes, then stores `new` to it. */
static Function *exchange(Test *test, Type tile, const char *spelling) {
    const char *shared = "%bases = broadcast %base : @\n %shifts = broadcast %shift : i32$\n"
                         "%mask = and %row_masks, %column_masks : i1$\n";
    return parse_ir(test,
                    "function f(%%base: *%1$s, %%shift: i32, %%row_ptr: *i32, %%column_ptr: *i32, "
                    "%%row_mask_ptr: *i1, %%column_mask_ptr: *i1, %%new_ptr: *%1$s, %%old_ptr: *%1$s) {\n"
                    "%2$s%3$s%4$s%5$s%6$s%7$s%8$s\n %%old = load %%at, %%mask, %%new : %9$s\n"
                    "store %%at, %%new, %%mask\n %10$s yield }",
                    dtype_info[tile.dtype].name, spread_text(test, "row", tile, I32, 0),
                    spread_text(test, "column", tile, I32, 1), spread_text(test, "row_mask", tile, I1, 0),
                    spread_text(test, "column_mask", tile, I1, 1), load_text(test, "new", tile),
                    spell(test, shared, tile), spell(test, spelling, tile), type_text(test->compiler, tile),
                    store_text(test, "old", tile));
}

/* An element is a function of the address that it is meant for, so lanes that collide agree. */
static void stamp(char *elements, int index, int bytes, int place, int salt) {
    uint64_t bits = ((uint64_t)place * 2 + (uint64_t)salt + 1) * 0x9E3779B97F4A7C15u;
    memcpy(elements + index * bytes, &bits, (size_t)bytes);
}

static void check_window(Test *test, Window *window, const CpuProgram *program) {
    static char memory[8 * MEMORY_LENGTH], after[sizeof memory];
    char fresh[8 * MAX_EXTENT * MAX_EXTENT], old[sizeof fresh], expected[sizeof fresh];
    int bytes = dtype_bytes(window->tile.dtype);
    int columns = window->tile.shape[1];
    for (int place = 0; place < MEMORY_LENGTH; place++)
        stamp(memory, place, bytes, place, 0);
    memcpy(after, memory, sizeof memory);
    for (int lane = 0; lane < element_count(window->tile); lane++) {
        int i = lane / columns;
        int j = lane % columns;
        int place =
            MEMORY_LENGTH / 2 + (int32_t)((uint32_t)window->rows[i] + window->columns[j] + window->shift);
        bool is_live = window->row_mask[i] && window->column_mask[j];
        stamp(fresh, lane, bytes, place, 1);
        stamp(expected, lane, bytes, place, !is_live);
        if (is_live)
            stamp(after, place, bytes, place, 1);
    }
    Argument base = storage(memory, (size_t)bytes * MEMORY_LENGTH);
    base.bits += (uint64_t)bytes * MEMORY_LENGTH / 2;
    run_program(test, program,
                LAUNCH(1, base, NUMBER((uint32_t)window->shift), ARRAY(window->rows), ARRAY(window->columns),
                       ARRAY(window->row_mask), ARRAY(window->column_mask), ARRAY(fresh), ARRAY(old)));
    CHECK(!memcmp(old, expected, (size_t)bytes * element_count(window->tile)));
    CHECK(!memcmp(memory, after, sizeof memory));
}

TEST(cpu_moves_windows_of_any_strides_and_masks) {
    static const Dtype dtypes[] = {U8, F16, F32, I64};
    for (int round = 0; round < 600; round++) {
        Window window = random_window(test, dtypes[round % COUNT_OF(dtypes)]);
        int spelling = round % COUNT_OF(spellings);
        /* Parts that are huge on their own, and cancel only by wrapping. */
        for (int i = 0; spelling < 2 && round % 3 == 0 && i < MAX_EXTENT; i++) {
            window.rows[i] = (int32_t)((uint32_t)window.rows[i] + 0x80000005u);
            window.columns[i] = (int32_t)((uint32_t)window.columns[i] + 0x7FFFFFFBu);
        }
        Function *function = exchange(test, window.tile, spellings[spelling]);
        for (const CpuProgram **plan = plan_for_every_processor(function); *plan; plan++)
            check_window(test, &window, *plan);
    }
}

TEST(cpu_finds_the_one_lane_of_a_window_that_strays) {
    float memory[8 * 16 - 1], tile[8 * 16] = {0};
    Window window = {.tile = TILE(F32, 8, 16)};
    for (int i = 0; i < 16; i++) {
        window.rows[i] = 16 * i, window.columns[i] = i;
        window.row_mask[i] = window.column_mask[i] = true;
    }
    for (int i = 0; i < COUNT_OF(spellings); i++)
        CHECK_CONTAINS(
            try_program(test, plan_cpu_program(exchange(test, window.tile, spellings[i])),
                        LAUNCH(1, ARRAY(memory), NUMBER(0), ARRAY(window.rows), ARRAY(window.columns),
                               ARRAY(window.row_mask), ARRAY(window.column_mask), ARRAY(tile), ARRAY(tile))),
            "reads offset 127 of 'base'");
}

TEST(cpu_finds_the_edge_of_a_mask_even_where_the_indices_wrap) {
    static const int32_t numbers[] = {0,         -70,          5, 99, 100, 1000, INT32_MAX - 40, INT32_MAX,
                                      INT32_MIN, INT32_MIN + 9};
    static const char *const tests[] = {"lt %i, %bounds", "le %i, %bounds", "lt %bounds, %i",
                                        "le %bounds, %i"};
    for (int kind = 0; kind < COUNT_OF(tests); kind++) {
        const CpuProgram *program = plan_cpu_program(parse_ir(
            test,
            "function f(%%mask_ptr: *i1, %%start: i32, %%bound: i32) {\n %%lanes = arange : i32[100]\n"
            "%%starts = broadcast %%start : i32[100]\n %%bounds = broadcast %%bound : i32[100]\n"
            "%%i = add %%starts, %%lanes : i32[100]\n %%mask = %s : i1[100]\n %s yield }",
            tests[kind], store_text(test, "mask", TILE(I1, 100))));
        for (int pair = 0; pair < COUNT_OF(numbers) * COUNT_OF(numbers); pair++) {
            int32_t start = numbers[pair % COUNT_OF(numbers)], bound = numbers[pair / COUNT_OF(numbers)];
            uint8_t mask[100];
            run_program(test, program,
                        LAUNCH(1, ARRAY(mask), NUMBER((uint32_t)start), NUMBER((uint32_t)bound)));
            for (int lane = 0; lane < COUNT_OF(mask); lane++) {
                int32_t i = (int32_t)((uint32_t)start + (uint32_t)lane);
                CHECK_EQ(mask[lane], ((bool[]){i < bound, i <= bound, bound < i, bound <= i}[kind]));
            }
        }
    }
}
