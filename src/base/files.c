#include "base/files.h"

#include "base/os.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool read_exactly(int file, char *bytes, size_t size) {
    while (size) {
        ssize_t done = read(file, bytes, size);
        if (done < 0 && errno == EINTR)
            continue;
        if (done <= 0)
            return false;
        bytes += done;
        size -= (size_t)done;
    }
    return true;
}

static bool write_exactly(int file, const char *bytes, size_t size) {
    while (size) {
        ssize_t done = write(file, bytes, size);
        if (done < 0 && errno == EINTR)
            continue;
        if (done <= 0)
            return false;
        bytes += done;
        size -= (size_t)done;
    }
    return true;
}

static char *read_open_file(int file, size_t *size) {
    struct stat status;
    if (fstat(file, &status) || !S_ISREG(status.st_mode))
        return NULL;
    *size = (size_t)status.st_size;
    char *bytes = malloc(*size + 1);
    if (!bytes || !read_exactly(file, bytes, *size)) {
        free(bytes);
        return NULL;
    }
    bytes[*size] = '\0';
    return bytes;
}

/* Opening a pipe would otherwise wait for its writer. */
char *read_file(const char *path, size_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return NULL;
    char *bytes = read_open_file(file, size);
    close(file);
    return bytes;
}

/* A folder that cannot be made shows when the file cannot. */
static void make_parent_folders(char *path) {
    for (char *slash = strchr(path + 1, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
}

bool replace_file(const char *path, const Piece *pieces, int count) {
    char draft[PATH_MAX];
    if (snprintf(draft, sizeof draft, "%s" DRAFT_SUFFIX, path) >= (int)sizeof draft)
        return false;
    make_parent_folders(draft);
    int file = mkostemp(draft, O_CLOEXEC);
    if (file < 0)
        return false;
    bool written = true;
    for (int i = 0; i < count && written; i++)
        written = write_exactly(file, pieces[i].bytes, pieces[i].size);
    if (!close(file) && written && !rename(draft, path))
        return true;
    unlink(draft);
    return false;
}

void touch_file(const char *path) {
    utimensat(AT_FDCWD, path, NULL, 0);
}

bool remove_file(const char *path) {
    return !unlink(path);
}

/* Takes the outcome of a call that filled in `found`. */
static bool convert_status(int outcome, const struct stat *found, FileStatus *status) {
    if (outcome)
        return false;
    *status = (FileStatus){
        .volume = found->st_dev,
        .inode = found->st_ino,
        .bytes = found->st_size,
        .modified_seconds = found->st_mtime,
        .changed_nanoseconds = (int64_t)found->st_ctim.tv_sec * 1000000000 + found->st_ctim.tv_nsec,
        .is_regular = S_ISREG(found->st_mode),
        .has_other_names = found->st_nlink > 1,
    };
    return true;
}

bool stat_file(const char *path, FileStatus *status) {
    struct stat found;
    return convert_status(stat(path, &found), &found, status);
}

bool stat_link(const char *path, FileStatus *status) {
    struct stat found;
    return convert_status(lstat(path, &found), &found, status);
}

bool stat_standard_output(FileStatus *status) {
    struct stat found;
    return convert_status(fstat(STDOUT_FILENO, &found), &found, status);
}

bool resolve_path(const char *path, char resolved[PATH_MAX]) {
    return realpath(path, resolved);
}

void list_folder(const char *folder, void (*visit)(const char *name, void *context), void *context) {
    DIR *listing = opendir(folder);
    if (!listing)
        return;
    for (const struct dirent *file = readdir(listing); file; file = readdir(listing))
        visit(file->d_name, context);
    closedir(listing);
}

bool make_temporary_folder(char folder[PATH_MAX]) {
    const char *home = environment("TMPDIR");
    return snprintf(folder, PATH_MAX, "%s/eft-XXXXXX", home ? home : "/tmp") < PATH_MAX && mkdtemp(folder);
}

void remove_folder(const char *folder) {
    rmdir(folder);
}
