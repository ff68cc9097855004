#include "runtime/cache.h"

#include "base/os.h"

#include <dirent.h>
#include <fcntl.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#define KERNEL_SUFFIX ".kernel"
#define WINNER_SUFFIX ".winner"

/* Listing a full cache takes a while, so only one write in so many checks its size. */
enum { DEFAULT_MEBIBYTES = 1024, WRITES_BETWEEN_TRIMS = 64 };

/* A binary's storage, which is also its file: this, the cubin, then the entry's name and the PTX, each with
 * its NUL. The key covers the build, so the layout may change freely. */
typedef struct {
    _Alignas(16) char checksum[DIGEST_LENGTH]; /* Of the key and all that follows. */
    uint64_t cubin_size, entry_size, ptx_size;
    int32_t threads, shared_bytes;
    Separation separation;
    TensorMaps tensor_maps;
} Header;

static size_t storage_size(const Header *header) {
    return sizeof *header + header->cubin_size + header->entry_size + header->ptx_size;
}

static Binary unpack(char *storage) {
    const Header *header = (const Header *)storage;
    const char *cubin = storage + sizeof *header, *entry = cubin + header->cubin_size;
    GpuProgram program = {.ptx = entry + header->entry_size,
                          .entry = entry,
                          .threads = header->threads,
                          .shared_bytes = header->shared_bytes,
                          .separation = header->separation,
                          .tensor_maps = header->tensor_maps};
    return (Binary){program, cubin, header->cubin_size, storage};
}

bool pack_binary(const GpuProgram *program, const void *cubin, size_t cubin_size, Binary *binary) {
    Header header = {.cubin_size = cubin_size,
                     .entry_size = strlen(program->entry) + 1,
                     .ptx_size = strlen(program->ptx) + 1,
                     .threads = program->threads,
                     .shared_bytes = program->shared_bytes,
                     .separation = program->separation,
                     .tensor_maps = program->tensor_maps};
    char *storage = malloc(storage_size(&header));
    if (!storage)
        return false;
    char *next = mempcpy(storage, &header, sizeof header);
    next = mempcpy(next, cubin, cubin_size);
    next = mempcpy(next, program->entry, header.entry_size);
    memcpy(next, program->ptx, header.ptx_size);
    *binary = unpack(storage);
    return true;
}

static Digest checksum(const Digest *key, const char *storage, size_t size) {
    Hasher hasher = start_digest();
    add_to_digest(&hasher, key->text, DIGEST_LENGTH);
    add_to_digest(&hasher, storage + DIGEST_LENGTH, size - DIGEST_LENGTH);
    return finish_digest(&hasher);
}

bool find_cache_folder(char folder[PATH_MAX]) {
    static const char *const places[][2] = {
        {"EFT_CACHE_DIR", ""}, {"XDG_CACHE_HOME", "/eft"}, {"HOME", "/.cache/eft"}};
    for (int i = 0; i < COUNT_OF(places); i++) {
        const char *root = environment(places[i][0]);
        if (root)
            return snprintf(folder, PATH_MAX, "%s%s", root, places[i][1]) < PATH_MAX;
    }
    return false;
}

static bool find_path(const Digest *key, const char *suffix, char path[PATH_MAX]) {
    char folder[PATH_MAX];
    return find_cache_folder(folder) &&
           snprintf(path, PATH_MAX, "%s/%s%s", folder, key->text, suffix) < PATH_MAX;
}

/* Every entry begins with its checksum. The caller frees it. */
static char *read_entry(const Digest *key, const char *suffix, size_t *size) {
    char path[PATH_MAX];
    char *storage = find_path(key, suffix, path) ? read_file(path, size) : NULL;
    if (storage && *size > DIGEST_LENGTH) {
        Digest expected = checksum(key, storage, *size);
        if (!memcmp(storage, expected.text, DIGEST_LENGTH)) {
            utimensat(AT_FDCWD, path, NULL, 0);
            return storage;
        }
    }
    free(storage);
    return NULL;
}

static int64_t size_limit(void) {
    const char *text = environment("EFT_CACHE_MAX_MB");
    char *end = NULL;
    long long mebibytes = text ? strtoll(text, &end, 10) : -1;
    return (mebibytes < 0 || mebibytes > INT32_MAX || *end ? DEFAULT_MEBIBYTES : mebibytes) << 20;
}

static bool write_entry(const Digest *key, const char *suffix, const char *storage, size_t size) {
    static atomic_uint writes;
    char path[PATH_MAX];
    if (!find_path(key, suffix, path))
        return false;
    Digest sum = checksum(key, storage, size);
    const Piece pieces[] = {{sum.text, DIGEST_LENGTH}, {storage + DIGEST_LENGTH, size - DIGEST_LENGTH}};
    bool is_written = replace_file(path, pieces, COUNT_OF(pieces));
    if (writes++ % WRITES_BETWEEN_TRIMS == 0)
        trim_cache(size_limit());
    return is_written;
}

static bool has_size(const Header *header, size_t size) {
    return size > sizeof *header && header->cubin_size < size && header->entry_size < size &&
           header->ptx_size < size && storage_size(header) == size;
}

bool read_cached_binary(const Digest *key, Binary *binary) {
    size_t size = 0;
    char *storage = read_entry(key, KERNEL_SUFFIX, &size);
    if (storage && has_size((const Header *)storage, size)) {
        *binary = unpack(storage);
        return true;
    }
    free(storage);
    return false;
}

void write_cached_binary(const Digest *key, const Binary *binary) {
    write_entry(key, KERNEL_SUFFIX, binary->storage, storage_size((const Header *)binary->storage));
}

#define WINNER_HEADING "\neft winner 1\n"

int read_cached_winner(const Digest *key) {
    size_t size = 0, skipped = strlen(WINNER_HEADING);
    char *storage = read_entry(key, WINNER_SUFFIX, &size);
    bool is_known = storage && !strncmp(storage + DIGEST_LENGTH, WINNER_HEADING, skipped);
    int winner = is_known ? (int)strtol(storage + DIGEST_LENGTH + skipped, NULL, 10) : -1;
    free(storage);
    return winner;
}

bool write_cached_winner(const Digest *key, int winner) {
    char storage[2 * DIGEST_LENGTH];
    int size = snprintf(storage, sizeof storage, "%s" WINNER_HEADING "%d\n", key->text, winner);
    return write_entry(key, WINNER_SUFFIX, storage, (size_t)size);
}

void remove_cached_winner(const Digest *key) {
    char path[PATH_MAX];
    if (find_path(key, WINNER_SUFFIX, path))
        unlink(path);
}

typedef struct {
    char name[DIGEST_LENGTH + sizeof KERNEL_SUFFIX DRAFT_SUFFIX];
    int64_t bytes, last_use;
} Entry;

typedef struct {
    DIR *folder;
    VECTOR(Entry) entries;
} Listing;

static bool is_draft_suffix(const char *suffix) {
    size_t fixed_length = strcspn(DRAFT_SUFFIX, "X");
    return strlen(suffix) == strlen(DRAFT_SUFFIX) && !strncmp(suffix, DRAFT_SUFFIX, fixed_length);
}

/* The draft that a killed process left behind counts too, so that it is removed in its turn. */
static bool is_entry(const char *name) {
    static const char *const suffixes[] = {KERNEL_SUFFIX, WINNER_SUFFIX};
    if (strspn(name, "0123456789abcdef") != DIGEST_LENGTH)
        return false;
    for (int i = 0; i < COUNT_OF(suffixes); i++) {
        size_t length = strlen(suffixes[i]);
        if (strncmp(name + DIGEST_LENGTH, suffixes[i], length) != 0)
            continue;
        const char *rest = name + DIGEST_LENGTH + length;
        return !*rest || is_draft_suffix(rest);
    }
    return false;
}

/* eft makes no links or folders here, so one that has an entry's name is the user's. */
static bool is_own_file(DIR *folder, const char *name, struct stat *status) {
    return is_entry(name) && !fstatat(dirfd(folder), name, status, AT_SYMLINK_NOFOLLOW) &&
           S_ISREG(status->st_mode);
}

static DIR *open_folder(void) {
    char folder[PATH_MAX];
    return find_cache_folder(folder) ? opendir(folder) : NULL;
}

void visit_cached_winners(void (*visit)(const Digest *key, int winner, void *context), void *context) {
    DIR *folder = open_folder();
    if (!folder)
        return;
    for (const struct dirent *file; (file = readdir(folder));) {
        if (!is_entry(file->d_name) || strcmp(file->d_name + DIGEST_LENGTH, WINNER_SUFFIX) != 0)
            continue;
        Digest key = {{0}};
        memcpy(key.text, file->d_name, DIGEST_LENGTH);
        int winner = read_cached_winner(&key);
        if (winner >= 0)
            visit(&key, winner, context);
    }
    closedir(folder);
}

void visit_cache_files(void (*visit)(const char *path, void *context), void *context) {
    char root[PATH_MAX], path[PATH_MAX];
    DIR *folder = find_cache_folder(root) ? opendir(root) : NULL;
    if (!folder)
        return;
    for (const struct dirent *file = readdir(folder); file; file = readdir(folder))
        if (is_entry(file->d_name) && snprintf(path, sizeof path, "%s/%s", root, file->d_name) < PATH_MAX)
            visit(path, context);
    closedir(folder);
}

static int compare_recency(const void *a, const void *b) {
    int64_t first = ((const Entry *)a)->last_use, second = ((const Entry *)b)->last_use;
    return (first < second) - (first > second);
}

static void list_entries(Compiler *compiler, void *context) {
    Listing *listing = context;
    struct stat status;
    for (const struct dirent *file; (file = readdir(listing->folder));)
        if (is_own_file(listing->folder, file->d_name, &status)) {
            Entry entry = {.bytes = status.st_size, .last_use = status.st_mtime};
            memcpy(entry.name, file->d_name, strlen(file->d_name) + 1);
            PUSH(compiler, listing->entries, entry);
        }
    if (listing->entries.count)
        qsort(listing->entries.items, (size_t)listing->entries.count, sizeof(Entry), compare_recency);
}

CacheUsage trim_cache(int64_t limit) {
    CacheUsage usage = {0};
    Listing listing = {open_folder()};
    if (!listing.folder)
        return usage;
    Compiler compiler = {0};
    int count = run_protected(&compiler, list_entries, &listing) ? listing.entries.count : 0;
    int64_t total = 0;
    for (int i = 0; i < count; i++) {
        const Entry *entry = &listing.entries.items[i];
        total += entry->bytes;
        if ((total > limit || !limit) && !unlinkat(dirfd(listing.folder), entry->name, 0))
            continue;
        usage.bytes += entry->bytes;
        usage.kernels += !strcmp(entry->name + DIGEST_LENGTH, KERNEL_SUFFIX);
        usage.winners += !strcmp(entry->name + DIGEST_LENGTH, WINNER_SUFFIX);
    }
    compiler_free(&compiler);
    closedir(listing.folder);
    return usage;
}
