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

static int base_of(const char *digits) {
    if (digits[0] != '0')
        return 10;
    switch (digits[1]) {
    case 'x':
    case 'X': return 16;
    case 'o':
    case 'O': return 8;
    case 'b':
    case 'B': return 2;
    default: return 10;
    }
}

Node *parse_number(Parser *parser) {
    Token token = parser->lexer.token;
    char *digits = copy_text(parser->lexer.compiler, token_text(parser), token.length);
    char *end = digits;
    for (const char *byte = digits; *byte; byte++)
        if (*byte != '_')
            *end++ = *byte;
    *end = 0;
    advance(parser);
    int base = base_of(digits);
    bool is_real = base == 10 && strpbrk(digits, ".eE");
    Node *node = make_node(parser, is_real ? NODE_FLOAT : NODE_INTEGER, token.offset, NULL, NULL);
    const char *after_prefix = base == 10 ? digits : digits + 2;
    if (is_real ? read_real(parser->lexer.compiler, digits, &node->real)
                : read_integer(after_prefix, base, &node->integer))
        return node;
    return make_unsupported(parser, token.offset, "this number is malformed, complex or too large", NULL);
}

static void append_character(Text *text, uint32_t code) {
    static const uint8_t leaders[] = {0, 0xC0, 0xE0, 0xF0};
    int followers = (code >= 0x80) + (code >= 0x800) + (code >= 0x10000);
    append_format(text, "%c", leaders[followers] | code >> 6 * followers);
    while (followers--)
        append_format(text, "%c", 0x80 | (code >> 6 * followers & 0x3F));
}

/* Up to `limit` digits that give a character's code. Returns what follows, or NULL if no string can hold it.
 */
static const char *read_code(Text *text, const char *at, int base, int limit) {
    enum { LAST_CODE = 0x10FFFF };
    uint32_t code = 0;
    for (; limit && digit_value(*at) < base; limit--)
        code = code * (uint32_t)base + (uint32_t)digit_value(*at++);
    if (!code || code > LAST_CODE)
        return NULL;
    append_character(text, code);
    return at;
}

/* Appends the meaning of the escape after a backslash. Returns what follows, or NULL if it is not supported.
 * Those that Python does not know stay as typed. */
static const char *read_escape(Text *text, const char *at) {
    static const char letters[] = "abfnrtv\\'\"";
    static const char meanings[] = "\a\b\f\n\r\t\v\\'\"";
    switch (*at) {
    case '\r': return at + 1 + (at[1] == '\n');
    case '\n': return at + 1;
    case 'x': return read_code(text, at + 1, 16, 2);
    case 'u': return read_code(text, at + 1, 16, 4);
    case 'U': return read_code(text, at + 1, 16, 8);
    case 'N': return NULL;
    default: break;
    }
    if (digit_value(*at) < 8)
        return read_code(text, at, 8, 3);
    const char *letter = strchr(letters, *at);
    append_bytes(text, letter ? &meanings[letter - letters] : "\\", 1);
    return letter ? at + 1 : at;
}

static void flush_text(Parser *parser, NodeList *parts, Text *text) {
    Node *node = make_node(parser, NODE_STRING, here(parser), NULL, NULL);
    node->text = text->length ? text->bytes : "";
    add_node(parts, node);
    *text = (Text){.compiler = text->compiler};
}

/* Parses the f-string field that starts after its brace: an expression, then perhaps `=`, `!r` and `:format`.
 */
static const char *read_field(Parser *parser, NodeList *parts, Text *text, const char *start,
                              const char *end) {
    Lexer outer = parser->lexer;
    parser->lexer.position = (uint32_t)(start - outer.source->text);
    parser->lexer.brackets = 1;
    advance(parser);
    Node *value = parse_field(parser);
    Node *field = make_node(parser, NODE_FIELD, value->offset, value, NULL);
    const char *at = token_text(parser);
    parser->lexer = outer;

    bool shows_itself = *at == '=';
    if (shows_itself) {
        at += 1 + strspn(at + 1, " ");
        append_bytes(text, start, (size_t)(at - start));
    }
    field->is_repr = shows_itself && *at == '}';
    if (*at == '!' && end - at > 2) {
        field->is_repr = at[1] != 's';
        at += 2;
    }
    const char *specification = at + (*at == ':');
    for (int open = 1; open && at < end; at++)
        open += (*at == '{') - (*at == '}');
    size_t length = at > specification ? (size_t)(at - specification - 1) : 0;
    field->text = copy_text(outer.compiler, specification, length);
    flush_text(parser, parts, text);
    add_node(parts, field);
    return at;
}

/* False if it is of a kind that is not supported. */
static bool read_string(Parser *parser, NodeList *parts, Text *text) {
    const char *at = token_text(parser);
    const char *end = at + parser->lexer.token.length;
    bool raw = false;
    bool formatted = false;
    for (; *at != '"' && *at != '\''; at++) {
        raw |= (*at | 0x20) == 'r';
        formatted |= (*at | 0x20) == 'f';
        if ((*at | 0x20) == 'b')
            return false;
    }
    int quotes = end - at >= 6 && at[1] == at[0] && at[2] == at[0] ? 3 : 1;
    for (at += quotes, end -= quotes; at && at < end;) {
        bool brace = formatted && (*at == '{' || *at == '}');
        if (*at == '\\' && !raw) {
            at = read_escape(text, at + 1);
        } else if (brace && at[0] == '{' && at[1] != '{') {
            at = read_field(parser, parts, text, at + 1, end);
        } else if (*at == '\r') {
            append(text, "\n");
            at += at[1] == '\n' ? 2 : 1;
        } else {
            append_bytes(text, at, 1);
            at += brace ? 2 : 1;
        }
    }
    return at != NULL;
}

Node *parse_strings(Parser *parser) {
    uint32_t start = here(parser);
    NodeList parts = {0};
    Text text = {.compiler = parser->lexer.compiler};
    bool is_supported = true;
    for (; at_kind(parser, TOKEN_STRING); advance(parser))
        is_supported &= read_string(parser, &parts, &text);
    if (!is_supported)
        return make_unsupported(parser, start, "bytes, and strings with \\0 or \\N{...}, are not supported",
                                "write the characters themselves, in a plain string");
    flush_text(parser, &parts, &text);
    Node *node = make_node(parser, parts.first->next ? NODE_FORMAT : NODE_STRING, start, parts.first, NULL);
    node->text = parts.first->text;
    return node;
}
