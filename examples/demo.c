/* Runs the kernels of kernels.py and the two built-in scans, and checks them against double precision.
 *
 *     eft_demo [DEVICE]        cpu, cuda or cuda:N; the best device by default
 */
#include <eft.h>

#include <math.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum { MAX_INPUTS = 3, MAX_ARGUMENTS = 8 };
enum { COUNT = 1 << 22, ROWS = 2048, COLUMNS = 1000, SIZE = 500, HEADS = 8, LENGTH = 512, WIDTH = 64 };

/* A kernel takes its inputs, then an fp32 output of the same size as each, then `numbers`. A scan is built
 * in, and has no name. */
typedef struct {
    const char *title, *name, *signature;
    uint32_t grid[3];
    int input_count, number_count;
    bool has_half_inputs;
    size_t elements;
    eft_value numbers[2];
    void (*reference)(float *const *inputs, double *out);
    double tolerance;
    double work; /* Of one launch, in bytes or operations. */
    const char *unit;
} Demo;

static void add(float *const *inputs, double *out) {
    for (int i = 0; i < COUNT; i++)
        out[i] = (double)inputs[0][i] + inputs[1][i];
}

static void normalize(double *row, int length) {
    double sum = 0;
    for (int i = 0; i < length; i++) {
        row[i] = exp(row[i]);
        sum += row[i];
    }
    for (int i = 0; i < length; i++)
        row[i] /= sum;
}

static void softmax(float *const *inputs, double *out) {
    for (int i = 0; i < ROWS * COLUMNS; i++)
        out[i] = inputs[0][i];
    for (int row = 0; row < ROWS; row++)
        normalize(out + row * COLUMNS, COLUMNS);
}

static void matmul(float *const *inputs, double *out) {
    for (int i = 0; i < SIZE; i++)
        for (int k = 0; k < SIZE; k++)
            for (int j = 0; j < SIZE; j++)
                out[i * SIZE + j] += (double)inputs[0][i * SIZE + k] * inputs[1][k * SIZE + j];
}

static void attention(float *const *inputs, double *out) {
    for (int query = 0; query < HEADS * LENGTH; query++) {
        int head = query / LENGTH * LENGTH * WIDTH;
        double weights[LENGTH] = {0};
        for (int key = 0; key < LENGTH; key++)
            for (int i = 0; i < WIDTH; i++)
                weights[key] += 0.125 * inputs[0][query * WIDTH + i] * inputs[1][head + key * WIDTH + i];
        normalize(weights, LENGTH);
        for (int key = 0; key < LENGTH; key++)
            for (int i = 0; i < WIDTH; i++)
                out[query * WIDTH + i] += weights[key] * inputs[2][head + key * WIDTH + i];
    }
}

enum { X, DT, A, B, C, SCAN_INPUTS };

/* Adds one direction of the recurrence to `out`, a token at a time. */
static void recur(float *const *inputs, double *out, int first, int stride) {
    for (int head = 0; head < HEADS; head++) {
        double state[WIDTH][WIDTH] = {{0}};
        for (int token = first; token >= 0 && token < LENGTH; token += stride) {
            int row = token * HEADS + head;
            double dt = log1p(exp((double)inputs[DT][row]));
            double decay = exp(dt * inputs[A][head]);
            for (int i = 0; i < WIDTH; i++)
                for (int j = 0; j < WIDTH; j++) {
                    state[i][j] =
                        decay * state[i][j] + dt * inputs[X][row * WIDTH + i] * inputs[B][token * WIDTH + j];
                    out[row * WIDTH + i] += state[i][j] * inputs[C][token * WIDTH + j];
                }
        }
    }
}

static void mamba(float *const *inputs, double *out) {
    recur(inputs, out, 0, 1);
}

static void bimamba(float *const *inputs, double *out) {
    recur(inputs, out, 0, 1);
    recur(inputs, out, LENGTH - 1, -1);
}

/* clang-format off */
static const Demo demos[] = {
    {.title = "add, 4M", .name = "add", .signature = "*fp32:16,*fp32:16,*fp32:16,i32:16,1024",
     .grid = {COUNT / 1024, 1, 1}, .elements = COUNT, .input_count = 2,
     .number_count = 1, .numbers = {{.integer = COUNT}},
     .reference = add, .tolerance = 1e-7, .work = 12.0 * COUNT, .unit = "GB/s"},
    {.title = "softmax, 2048 x 1000", .name = "softmax", .signature = "*fp32:16,*fp32:16,i32:8,1024",
     .grid = {ROWS, 1, 1}, .elements = ROWS * COLUMNS, .input_count = 1,
     .number_count = 1, .numbers = {{.integer = COLUMNS}},
     .reference = softmax, .tolerance = 1e-5, .work = 8.0 * ROWS * COLUMNS, .unit = "GB/s"},
    {.title = "matmul, 500 x 500", .name = "matmul", .signature = "*fp16:16,*fp16:16,*fp32:16,i32:4,64,32",
     .grid = {(SIZE + 63) / 64, (SIZE + 63) / 64, 1}, .elements = SIZE * SIZE, .input_count = 2,
     .has_half_inputs = true, .number_count = 1, .numbers = {{.integer = SIZE}},
     .reference = matmul, .tolerance = 1e-5, .work = 2.0 * SIZE * SIZE * SIZE, .unit = "GFLOP/s"},
    {.title = "attention, 8 x 512 x 64", .name = "attention", .signature = "*fp16:16,*fp16:16,*fp16:16,*fp32:16,i32:16,fp32,64,64",
     .grid = {LENGTH / 64, HEADS, 1}, .elements = HEADS * LENGTH * WIDTH, .input_count = 3,
     .has_half_inputs = true, .number_count = 2, .numbers = {{.integer = LENGTH}, {.real = 0.125}},
     .reference = attention, .tolerance = 1e-3, .work = 4.0 * HEADS * LENGTH * LENGTH * WIDTH,
     .unit = "GFLOP/s"},
    {.title = "Mamba2, 8 x 512 x 64", .elements = HEADS * LENGTH * WIDTH,
     .reference = mamba, .tolerance = 3e-3, .work = 4.0 * HEADS * LENGTH * WIDTH * WIDTH, .unit = "GFLOP/s"},
    {.title = "Bi-Mamba2, 8 x 512 x 64", .elements = HEADS * LENGTH * WIDTH,
     .reference = bimamba, .tolerance = 3e-3, .work = 8.0 * HEADS * LENGTH * WIDTH * WIDTH, .unit = "GFLOP/s"},
};
/* clang-format on */

static void require(bool condition, const char *message) {
    if (!condition) {
        (void)fprintf(stderr, "eft_demo: %s\n", message);
        exit(EXIT_FAILURE);
    }
}

static void check(eft_status status) {
    require(status == EFT_OK, eft_last_error());
}

static void *zeros(size_t count, size_t size) {
    void *memory = calloc(count, size);
    require(memory, "out of memory");
    return memory;
}

static double now_in_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

/* Multiples of 1/512 between -2 and 2, which fp16 holds exactly as normal numbers. */
static float *random_numbers(size_t count) {
    static uint32_t state = 1;
    float *numbers = zeros(count, sizeof *numbers);
    for (size_t i = 0; i < count; i++) {
        state = state * 1664525 + 1013904223;
        numbers[i] = (float)((int)(state >> 21) - 1024) / 512;
    }
    return numbers;
}

static uint16_t exact_half(float number) {
    uint32_t bits;
    memcpy(&bits, &number, sizeof bits);
    uint32_t sign = bits >> 31 << 15;
    uint32_t magnitude = bits << 1 >> 14;
    return (uint16_t)(magnitude ? sign | (magnitude - ((127 - 15) << 10)) : sign);
}

static void *upload(eft_device *device, const float *numbers, size_t count, bool as_half) {
    uint16_t *halves = as_half ? zeros(count, sizeof *halves) : NULL;
    for (size_t i = 0; halves && i < count; i++)
        halves[i] = exact_half(numbers[i]);
    size_t bytes = count * (as_half ? sizeof *halves : sizeof *numbers);
    void *memory;
    check(eft_allocate(device, bytes, &memory));
    check(eft_copy_to_device(device, memory, as_half ? (const void *)halves : numbers, bytes));
    free(halves);
    return memory;
}

/* Relative, in the L2 norm. */
static double measure_error(const Demo *demo, eft_device *device, float *const *inputs, const void *output) {
    float *actual = zeros(demo->elements, sizeof *actual);
    double *expected = zeros(demo->elements, sizeof *expected);
    double error = 0;
    double norm = 0;
    check(eft_copy_to_host(device, actual, output, demo->elements * sizeof *actual));
    demo->reference(inputs, expected);
    for (size_t i = 0; i < demo->elements; i++) {
        error += (actual[i] - expected[i]) * (actual[i] - expected[i]);
        norm += expected[i] * expected[i];
    }
    free(actual);
    free(expected);
    return sqrt(error / norm);
}

static bool report(const Demo *demo, double compile_milliseconds, double milliseconds, double error) {
    bool is_right = error <= demo->tolerance;
    printf("%-24s %7.1f ms %9.3f ms %9.1f %-7s %8.1e  %s\n", demo->title, compile_milliseconds, milliseconds,
           demo->work / milliseconds / 1e6, demo->unit, error, is_right ? "ok" : "WRONG");
    return is_right;
}

static bool run_demo(const Demo *demo, eft_device *device, const char *source) {
    float *inputs[MAX_INPUTS];
    void *arrays[MAX_INPUTS + 1];
    eft_value arguments[MAX_ARGUMENTS];
    int count = 0;
    for (; count < demo->input_count; count++) {
        inputs[count] = random_numbers(demo->elements);
        arrays[count] = upload(device, inputs[count], demo->elements, demo->has_half_inputs);
        arguments[count].pointer = arrays[count];
    }
    check(eft_allocate(device, demo->elements * sizeof(float), &arrays[count]));
    const void *output = arrays[count];
    arguments[count].pointer = arrays[count];
    memcpy(&arguments[++count], demo->numbers, sizeof demo->numbers);
    count += demo->number_count;

    eft_kernel *kernel;
    double start = now_in_milliseconds();
    double milliseconds;
    check(eft_compile(device, DEMO_KERNELS, source, demo->name, demo->signature, NULL, &kernel));
    double compile_milliseconds = now_in_milliseconds() - start;
    check(eft_time(kernel, NULL, demo->grid, arguments, count, 1, &milliseconds));
    double error = measure_error(demo, device, inputs, output);
    int repeats = (int)fmin(25, 300 / milliseconds); /* The first launch was cold, but gives the scale. */
    if (repeats > 1)
        check(eft_time(kernel, NULL, demo->grid, arguments, count, repeats, &milliseconds));

    eft_kernel_free(kernel);
    for (int i = 0; i <= demo->input_count; i++)
        eft_free(device, arrays[i]);
    for (int i = 0; i < demo->input_count; i++)
        free(inputs[i]);
    return report(demo, compile_milliseconds, milliseconds, error);
}

/* The mean wall time of as many calls as take about a tenth of a second. */
static double time_scan(eft_call *call, const eft_chunk_scan_arguments *arguments) {
    double start = now_in_milliseconds();
    int count = 0;
    for (; count < 25 && now_in_milliseconds() < start + 100; count++)
        check(eft_chunk_scan(call, arguments));
    check(eft_synchronize(call->device));
    return (now_in_milliseconds() - start) / count;
}

static bool run_scan(const Demo *demo, eft_device *device) {
    eft_chunk_scan_arguments arguments = {.inputs.dt_softplus = 1,
                                          .inputs.is_bidirectional = demo->reference == bimamba};
    eft_scan_inputs *in = &arguments.inputs;
    in->x = eft_dense(NULL, EFT_FLOAT16, 4, (int64_t[]){1, LENGTH, HEADS, WIDTH});
    in->B = eft_dense(NULL, EFT_FLOAT16, 4, (int64_t[]){1, LENGTH, 1, WIDTH});
    in->C = in->B;
    in->dt = eft_dense(NULL, EFT_FLOAT32, 3, in->x.shape);
    in->A = eft_dense(NULL, EFT_FLOAT32, 1, (int64_t[]){HEADS});
    eft_tensor *tensors[SCAN_INPUTS] = {
        [X] = &in->x, [DT] = &in->dt, [A] = &in->A, [B] = &in->B, [C] = &in->C};
    float *inputs[SCAN_INPUTS];
    for (int i = 0; i < SCAN_INPUTS; i++) {
        size_t count = (size_t)(tensors[i]->shape[0] * tensors[i]->strides[0]);
        inputs[i] = random_numbers(count);
        for (size_t head = 0; i == A && head < count; head++)
            inputs[A][head] = -fabsf(inputs[A][head]) / 16; /* Slow decays, so that states reach far. */
        tensors[i]->data = upload(device, inputs[i], count, tensors[i]->dtype == EFT_FLOAT16);
    }
    arguments.y = eft_dense(NULL, EFT_FLOAT32, 4, in->x.shape);
    check(eft_allocate(device, demo->elements * sizeof(float), &arguments.y.data));

    eft_call call = {.device = device, .is_rehearsal = 1};
    double start = now_in_milliseconds();
    check(eft_chunk_scan(&call, &arguments));
    double compile_milliseconds = now_in_milliseconds() - start;
    call = (eft_call){.device = device, .workspace_bytes = call.workspace_needed};
    check(eft_allocate(device, call.workspace_bytes, &call.workspace));
    check(eft_chunk_scan(&call, &arguments));
    double error = measure_error(demo, device, inputs, arguments.y.data);
    double milliseconds = time_scan(&call, &arguments);

    eft_free(device, call.workspace);
    eft_free(device, arguments.y.data);
    for (int i = 0; i < SCAN_INPUTS; i++) {
        eft_free(device, tensors[i]->data);
        free(inputs[i]);
    }
    return report(demo, compile_milliseconds, milliseconds, error);
}

int main(int argc, char **argv) {
    static char source[1 << 16];
    require(argc <= 2, "usage: eft_demo [cpu | cuda | cuda:N]");
    FILE *file = fopen(DEMO_KERNELS, "r");
    require(file && fread(source, 1, sizeof source - 1, file) && !fclose(file), "cannot read " DEMO_KERNELS);

    eft_device *device;
    check(eft_device_get(argv[1], &device));
    printf("eft %s on %s\n\n%-24s %10s %12s %17s %8s\n", eft_version(), eft_device_name(device), "kernel",
           "compile", "run", "speed", "error");
    bool is_right = true;
    for (size_t i = 0; i < sizeof demos / sizeof demos[0]; i++)
        is_right &= demos[i].name ? run_demo(&demos[i], device, source) : run_scan(&demos[i], device);
    return is_right ? EXIT_SUCCESS : EXIT_FAILURE;
}
