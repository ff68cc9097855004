/* A hash table in a compile's arena, from strings of bytes to pointers. */
#ifndef EFT_BASE_MAP_H
#define EFT_BASE_MAP_H

#include "base/compiler.h"

typedef struct MapEntry MapEntry;

/* Starts zeroed. */
typedef struct {
    MapEntry **buckets;
    size_t count, capacity;
} Map;

/* The place that holds the key's value, NULL at first. The key is copied and the place never moves. */
void **map_place(Compiler *compiler, Map *map, const void *key, size_t length);

/* Quick and not for keys that leave the process. */
uint64_t hash_bytes(const void *bytes, size_t length);

#endif
