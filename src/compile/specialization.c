#include "compile/specialization.h"

#include <stdlib.h>
#include <string.h>

/* Each datum is its kind in one byte, then what that kind needs. This follows DATUM_RUNTIME. */
typedef struct {
    uint8_t dtype, is_pointer, divisor, not_negative;
} ArgumentFacts;

void open_key(Key *key) {
    key->bytes = key->first_bytes;
    key->length = 0;
    key->capacity = sizeof key->first_bytes;
    key->is_exhausted = false;
}

void close_key(Key *key) {
    if (key->bytes != key->first_bytes)
        free(key->bytes);
}

static bool grow(Key *key, size_t capacity) {
    uint8_t *bytes = malloc(capacity);
    key->is_exhausted |= !bytes;
    if (!bytes)
        return false;
    memcpy(bytes, key->bytes, key->length);
    close_key(key);
    key->bytes = bytes;
    key->capacity = capacity;
    return true;
}

static inline void put(Key *key, const void *bytes, size_t size) {
    if (key->length + size > key->capacity && !grow(key, 2 * (key->length + size)))
        return;
    memcpy(key->bytes + key->length, bytes, size);
    key->length += size;
}

static inline void put_byte(Key *key, unsigned byte) {
    put(key, &(uint8_t){(uint8_t)byte}, 1);
}

void write_bytes(Key *key, const void *bytes, size_t size) {
    put(key, bytes, size);
}

void write_integer(Key *key, DatumKind kind, int64_t integer) {
    put_byte(key, kind);
    if (kind != DATUM_NONE)
        put(key, &integer, sizeof integer);
}

void write_real(Key *key, double real) {
    put_byte(key, DATUM_FLOAT);
    put(key, &real, sizeof real);
}

void write_string(Key *key, const char *text, size_t length) {
    put_byte(key, DATUM_STRING);
    put(key, &length, sizeof length);
    put(key, text, length);
}

static void put_type(Key *key, Type type) {
    put_byte(key, type.dtype);
    put_byte(key, type.is_pointer);
    put_byte(key, (unsigned)type.rank);
    put(key, type.shape, (size_t)type.rank * sizeof type.shape[0]);
}

void write_type(Key *key, Type type) {
    put_byte(key, DATUM_TYPE);
    put_type(key, type);
}

void write_object(Key *key, void *object) {
    put_byte(key, DATUM_OBJECT);
    put(key, &object, sizeof object);
}

void write_tuple(Key *key, int count, bool is_named) {
    put_byte(key, DATUM_TUPLE);
    put_byte(key, is_named);
    put(key, &count, sizeof count);
}

void write_descriptor(Key *key, Type block, DescriptorFlags flags) {
    put_byte(key, DATUM_DESCRIPTOR);
    put_byte(key, flags);
    put_type(key, block);
}

bool write_argument(Key *key, Dtype dtype, bool is_pointer, uint64_t bits, unsigned facts) {
    bool is_integer = !is_pointer && !is_float(dtype) && dtype != I1;
    if (is_integer && facts & LEARN_ONE && bits == 1) {
        write_integer(key, DATUM_INTEGER, 1);
        return false;
    }
    ArgumentFacts known = {.dtype = (uint8_t)dtype,
                           .is_pointer = is_pointer,
                           .divisor = (uint8_t)(is_pointer ? dtype_bytes(dtype) : 1),
                           .not_negative = false};
    if ((is_integer || is_pointer) && facts & LEARN_SIXTEEN && (bits % 16 == 0 || facts & LEARN_DIVISOR))
        known.divisor = (uint8_t)(1 << smaller(trailing_zeros(bits), 4));
    if (is_integer && is_signed(dtype) && facts & LEARN_SIGN)
        known.not_negative = sign_extend(bits, dtype_info[dtype].bits) >= 0;
    put_byte(key, DATUM_RUNTIME);
    put(key, &known, sizeof known);
    return true;
}

bool repeat_argument(Key *key, const uint8_t *model, size_t model_length, Type type, uint64_t bits) {
    ArgumentFacts known;
    /* The same bytes so far mean that a datum starts here in the model too. */
    if (key->length + 1 + sizeof known > model_length || memcmp(key->bytes, model, key->length) != 0 ||
        model[key->length] != DATUM_RUNTIME)
        return false;
    memcpy(&known, model + key->length + 1, sizeof known);
    if (known.dtype != type.dtype || known.is_pointer != type.is_pointer || bits % known.divisor)
        return false;
    if (known.not_negative && sign_extend(bits, dtype_info[type.dtype].bits) < 0)
        return false;
    put_byte(key, DATUM_RUNTIME);
    put(key, &known, sizeof known);
    return true;
}

static void take(KeyReader *reader, void *bytes, size_t size) {
    memcpy(bytes, reader->next, size);
    reader->next += size;
}

static Type take_type(KeyReader *reader) {
    Type type = {.dtype = (Dtype)reader->next[0], .is_pointer = reader->next[1], .rank = reader->next[2]};
    reader->next += 3;
    take(reader, type.shape, (size_t)type.rank * sizeof type.shape[0]);
    return type;
}

static const char *take_text(KeyReader *reader) {
    size_t length;
    take(reader, &length, sizeof length);
    reader->next += length;
    return copy_text(reader->compiler, (const char *)reader->next - length, length);
}

static void take_items(KeyReader *reader, Datum *datum, bool is_named) {
    Datum *items = NEW_ARRAY(reader->compiler, Datum, datum->count);
    const char **names = is_named ? NEW_ARRAY(reader->compiler, const char *, datum->count) : NULL;
    for (int i = 0; i < datum->count; i++) {
        if (names)
            names[i] = read_datum(reader).text;
        items[i] = read_datum(reader);
    }
    datum->items = items;
    datum->names = names;
}

Datum read_datum(KeyReader *reader) {
    Datum datum = {.kind = (DatumKind)*reader->next++};
    switch (datum.kind) {
    case DATUM_NONE: break;
    case DATUM_FLOAT: take(reader, &datum.real, sizeof datum.real); break;
    case DATUM_STRING: datum.text = take_text(reader); break;
    case DATUM_TYPE: datum.type = take_type(reader); break;
    case DATUM_OBJECT:
        take(reader, &datum.object, sizeof datum.object);
        return reader->describe(reader, datum.object);
    case DATUM_TUPLE: {
        bool is_named = *reader->next++;
        take(reader, &datum.count, sizeof datum.count);
        take_items(reader, &datum, is_named);
        break;
    }
    case DATUM_DESCRIPTOR:
        datum.integer = *reader->next++;
        datum.type = take_type(reader);
        datum.count = 1 + 2 * datum.type.rank;
        take_items(reader, &datum, false);
        break;
    case DATUM_RUNTIME: {
        ArgumentFacts known;
        take(reader, &known, sizeof known);
        datum.type = (Type){.dtype = (Dtype)known.dtype, .is_pointer = known.is_pointer};
        datum.parameter = (Parameter){.divisor = known.divisor, .not_negative = known.not_negative};
        break;
    }
    default: take(reader, &datum.integer, sizeof datum.integer);
    }
    return datum;
}
