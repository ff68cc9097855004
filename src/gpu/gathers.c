/* Lanes for a gather: a load or store whose neighbours are not known to share a cache line, as where Inductor
 * transposes three axes. L1 serves a warp's request a few lines at a time, and one word of each bank at a
 * time. So this counts both, on a sample of the addresses, for each run of five index bits. */
#include "gpu/layout.h"

#include <limits.h>

enum { LANES = 1 << LANE_BITS };

/* Returns whether it was new. */
static bool add_to_set(uint64_t *set, int *count, uint64_t member) {
    for (int i = 0; i < *count; i++)
        if (set[i] == member)
            return false;
    set[(*count)++] = member;
    return true;
}

/* The lines that it touches, and the most words that it wants of one bank. */
static int request_cost(const uint64_t *addresses, uint32_t first, uint32_t lanes) {
    uint64_t lines[LANES];
    uint64_t words[LANES];
    int line_count = 0;
    int word_count = 0;
    int by_bank[LINE_BYTES / BANK_BYTES] = {0};
    int most_in_bank = 0;
    FOR_EACH_SUBSET (lane, lanes) {
        uint64_t address = addresses[first | lane];
        add_to_set(lines, &line_count, address / LINE_BYTES);
        if (add_to_set(words, &word_count, address / BANK_BYTES))
            most_in_bank = larger(most_in_bank, ++by_bank[address % LINE_BYTES / BANK_BYTES]);
    }
    return line_count + most_in_bank;
}

/* The mean over a few of the tile's requests. */
static int cost_of_lanes(const Gather *gather, uint32_t lanes) {
    static const uint32_t patterns[] = {0, 0x55555555, 0xAAAAAAAA, UINT32_MAX};
    int total = 0;
    for (int i = 0; i < COUNT_OF(patterns); i++)
        total += request_cost(gather->addresses, patterns[i] & gather->bits & ~lanes, lanes);
    return total / COUNT_OF(patterns);
}

int excess_cost(const Gather *gather, const Layout *layout) {
    return cost_of_lanes(gather, lane_bits(layout)) - gather->cost;
}

Gather plan_gather(const uint64_t *addresses, Type type) {
    Gather gather = {.addresses = addresses, .bits = index_bits(type), .cost = INT_MAX};
    for (uint32_t lanes = LANES - 1; !(lanes & ~gather.bits); lanes <<= 1) {
        int cost = cost_of_lanes(&gather, lanes);
        if (cost < gather.cost) {
            gather.lanes = lanes;
            gather.cost = cost;
        }
    }
    return gather;
}
