/* Pasted text, reduced to what survives terminals, editors, mail and chat.
 *
 * A terminal may break a line inside any word, so no search can rely on spacing. The text is therefore kept
 * with its spacing squeezed out: "Driver Ver\nsion: 470" is "driverversion:470". What stood between two
 * characters is kept on the side, for the few questions that need it. */
#ifndef EFT_DOCTOR_PASTE_H
#define EFT_DOCTOR_PASTE_H

#include "doctor/doctor.h"

/* Where several meet, the later one in this list counts. */
typedef enum {
    GAP_NONE,
    GAP_HYPHEN, /* Or an underscore. */
    GAP_WRAP,   /* The end of a line so full that it may have been cut. */
    GAP_LINE,
    GAP_SPACE, /* Or a quotation mark, a table's rule, or a word in another script. */
} Gap;

typedef struct {
    char *text;    /* Lower-case ASCII, then a NUL. */
    uint8_t *gaps; /* The Gap before each character, and before the NUL. */
    int length;
} Paste;

Paste read_paste(Compiler *compiler, const char *bytes, size_t size);

/* Starts zeroed. `numbers` are what the pattern's last two # or @ matched, the latest first. */
typedef struct {
    int start, end;
    int numbers[2];
    int version_start, version_end;
} Match;

/* In a pattern, spaces are only for the reader, and
 *     a|b    is either,                   {a|b|}  the same within a longer pattern, here optional,
 *     #      a whole number,              @       a version with a dot, which gives 1204 for 12.4.99,
 *     *      up to 120 characters,        ~       up to 500,
 *     ^      the edge of a word,          ?       any one character. */
bool match_at(const Paste *paste, int at, const char *pattern, Match *match);
/* Finds the first match that starts at or after match->end, so that a loop visits them all. */
bool find_next(const Paste *paste, const char *pattern, Match *match);
bool contains(const Paste *paste, const char *pattern);
/* Whether a match starts within `reach` characters before `at`, and ends by then. */
bool is_preceded(const Paste *paste, int at, int reach, const char *pattern);

void read_versions(Compiler *compiler, const Paste *paste, Facts *facts);
void read_gpus(Compiler *compiler, const Paste *paste, Facts *facts);
void read_symptoms(const Paste *paste, Facts *facts);

#endif
