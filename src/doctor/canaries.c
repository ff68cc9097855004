/* A canary is a small kernel that sets off one known bug of the assembler (gpu/assembler_bugs.h). It runs as
 * eft would compile it, which must be right, and without the workarounds, to tell whether the bug is there.
 */
#include "doctor/machine.h"

#include "base/bits.h"
#include "compile/source_text.h"
#include "launch/kernel.h"

#include <stdlib.h>
#include <string.h>

enum { SIDE = 64, COUNT = SIDE * SIDE, TRIPS = 4, THREADS = 2 * SIDE };

/* The assembler fuses integer instructions only where each thread has one element. */
static const char source[] =
    "import triton\n"
    "import triton.language as tl\n"
    "@triton.jit\n"
    "def square(N: tl.constexpr):\n"
    "    return tl.arange(0, N)[:, None] * N + tl.arange(0, N)[None, :]\n"
    "@triton.jit\n"
    "def chained_dots(a, b, c, halves, out, trips, N: tl.constexpr):\n"
    "    i = square(N)\n"
    "    x, y, z = tl.load(halves + i), tl.load(halves + N * N + i), tl.load(halves + 2 * N * N + i)\n"
    "    tl.store(out + i, tl.dot(tl.dot(x, y).to(tl.float16), z).to(tl.int32))\n"
    "@triton.jit\n"
    "def clamped_abs(a, b, c, halves, out, trips, N: tl.constexpr):\n"
    "    i = tl.arange(0, 2 * N)\n"
    "    tl.store(out + i, tl.maximum(tl.minimum(tl.abs(tl.load(a + i)), tl.load(b + i)), 0))\n"
    "@triton.jit\n"
    "def negated_max(a, b, c, halves, out, trips, N: tl.constexpr):\n"
    "    i = tl.arange(0, 2 * N)\n"
    "    tl.store(out + i, tl.maximum(tl.maximum(tl.load(a + i), -tl.load(b + i)), tl.load(c + i)))\n"
    "@triton.jit\n"
    "def dots_in_flight(a, b, c, halves, out, trips, N: tl.constexpr):\n"
    "    i = square(N)\n"
    "    x = tl.load(a + i).to(tl.float16)\n"
    "    y = tl.load(b + i).to(tl.float16)\n"
    "    product = tl.dot(x, y)\n"
    "    total = tl.zeros((N, N), tl.float32)\n"
    "    for trip in range(trips):\n"
    "        total = tl.dot((product + trip).to(tl.float16), y, total)\n"
    "    tl.store(out + i, total.to(tl.int32))\n"
    "@triton.jit\n"
    "def sign_of_abs(a, b, c, halves, out, trips, N: tl.constexpr):\n"
    "    i = tl.arange(0, 2 * N)\n"
    "    tl.store(out + i, tl.where(tl.abs(tl.load(a + i) << 30) < 0, 1, 0))\n"
    "@triton.jit\n"
    "def half_atomic(a, b, c, halves, out, trips, N: tl.constexpr):\n"
    "    i = tl.arange(0, N)\n"
    "    pairs = out.to(tl.pointer_type(tl.bfloat16))\n"
    "    tl.atomic_add(pairs + 2 * i + 1, tl.load(a + i).to(tl.bfloat16), i < trips)\n"
    "@triton.jit\n"
    "def spilled_bound(a, b, c, halves, out, trips, N: tl.constexpr):\n"
    "    i = tl.arange(0, 2 * N)[:, None]\n"
    "    cells = i * 16 + tl.arange(0, 16)[None, :]\n"
    "    first = tl.program_id(0) * 128\n"
    "    x, row = tl.load(a + cells), tl.load(b + i)\n"
    "    y = row\n"
    "    for trip in range(first + 1, trips):\n"
    "        x = x * 3 + (first + row)\n"
    "        y = (y * 5 + trip) ^ (first + row + 8)\n"
    "    tl.store(out + cells, x)\n"
    "    tl.store(out + 2048 + i, y)\n"
    "@triton.jit\n"
    "def spilled_scans(a, b, c, halves, out, trips, N: tl.constexpr):\n"
    "    cells = tl.arange(0, 2 * N)[:, None] * 4 + tl.arange(0, 4)[None, :]\n"
    "    p, q, r, s, t = [tl.load(a + 512 * k + cells) for k in (0, 1, 2, 3, 4)]\n"
    "    for _ in range(trips):\n"
    "        p = tl.cumsum(p, 1, reverse=True) ^ q\n"
    "        q = tl.cumsum(q, 1, reverse=True) ^ r\n"
    "        r = tl.cumsum(r, 1) + s\n"
    "        s = s + t\n"
    "        t = tl.cumsum(t, 1)\n"
    "        for k in tl.static_range(5):\n"
    "            tl.store(out + 512 * k + cells, (p, q, r, s, t)[k])\n";

typedef struct {
    int32_t a[COUNT], b[COUNT], c[COUNT], out[COUNT];
    uint16_t halves[3][COUNT]; /* a, b and c again, for wgmma to read straight from shared memory. */
} Arrays;

static void multiply(const int32_t *a, const int32_t *b, int32_t *total) {
    for (int row = 0; row < SIDE; row++)
        for (int k = 0; k < SIDE; k++)
            for (int column = 0; column < SIDE; column++)
                total[row * SIDE + column] += a[row * SIDE + k] * b[k * SIDE + column];
}

static void expect_chained_dots(Arrays *arrays) {
    int32_t product[COUNT] = {0};
    multiply(arrays->a, arrays->b, product);
    multiply(product, arrays->c, arrays->out);
}

static void expect_clamped_abs(Arrays *arrays) {
    for (int i = 0; i < THREADS; i++)
        arrays->out[i] = larger(smaller(abs(arrays->a[i]), arrays->b[i]), 0);
}

static void expect_negated_max(Arrays *arrays) {
    for (int i = 0; i < THREADS; i++)
        arrays->out[i] = larger(larger(arrays->a[i], -arrays->b[i]), arrays->c[i]);
}

static void expect_dots_in_flight(Arrays *arrays) {
    int32_t product[COUNT] = {0};
    multiply(arrays->a, arrays->b, product);
    for (int trip = 0; trip < TRIPS; trip++) {
        multiply(product, arrays->b, arrays->out);
        for (int i = 0; i < COUNT; i++)
            product[i]++;
    }
}

static void expect_sign_of_abs(Arrays *arrays) {
    for (int i = 0; i < THREADS; i++)
        arrays->out[i] = arrays->a[i] == -2;
}

/* A bf16 in the upper half of a word of zeros is the fp32 of the same value. */
static void expect_half_atomic(Arrays *arrays) {
    for (int i = 0; i < TRIPS; i++)
        memcpy(&arrays->out[i], &(float){(float)arrays->a[i]}, sizeof(float));
}

static void expect_spilled_bound(Arrays *arrays) {
    enum { WIDTH = 16, CELLS = THREADS * WIDTH };
    int32_t *x = arrays->out;
    int32_t *y = arrays->out + CELLS;
    memcpy(x, arrays->a, CELLS * sizeof *x);
    memcpy(y, arrays->b, THREADS * sizeof *y);
    for (int trip = 1; trip < TRIPS; trip++) {
        for (int i = 0; i < CELLS; i++)
            x[i] = x[i] * 3 + arrays->b[i / WIDTH];
        for (int i = 0; i < THREADS; i++)
            y[i] = (y[i] * 5 + trip) ^ (arrays->b[i] + 8);
    }
}

enum { SCANNED_WIDTH = 4, SCANNED_CELLS = THREADS * SCANNED_WIDTH, SCANNED_TILES = 5 };

static void sum_forward(int32_t *row) {
    for (int i = 1; i < SCANNED_WIDTH; i++)
        row[i] += row[i - 1];
}

static void sum_backward(int32_t *row) {
    for (int i = SCANNED_WIDTH - 1; i > 0; i--)
        row[i - 1] += row[i];
}

static void scan_rows(int32_t *p) {
    int32_t *q = p + SCANNED_CELLS;
    int32_t *r = q + SCANNED_CELLS;
    int32_t *s = r + SCANNED_CELLS;
    int32_t *t = s + SCANNED_CELLS;
    sum_backward(p);
    for (int i = 0; i < SCANNED_WIDTH; i++)
        p[i] ^= q[i];
    sum_backward(q);
    for (int i = 0; i < SCANNED_WIDTH; i++)
        q[i] ^= r[i];
    sum_forward(r);
    for (int i = 0; i < SCANNED_WIDTH; i++) {
        r[i] += s[i];
        s[i] += t[i];
    }
    sum_forward(t);
}

static void expect_spilled_scans(Arrays *arrays) {
    memcpy(arrays->out, arrays->a, sizeof(int32_t[SCANNED_TILES][SCANNED_CELLS]));
    for (int trip = 0; trip < TRIPS; trip++)
        for (int first = 0; first < SCANNED_CELLS; first += SCANNED_WIDTH)
            scan_rows(arrays->out + first);
}

typedef struct {
    const char *kernel;
    void (*expect)(Arrays *arrays);
    int max_registers;
} Canary;

static const Canary canaries[BUG_COUNT] = {
    [BUG_STALE_DESCRIPTOR] = {"chained_dots", expect_chained_dots},
    [BUG_DROPPED_ABS] = {"clamped_abs", expect_clamped_abs},
    [BUG_DROPPED_NEGATION] = {"negated_max", expect_negated_max},
    [BUG_REUSED_OPERAND] = {"dots_in_flight", expect_dots_in_flight},
    [BUG_POSITIVE_ABS] = {"sign_of_abs", expect_sign_of_abs},
    [BUG_HALF_ATOMIC] = {"half_atomic", expect_half_atomic},
    [BUG_STALE_RECOMPUTATION] = {"spilled_bound", expect_spilled_bound, .max_registers = 24},
    [BUG_UNRESTORED_ELEMENT] = {"spilled_scans", expect_spilled_scans, .max_registers = 24},
};

/* From -2 to 1, so that every product of tiles is exact in fp16. */
static void fill(Arrays *arrays) {
    uint32_t state = 1;
    for (int i = 0; i < COUNT; i++) {
        state = state * 1664525 + 1013904223;
        arrays->a[i] = (int32_t)(state >> 30) - 2;
        arrays->b[i] = (int32_t)(state >> 28 & 3) - 2;
        arrays->c[i] = (int32_t)(state >> 26 & 3) - 2;
        arrays->out[i] = 0;
        const int32_t numbers[] = {arrays->a[i], arrays->b[i], arrays->c[i]};
        for (int j = 0; j < COUNT_OF(numbers); j++)
            arrays->halves[j][i] = (uint16_t)encode_float(F16, numbers[j]);
    }
}

static eft_status launch_canary(Kernel *kernel, Arrays *there, Arrays *arrays) {
    const uint32_t grid[] = {1, 1, 1};
    const eft_value arguments[] = {{.pointer = there->a},      {.pointer = there->b},   {.pointer = there->c},
                                   {.pointer = there->halves}, {.pointer = there->out}, {.integer = TRIPS}};
    TRY(eft_copy_to_device(kernel->device, there, arrays, sizeof *arrays));
    TRY(eft_launch(kernel, NULL, grid, arguments, COUNT_OF(arguments)));
    return eft_copy_to_host(kernel->device, arrays->out, there->out, sizeof arrays->out);
}

static eft_status lower_canary(Device *gpu, const Canary *canary, bool uses_workarounds, Kernel **kernel) {
    SourceText text = {
        .file = {.path = "canaries.py", .text = source, .first_line = 1},
        .kernel = canary->kernel,
        .signature = "*i32:16,*i32:16,*i32:16,*fp16:16,*i32:16,i32,64",
    };
    CompileRequest request = {
        .read_source = read_source_text,
        .context = &text,
        .options = DEFAULT_OPTIONS,
        .environment = read_target_environment(),
    };
    request.options.aliasing = ALIASING_NEVER;
    request.options.max_registers = canary->max_registers;
    TRY(gpu->backend->choose_target(gpu, &request.environment, &request.target));
    if (!uses_workarounds)
        request.target.workarounds = 0;
    return create_kernel_for(gpu, &request, kernel);
}

typedef enum { CANARY_RIGHT, CANARY_WRONG, CANARY_NOT_RUN } Outcome;

static Outcome run_canary(Compiler *compiler, Device *gpu, const Canary *canary, bool uses_workarounds) {
    Arrays *actual = NEW(compiler, Arrays);
    Arrays *expected = NEW(compiler, Arrays);
    fill(actual);
    fill(expected);
    canary->expect(expected);

    Kernel *kernel = NULL;
    void *memory = NULL;
    eft_status status = lower_canary(gpu, canary, uses_workarounds, &kernel);
    if (status == EFT_OK)
        status = eft_allocate(gpu, sizeof *actual, &memory);
    if (status == EFT_OK)
        status = launch_canary(kernel, memory, actual);
    eft_free(gpu, memory);
    eft_kernel_free(kernel);
    if (status != EFT_OK)
        return CANARY_NOT_RUN;
    return memcmp(actual->out, expected->out, sizeof actual->out) ? CANARY_WRONG : CANARY_RIGHT;
}

const char *test_assembler(Compiler *compiler, eft_device *gpu, AssemblerBug bug, bool *has_bug) {
    const BugInfo *info = &assembler_bugs[bug];
    Outcome outcome = run_canary(compiler, gpu, &canaries[bug], true);
    if (outcome == CANARY_NOT_RUN)
        return format(compiler, "%s", eft_last_error());
    if (outcome == CANARY_WRONG)
        return format(compiler,
                      "the assembler has a bug that eft does not work around here: %s\n"
                      "hint: do not trust this device's results; try another driver, and report this to eft",
                      info->effect);
    *has_bug = run_canary(compiler, gpu, &canaries[bug], false) == CANARY_WRONG;
    return NULL;
}
