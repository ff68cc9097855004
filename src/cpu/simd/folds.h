/* The commonest reductions in one step, as part of the template in simd/template.h. There are FOLD_LANES
 * partial results whatever the size of a vector, so every instruction set rounds alike. */

#define DEFINE_FOLD(op, combined)                                                            \
    TARGET INLINE void fold_into_##op(float *a, const float *b, int count) {                 \
        INDEPENDENT PARTLY_UNROLLED for (int i = 0; i < count; i++) {                        \
            a[i] = combined;                                                                 \
        }                                                                                    \
    }                                                                                        \
    TARGET static Fault fold_##op(const Step *step, Worker *worker, const Place *places) {   \
        for (int row = 0, count = step->axes[0].extent; row < step->axes[1].extent; row++) { \
            const float *in = row_of(step, worker, places, 1, row);                          \
            float partial[FOLD_LANES];                                                       \
            memcpy(partial, in, sizeof partial);                                             \
            for (int done = FOLD_LANES; done < count; done += FOLD_LANES)                    \
                fold_into_##op(partial, in + done, FOLD_LANES);                              \
            UNROLLED for (int half = FOLD_LANES / 2; half; half /= 2) {                      \
                fold_into_##op(partial, partial + half, half);                               \
            }                                                                                \
            *(float *)row_of(step, worker, places, 0, row) = partial[0];                     \
        }                                                                                    \
        return FAULT_NONE;                                                                   \
    }
DEFINE_FOLD(ADD, a[i] + b[i])
DEFINE_FOLD(MIN, min_float(a[i], b[i], false))
DEFINE_FOLD(MAX, max_float(a[i], b[i], false))
