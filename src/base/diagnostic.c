/* Turns a diagnostic into the text a user reads. It needs no arena, so that it serves when the heap is
 * exhausted and when a running kernel faults long after its compile. */
#include "base/compiler.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    char *buffer;
    size_t capacity, length;
} Output;

PRINTF_LIKE(2, 3) static void put(Output *output, const char *pattern, ...) {
    bool fits = output->length < output->capacity;
    va_list arguments;
    va_start(arguments, pattern);
    output->length += (size_t)vsnprintf(fits ? output->buffer + output->length : NULL,
                                        fits ? output->capacity - output->length : 0, pattern, arguments);
    va_end(arguments);
}

int span_line(Span span) {
    if (!span.source)
        return 0;
    int line = span.source->first_line;
    for (uint32_t i = 0; i < span.offset; i++)
        line += span.source->text[i] == '\n';
    return line;
}

static bool continues_character(char byte) {
    return (byte & 0xC0) == 0x80;
}

static void put_excerpt(Output *output, Span span) {
    const char *at = span.source->text + span.offset;
    const char *start = at;
    const char *end = at + strcspn(at, "\r\n");
    while (start > span.source->text && start[-1] != '\n')
        start--;
    while (start < at && (*start == ' ' || *start == '\t'))
        start++;
    put(output, "\n    %.*s\n    ", (int)(end - start), start);
    for (const char *byte = start; byte < at; byte++)
        if (!continues_character(*byte))
            put(output, "%c", *byte == '\t' ? '\t' : ' ');
    put(output, "^");
    for (const char *byte = at + 1; byte < end && byte < at + span.length; byte++)
        if (!continues_character(*byte))
            put(output, "~");
}

size_t render_diagnostic(char *buffer, size_t capacity, Span span, Diagnostic diagnostic) {
    Output output = {.buffer = buffer, .capacity = capacity, .length = 0};
    if (span.source)
        put(&output, "%s:%d: %s: ", span.source->path, span_line(span),
            diagnostic.is_warning ? "warning" : "error");
    put(&output, "%s", diagnostic.message);
    if (span.source)
        put_excerpt(&output, span);
    for (const Span *call = span.caller; call && call->source; call = call->caller) {
        put(&output, "\n%s:%d: called from here", call->source->path, span_line(*call));
        put_excerpt(&output, *call);
    }
    if (diagnostic.hint)
        put(&output, "\nhint: %s", diagnostic.hint);
    return output.length;
}

char *describe_diagnostic(Span span, Diagnostic diagnostic) {
    size_t size = render_diagnostic(NULL, 0, span, diagnostic) + 1;
    char *text = malloc(size);
    if (text)
        render_diagnostic(text, size, span, diagnostic);
    return text;
}
