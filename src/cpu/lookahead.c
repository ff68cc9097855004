/* Chooses the lines to fetch next. See lookahead.h. */
#include "cpu/lookahead.h"

enum { LONGEST_STRETCH = 4 * TURN_BYTES };

/* Returns false if that was its last row. */
static bool advance(Lookahead *lookahead, int slot, uintptr_t bytes) {
    Area *area = &lookahead->areas[slot];
    lookahead->done[slot] += bytes;
    if (lookahead->done[slot] < area->length)
        return true;
    lookahead->done[slot] = 0;
    area->start += area->spacing;
    if (--area->rows == 0)
        lookahead->pending &= ~(1u << slot);
    return area->rows;
}

void visit_next_area(Lookahead *lookahead) {
    unsigned later = lookahead->pending >> lookahead->turn << lookahead->turn;
    int slot = __builtin_ctz(later ? later : lookahead->pending);
    lookahead->turn = (unsigned)slot + 1;
    const Area *area = &lookahead->areas[slot];
    uintptr_t stretch = (area->length - lookahead->done[slot]) / TURN_BYTES * TURN_BYTES;
    if (stretch > LONGEST_STRETCH)
        stretch = LONGEST_STRETCH;
    if (stretch) {
        lookahead->next = area->start + lookahead->done[slot];
        lookahead->end = lookahead->next + stretch;
        advance(lookahead, slot, stretch);
        return;
    }
    for (int line = 0; line < LINES_PER_TURN; line++) {
        __builtin_prefetch((const void *)(area->start + lookahead->done[slot]), 0, 2);
        if (!advance(lookahead, slot, CACHE_LINE))
            break;
    }
}
