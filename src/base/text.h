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

/* Makes room for so many more bytes, which spares a long text being copied as it grows. */
void reserve_text(Text *text, size_t more);
void append_bytes(Text *text, const char *bytes, size_t length);
void append(Text *text, const char *string);
void append_integer(Text *text, int64_t number);
void append_format(Text *text, const char *pattern, ...) PRINTF_LIKE(2, 3);

typedef struct {
    char text[sizeof "-9223372036854775808"];
} Digits;

/* In decimal, somewhere in `digits`. PTX is mostly numbers, and printf would be most of the time spent
 * writing it. */
const char *in_decimal(Digits *digits, int64_t number);

/* Of UTF-8. */
size_t count_characters(const char *text);

#endif
