/* Reads the IR from text. It checks only the syntax and that names are defined: the rest is for
 * verify_function. A name that is defined again means the newer value. */
#include "base/bits.h"
#include "base/map.h"
#include "ir/text.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
    Reader *reader;
    Function *function;
    Map values;
    NoteParser *parse_note;
    void *context;
} Parser;

typedef VECTOR(Word) Names;

static uint64_t to_constant(const Reader *reader, Word word, Type type) {
    if (type.is_pointer || strncmp(word.start, "0x", 2) == 0)
        return word_to_integer(reader, word);
    if (!is_float(type.dtype))
        return word_to_integer(reader, word) & low_bits(dtype_info[type.dtype].bits);
    char *end;
    double number = strtod(word.start, &end);
    if (!word.length || end != word.start + word.length)
        fail_expecting(reader, word, "a number");
    return encode_float(type.dtype, number);
}

static Type parse_type(Reader *reader) {
    Type type = {.is_pointer = accept_mark(reader, '*')};
    Word name = read_word(reader);
    type.dtype = find_dtype(name.start, name.length);
    if (type.dtype == DTYPE_COUNT)
        fail_expecting(reader, name, "a type");
    if (peek_mark(reader) == '[')
        type.rank = read_integers(reader, type.shape, MAX_RANK);
    return type;
}

static Word parse_name(Reader *reader) {
    expect_mark(reader, '%');
    Word name = read_word(reader);
    if (!name.length)
        fail_expecting(reader, name, "a value's name");
    return name;
}

static void **binding(Parser *parser, Word name) {
    return map_place(parser->reader->compiler, &parser->values, name.start, name.length);
}

static Op to_op(const Reader *reader, Word word) {
    for (Op op = 0; op < OP_COUNT; op++)
        if (spells(word, op_info[op].text))
            return op;
    fail_expecting(reader, word, "an op");
}

/* Attributes. */

static unsigned to_flag(const Reader *reader, Word word) {
    for (int bit = 0; flag_name(bit); bit++)
        if (spells(word, flag_name(bit)))
            return 1u << bit;
    fail_expecting(reader, word, "an attribute");
}

static int parse_choice(Reader *reader, const AttributeInfo *info) {
    for (int i = 0; info->words[i]; i++)
        if (accept_word(reader, info->words[i]))
            return i;
    fail_expecting(reader, read_word(reader), format(reader->compiler, "a value of '%s'", info->name));
}

static void parse_attribute(Reader *reader, Inst *inst, Word key) {
    const AttributeInfo *info = attributes_of(inst->op);
    while (info->name && !spells(key, info->name))
        info++;
    if (!info->name)
        fail_expecting(reader, key, "an attribute of this op");

    int *place = (int *)((char *)&inst->attributes + info->offset);
    if (info->is_per_axis)
        read_integers(reader, place, MAX_RANK);
    else if (info->words)
        *place = parse_choice(reader, info);
    else
        *place = (int)read_integer(reader);
}

static void parse_attributes(Reader *reader, Inst *inst) {
    for (Word key = read_word(reader); key.length; key = read_word(reader)) {
        if (accept_mark(reader, '='))
            parse_attribute(reader, inst, key);
        else
            inst->attributes.flags |= to_flag(reader, key);
    }
}

/* Blocks and instructions. */

static Parameter parse_facts(Reader *reader, Word name) {
    Parameter parameter = {.name = copy_text(reader->compiler, name.start, name.length), .divisor = 1};
    for (Word key = read_word(reader); key.length; key = read_word(reader)) {
        if (spells(key, "divisor") && accept_mark(reader, '='))
            parameter.divisor = (int)read_integer(reader);
        else if (spells(key, "not_negative"))
            parameter.not_negative = true;
        else
            fail_expecting(reader, key, "divisor= or not_negative");
    }
    return parameter;
}

static void parse_parameters(Parser *parser, Block *block) {
    Reader *reader = parser->reader;
    if (!accept_mark(reader, '(') || accept_mark(reader, ')'))
        return;
    do {
        skip_lines(reader);
        Word name = parse_name(reader);
        expect_mark(reader, ':');
        Type type = parse_type(reader);
        if (block->owner)
            *binding(parser, name) = add_parameter(parser->function, block, type);
        else
            *binding(parser, name) = add_argument(parser->function, type, parse_facts(reader, name));
    } while (accept_mark(reader, ','));
    expect_mark(reader, ')');
}

static Names parse_names(Reader *reader) {
    Names names = {0};
    if (peek_mark(reader) != '%')
        return names;
    do
        PUSH(reader->compiler, names, parse_name(reader));
    while (accept_mark(reader, ','));
    return names;
}

static void parse_operands(Parser *parser, Inst *inst) {
    Names names = parse_names(parser->reader);
    for (int i = 0; i < names.count; i++) {
        Value *value = *binding(parser, names.items[i]);
        if (!value)
            fail_expecting(parser->reader, names.items[i], "a value that is already defined");
        add_operand(parser->function, inst, value);
    }
}

static bool starts_block(Reader *reader) {
    return peek_mark(reader) == '(' || peek_mark(reader) == '{';
}

static void parse_block(Parser *parser, Block *block);

static Inst *parse_inst(Parser *parser) {
    Reader *reader = parser->reader;
    Names results = parse_names(reader);
    if (results.count)
        expect_mark(reader, '=');
    Word word = read_word(reader);
    Inst *inst = new_inst(parser->function, to_op(reader, word), span_of_word(reader, word));
    parse_operands(parser, inst);
    if (inst->op == OP_INLINE_PTX)
        inst->attributes.text = append_text(parser->function, read_quoted(reader));

    /* What a constant's digits mean depends on its type, which follows them. */
    Word digits = inst->op == OP_CONSTANT ? read_word(reader) : word;
    parse_attributes(reader, inst);
    for (int i = 0; i < results.count; i++) {
        expect_mark(reader, i ? ',' : ':');
        add_result(parser->function, inst, parse_type(reader));
    }
    if (inst->op == OP_CONSTANT && results.count)
        inst->attributes.bits = to_constant(reader, digits, result(inst)->type);

    while (inst->block_count < COUNT_OF(inst->blocks) && starts_block(reader))
        parse_block(parser, add_block(parser->function, inst));
    for (int i = 0; i < results.count; i++)
        *binding(parser, results.items[i]) = inst->results.items[i];
    while (parser->parse_note && accept_mark(reader, '@'))
        parser->parse_note(reader, inst, parser->context);
    if (peek_mark(reader) != '}')
        expect_mark(reader, '\n');
    return inst;
}

static void parse_block(Parser *parser, Block *block) {
    Reader *reader = parser->reader;
    parse_parameters(parser, block);
    expect_mark(reader, '{');
    for (skip_lines(reader); !accept_mark(reader, '}'); skip_lines(reader))
        insert_inst(block, NULL, parse_inst(parser));
}

Function *parse_with_notes(Reader *reader, NoteParser *parse_note, void *context) {
    Compiler *compiler = reader->compiler;
    skip_lines(reader);
    expect_word(reader, "function");
    Word name = read_word(reader);
    Function *function =
        new_function(compiler, copy_text(compiler, name.start, name.length), span_of_word(reader, name));
    Parser parser = {.reader = reader, .function = function, .parse_note = parse_note, .context = context};
    parse_block(&parser, function->body);
    skip_lines(reader);
    if (peek_mark(reader))
        fail_expecting(reader, (Word){reader->at, 1}, "the end of the text");
    return function;
}

Function *parse_function(Compiler *compiler, const Source *source) {
    Reader reader = start_reading(compiler, source);
    return parse_with_notes(&reader, NULL, NULL);
}
