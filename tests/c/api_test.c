/* The public API, on the CPU. */
#include "check.h"

#include "base/digest.h"
#include "eft.h"

static const char source[] = "import triton\n"
                             "import triton.language as tl\n"
                             "@triton.jit\n"
                             "def scale(x, factor, shift, N: tl.constexpr):\n"
                             "    tl.static_assert(N < 8)\n"
                             "    offsets = tl.program_id(0) * N + tl.arange(0, N)\n"
                             "    tl.store(x + offsets, tl.load(x + offsets) * factor + shift)\n";

static eft_status compile(const char *signature, const char *options, eft_kernel **kernel) {
    eft_device *device;
    eft_device_get("cpu", &device);
    return eft_compile(device, "scale.py", source, "scale", signature, options, kernel);
}

TEST(a_kernel_compiled_from_text_narrows_its_arguments_and_runs) {
    _Alignas(16) float x[] = {1, 2, 3, 4, 5};
    eft_kernel *kernel;
    CHECK_EQ(compile("*fp32:16,fp16,i8,2", "num_warps=2, wide_addresses=1", &kernel), EFT_OK);
    const uint32_t grid[] = {2, 1, 1};
    eft_status statuses[] = {
        eft_launch(kernel, NULL, grid, (eft_value[]){{x}, {.real = 0.5}, {.integer = -3}}, 3),
        eft_launch(kernel, NULL, grid, (eft_value[]){{x}, {.real = 0.5}}, 2),
        eft_launch(kernel, NULL, grid, (eft_value[]){{x}, {.real = 0.5}, {.integer = 128}}, 3),
        eft_launch(kernel, NULL, grid, (eft_value[]){{x + 1}, {.real = 0.5}, {.integer = 0}}, 3),
    };
    eft_kernel_free(kernel);
    for (int i = 0; i < COUNT_OF(statuses); i++)
        CHECK_EQ(statuses[i], i ? EFT_ERROR_ARGUMENT : EFT_OK);
    CHECK(x[0] == -2.5 && x[3] == -1 && x[4] == 5);
}

TEST(a_failed_compile_gives_its_kind_and_its_place) {
    eft_kernel *kernel;
    CHECK_EQ(compile("*fp32,fp32,i32,8", NULL, &kernel), EFT_ERROR_STATIC_ASSERT);
    CHECK(!kernel && strstr(eft_last_error(), "scale.py:5: error:"));
    CHECK_EQ(compile("*fp32,fp32", NULL, &kernel), EFT_ERROR_COMPILE);
    CHECK(strstr(eft_last_error(), "shift"));
    CHECK_EQ(compile("*fp32,fp32,i32,2", "num_warps=", &kernel), EFT_ERROR_ARGUMENT);
    CHECK_EQ(compile("*fp32,fp32,i32,2", "warps=4", &kernel), EFT_ERROR_ARGUMENT);
    eft_device *device;
    CHECK_EQ(eft_device_get("cuda:x", &device), EFT_ERROR_ARGUMENT);
}

static Digest digest_of(const char *text) {
    Hasher hasher = start_digest();
    add_to_digest(&hasher, text, strlen(text));
    return finish_digest(&hasher);
}

TEST(the_digest_is_sha256) {
    Digest one_block = digest_of("abc");
    Digest two_blocks = digest_of("abcdbcdecdefdefgefghfghighijhijkijkljklmklmnlmnomnopnopq");
    CHECK_TEXT(one_block.text, "ba7816bf8f01cfea414140de5dae2223b00361a396177a9cb410ff61f20015ad");
    CHECK_TEXT(two_blocks.text, "248d6a61d20638b8e5c026930c3e6039a33ce45964ff2167f6ecedd419db06c1");
}
