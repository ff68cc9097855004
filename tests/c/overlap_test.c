/* Operators whose tensors share memory. */
#include "check.h"

#include "eft.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static eft_tensor view(float *data, int64_t rows, int64_t columns, int64_t row_stride) {
    return (eft_tensor){
        .data = data, .dtype = EFT_FLOAT32, .rank = 2, .shape = {rows, columns}, .strides = {row_stride, 1}};
}

static eft_call call_on_cpu(void) {
    eft_call call = {0};
    eft_device_get("cpu", &call.device);
    return call;
}

TEST(a_product_cannot_be_written_over_its_factor) {
    float a[] = {1, 2, 3, 4}, b[] = {5, 6, 7, 8};
    eft_call call = call_on_cpu();
    eft_matmul_arguments product = {.a = view(a, 2, 2, 2), .b = view(b, 2, 2, 2), .c = view(b, 2, 2, 2)};
    CHECK_EQ(eft_matmul(&call, &product), EFT_ERROR_ARGUMENT);
    CHECK(strstr(eft_last_error(), "c is written to, so it cannot share memory with b"));
    CHECK(b[0] == 5 && b[3] == 8);
}

TEST(slices_of_one_tensor_may_interleave) {
    float all[] = {1, 2, 5, 6, 0, 0, 3, 4, 7, 8, 0, 0};
    eft_call call = call_on_cpu();
    eft_matmul_arguments product = {
        .a = view(all, 2, 2, 6), .b = view(all + 2, 2, 2, 6), .c = view(all + 4, 2, 2, 6)};
    CHECK_EQ(eft_matmul(&call, &product), EFT_OK);
    CHECK(all[4] == 19 && all[5] == 22 && all[10] == 43 && all[11] == 50);
}

TEST(a_softmax_runs_in_place_but_not_shifted) {
    for (int shift = -7; shift <= 7; shift++) {
        float all[32] = {[9] = logf(3)}, *x = all + 8;
        eft_call call = call_on_cpu();
        eft_softmax_arguments softmax = {.x = view(x, 2, 2, 5), .y = view(x + shift, 2, 2, 5)};
        bool shares_elements = abs(shift) == 1 || (abs(shift) >= 4 && abs(shift) <= 6);
        CHECK_EQ(eft_softmax(&call, &softmax), shares_elements ? EFT_ERROR_ARGUMENT : EFT_OK);
        CHECK(shares_elements || (fabsf(x[shift + 1] - 0.75f) < 1e-6f && x[shift + 5] == 0.5f));
    }
}
