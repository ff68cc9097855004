/* Statements and definitions. A statement that does not parse is skipped by its tokens and its error is kept
 * in the tree, so classes, `with`, `match` and the like need no grammar to be harmless where nothing runs
 * them. */
#include "base/text.h"
#include "front/parser.h"

enum { MAX_SOURCE_BYTES = 8 << 20 };

static Node *parse_statement(Parser *parser);

static bool at_line_end(const Parser *parser) {
    return at_kind(parser, TOKEN_NEWLINE) || at_kind(parser, TOKEN_END);
}

static void skip_line(Parser *parser) {
    while (!at_line_end(parser))
        advance(parser);
    advance(parser);
}

/* Skips a line and the block under it. */
static void skip_clause(Parser *parser) {
    if (!at_kind(parser, TOKEN_INDENT))
        skip_line(parser);
    if (!at_kind(parser, TOKEN_INDENT))
        return;
    int depth = 0;
    do {
        depth += at_kind(parser, TOKEN_INDENT) - at_kind(parser, TOKEN_DEDENT);
        advance(parser);
    } while (depth && !at_kind(parser, TOKEN_END));
}

static void skip_later_clauses(Parser *parser) {
    while (at(parser, "else") || at(parser, "elif") || at(parser, "except") || at(parser, "finally"))
        skip_clause(parser);
}

static bool mentions(const Parser *parser, uint32_t start, const char *word) {
    uint32_t end = parser->lexer.previous_end;
    return end > start && memmem(parser->lexer.source->text + start, end - start, word, strlen(word));
}

/* After the colon. Triton's rule: any annotation whose text contains the word makes a constexpr. */
static bool parse_annotation(Parser *parser) {
    uint32_t start = here(parser);
    parse_expression(parser);
    return mentions(parser, start, "constexpr");
}

static const char *parse_module_path(Parser *parser) {
    Text path = {.compiler = parser->lexer.compiler};
    append(&path, "");
    for (bool wants_name = true; !at(parser, "import"); advance(parser)) {
        bool is_dots = at(parser, ".") || at(parser, "...");
        if (!is_dots && !(wants_name && at_kind(parser, TOKEN_NAME)))
            break;
        append_bytes(&path, token_text(parser), parser->lexer.token.length);
        wants_name = is_dots;
    }
    return path.bytes;
}

static Node *parse_import(Parser *parser) {
    NodeList bindings = {0};
    do {
        Lexer start = parser->lexer;
        Node *name = parse_name(parser);
        parser->lexer = start;
        const char *path = parse_module_path(parser);
        bool renamed = consume(parser, "as");
        add_node(&bindings,
                 make_node(parser, NODE_IMPORT, name->offset, renamed ? parse_name(parser) : name, NULL));
        bindings.last->text = renamed ? path : name->text;
    } while (consume(parser, ","));
    return bindings.first;
}

static Node *parse_from_import(Parser *parser) {
    const char *path = parse_module_path(parser);
    expect(parser, "import");
    uint32_t start = here(parser);
    if (consume(parser, "*")) {
        Node *node =
            make_node(parser, NODE_IMPORT, start, make_node(parser, NODE_NAME, start, NULL, NULL), NULL);
        node->text = path;
        node->a->text = "*";
        return node;
    }
    bool bracketed = consume(parser, "(");
    NodeList bindings = {0};
    do {
        Node *member = parse_name(parser);
        Node *name = consume(parser, "as") ? parse_name(parser) : member;
        add_node(&bindings, make_node(parser, NODE_IMPORT, member->offset, name, member));
        bindings.last->text = path;
    } while (consume(parser, ",") && !at(parser, ")"));
    if (bracketed)
        expect(parser, ")");
    return bindings.first;
}

/* The operator of a token such as `+=`, or OPERATOR_COUNT. */
static Operator peek_update(const Parser *parser) {
    uint32_t length = parser->lexer.token.length;
    if (!at_kind(parser, TOKEN_SYMBOL) || length < 2 || token_text(parser)[length - 1] != '=')
        return OPERATOR_COUNT;
    Operator op = OPERATOR_OR;
    while (op < OPERATOR_COUNT && (strlen(operator_info[op].text) != length - 1 ||
                                   strncmp(operator_info[op].text, token_text(parser), length - 1) != 0))
        op++;
    return op;
}

static Node *parse_assignment(Parser *parser) {
    uint32_t start = here(parser);
    TokenKind start_kind = parser->lexer.token.kind;
    Node *value = parse_expressions(parser);
    Operator op = peek_update(parser);
    if (op != OPERATOR_COUNT) {
        advance(parser);
        Node *update = make_node(parser, NODE_BINARY, start, value, parse_expressions(parser));
        update->op = op;
        return make_node(parser, NODE_ASSIGN, start, value, update);
    }
    bool annotated = consume(parser, ":");
    bool is_constexpr = annotated && parse_annotation(parser);
    NodeList targets = {0};
    while (consume(parser, "=")) {
        add_node(&targets, value);
        value = parse_expressions(parser);
    }
    bool is_docstring = start_kind == TOKEN_STRING && value->kind == NODE_UNSUPPORTED;
    if (!targets.first)
        return make_node(parser, annotated || is_docstring ? NODE_PASS : NODE_EXPRESSION, start, value, NULL);
    if (value->is_generator &&
        targets.last->kind == NODE_NAME) /* Python would run it later, and only once. */
        value = make_unsupported(parser, value->offset, "a generator cannot be kept in a variable",
                                 "write it in square brackets");
    Node *node = make_node(parser, NODE_ASSIGN, start, targets.first, value);
    node->is_constexpr = is_constexpr;
    return node;
}

static void refuse_foreign_keywords(const Parser *parser) {
    static const char *const keywords[] = {"class", "with",   "raise",    "del",  "yield",
                                           "await", "global", "nonlocal", "async"};
    for (int i = 0; i < COUNT_OF(keywords); i++)
        if (at(parser, keywords[i]))
            fail_parsing(parser,
                         format(parser->lexer.compiler, "`%s` is not supported in a kernel", keywords[i]),
                         "do this in the host's code, outside the kernel");
}

static Node *parse_small_statement(Parser *parser) {
    uint32_t start = here(parser);
    refuse_foreign_keywords(parser);
    if (consume(parser, "pass") || consume(parser, "..."))
        return make_node(parser, NODE_PASS, start, NULL, NULL);
    if (consume(parser, "break"))
        return make_node(parser, NODE_BREAK, start, NULL, NULL);
    if (consume(parser, "continue"))
        return make_node(parser, NODE_CONTINUE, start, NULL, NULL);
    if (consume(parser, "return")) {
        Node *value = at_line_end(parser) || at(parser, ";") ? NULL : parse_expressions(parser);
        return make_node(parser, NODE_RETURN, start, value, NULL);
    }
    if (consume(parser, "assert")) {
        Node *condition = as_test(parse_expression(parser));
        return make_node(parser, NODE_ASSERT, start, condition,
                         consume(parser, ",") ? parse_expression(parser) : NULL);
    }
    if (consume(parser, "import"))
        return parse_import(parser);
    return consume(parser, "from") ? parse_from_import(parser) : parse_assignment(parser);
}

static Node *parse_line(Parser *parser) {
    NodeList statements = {0};
    do
        add_node(&statements, parse_small_statement(parser));
    while (consume(parser, ";") && !at_line_end(parser));
    if (!at_line_end(parser))
        fail_parsing(parser, "this syntax is invalid, or not supported in a kernel", NULL);
    advance(parser);
    return statements.first;
}

/* From the colon up to the closing dedent, if there is one. */
static NodeList parse_open_block(Parser *parser, bool *indented) {
    NodeList statements = {0};
    expect(parser, ":");
    *indented = at_kind(parser, TOKEN_NEWLINE);
    if (*indented) {
        advance(parser);
        if (!at_kind(parser, TOKEN_INDENT))
            fail_parsing(parser, "invalid syntax: expected an indented block", NULL);
        advance(parser);
    }
    do
        add_node(&statements, parse_statement(parser));
    while (*indented && !at_kind(parser, TOKEN_DEDENT) && !at_kind(parser, TOKEN_END));
    return statements;
}

static Node *parse_block(Parser *parser) {
    bool indented;
    Node *first = parse_open_block(parser, &indented).first;
    if (indented)
        advance(parser);
    return first;
}

static Node *parse_if(Parser *parser) {
    descend(parser);
    uint32_t start = here(parser);
    advance(parser);
    Node *node = make_node(parser, NODE_IF, start, as_test(parse_expressions(parser)), NULL);
    node->b = parse_block(parser);
    if (at(parser, "elif"))
        node->c = parse_if(parser);
    else if (consume(parser, "else"))
        node->c = parse_block(parser);
    parser->depth--;
    return node;
}

static Node *parse_loop(Parser *parser) {
    uint32_t start = here(parser);
    Node *node;
    if (consume(parser, "for")) {
        Node *target = parse_targets(parser);
        expect(parser, "in");
        node = make_node(parser, NODE_FOR, start, target, parse_expressions(parser));
    } else {
        expect(parser, "while");
        node = make_node(parser, NODE_WHILE, start, as_test(parse_expressions(parser)), NULL);
    }
    node->c = parse_block(parser);
    if (at(parser, "else"))
        fail_parsing(parser, "`else` after a loop is not supported", "put its statements after the loop");
    return node;
}

static void skip_decorators(Parser *parser) {
    while (at(parser, "@"))
        skip_line(parser);
}

static Node *parse_def_extent(Parser *parser) {
    uint32_t start = here(parser);
    skip_decorators(parser);
    refuse_foreign_keywords(parser);
    expect(parser, "def");
    Node *node = make_node(parser, NODE_DEF, start, parse_name(parser), NULL);
    skip_clause(parser);
    return node;
}

typedef struct {
    Parser *parser;
    Node *node;
} Attempt;

static void attempt_statement(Compiler *compiler, void *context) {
    (void)compiler;
    Attempt *attempt = context;
    Parser *parser = attempt->parser;
    uint32_t start = here(parser);
    descend(parser);
    if (at(parser, "if")) {
        attempt->node = parse_if(parser);
    } else if (at(parser, "for") || at(parser, "while")) {
        attempt->node = parse_loop(parser);
    } else if (at(parser, "def") || at(parser, "@")) {
        attempt->node = parse_def_extent(parser);
    } else if (consume(parser, "try")) {
        attempt->node = make_node(parser, NODE_TRY, start, NULL, NULL);
        attempt->node->c = parse_block(parser);
        skip_later_clauses(parser);
    } else {
        attempt->node = parse_line(parser);
    }
}

static Node *parse_statement(Parser *parser) {
    Lexer start = parser->lexer;
    Compiler *compiler = start.compiler;
    int depth = parser->depth;
    Attempt attempt = {.parser = parser};
    bool parsed = run_protected(compiler, attempt_statement, &attempt);
    parser->depth = depth;
    if (parsed)
        return attempt.node;
    if (compiler->failure.kind != FAILURE_COMPILE)
        fail_at(compiler, compiler->failure_span, compiler->failure);
    Node *node = make_unsupported(parser, compiler->failure_span.offset, compiler->failure.message,
                                  compiler->failure.hint);
    node->length = compiler->failure_span.length;
    parser->lexer = start;
    skip_decorators(parser);
    skip_clause(parser);
    if (start.token.kind == TOKEN_NAME)
        skip_later_clauses(parser);
    return node;
}

static void parse_formals(Parser *parser, Definition *definition) {
    bool after_star = false;
    do {
        bool starred = consume(parser, "*");
        definition->has_meta |= consume(parser, "**");
        after_star |= starred || definition->has_meta;
        if (consume(parser, "/") || !at_kind(parser, TOKEN_NAME))
            continue;
        const Node *name = parse_name(parser);
        Formal formal = {.name = name->text, .slot = name->slot, .is_starred = starred};
        uint32_t annotation = here(parser);
        formal.is_constexpr = (consume(parser, ":") && parse_annotation(parser)) || definition->has_meta;
        formal.is_const = !formal.is_constexpr && mentions(parser, annotation, ".const");
        formal.fallback = consume(parser, "=") ? parse_expression(parser) : NULL;
        PUSH(parser->lexer.compiler, definition->formals, formal);
        definition->positional_count += !after_star;
    } while (consume(parser, ","));
}

static Definition *start_parsing(Parser *parser, Compiler *compiler, const Source *source) {
    if (strnlen(source->text, MAX_SOURCE_BYTES + 1) > MAX_SOURCE_BYTES)
        fail_at(compiler, (Span){0},
                (Diagnostic){.message = format(compiler, "the source in %s is longer than %d bytes",
                                               source->path, MAX_SOURCE_BYTES),
                             .hint = "pass data as tensors, and split the rest into functions and files"});
    *parser = (Parser){.lexer = {.compiler = compiler, .source = source}};
    advance(parser);
    Definition *definition = NEW(compiler, Definition);
    definition->source = source;
    return definition;
}

const Definition *parse_definition(Compiler *compiler, const Source *source) {
    Parser parser;
    Definition *definition = start_parsing(&parser, compiler, source);
    while (consume(&parser, "@")) {
        uint32_t start = here(&parser);
        parse_module_path(&parser);
        definition->is_constexpr_function |= mentions(&parser, start, "constexpr_function");
        skip_line(&parser);
    }
    expect(&parser, "def");
    const Node *name = parse_name(&parser);
    definition->name = name->text;
    definition->span = (Span){.source = source, .offset = name->offset, .length = name->length};
    expect(&parser, "(");
    parse_formals(&parser, definition);
    expect(&parser, ")");
    if (consume(&parser, "->"))
        parse_expression(&parser);
    bool indented;
    NodeList body = parse_open_block(&parser, &indented);
    add_node(&body, make_node(&parser, NODE_END, name->offset, NULL, NULL));
    body.last->length = name->length;
    definition->body = body.first;
    definition->names = parser.names;
    return definition;
}

const Definition *parse_formal_list(Compiler *compiler, const char *name, const char *parameters) {
    Source *source = NEW(compiler, Source);
    *source = (Source){.path = name, .text = parameters, .first_line = 1};
    Parser parser;
    Definition *definition = start_parsing(&parser, compiler, source);
    definition->name = name;
    parse_formals(&parser, definition);
    definition->names = parser.names;
    return definition;
}

const Definition *parse_module(Compiler *compiler, const Source *source, int limit) {
    Parser parser;
    Definition *definition = start_parsing(&parser, compiler, source);
    NodeList statements = {0};
    for (int i = 0; i < limit && !at_kind(&parser, TOKEN_END); i++)
        add_node(&statements, parse_statement(&parser));
    definition->body = statements.first;
    definition->names = parser.names;
    return definition;
}
