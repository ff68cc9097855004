/* Fetching ahead. A program reads a tile, computes, and writes a tile, so left alone the memory would idle
 * while it computes and the arithmetic while it waits. Each access therefore guesses that it will go on
 * moving as far as it last did, and the lines ahead are asked for a few at a time during the steps between. A
 * wrong guess costs only time: a prefetch cannot fault. */
#ifndef EFT_CPU_LOOKAHEAD_H
#define EFT_CPU_LOOKAHEAD_H

#include <stdbool.h>
#include <stdint.h>

enum { CACHE_LINE = 64, LOOKAHEAD_AREAS = 16, LINES_PER_TURN = 8, TURN_BYTES = LINES_PER_TURN * CACHE_LINE };

/* The localities of __builtin_prefetch. */
enum { INTO_SECOND_LEVEL = 2, INTO_FIRST_LEVEL = 3 };

/* A larger tile would push out of the cache what is being worked on. */
enum { LARGEST_AREA = 64 * 1024 };
/* A tile of fewer bytes is done with before memory answers, so it looks several moves ahead. A store needs
 * less, since it can wait in a queue. */
enum { LOAD_LEAD = 8192, STORE_LEAD = 4096 };

/* Rows of bytes. */
typedef struct {
    uintptr_t start, spacing, length;
    int rows;
} Area;

/* Starts zeroed. Areas take turns, since the first lines of each matter most: they start the processor's own
 * prefetcher. */
typedef struct {
    uintptr_t next, end;    /* The stretch of a long row that is being fetched: whole turns of it. */
    unsigned pending, turn; /* A bit for each area that has lines left; the area whose turn is next. */
    /* Some area was overtaken, so there are too few turns. More than enough come in bursts. */
    bool is_behind;
    Area areas[LOOKAHEAD_AREAS];
    uintptr_t done[LOOKAHEAD_AREAS]; /* Of its first row. */
} Lookahead;

/* What is left of the access's last guess has been overtaken. */
static inline void expect_area(Lookahead *lookahead, int access, Area area) {
    unsigned slot = (unsigned)access % LOOKAHEAD_AREAS;
    if (area.length * (uintptr_t)area.rows > LARGEST_AREA)
        return;
    if (lookahead->pending & 1u << slot)
        lookahead->is_behind = true;
    lookahead->areas[slot] = area;
    lookahead->done[slot] = 0;
    lookahead->pending |= 1u << slot;
}

static inline bool is_expecting(const Lookahead *lookahead) {
    return lookahead->pending || lookahead->next != lookahead->end;
}

/* Either begins a stretch of the next area, or fetches one turn's lines of it (lookahead.c). */
void visit_next_area(Lookahead *lookahead);

static inline void fetch_ahead(Lookahead *lookahead) {
    if (lookahead->next == lookahead->end) {
        if (!lookahead->pending)
            return;
        visit_next_area(lookahead);
        if (lookahead->next == lookahead->end)
            return;
    }
    const char *next = (const char *)lookahead->next;
    lookahead->next += TURN_BYTES;
#pragma GCC unroll 8
    for (int line = 0; line < LINES_PER_TURN; line++)
        __builtin_prefetch(next + line * CACHE_LINE, 0, INTO_FIRST_LEVEL);
}

/* A line from each of some rows. A loop that is bound by arithmetic fetches one in each trip for nothing. */
typedef struct {
    uintptr_t line, spacing;
} Column;

/* The same as share_fetching, while some area is expected (lookahead.c). */
Column choose_column(Lookahead *lookahead, int trips);

/* For a loop of so many trips. Unless the next area has about that many short rows left, this takes a turn
 * itself, and gives a column that stays where it is. */
static inline Column share_fetching(Lookahead *lookahead, int trips) {
    return is_expecting(lookahead) ? choose_column(lookahead, trips) : (Column){.line = (uintptr_t)lookahead};
}

static inline void fetch_from_column(Column *column) {
    __builtin_prefetch((const void *)column->line, 0, INTO_SECOND_LEVEL);
    column->line += column->spacing;
}

#endif
