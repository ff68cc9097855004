#include "ops/library.h"

#include "base/map.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

static const Source *read_kernel_file(Compiler *compiler, const char *path) {
    (void)compiler;
    const KernelFile *file = kernel_files;
    while (file->name && strcmp(file->source.path, path) != 0)
        file++;
    return file->name ? &file->source : NULL;
}

typedef struct {
    const char *name;
    const Key *key;
    int count;
} Order;

static void make_request(Compiler *compiler, FrontRequest *request, void *context) {
    const Order *order = context;
    size_t length = strcspn(order->name, ".");
    const KernelFile *file = kernel_files;
    while (file->name && (strlen(file->name) != length || strncmp(file->name, order->name, length) != 0))
        file++;
    if (!file->name || !order->name[length])
        fail_internal(compiler, (Span){0}, "there is no built-in kernel %s", order->name);
    Host *host = open_file_host(compiler, &file->source, read_kernel_file);
    Datum kernel = find_file_function(host, order->name + length + 1);
    Datum *arguments = NEW_ARRAY(compiler, Datum, order->count);
    KeyReader reader = {compiler, order->key->bytes};
    for (int i = 0; i < order->count; i++)
        arguments[i] = read_datum(&reader);
    *request = (FrontRequest){host, kernel, arguments, order->count};
}

/* The variants. Lists only ever grow at the head, so they need no lock, and a fork cannot catch one held. */

typedef struct Variant {
    struct Variant *next;
    Kernel *kernel;
    size_t length;
    uint8_t key[];
} Variant;

static _Atomic(Variant *) buckets[1024];

static Kernel *search(const Variant *variant, const Key *key) {
    for (; variant; variant = variant->next)
        if (variant->length == key->length && !memcmp(variant->key, key->bytes, key->length))
            return variant->kernel;
    return NULL;
}

/* Takes over *kernel, and replaces it if another thread was first. */
static eft_status insert(_Atomic(Variant *) *bucket, const Key *key, Kernel **kernel) {
    Variant *variant = malloc(sizeof *variant + key->length);
    if (!variant) {
        free_kernel(*kernel);
        return FAIL_FOR_MEMORY();
    }
    *variant = (Variant){NULL, *kernel, key->length};
    memcpy(variant->key, key->bytes, key->length);
    while (!atomic_compare_exchange_weak(bucket, &variant->next, variant)) {
        Kernel *earlier = search(variant->next, key);
        if (earlier) {
            free_kernel(*kernel);
            free(variant);
            *kernel = earlier;
            break;
        }
    }
    return EFT_OK;
}

eft_status find_variant(Device *device, const char *name, Options options, Key *key, int count,
                        Kernel **kernel) {
    write_bytes(key, name, strlen(name));
    write_bytes(key, &options, sizeof options);
    write_bytes(key, &device->index, sizeof device->index);
    if (key->is_exhausted)
        return FAIL_FOR_MEMORY();
    _Atomic(Variant *) *bucket = &buckets[hash_bytes(key->bytes, key->length) % COUNT_OF(buckets)];
    if ((*kernel = search(*bucket, key)))
        return EFT_OK;
    TRY(create_kernel(device, options, make_request, &(Order){name, key, count}, kernel));
    return insert(bucket, key, kernel);
}
