#include "check.h"
#include "ir/type.h"

#include <math.h>

TEST(floats_encode_as_ieee_754_says) {
    CHECK_EQ(encode_float(F16, 1.0), 0x3C00);
    CHECK_EQ(encode_float(F16, 65519.0), 0x7BFF);
    CHECK_EQ(encode_float(F16, 65520.0), 0x7C00);
    CHECK_EQ(encode_float(F16, -0x1p-24), 0x8001);
    CHECK_EQ(encode_float(F16, 0x1p-25), 0); /* A tie, which goes to even. */
    CHECK_EQ(encode_float(BF16, 1.007), 0x3F81);
    CHECK_EQ(encode_float(F32, 0.1), 0x3DCCCCCD);
    CHECK_EQ(encode_float(F64, 0.1), 0x3FB999999999999A);
    CHECK_EQ(encode_float(F8E4M3, 1e9), 0x7E);
    CHECK_EQ(encode_float(F8E5M2, -INFINITY), 0xFB);
}

TEST(every_finite_narrow_float_survives_decoding) {
    const Dtype narrow[] = {F8E4M3, F8E5M2, F16, BF16};
    for (int i = 0; i < COUNT_OF(narrow); i++)
        for (uint64_t bits = 0; bits < 1u << dtype_info[narrow[i]].bits; bits++)
            if (isfinite(decode_float(narrow[i], bits)))
                CHECK_EQ(encode_float(narrow[i], decode_float(narrow[i], bits)), bits);
    CHECK(decode_float(F8E4M3, 0x7E) == 448);
    CHECK(isnan(decode_float(F8E4M3, 0x7F)));
}
