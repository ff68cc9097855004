#include "base/os.h"

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

double now_in_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 1e3 * (double)now.tv_sec + 1e-6 * (double)now.tv_nsec;
}

const char *environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool environment_flag(const char *name) {
    const char *value = environment(name);
    return value && strcmp(value, "0") != 0;
}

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

bool find_symbol(void *library, const char *name, void *place) {
    void *symbol = dlsym(library, name);
    memcpy(place, &symbol, sizeof symbol);
    return symbol;
}

char *read_file(const char *path, size_t *size) {
    int file = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file < 0)
        return NULL;
    struct stat status;
    char *bytes = NULL;
    if (!fstat(file, &status) && S_ISREG(status.st_mode) && (bytes = malloc((size_t)status.st_size + 1))) {
        *size = (size_t)status.st_size;
        bytes[*size] = '\0';
        if (!read_exactly(file, bytes, *size)) {
            free(bytes);
            bytes = NULL;
        }
    }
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
