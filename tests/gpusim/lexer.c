/* Splits PTX into words, strings and single punctuation marks, one token ahead of the parser. */
#include "parser.h"

#include <ctype.h>
#include <stdarg.h>
#include <stdio.h>

void refuse(Parser *parser, const char *format, ...) {
    const Instruction *instruction = parser->instruction;
    int used = snprintf(parser->log, MESSAGE_SIZE, "ptxas application ptx input, line %u; error   : ",
                        instruction ? instruction->line : parser->token_line);
    if (instruction)
        used += snprintf(parser->log + used, MESSAGE_SIZE - used,
                         "'%.*s': ", parser->mnemonic.length < 200 ? parser->mnemonic.length : 200,
                         parser->mnemonic.start);
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(parser->log + used, MESSAGE_SIZE - used, format, arguments);
    va_end(arguments);
    if (parser->status == CUDA_SUCCESS)
        parser->status = CUDA_ERROR_INVALID_PTX;
    longjmp(parser->escape, 1);
}

static void skip_blanks(Parser *parser) {
    for (const char *at = parser->cursor;;) {
        if (isspace((unsigned char)*at)) {
            parser->line += *at++ == '\n';
        } else if (at[0] == '/' && at[1] == '/') {
            at += strcspn(at, "\n");
        } else if (at[0] == '/' && at[1] == '*') {
            const char *end = strstr(at + 2, "*/");
            if (!end)
                refuse(parser, "a comment never ends");
            for (; at < end + 2; at++)
                parser->line += *at == '\n';
        } else {
            parser->cursor = at;
            return;
        }
    }
}

static const char *end_of_token(const char *start) {
    const char *at = start;
    if (*at == '"') {
        for (at++; *at && *at != '"' && *at != '\n'; at++)
            at += at[0] == '\\' && at[1];
        return at + (*at == '"');
    }
    for (;;) {
        if (isalnum((unsigned char)*at) || *at == '_' || *at == '$' || *at == '%' || *at == '.')
            at++;
        else if (at[0] == ':' && at[1] == ':')
            at += 2;
        else
            return at + (at == start && *at);
    }
}

/* Returns the current token, which is empty at the end of the text, and moves past it. */
Word next_token(Parser *parser) {
    Word current = parser->token;
    skip_blanks(parser);
    const char *end = end_of_token(parser->cursor);
    parser->token = (Word){parser->cursor, (int)(end - parser->cursor)};
    parser->token_line = parser->line;
    parser->cursor = end;
    return current;
}

bool accept(Parser *parser, const char *text) {
    if (parser->token.start[0] != text[0] || !word_is(parser->token, text))
        return false;
    next_token(parser);
    return true;
}

void expect(Parser *parser, const char *text) {
    if (!accept(parser, text))
        refuse(parser, "expected '%s' but found '%.*s'", text, parser->token.length, parser->token.start);
}

uint64_t read_integer(Parser *parser) {
    bool negative = accept(parser, "-");
    Word word = parser->token;
    char *end;
    uint64_t value = strtoull(word.start, &end, 0);
    if (!isdigit((unsigned char)word.start[0]) || end + (*end == 'U') != word.start + word.length)
        refuse(parser, "expected an integer but found '%.*s'", word.length, word.start);
    next_token(parser);
    return negative ? 0 - value : value;
}

void skip_line(Parser *parser) {
    for (uint32_t line = parser->token_line; parser->token.length && parser->token_line == line;)
        next_token(parser);
}
