#include "compile/cache.h"

#include "base/files.h"
#include "base/os.h"

#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define KERNEL_SUFFIX ".kernel"
#define WINNER_SUFFIX ".winner"

/* Listing a full cache takes a while, so only one write in so many checks its size. */
enum { DEFAULT_MEBIBYTES = 1024, WRITES_BETWEEN_TRIMS = 64 };

/* A binary's storage, which is also its file: this, the cubin, then the entry's name and the PTX, each with
 * its NUL. The key covers the build, so the layout may change freely. */
typedef struct {
    _Alignas(16) char checksum[DIGEST_LENGTH]; /* Of the key and all that follows. */
    uint64_t cubin_size, entry_size, ptx_size;
    GpuProgram program; /* Without its texts. */
} Header;

static size_t storage_size(const Header *header) {
    return sizeof *header + header->cubin_size + header->entry_size + header->ptx_size;
}

static Binary unpack(char *storage) {
    const Header *header = (const Header *)storage;
    const char *cubin = storage + sizeof *header;
    Binary binary = {
        .program = header->program, .cubin = cubin, .cubin_size = header->cubin_size, .storage = storage};
    binary.program.entry = cubin + header->cubin_size;
    binary.program.ptx.text = binary.program.entry + header->entry_size;
    return binary;
}

bool pack_binary(const GpuProgram *program, const void *cubin, size_t cubin_size, Binary *binary) {
    Header header = {
        .cubin_size = cubin_size,
        .entry_size = strlen(program->entry) + 1,
        .ptx_size = strlen(program->ptx.text) + 1,
        .program = *program,
    };
    header.program.entry = NULL;
    header.program.ptx.text = NULL;
    char *storage = malloc(storage_size(&header));
    if (!storage)
        return false;
    char *next = mempcpy(storage, &header, sizeof header);
    next = mempcpy(next, cubin, cubin_size);
    next = mempcpy(next, program->entry, header.entry_size);
    memcpy(next, program->ptx.text, header.ptx_size);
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
            touch_file(path);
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
    size_t size = 0;
    size_t skipped = strlen(WINNER_HEADING);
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
        remove_file(path);
}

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

typedef struct {
    const char *path;
    const char *name;
    FileStatus status;
} Entry;

typedef struct {
    char folder[PATH_MAX];
    void (*visit)(const Entry *entry, void *context);
    void *context;
} Walk;

/* eft makes no links or folders here, so one that has an entry's name is the user's. */
static void visit_name(const char *name, void *context) {
    const Walk *walk = context;
    char path[PATH_MAX];
    Entry entry = {.path = path, .name = name};
    if (!is_entry(name) || snprintf(path, sizeof path, "%s/%s", walk->folder, name) >= PATH_MAX)
        return;
    if (stat_link(path, &entry.status) && entry.status.is_regular)
        walk->visit(&entry, walk->context);
}

static void visit_entries(void (*visit)(const Entry *entry, void *context), void *context) {
    Walk walk = {.visit = visit, .context = context};
    if (find_cache_folder(walk.folder))
        list_folder(walk.folder, visit_name, &walk);
}

static bool has_suffix(const char *name, const char *suffix) {
    return !strcmp(name + DIGEST_LENGTH, suffix);
}

typedef struct {
    void (*visit)(const Digest *key, int winner, void *context);
    void *context;
} WinnerVisitor;

static void visit_winner(const Entry *entry, void *context) {
    const WinnerVisitor *visitor = context;
    if (!has_suffix(entry->name, WINNER_SUFFIX))
        return;
    Digest key = {0};
    memcpy(key.text, entry->name, DIGEST_LENGTH);
    int winner = read_cached_winner(&key);
    if (winner >= 0)
        visitor->visit(&key, winner, visitor->context);
}

void visit_cached_winners(void (*visit)(const Digest *key, int winner, void *context), void *context) {
    visit_entries(visit_winner, &(WinnerVisitor){visit, context});
}

typedef struct {
    void (*visit)(const char *path, void *context);
    void *context;
} PathVisitor;

static void visit_path(const Entry *entry, void *context) {
    const PathVisitor *visitor = context;
    visitor->visit(entry->path, visitor->context);
}

void visit_cache_files(void (*visit)(const char *path, void *context), void *context) {
    visit_entries(visit_path, &(PathVisitor){visit, context});
}

/* Trimming. */

typedef struct {
    Compiler arena;
    const Entry *next; /* The one being added. */
    VECTOR(Entry) entries;
} Listing;

static void copy_entry(Compiler *arena, void *context) {
    Listing *listing = context;
    Entry entry = *listing->next;
    entry.path = copy_text(arena, entry.path, strlen(entry.path));
    entry.name = strrchr(entry.path, '/') + 1;
    PUSH(arena, listing->entries, entry);
}

/* An entry that there is no memory for is left alone. */
static void list_entry(const Entry *entry, void *context) {
    Listing *listing = context;
    listing->next = entry;
    run_protected(&listing->arena, copy_entry, listing);
}

static int newest_first(const void *a, const void *b) {
    int64_t first = ((const Entry *)a)->status.modified_seconds;
    int64_t second = ((const Entry *)b)->status.modified_seconds;
    return (first < second) - (first > second);
}

CacheUsage trim_cache(int64_t limit) {
    Listing listing = {0};
    visit_entries(list_entry, &listing);
    if (listing.entries.count)
        qsort(listing.entries.items, (size_t)listing.entries.count, sizeof(Entry), newest_first);

    CacheUsage usage = {0};
    int64_t total = 0;
    for (int i = 0; i < listing.entries.count; i++) {
        const Entry *entry = &listing.entries.items[i];
        total += entry->status.bytes;
        if ((total > limit || !limit) && remove_file(entry->path))
            continue;
        usage.bytes += entry->status.bytes;
        usage.kernels += has_suffix(entry->name, KERNEL_SUFFIX);
        usage.winners += has_suffix(entry->name, WINNER_SUFFIX);
    }
    compiler_free(&listing.arena);
    return usage;
}
