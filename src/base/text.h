/* Text that grows in a compile's arena. */
#ifndef EFT_BASE_TEXT_H
#define EFT_BASE_TEXT_H

#include "base/compiler.h"

/* Start one as `Text text = {compiler}`. Once anything is appended, `bytes` ends in a NUL. */
typedef struct {
    Compiler *compiler;
    char *bytes;
    size_t length, capacity;
} Text;

void append_bytes(Text *text, const char *bytes, size_t length);
void append(Text *text, const char *string);
void append_integer(Text *text, int64_t number);
void append_format(Text *text, const char *pattern, ...) PRINTF_LIKE(2, 3);

/* Of UTF-8. */
size_t count_characters(const char *text);

#endif
