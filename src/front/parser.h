/* What the two halves of the recursive-descent parser share. */
#ifndef EFT_FRONT_PARSER_H
#define EFT_FRONT_PARSER_H

#include "base/map.h"
#include "front/lexer.h"
#include "front/syntax.h"

#include <string.h>

typedef struct {
    Lexer lexer;
    Map seen; /* From each name to a node of it. */
    Names names;
    int depth;
} Parser;

/* Builds a list of nodes; starts zeroed. */
typedef struct {
    Node *first, *last;
} NodeList;

static inline void add_node(NodeList *list, Node *node) {
    *(list->last ? &list->last->next : &list->first) = node;
    for (list->last = node; list->last->next;)
        list->last = list->last->next;
}

static inline const char *token_text(const Parser *parser) {
    return parser->lexer.source->text + parser->lexer.token.offset;
}
static inline uint32_t here(const Parser *parser) {
    return parser->lexer.token.offset;
}
static inline bool at_kind(const Parser *parser, TokenKind kind) {
    return parser->lexer.token.kind == kind;
}
static inline bool at(const Parser *parser, const char *word) {
    uint32_t length = parser->lexer.token.length;
    return *token_text(parser) == *word && !strncmp(token_text(parser), word, length) && !word[length];
}
static inline void advance(Parser *parser) {
    next_token(&parser->lexer);
}
static inline bool consume(Parser *parser, const char *word) {
    bool found = at(parser, word);
    if (found)
        advance(parser);
    return found;
}

_Noreturn void fail_parsing(const Parser *parser, const char *message, const char *hint);
void expect(Parser *parser, const char *word);
/* Counts a level of recursion; the caller takes it off `depth` again. */
void descend(Parser *parser);
/* A node that reaches from `start` to the end of the last token read. */
Node *make_node(Parser *parser, NodeKind kind, uint32_t start, Node *a, Node *b);
Node *make_unsupported(Parser *parser, uint32_t start, const char *message, const char *hint);

Node *parse_name(Parser *parser);
Node *parse_expression(Parser *parser);
/* Expressions between commas, as a tuple if there is a comma. */
Node *parse_expressions(Parser *parser);
/* The same, but stopping before the `in` of a `for`. */
Node *parse_targets(Parser *parser);

/* The same, but for an f-string's field, where `:=` starts a format. */
Node *parse_field(Parser *parser);
/* Returns the node, marked as one of which only the truth is used. */
Node *as_test(Node *node);

/* parse_literal.c */
Node *parse_number(Parser *parser);
Node *parse_strings(Parser *parser);

#endif
