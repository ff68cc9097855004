/* Matrix products, as part of the template in simd/template.h.
 *
 * A block of the result, BLOCK_ROWS by BLOCK_VECTORS, stays in registers while the whole depth is summed into
 * it, so each load from `b` feeds several rows and each load from `a` several vectors. Tiles are small and
 * already dense in the workspace, so nothing is packed. Every element is summed in the order of its terms. */

enum { BLOCK_ROWS = 4 };

#define UNROLLED _Pragma("GCC unroll 4")

/* `Lanes` is a vector of elements, or one element. `rows` and `vectors` are constants where it is used. */
#define DEFINE_DOT_BLOCK(name, Element, Lanes)                                                      \
    TARGET INLINE void name(const Step *step, Worker *worker, const int *places, int top, int left, \
                            int rows, int vectors) {                                                \
        const char *b = (char *)row_of(step, worker, places, 2, 0) + left * sizeof(Element);        \
        const char *a = row_of(step, worker, places, 1, top);                                       \
        ptrdiff_t a_row = step->axes[1].strides[1];                                                 \
        Lanes sums[BLOCK_ROWS][BLOCK_VECTORS];                                                      \
        UNROLLED for (int i = 0; i < rows; i++) {                                                   \
            const Element *c = row_of(step, worker, places, 3, top + i);                            \
            UNROLLED for (int j = 0; j < vectors; j++) {                                            \
                sums[i][j] = ((const Lanes *)(c + left))[j];                                        \
            }                                                                                       \
        }                                                                                           \
        for (ptrdiff_t k = 0; k < step->dot.depth; k++) {                                           \
            const Lanes *b_row = (const Lanes *)(b + k * step->dot.b_stride);                       \
            UNROLLED for (int i = 0; i < rows; i++) {                                               \
                Element factor = *(const Element *)(a + i * a_row + k * step->dot.a_stride);        \
                UNROLLED for (int j = 0; j < vectors; j++) {                                        \
                    sums[i][j] += factor * b_row[j];                                                \
                }                                                                                   \
            }                                                                                       \
        }                                                                                           \
        UNROLLED for (int i = 0; i < rows; i++) {                                                   \
            void *out = (Element *)row_of(step, worker, places, 0, top + i) + left;                 \
            UNROLLED for (int j = 0; j < vectors; j++) {                                            \
                ((Lanes *)out)[j] = sums[i][j];                                                     \
            }                                                                                       \
        }                                                                                           \
    }

/* Covers as many whole panels of `vectors` times `lanes` columns as are left. */
#define DOT_PANELS(block, lanes, vectors)                                                     \
    for (; left + (lanes) * (vectors) <= step->axes[0].extent; left += (lanes) * (vectors)) { \
        int top = 0;                                                                          \
        for (; top + BLOCK_ROWS <= step->axes[1].extent; top += BLOCK_ROWS)                   \
            block(step, worker, places, top, left, BLOCK_ROWS, vectors);                      \
        for (; top < step->axes[1].extent; top++)                                             \
            block(step, worker, places, top, left, 1, vectors);                               \
    }

#define DEFINE_DOT(D)                                                                                     \
    typedef Element##D Vector##D __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Element##D)))); \
    DEFINE_DOT_BLOCK(vector_block_##D, Element##D, Vector##D)                                             \
    DEFINE_DOT_BLOCK(scalar_block_##D, Element##D, Element##D)                                            \
    TARGET static Fault dot_##D(const Step *restrict step, Worker *restrict worker,                       \
                                const int *restrict places) {                                             \
        const int lanes = VECTOR_BYTES / sizeof(Element##D);                                              \
        int left = 0;                                                                                     \
        DOT_PANELS(vector_block_##D, lanes, BLOCK_VECTORS)                                                \
        if (BLOCK_VECTORS > 2)                                                                            \
            DOT_PANELS(vector_block_##D, lanes, 2)                                                        \
        DOT_PANELS(vector_block_##D, lanes, 1)                                                            \
        DOT_PANELS(scalar_block_##D, 1, 1)                                                                \
        return FAULT_NONE;                                                                                \
    }
DEFINE_DOT(F32)
DEFINE_DOT(F64)
DEFINE_DOT(U32)
DEFINE_DOT(U64)
