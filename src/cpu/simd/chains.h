/* Chains of ops, as part of the template in simd/template.h. A block of each row stays in registers from the
 * first link to the last. Every link rounds, just as a step of its own would. */

typedef float Floats __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(float)), may_alias));
typedef int32_t Words __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(float)), may_alias));
enum { LANES = VECTOR_BYTES / sizeof(float), CHAIN_VECTORS = 8 };

#define EACH_VECTOR(linked)                      \
    UNROLLED for (int i = 0; i < vectors; i++) { \
        x[i] = linked;                           \
    }
#define LINK_CASES(kind, dense, uniform) \
    case kind: EACH_VECTOR(dense) break; \
    case kind + LINK_UNIFORM: EACH_VECTOR(uniform) break;

TARGET INLINE void keep_where(Floats *x, const uint8_t *mask, float other, int vectors) {
    _Alignas(VECTOR_BYTES) int32_t wide[CHAIN_VECTORS * LANES];
    INDEPENDENT for (int i = 0; i < vectors * LANES; i++) {
        wide[i] = mask[i];
    }
    const Words *kept = (const Words *)wide;
    int32_t bits = (int32_t)bits_of_float(other);
    EACH_VECTOR((Floats)((((Words)x[i] ^ bits) & -kept[i]) ^ bits))
}

TARGET INLINE void chain_block(const Chain *chain, char *const *rows, ptrdiff_t column, int vectors) {
    Floats x[CHAIN_VECTORS];
    const Floats *first = (const Floats *)((const float *)rows[1] + column);
    EACH_VECTOR(first[i])
    for (int link = 0; link < chain->length; link++) {
        char *const *given = &rows[chain->links[link].operand];
        const float *same = (const float *)*given;
        const Floats *y = (const Floats *)(same + column);
        switch (chain->links[link].kind) {
            LINK_CASES(LINK_ADD, x[i] + y[i], x[i] + *same)
            LINK_CASES(LINK_SUBTRACT, x[i] - y[i], x[i] - *same)
            LINK_CASES(LINK_SUBTRACT_FROM, y[i] - x[i], *same - x[i])
            LINK_CASES(LINK_MULTIPLY, x[i] * y[i], x[i] * *same)
            LINK_CASES(LINK_DIVIDE, x[i] / y[i], x[i] / *same)
            LINK_CASES(LINK_DIVIDE_INTO, y[i] / x[i], *same / x[i])
        case LINK_KEEP + LINK_UNIFORM:
            keep_where(x, (const uint8_t *)given[1] + column, *same, vectors);
            break;
        default: EACH_VECTOR(x[i] * x[i]) break;
        }
    }
    Floats *out = (Floats *)((float *)rows[0] + column);
    UNROLLED for (int i = 0; i < vectors; i++) {
        out[i] = x[i];
    }
}

TARGET static Fault run_chain(const Step *step, Worker *worker, const Place *places) {
    char *rows[MAX_OPERANDS];
    for (int row = 0, count = step->axes[0].extent; row < step->axes[1].extent; row++) {
        UNROLLED for (int i = 0; i < MAX_OPERANDS; i++) {
            rows[i] = worker->workspace + (read_place(places, i) + row * step->axes[1].strides[i]);
        }
        int column = 0;
        for (; column + CHAIN_VECTORS * LANES <= count; column += CHAIN_VECTORS * LANES) {
            chain_block(&step->chain, rows, column, CHAIN_VECTORS);
            fetch_ahead(&worker->lookahead);
        }
        if (CHAIN_VECTORS * LANES > CHAIN_LANES && column < count)
            chain_block(&step->chain, rows, column, CHAIN_LANES / LANES);
    }
    return FAULT_NONE;
}
