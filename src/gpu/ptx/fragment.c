#include "gpu/ptx/emitter.h"

Fragment new_fragment(const Emitter *emitter, Type type, Layout layout) {
    return (Fragment){.type = type,
                      .layout = layout,
                      .items = NEW_ARRAY(emitter->code->compiler, Scalar *, register_count(&layout))};
}

Fragment *define_value(Emitter *emitter, const Value *value) {
    const Placement *placement = placement_of(emitter->schedule, value);
    Layout layout =
        placement->storage == STORAGE_SHARED || !value->type.rank ? (Layout){0} : placement->layout;
    *fragment_of(emitter, value) = new_fragment(emitter, value->type, layout);
    return fragment_of(emitter, value);
}

Words pack_vector(const Emitter *emitter, const Fragment *fragment, uint32_t index, uint32_t vector) {
    Scalar *elements[MAX_VECTOR];
    int count = 0;
    FOR_EACH_SUBSET (part, vector)
        elements[count++] = *item_at(fragment, index | part);
    return pack_words(emitter->code, fragment->type, count, elements);
}

void unpack_vector(const Emitter *emitter, Fragment *fragment, uint32_t index, uint32_t vector,
                   const Words *words) {
    int count = 0;
    FOR_EACH_SUBSET (part, vector)
        *item_at(fragment, index | part) = unpack_element(emitter->code, fragment->type, words, count++);
}

Scalar *first_index(const Emitter *emitter, const Layout *layout) {
    return through_matrix(emitter->code, emitter->thread, layout->threads, MAX_THREAD_BITS);
}

Scalar *thread_has(const Emitter *emitter, uint32_t thread_bits) {
    return is_nonzero(emitter->code, with_mask(emitter->code, OP_AND, emitter->thread, thread_bits));
}

Scalar *is_owner(const Emitter *emitter, const Layout *layout) {
    uint32_t copying =
        (uint32_t)low_bits(emitter->schedule->thread_bits) & ~threads_holding(layout, UINT32_MAX);
    return with_mask(emitter->code, OP_XOR, thread_has(emitter, copying), 1);
}

void synchronize(const Emitter *emitter) {
    if (warp_count(emitter->schedule) == 1)
        perform(emitter->code, "bar.warp.sync -1");
    else if (emitter->has_producer)
        perform(emitter->code, "bar.sync $d, $d", PLAIN_BARRIER, 1 << emitter->schedule->thread_bits);
    else
        perform(emitter->code, "bar.sync $d", PLAIN_BARRIER);
}

Words operand_words(const Emitter *emitter, const DotPlan *plan, int side, const Fragment *fragment,
                    uint32_t index, uint32_t position) {
    uint32_t word = deposit_bits((uint32_t)low_bits(plan->word_bits), plan->inner[side]);
    Words words = {0};
    for (uint32_t half = 0; half < 1u << plan->step_bits; half += 4u << plan->word_bits)
        for (int lower = 0; lower < 2 - side; lower++) {
            uint32_t at =
                operand_index(plan, side, index | (lower ? nth_bit(plan->rows, 3) : 0), position | half);
            words.items[words.count++] = pack_vector(emitter, fragment, at, word).items[0];
        }
    return words;
}
