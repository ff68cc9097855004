/* Reads the IR from text, in the form that ir/syntax.h shows. It checks only the syntax and that names are
 * defined: the rest is for verify_function. A name that is defined again means the newer value. */
#include "base/bits.h"
#include "base/map.h"
#include "ir/syntax.h"
#include "ir/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Compiler *compiler;
    const Source *source;
    const char *at;
    Function *function;
    Map values;
} Parser;

typedef struct {
    const char *start;
    size_t length;
} Word;

static Span span_of(const Parser *parser, Word word) {
    return (Span){parser->source, (uint32_t)(word.start - parser->source->text), (uint32_t)word.length};
}

_Noreturn static void fail_expecting(Parser *parser, Word word, const char *what) {
    fail_at(parser->compiler, span_of(parser, word),
            (Diagnostic){.message = format(parser->compiler, "expected %s", what)});
}

/* The next character that matters on this line. */
static char peek(Parser *parser) {
    parser->at += strspn(parser->at, " \t\r");
    if (*parser->at == '#')
        parser->at += strcspn(parser->at, "\n");
    return *parser->at;
}

static bool accept(Parser *parser, char mark) {
    return peek(parser) == mark && parser->at++;
}

static void expect(Parser *parser, char mark) {
    if (!accept(parser, mark))
        fail_expecting(parser, (Word){parser->at, 1},
                       mark == '\n' ? "the end of the line" : format(parser->compiler, "'%c'", mark));
}

static void skip_lines(Parser *parser) {
    while (accept(parser, '\n'))
        continue;
}

/* A name or a number; empty if neither comes next. */
static Word read_word(Parser *parser) {
    peek(parser);
    Word word = {parser->at, strcspn(parser->at, " \t\r\n#%*,:=(){}[]")};
    parser->at += word.length;
    return word;
}

static bool spells(Word word, const char *text) {
    return strlen(text) == word.length && !memcmp(text, word.start, word.length);
}

static uint64_t to_integer(Parser *parser, Word word) {
    char *end;
    uint64_t number = strtoull(word.start, &end, strncmp(word.start, "0x", 2) != 0 ? 10 : 16);
    if (!word.length || end != word.start + word.length)
        fail_expecting(parser, word, "an integer");
    return number;
}

static uint64_t to_constant(Parser *parser, Word word, Type type) {
    if (type.is_pointer || strncmp(word.start, "0x", 2) == 0)
        return to_integer(parser, word);
    if (!is_float(type.dtype))
        return to_integer(parser, word) & low_bits(dtype_info[type.dtype].bits);
    char *end;
    double number = strtod(word.start, &end);
    if (!word.length || end != word.start + word.length)
        fail_expecting(parser, word, "a number");
    return encode_float(type.dtype, number);
}

/* One number for each axis, in brackets. Returns how many. */
static int parse_axes(Parser *parser, int *numbers) {
    int count = 0;
    expect(parser, '[');
    do
        numbers[count++] = (int)to_integer(parser, read_word(parser));
    while (count < MAX_RANK && accept(parser, ','));
    expect(parser, ']');
    return count;
}

static Type parse_type(Parser *parser) {
    Type type = {.is_pointer = accept(parser, '*')};
    Word name = read_word(parser);
    type.dtype = find_dtype(name.start, name.length);
    if (type.dtype == DTYPE_COUNT)
        fail_expecting(parser, name, "a type");
    if (peek(parser) == '[')
        type.rank = parse_axes(parser, type.shape);
    return type;
}

static Word parse_name(Parser *parser) {
    expect(parser, '%');
    Word name = read_word(parser);
    if (!name.length)
        fail_expecting(parser, name, "a value's name");
    return name;
}

static void **binding(Parser *parser, Word name) {
    return map_place(parser->compiler, &parser->values, name.start, name.length);
}

static Value *parse_operand(Parser *parser) {
    Word name = parse_name(parser);
    Value *value = *binding(parser, name);
    if (!value)
        fail_expecting(parser, name, "a value that is already defined");
    return value;
}

static Op to_op(Parser *parser, Word word) {
    for (Op op = 0; op < OP_COUNT; op++)
        if (spells(word, op_info[op].text))
            return op;
    fail_expecting(parser, word, "an op");
}

static int to_mode(Parser *parser, Word word, Op op) {
    for (int mode = 0; mode_name(op, mode); mode++)
        if (spells(word, mode_name(op, mode)))
            return mode;
    return (int)to_integer(parser, word);
}

static unsigned to_flag(Parser *parser, Word word) {
    for (int bit = 0; flag_name(bit); bit++)
        if (spells(word, flag_name(bit)))
            return 1u << bit;
    fail_expecting(parser, word, "an attribute");
}

static void parse_attributes(Parser *parser, Inst *inst) {
    Attributes *attributes = &inst->attributes;
    for (Word key; (key = read_word(parser)).length;) {
        if (!accept(parser, '='))
            attributes->flags |= to_flag(parser, key);
        else if (spells(key, "flag"))
            attributes->flags |= (unsigned)to_integer(parser, read_word(parser));
        else if (spells(key, "immediate"))
            attributes->immediate = to_integer(parser, read_word(parser));
        else if (spells(key, "mode"))
            attributes->mode = to_mode(parser, read_word(parser), inst->op);
        else if (spells(key, "axes"))
            parse_axes(parser, attributes->axes);
        else
            fail_expecting(parser, key, "an attribute");
    }
}

static Parameter parse_facts(Parser *parser, Word name) {
    Parameter parameter = {copy_text(parser->compiler, name.start, name.length), 1, false};
    for (Word key; (key = read_word(parser)).length;) {
        if (spells(key, "divisor") && accept(parser, '='))
            parameter.divisor = (int)to_integer(parser, read_word(parser));
        else if (spells(key, "not_negative"))
            parameter.not_negative = true;
        else
            fail_expecting(parser, key, "divisor= or not_negative");
    }
    return parameter;
}

static void parse_parameters(Parser *parser, Block *block) {
    if (!accept(parser, '(') || accept(parser, ')'))
        return;
    do {
        skip_lines(parser);
        Word name = parse_name(parser);
        expect(parser, ':');
        Type type = parse_type(parser);
        *binding(parser, name) = block->owner
                                     ? add_parameter(parser->function, block, type)
                                     : add_argument(parser->function, type, parse_facts(parser, name));
    } while (accept(parser, ','));
    expect(parser, ')');
}

static void parse_block(Parser *parser, Block *block);

static Inst *parse_inst(Parser *parser) {
    VECTOR(Word) names = {0};
    if (peek(parser) == '%') {
        do
            PUSH(parser->compiler, names, parse_name(parser));
        while (accept(parser, ','));
        expect(parser, '=');
    }
    Word word = read_word(parser);
    Inst *inst = new_inst(parser->function, to_op(parser, word), span_of(parser, word));
    if (peek(parser) == '%') {
        do
            add_operand(parser->function, inst, parse_operand(parser));
        while (accept(parser, ','));
    }
    Word literal = inst->op == OP_CONSTANT ? read_word(parser) : word;
    parse_attributes(parser, inst);
    for (int i = 0; i < names.count; i++) {
        expect(parser, i ? ',' : ':');
        add_result(parser->function, inst, parse_type(parser));
    }
    if (inst->op == OP_CONSTANT && names.count)
        inst->attributes.immediate = to_constant(parser, literal, result(inst)->type);
    while (inst->block_count < COUNT_OF(inst->blocks) && (peek(parser) == '(' || peek(parser) == '{'))
        parse_block(parser, add_block(parser->function, inst));
    for (int i = 0; i < names.count; i++)
        *binding(parser, names.items[i]) = inst->results.items[i];
    if (peek(parser) != '}')
        expect(parser, '\n');
    return inst;
}

static void parse_block(Parser *parser, Block *block) {
    parse_parameters(parser, block);
    expect(parser, '{');
    for (skip_lines(parser); !accept(parser, '}'); skip_lines(parser))
        insert_inst(block, NULL, parse_inst(parser));
}

Function *parse_function(Compiler *compiler, const Source *source) {
    Parser parser = {compiler, source, source->text};
    skip_lines(&parser);
    Word keyword = read_word(&parser);
    if (!spells(keyword, "function"))
        fail_expecting(&parser, keyword, "'function'");
    Word name = read_word(&parser);
    parser.function =
        new_function(compiler, copy_text(compiler, name.start, name.length), span_of(&parser, name));
    parse_block(&parser, parser.function->body);
    skip_lines(&parser);
    if (peek(&parser))
        fail_expecting(&parser, (Word){parser.at, 1}, "the end of the text");
    return parser.function;
}
