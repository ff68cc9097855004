/* The sum of each row in one step, as part of the template in simd/template.h. program.h gives the order.
 *
 * The terms may be computed on the way. Each is rounded, so the result is the one that separate steps would
 * give. A sum of products is a matrix times a vector, which must keep up with memory, so the matrix is
 * widened in registers. */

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
TARGET INLINE Floats rounded_products(Floats a, Floats b) {
    Floats products = a * b;
#ifdef HAS_F16C
    __asm__("" : "+v"(products));
#else
    __asm__("" : "+m"(products));
#endif
    return products;
}

/* What is summed. It is a constant wherever it is used. */
typedef struct {
    enum {
        ELEMENTS,           /* a[i] */
        PRODUCTS,           /* a[i] * b[i] */
        SQUARED_DEVIATIONS, /* The square of a[i] - *b. */
    } kind;
    Dtype dtype; /* Of a. */
    int bytes;
} Terms;

/* One row of each operand. */
typedef struct {
    const char *a;
    const float *b;
} Rows;

enum { SUM_VECTORS = SUM_LANES / LANES };

INLINE Rows rows_at(const Step *step, const Worker *worker, const Place *places, int row) {
    return (Rows){.a = row_of(step, worker, places, 1, row), .b = row_of(step, worker, places, 2, row)};
}

TARGET INLINE Floats terms_at(Terms terms, Rows rows, ptrdiff_t column) {
    Floats a = widen_lanes(terms.dtype, rows.a + column * terms.bytes);
    switch (terms.kind) {
    case PRODUCTS: return rounded_products(a, *(const Floats *)(rows.b + column));
    case SQUARED_DEVIATIONS: return rounded_products(a - *rows.b, a - *rows.b);
    default: return a;
    }
}

TARGET INLINE void clear_sums(Floats *sums) {
    UNROLLED for (int i = 0; i < SUM_VECTORS; i++) {
        sums[i] = -(Floats){0}; /* It adds nothing, even to -0. */
    }
}

TARGET INLINE void add_terms(Terms terms, Floats *sums, Rows rows, ptrdiff_t column, int lanes) {
    int vectors = lanes / LANES;
    UNROLLED for (int i = 0; i < vectors; i++) {
        sums[i] += terms_at(terms, rows, column + i * LANES);
    }
}

/* Adds the far half to the near until one is left. Nested loops would keep the numbers out of registers. */
#define ADD_HALVES(numbers, count)                             \
    LONG_UNROLLED for (uint32_t far = (count)-1; far; far--) { \
        (numbers)[far - highest_bit(far)] += (numbers)[far];   \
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

/* Of a long row's terms from `first` to `end`, less one. The lanes of a ragged end are read from a window
 * that holds the last terms and then -0. It is filled first, so that its stores have landed by then. */
TARGET INLINE float sum_block(Terms terms, Rows rows, int first, int end) {
    Floats window[2 * SUM_VECTORS];
    int left_over = end % SUM_LANES;
    if (left_over) {
        UNROLLED for (int i = 0; i < SUM_VECTORS; i++) {
            window[i] = terms_at(terms, rows, end - SUM_LANES + i * LANES);
        }
        clear_sums(window + SUM_VECTORS);
    }
    Floats sums[SUM_VECTORS];
    clear_sums(sums);
    for (int column = first; column < end - left_over; column += SUM_LANES)
        add_terms(terms, sums, rows, column, SUM_LANES);
    if (left_over) {
        Terms elements = {ELEMENTS, F32, sizeof(float)};
        add_terms(elements, sums, (Rows){.a = (const char *)window}, SUM_LANES - left_over, SUM_LANES);
    }
    return add_lanes(sums, SUM_LANES);
}

TARGET INLINE void sum_long_rows(Terms terms, const Step *step, Worker *worker, const Place *places) {
    for (int row = 0, length = step->axes[0].extent; row < step->axes[1].extent; row++) {
        Rows rows = rows_at(step, worker, places, row);
        float total = -0.0f;
        for (int first = 0; first < length; first += SUM_BLOCK)
            total += sum_block(terms, rows, first, smaller(first + SUM_BLOCK, length));
        *(float *)row_of(step, worker, places, 0, row) = total;
    }
}

/* A single row of fp32 is most likely in the cache already, and anything else part of a large matrix. */
INLINE void prefetch_matrix(Terms terms, int streams, const char *a, int lanes) {
    if (terms.kind != PRODUCTS || (terms.dtype == F32 && streams < STREAMS))
        return;
    UNROLLED for (int line = 0; line < lanes * terms.bytes; line += CACHE_LINE) {
        __builtin_prefetch(a + line + PREFETCH_DISTANCE);
    }
}

/* For rows of one block. Takes `streams` at a time, as far apart as they can be. */
TARGET INLINE void stream_rows(Terms terms, int streams, int lanes, const Step *step, Worker *worker,
                               const Place *places) {
    int length = step->axes[0].extent;
    int spacing = step->axes[1].extent / streams;
    for (int first = 0; first < spacing; first++) {
        Rows rows[STREAMS];
        Floats sums[STREAMS][SUM_VECTORS];
        UNROLLED for (int i = 0; i < streams; i++) {
            rows[i] = rows_at(step, worker, places, first + i * spacing);
            clear_sums(sums[i]);
        }
        for (ptrdiff_t column = 0; column < length; column += lanes) {
            UNROLLED for (int i = 0; i < streams; i++) {
                prefetch_matrix(terms, streams, rows[i].a + column * terms.bytes, lanes);
                add_terms(terms, sums[i], rows[i], column, lanes);
            }
        }
        UNROLLED for (int i = 0; i < streams; i++) {
            *(float *)row_of(step, worker, places, 0, first + i * spacing) = add_lanes(sums[i], lanes);
        }
    }
}

TARGET INLINE void sum_rows(Terms terms, const Step *step, Worker *worker, const Place *places) {
    int length = step->axes[0].extent;
    bool has_streams = STREAMS > 1 && terms.kind == PRODUCTS && step->axes[1].extent % STREAMS == 0;
    if (terms.dtype == F32 && !is_one_block(length))
        sum_long_rows(terms, step, worker, places);
    else if (length % SUM_LANES)
        stream_rows(terms, 1, FOLD_LANES, step, worker, places);
    else if (has_streams)
        stream_rows(terms, STREAMS, SUM_LANES, step, worker, places);
    else
        stream_rows(terms, 1, SUM_LANES, step, worker, places);
}

#define DEFINE_SUM(name, kind, dtype, bytes)                                          \
    TARGET static Fault name(const Step *step, Worker *worker, const Place *places) { \
        sum_rows((Terms){kind, dtype, bytes}, step, worker, places);                  \
        return FAULT_NONE;                                                            \
    }
DEFINE_SUM(fold_ADD, ELEMENTS, F32, 4)
DEFINE_SUM(sum_squared_deviations, SQUARED_DEVIATIONS, F32, 4)
DEFINE_SUM(inner_product_F32, PRODUCTS, F32, 4)
DEFINE_SUM(inner_product_F16, PRODUCTS, F16, 2)
DEFINE_SUM(inner_product_BF16, PRODUCTS, BF16, 2)
DEFINE_SUM(inner_product_I8, PRODUCTS, I8, 1)
