/* The input says how to damage a true entry: a byte for how much to cut off or add, then edits of three
 * bytes, each a place and a value. That must make it a miss. It is then given the right checksum, which no
 * fuzzer could guess, and whatever the reader returns must lie within the file. */
#include "target.h"

#include "base/bits.h"
#include "base/files.h"
#include "compile/cache.h"

#include <unistd.h>

static char folder[] = "/tmp/eft-fuzz-XXXXXX";

static void remove_cache(void) {
    rmdir(folder);
}

__attribute__((constructor)) static void make_folder(void) {
    REQUIRE(mkdtemp(folder) && !setenv("EFT_CACHE_DIR", folder, true) && !atexit(remove_cache));
}

static const Digest key = {"0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef"};

static const char *path_of(Compiler *compiler, const char *suffix) {
    return format(compiler, "%s/%s.%s", folder, key.text, suffix);
}

static Piece take_file(Compiler *compiler, const char *path) {
    size_t size;
    char *bytes = read_file(path, &size);
    REQUIRE(bytes && !unlink(path));
    Piece piece = {memcpy(allocate(compiler, size + INT8_MAX), bytes, size), size};
    free(bytes);
    return piece;
}

static Piece damage(Compiler *compiler, Piece entry, const Input *input) {
    const uint8_t *edits = (const uint8_t *)input->bytes;
    char *bytes = copy_text(compiler, entry.bytes, entry.size + INT8_MAX);
    for (size_t at = 1; at + 3 <= input->size; at += 3)
        bytes[(edits[at] + 256u * edits[at + 1]) % entry.size] = (char)edits[at + 2];
    return (Piece){bytes, (size_t)larger((int)entry.size + (int8_t)edits[0], 0)};
}

static void sign(Piece entry) {
    if (entry.size < DIGEST_LENGTH)
        return;
    Hasher hasher = start_digest();
    add_to_digest(&hasher, key.text, DIGEST_LENGTH);
    add_to_digest(&hasher, (const char *)entry.bytes + DIGEST_LENGTH, entry.size - DIGEST_LENGTH);
    Digest sum = finish_digest(&hasher);
    memcpy((char *)entry.bytes, sum.text, DIGEST_LENGTH);
}

static bool is_kernel_read(size_t size) {
    Binary binary;
    if (!read_cached_binary(&key, &binary))
        return false;
    REQUIRE(binary.cubin_size < size);
    REQUIRE(binary.cubin_size + strlen(binary.program.entry) + strlen(binary.program.ptx.text) < size);
    free(binary.storage);
    return true;
}

static bool is_winner_read(size_t size) {
    (void)size;
    return read_cached_winner(&key) >= 0;
}

static void try_damaged(Compiler *compiler, const Input *input, const char *path, bool (*is_read)(size_t)) {
    Piece entry = take_file(compiler, path);
    Piece damaged = damage(compiler, entry, input);
    bool is_intact = damaged.size == entry.size && !memcmp(damaged.bytes, entry.bytes, entry.size);
    REQUIRE(replace_file(path, &damaged, 1) && is_read(damaged.size) == is_intact && !unlink(path));
    sign(damaged);
    REQUIRE(replace_file(path, &damaged, 1) && (is_read(damaged.size) || !is_intact) && !unlink(path));
}

static void try_input(Compiler *compiler, Input *input) {
    input->may_fail = false;
    if (!input->size)
        return;
    Binary binary;
    REQUIRE(pack_binary(&(GpuProgram){.ptx.text = "some PTX", .entry = "entry", .threads = 128}, "a cubin", 7,
                        &binary));
    write_cached_binary(&key, &binary);
    free(binary.storage);
    try_damaged(compiler, input, path_of(compiler, "kernel"), is_kernel_read);
    REQUIRE(write_cached_winner(&key, 3));
    try_damaged(compiler, input, path_of(compiler, "winner"), is_winner_read);
}
