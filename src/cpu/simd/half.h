/* Conversions of fp16 by the instructions of F16C, which no compiler finds in portable C. Part of
 * simd/maps.h. */
#include <immintrin.h>

TARGET static Fault widen_halves(const Step *step, Worker *worker, const Place *places) {
    for (int row = 0, count = step->axes[0].extent; row < step->axes[1].extent; row++) {
        float *out = row_of(step, worker, places, 0, row);
        const uint16_t *in = row_of(step, worker, places, 1, row);
        int i = 0;
        for (; i + 8 <= count; i += 8)
            _mm256_storeu_ps(out + i, _mm256_cvtph_ps(_mm_loadu_si128((const void *)(in + i))));
        for (; i < count; i++)
            out[i] = _cvtsh_ss(in[i]);
    }
    return FAULT_NONE;
}

TARGET static Fault narrow_to_halves(const Step *step, Worker *worker, const Place *places) {
    for (int row = 0, count = step->axes[0].extent; row < step->axes[1].extent; row++) {
        uint16_t *out = row_of(step, worker, places, 0, row);
        const float *in = row_of(step, worker, places, 1, row);
        int i = 0;
        for (; i + 8 <= count; i += 8)
            _mm_storeu_si128((void *)(out + i),
                             _mm256_cvtps_ph(_mm256_loadu_ps(in + i), _MM_FROUND_TO_NEAREST_INT));
        for (; i < count; i++)
            out[i] = _cvtss_sh(in[i], _MM_FROUND_TO_NEAREST_INT);
    }
    return FAULT_NONE;
}
