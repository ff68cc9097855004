/* Between them these kernels use masks, shuffles, shared memory, tensor cores, atomics and the 16-bit floats.
 */
#include "doctor/machine.h"

#include <math.h>

enum { SIDE = 64, COUNT = SIDE * SIDE, TAIL = 5, BYTES = COUNT * sizeof(float) };

static const char source[] = "import triton\n"
                             "import triton.language as tl\n"
                             "@triton.jit\n"
                             "def add(a, b, out, N: tl.constexpr):\n"
                             "    i = tl.program_id(0) * N + tl.arange(0, N)\n"
                             "    tl.store(out + i, tl.load(a + i) + tl.load(b + i, i < N * N - 5, 0.0))\n"
                             "@triton.jit\n"
                             "def softmax(a, b, out, N: tl.constexpr):\n"
                             "    i = tl.program_id(0) * N + tl.arange(0, N)\n"
                             "    x = tl.load(a + i)\n"
                             "    e = tl.exp(x - tl.max(x))\n"
                             "    tl.store(out + i, e / tl.sum(e))\n"
                             "@triton.jit\n"
                             "def atomic(a, b, out, N: tl.constexpr):\n"
                             "    i = tl.arange(0, N)\n"
                             "    tl.atomic_add(out + i, tl.load(a + tl.program_id(0) * N + i))\n"
                             "@triton.jit\n"
                             "def dot(a, b, out, N: tl.constexpr, T: tl.constexpr):\n"
                             "    i, k = tl.arange(0, N), tl.arange(0, 16)\n"
                             "    total = tl.zeros((N, N), tl.float32)\n"
                             "    for start in range(0, N, 16):\n"
                             "        x = tl.load(a + i[:, None] * N + start + k[None, :])\n"
                             "        y = tl.load(b + (start + k[:, None]) * N + i[None, :])\n"
                             "        total += tl.dot(x.to(T), y.to(T))\n"
                             "    tl.store(out + i[:, None] * N + i[None, :], total)\n";

typedef struct {
    float a[COUNT], b[COUNT], out[COUNT];
} Arrays;

static double expect_sum(const Arrays *arrays, int row, int column) {
    int i = row * SIDE + column;
    return arrays->a[i] + (i < COUNT - TAIL ? arrays->b[i] : 0);
}

static double expect_softmax(const Arrays *arrays, int row, int column) {
    double total = 0;
    for (int k = 0; k < SIDE; k++)
        total += exp((double)arrays->a[row * SIDE + k] - arrays->a[row * SIDE + column]);
    return 1 / total;
}

static double expect_column_sum(const Arrays *arrays, int row, int column) {
    double total = 0;
    for (int k = 0; k < SIDE && !row; k++)
        total += arrays->a[k * SIDE + column];
    return total;
}

static double expect_product(const Arrays *arrays, int row, int column) {
    double total = 0;
    for (int k = 0; k < SIDE; k++)
        total += arrays->a[row * SIDE + k] * arrays->b[k * SIDE + column];
    return total;
}

typedef struct {
    const char *title, *kernel, *constants;
    uint32_t programs;
    double (*expect)(const Arrays *arrays, int row, int column);
} Trial;

static const Trial trials[] = {
    {.title = "vector add", .kernel = "add", .constants = "", .programs = SIDE, .expect = expect_sum},
    {.title = "softmax", .kernel = "softmax", .constants = "", .programs = SIDE, .expect = expect_softmax},
    {.title = "atomic add",
     .kernel = "atomic",
     .constants = "",
     .programs = SIDE,
     .expect = expect_column_sum},
    {.title = "fp16 matmul", .kernel = "dot", .constants = ",fp16", .programs = 1, .expect = expect_product},
    {.title = "bf16 matmul", .kernel = "dot", .constants = ",bf16", .programs = 1, .expect = expect_product},
};

/* Small integers, whose products and sums are exact in every format here. */
static void fill(Arrays *arrays) {
    uint32_t state = 1;
    for (int i = 0; i < COUNT; i++) {
        state = state * 1664525 + 1013904223;
        arrays->a[i] = (float)(state >> 29) - 3;
        arrays->b[i] = (float)(state >> 26 & 7) - 4;
        arrays->out[i] = 0;
    }
}

/* Returns NULL, or eft's error. */
static const char *run_trial(Compiler *compiler, eft_device *device, const Trial *trial, Arrays *arrays) {
    const char *signature = format(compiler, "*fp32:16,*fp32:16,*fp32:16,%d%s", SIDE, trial->constants);
    eft_kernel *kernel = NULL;
    void *memory = NULL;
    bool has_failed = eft_compile(device, "self_test.py", source, trial->kernel, signature, NULL, &kernel) ||
                      eft_allocate(device, sizeof *arrays, &memory);
    if (!has_failed) {
        Arrays *there = memory;
        has_failed =
            eft_copy_to_device(device, there, arrays, sizeof *arrays) ||
            eft_launch(kernel, NULL, (uint32_t[]){trial->programs, 1, 1},
                       (eft_value[]){{.pointer = there->a}, {.pointer = there->b}, {.pointer = there->out}},
                       3) ||
            eft_copy_to_host(device, arrays->out, there->out, BYTES);
    }
    const char *error = has_failed ? format(compiler, "%s", eft_last_error()) : NULL;
    eft_free(device, memory);
    eft_kernel_free(kernel);
    return error;
}

const char *test_device(Compiler *compiler, eft_device *device) {
    Arrays *arrays = NEW(compiler, Arrays);
    for (const Trial *trial = trials; trial < trials + COUNT_OF(trials); trial++) {
        fill(arrays);
        const char *error = run_trial(compiler, device, trial, arrays);
        if (error)
            return error;
        for (int i = 0; i < COUNT; i++) {
            double expected = trial->expect(arrays, i / SIDE, i % SIDE);
            if (!(fabs(arrays->out[i] - expected) <= 1e-5 * fabs(expected)))
                return format(
                    compiler,
                    "%s gave %g for element %d, and not %g\nhint: do not trust this device's results; try "
                    "another driver, and report this to eft",
                    trial->title, arrays->out[i], i, expected);
        }
    }
    return NULL;
}
