/* Reads operands and checks them against the instruction's types as ptxas does. Immediates become
 * constant rows, so that no handler tells them from registers. */
#include "parser.h"

#include <ctype.h>

static const char *const special_registers[FIXED_SLOTS] = {
    "_",         "%tid.x",   "%tid.y",   "%tid.z",   "%ntid.x",     "%ntid.y",
    "%ntid.z",   "%ctaid.x", "%ctaid.y", "%ctaid.z", "%nctaid.x",   "%nctaid.y",
    "%nctaid.z", "%laneid",  "%warpid",  "%smid",    "%globaltimer"};

/* Finds the innermost declaration of `word`; `*index` is its place in a `%r<N>` range. */
static const Name *find_name(const Parser *parser, Word word, uint32_t *index) {
    Word stem = word;
    while (stem.length && isdigit((unsigned char)stem.start[stem.length - 1]))
        stem.length--;
    unsigned long number =
        stem.length < word.length ? strtoul(stem.start + stem.length, NULL, 10) : UINT32_MAX;
    for (size_t i = parser->names.count; i-- > 0;) {
        const Name *name = &parser->names.items[i];
        if (name->range ? number < name->range && same_word(name->word, stem) : same_word(name->word, word)) {
            *index = name->range ? (uint32_t)number : 0;
            return name;
        }
    }
    return NULL;
}

static Operand any_register(Parser *parser, Word word) {
    uint32_t index;
    uint32_t place = (uint32_t)(word.start - parser->program->text);
    const Name *name = find_name(parser, word, &index);
    if (!name || name->kind != NAME_REGISTER)
        refuse(parser, "'%.*s' is not a declared register", word.length, word.start);
    return (Operand){.slot = (int32_t)(name->value + index), .name = place, .bits = (uint8_t)name->bits};
}

Operand register_operand(Parser *parser, Word word, int bits) {
    Operand operand = any_register(parser, word);
    if (operand.bits != bits && !(parser->allows_wider && operand.bits > bits))
        refuse(parser, "arguments mismatch: '%.*s' has %d bits where %d are needed", word.length, word.start,
               operand.bits, bits);
    return operand;
}

static Operand constant_operand(Parser *parser, uint64_t value) {
    Program *program = parser->program;
    int32_t *recent = &parser->recent_constants[(value * 0x9E3779B97F4A7C15U >> 40) % CONSTANT_BUCKETS];
    if (!*recent || program->constants.items[~*recent][0] != value) {
        *recent = ~(int32_t)program->constants.count;
        uint64_t *row = *PUSH(program->constants);
        for (int lane = 0; lane < LANES; lane++)
            row[lane] = value;
    }
    return (Operand){.slot = *recent};
}

static uint64_t read_float_immediate(Parser *parser, Type type, bool negative) {
    Word word = next_token(parser);
    int prefix = word.start[0] == '0' ? tolower((unsigned char)word.start[1]) : 0;
    bool is_hex = prefix == 'f' || prefix == 'd';
    char *end;
    uint64_t bits = is_hex ? strtoull(word.start + 2, &end, 16) : f64_bits(strtod(word.start, &end));
    if (end != word.start + word.length || (is_hex && word.length != (prefix == 'f' ? 10 : 18)))
        refuse(parser, "malformed number '%.*s'", word.length, word.start);
    if (!is_in(type, FULL_TYPES | SET(TF32) | (prefix == 'f' ? SET(B32) : SET(B64))))
        refuse(parser, "arguments mismatch: '%.*s' is no .%s", word.length, word.start, type_info[type].name);
    bits ^= (uint64_t)negative << (prefix == 'f' ? 31 : 63);
    if (prefix == 'f')
        return type == F64 ? f64_bits(as_f32(bits)) : bits;
    return type == F32 ? f32_bits((float)as_f64(bits)) : bits;
}

static bool is_float_literal(Word word) {
    return (word.length > 1 && word.start[0] == '0' && strchr("fFdD", word.start[1])) ||
           memchr(word.start, '.', (size_t)word.length);
}

static uint64_t read_immediate(Parser *parser, Type type) {
    bool negative = accept(parser, "-");
    Word word = parser->token;
    if (is_float_literal(word))
        return read_float_immediate(parser, type, negative);
    if (is_float(type))
        refuse(parser, "arguments mismatch: '%.*s' is no .%s", word.length, word.start, type_info[type].name);
    uint64_t value = read_integer(parser);
    if (type == PRED)
        return value != 0;
    return (negative ? 0 - value : value) & low_bits(type_info[type].bits);
}

static uint64_t variable_address(const Parser *parser, const Name *name) {
    if (name->kind == NAME_PARAMETER)
        return name->value;
    return SHARED_BASE + (name->kind == NAME_SHARED ? name->value : dynamic_shared_start(parser->kernel));
}

static int64_t read_displacement(Parser *parser) {
    return accept(parser, "+") ? (int64_t)read_integer(parser) : 0;
}

static Operand read_value(Parser *parser, Type type) {
    if (parser->token.start[0] == '-' || isdigit((unsigned char)parser->token.start[0]))
        return constant_operand(parser, read_immediate(parser, type));
    Word word = next_token(parser);
    uint32_t index;
    const Name *name = find_name(parser, word, &index);
    if (name && name->kind == NAME_REGISTER)
        return register_operand(parser, word, type_info[type].bits);
    /* Only mov and its like read a special register or take an address. */
    if (strncmp(parser->mnemonic.start, "mov", 3) == 0 || strncmp(parser->mnemonic.start, "cvt", 3) == 0) {
        if (name)
            return constant_operand(parser,
                                    variable_address(parser, name) + (uint64_t)read_displacement(parser));
        for (int slot = SLOT_TID; slot < FIXED_SLOTS; slot++)
            if (word_is(word, special_registers[slot]) &&
                (type_info[type].bits == 64) == (slot == SLOT_GLOBALTIMER))
                return (Operand){.slot = slot};
    }
    refuse(parser, "'%.*s' is not a declared register", word.length, word.start);
}

static void begin_operand(Parser *parser) {
    if (parser->needs_comma)
        expect(parser, ",");
    parser->needs_comma = true;
}

static void add_output(Parser *parser, Type type) {
    Operand operand = accept(parser, "_")
                          ? (Operand){.slot = SLOT_SINK}
                          : register_operand(parser, next_token(parser), type_info[type].bits);
    *PUSH(parser->kernel->operands) = operand;
    parser->instruction->output_count++;
}

static void add_input(Parser *parser, Operand operand) {
    *PUSH(parser->kernel->operands) = operand;
    parser->instruction->input_count++;
}

void read_output(Parser *parser, Type type) {
    begin_operand(parser);
    add_output(parser, type);
}

void read_input(Parser *parser, Type type) {
    begin_operand(parser);
    add_input(parser, read_value(parser, type));
}

/* A vector takes its type from its elements, so a register among them lets an immediate stand for bits. */
static Type vector_element_type(Parser *parser, Type type) {
    bool has_register = false;
    bool has_integer = false;
    bool has_float = false;
    for (const char *at = parser->token.start; *at == '{' || *at == ','; at += strcspn(at, ",};")) {
        at += 1 + strspn(at + 1, " \t\r\n-");
        if (!isdigit((unsigned char)*at))
            has_register = true;
        else if (is_float_literal((Word){at, (int)strcspn(at, ",};")}))
            has_float = true;
        else
            has_integer = true;
    }
    if (has_integer && has_float)
        refuse(parser, "a vector mixes integer and floating-point immediates");
    int bits = type_info[type].bits;
    if (!has_register || !is_float(type))
        return type;
    if (bits == 64)
        return B64;
    return bits == 32 ? B32 : B16;
}

static void read_list(Parser *parser, Type type, int count, void (*read_one)(Parser *, Type)) {
    begin_operand(parser);
    bool braced = count > 1 || parser->needs_braces || word_is(parser->token, "{");
    if (braced) {
        type = vector_element_type(parser, type);
        expect(parser, "{");
    }
    parser->needs_comma = false;
    int register_bits = 0;
    for (int i = 0; i < count; i++) {
        read_one(parser, type);
        int bits = parser->kernel->operands.items[parser->kernel->operands.count - 1].bits;
        if (bits && register_bits && bits != register_bits)
            refuse(parser, "a vector mixes registers of different widths");
        register_bits = bits ? bits : register_bits;
    }
    if (braced)
        expect(parser, "}");
}

void read_outputs(Parser *parser, Type type, int count) {
    read_list(parser, type, count, read_output);
}
void read_inputs(Parser *parser, Type type, int count) {
    read_list(parser, type, count, read_input);
}

bool read_second_output(Parser *parser) {
    if (!accept(parser, "|"))
        return false;
    add_output(parser, PRED);
    return true;
}

int64_t read_address(Parser *parser, Space space) {
    begin_operand(parser);
    expect(parser, "[");
    Word word = next_token(parser);
    uint32_t index;
    const Name *name = find_name(parser, word, &index);
    if (name && name->kind != NAME_REGISTER) {
        if (space != (name->kind == NAME_PARAMETER ? SPACE_PARAM : SPACE_SHARED))
            refuse(parser, "'%.*s' is in another state space", word.length, word.start);
        add_input(parser, constant_operand(parser, variable_address(parser, name)));
    } else {
        Operand base = any_register(parser, word);
        if (base.bits < (space == SPACE_SHARED ? 32 : 64))
            refuse(parser, "'%.*s' is too narrow for this address", word.length, word.start);
        add_input(parser, base);
    }
    int64_t displacement = read_displacement(parser);
    expect(parser, "]");
    return displacement;
}

void read_tensor_address(Parser *parser, int rank) {
    begin_operand(parser);
    expect(parser, "[");
    add_input(parser, register_operand(parser, next_token(parser), 64));
    parser->needs_braces = true;
    read_inputs(parser, S32, rank);
    expect(parser, "]");
}

uint64_t read_literal(Parser *parser) {
    begin_operand(parser);
    return read_integer(parser);
}

int count_braced_operands(const Parser *parser, int operand) {
    int count = 0;
    bool inside = false;
    for (const char *at = parser->token.start; *at && *at != ';' && operand >= 0; at++) {
        inside = *at == '{' || (inside && *at != '}');
        if (*at == ',' && !inside)
            operand--;
        else if (operand == 0 && (*at == '{' || *at == ','))
            count++;
    }
    return count;
}
