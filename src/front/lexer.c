/* Splits Python source into tokens. It accepts more than Python does and leaves complaints to the parser,
 * so that whatever a kernel does not need can be skipped. */
#include "front/lexer.h"

#include <string.h>

enum { TAB_WIDTH = 8, MAX_STRING_NESTING = 8 };

struct Indent {
    int column;
    const Indent *outer;
};

static _Noreturn void fail_lexing(const Lexer *lexer, uint32_t offset, const char *message) {
    fail_at(lexer->compiler, (Span){.source = lexer->source, .offset = offset, .length = 1},
            (Diagnostic){.message = message});
}

static bool is_digit(char byte) {
    return byte >= '0' && byte <= '9';
}

/* Every byte of a non-ASCII character counts. */
static bool is_name_byte(char byte) {
    return ((byte | 0x20) >= 'a' && (byte | 0x20) <= 'z') || is_digit(byte) || byte == '_' || (byte & 0x80);
}

static bool is_quote(char byte) {
    return byte == '"' || byte == '\'';
}

static size_t line_break_length(const char *at) {
    return at[0] == '\r' ? 1 + (at[1] == '\n') : at[0] == '\n';
}

/* The end of the string whose quote is at `at`, or NULL. An f-string's fields may hold more strings. */
static const char *string_end(const char *at, bool formatted, int nesting) {
    char quote = *at;
    int width = at[1] == quote && at[2] == quote ? 3 : 1;
    int braces = 0;
    for (at += width; at && *at;) {
        if (braces && is_quote(*at) && nesting < MAX_STRING_NESTING)
            at = string_end(at, false, nesting + 1);
        else if (*at == quote && (width == 1 || (at[1] == quote && at[2] == quote)))
            return at + width;
        else if (*at == '\n' && width == 1 && !braces)
            return NULL;
        else if (*at == '\\' && at[1] && at[1] != '{')
            at += line_break_length(at + 1) == 2 ? 3 : 2;
        else if (formatted && !braces && at[0] == '{' && at[1] == '{')
            at += 2;
        else {
            braces += formatted ? (*at == '{') - (braces && *at == '}') : 0;
            at++;
        }
    }
    return NULL;
}

static const char *number_end(const char *at) {
    bool hexadecimal = at[0] == '0' && (at[1] | 0x20) == 'x';
    for (at++;; at++) {
        bool signs_exponent = !hexadecimal && (*at == '+' || *at == '-') && (at[-1] | 0x20) == 'e';
        if (!is_name_byte(*at) && *at != '.' && !signs_exponent)
            return at;
    }
}

static const char *symbol_end(const char *at) {
    if (!strncmp(at, "...", 3))
        return at + 3;
    if (at[0] == '-' && at[1] == '>')
        return at + 2;
    const char *end = at + 1 + (at[1] == at[0] && strchr("*/<>", at[0]));
    return end + (*end == '=' && strchr("+-*/%@&|^<>=!:", at[0]));
}

static void emit(Lexer *lexer, TokenKind kind, const char *start, const char *end) {
    lexer->token = (Token){
        .kind = kind, .offset = (uint32_t)(start - lexer->source->text), .length = (uint32_t)(end - start)};
    lexer->position = lexer->token.offset + lexer->token.length;
}

/* Skips blanks, comments, and the line breaks that do not end a statement. */
static const char *skip_space(const Lexer *lexer, const char *at) {
    for (;;) {
        if (*at == ' ' || *at == '\t' || *at == '\f')
            at++;
        else if (*at == '#')
            at += strcspn(at, "\r\n");
        else if (*at == '\\' && line_break_length(at + 1))
            at += 1 + line_break_length(at + 1);
        else if (line_break_length(at) && (lexer->brackets || !lexer->inside_line))
            at += line_break_length(at);
        else
            return at;
    }
}

static int column_of(const char *text, const char *at) {
    const char *byte = at;
    while (byte > text && (byte[-1] == ' ' || byte[-1] == '\t'))
        byte--;
    int column = 0;
    for (; byte < at; byte++)
        column += *byte == '\t' ? TAB_WIDTH - column % TAB_WIDTH : 1;
    return column;
}

/* At the first token of a line: emits an indent or one dedent if any is due. */
static bool change_indent(Lexer *lexer, const char *at) {
    int column = *at ? column_of(lexer->source->text, at) : 0;
    const Indent *current = lexer->indent;
    if (!current || column > current->column) {
        Indent *inner = NEW(lexer->compiler, Indent);
        *inner = (Indent){column, current};
        lexer->indent = inner;
        emit(lexer, TOKEN_INDENT, at, at);
        return current != NULL;
    }
    if (column == current->column || !current->outer)
        return false;
    if (column > current->outer->column)
        fail_lexing(lexer, (uint32_t)(at - lexer->source->text), "this indentation matches no outer block");
    lexer->indent = current->outer;
    emit(lexer, TOKEN_DEDENT, at, at);
    return true;
}

static void read_word_or_string(Lexer *lexer, const char *at) {
    const char *end = at;
    while (is_name_byte(*end))
        end++;
    size_t length = (size_t)(end - at);
    if (!is_quote(*end) || length > 2 || strspn(at, "rRbBuUfF") < length) {
        emit(lexer, TOKEN_NAME, at, end);
        return;
    }
    end = string_end(end, memchr(at, 'f', length) || memchr(at, 'F', length), 0);
    if (!end)
        fail_lexing(lexer, (uint32_t)(at - lexer->source->text), "this string has no closing quote");
    emit(lexer, TOKEN_STRING, at, end);
}

void next_token(Lexer *lexer) {
    const char *at = lexer->source->text + lexer->position;
    if (has_text(lexer->token.kind))
        lexer->previous_end = lexer->position;
    if (!lexer->position && !strncmp(at, "\xEF\xBB\xBF", 3))
        at += 3;
    at = skip_space(lexer, at);
    if (!lexer->inside_line && change_indent(lexer, at))
        return;
    if (!*at || line_break_length(at)) {
        emit(lexer, lexer->inside_line ? TOKEN_NEWLINE : TOKEN_END, at, at);
        lexer->inside_line = false;
        return;
    }
    lexer->inside_line = true;
    if (is_digit(at[0]) || (at[0] == '.' && is_digit(at[1]))) {
        emit(lexer, TOKEN_NUMBER, at, number_end(at));
    } else if (is_name_byte(*at) || is_quote(*at)) {
        read_word_or_string(lexer, at);
    } else {
        if (strchr("([{", *at))
            lexer->brackets++;
        else if (strchr(")]}", *at) && lexer->brackets)
            lexer->brackets--;
        emit(lexer, TOKEN_SYMBOL, at, symbol_end(at));
    }
}
