#include "base/text.h"

#include <string.h>

void append_bytes(Text *text, const char *bytes, size_t length) {
    if (text->length + length >= text->capacity) {
        text->capacity = 2 * (text->length + length) + 64;
        char *larger = allocate(text->compiler, text->capacity);
        text->bytes = text->length ? memcpy(larger, text->bytes, text->length) : larger;
    }
    if (length)
        memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

void append(Text *text, const char *string) {
    append_bytes(text, string, strlen(string));
}

/* PTX is mostly numbers, and printf would be most of the time spent writing it. */
void append_integer(Text *text, int64_t number) {
    char digits[24];
    char *end = digits + sizeof digits;
    char *first = end;
    uint64_t rest = number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0)
        *--first = '-';
    append_bytes(text, first, (size_t)(end - first));
}

void append_format(Text *text, const char *pattern, ...) {
    va_list arguments;
    va_start(arguments, pattern);
    append(text, format_list(text->compiler, pattern, arguments));
    va_end(arguments);
}

size_t count_characters(const char *text) {
    size_t count = 0;
    for (; *text; text++)
        count += (*text & 0xC0) != 0x80;
    return count;
}
