/* The state that every stage of a compile shares: one arena and one unwind point.
 *
 * Nothing a compile allocates is freed on its own, and nothing checks for failure: an error or an
 * exhausted heap unwinds to run_protected, and compiler_free releases the lot. A Compiler belongs to one
 * thread at a time, and may move to another between two calls of run_protected. */
#ifndef EFT_BASE_COMPILER_H
#define EFT_BASE_COMPILER_H

#include <setjmp.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define COUNT_OF(array) ((int)(sizeof(array) / sizeof((array)[0])))
#define PRINTF_LIKE(format_index, first) __attribute__((format(printf, format_index, first)))

/* A piece of a user's file. `text` may be one dedented function: the other fields place it. */
typedef struct {
    const char *path;
    const char *text;
    int first_line;   /* The file's line number for the first line of `text`. */
    bool is_embedded; /* Its path and text are part of the program. */
} Source;

/* Bytes of a source. Inlined code remembers the calls that led to it. A zeroed span points nowhere. */
typedef struct Span {
    const Source *source;
    uint32_t offset, length;
    const struct Span *caller;
} Span;

typedef enum {
    FAILURE_NONE,
    FAILURE_COMPILE,       /* The kernel is wrong or unsupported. */
    FAILURE_STATIC_ASSERT, /* The tuner skips a configuration that fails like this or the next. */
    FAILURE_RESOURCES,
    FAILURE_MEMORY,
    FAILURE_INTERNAL,
} FailureKind;

typedef struct {
    FailureKind kind; /* FAILURE_COMPILE if left out. */
    const char *message;
    const char *hint; /* What to try; may be NULL. */
    bool is_warning;  /* Only changes how it is rendered. */
} Diagnostic;

typedef struct Chunk Chunk;

/* Starts zeroed. */
typedef struct {
    Chunk *chunks;
    char *next, *end;
    jmp_buf *unwind;
    Diagnostic failure; /* What the last failed run_protected met, and where. Lives in the arena. */
    Span failure_span;
} Compiler;

/* Runs `stage`, and returns false if it failed. Calls may nest. */
bool run_protected(Compiler *compiler, void (*stage)(Compiler *, void *), void *context);
void compiler_free(Compiler *compiler);

_Noreturn void fail_at(Compiler *compiler, Span span, Diagnostic diagnostic);
/* For a broken invariant of eft's own: asks for a bug report, where an assert would kill the host. */
_Noreturn void fail_internal(Compiler *compiler, Span span, const char *pattern, ...) PRINTF_LIKE(3, 4);

/* Renders file, line, source line, caret, callers and hint, like snprintf: returns the full length. */
size_t render_diagnostic(char *buffer, size_t capacity, Span span, Diagnostic diagnostic);
/* The same in memory from malloc, or NULL if there is none. */
char *describe_diagnostic(Span span, Diagnostic diagnostic);
int span_line(Span span);

/* Zeroed memory, aligned to 16 bytes. */
void *allocate(Compiler *compiler, size_t size);
#define NEW(compiler, Item) ((Item *)allocate(compiler, sizeof(Item)))
#define NEW_ARRAY(compiler, Item, count) ((Item *)allocate(compiler, sizeof(Item) * (size_t)(count)))

char *copy_text(Compiler *compiler, const char *text, size_t length);
char *format(Compiler *compiler, const char *pattern, ...) PRINTF_LIKE(2, 3);
char *format_list(Compiler *compiler, const char *pattern, va_list arguments);

/* A growing array in the arena; starts zeroed. Pushing moves the items, so keep no pointer into them. */
#define VECTOR(Item)         \
    struct {                 \
        Item *items;         \
        int count, capacity; \
    }
/* `item` is evaluated after room is made, and must not push to the same vector. */
#define PUSH(compiler, vector, item)                                                                      \
    ((vector).items =                                                                                     \
         make_room(compiler, (vector).items, (vector).count, &(vector).capacity, sizeof *(vector).items), \
     (vector).items[(vector).count] = (item), (void)(vector).count++)
void *make_room(Compiler *compiler, void *items, int count, int *capacity, size_t item_size);

#endif
