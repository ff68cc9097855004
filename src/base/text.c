#include "base/text.h"

#include <string.h>

void reserve_text(Text *text, size_t more) {
    if (text->length + more < text->capacity)
        return;
    text->capacity = 2 * text->length + more + 64;
    char *larger = allocate(text->compiler, text->capacity);
    text->bytes = text->length ? memcpy(larger, text->bytes, text->length) : larger;
}

void append_bytes(Text *text, const char *bytes, size_t length) {
    reserve_text(text, length);
    if (length)
        memcpy(text->bytes + text->length, bytes, length);
    text->length += length;
    text->bytes[text->length] = '\0';
}

void append(Text *text, const char *string) {
    append_bytes(text, string, strlen(string));
}

const char *in_decimal(Digits *digits, int64_t number) {
    char *first = digits->text + sizeof digits->text;
    uint64_t rest = number < 0 ? 0 - (uint64_t)number : (uint64_t)number;
    *--first = '\0';
    do
        *--first = (char)('0' + rest % 10);
    while (rest /= 10);
    if (number < 0)
        *--first = '-';
    return first;
}

void append_integer(Text *text, int64_t number) {
    Digits digits;
    append(text, in_decimal(&digits, number));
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
