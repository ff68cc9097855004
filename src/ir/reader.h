/* The words and marks that the IR's text is made of. A reader stays on its line until it is told to leave. */
#ifndef EFT_IR_READER_H
#define EFT_IR_READER_H

#include "base/compiler.h"

typedef struct {
    Compiler *compiler;
    const Source *source;
    const char *at;
} Reader;

typedef struct {
    const char *start;
    size_t length;
} Word;

Reader start_reading(Compiler *compiler, const Source *source);
Span span_of_word(const Reader *reader, Word word);
_Noreturn void fail_expecting(const Reader *reader, Word word, const char *what);

/* The next character that matters. */
char peek_mark(Reader *reader);
bool accept_mark(Reader *reader, char mark);
void expect_mark(Reader *reader, char mark);
void skip_lines(Reader *reader);

/* A name or a number; empty if neither comes next. */
Word read_word(Reader *reader);
bool spells(Word word, const char *text);
bool accept_word(Reader *reader, const char *text);
void expect_word(Reader *reader, const char *text);

/* Between double quotes, where a backslash keeps the next character and `\n` ends a line. */
const char *read_quoted(Reader *reader);

/* Decimal, or hexadecimal after "0x". */
uint64_t word_to_integer(const Reader *reader, Word word);
uint64_t read_integer(Reader *reader);
/* Up to `most` of them, in brackets and between commas. Returns how many. */
int read_integers(Reader *reader, int *numbers, int most);

#endif
