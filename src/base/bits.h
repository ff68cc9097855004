/* Small integer and bit-mask helpers. */
#ifndef EFT_BASE_BITS_H
#define EFT_BASE_BITS_H

#include <stdbool.h>
#include <stdint.h>

static inline int smaller(int a, int b) {
    return a < b ? a : b;
}
static inline int larger(int a, int b) {
    return a > b ? a : b;
}
static inline int64_t clamped(int64_t number, int64_t low, int64_t high) {
    if (number < low)
        return low;
    return number > high ? high : number;
}
static inline int round_up(int number, int step) {
    return (number + step - 1) / step * step;
}

static inline bool is_power_of_two(uint64_t number) {
    return number && !(number & (number - 1));
}
static inline int count_bits(uint64_t mask) {
    return __builtin_popcountll(mask);
}
/* Of a power of two, its logarithm. Zero has 64. */
static inline int trailing_zeros(uint64_t number) {
    return number ? __builtin_ctzll(number) : 64;
}
static inline uint64_t low_bits(int count) {
    return count >= 64 ? UINT64_MAX : ((uint64_t)1 << count) - 1;
}
static inline uint32_t lowest_bit(uint32_t mask) {
    return mask & (0 - mask);
}
static inline uint32_t highest_bit(uint32_t mask) {
    return mask ? 1u << (31 - __builtin_clz(mask)) : 0;
}

static inline int64_t sign_extend(uint64_t bits, int width) {
    uint64_t sign = (uint64_t)1 << (width - 1);
    return (int64_t)(((bits & low_bits(width)) ^ sign) - sign);
}

/* Each set bit of `mask` on its own, lowest first. */
#define FOR_EACH_BIT(bit, mask) \
    for (uint32_t bit##_rest = (mask), bit; ((bit) = lowest_bit(bit##_rest)); bit##_rest ^= (bit))

/* Each number whose bits are all in `mask`, in increasing order from zero. */
/* NOLINTBEGIN(bugprone-macro-parentheses): the argument names a new variable. */
#define FOR_EACH_SUBSET(subset, mask)                                                  \
    for (uint32_t subset##_all = (mask), subset##_more = 1, subset = 0; subset##_more; \
         subset##_more = (subset) = ((subset)-subset##_all) & subset##_all)
/* NOLINTEND(bugprone-macro-parentheses) */

/* Packs the bits of `number` that `mask` selects at the low end. */
static inline uint32_t extract_bits(uint32_t number, uint32_t mask) {
    uint32_t packed = 0;
    uint32_t place = 1;
    FOR_EACH_BIT (bit, mask) {
        packed |= number & bit ? place : 0;
        place <<= 1;
    }
    return packed;
}

/* The reverse: spreads the low bits of `number` over the places that `mask` selects. */
static inline uint32_t deposit_bits(uint32_t number, uint32_t mask) {
    uint32_t spread = 0;
    FOR_EACH_BIT (bit, mask) {
        spread |= number & 1 ? bit : 0;
        number >>= 1;
    }
    return spread;
}

/* Counting from the lowest; 0 if there are too few. */
static inline uint32_t nth_bit(uint32_t mask, int n) {
    return deposit_bits(1u << n, mask);
}

static inline uint64_t gcd(uint64_t a, uint64_t b) {
    return b ? gcd(b, a % b) : a;
}

#endif
