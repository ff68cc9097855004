/* The disk cache: a file for each assembled kernel and each race's winner, which any number of processes may
 * share. It can only save time, so whatever goes wrong in it is a miss. */
#ifndef EFT_COMPILE_CACHE_H
#define EFT_COMPILE_CACHE_H

#include "base/digest.h"
#include "gpu/gpu.h"

#include <limits.h>

typedef struct {
    GpuProgram program;
    const void *cubin;
    size_t cubin_size;
    char *storage; /* From malloc; holds the cubin and the program's texts. */
} Binary;

/* Copies a program and its cubin into one block of memory. False if there is none. */
bool pack_binary(const GpuProgram *program, const void *cubin, size_t cubin_size, Binary *binary);

bool read_cached_binary(const Digest *key, Binary *binary);
void write_cached_binary(const Digest *key, const Binary *binary);

/* The index of the candidate that won this race before, or -1. */
int read_cached_winner(const Digest *key);
bool write_cached_winner(const Digest *key, int winner);
void remove_cached_winner(const Digest *key);
void visit_cached_winners(void (*visit)(const Digest *key, int winner, void *context), void *context);

/* The path lasts only for the visit. */
void visit_cache_files(void (*visit)(const char *path, void *context), void *context);

/* False if the environment names no place for it. The folder need not exist. */
bool find_cache_folder(char folder[PATH_MAX]);

typedef struct {
    int64_t kernels, winners, bytes;
} CacheUsage;

/* Removes entries, those unused for longest first, until they take at most `limit` bytes, and says what is
 * left. So 0 clears the cache and INT64_MAX only measures it. Other files in the folder are left alone. */
CacheUsage trim_cache(int64_t limit);

#endif
