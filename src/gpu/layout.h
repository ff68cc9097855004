/* Where a tile's elements are: in which thread's registers, or at which place in shared memory.
 *
 * Both are linear maps over GF(2) (Zhou et al., "Linear Layouts", 2025) on the bits of an element's row-major
 * index. Take a 4 x 64 tile, whose index is `r1 r0 c5 c4 c3 c2 c1 c0`, on two warps:
 *
 *     lane bits 0..4 -> c1 c2 c3 c4 c5      warp bit 0 -> r0      registers: c0, r1
 *
 * Lane 3 of warp 1 has set c1, c2 and r0, so it holds rows 1 and 3 of columns 6 and 7. A thread bit that maps
 * to no index bit makes threads hold copies. Registers are just the index bits left over, in order, so two
 * layouts that differ only by renaming registers are equal, and a reshape changes nothing. */
#ifndef EFT_GPU_LAYOUT_H
#define EFT_GPU_LAYOUT_H

#include "base/bits.h"
#include "ir/facts.h"

enum { LANE_BITS = 5, WARPGROUP_BITS = 7, MAX_THREAD_BITS = 10, VECTOR_BYTES = 16, REGISTER_BYTES = 4 };

typedef struct {
    uint32_t threads[MAX_THREAD_BITS]; /* For each bit of the thread id: one index bit, or none. */
    uint32_t registers;                /* The index bits along which one thread's elements differ. */
} Layout;

/* The index bits held by the thread bits from `first` up to `last`. */
uint32_t held_by(const Layout *layout, int first, int last);
static inline uint32_t lane_bits(const Layout *layout) {
    return held_by(layout, 0, LANE_BITS);
}
static inline uint32_t warp_bits(const Layout *layout) {
    return held_by(layout, LANE_BITS, MAX_THREAD_BITS);
}
static inline int register_count(const Layout *layout) {
    return 1 << count_bits(layout->registers);
}
/* Which of a thread's registers holds the element with this index. */
static inline int register_of(const Layout *layout, uint32_t index) {
    return (int)extract_bits(index, layout->registers);
}
/* The thread bits that hold any of these index bits. */
uint32_t threads_holding(const Layout *layout, uint32_t bits);
bool same_layout(const Layout *a, const Layout *b);

/* Gives the registers whichever of the index bits `all` no thread bit holds. */
Layout completed(Layout layout, uint32_t all);
/* The part of the tile where `bits` are clear; threads that differed by them now hold copies. */
Layout without_bits(Layout layout, uint32_t bits);
/* Each thread also holds the elements that differ from its own by `bits`. */
Layout with_registers(Layout layout, uint32_t bits);
/* Moves `bits` from the registers to those of the first `thread_bits` that hold nothing, while any do. */
Layout with_spare_threads(Layout layout, uint32_t bits, int thread_bits);
/* The thread bits that hold `threads` take over `registers` instead, highest first, until either runs out. */
Layout with_bits_traded(Layout layout, uint32_t threads, uint32_t registers);
/* The index bits `from` become the bits `to`, in order, and all others are dropped. */
Layout with_bits_moved(Layout layout, uint32_t from, uint32_t to);
/* What the operand of a view or split needs, for the result to be free in `layout`. */
Layout layout_before_view(const Inst *view, Layout layout);
/* The reverse, for a reshape, a permute, a split or a join. */
Layout layout_after_view(const Inst *view, Layout layout);

/* How often elements that differ by an index bit are combined. */
typedef struct {
    int along[MAX_TILE_BITS];
} Traffic;

/* The busiest bits go to registers, the next to lanes and the rest to warps. */
Layout layout_for_traffic(Type type, const Traffic *traffic, int thread_bits);

/* Global memory (coalesce.c). */

enum { SECTOR_BYTES = 32, LINE_BYTES = 128 };

/* The width of one bank of shared memory. */
enum { BANK_BYTES = 4 };

/* What a sample of its addresses says of an access whose elements lie far apart (gathers.c). */
typedef struct {
    const uint64_t *addresses; /* By index. */
    uint32_t bits, lanes;      /* All the index bits, and those that lanes had best hold. */
    int cost;                  /* Of a request by those lanes. */
} Gather;

/* For a tile of at least a warp's worth of elements. */
Gather plan_gather(const uint64_t *addresses, Type type);
/* How much more a request costs in this layout. */
int excess_cost(const Gather *gather, const Layout *layout);
/* In the same units, what it takes to pass a tile through shared memory. */
enum { CONVERSION_COST = 8 };

/* `mask` and `gather` may be NULL. */
typedef struct {
    const Facts *pointers, *mask;
    const Gather *gather;
    Type type;  /* Of the elements. */
    int widest; /* The most bytes that one instruction can move. */
} GlobalAccess;

/* The index bits of the axis along which elements are likely to be neighbours in memory; or 0. */
uint32_t contiguous_axis(GlobalAccess access);
/* The index bits that are likely to lead to another cache line. */
uint32_t bits_beyond_line(GlobalAccess access);
/* Whether it is large, and no index bit is likely to lead to another element of the same line. */
bool is_scattered(GlobalAccess access);
/* The index bits, among `registers`, that one instruction can move together. */
uint32_t vector_bits(GlobalAccess access, uint32_t registers);
/* Neighbouring threads take neighbouring vectors. With `spread`, vectors shrink to give every thread work. */
Layout coalesced_layout(GlobalAccess access, int thread_bits, bool spread);
/* Whether accessing memory straight from `layout` wastes so little that a conversion would not pay. */
bool is_coalesced_enough(GlobalAccess access, const Layout *layout, bool is_load);
/* Whether lanes follow another axis first, and so leave a warp no more than a sector of each row. */
bool is_transposed_thinly(GlobalAccess access, const Layout *layout);
/* As if the tile were a dense row-major array. */
Layout default_layout(Type type, int thread_bits);

/* Shared memory (swizzle.c). */

typedef struct {
    uint32_t offsets[MAX_TILE_BITS]; /* What each index bit flips in the offset, counted in elements. */
} Swizzle;

uint32_t swizzled(const Swizzle *swizzle, uint32_t index);
/* The index bit that is the only one to flip bit `place` of the offset and flips nothing else; or 0. */
uint32_t bit_at_place(const Swizzle *swizzle, int place);
/* The index bits of the axis that a layout's vectors and first lanes follow. */
uint32_t written_axis(Type type, const Layout *writer);
/* Rows of up to 128 bytes along one axis, their 16-byte pieces shuffled so that eight rows of a column fall
 * in different banks. These are the swizzles that wgmma knows. */
Swizzle row_swizzle(Type type, uint32_t along);
bool has_rows_along(Type type, const Swizzle *swizzle, uint32_t along);
Swizzle swizzle_after_view(const Inst *view, const Swizzle *swizzle);

/* How a tile passes from one layout to another through shared memory. */
typedef struct {
    Swizzle swizzle;
    uint32_t rounds; /* The reader's register bits that take turns, to bound the memory. */
    int bytes;
} Exchange;

Exchange plan_exchange(const Layout *from, const Layout *to, int element_bytes);
/* Whether selects and a few shuffles can do it instead. */
bool can_shuffle(const Layout *from, const Layout *to);

#endif
