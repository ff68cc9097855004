/* Layouts in shared memory. It has 32 banks of 4 bytes, and serves at once any threads whose accesses fall in
 * different banks: 32 threads of a warp for words, 8 for 16-byte vectors. */
#include "gpu/layout.h"

#include <string.h>

enum { ROW_BYTES = 128, EXCHANGE_BYTES = 16 * 1024 };

uint32_t swizzled(const Swizzle *swizzle, uint32_t index) {
    uint32_t offset = 0;
    FOR_EACH_BIT (bit, index)
        offset ^= swizzle->offsets[trailing_zeros(bit)];
    return offset;
}

uint32_t bit_at_place(const Swizzle *swizzle, int place) {
    uint32_t flipping = 0;
    for (int i = 0; i < MAX_TILE_BITS; i++)
        flipping |= (swizzle->offsets[i] >> place & 1) << i;
    return is_power_of_two(flipping) && swizzled(swizzle, flipping) == 1u << place ? flipping : 0;
}

/* Hands out the bits of the offset, lowest first. */
typedef struct {
    Swizzle swizzle;
    uint32_t left; /* Index bits with no place yet. */
    int place;
} Packing;

/* Places those of `bits` that are left, until the offset has `limit` bits. */
static void pack(Packing *packing, uint32_t bits, int limit) {
    FOR_EACH_BIT (bit, bits & packing->left)
        if (packing->place < limit) {
            packing->swizzle.offsets[trailing_zeros(bit)] |= 1u << packing->place++;
            packing->left ^= bit;
        }
}

static int places_in(int bytes, int element_bytes) {
    return trailing_zeros((uint64_t)larger(bytes / element_bytes, 1));
}

uint32_t written_axis(Type type, const Layout *writer) {
    uint32_t along = axis_bits(type, type.rank - 1);
    for (int axis = 0; axis < type.rank; axis++)
        if (axis_bits(type, axis) & writer->threads[0])
            along = axis_bits(type, axis);
    /* The writer's own vector comes first, even where it is a whole row and the lanes go elsewhere. */
    for (int axis = 0; axis < type.rank; axis++)
        if (type.shape[axis] * element_bytes(type) == VECTOR_BYTES &&
            !(axis_bits(type, axis) & ~writer->registers) && lowest_bit(along) & ~writer->registers)
            along = axis_bits(type, axis);
    return along;
}

Swizzle row_swizzle(Type type, uint32_t along) {
    int piece = places_in(VECTOR_BYTES, element_bytes(type));
    int row = places_in(ROW_BYTES, element_bytes(type));
    Packing packing = {.left = index_bits(type)};
    pack(&packing, along, row);
    uint32_t pieces = (uint32_t)(low_bits(packing.place) & ~low_bits(piece));
    uint32_t across = packing.left & ~along;
    pack(&packing, across, MAX_TILE_BITS);
    pack(&packing, along, MAX_TILE_BITS);
    FOR_EACH_BIT (bit, across)
        packing.swizzle.offsets[trailing_zeros(bit)] ^=
            swizzled(&packing.swizzle, bit) >> (row - piece) & pieces;
    return packing.swizzle;
}

bool has_rows_along(Type type, const Swizzle *swizzle, uint32_t along) {
    Swizzle rows = row_swizzle(type, along);
    return !memcmp(&rows, swizzle, sizeof rows);
}

Swizzle swizzle_after_view(const Inst *view, const Swizzle *swizzle) {
    Swizzle after = {0};
    FOR_EACH_BIT (bit, index_bits(result(view)->type))
        after.offsets[trailing_zeros(bit)] = swizzled(swizzle, source_index(view, bit));
    return after;
}

static uint32_t first_bits(uint32_t bits, int count) {
    return deposit_bits((uint32_t)low_bits(count), bits);
}

/* A reader can use ldmatrix if the writer's 16-byte vector is its own word and then its first two lanes.
 * With the sides swapped, a writer can use stmatrix. */
static uint32_t matrix_row(const Layout *from, const Layout *to, int element_bytes) {
    uint32_t lanes = held_by(to, 0, 2);
    uint32_t below = from->registers & to->registers & (to->threads[0] - 1);
    uint32_t word = first_bits(below, places_in(BANK_BYTES, element_bytes));
    bool fits = to->threads[0] < to->threads[1] && !(lanes & ~from->registers);
    return fits && element_bytes << count_bits(word | lanes) == VECTOR_BYTES && element_bytes <= BANK_BYTES
               ? word | lanes
               : 0;
}

/* A writer can use stmatrix.trans if its last three lanes are the reader's 16-byte vector. */
static uint32_t matrix_column(const Layout *from, const Layout *to, int element_bytes) {
    uint32_t lanes = held_by(from, 2, LANE_BITS);
    bool ascends = from->threads[2] < from->threads[3] && from->threads[3] < from->threads[4];
    return element_bytes == 2 && ascends && count_bits(lanes & to->registers) == 3 ? lanes : 0;
}

/* Leaves out some of `bits`, until the offset would have no more than `limit`; returns them. */
static uint32_t take_turns(Packing *packing, uint32_t bits, int limit) {
    uint32_t all = packing->left;
    while (packing->place + count_bits(packing->left) > limit && bits & packing->left)
        packing->left ^= highest_bit(bits & packing->left);
    return all ^ packing->left;
}

/* How the two sides of an exchange move their elements. */
typedef struct {
    enum { MOVE_PLAIN, MOVE_LDMATRIX, MOVE_STMATRIX, MOVE_STMATRIX_TRANS } kind;
    uint32_t vector; /* The index bits that would best lie side by side. */
} Move;

static Move choose_move(const Layout *from, const Layout *to, int element_bytes) {
    uint32_t vector = matrix_row(from, to, element_bytes);
    if (vector)
        return (Move){MOVE_LDMATRIX, vector};
    vector = matrix_row(to, from, element_bytes);
    if (vector)
        return (Move){MOVE_STMATRIX, vector};
    vector = matrix_column(from, to, element_bytes);
    if (vector)
        return (Move){MOVE_STMATRIX_TRANS, vector};
    return (Move){MOVE_PLAIN, from->registers & to->registers};
}

/* The index bits in which the writes that are served together differ. `together` counts lane bits. */
static uint32_t written_together(Move move, const Layout *from, const Packing *packing, int together) {
    switch (move.kind) {
    case MOVE_STMATRIX: return held_by(from, 2, LANE_BITS);
    case MOVE_STMATRIX_TRANS: return lowest_bit(from->registers & packing->left) | held_by(from, 0, 2);
    default: return held_by(from, 0, together);
    }
}

/* The lowest offset bits go to a vector that both sides can move whole. The bits that choose a bank then go
 * to the lanes that write together; and each lane bit that only the readers have also flips a bank bit that
 * only the writers have, so that neither side meets a conflict. */
Exchange plan_exchange(const Layout *from, const Layout *to, int element_bytes) {
    Exchange exchange = {0};
    Packing packing = {.left = to->registers | held_by(to, 0, MAX_THREAD_BITS)};
    Move move = choose_move(from, to, element_bytes);
    pack(&packing, move.vector, places_in(VECTOR_BYTES, element_bytes));
    exchange.rounds =
        take_turns(&packing, from->registers & to->registers, places_in(EXCHANGE_BYTES, element_bytes));
    exchange.rounds |= take_turns(&packing, to->registers, places_in(2 * EXCHANGE_BYTES, element_bytes));

    int row = places_in(ROW_BYTES, element_bytes);
    int together = smaller(row - packing.place, LANE_BITS);
    uint32_t writers = written_together(move, from, &packing, together);
    uint32_t readers = move.kind == MOVE_LDMATRIX ? held_by(to, 2, LANE_BITS) : held_by(to, 0, together);
    pack(&packing, ~(writers | readers), places_in(BANK_BYTES, element_bytes));
    pack(&packing, writers, row);
    pack(&packing, readers, row);
    uint32_t spare_banks = writers & ~readers & ~packing.left;
    FOR_EACH_BIT (bit, readers & packing.left) {
        packing.swizzle.offsets[trailing_zeros(bit)] = swizzled(&packing.swizzle, lowest_bit(spare_banks));
        spare_banks ^= lowest_bit(spare_banks);
    }
    pack(&packing, packing.left, MAX_TILE_BITS);
    exchange.swizzle = packing.swizzle;
    exchange.bytes = element_bytes << packing.place;
    return exchange;
}

bool can_shuffle(const Layout *from, const Layout *to) {
    bool leaves_thread = false;
    for (int i = 0; i < MAX_THREAD_BITS; i++)
        if (from->threads[i] && from->threads[i] != to->threads[i]) {
            if (i >= LANE_BITS)
                return false;
            leaves_thread = true;
        }
    /* A lane cannot know which of its registers another wants, so it must offer each of them. */
    int offers = 1 << count_bits(from->registers & ~to->registers);
    return !leaves_thread || offers <= 2 || offers * register_count(to) <= 8;
}
