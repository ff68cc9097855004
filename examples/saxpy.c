/* A kernel from a string: tunes y += a * x, runs it, and checks the result.
 *
 *     saxpy [DEVICE]        cpu, cuda or cuda:N; the best device by default
 */
#include <eft.h>

#include <stdio.h>
#include <stdlib.h>

enum { COUNT = 500000 };

static const char source[] =
    "import triton\n"
    "import triton.language as tl\n"
    "\n"
    "@triton.jit\n"
    "def saxpy(x, y, a, count, BLOCK: tl.constexpr):\n"
    "    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)\n"
    "    inside = i < count\n"
    "    tl.store(y + i, a * tl.load(x + i, inside) + tl.load(y + i, inside), inside)\n";

static const eft_config configs[] = {
    {"*fp32:16,*fp32:16,fp32,i32:16,1024", "num_warps=4", {(COUNT + 1023) / 1024, 1, 1}},
    {"*fp32:16,*fp32:16,fp32,i32:16,4096", "num_warps=8", {(COUNT + 4095) / 4096, 1, 1}},
};

static void check(eft_status status) {
    if (status != EFT_OK) {
        (void)fprintf(stderr, "%s\n", eft_last_error());
        exit(EXIT_FAILURE);
    }
}

int main(int argc, char **argv) {
    eft_device *device;
    check(eft_device_get(argc > 1 ? argv[1] : NULL, &device));

    static float numbers[COUNT];
    for (int i = 0; i < COUNT; i++)
        numbers[i] = (float)i;
    void *x, *y;
    check(eft_allocate(device, sizeof numbers, &x));
    check(eft_allocate(device, sizeof numbers, &y));
    check(eft_copy_to_device(device, x, numbers, sizeof numbers));
    check(eft_copy_to_device(device, y, numbers, sizeof numbers));

    const eft_value arguments[] = {{.pointer = x}, {.pointer = y}, {.real = 2}, {.integer = COUNT}};
    const eft_tuning tuning = {
        .source = source,
        .name = "saxpy",
        .configs = configs,
        .config_count = 2,
        .arguments = arguments,
        .argument_count = 4,
        .restored = &(eft_span){y, sizeof numbers}, /* Or each trial would add to it. */
        .restored_count = 1,
    };
    int winner;
    eft_kernel *kernel;
    check(eft_tune(device, &tuning, &winner, &kernel));
    check(eft_launch(kernel, NULL, configs[winner].grid, arguments, 4));
    check(eft_copy_to_host(device, numbers, y, sizeof numbers));

    int wrong = 0;
    for (int i = 0; i < COUNT; i++)
        wrong += numbers[i] != (float)(3 * i);
    printf("saxpy on %s, with config %d: %s\n", eft_device_name(device), winner, wrong ? "WRONG" : "ok");
    eft_kernel_free(kernel);
    eft_free(device, x);
    eft_free(device, y);
    return wrong ? EXIT_FAILURE : EXIT_SUCCESS;
}
