/* The values of number and string tokens. */
#include "base/text.h"
#include "front/parser.h"

#include <stdlib.h>

static int digit_value(char byte) {
    if (byte >= '0' && byte <= '9')
        return byte - '0';
    return (byte | 0x20) >= 'a' && (byte | 0x20) <= 'f' ? (byte | 0x20) - 'a' + 10 : 99;
}

static bool read_integer(const char *digits, int base, Integer *number) {
    for (*number = 0; *digits; digits++) {
        if (digit_value(*digits) >= base || *number >> (INTEGER_BITS - 4))
            return false;
        *number = *number * base + digit_value(*digits);
    }
    return true;
}

/* Hands strtod digits and an exponent alone, since its decimal point depends on the host's locale. */
static bool read_real(Compiler *compiler, const char *digits, double *number) {
    size_t whole = strspn(digits, "0123456789");
    const char *fraction = digits + whole + (digits[whole] == '.');
    size_t places = strspn(fraction, "0123456789");
    const char *rest = fraction + places;
    char *end = NULL;
    long long exponent = (*rest | 0x20) == 'e' ? strtoll(rest + 1, &end, 10) : 0;
    exponent = exponent < INT32_MIN ? INT32_MIN : exponent;
    *number = strtod(
        format(compiler, "%.*s%.*se%lld", (int)whole, digits, (int)places, fraction, exponent - (int)places),
        NULL);
    return end ? end > rest + 1 && !*end : !*rest;
}

Node *parse_number(Parser *parser) {
    Token token = parser->lexer.token;
    char *digits = copy_text(parser->lexer.compiler, token_text(parser), token.length), *end = digits;
    for (const char *byte = digits; *byte; byte++)
        if (*byte != '_')
            *end++ = *byte;
    *end = 0;
    advance(parser);
    int mark = digits[0] == '0' ? digits[1] | 0x20 : 0;
    int base = mark == 'x' ? 16 : mark == 'o' ? 8 : mark == 'b' ? 2 : 10;
    bool is_real = base == 10 && strpbrk(digits, ".eE");
    Node *node = make_node(parser, is_real ? NODE_FLOAT : NODE_INTEGER, token.offset, NULL, NULL);
    if (is_real ? read_real(parser->lexer.compiler, digits, &node->real)
                : read_integer(digits + (base == 10 ? 0 : 2), base, &node->integer))
        return node;
    return make_unsupported(parser, token.offset, "this number is malformed, complex or too large", NULL);
}

/* Appends the meaning of the escape after a backslash; returns what follows. Unknown ones stay as typed. */
static const char *read_escape(Text *text, const char *at) {
    static const char letters[] = "ntr\\'\"", meanings[] = "\n\t\r\\'\"";
    const char *letter = strchr(letters, *at);
    if (*at == '\r' || *at == '\n')
        return at + 1 + (at[0] == '\r' && at[1] == '\n');
    append_bytes(text, letter ? &meanings[letter - letters] : "\\", 1);
    return letter ? at + 1 : at;
}

static void flush_text(Parser *parser, NodeList *parts, Text *text) {
    Node *node = make_node(parser, NODE_STRING, here(parser), NULL, NULL);
    node->text = text->length ? text->bytes : "";
    add_node(parts, node);
    *text = (Text){text->compiler};
}

/* Parses the f-string field that starts after its brace; its conversion and format are ignored. */
static const char *read_field(Parser *parser, NodeList *parts, const char *at, const char *end) {
    Lexer outer = parser->lexer;
    parser->lexer.position = (uint32_t)(at - outer.source->text);
    parser->lexer.brackets = 1;
    advance(parser);
    add_node(parts, parse_expressions(parser));
    at = token_text(parser);
    parser->lexer = outer;
    for (int open = 1; open && at < end; at++)
        open += (*at == '{') - (*at == '}');
    return at;
}

static void read_string(Parser *parser, NodeList *parts, Text *text) {
    const char *at = token_text(parser), *end = at + parser->lexer.token.length;
    bool raw = false, formatted = false;
    for (; *at != '"' && *at != '\''; at++) {
        raw |= (*at | 0x20) == 'r';
        formatted |= (*at | 0x20) == 'f';
    }
    int quotes = end - at >= 6 && at[1] == at[0] && at[2] == at[0] ? 3 : 1;
    for (at += quotes, end -= quotes; at < end;) {
        bool brace = formatted && (*at == '{' || *at == '}');
        if (*at == '\\' && !raw) {
            at = read_escape(text, at + 1);
        } else if (brace && at[0] == '{' && at[1] != '{') {
            flush_text(parser, parts, text);
            at = read_field(parser, parts, at + 1, end);
        } else {
            append_bytes(text, at, 1);
            at += brace ? 2 : 1;
        }
    }
}

Node *parse_strings(Parser *parser) {
    uint32_t start = here(parser);
    NodeList parts = {0};
    Text text = {parser->lexer.compiler};
    for (; at_kind(parser, TOKEN_STRING); advance(parser))
        read_string(parser, &parts, &text);
    flush_text(parser, &parts, &text);
    Node *node = make_node(parser, parts.first->next ? NODE_FORMAT : NODE_STRING, start, parts.first, NULL);
    node->text = parts.first->text;
    return node;
}
