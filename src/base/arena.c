/* The arena of a compile, and its unwind point. */
#include "base/compiler.h"
#include "base/float_mode.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* AddressSanitizer sees only whole chunks, unless it is told which of their bytes have been handed out. */
#ifdef EFT_SANITIZE
#include <sanitizer/asan_interface.h>
enum { GAP_BYTES = 16 };
#else
#define ASAN_POISON_MEMORY_REGION(start, size) ((void)0)
#define ASAN_UNPOISON_MEMORY_REGION(start, size) ((void)0)
enum { GAP_BYTES = 0 };
#endif

/* The first chunk is small, since a kernel keeps an arena for life and most kernels are small. */
enum { FIRST_CHUNK_BYTES = 16 * 1024, CHUNK_BYTES = 64 * 1024, ALIGNMENT = 16 };

struct Chunk {
    Chunk *next;
    _Alignas(ALIGNMENT) char bytes[];
};

static bool run_until_failure(Compiler *compiler, void (*stage)(Compiler *, void *), void *context) {
    jmp_buf here;
    jmp_buf *outer = compiler->unwind;
    compiler->unwind = &here;
    if (setjmp(here)) {
        compiler->unwind = outer;
        return false;
    }
    stage(compiler, context);
    compiler->unwind = outer;
    return true;
}

bool run_protected(Compiler *compiler, void (*stage)(Compiler *, void *), void *context) {
    FloatMode callers_mode = enter_default_float_mode();
    bool is_done = run_until_failure(compiler, stage, context);
    restore_float_mode(callers_mode);
    return is_done;
}

void fail_at(Compiler *compiler, Span span, Diagnostic diagnostic) {
    if (diagnostic.kind == FAILURE_NONE)
        diagnostic.kind = FAILURE_COMPILE;
    compiler->failure = diagnostic;
    compiler->failure_span = span;
    longjmp(*compiler->unwind, 1);
}

void fail_internal(Compiler *compiler, Span span, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    const char *message = format_list(compiler, pattern, arguments);
    va_end(arguments);
    fail_at(compiler, span,
            (Diagnostic){.kind = FAILURE_INTERNAL,
                         .message = message,
                         .hint = "this is a bug in eft; please report it with the kernel"});
}

void compiler_free(Compiler *compiler) {
    for (Chunk *chunk = compiler->chunks, *next; chunk; chunk = next) {
        next = chunk->next;
        free(chunk);
    }
    *compiler = (Compiler){0};
}

static char *add_chunk(Compiler *compiler, size_t size) {
    Chunk *chunk = size < SIZE_MAX / 2 ? calloc(1, sizeof(Chunk) + size) : NULL;
    if (!chunk)
        fail_at(
            compiler, (Span){0},
            (Diagnostic){.kind = FAILURE_MEMORY, .message = "out of memory while compiling", .hint = NULL});
    chunk->next = compiler->chunks;
    compiler->chunks = chunk;
    return chunk->bytes;
}

void *allocate(Compiler *compiler, size_t size) {
    if (size > FIRST_CHUNK_BYTES - GAP_BYTES)
        return add_chunk(compiler, size);
    size_t taken = (size + GAP_BYTES + ALIGNMENT - 1) & ~(size_t)(ALIGNMENT - 1);
    if (!compiler->next || (size_t)(compiler->end - compiler->next) < taken) {
        size_t chunk_bytes = compiler->next ? CHUNK_BYTES : FIRST_CHUNK_BYTES;
        compiler->next = add_chunk(compiler, chunk_bytes);
        compiler->end = compiler->next + chunk_bytes;
        ASAN_POISON_MEMORY_REGION(compiler->next, chunk_bytes);
    }
    ASAN_UNPOISON_MEMORY_REGION(compiler->next, size);
    compiler->next += taken;
    return compiler->next - taken;
}

void *make_room(Compiler *compiler, void *items, int count, int *capacity, size_t item_size) {
    if (count < *capacity)
        return items;
    *capacity = count < 4 ? 8 : 2 * count;
    void *larger = allocate(compiler, (size_t)*capacity * item_size);
    return count ? memcpy(larger, items, (size_t)count * item_size) : larger;
}

char *copy_text(Compiler *compiler, const char *text, size_t length) {
    char *copy = allocate(compiler, length + 1);
    return length ? memcpy(copy, text, length) : copy;
}

char *format_list(Compiler *compiler, const char *pattern, va_list arguments) {
    char small[128];
    va_list again;
    va_copy(again, arguments);
    size_t length = (size_t)vsnprintf(small, sizeof small, pattern, again);
    va_end(again);
    if (length < sizeof small)
        return copy_text(compiler, small, length);
    char *text = allocate(compiler, length + 1);
    vsnprintf(text, length + 1, pattern, arguments);
    return text;
}

char *format(Compiler *compiler, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    char *text = format_list(compiler, pattern, arguments);
    va_end(arguments);
    return text;
}
