/* Searches a Paste, by backtracking. paste.h gives the patterns' grammar. */
#include "doctor/paste.h"

#include <ctype.h>
#include <string.h>

enum { SHORT_SKIP = 120, LONG_SKIP = 500, MAX_DIGITS = 9, MAX_VERSION_DIGITS = 3 };

/* The | or } that ends this alternative, or the end of the pattern. */
static const char *end_of_alternative(const char *pattern) {
    for (int depth = 0; *pattern && (depth || (*pattern != '|' && *pattern != '}')); pattern++)
        depth += (*pattern == '{') - (*pattern == '}');
    return pattern;
}

static const char *next_alternative(const char *pattern) {
    const char *end = end_of_alternative(pattern);
    return *end == '|' ? end + 1 : NULL;
}

static bool is_edge(const Paste *paste, int at) {
    return !at || paste->gaps[at] || !isalnum(paste->text[at]) || !isalnum(paste->text[at - 1]);
}

/* Returns the end of the digits at `at`, or 0. They run on over a wrap, unless that makes them too many. */
static int read_digits(const Paste *paste, int at, int most, int *number) {
    int end = 0, value = 0;
    for (int next = at; next - at < most && isdigit(paste->text[next]);) {
        value = 10 * value + paste->text[next++] - '0';
        if (!isdigit(paste->text[next]) || paste->gaps[next]) {
            end = next;
            *number = value;
        }
        if (paste->gaps[next] && paste->gaps[next] != GAP_WRAP)
            break;
    }
    return end;
}

static int read_next_part(const Paste *paste, int at, int *number) {
    bool is_joined =
        paste->text[at] == '.' && paste->gaps[at] != GAP_SPACE && paste->gaps[at + 1] != GAP_SPACE;
    return is_joined ? read_digits(paste, at + 1, MAX_VERSION_DIGITS, number) : 0;
}

static int read_version(const Paste *paste, int at, int *number) {
    int major = 0, minor = 0, patch = 0, end = read_digits(paste, at, MAX_VERSION_DIGITS, &major);
    if (!end || !(end = read_next_part(paste, end, &minor)))
        return 0;
    *number = 100 * major + (minor < 100 ? minor : 99);
    int patch_end = read_next_part(paste, end, &patch);
    return patch_end ? patch_end : end;
}

static int capture(const Paste *paste, int at, char kind, Match *match) {
    int number = 0,
        end = kind == '#' ? read_digits(paste, at, MAX_DIGITS, &number) : read_version(paste, at, &number);
    match->numbers[1] = match->numbers[0];
    match->numbers[0] = number;
    match->version_start = at;
    match->version_end = end;
    return end;
}

static bool match_rest(const Paste *paste, int at, const char *pattern, Match found, Match *match);

static bool match_either(const Paste *paste, int at, const char *pattern, Match found, Match *match) {
    for (; pattern; pattern = next_alternative(pattern))
        if (match_rest(paste, at, pattern, found, match))
            return true;
    return false;
}

static bool match_later(const Paste *paste, int at, int most, const char *pattern, Match found,
                        Match *match) {
    for (int next = at; next <= at + most && next <= paste->length; next++)
        if (match_rest(paste, next, pattern, found, match))
            return true;
    return false;
}

static bool match_rest(const Paste *paste, int at, const char *pattern, Match found, Match *match) {
    for (; *pattern; pattern++)
        switch (*pattern) {
        case ' ':
        case '}': break;
        case '|': /* This alternative has matched, so pass over the next. */
            pattern = end_of_alternative(pattern + 1) - 1;
            break;
        case '{': return match_either(paste, at, pattern + 1, found, match);
        case '*':
        case '~':
            return match_later(paste, at, *pattern == '*' ? SHORT_SKIP : LONG_SKIP, pattern + 1, found,
                               match);
        case '^':
            if (!is_edge(paste, at))
                return false;
            break;
        case '?':
            if (!paste->text[at++])
                return false;
            break;
        case '#':
        case '@':
            if (!(at = capture(paste, at, *pattern, &found)))
                return false;
            break;
        default:
            if (paste->text[at++] != *pattern)
                return false;
        }
    found.end = at;
    *match = found;
    return true;
}

bool match_at(const Paste *paste, int at, const char *pattern, Match *match) {
    return match_either(paste, at, pattern, (Match){at}, match);
}

/* Notes the pairs of characters that can begin a match, so that a search of a long log tries few places. */
typedef struct {
    bool follows[128][128];
} Openings;

static void note_openings(Openings *openings, const char *pattern, int first) {
    for (; *pattern; pattern++) {
        if (*pattern == '|') {
            pattern = end_of_alternative(pattern + 1) - 1;
        } else if (*pattern == '{') {
            for (pattern++; pattern; pattern = next_alternative(pattern))
                note_openings(openings, pattern, first);
            return;
        } else if (strchr("#@*~?", *pattern)) {
            break;
        } else if (!strchr(" }^", *pattern) && first) {
            openings->follows[first][(unsigned char)*pattern] = true;
            return;
        } else if (!strchr(" }^", *pattern)) {
            first = (unsigned char)*pattern;
        }
    }
    if (first)
        memset(openings->follows[first], true, sizeof openings->follows[first]);
    else
        memset(openings->follows['0'], true,
               10 * sizeof openings->follows['0']); /* None begins with a skip. */
}

bool find_next(const Paste *paste, const char *pattern, Match *match) {
    Openings openings = {0};
    for (const char *alternative = pattern; alternative; alternative = next_alternative(alternative))
        note_openings(&openings, alternative, 0);
    const unsigned char *text = (const unsigned char *)paste->text;
    for (int at = match->end; at < paste->length; at++)
        if (openings.follows[text[at]][text[at + 1]] && match_at(paste, at, pattern, match))
            return true;
    return false;
}

bool contains(const Paste *paste, const char *pattern) {
    return find_next(paste, pattern, &(Match){0});
}

bool is_preceded(const Paste *paste, int at, int reach, const char *pattern) {
    Match match;
    for (int start = at > reach ? at - reach : 0; start < at; start++)
        if (match_at(paste, start, pattern, &match) && match.end <= at)
            return true;
    return false;
}
