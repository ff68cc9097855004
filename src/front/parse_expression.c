/* Python's expressions, by precedence climbing. */
#include "front/parser.h"

enum { MAX_SYNTAX_DEPTH = 200 };

#define AS_OPERATOR_INFO(id, ...) [OPERATOR_##id] = {__VA_ARGS__},
const OperatorInfo operator_info[OPERATOR_COUNT] = {EFT_OPERATORS(AS_OPERATOR_INFO)};

void fail_parsing(const Parser *parser, const char *message, const char *hint) {
    const Lexer *lexer = &parser->lexer;
    fail_at(lexer->compiler,
            (Span){.source = lexer->source, .offset = lexer->token.offset, .length = lexer->token.length},
            (Diagnostic){.message = message, .hint = hint});
}

void expect(Parser *parser, const char *word) {
    if (!consume(parser, word))
        fail_parsing(parser, format(parser->lexer.compiler, "invalid syntax: expected '%s'", word), NULL);
}

void descend(Parser *parser) {
    if (++parser->depth > MAX_SYNTAX_DEPTH)
        fail_parsing(parser, "this is nested too deeply",
                     "name some of its parts in statements of their own");
}

Node *make_node(Parser *parser, NodeKind kind, uint32_t start, Node *a, Node *b) {
    Node *node = NEW(parser->lexer.compiler, Node);
    uint32_t end = parser->lexer.previous_end;
    *node = (Node){.kind = kind, .offset = start, .length = end > start ? end - start : 0, .a = a, .b = b};
    return node;
}

static Node *with_text(Node *node, const char *text) {
    node->text = text;
    return node;
}

Node *make_unsupported(Parser *parser, uint32_t start, const char *message, const char *hint) {
    Node *advice = with_text(make_node(parser, NODE_STRING, start, NULL, NULL), hint);
    return with_text(make_node(parser, NODE_UNSUPPORTED, start, advice, NULL), message);
}

Node *as_test(Node *node) {
    for (Node *left = node; left->kind == NODE_BINARY && is_logical(left->op); left = left->a) {
        left->is_test = true;
        as_test(left->b);
    }
    return node;
}

static Node *make_operation(Parser *parser, Operator op, uint32_t start, Node *a, Node *b) {
    Node *node = make_node(parser, b ? NODE_BINARY : NODE_UNARY, start, a, b);
    node->op = op;
    if (op == OPERATOR_NOT)
        as_test(a);
    if (op == OPERATOR_BOTH && a->kind == NODE_BINARY && a->op == OPERATOR_BOTH) /* If true, it is dropped. */
        a->is_test = true;
    return node;
}

Node *parse_name(Parser *parser) {
    if (!at_kind(parser, TOKEN_NAME))
        fail_parsing(parser, "invalid syntax: expected a name", NULL);
    Token token = parser->lexer.token;
    const char *text = token_text(parser);
    advance(parser);
    Node *node = make_node(parser, NODE_NAME, token.offset, NULL, NULL);
    void **place = map_place(parser->lexer.compiler, &parser->seen, text, token.length);
    const Node *first = *place;
    node->text = first ? first->text : copy_text(parser->lexer.compiler, text, token.length);
    node->slot = first ? first->slot : parser->names.count;
    if (!first)
        PUSH(parser->lexer.compiler, parser->names, node->text);
    *place = node;
    return node;
}

/* Reads on to just after the bracket that closes the innermost open one. */
static void skip_to_closing(Parser *parser, int open) {
    while (parser->lexer.brackets >= open && !at_kind(parser, TOKEN_NEWLINE) && !at_kind(parser, TOKEN_END))
        advance(parser);
    advance(parser);
}

static bool at_end_of_list(const Parser *parser) {
    return !has_text(parser->lexer.token.kind) || at(parser, "in") || at(parser, "=") ||
           (at_kind(parser, TOKEN_SYMBOL) && strchr(")]};", *token_text(parser)));
}

static Node *parse_binary(Parser *parser, int precedence);

static Node *parse_comprehension(Parser *parser, Node *element) {
    expect(parser, "for");
    Node *target = parse_targets(parser);
    expect(parser, "in");
    Node *clause = make_node(parser, NODE_FOR, target->offset, target, parse_binary(parser, 1));
    Node *condition = consume(parser, "if") ? as_test(parse_binary(parser, 1)) : NULL;
    if (at(parser, "for") || at(parser, "if")) {
        while (consume(parser, "for") || consume(parser, "if") || consume(parser, ","))
            parse_binary(parser, 1);
        return make_unsupported(parser, element->offset, "a comprehension takes one `for` and one `if`",
                                NULL);
    }
    Node *node = make_node(parser, NODE_COMPREHENSION, element->offset, element, clause);
    node->c = condition;
    node->is_generator = !at(parser, "]");
    return node;
}

/* Items between commas. Without `always`, a single one with no comma stands for itself. */
static Node *parse_list(Parser *parser, Node *(*parse_item)(Parser *), bool always) {
    uint32_t start = here(parser);
    NodeList items = {0};
    do {
        if ((items.first || always) && at_end_of_list(parser))
            break;
        add_node(&items, parse_item(parser));
        if (items.first == items.last && at(parser, "for"))
            return parse_comprehension(parser, items.first);
        if (items.first == items.last && !always && !at(parser, ","))
            return items.first;
    } while (consume(parser, ","));
    return make_node(parser, NODE_TUPLE, start, items.first, NULL);
}

static Node *parse_item(Parser *parser) {
    uint32_t start = here(parser);
    if (consume(parser, "*"))
        return make_node(parser, NODE_STARRED, start, parse_expression(parser), NULL);
    Node *node = parse_expression(parser);
    if (node->kind == NODE_NAME && consume(parser, ":="))
        return make_node(parser, NODE_NAMED, start, node, parse_expression(parser));
    return node;
}

static Node *parse_target(Parser *parser) {
    uint32_t start = here(parser);
    bool starred = consume(parser, "*");
    Node *node = parse_binary(parser, operator_info[OPERATOR_OR].precedence);
    return starred ? make_node(parser, NODE_STARRED, start, node, NULL) : node;
}

static Node *parse_index(Parser *parser) {
    uint32_t start = here(parser);
    Node *parts[3] = {at(parser, ":") ? NULL : parse_item(parser)};
    if (!at(parser, ":"))
        return parts[0];
    for (int i = 1; i < 3 && consume(parser, ":"); i++)
        parts[i] = at(parser, ":") || at(parser, ",") || at(parser, "]") ? NULL : parse_expression(parser);
    Node *slice = make_node(parser, NODE_SLICE, start, parts[0], parts[1]);
    slice->c = parts[2];
    return slice;
}

static Node *parse_argument(Parser *parser) {
    uint32_t start = here(parser);
    if (consume(parser, "**"))
        return make_node(parser, NODE_KEYWORD, start, parse_expression(parser), NULL);
    Node *node = parse_item(parser);
    if (node->kind == NODE_NAME && consume(parser, "="))
        return with_text(make_node(parser, NODE_KEYWORD, start, parse_expression(parser), NULL), node->text);
    return node;
}

static Node *parse_bracketed(Parser *parser, const char *closing, bool always_tuple) {
    uint32_t start = here(parser);
    advance(parser);
    Node *node = parse_list(parser, parse_item, always_tuple || at(parser, closing));
    expect(parser, closing);
    if (node->kind == NODE_TUPLE) {
        node->offset = start;
        node->length = parser->lexer.previous_end - start;
    }
    return node;
}

static Node *parse_atom(Parser *parser) {
    uint32_t start = here(parser);
    if (at_kind(parser, TOKEN_NUMBER))
        return parse_number(parser);
    if (at_kind(parser, TOKEN_STRING))
        return parse_strings(parser);
    if (at(parser, "(") || at(parser, "["))
        return parse_bracketed(parser, at(parser, "(") ? ")" : "]", at(parser, "["));
    if (at(parser, "{")) {
        skip_to_closing(parser, parser->lexer.brackets);
        return make_unsupported(parser, start, "dicts and sets are not supported", "use a tuple");
    }
    if (consume(parser, "..."))
        return make_unsupported(parser, start, "`...` is not supported", "write a `:` for each axis");
    if (consume(parser, "None"))
        return make_node(parser, NODE_NONE, start, NULL, NULL);
    bool truth = at(parser, "True");
    if (consume(parser, "True") || consume(parser, "False")) {
        Node *node = make_node(parser, NODE_BOOL, start, NULL, NULL);
        node->integer = truth;
        return node;
    }
    if (!at_kind(parser, TOKEN_NAME))
        fail_parsing(parser, "invalid syntax: expected an expression", NULL);
    return parse_name(parser);
}

static Node *parse_postfix(Parser *parser) {
    uint32_t start = here(parser);
    for (Node *node = parse_atom(parser);;) {
        if (consume(parser, ".")) {
            const char *name = parse_name(parser)->text;
            node = with_text(make_node(parser, NODE_ATTRIBUTE, start, node, NULL), name);
        } else if (consume(parser, "(")) {
            Node *arguments = parse_list(parser, parse_argument, true);
            expect(parser, ")");
            node = make_node(parser, NODE_CALL, start, node,
                             arguments->kind == NODE_TUPLE ? arguments->a : arguments);
        } else if (consume(parser, "[")) {
            Node *index = parse_list(parser, parse_index, false);
            expect(parser, "]");
            node = make_node(parser, NODE_SUBSCRIPT, start, node, index);
        } else {
            return node;
        }
    }
}

/* OPERATOR_COUNT if the token is none. */
static Operator peek_operator(const Parser *parser) {
    Operator op = 0;
    while (op < OPERATOR_COUNT && !at(parser, operator_info[op].text))
        op++;
    return op;
}

static Node *parse_unary(Parser *parser) {
    uint32_t start = here(parser);
    Operator op = peek_operator(parser);
    if (op != OPERATOR_NOT && op != OPERATOR_ADD && op != OPERATOR_SUB && op != OPERATOR_INVERT)
        return parse_postfix(parser);
    advance(parser);
    int precedence = operator_info[op == OPERATOR_NOT ? op : OPERATOR_INVERT].precedence;
    return make_operation(parser, op, start, parse_binary(parser, precedence), NULL);
}

/* OPERATOR_COUNT unless an operator that binds at least this tightly comes next. */
static Operator peek_infix(const Parser *parser, int precedence) {
    Operator op = at(parser, "not") ? OPERATOR_IN : peek_operator(parser);
    bool binds = op != OPERATOR_COUNT && op != OPERATOR_INVERT && operator_info[op].precedence >= precedence;
    return binds ? op : OPERATOR_COUNT;
}

static Node *parse_comparison(Parser *parser, uint32_t start, Node *first) {
    int precedence = operator_info[OPERATOR_EQ].precedence;
    NodeList links = {0};
    for (Operator op = peek_infix(parser, precedence); op != OPERATOR_COUNT;
         op = peek_infix(parser, precedence)) {
        bool is_negated = consume(parser, "not");
        expect(parser, operator_info[op].text);
        is_negated |= op == OPERATOR_IS && consume(parser, "not");
        add_node(&links, make_node(parser, NODE_LINK, start, parse_binary(parser, precedence + 1), NULL));
        links.last->op = op;
        links.last->is_negated = is_negated;
    }
    return make_node(parser, NODE_COMPARISON, start, first, links.first);
}

static Node *parse_binary(Parser *parser, int precedence) {
    descend(parser);
    uint32_t start = here(parser);
    Node *left = parse_unary(parser);
    for (Operator op = peek_infix(parser, precedence); op != OPERATOR_COUNT;
         op = peek_infix(parser, precedence)) {
        if (operator_info[op].precedence == operator_info[OPERATOR_EQ].precedence) {
            left = parse_comparison(parser, start, left);
            continue;
        }
        advance(parser);
        Node *right = parse_binary(parser, operator_info[op].precedence + (op != OPERATOR_POWER));
        left = make_operation(parser, op, start, left, right);
    }
    parser->depth--;
    return left;
}

static Node *parse_lambda(Parser *parser) {
    uint32_t start = here(parser);
    int brackets = parser->lexer.brackets;
    while (has_text(parser->lexer.token.kind) && !(at(parser, ":") && parser->lexer.brackets == brackets))
        advance(parser);
    expect(parser, ":");
    parse_expression(parser);
    return make_unsupported(parser, start, "lambda is not supported", "define a @jit function");
}

Node *parse_expression(Parser *parser) {
    descend(parser);
    uint32_t start = here(parser);
    Node *node = at(parser, "lambda") ? parse_lambda(parser) : parse_binary(parser, 1);
    if (consume(parser, "if")) {
        Node *condition = as_test(parse_binary(parser, 1));
        expect(parser, "else");
        Node *otherwise = parse_expression(parser);
        node = make_node(parser, NODE_CONDITIONAL, start, condition, node);
        node->c = otherwise;
    }
    parser->depth--;
    return node;
}

Node *parse_expressions(Parser *parser) {
    return parse_list(parser, parse_item, false);
}

Node *parse_targets(Parser *parser) {
    return parse_list(parser, parse_target, false);
}

Node *parse_field(Parser *parser) {
    return parse_list(parser, parse_expression, false);
}
