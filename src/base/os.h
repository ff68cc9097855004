/* What eft asks of the operating system, apart from threads. */
#ifndef EFT_BASE_OS_H
#define EFT_BASE_OS_H

#include <stdbool.h>
#include <stddef.h>

/* Since some moment in the past; never goes backwards. */
double now_in_milliseconds(void);

/* The value of an environment variable, or NULL if it is unset or empty. */
const char *environment(const char *name);
/* Whether it is set to anything but "0". */
bool environment_flag(const char *name);

/* Sets the function pointer at `place` to what a library from dlopen exports by that name, or to NULL. */
bool find_symbol(void *library, const char *name, void *place);

/* The contents of a regular file and a NUL after them, for the caller to free. NULL on any failure. */
char *read_file(const char *path, size_t *size);

typedef struct {
    const void *bytes;
    size_t size;
} Piece;

/* Follows a file's name while replace_file writes it, with a letter or digit for each X. Nobody would give a
 * copy of their own such a name. */
#define DRAFT_SUFFIX ".eft-draft-XXXXXX"

/* Replaces a file with these pieces, so that a reader sees all of the old or all of the new. Makes missing
 * folders. What it makes is private to the user. */
bool replace_file(const char *path, const Piece *pieces, int count);

#endif
