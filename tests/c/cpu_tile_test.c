/* The CPU's ops on whole tiles, beside plain loops. The numbers are small integers, so any order of summing
 * gives the same answer. */
#include "kernel.h"

#include <math.h>

typedef struct {
    Type type;
    float *numbers;
} Tile;

static Tile random_tile(Test *test, Type type) {
    Tile tile = {type, NEW_ARRAY(test->compiler, float, element_count(type))};
    for (int i = 0; i < element_count(type); i++)
        tile.numbers[i] = (float)random_below(test, 15) - 7;
    return tile;
}

static Argument argument_of(Tile tile) {
    return storage(tile.numbers, sizeof(float) * element_count(tile.type));
}

/* `body` makes %out from %a, %b and %c. Every instruction set must give the same. */
static const float *compute(Test *test, const char *body, Type type, Tile a, Tile b, Tile c) {
    Function *function =
        parse_ir(test,
                 "function f(%%a_ptr: *fp32, %%b_ptr: *fp32, %%c_ptr: *fp32, %%out_ptr: *fp32) {\n"
                 "%s%s%s%s\n%s yield }",
                 load_text(test, "a", a.type), load_text(test, "b", b.type), load_text(test, "c", c.type),
                 body, store_text(test, "out", type));
    const float *first = NULL;
    for (const CpuProgram **plan = plan_for_every_processor(function); *plan; plan++) {
        Tile out = random_tile(test, type);
        run_program(test, *plan, LAUNCH(1, argument_of(a), argument_of(b), argument_of(c), argument_of(out)));
        first = first ? first : out.numbers;
        for (int i = 0; i < element_count(type); i++)
            CHECK(out.numbers[i] == first[i]);
    }
    return first;
}

static Type random_shape(Test *test, int rank) {
    static const int extents[] = {1, 2, 3, 4, 7, 8, 16, 24, 32, 64, 100, 256};
    for (;;) {
        Type type = {.dtype = F32, .rank = rank};
        for (int axis = 0; axis < rank; axis++)
            type.shape[axis] = extents[random_below(test, COUNT_OF(extents))];
        if (element_count(type) <= 1 << 14)
            return type;
    }
}

/* How many elements lie between two neighbours along the axis. */
static int stride_of(Type type, int axis) {
    return axis + 1 < type.rank ? type.shape[axis + 1] * stride_of(type, axis + 1) : 1;
}

static int position(Type type, int index, int axis) {
    return index / stride_of(type, axis) % type.shape[axis];
}

static const char *text_of(Test *test, Type type) {
    return type_text(test->compiler, type);
}

TEST(cpu_sums_along_any_axis) {
    for (int round = 0; round < 150; round++) {
        Tile a = random_tile(test, random_shape(test, 1 + round % 3));
        int axis = (int)random_below(test, (uint64_t)a.type.rank), stride = stride_of(a.type, axis);
        Type type = without_axis(a.type, axis);
        const char *body = format(test->compiler,
                                  "%%out = reduce %%a axis=%d : %s (%%x: fp32, %%y: fp32) {\n"
                                  "%%sum = add %%x, %%y : fp32\n yield %%sum }",
                                  axis, text_of(test, type));
        const float *out = compute(test, body, type, a, a, a);
        float *sums = NEW_ARRAY(test->compiler, float, element_count(type));
        for (int i = 0; i < element_count(a.type); i++)
            sums[i / (stride * a.type.shape[axis]) * stride + i % stride] += a.numbers[i];
        for (int i = 0; i < element_count(type); i++)
            CHECK_EQ(out[i], sums[i]);
    }
}

TEST(cpu_reduces_pairs_with_a_branching_combiner) {
    Tile a = random_tile(test, TILE(F32, 5, 37));
    const float *out =
        compute(test,
                "%line = arange : i32[37]\n %row = reshape %line : i32[1,37]\n"
                "%columns = broadcast %row : i32[5,37]\n"
                "%best, %where = reduce %a, %columns axis=1 : fp32[5], i32[5] "
                "(%x: fp32, %i: i32, %y: fp32, %j: i32) {\n"
                "  %tie = eq %x, %y : i1\n"
                "  %k = if %tie : i32 {\n %left = min %i, %j : i32\n yield %left\n } {\n"
                "    %less = lt %x, %y : i1\n %pick = select %less, %j, %i : i32\n yield %pick }\n"
                "  %z = max %x, %y : fp32\n yield %z, %k }\n"
                "%out = cast %where : fp32[5]",
                TILE(F32, 5), a, a, a);
    for (int row = 0; row < 5; row++) {
        int best = 0;
        for (int column = 1; column < 37; column++)
            best = a.numbers[37 * row + column] > a.numbers[37 * row + best] ? column : best;
        CHECK_EQ(out[row], best);
    }
}

/* Composing x -> ax + b does not commute, so this notices operands in the wrong order. */
TEST(cpu_scans_keep_their_order_in_both_directions) {
    for (int round = 0; round < 120; round++) {
        Type type = random_shape(test, 1 + round % 3);
        Tile a = random_tile(test, type), b = random_tile(test, type);
        int axis = (int)random_below(test, (uint64_t)type.rank), count = element_count(type);
        bool reverse = round % 2;
        for (int i = 0; i < count; i++)
            a.numbers[i] = a.numbers[i] < 0 ? -1 : 1;
        const char *body = format(test->compiler,
                                  "%%slope, %%out = scan %%a, %%b axis=%d %s : %s, %s "
                                  "(%%p: fp32, %%q: fp32, %%r: fp32, %%s: fp32) {\n"
                                  "%%pr = mul %%p, %%r : fp32\n %%qrs = fma %%q, %%r, %%s : fp32\n"
                                  "yield %%pr, %%qrs }",
                                  axis, reverse ? "reverse" : "", text_of(test, type), text_of(test, type));
        const float *out = compute(test, body, type, a, b, b);
        int back = reverse ? stride_of(type, axis) : -stride_of(type, axis);
        for (int i = 0; i < count; i++) {
            bool is_first = position(type, i, axis) == (reverse ? type.shape[axis] - 1 : 0);
            CHECK_EQ(out[i], (is_first ? 0 : out[i + back]) * a.numbers[i] + b.numbers[i]);
        }
    }
}

TEST(cpu_sums_and_scans_of_floats_run_in_both_directions) {
    for (int round = 0; round < 60; round++) {
        Tile a = random_tile(test, random_shape(test, 1 + round % 3));
        int axis = (int)random_below(test, (uint64_t)a.type.rank);
        bool reverse = round % 2;
        const char *body = format(test->compiler,
                                  "%%out = scan %%a axis=%d %s : %s (%%x: fp32, %%y: fp32) {\n"
                                  "%%sum = add %%x, %%y : fp32\n yield %%sum }",
                                  axis, reverse ? "reverse" : "", text_of(test, a.type));
        const float *out = compute(test, body, a.type, a, a, a);
        int back = reverse ? stride_of(a.type, axis) : -stride_of(a.type, axis);
        for (int i = 0; i < element_count(a.type); i++) {
            bool is_first = position(a.type, i, axis) == (reverse ? a.type.shape[axis] - 1 : 0);
            CHECK_EQ(out[i], (is_first ? 0 : out[i + back]) + a.numbers[i]);
        }
    }
}

TEST(cpu_dots_of_any_shape_and_dtype) {
    static const Dtype dtypes[][2] = {{F32, F32},    {F16, F32}, {BF16, F32},
                                      {F8E4M3, F32}, {I8, I32},  {F64, F64}};
    for (int round = 0; round < 90; round++) {
        Type shape = random_shape(test, 4);
        int batch = shape.shape[0], m = shape.shape[1], n = shape.shape[2], k = shape.shape[3];
        Dtype in = dtypes[round % COUNT_OF(dtypes)][0], sum = dtypes[round % COUNT_OF(dtypes)][1];
        Tile a = random_tile(test, TILE(F32, batch, m, k)), b = random_tile(test, TILE(F32, batch, n, k));
        Tile c = random_tile(test, TILE(F32, batch, m, n));
        const char *body =
            format(test->compiler,
                   "%%x = cast %%a : %s\n %%yt = cast %%b : %s\n %%y = permute %%yt order=[0,2,1] : %s\n"
                   "%%z = cast %%c : %s\n %%w = dot %%x, %%y, %%z : %s\n %%out = cast %%w : %s",
                   text_of(test, with_dtype(a.type, in)), text_of(test, with_dtype(b.type, in)),
                   text_of(test, TILE(in, batch, k, n)), text_of(test, with_dtype(c.type, sum)),
                   text_of(test, with_dtype(c.type, sum)), text_of(test, c.type));
        const float *out = compute(test, body, c.type, a, b, c);
        for (int i = 0; i < batch * m * n; i++) {
            float expected = c.numbers[i];
            for (int j = 0; j < k; j++)
                expected += a.numbers[i / n * k + j] * b.numbers[(i / (m * n) * n + i % n) * k + j];
            CHECK_EQ(out[i], expected);
        }
    }
}

TEST(cpu_arithmetic_sees_through_permutations_and_broadcasts) {
    for (int round = 0; round < 150; round++) {
        Type type = random_shape(test, 3), thin = type, turned = type;
        int first = round % 3, second = (first + 1 + round % 2) % 3,
            axes[] = {first, second, 3 - first - second};
        for (int axis = 0; axis < 3; axis++) {
            turned.shape[axes[axis]] = type.shape[axis];
            thin.shape[axis] = random_below(test, 2) ? type.shape[axis] : 1;
        }
        Tile a = random_tile(test, turned), b = random_tile(test, thin);
        Type flat = TILE(F32, type.shape[0] * type.shape[1], type.shape[2]);
        const char *body =
            format(test->compiler,
                   "%%x = permute %%a order=[%2$d,%3$d,%4$d] : %1$s\n %%y = broadcast %%b : %1$s\n"
                   "%%z = sub %%x, %%y : %1$s\n %%w = fma %%y, %%z, %%x : %1$s\n"
                   "%%p = reshape %%w : %5$s\n %%q = reshape %%y : %5$s\n %%out = add %%p, %%q : %5$s",
                   text_of(test, type), axes[0], axes[1], axes[2], text_of(test, flat));
        const float *out = compute(test, body, flat, a, b, b);
        for (int i = 0; i < element_count(type); i++) {
            int in_a = 0, in_b = 0;
            for (int axis = 0; axis < 3; axis++) {
                in_a += position(type, i, axis) * stride_of(turned, axes[axis]);
                in_b += position(type, i, axis) % thin.shape[axis] * stride_of(thin, axis);
            }
            float x = a.numbers[in_a], y = b.numbers[in_b];
            CHECK_EQ(out[i], y * (x - y) + x + y);
        }
    }
}

TEST(cpu_joins_splits_and_gathers) {
    Tile a = random_tile(test, TILE(F32, 3, 5, 2)), b = random_tile(test, TILE(F32, 3, 9, 2));
    const float *out = compute(test,
                               "%even = split %a : fp32[3,5]\n %odd = split %a half=1 : fp32[3,5]\n"
                               "%swapped = join %odd, %even : fp32[3,5,2]\n %picks = cast %b : i32[3,9,2]\n"
                               "%out = gather %swapped, %picks axis=1 : fp32[3,9,2]",
                               b.type, a, b, b);
    for (int i = 0; i < 54; i++)
        CHECK_EQ(out[i], a.numbers[i / 18 * 10 + ((int)b.numbers[i] + 10) % 5 * 2 + !(i % 2)]);
}

TEST(cpu_loops_carry_tiles_that_swap_and_turn) {
    Tile a = random_tile(test, TILE(F32, 32, 32)), b = random_tile(test, a.type);
    const float *out =
        compute(test,
                "%start = constant 9 : i32\n %stop = constant 0 : i32\n %step = constant -2 : i32\n"
                "%p, %q = for %start, %stop, %step, %a, %b : fp32[32,32], fp32[32,32] "
                "(%i: i32, %x: fp32[32,32], %y: fp32[32,32]) {\n"
                "  %sum = add %x, %y : fp32[32,32]\n %turned = permute %x order=[1,0] : fp32[32,32]\n"
                "  yield %sum, %turned }\n"
                "%out = sub %p, %q : fp32[32,32]",
                a.type, a, b, b);
    for (int i = 0; i < 1024; i++) {
        int mirror = i % 32 * 32 + i / 32;
        float x[2] = {a.numbers[i], a.numbers[mirror]}, y[2] = {b.numbers[i], b.numbers[mirror]};
        for (int trip = 0; trip < 5; trip++) {
            float old[2] = {x[0], x[1]};
            x[0] += y[0], x[1] += y[1];
            y[0] = old[1], y[1] = old[0];
        }
        CHECK_EQ(out[i], x[0] - y[0]);
    }
}

TEST(cpu_extremes_of_rows_pass_over_nan) {
    for (int round = 0; round < 24; round++) {
        int columns = 32 << round % 8, rows = 1 + round % 3;
        bool is_max = round % 5 < 3;
        Tile a = random_tile(test, TILE(F32, rows, columns));
        for (int i = 0; i < rows * columns; i++)
            a.numbers[i] = random_below(test, 3) ? (float)random_below(test, 1 << 20) - 0x1p19f : NAN;
        const char *body = format(test->compiler,
                                  "%%out = reduce %%a axis=1 : fp32[%d] (%%x: fp32, %%y: fp32) {\n"
                                  "%%z = %s %%y, %%x : fp32\n yield %%z }",
                                  rows, is_max ? "max" : "min");
        const float *out = compute(test, body, TILE(F32, rows), a, a, a);
        for (int row = 0; row < rows; row++) {
            float best = NAN;
            for (int i = row * columns; i < (row + 1) * columns; i++)
                best = is_max ? fmaxf(best, a.numbers[i]) : fminf(best, a.numbers[i]);
            CHECK(out[row] == best);
        }
    }
}

enum { SIDE = 64, AREA = SIDE * SIDE, CHAIN_LENGTH = 14, CARRIED = 2 };

/* Value `index` of a chain comes from two earlier ones. */
typedef struct {
    int kind, left, right;
} Link;

/* In each, 1 is the result and 2 and 3 are the operands. */
static const char *const link_texts[] = {
    "%%v%1$d = sub %%v%2$d, %%v%3$d : fp32[64,64]\n",
    "%%v%1$d = add %%v%2$d, %%v%3$d : fp32[64,64]\n",
    "%%t%1$d = lt %%v%2$d, %%v%3$d : i1[64,64]\n %%v%1$d = select %%t%1$d, %%v%3$d, %%column : fp32[64,64]\n",
    ("%%t%1$d = cast %%v%2$d : fp64[64,64]\n %%u%1$d = cast %%t%1$d : fp32[64,64]\n"
     "%%v%1$d = min %%u%1$d, %%v%3$d : fp32[64,64]\n"),
    "%%t%1$d = permute %%v%2$d order=[1,0] : fp32[64,64]\n %%v%1$d = sub %%t%1$d, %%v%3$d : fp32[64,64]\n",
    "%%t%1$d = load %%a_at, %%a_all, %%v%2$d : fp32[64,64]\n %%v%1$d = sub %%t%1$d, %%v%3$d : fp32[64,64]\n",
};

static float follow_link(Link link, const float *left, const float *right, Tile a, Tile column, int i) {
    switch (link.kind) {
    case 0: return left[i] - right[i];
    case 1: return left[i] + right[i];
    case 2: return left[i] < right[i] ? right[i] : column.numbers[i / SIDE];
    case 3: return fminf(left[i], right[i]);
    case 4: return left[i % SIDE * SIDE + i / SIDE] - right[i];
    default: return a.numbers[i] - right[i];
    }
}

/* Long chains on large tiles are cut into strips and computed in place, here inside a loop that carries two.
 */
TEST(cpu_chains_of_arithmetic_survive_strips_and_shared_buffers) {
    for (int round = 0; round < 100; round++) {
        Tile a = random_tile(test, TILE(F32, SIDE, SIDE)), b = random_tile(test, a.type);
        Tile column = random_tile(test, TILE(F32, SIDE, 1));
        Link links[CHAIN_LENGTH];
        const char *chain = "";
        for (int i = CARRIED; i < CHAIN_LENGTH; i++) {
            links[i] = (Link){(int)random_below(test, COUNT_OF(link_texts)), (int)random_below(test, i),
                              i - 1 - (int)random_below(test, 2)};
            chain =
                format(test->compiler, "%s%s", chain,
                       format(test->compiler, link_texts[links[i].kind], i, links[i].left, links[i].right));
        }
        int last = CHAIN_LENGTH - 1, other = (int)random_below(test, CHAIN_LENGTH);
        const char *body = format(
            test->compiler,
            "%%column = broadcast %%c : fp32[64,64]\n %%one = constant 1 : i32\n %%stop = constant 3 : i32\n"
            "%%p, %%q = for %%one, %%stop, %%one, %%a, %%b : fp32[64,64], fp32[64,64] "
            "(%%i: i32, %%v0: fp32[64,64], %%v1: fp32[64,64]) {\n %s yield %%v%d, %%v%d }\n"
            "%%out = add %%p, %%q : fp32[64,64]",
            chain, last, other);
        const float *out = compute(test, body, a.type, a, b, column),
                    *values[CHAIN_LENGTH] = {a.numbers, b.numbers};
        for (int trip = 0; trip < 2; trip++) {
            for (int i = CARRIED; i < CHAIN_LENGTH; i++) {
                float *value = NEW_ARRAY(test->compiler, float, AREA);
                for (int j = 0; j < AREA; j++)
                    value[j] =
                        follow_link(links[i], values[links[i].left], values[links[i].right], a, column, j);
                values[i] = value;
            }
            values[1] = values[other];
            values[0] = values[last];
        }
        for (int j = 0; j < AREA; j++)
            CHECK(out[j] == values[0][j] + values[1][j]);
    }
}
