/* Searches a Paste, with the C library's regular expressions. */
#include "base/bits.h"
#include "base/text.h"
#include "doctor/paste.h"

#include <ctype.h>
#include <string.h>

/* A match that is tied to a place is a phrase, so it is looked for no further than this. */
enum { LONGEST_PHRASE = 64, MAX_DIGITS = 9 };

typedef enum { UNANCHORED, ANCHORED_AT_START, ANCHORED_AT_END } Anchor;

static const char *spell_out(Compiler *compiler, const char *pattern, Anchor anchor) {
    Text text = {.compiler = compiler};
    append(&text, anchor == ANCHORED_AT_START ? "^(" : "(");
    for (const char *next = pattern; *next; next++)
        if (*next != ' ')
            append_bytes(&text, next, 1);
    append(&text, anchor == ANCHORED_AT_END ? ")$" : ")");
    return text.bytes;
}

static const regex_t *expression_for(Paste *paste, const char *pattern, Anchor anchor) {
    Compiler *compiler = paste->compiler;
    const uintptr_t key[] = {(uintptr_t)pattern, anchor};
    void **place = map_place(compiler, &paste->expressions_by_pattern, key, sizeof key);
    if (*place)
        return *place;

    regex_t *expression = NEW(compiler, regex_t);
    int error = regcomp(expression, spell_out(compiler, pattern, anchor), REG_EXTENDED);
    if (error)
        fail_internal(compiler, (Span){0}, "regcomp gives error %d for %s", error, pattern);
    PUSH(compiler, paste->expressions, expression);
    *place = expression;
    return expression;
}

void close_paste(Paste *paste) {
    for (int i = 0; i < paste->expressions.count; i++)
        regfree(paste->expressions.items[i]);
    paste->expressions.count = 0;
}

static bool search(Paste *paste, Excerpt within, const char *pattern, Anchor anchor, Excerpt *found) {
    int start = larger(within.start, 0);
    int end = smaller(within.end, paste->length);
    if (start >= end)
        return false;
    regmatch_t match = {.rm_so = 0, .rm_eo = end - start};
    if (regexec(expression_for(paste, pattern, anchor), paste->text + start, 1, &match, REG_STARTEND))
        return false;
    *found = (Excerpt){start + (int)match.rm_so, start + (int)match.rm_eo};
    return true;
}

bool is_edge(const Paste *paste, int at) {
    return !at || paste->gaps[at] || !isalnum(paste->text[at]) || !isalnum(paste->text[at - 1]);
}

/* The longest match may stop inside a word where a shorter one does not, as "a10g" does in "A10 GPU". */
static bool shorten_to_words(Paste *paste, const char *pattern, Excerpt *match) {
    if (!is_edge(paste, match->start))
        return false;
    while (!is_edge(paste, match->end)) {
        Excerpt shorter;
        bool is_found = find_in(paste, (Excerpt){match->start, match->end - 1}, pattern, &shorter);
        if (!is_found || shorter.start != match->start)
            return false;
        *match = shorter;
    }
    return true;
}

bool find_in(Paste *paste, Excerpt within, const char *pattern, Excerpt *found) {
    return search(paste, within, pattern, UNANCHORED, found);
}

bool find_words_in(Paste *paste, Excerpt within, const char *pattern, Excerpt *found) {
    for (Excerpt match; find_in(paste, within, pattern, &match); within.start = match.start + 1)
        if (shorten_to_words(paste, pattern, &match)) {
            *found = match;
            return true;
        }
    return false;
}

bool find_next(Paste *paste, const char *pattern, Excerpt *found) {
    return find_in(paste, (Excerpt){found->end, paste->length}, pattern, found);
}

bool find_next_words(Paste *paste, const char *pattern, Excerpt *found) {
    return find_words_in(paste, (Excerpt){found->end, paste->length}, pattern, found);
}

bool contains(Paste *paste, Excerpt within, const char *pattern) {
    return find_in(paste, within, pattern, &(Excerpt){0});
}

bool contains_words(Paste *paste, Excerpt within, const char *pattern) {
    return find_words_in(paste, within, pattern, &(Excerpt){0});
}

int match_at(Paste *paste, int at, const char *pattern) {
    Excerpt match;
    return search(paste, after(at, LONGEST_PHRASE), pattern, ANCHORED_AT_START, &match) ? match.end : NOWHERE;
}

bool precedes_words(Paste *paste, int at, const char *pattern) {
    Excerpt match = {at, match_at(paste, at, pattern)};
    return match.end != NOWHERE && shorten_to_words(paste, pattern, &match);
}

bool follows_words(Paste *paste, int at, const char *pattern) {
    Excerpt within = before(at, LONGEST_PHRASE);
    for (Excerpt match; search(paste, within, pattern, ANCHORED_AT_END, &match);
         within.start = match.start + 1)
        if (is_edge(paste, match.start))
            return true;
    return false;
}

/* Such as "2. " or "10) " at the start of a line. */
static bool starts_list_item(const Paste *paste, int at) {
    if (!starts_line(paste, at))
        return false;
    int end = isdigit(paste->text[at + 1]) ? at + 2 : at + 1;
    return (paste->text[end] == '.' || paste->text[end] == ')') && paste->gaps[end + 1] == GAP_SPACE;
}

int read_number(const Paste *paste, int at, int *number) {
    int end = at;
    *number = 0;
    while (isdigit(paste->text[end])) {
        if (end > at && (!is_joined(paste, end) || starts_list_item(paste, end)))
            break;
        if (end - at == MAX_DIGITS)
            return NOWHERE;
        *number = 10 * *number + paste->text[end++] - '0';
    }
    return end > at ? end : NOWHERE;
}
