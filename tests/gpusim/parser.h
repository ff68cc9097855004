/* The parser as instruction families see it. A family is a table of opcodes; an opcode's decoder takes
 * the modifiers it knows, reads its operands and picks a handler. A modifier left over is an error. */
#ifndef GPUSIM_PARSER_H
#define GPUSIM_PARSER_H

#include "program.h"

#include <setjmp.h>

typedef struct {
    const char *start;
    int length;
} Word;

typedef enum { NAME_REGISTER, NAME_PARAMETER, NAME_SHARED, NAME_DYNAMIC_SHARED } NameKind;

typedef struct {
    Word word;
    NameKind kind;
    int bits;
    uint32_t value; /* The first register's number, or an address. */
    uint32_t range; /* N in `%r<N>`, else zero. */
} Name;

typedef struct {
    Word word;
    uint32_t instruction;
} Label;

enum { MAX_MODIFIERS = 16, CONSTANT_BUCKETS = 4096 };

typedef struct {
    const char *cursor;
    Word token;
    uint32_t line, token_line, source_line;
    jmp_buf escape;
    CUresult status;
    char *log;

    Program *program;
    Kernel *kernel;
    VECTOR(Name) names;
    VECTOR(Label) labels;
    VECTOR(Label) branches; /* Those whose label is not yet known. */
    uint32_t register_count, module_shared, dynamic_shared_alignment;
    int32_t recent_constants[CONSTANT_BUCKETS];

    Instruction *instruction; /* NULL between instructions. */
    Word mnemonic, modifiers[MAX_MODIFIERS];
    int modifier_count;
    bool needs_comma;
    bool needs_braces; /* Matrix fragments are vectors even when they are one register. */
    bool allows_wider; /* ld, st and cvt accept registers wider than their type. */
} Parser;

// NOLINTNEXTLINE(clang-analyzer-optin.performance.Padding): the order is that of the tables' columns.
typedef struct {
    const char *name; /* With any modifiers that always follow it. */
    TypeSet types;    /* What its first type modifier may be; empty if it has none. */
    Handler *run;
    /* A letter for the output, then for each input: t the instruction's type, w twice as wide, u u32,
     * p a predicate. NULL if the decoder reads the operands. */
    const char *operands;
    void (*decode)(Parser *parser);
    int sm, isa, variant;
} Opcode;

/* Each ends with an empty row. */
extern const Opcode integer_opcodes[], float_opcodes[], move_opcodes[], memory_opcodes[], atomic_opcodes[],
    control_opcodes[], matrix_opcodes[], barrier_opcodes[], mbarrier_opcodes[], wgmma_opcodes[],
    bulk_opcodes[];

/* lexer.c */
_Noreturn void refuse(Parser *parser, const char *format, ...) __attribute__((format(printf, 2, 3)));
Word next_token(Parser *parser);
bool accept(Parser *parser, const char *text);
void expect(Parser *parser, const char *text);
uint64_t read_integer(Parser *parser);
void skip_line(Parser *parser);

static inline bool same_word(Word a, Word b) {
    return a.length == b.length && memcmp(a.start, b.start, (size_t)a.length) == 0;
}
static inline bool word_is(Word word, const char *text) {
    return same_word(word, (Word){text, (int)strlen(text)});
}

/* decode.c */
void parse_instruction(Parser *parser);
void require(Parser *parser, int sm, int isa);
bool take(Parser *parser, const char *modifier);
/* Takes one of the space-separated choices and returns its position, or -1 if none is present. */
int take_choice(Parser *parser, const char *choices);
int need_choice(Parser *parser, const char *choices);
Type take_type(Parser *parser, TypeSet allowed);
Type type_named(Word word); /* TYPE_COUNT if there is none. */

/* operands.c */
void read_output(Parser *parser, Type type);
void read_input(Parser *parser, Type type);
void read_outputs(Parser *parser, Type type, int count); /* In braces, which one alone may go without. */
void read_inputs(Parser *parser, Type type, int count);
bool read_second_output(Parser *parser);            /* An optional `|p`. */
int64_t read_address(Parser *parser, Space space);  /* Adds the base as an input; returns the displacement. */
void read_tensor_address(Parser *parser, int rank); /* `[map, {coordinates}]`, all as inputs. */
uint64_t read_literal(Parser *parser);
int count_braced_operands(const Parser *parser, int operand); /* Zero if that operand has no braces. */
Operand register_operand(Parser *parser, Word word, int bits);

/* integer.c. Ends setp, which may go on to combine its outcome with a predicate. */
void decode_combination(Parser *parser);

/* memory.c */
Space take_space(Parser *parser);
int take_vector_length(Parser *parser);

#endif
