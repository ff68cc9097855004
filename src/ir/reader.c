#include "ir/reader.h"

#include <stdlib.h>
#include <string.h>

Reader start_reading(Compiler *compiler, const Source *source) {
    return (Reader){.compiler = compiler, .source = source, .at = source->text};
}

Span span_of_word(const Reader *reader, Word word) {
    return (Span){
        .source = reader->source,
        .offset = (uint32_t)(word.start - reader->source->text),
        .length = (uint32_t)word.length,
    };
}

void fail_expecting(const Reader *reader, Word word, const char *what) {
    const char *message = format(reader->compiler, "expected %s", what);
    fail_at(reader->compiler, span_of_word(reader, word), (Diagnostic){.message = message});
}

char peek_mark(Reader *reader) {
    reader->at += strspn(reader->at, " \t\r");
    if (*reader->at == '#')
        reader->at += strcspn(reader->at, "\n");
    return *reader->at;
}

bool accept_mark(Reader *reader, char mark) {
    if (peek_mark(reader) != mark)
        return false;
    reader->at++;
    return true;
}

void expect_mark(Reader *reader, char mark) {
    if (accept_mark(reader, mark))
        return;
    const char *what = mark == '\n' ? "the end of the line" : format(reader->compiler, "'%c'", mark);
    fail_expecting(reader, (Word){reader->at, 1}, what);
}

void skip_lines(Reader *reader) {
    while (accept_mark(reader, '\n'))
        continue;
}

Word read_word(Reader *reader) {
    peek_mark(reader);
    Word word = {reader->at, strcspn(reader->at, " \t\r\n#%*,:=(){}[]@|")};
    reader->at += word.length;
    return word;
}

bool spells(Word word, const char *text) {
    return strlen(text) == word.length && !memcmp(text, word.start, word.length);
}

bool accept_word(Reader *reader, const char *text) {
    Word word = read_word(reader);
    if (spells(word, text))
        return true;
    reader->at = word.start;
    return false;
}

void expect_word(Reader *reader, const char *text) {
    if (!accept_word(reader, text))
        fail_expecting(reader, read_word(reader), format(reader->compiler, "'%s'", text));
}

const char *read_quoted(Reader *reader) {
    expect_mark(reader, '"');
    char *string = NEW_ARRAY(reader->compiler, char, strcspn(reader->at, "\n") + 1);
    for (char *next = string; !strchr("\"\n", *reader->at); next++) {
        bool is_escaped = reader->at[0] == '\\' && !strchr("\n", reader->at[1]);
        reader->at += is_escaped;
        *next = *reader->at++;
        if (is_escaped && *next == 'n')
            *next = '\n';
    }
    expect_mark(reader, '"');
    return string;
}

uint64_t word_to_integer(const Reader *reader, Word word) {
    int base = strncmp(word.start, "0x", 2) == 0 ? 16 : 10;
    char *end;
    uint64_t number = strtoull(word.start, &end, base);
    if (!word.length || end != word.start + word.length)
        fail_expecting(reader, word, "an integer");
    return number;
}

uint64_t read_integer(Reader *reader) {
    return word_to_integer(reader, read_word(reader));
}

int read_integers(Reader *reader, int *numbers, int most) {
    int count = 0;
    expect_mark(reader, '[');
    do
        numbers[count++] = (int)read_integer(reader);
    while (count < most && accept_mark(reader, ','));
    expect_mark(reader, ']');
    return count;
}
