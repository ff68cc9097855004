/* The minimum or maximum of each row in one step, as part of the template in simd/template.h. */

/* Turns a float's bits into an integer of the same order, with -0 below +0, or back. */
INLINE uint32_t flip_if_negative(uint32_t bits) {
    return bits ^ (uint32_t)((int32_t)bits >> 31) >> 1;
}

/* The maximum, or with `sign` set the minimum. Comparing integers keeps the latency of one step out of the
 * next. They are shifted so that infinity is the greatest, and the NaNs beyond it wrap round to the least. */
TARGET INLINE float extremum_of(const float *in, int count, uint32_t sign) {
    const uint32_t shift = INT32_MAX - bits_of_float(INFINITY);
    int32_t best = INT32_MIN;
    for (int i = 0; i < count; i++) {
        int32_t rank = (int32_t)(flip_if_negative(bits_of_float(in[i]) ^ sign) + shift);
        best = rank > best ? rank : best;
    }
    return float_of_bits(flip_if_negative((uint32_t)best - shift) ^ sign);
}

#define DEFINE_FOLD(op, folded)                                                              \
    TARGET static Fault fold_##op(const Step *step, Worker *worker, const Place *places) {   \
        for (int row = 0, count = step->axes[0].extent; row < step->axes[1].extent; row++) { \
            const float *in = row_of(step, worker, places, 1, row);                          \
            *(float *)row_of(step, worker, places, 0, row) = folded;                         \
        }                                                                                    \
        return FAULT_NONE;                                                                   \
    }
DEFINE_FOLD(MIN, extremum_of(in, count, 1u << 31))
DEFINE_FOLD(MAX, extremum_of(in, count, 0))
