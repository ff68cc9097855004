#include "ops/library.h"

#include "base/map.h"

#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>

/* A host for the whole folder. Each file has a file host of its own; this one follows imports between them,
 * and remembers which of them can answer for each function. */

typedef struct {
    Host host;
    Map file_hosts; /* By a file's name. */
    Map owners;     /* By a function's object. */
} Folder;

static Host **owner_of(Compiler *compiler, Folder *folder, void *object) {
    return (Host **)map_place(compiler, &folder->owners, &object, sizeof object);
}

/* False if `path` does not begin with the name of one of the files. */
static bool import_function(Compiler *compiler, Folder *folder, const char *path, Datum *function) {
    size_t length = strcspn(path, ".");
    const KernelFile *file = kernel_files;
    while (file->name && (strlen(file->name) != length || strncmp(file->name, path, length) != 0))
        file++;
    if (!file->name || !path[length])
        return false;
    Host **host = (Host **)map_place(compiler, &folder->file_hosts, path, length);
    if (!*host)
        *host = open_file_host(compiler, &file->source);
    *function = find_file_function(*host, path + length + 1);
    *owner_of(compiler, folder, function->object) = *host;
    return true;
}

static Answer ask_folder(Host *host, Compiler *compiler, const Question *question, Datum *answer) {
    Folder *folder = (Folder *)host;
    Host *owner = *owner_of(compiler, folder, question->subject);
    Answer outcome = owner->ask(owner, compiler, question, answer);
    if (outcome != ANSWER_FOUND || (answer->kind != DATUM_OBJECT && answer->kind != DATUM_FUNCTION))
        return outcome;
    if (answer->kind == DATUM_FUNCTION || !import_function(compiler, folder, answer->text, answer))
        *owner_of(compiler, folder, answer->object) = owner;
    return outcome;
}

typedef struct {
    const char *name;
    const Key *key;
    int count;
} Order;

static void make_request(Compiler *compiler, FrontRequest *request, void *context) {
    const Order *order = context;
    Folder *folder = NEW(compiler, Folder);
    folder->host.ask = ask_folder;
    Datum kernel, *arguments = NEW_ARRAY(compiler, Datum, order->count);
    if (!import_function(compiler, folder, order->name, &kernel))
        fail_internal(compiler, (Span){0}, "there is no built-in kernel %s", order->name);
    KeyReader reader = {compiler, order->key->bytes};
    for (int i = 0; i < order->count; i++)
        arguments[i] = read_datum(&reader);
    *request = (FrontRequest){&folder->host, kernel, arguments, order->count};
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
