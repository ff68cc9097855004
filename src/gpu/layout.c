/* The algebra of register layouts. */
#include "gpu/layout.h"

#include <string.h>

uint32_t held_by(const Layout *layout, int first, int last) {
    uint32_t bits = 0;
    for (int i = first; i < last; i++)
        bits |= layout->threads[i];
    return bits;
}

uint32_t threads_holding(const Layout *layout, uint32_t bits) {
    uint32_t threads = 0;
    for (int i = 0; i < MAX_THREAD_BITS; i++)
        threads |= layout->threads[i] & bits ? 1u << i : 0;
    return threads;
}

bool same_layout(const Layout *a, const Layout *b) {
    return !memcmp(a, b, sizeof *a);
}

Layout completed(Layout layout, uint32_t all) {
    layout.registers = all & ~held_by(&layout, 0, MAX_THREAD_BITS);
    return layout;
}

Layout without_bits(Layout layout, uint32_t bits) {
    for (int i = 0; i < MAX_THREAD_BITS; i++)
        layout.threads[i] &= ~bits;
    layout.registers &= ~bits;
    return layout;
}

Layout with_registers(Layout layout, uint32_t bits) {
    layout = without_bits(layout, bits);
    layout.registers |= bits;
    return layout;
}

Layout with_spare_threads(Layout layout, uint32_t bits, int thread_bits) {
    for (int i = 0; i < thread_bits && bits; i++) {
        if (layout.threads[i])
            continue;
        layout.threads[i] = lowest_bit(bits);
        layout.registers ^= lowest_bit(bits);
        bits ^= lowest_bit(bits);
    }
    return layout;
}

Layout with_bits_traded(Layout layout, uint32_t threads, uint32_t registers) {
    for (int i = MAX_THREAD_BITS - 1; i >= 0 && registers; i--) {
        if (!(layout.threads[i] & threads))
            continue;
        uint32_t taken = highest_bit(registers);
        layout.registers ^= taken | layout.threads[i];
        layout.threads[i] = taken;
        registers ^= taken;
    }
    return layout;
}

Layout with_bits_moved(Layout layout, uint32_t from, uint32_t to) {
    for (int i = 0; i < MAX_THREAD_BITS; i++)
        layout.threads[i] = deposit_bits(extract_bits(layout.threads[i], from), to);
    layout.registers = deposit_bits(extract_bits(layout.registers, from), to);
    return layout;
}

Layout layout_before_view(const Inst *view, Layout layout) {
    for (int i = 0; i < MAX_THREAD_BITS; i++)
        layout.threads[i] = layout.threads[i] ? source_index(view, layout.threads[i]) : 0;
    return completed(layout, index_bits(operand(view, SOURCE)->type));
}

Layout layout_after_view(const Inst *view, Layout layout) {
    Layout after = {0};
    uint32_t all = index_bits(result(view)->type);
    FOR_EACH_BIT (bit, all) {
        uint32_t holder = threads_holding(&layout, source_index(view, bit));
        if (holder)
            after.threads[trailing_zeros(holder)] = bit;
    }
    return completed(after, all);
}

static int traffic_along(const Traffic *traffic, uint32_t bit) {
    return traffic->along[trailing_zeros(bit)];
}

/* The lowest, of those that tie. */
static uint32_t busiest_bit(const Traffic *traffic, uint32_t bits) {
    uint32_t busiest = lowest_bit(bits);
    FOR_EACH_BIT (bit, bits)
        if (traffic_along(traffic, bit) > traffic_along(traffic, busiest))
            busiest = bit;
    return busiest;
}

/* Of the bits with no traffic, threads take the lowest, which suits memory. */
Layout layout_for_traffic(Type type, const Traffic *traffic, int thread_bits) {
    uint32_t left = index_bits(type);
    while (count_bits(left) > thread_bits && traffic_along(traffic, busiest_bit(traffic, left)))
        left ^= busiest_bit(traffic, left);
    Layout layout = {0};
    for (int i = 0; i < thread_bits; i++) {
        layout.threads[i] = busiest_bit(traffic, left);
        left ^= layout.threads[i];
    }
    return completed(layout, index_bits(type));
}
