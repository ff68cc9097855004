/* Matrix products, as part of the template in simd/template.h.
 *
 * A panel of `b`, BLOCK_VECTORS wide, is packed, unless it lies close together already, so that it stays in
 * the first-level cache. Then each block of the result beside it stays in registers while the panel is summed
 * into it, so that a load from `b` feeds several rows and a load from `a` several vectors. Every element is
 * summed in the order of its terms. */

enum { BLOCK_ROWS = 6, PANEL_BYTES = 32768, SMALL_TILE_BYTES = 8192 };

/* With nearly all the registers needed, gcc spills or copies sums unless each is updated where it is. */
#if VECTOR_BYTES >= 32 && defined __OPTIMIZE__ && !defined __clang__
#define KEEP_IN_REGISTER(sum)        \
    if (sizeof(sum) == VECTOR_BYTES) \
    __asm__ volatile("" : "+v"(sum))
#else
#define KEEP_IN_REGISTER(sum) (void)(sum)
#endif

/* What is left to do of one panel: rows of `out` = `c` + `a` times the panel. */
typedef struct {
    Plane out, a, c;
    const char *panel;
    ptrdiff_t panel_stride;
    int depth;
    Lookahead *lookahead;
} Product;

INLINE bool needs_packing(Plane b, int depth, int element_bytes, int row_bytes) {
    if (b.column_stride != element_bytes || b.row_stride <= 0)
        return true;
    return b.row_stride != row_bytes && b.row_stride * depth > SMALL_TILE_BYTES;
}

/* `Lanes` is a vector of elements, or one element. `rows` and `vectors` are constants where these are used.
 */
#define DEFINE_PANELS(name, Element, Lanes, copy)                                                     \
    TARGET INLINE void name##_block(const Product *product, int top, int rows, int vectors) {         \
        Column ahead = share_fetching(product->lookahead, product->depth);                            \
        Lanes sums[BLOCK_ROWS][BLOCK_VECTORS];                                                        \
        UNROLLED for (int i = 0; i < rows; i++) {                                                     \
            UNROLLED for (int j = 0; j < vectors; j++) {                                              \
                sums[i][j] = ((const Lanes *)element_of(&product->c, 0, top + i))[j];                 \
            }                                                                                         \
        }                                                                                             \
        const char *a = element_of(&product->a, 0, top);                                              \
        const char *b = product->panel;                                                               \
        const ptrdiff_t b_stride = product->panel_stride;                                             \
        const char *end = b + product->depth * b_stride;                                              \
        const Plane strides = product->a;                                                             \
        do {                                                                                          \
            Lanes terms[BLOCK_VECTORS];                                                               \
            UNROLLED for (int j = 0; j < vectors; j++) {                                              \
                terms[j] = ((const Lanes *)b)[j];                                                     \
            }                                                                                         \
            UNROLLED for (int i = 0; i < rows; i++) {                                                 \
                Element factor = *(const Element *)(a + i * strides.row_stride);                      \
                UNROLLED for (int j = 0; j < vectors; j++) {                                          \
                    sums[i][j] += factor * terms[j];                                                  \
                    KEEP_IN_REGISTER(sums[i][j]);                                                     \
                }                                                                                     \
            }                                                                                         \
            fetch_from_column(&ahead);                                                                \
            a += strides.column_stride;                                                               \
            b += b_stride;                                                                            \
        } while (b != end);                                                                           \
        UNROLLED for (int i = 0; i < rows; i++) {                                                     \
            void *out = element_of(&product->out, 0, top + i);                                        \
            UNROLLED for (int j = 0; j < vectors; j++) {                                              \
                ((Lanes *)out)[j] = sums[i][j];                                                       \
            }                                                                                         \
        }                                                                                             \
    }                                                                                                 \
    /* Covers as many whole panels as there are from column `left` on, and returns where they end. */ \
    TARGET INLINE int name##_panels(const Step *step, const Plane *planes, Lookahead *lookahead,      \
                                    void *panel, int left, int vectors) {                             \
        const int bytes = vectors * (int)sizeof(Lanes), width = bytes / (int)sizeof(Element);         \
        for (int rows = step->axes[1].extent; left + width <= step->axes[0].extent; left += width)    \
            for (int done = 0; done < step->depth; done += PANEL_BYTES / bytes) {                     \
                Product product = {moved(planes[0], left, 0),                                         \
                                   moved(planes[1], done, 0),                                         \
                                   moved(planes[done ? 0 : 3], left, 0),                              \
                                   panel,                                                             \
                                   bytes,                                                             \
                                   smaller(step->depth - done, PANEL_BYTES / bytes),                  \
                                   lookahead};                                                        \
                Plane b = moved(planes[2], left, done);                                               \
                if (needs_packing(b, product.depth, sizeof(Element), bytes)) {                        \
                    copy(&(Plane){panel, sizeof(Element), bytes}, &b, width, product.depth);          \
                } else {                                                                              \
                    product.panel = b.start;                                                          \
                    product.panel_stride = b.row_stride;                                              \
                }                                                                                     \
                int top = 0;                                                                          \
                for (; rows - top >= BLOCK_ROWS && rows - top != 8; top += BLOCK_ROWS)                \
                    name##_block(&product, top, BLOCK_ROWS, vectors);                                 \
                for (; rows - top >= 4; top += 4)                                                     \
                    name##_block(&product, top, 4, vectors);                                          \
                for (; top < rows; top++)                                                             \
                    name##_block(&product, top, 1, vectors);                                          \
            }                                                                                         \
        return left;                                                                                  \
    }

#define DEFINE_DOT(D, copy)                                                                        \
    typedef Element##D Vector##D                                                                   \
        __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(Element##D)), may_alias));        \
    DEFINE_PANELS(vector_##D, Element##D, Vector##D, copy)                                         \
    DEFINE_PANELS(scalar_##D, Element##D, Element##D, copy)                                        \
    TARGET static Fault dot_##D(const Step *step, Worker *worker, const Place *places) {           \
        _Alignas(TILE_ALIGNMENT) Element##D panel[PANEL_BYTES / sizeof(Element##D)];               \
        Plane planes[4];                                                                           \
        for (int i = 0; i < 4; i++)                                                                \
            planes[i] = plane_of(step, worker, places, i);                                         \
        int left = vector_##D##_panels(step, planes, &worker->lookahead, panel, 0, BLOCK_VECTORS); \
        if (BLOCK_VECTORS > 2)                                                                     \
            left = vector_##D##_panels(step, planes, &worker->lookahead, panel, left, 2);          \
        left = vector_##D##_panels(step, planes, &worker->lookahead, panel, left, 1);              \
        scalar_##D##_panels(step, planes, &worker->lookahead, panel, left, 1);                     \
        return FAULT_NONE;                                                                         \
    }
DEFINE_DOT(F32, copy_4)
DEFINE_DOT(F64, copy_8)
DEFINE_DOT(U32, copy_4)
DEFINE_DOT(U64, copy_8)
