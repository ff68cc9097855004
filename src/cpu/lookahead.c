/* Chooses the lines to fetch next. See lookahead.h. */
#include "cpu/lookahead.h"

enum { LONGEST_STRETCH = 4 * TURN_BYTES };

/* False if the area has no others. */
static bool finish_rows(Lookahead *lookahead, int slot, int rows) {
    Area *area = &lookahead->areas[slot];
    area->start += area->spacing * (uintptr_t)rows;
    area->rows -= rows;
    if (area->rows > 0)
        return true;
    lookahead->pending &= ~(1u << slot);
    return false;
}

/* These bytes have been asked for, in each of the area's first rows. */
static void advance(Lookahead *lookahead, int slot, uintptr_t bytes, int rows) {
    lookahead->done[slot] += bytes;
    if (lookahead->done[slot] < lookahead->areas[slot].length)
        return;
    lookahead->done[slot] = 0;
    finish_rows(lookahead, slot, rows);
}

static void begin_stretch(Lookahead *lookahead, int slot, uintptr_t bytes) {
    const Area *area = &lookahead->areas[slot];
    lookahead->next = area->start + lookahead->done[slot];
    lookahead->end = lookahead->next + bytes;
    advance(lookahead, slot, bytes, 1);
}

/* Short rows are often a power of two apart, and would crowd a few sets of the first-level cache. */
static void fetch_across_rows(Lookahead *lookahead, int slot) {
    const Area *area = &lookahead->areas[slot];
    uintptr_t done = lookahead->done[slot];
    for (int line = 0; line < LINES_PER_TURN; line++) {
        __builtin_prefetch((const void *)(area->start + done), 0, INTO_SECOND_LEVEL);
        done += CACHE_LINE;
        if (done < area->length)
            continue;
        done = 0;
        if (!finish_rows(lookahead, slot, 1))
            break;
    }
    lookahead->done[slot] = done;
}

/* Some area is pending. */
static int next_slot(const Lookahead *lookahead) {
    unsigned later = lookahead->pending >> lookahead->turn << lookahead->turn;
    return __builtin_ctz(later ? later : lookahead->pending);
}

void visit_next_area(Lookahead *lookahead) {
    int slot = next_slot(lookahead);
    lookahead->turn = (unsigned)slot + 1;
    uintptr_t left = lookahead->areas[slot].length - lookahead->done[slot];
    if (left >= LONGEST_STRETCH)
        begin_stretch(lookahead, slot, LONGEST_STRETCH);
    else if (left >= TURN_BYTES)
        begin_stretch(lookahead, slot, left - left % TURN_BYTES);
    else
        fetch_across_rows(lookahead, slot);
}

/* It may run past the last row. */
static Column take_column(Lookahead *lookahead, int slot, int rows) {
    const Area *area = &lookahead->areas[slot];
    Column column = {.line = area->start + lookahead->done[slot], .spacing = area->spacing};
    advance(lookahead, slot, CACHE_LINE, rows);
    return column;
}

Column choose_column(Lookahead *lookahead, int trips) {
    if (lookahead->pending) {
        int slot = next_slot(lookahead);
        const Area *area = &lookahead->areas[slot];
        bool fills_column = 2 * area->rows > trips && trips >= LINES_PER_TURN;
        if (area->length < TURN_BYTES && fills_column)
            return take_column(lookahead, slot, trips);
    }
    fetch_ahead(lookahead);
    if (lookahead->is_behind)
        fetch_ahead(lookahead);
    return (Column){.line = (uintptr_t)lookahead};
}
