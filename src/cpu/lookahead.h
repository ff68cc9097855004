/* Fetching ahead. A program reads a tile, computes, and writes a tile, so left alone the memory would idle
 * while it computes and the arithmetic while it waits. Each access therefore guesses that it will next move
 * as far as it last did, and the lines there are asked for a few at a time during the steps between. A wrong
 * guess costs only time: a prefetch cannot fault. */
#ifndef EFT_CPU_LOOKAHEAD_H
#define EFT_CPU_LOOKAHEAD_H

#include <stdbool.h>
#include <stdint.h>

enum { CACHE_LINE = 64, LOOKAHEAD_AREAS = 8, LINES_PER_TURN = 8 };

/* Rows of bytes. */
typedef struct {
    uintptr_t start, spacing, length;
    int rows;
} Area;

/* A queue, which starts zeroed. */
typedef struct {
    unsigned first, end;
    uintptr_t done; /* Of the first area's first row. */
    Area areas[LOOKAHEAD_AREAS];
} Lookahead;

/* If the queue is full the oldest guess goes, having most likely been overtaken. */
static inline void expect_area(Lookahead *lookahead, Area area) {
    if (lookahead->end - lookahead->first == LOOKAHEAD_AREAS) {
        lookahead->first++;
        lookahead->done = 0;
    }
    lookahead->areas[lookahead->end++ % LOOKAHEAD_AREAS] = area;
}

static inline bool is_expecting(const Lookahead *lookahead) {
    return lookahead->first != lookahead->end;
}

static inline void fetch_ahead(Lookahead *lookahead) {
    if (!is_expecting(lookahead))
        return;
    Area *area = &lookahead->areas[lookahead->first % LOOKAHEAD_AREAS];
    uintptr_t done = lookahead->done;
    for (int line = 0; line < LINES_PER_TURN; line++) {
        __builtin_prefetch((const void *)(area->start + done), 0, 2);
        if ((done += CACHE_LINE) < area->length)
            continue;
        done = 0;
        area->start += area->spacing;
        if (--area->rows == 0) {
            lookahead->first++;
            break;
        }
    }
    lookahead->done = done;
}

#endif
