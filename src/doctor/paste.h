/* Pasted text, reduced to what survives terminals, editors, mail and chat, and the ways to search it.
 *
 * A terminal may break a line inside any word, so no search can rely on spacing. The text is therefore kept
 * with its spacing squeezed out: "Driver Ver\nsion: 470" is "driverversion:470". What stood between two
 * characters is kept on the side, for the questions that need it. */
#ifndef EFT_DOCTOR_PASTE_H
#define EFT_DOCTOR_PASTE_H

#include "base/map.h"

#include <regex.h>

/* What stood before a character. */
enum {
    GAP_HYPHEN = 1,     /* Or an underscore. */
    GAP_SPACE = 2,      /* Or a quotation mark, a table's rule, or a word in another script. */
    GAP_WRAP = 4,       /* The end of a line so full that it may have been cut. */
    GAP_LINE = 8,       /* The end of a line, unless it was surely cut. */
    GAP_PARAGRAPH = 16, /* A blank line. */
    GAP_RULE = 32,      /* Markdown's horizontal rule, after a blank line. */
};

/* What a character is part of. */
enum {
    MARK_QUOTED = 1,  /* A line that begins with "> ". */
    MARK_LISTING = 2, /* A numbered line of source code in a traceback. */
    MARK_ASIDE = 4,   /* Advice, a requirement, the past, or a setup that works. */
};

typedef struct {
    Compiler *compiler;
    char *text;            /* Lower-case ASCII, then a NUL. */
    uint8_t *gaps, *marks; /* For each character, and for the NUL. */
    int length;

    Map expressions_by_pattern;
    VECTOR(regex_t *) expressions;
} Paste;

typedef struct {
    int start, end;
} Excerpt;

/* `bytes` is UTF-8, or any encoding in which ASCII has its usual codes. */
Paste read_paste(Compiler *compiler, const char *bytes, size_t size);
/* Frees what searches keep outside the arena. */
void close_paste(Paste *paste);

/* A pattern is a POSIX extended regular expression, whose spaces are only for the reader. It is compiled once
 * and known by its address from then on. Every search gives the longest of the leftmost matches. */

enum { NOWHERE = -1 };

bool find_in(Paste *paste, Excerpt within, const char *pattern, Excerpt *found);
/* The match must also begin and end at the edge of a word. */
bool find_words_in(Paste *paste, Excerpt within, const char *pattern, Excerpt *found);

/* These search from found->end, so that a loop visits every match. */
bool find_next(Paste *paste, const char *pattern, Excerpt *found);
bool find_next_words(Paste *paste, const char *pattern, Excerpt *found);

bool contains(Paste *paste, Excerpt within, const char *pattern);
bool contains_words(Paste *paste, Excerpt within, const char *pattern);

/* The end of the match that begins at `at`, or NOWHERE. */
int match_at(Paste *paste, int at, const char *pattern);
/* Whether matching words begin at `at`, and whether such words end there. */
bool precedes_words(Paste *paste, int at, const char *pattern);
bool follows_words(Paste *paste, int at, const char *pattern);

static inline Excerpt whole(const Paste *paste) {
    return (Excerpt){0, paste->length};
}

/* These may reach outside the text, which a search allows. */
static inline Excerpt before(int at, int reach) {
    return (Excerpt){at - reach, at};
}
static inline Excerpt after(int at, int reach) {
    return (Excerpt){at, at + reach};
}

/* Whether a word may begin or end here. */
bool is_edge(const Paste *paste, int at);

/* Whether the character at `at` may continue the word or number before it. */
static inline bool is_joined(const Paste *paste, int at) {
    int gap = paste->gaps[at];
    return gap & GAP_WRAP ? !(gap & (GAP_HYPHEN | GAP_SPACE | GAP_PARAGRAPH)) : !gap;
}

static inline bool starts_line(const Paste *paste, int at) {
    return !at || paste->gaps[at] & GAP_LINE;
}

/* Reads the whole number at `at` and returns its end, or NOWHERE. */
int read_number(const Paste *paste, int at, int *number);

#endif
