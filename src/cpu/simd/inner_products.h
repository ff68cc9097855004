/* Sums of products in one step, as part of the template in simd/template.h. This is a matrix times a vector,
 * which must keep up with memory, so the matrix is widened in registers. Each product is rounded and the sum
 * is that of simd/folds.h, so the result is the one that three steps would give. */

/* A core has more of memory's bandwidth from several streams than from one. Wide vectors hold the sums of
 * more. */
enum { STREAMS = VECTOR_BYTES / 16, PREFETCH_DISTANCE = 640 };

/* Compilers widen a vector half at a time, unless they are told the instruction. */
#if defined HAS_F16C && VECTOR_BYTES == 64
TARGET INLINE Floats widen_lanes(Dtype dtype, const void *memory) {
    switch (dtype) {
    case F16: return _mm512_cvtph_ps(_mm256_loadu_si256(memory));
    case BF16: return (Floats)_mm512_slli_epi32(_mm512_cvtepu16_epi32(_mm256_loadu_si256(memory)), 16);
    case I8: return _mm512_cvtepi32_ps(_mm512_cvtepi8_epi32(_mm_loadu_si128(memory)));
    default: return *(const Floats *)memory;
    }
}
#elif defined HAS_F16C
TARGET INLINE Floats widen_lanes(Dtype dtype, const void *memory) {
    switch (dtype) {
    case F16: return _mm256_cvtph_ps(_mm_loadu_si128(memory));
    case BF16: return (Floats)_mm256_slli_epi32(_mm256_cvtepu16_epi32(_mm_loadu_si128(memory)), 16);
    case I8: return _mm256_cvtepi32_ps(_mm256_cvtepi8_epi32(_mm_loadl_epi64(memory)));
    default: return *(const Floats *)memory;
    }
}
#else
TARGET INLINE Floats widen_lanes(Dtype dtype, const void *memory) {
    if (dtype == F32)
        return *(const Floats *)memory;
    Floats wide = {0};
    for (int i = 0; i < LANES; i++)
        wide[i] = dtype == I8 ? (float)((const int8_t *)memory)[i]
                              : widen_float(dtype, ((const uint16_t *)memory)[i]);
    return wide;
}
#endif

/* The empty statement keeps the compiler from fusing an add with the product. */
TARGET INLINE Floats rounded_products(Dtype dtype, const char *a, const float *b) {
    Floats products = widen_lanes(dtype, a) * *(const Floats *)b;
#ifdef HAS_F16C
    __asm__("" : "+v"(products));
#else
    __asm__("" : "+m"(products));
#endif
    return products;
}

/* One row of a matrix, times a vector. */
typedef struct {
    const char *a;
    const float *b;
    float *result;
} InnerProduct;

/* As sum_of does, but in registers. */
TARGET INLINE float add_lanes(Floats *sums, int count) {
    UNROLLED for (int half = count / 2; half; half /= 2) {
        UNROLLED for (int i = 0; i < half; i++) {
            sums[i] += sums[half + i];
        }
    }
    Floats last = sums[0];
    return sum_of((const float *)&last, LANES, LANES);
}

TARGET INLINE void sum_products(Dtype dtype, int bytes, const InnerProduct *rows, int row_count, int length,
                                int lanes) {
    enum { PARTS = 2 * FOLD_LANES / LANES };
    Floats sums[STREAMS][PARTS];
    UNROLLED for (int i = 0; i < row_count * PARTS; i++) {
        sums[i / PARTS][i % PARTS] = -(Floats){0}; /* It adds nothing, even to -0. */
    }
    for (int done = 0; done < length; done += lanes) {
        UNROLLED for (int row = 0; row < row_count; row++) {
            const char *a = rows[row].a + (ptrdiff_t)done * bytes;
            UNROLLED for (int line = 0; line < lanes * bytes; line += CACHE_LINE) {
                __builtin_prefetch(a + line + PREFETCH_DISTANCE);
            }
            UNROLLED for (int i = 0; i < lanes / LANES; i++) {
                sums[row][i] +=
                    rounded_products(dtype, a + i * LANES * bytes, rows[row].b + done + i * LANES);
            }
        }
    }
    UNROLLED for (int row = 0; row < row_count; row++) {
        *rows[row].result = add_lanes(sums[row], lanes / LANES);
    }
}

/* Takes `streams` rows at a time, as far apart as they can be. */
TARGET INLINE void stream_rows(Dtype dtype, int bytes, int streams, int lanes, const Step *step,
                               Worker *worker, const Place *places) {
    int spacing = step->axes[1].extent / streams;
    for (int first = 0; first < spacing; first++) {
        InnerProduct rows[STREAMS];
        UNROLLED for (int i = 0; i < streams; i++) {
            rows[i].result = row_of(step, worker, places, 0, first + i * spacing);
            rows[i].a = row_of(step, worker, places, 1, first + i * spacing);
            rows[i].b = row_of(step, worker, places, 2, first + i * spacing);
        }
        sum_products(dtype, bytes, rows, streams, step->axes[0].extent, lanes);
    }
}

#define DEFINE_INNER_PRODUCT(D, bytes)                                                             \
    TARGET static Fault inner_product_##D(const Step *step, Worker *worker, const Place *places) { \
        if (step->axes[0].extent % (2 * FOLD_LANES))                                               \
            stream_rows(D, bytes, 1, FOLD_LANES, step, worker, places);                            \
        else if (STREAMS == 1 || step->axes[1].extent % STREAMS)                                   \
            stream_rows(D, bytes, 1, 2 * FOLD_LANES, step, worker, places);                        \
        else                                                                                       \
            stream_rows(D, bytes, STREAMS, 2 * FOLD_LANES, step, worker, places);                  \
        return FAULT_NONE;                                                                         \
    }
DEFINE_INNER_PRODUCT(F32, 4)
DEFINE_INNER_PRODUCT(F16, 2)
DEFINE_INNER_PRODUCT(BF16, 2)
DEFINE_INNER_PRODUCT(I8, 1)
