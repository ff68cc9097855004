#include "ops/library.h"

#include "base/map.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* The text of src/ops/kernels, from the build. A zeroed source ends it. */
extern const Source kernel_sources[];

static const Source *read_kernel_file(Compiler *compiler, const char *path) {
    (void)compiler;
    for (const Source *source = kernel_sources; source->path; source++)
        if (!strcmp(source->path, path))
            return source;
    return NULL;
}

typedef struct {
    const char *name;
    const Key *key;
    int count;
} Order;

static void read_source(Compiler *compiler, void *context, FrontRequest *front) {
    const Order *order = context;
    int length = (int)strcspn(order->name, ".");
    const Source *file =
        read_kernel_file(compiler, format(compiler, "src/ops/kernels/%.*s.py", length, order->name));
    if (!file || !order->name[length])
        fail_internal(compiler, (Span){0}, "there is no built-in kernel %s", order->name);
    front->host = open_file_host(compiler, file, read_kernel_file);
    front->kernel = find_file_function(front->host, order->name + length + 1);
    Datum *arguments = NEW_ARRAY(compiler, Datum, order->count);
    KeyReader reader = {.compiler = compiler, .next = order->key->bytes};
    for (int i = 0; i < order->count; i++)
        arguments[i] = read_datum(&reader);
    front->arguments = arguments;
    front->argument_count = order->count;
}

/* Those compiled so far. Lists only ever grow at the head, so they need no lock, and a fork cannot catch one
 * held. */

typedef struct Entry {
    struct Entry *next;
    Kernel *kernel;
    size_t length;
    uint8_t key[];
} Entry;

static _Atomic(Entry *) buckets[1024];

static Kernel *search(const Entry *entry, const Key *key) {
    for (; entry; entry = entry->next)
        if (entry->length == key->length && !memcmp(entry->key, key->bytes, key->length))
            return entry->kernel;
    return NULL;
}

/* Takes over *kernel, and replaces it if another thread was first. */
static eft_status insert(_Atomic(Entry *) *bucket, const Key *key, Kernel **kernel) {
    Entry *entry = malloc(sizeof *entry + key->length);
    if (!entry) {
        free_kernel(*kernel);
        return FAIL_FOR_MEMORY();
    }
    *entry = (Entry){.next = NULL, .kernel = *kernel, .length = key->length};
    memcpy(entry->key, key->bytes, key->length);
    while (!atomic_compare_exchange_weak(bucket, &entry->next, entry)) {
        Kernel *earlier = search(entry->next, key);
        if (earlier) {
            free_kernel(*kernel);
            free(entry);
            *kernel = earlier;
            break;
        }
    }
    return EFT_OK;
}

eft_status find_built_in(Device *device, const char *name, Options options, Key *key, int count,
                         Kernel **kernel) {
    write_bytes(key, name, strlen(name));
    write_bytes(key, &options, sizeof options);
    write_bytes(key, &device->index, sizeof device->index);
    if (key->is_exhausted)
        return FAIL_FOR_MEMORY();
    _Atomic(Entry *) *bucket = &buckets[hash_bytes(key->bytes, key->length) % COUNT_OF(buckets)];
    *kernel = search(*bucket, key);
    if (*kernel)
        return EFT_OK;
    TRY(create_kernel(device, options, read_source, &(Order){.name = name, .key = key, .count = count},
                      kernel));
    return insert(bucket, key, kernel);
}
