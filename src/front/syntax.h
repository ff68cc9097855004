/* The syntax tree. What the language lacks, or Python would refuse, becomes a NODE_UNSUPPORTED, which is an
 * error only if compilation reaches it. */
#ifndef EFT_FRONT_SYNTAX_H
#define EFT_FRONT_SYNTAX_H

#include "base/compiler.h"

/* A constexpr integer: wide enough for every i64 and u64 and the arithmetic between them. */
__extension__ typedef __int128 Integer;
enum { INTEGER_BITS = 126 };

/* clang-format off */
/*    id          text      precedence */
#define EFT_OPERATORS(X)           \
    X(EITHER,     "or",     1)     \
    X(BOTH,       "and",    2)     \
    X(NOT,        "not",    3)     \
    X(EQ,         "==",     4)     \
    X(NE,         "!=",     4)     \
    X(LT,         "<",      4)     \
    X(LE,         "<=",     4)     \
    X(GT,         ">",      4)     \
    X(GE,         ">=",     4)     \
    X(IS,         "is",     4)     \
    X(IN,         "in",     4)     \
    X(OR,         "|",      5)     \
    X(XOR,        "^",      6)     \
    X(AND,        "&",      7)     \
    X(SHL,        "<<",     8)     \
    X(SHR,        ">>",     8)     \
    X(ADD,        "+",      9)     \
    X(SUB,        "-",      9)     \
    X(MUL,        "*",      10)    \
    X(DIV,        "/",      10)    \
    X(FLOOR_DIV,  "//",     10)    \
    X(MOD,        "%",      10)    \
    X(MATMUL,     "@",      10)    \
    X(INVERT,     "~",      11)    \
    X(POWER,      "**",     12)
/* clang-format on */

#define AS_OPERATOR(id, ...) OPERATOR_##id,
typedef enum { EFT_OPERATORS(AS_OPERATOR) OPERATOR_COUNT } Operator;

typedef struct {
    const char *text;
    int precedence;
} OperatorInfo;
extern const OperatorInfo operator_info[OPERATOR_COUNT];

static inline bool is_logical(Operator op) {
    return op == OPERATOR_EITHER || op == OPERATOR_BOTH;
}

static inline bool is_comparison(Operator op) {
    return op == OPERATOR_EQ || op == OPERATOR_NE || op == OPERATOR_LT || op == OPERATOR_LE ||
           op == OPERATOR_GT || op == OPERATOR_GE;
}

static inline bool acts_on_bits(Operator op) {
    return op == OPERATOR_OR || op == OPERATOR_XOR || op == OPERATOR_AND || op == OPERATOR_SHL ||
           op == OPERATOR_SHR;
}

/* Each kind is shown with the places of its children a, b and c. `a...` is a list, linked by `next`. */
typedef enum {
    NODE_UNSUPPORTED, /* text: the message; a->text: a hint, if there is an `a` */
    NODE_NONE,
    NODE_BOOL,          /* integer */
    NODE_INTEGER,       /* integer */
    NODE_FLOAT,         /* real */
    NODE_STRING,        /* text */
    NODE_FORMAT,        /* f"a...", and adjacent strings */
    NODE_FIELD,         /* {a:text}; is_repr */
    NODE_NAME,          /* text, slot */
    NODE_ATTRIBUTE,     /* a.text */
    NODE_SUBSCRIPT,     /* a[b] */
    NODE_SLICE,         /* a:b:c, each optional */
    NODE_TUPLE,         /* (a...) or [a...] */
    NODE_COMPREHENSION, /* [a for b->a in b->b if c]; is_generator */
    NODE_STARRED,       /* *a */
    NODE_CALL,          /* a(b...) */
    NODE_KEYWORD,       /* text=a, or **a if there is no text */
    NODE_UNARY,         /* op a */
    NODE_BINARY,        /* a op b; is_test */
    NODE_COMPARISON,    /* a b..., where each of b is a link */
    NODE_LINK,          /* op a; is_negated */
    NODE_CONDITIONAL,   /* b if a else c */
    NODE_NAMED,         /* a := b */

    NODE_PASS,
    NODE_BREAK,
    NODE_CONTINUE,
    NODE_EXPRESSION, /* a */
    NODE_ASSIGN,     /* a... = b; is_constexpr. `x += y` is written out as `x = x + y` */
    NODE_RETURN,     /* return a, which is optional */
    NODE_END,        /* The return that ends every function's body, though nobody wrote it. */
    NODE_ASSERT,     /* assert a, b */
    NODE_IF,         /* if a: b... else: c... */
    NODE_WHILE,      /* while a: c... */
    NODE_FOR,        /* for a in b: c... */
    NODE_TRY,        /* try: c..., without its handlers */
    NODE_IMPORT,     /* Binds the name a, which may be `*`, to the module `text` or its member b->text. */
    NODE_DEF,        /* Binds the name a. Only its extent is known, from its first decorator on. */
} NodeKind;

typedef struct Node {
    NodeKind kind;
    Operator op;
    uint32_t offset, length;
    int slot; /* Numbers the distinct names of one definition or module from 0. */
    bool is_constexpr, is_negated, is_repr, is_generator;
    bool is_test; /* Only its truth is used. */
    struct Node *a, *b, *c, *next;
    union {
        const char *text;
        Integer integer;
        double real;
    };
} Node;

typedef struct {
    const char *name;
    int slot;
    const Node *fallback; /* The default, or NULL. */
    bool is_constexpr, is_starred;
    bool is_const; /* Annotated `tl.const`. */
} Formal;

typedef VECTOR(const char *) Names;

typedef struct {
    const Source *source;
    const char *name;
    Span span; /* Of the name. */
    VECTOR(Formal) formals;
    int positional_count; /* The formals before any `*`. */
    const Node *body;     /* A function's always ends in a NODE_END. */
    Names names;          /* By slot. */
    bool is_constexpr_function;
    bool has_meta; /* Its last formal is `**META`, which holds a named tuple. */
} Definition;

/* Reads the one `def` that `source` starts with, after any decorators. */
const Definition *parse_definition(Compiler *compiler, const Source *source);
/* Reads a list of parameters, as they would stand between a def's parentheses. */
const Definition *parse_formal_list(Compiler *compiler, const char *name, const char *parameters);
/* Reads the first `limit` top-level statements into a definition's body. */
const Definition *parse_module(Compiler *compiler, const Source *source, int limit);

#endif
