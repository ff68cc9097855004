/* Chains of ops, as part of the template in simd/template.h. A block of each row stays in registers from the
 * first link to the last. Every link rounds, just as a step of its own would. */

typedef float Floats __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(float)), may_alias));
typedef int32_t Words __attribute__((vector_size(VECTOR_BYTES), aligned(sizeof(float)), may_alias));
enum { LANES = VECTOR_BYTES / sizeof(float) };
/* A block takes half of the registers, and a narrow one CHAIN_LANES at most. */
enum {
    CHAIN_VECTORS = 4 * BLOCK_VECTORS,
    NARROW_VECTORS = CHAIN_VECTORS * LANES < CHAIN_LANES ? CHAIN_VECTORS : CHAIN_LANES / LANES,
};

#define EACH_VECTOR(linked)                           \
    LONG_UNROLLED for (int i = 0; i < vectors; i++) { \
        x[i] = linked;                                \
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

TARGET INLINE void chain_block(const Chain *chain, char *const *rows, ptrdiff_t column, float *out,
                               int vectors) {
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
    LONG_UNROLLED for (int i = 0; i < vectors; i++) {
        ((Floats *)out)[i] = x[i];
    }
}

__attribute__((noinline)) TARGET static void narrow_block(const Chain *chain, char *const *rows, int column,
                                                          float *out) {
    chain_block(chain, rows, column, out, NARROW_VECTORS);
}

/* The last block of a ragged row overlaps the one before. The row may be computed in place, so that block is
 * computed first and stored last. */
TARGET INLINE void chain_row(const Chain *chain, char *const *rows, int count, Lookahead *lookahead) {
    enum { WIDE = CHAIN_VECTORS * LANES, NARROW = NARROW_VECTORS * LANES };
    float *out = (float *)rows[0];
    _Alignas(VECTOR_BYTES) float last[NARROW];
    bool is_ragged = count % NARROW;
    if (is_ragged)
        narrow_block(chain, rows, count - NARROW, last);
    int column = 0;
    for (; column + WIDE <= count; column += WIDE) {
        chain_block(chain, rows, column, out + column, CHAIN_VECTORS);
        fetch_ahead(lookahead);
        if (lookahead->is_behind && WIDE * sizeof(float) > TURN_BYTES)
            fetch_ahead(lookahead);
    }
    for (; column + NARROW <= count; column += NARROW)
        narrow_block(chain, rows, column, out + column);
    if (is_ragged)
        memcpy(out + count - NARROW, last, sizeof last);
}

TARGET static Fault run_chain(const Step *step, Worker *worker, const Place *places) {
    char *rows[MAX_OPERANDS];
    UNROLLED for (int i = 0; i < MAX_OPERANDS; i++) {
        rows[i] = worker->workspace + read_place(places, i);
    }
    for (int left = step->axes[1].extent;;) {
        chain_row(&step->chain, rows, step->axes[0].extent, &worker->lookahead);
        if (--left == 0)
            return FAULT_NONE;
        for (int i = 0; i < MAX_OPERANDS; i++)
            rows[i] += step->axes[1].strides[i];
    }
}
