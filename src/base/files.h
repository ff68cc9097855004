/* Files and folders. */
#ifndef EFT_BASE_FILES_H
#define EFT_BASE_FILES_H

#include <limits.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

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

/* Sets its time of change to now. */
void touch_file(const char *path);
/* Leaves the cause of a failure in errno. */
bool remove_file(const char *path);

typedef struct {
    uint64_t volume, inode;
    int64_t bytes;
    int64_t modified_seconds;
    int64_t changed_nanoseconds; /* Unlike the last, no program can set this back. */
    bool is_regular;
    bool has_other_names; /* Hard links. */
} FileStatus;

/* Each is false if there is no such file. Only the first follows a symbolic link. */
bool stat_file(const char *path, FileStatus *status);
bool stat_link(const char *path, FileStatus *status);
bool stat_standard_output(FileStatus *status);

static inline bool is_same_file(const FileStatus *a, const FileStatus *b) {
    return a->volume == b->volume && a->inode == b->inode;
}

/* The absolute path, with no symbolic link in it. */
bool resolve_path(const char *path, char resolved[PATH_MAX]);

/* Visits each name in the folder, if there is one. The visitor must return. */
void list_folder(const char *folder, void (*visit)(const char *name, void *context), void *context);
/* A new one that is private to the user, in TMPDIR or /tmp. `folder` says what was tried, even on failure. */
bool make_temporary_folder(char folder[PATH_MAX]);
/* It must be empty. */
void remove_folder(const char *folder);

#endif
