#include "base/map.h"

#include <string.h>

struct MapEntry {
    MapEntry *next;
    void *value;
    uint32_t hash, length;
    char key[];
};

static uint64_t mix(uint64_t hash, uint64_t word) {
    hash = (hash ^ word) * 0x9E3779B97F4A7C15u;
    return hash ^ hash >> 32;
}

uint64_t hash_bytes(const void *bytes, size_t length) {
    const char *next = bytes;
    uint64_t hash = length;
    uint64_t word;
    for (; length >= sizeof word; next += sizeof word, length -= sizeof word) {
        memcpy(&word, next, sizeof word);
        hash = mix(hash, word);
    }
    for (word = 0; length; length--)
        word = word << 8 | (uint8_t)next[length - 1];
    return mix(mix(hash, word), 0);
}

static void grow(Compiler *compiler, Map *map) {
    size_t capacity = map->capacity ? 4 * map->capacity : 64;
    MapEntry **buckets = NEW_ARRAY(compiler, MapEntry *, capacity);
    for (size_t i = 0; i < map->capacity; i++)
        for (MapEntry *entry = map->buckets[i], *next; entry; entry = next) {
            next = entry->next;
            entry->next = buckets[entry->hash & (capacity - 1)];
            buckets[entry->hash & (capacity - 1)] = entry;
        }
    map->buckets = buckets;
    map->capacity = capacity;
}

void **map_place(Compiler *compiler, Map *map, const void *key, size_t length) {
    if (map->count == map->capacity)
        grow(compiler, map);
    uint32_t hash = (uint32_t)hash_bytes(key, length);
    MapEntry **bucket = &map->buckets[hash & (map->capacity - 1)];
    for (MapEntry *entry = *bucket; entry; entry = entry->next)
        if (entry->hash == hash && entry->length == length && !memcmp(entry->key, key, length))
            return &entry->value;
    MapEntry *entry = allocate(compiler, sizeof(MapEntry) + length);
    *entry = (MapEntry){.next = *bucket, .value = NULL, .hash = hash, .length = (uint32_t)length};
    memcpy(entry->key, key, length);
    *bucket = entry;
    map->count++;
    return &entry->value;
}
