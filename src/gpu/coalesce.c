/* Layouts that suit global memory, which moves in 32-byte sectors and at most 16 bytes a thread. */
#include "gpu/layout.h"

/* A wrong guess here costs only time. */
static uint32_t contiguous_bit(GlobalAccess access, int place) {
    return bit_with_step(access.pointers->likely, (uint64_t)element_bytes(access.type) << place);
}

uint32_t contiguous_axis(GlobalAccess access) {
    uint32_t first = contiguous_bit(access, 0);
    for (int axis = 0; axis < access.type.rank; axis++)
        if (axis_bits(access.type, axis) & first)
            return axis_bits(access.type, axis);
    return 0;
}

/* Of a tile whose neighbours are a few elements apart, as a column of a narrow table is: the index bits that
 * stay within a cache line. A warp's load takes a turn for each line that it touches. */
static uint32_t bits_within_line(GlobalAccess access) {
    uint32_t bits = 0;
    if (contiguous_bit(access, 0))
        return 0;
    FOR_EACH_BIT (bit, access.pointers->likely->known) {
        uint64_t step = access.pointers->likely->steps[trailing_zeros(bit)];
        if (step && step < LINE_BYTES)
            bits |= bit;
    }
    return bits;
}

uint32_t bits_beyond_line(GlobalAccess access) {
    const Facts *likely = access.pointers->likely;
    uint32_t bits = 0;
    FOR_EACH_BIT (bit, likely->known) {
        int64_t step = (int64_t)likely->steps[trailing_zeros(bit)];
        if (step >= LINE_BYTES || step <= -LINE_BYTES)
            bits |= bit;
    }
    return bits;
}

uint32_t vector_bits(GlobalAccess access, uint32_t registers) {
    uint32_t usable = access.mask ? registers & constant_bits(access.mask) : registers;
    uint32_t vector = 0;
    for (int bytes = 2 * element_bytes(access.type); bytes <= access.widest; bytes *= 2) {
        uint32_t bit = bit_with_step(access.pointers, (uint64_t)bytes / 2) & usable;
        if (bit <= vector ||
            alignment_without(access.pointers, vector | bit) < trailing_zeros((uint64_t)bytes))
            break;
        vector |= bit;
    }
    return vector;
}

/* The unused index bit likeliest to be next in memory: one that is known to be, else the rest of the same
 * axis or line, else the innermost, and last those along which the address does not move at all. */
static uint32_t nearest_bit(GlobalAccess access, uint32_t used) {
    uint32_t free = index_bits(access.type) & ~used;
    if (access.gather && access.gather->lanes & free)
        return lowest_bit(access.gather->lanes & free);
    uint32_t choices[] = {contiguous_bit(access, count_bits(used)), contiguous_axis(access),
                          bits_within_line(access), ~constant_bits(access.pointers), free};
    for (int i = 0; i < COUNT_OF(choices); i++)
        if (choices[i] & free)
            return lowest_bit(choices[i] & free);
    return 0;
}

Layout coalesced_layout(GlobalAccess access, int thread_bits, bool spread) {
    uint32_t all = index_bits(access.type);
    uint32_t used = vector_bits(access, all);
    while (spread && used && count_bits(all ^ used) < thread_bits)
        used ^= highest_bit(used);
    Layout layout = {0};
    for (int i = 0; i < thread_bits; i++) {
        layout.threads[i] = nearest_bit(access, used);
        used |= layout.threads[i];
    }
    return completed(layout, all);
}

/* Converting it would cost more than any way of accessing it. */
static bool is_small(GlobalAccess access) {
    int addresses = element_count(access.type) >> count_bits(constant_bits(access.pointers));
    return addresses * element_bytes(access.type) <= 1024;
}

bool is_scattered(GlobalAccess access) {
    return !contiguous_bit(access, 0) && !bits_within_line(access) && !is_small(access);
}

static bool holds_whole_lines(GlobalAccess access, const Layout *layout) {
    for (int place = 0; element_bytes(access.type) << place < LINE_BYTES; place++)
        if (!(contiguous_bit(access, place) & layout->registers))
            return false;
    return true;
}

bool is_coalesced_enough(GlobalAccess access, const Layout *layout, bool is_load) {
    if (access.gather)
        return excess_cost(access.gather, layout) <= CONVERSION_COST;
    uint32_t vector = vector_bits(access, layout->registers);
    uint32_t together = vector | lane_bits(layout);
    /* The halves of a sector that one thread moves with two full vectors meet again in the cache. But stores
     * go straight to L2, so if each thread has a line of its own, a warp makes a request for every lane. */
    bool is_full = element_bytes(access.type) << count_bits(vector) == VECTOR_BYTES;
    if (is_full && (is_load || !holds_whole_lines(access, layout)))
        together |= layout->registers;
    /* So do the elements of a vector that a thread loads one by one, because it may not be aligned. */
    for (int place = 0; is_load && element_bytes(access.type) << place < VECTOR_BYTES; place++)
        together |= contiguous_bit(access, place) & layout->registers;
    bool is_whole = true;
    for (int place = 0; element_bytes(access.type) << place < SECTOR_BYTES; place++)
        is_whole &= !(contiguous_bit(access, place) & ~together);
    bool splits_lines = count_bits(bits_within_line(access) & ~lane_bits(layout)) > 1;
    return (is_whole && !splits_lines) || is_small(access);
}

bool is_transposed_thinly(GlobalAccess access, const Layout *layout) {
    uint32_t axis = contiguous_axis(access);
    if (!(layout->threads[0] & ~axis) || is_small(access))
        return false;
    uint32_t next_sector = bit_with_step(access.pointers->likely, SECTOR_BYTES);
    return next_sector & axis & ~lane_bits(layout);
}

Layout default_layout(Type type, int thread_bits) {
    Facts dense = {.known = index_bits(type), .alignment = trailing_zeros(VECTOR_BYTES)};
    dense.likely = &dense;
    for (int i = 0; i < count_bits(dense.known); i++)
        dense.steps[i] = (uint64_t)element_bytes(type) << i;
    return coalesced_layout(
        (GlobalAccess){.pointers = &dense, .mask = NULL, .type = type, .widest = VECTOR_BYTES}, thread_bits,
        true);
}
