/* Recursive descent over a signature. The text is treated as a one-line source, so errors get a caret. */
#include "compile/signature.h"

#include "base/bits.h"
#include "base/text.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { MAX_NESTING = 32, MAX_DIVISOR = 1 << 30 };

typedef struct {
    Compiler *compiler;
    Host *file_host;
    const Source *source;
    const char *next;
    const char *token; /* Where the last thing read began. */
    int nesting;
} Reader;

typedef VECTOR(Datum) Data;

static Datum read_entry(Reader *reader, bool is_constexpr);

_Noreturn static void refuse(const Reader *reader, const char *message, const char *hint) {
    Span span = {.source = reader->source,
                 .offset = reader->token - reader->source->text,
                 .length = reader->next - reader->token};
    fail_at(reader->compiler, span, (Diagnostic){.message = message, .hint = hint});
}

static char peek(Reader *reader) {
    while (isspace((unsigned char)*reader->next))
        reader->next++;
    reader->token = reader->next;
    return *reader->next;
}

static bool accept(Reader *reader, const char *text) {
    peek(reader);
    bool found = !strncmp(reader->next, text, strlen(text));
    reader->next += found ? strlen(text) : 0;
    return found;
}

static void expect(Reader *reader, const char *text) {
    if (!accept(reader, text))
        refuse(reader, format(reader->compiler, "expected '%s'", text), NULL);
}

/* A name or a number; empty if neither comes next. */
static const char *read_word(Reader *reader) {
    peek(reader);
    reader->next += strcspn(reader->next, " \t\r\n,:*()<>[]'\"");
    return copy_text(reader->compiler, reader->token, reader->next - reader->token);
}

static Dtype dtype_named(const char *word) {
    const char *name = strncmp(word, "tl.", 3) ? word : word + 3;
    return find_dtype(name, strlen(name));
}

static const char *list_dtypes(Compiler *compiler) {
    Text text = {.compiler = compiler};
    for (Dtype dtype = 0; dtype < DTYPE_COUNT; dtype++)
        append_format(&text, "%s%s", dtype ? ", " : "the types are ", dtype_info[dtype].name);
    return text.bytes;
}

static Dtype read_dtype(Reader *reader) {
    const char *word = read_word(reader);
    if (dtype_named(word) == DTYPE_COUNT)
        refuse(reader, format(reader->compiler, "'%s' is not a type", word), list_dtypes(reader->compiler));
    return dtype_named(word);
}

static int read_power_of_two(Reader *reader, int least, int most, const char *hint) {
    char *end;
    long number = strtol(read_word(reader), &end, 10);
    if (*end || number < least || number > most || !is_power_of_two(number))
        refuse(reader, format(reader->compiler, "expected a power of two from %d to %d", least, most), hint);
    return (int)number;
}

static Datum runtime_datum(Type type, int divisor) {
    return (Datum){.kind = DATUM_RUNTIME, .type = type, .parameter = {.divisor = divisor}};
}

/* What follows a type. For a constexpr, the type itself is the value. */
static Datum finish_type(Reader *reader, Type type, bool is_constexpr) {
    if (!accept(reader, ":"))
        return is_constexpr ? (Datum){.kind = DATUM_TYPE, .type = type} : runtime_datum(type, 1);
    if (is_constexpr)
        refuse(reader, "this parameter is a constexpr", "give its value, such as 128");
    if (!type.is_pointer && is_float(type.dtype))
        refuse(reader, "only pointers and integers have a divisor", NULL);
    return runtime_datum(type, read_power_of_two(reader, 2, MAX_DIVISOR,
                                                 "':16' promises a multiple of 16; to fix an argument at 1, "
                                                 "write 1 as its whole entry"));
}

/* tensordesc<fp16[64,32]>. As for Triton, its address and outer strides are multiples of 16 bytes, and its
 * last stride is 1. */
static Datum read_descriptor(Reader *reader) {
    Compiler *compiler = reader->compiler;
    Type block = scalar_type(read_dtype(reader));
    expect(reader, "[");
    do {
        if (block.rank == MAX_RANK)
            refuse(reader, format(compiler, "a block has at most %d axes", MAX_RANK), NULL);
        int extent = read_power_of_two(reader, 1, (1 << MAX_TILE_BITS) / element_count(block), NULL);
        block = with_axis(block, block.rank, extent);
    } while (accept(reader, ","));
    expect(reader, "]");
    expect(reader, ">");

    Data parts = {0};
    PUSH(compiler, parts, runtime_datum(pointer_type(block.dtype), 16));
    for (int axis = 0; axis < block.rank; axis++)
        PUSH(compiler, parts, runtime_datum(scalar_type(I32), 1));
    for (int axis = 1; axis < block.rank; axis++)
        PUSH(compiler, parts, runtime_datum(scalar_type(I64), 16 / dtype_bytes(block.dtype)));
    PUSH(compiler, parts, ((Datum){.kind = DATUM_INTEGER, .integer = 1}));
    return (Datum){.kind = DATUM_DESCRIPTOR, .type = block, .items = parts.items, .count = parts.count};
}

static Datum read_tuple(Reader *reader, bool is_constexpr) {
    if (++reader->nesting > MAX_NESTING)
        refuse(reader, "tuples are nested too deeply", NULL);
    Data items = {0};
    while (!accept(reader, ")")) {
        Datum item = read_entry(reader, is_constexpr);
        PUSH(reader->compiler, items, item);
        if (peek(reader) != ')' && !accept(reader, ","))
            refuse(reader, "expected ',' or ')'", NULL);
    }
    reader->nesting--;
    return (Datum){.kind = DATUM_TUPLE, .items = items.items, .count = items.count};
}

static Datum read_string(Reader *reader) {
    const char *start = reader->next + 1;
    const char *end = strchr(start, *reader->next);
    if (!end)
        refuse(reader, "this string is not closed", NULL);
    reader->next = end + 1;
    return (Datum){.kind = DATUM_STRING, .text = copy_text(reader->compiler, start, end - start)};
}

static bool parse_number(const Reader *reader, const char *word, Datum *number) {
    bool is_negative = *word == '-';
    const char *digits = word + (is_negative || *word == '+');
    char *end;
    errno = 0;
    uint64_t magnitude = strtoull(digits, &end, strncmp(digits, "0x", 2) ? 10 : 16);
    if (*end || !isdigit((unsigned char)*digits)) {
        *number = (Datum){.kind = DATUM_FLOAT, .real = strtod(word, &end)};
        return !*end;
    }
    if (errno || (is_negative && magnitude > 1ull << 63))
        refuse(reader, "this integer does not fit in 64 bits", NULL);
    *number = (Datum){.kind = !is_negative && magnitude > INT64_MAX ? DATUM_UNSIGNED : DATUM_INTEGER,
                      .integer = (int64_t)(is_negative ? -magnitude : magnitude)};
    return true;
}

static Datum read_named(Reader *reader, bool is_constexpr) {
    Compiler *compiler = reader->compiler;
    const char *word = read_word(reader);
    Datum number;
    if (!*word)
        refuse(reader, "expected a type or a value", NULL);
    if (dtype_named(word) != DTYPE_COUNT)
        return finish_type(reader, scalar_type(dtype_named(word)), is_constexpr);
    if (!strcmp(word, "None"))
        return (Datum){.kind = DATUM_NONE};
    if (!strcmp(word, "True") || !strcmp(word, "False"))
        return (Datum){.kind = DATUM_BOOL, .integer = *word == 'T'};
    if (*word == '@')
        return find_file_function(reader->file_host, word + 1);
    if (parse_number(reader, word, &number))
        return number;
    refuse(reader, format(compiler, "'%s' is neither a type nor a value", word),
           is_constexpr ? format(compiler, "write \"%s\" for a string, or @%s for a jit function", word, word)
                        : list_dtypes(compiler));
}

static Datum read_entry(Reader *reader, bool is_constexpr) {
    if (accept(reader, "("))
        return read_tuple(reader, is_constexpr);
    if (accept(reader, "*"))
        return finish_type(reader, pointer_type(read_dtype(reader)), is_constexpr);
    if (!is_constexpr && accept(reader, "tensordesc<"))
        return read_descriptor(reader);
    if (peek(reader) == '"' || peek(reader) == '\'')
        return read_string(reader);
    return read_named(reader, is_constexpr);
}

_Noreturn static void refuse_count(Reader *reader, const DeclaredParameter *parameters, int count,
                                   int given) {
    Compiler *compiler = reader->compiler;
    Text hint = {.compiler = compiler};
    append(&hint, count ? "give one entry for each of" : "give an empty signature");
    for (int i = 0; i < count; i++)
        append_format(&hint, "%s %s%s", i ? "," : "", parameters[i].name,
                      parameters[i].is_constexpr ? " (constexpr)" : "");
    refuse(reader,
           given < count ? format(compiler, "there is no entry for '%s'", parameters[given].name)
                         : "the signature has more entries than the kernel has parameters",
           hint.bytes);
}

Datum parse_signature(Compiler *compiler, const char *text, Host *file_host, Datum kernel) {
    Source *source = NEW(compiler, Source);
    *source = (Source){.path = "--signature", .text = text, .first_line = 1};
    Reader reader = {
        .compiler = compiler, .file_host = file_host, .source = source, .next = text, .token = text};
    const DeclaredParameter *parameters;
    int count = declared_parameters(compiler, kernel, &parameters);
    Datum *entries = NEW_ARRAY(compiler, Datum, count);
    for (int i = 0; i < count; i++) {
        if (!peek(&reader))
            refuse_count(&reader, parameters, count, i);
        entries[i] = read_entry(&reader, parameters[i].is_constexpr);
        if (peek(&reader))
            expect(&reader, ",");
    }
    if (peek(&reader))
        refuse_count(&reader, parameters, count, count);
    return (Datum){.kind = DATUM_TUPLE, .items = entries, .count = count};
}
