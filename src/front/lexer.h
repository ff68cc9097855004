/* Python's tokens, read one at a time, so that text after the last one asked for is never looked at. */
#ifndef EFT_FRONT_LEXER_H
#define EFT_FRONT_LEXER_H

#include "base/compiler.h"

typedef enum {
    TOKEN_END,
    TOKEN_NEWLINE,
    TOKEN_INDENT,
    TOKEN_DEDENT,
    TOKEN_NAME, /* Keywords too. */
    TOKEN_NUMBER,
    TOKEN_STRING, /* With its prefix and quotes. */
    TOKEN_SYMBOL, /* An operator, a delimiter or any stray character. */
} TokenKind;

/* As opposed to those that stand for the layout of lines. */
static inline bool has_text(TokenKind kind) {
    return kind != TOKEN_END && kind != TOKEN_NEWLINE && kind != TOKEN_INDENT && kind != TOKEN_DEDENT;
}

typedef struct {
    TokenKind kind;
    uint32_t offset, length;
} Token;

typedef struct Indent Indent;

/* Starts with only `compiler` and `source` set. A copy can be resumed later. */
typedef struct {
    Compiler *compiler;
    const Source *source;
    Token token;
    uint32_t position, previous_end;
    int brackets;         /* How many are open. */
    bool inside_line;     /* Whether the logical line has had a token. */
    const Indent *indent; /* The innermost open block. The first line sets the outermost. */
} Lexer;

void next_token(Lexer *lexer);

#endif
