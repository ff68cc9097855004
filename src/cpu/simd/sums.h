/* The sum of each row in one step, as part of the template in simd/template.h. program.h gives the order.
 *
 * The terms may be products. That is a matrix times a vector, which must keep up with memory, so the matrix
 * is widened in registers. Each product is rounded, so the result is the one that three steps would give. */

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

/* A constant wherever it is used. */
typedef struct {
    Dtype dtype;
    int bytes;
    bool are_products;
} Terms;

/* One row of a matrix, and the vector that it is multiplied by, if any. */
typedef struct {
    const char *a;
    const float *b;
} Factors;

enum { SUM_VECTORS = SUM_LANES / LANES };

INLINE Factors factors_at(Terms terms, Factors row, ptrdiff_t column) {
    return (Factors){.a = row.a + column * terms.bytes, .b = row.b + column};
}

TARGET INLINE void clear_sums(Floats *sums) {
    UNROLLED for (int i = 0; i < SUM_VECTORS; i++) {
        sums[i] = -(Floats){0}; /* It adds nothing, even to -0. */
    }
}

TARGET INLINE void add_terms(Terms terms, Floats *sums, Factors row, int lanes) {
    UNROLLED for (int i = 0; i < lanes / LANES; i++) {
        Factors part = factors_at(terms, row, i * LANES);
        sums[i] += terms.are_products ? rounded_products(terms.dtype, part.a, part.b) : *(const Floats *)part.a;
    }
}

INLINE void prefetch_terms(Terms terms, Factors row, int lanes) {
    if (!terms.are_products)
        return;
    UNROLLED for (int line = 0; line < lanes * terms.bytes; line += CACHE_LINE) {
        __builtin_prefetch(row.a + line + PREFETCH_DISTANCE);
    }
}

/* Adds the far half to the near until one is left. Nested loops would keep the numbers out of registers. */
#define ADD_HALVES(numbers, count)                                \
    UNROLLED for (uint32_t far = (count) - 1; far; far--) {       \
        (numbers)[far - highest_bit(far)] += (numbers)[far];      \
    }

TARGET INLINE float add_lanes(Floats *sums, int lanes) {
    typedef float Quad __attribute__((vector_size(4 * sizeof(float))));
    ADD_HALVES(sums, lanes / LANES)
    union {
        Floats whole;
        Quad quads[LANES / 4];
    } last = {sums[0]};
    ADD_HALVES(last.quads, LANES / 4)
    Quad quad = last.quads[0];
    return (quad[0] + quad[2]) + (quad[1] + quad[3]);
}

/* Of at most SUM_BLOCK terms. Those after the last whole group of lanes are padded with -0, early enough
 * that the copy has landed by the time it is read. */
TARGET INLINE float sum_block(Terms terms, Factors row, int length) {
    Floats last_a[SUM_VECTORS], last_b[SUM_VECTORS], sums[SUM_VECTORS];
    size_t left_over = (size_t)length % SUM_LANES;
    int whole = length - (int)left_over;
    if (left_over) {
        Factors rest = factors_at(terms, row, whole);
        if (terms.are_products) {
            memset(last_a, 0, (size_t)terms.bytes * SUM_LANES);
            clear_sums(last_b);
            memcpy(last_b, rest.b, left_over * sizeof(float));
        } else {
            clear_sums(last_a);
        }
        memcpy(last_a, rest.a, left_over * (size_t)terms.bytes);
    }
    clear_sums(sums);
    for (int done = 0; done < whole; done += SUM_LANES) {
        add_terms(terms, sums, factors_at(terms, row, done), SUM_LANES);
    }
    if (left_over)
        add_terms(terms, sums, (Factors){(const char *)last_a, (const float *)last_b}, SUM_LANES);
    return add_lanes(sums, SUM_LANES);
}

INLINE Factors factors_of(const Step *step, const Worker *worker, const Place *places, int row) {
    return (Factors){.a = row_of(step, worker, places, 1, row), .b = row_of(step, worker, places, 2, row)};
}

TARGET INLINE void sum_rows(Terms terms, const Step *step, Worker *worker, const Place *places) {
    for (int row = 0, length = step->axes[0].extent; row < step->axes[1].extent; row++) {
        Factors factors = factors_of(step, worker, places, row);
        float total = -0.0f;
        for (int done = 0; done < length; done += SUM_BLOCK)
            total += sum_block(terms, factors_at(terms, factors, done), smaller(length - done, SUM_BLOCK));
        *(float *)row_of(step, worker, places, 0, row) = total;
    }
}

/* Takes `streams` rows at a time, as far apart as they can be. Each is one block, of whole groups of lanes. */
TARGET INLINE void stream_rows(Terms terms, int streams, int lanes, const Step *step, Worker *worker,
                               const Place *places) {
    int length = step->axes[0].extent;
    int spacing = step->axes[1].extent / streams;
    for (int first = 0; first < spacing; first++) {
        Factors rows[STREAMS];
        Floats sums[STREAMS][SUM_VECTORS];
        UNROLLED for (int i = 0; i < streams; i++) {
            rows[i] = factors_of(step, worker, places, first + i * spacing);
            clear_sums(sums[i]);
        }
        for (int done = 0; done < length; done += lanes) {
            UNROLLED for (int i = 0; i < streams; i++) {
                if (streams == STREAMS || terms.dtype != F32)
                    prefetch_terms(terms, factors_at(terms, rows[i], done), lanes);
                add_terms(terms, sums[i], factors_at(terms, rows[i], done), lanes);
            }
        }
        UNROLLED for (int i = 0; i < streams; i++) {
            *(float *)row_of(step, worker, places, 0, first + i * spacing) = add_lanes(sums[i], lanes);
        }
    }
}

/* A function apiece keeps the frame of one way from slowing the start of another. */
#define DEFINE_WAY(name, call) \
    __attribute__((noinline)) TARGET static Fault name(const Step *step, Worker *worker, const Place *places) { \
        call;\
        return FAULT_NONE;\
    }
#define DEFINE_SUM(name, dtype, bytes, are_products)                                  \
    static const Terms name##_terms = {dtype, bytes, are_products};\
    DEFINE_WAY(name##_short, stream_rows(name##_terms, 1, FOLD_LANES, step, worker, places))\
    DEFINE_WAY(name##_single, stream_rows(name##_terms, 1, SUM_LANES, step, worker, places))\
    DEFINE_WAY(name##_streams, stream_rows(name##_terms, STREAMS, SUM_LANES, step, worker, places))\
    DEFINE_WAY(name##_any, sum_rows(name##_terms, step, worker, places))\
    TARGET static Fault name(const Step *step, Worker *worker, const Place *places) { \
        int length = step->axes[0].extent;\
        if (dtype == F32 && !is_one_block(length)) return name##_any(step, worker, places);\
        if (length % SUM_LANES) return name##_short(step, worker, places);\
        if (STREAMS > 1 && are_products && step->axes[1].extent % STREAMS == 0) return name##_streams(step, worker, places);\
        return name##_single(step, worker, places);\
    }
DEFINE_SUM(fold_ADD, F32, 4, false)
DEFINE_SUM(inner_product_F32, F32, 4, true)
DEFINE_SUM(inner_product_F16, F16, 2, true)
DEFINE_SUM(inner_product_BF16, BF16, 2, true)
DEFINE_SUM(inner_product_I8, I8, 1, true)
