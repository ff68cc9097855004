/* Finds an instruction's row in the opcode tables and hands its modifiers to the row's decoder. */
#include "parser.h"

/* The first row that matches wins, so the longer names that begin with cp.async come before it. */
static const Opcode *const families[] = {move_opcodes,     integer_opcodes, float_opcodes,   bulk_opcodes,
                                         mbarrier_opcodes, memory_opcodes,  control_opcodes, matrix_opcodes,
                                         atomic_opcodes,   barrier_opcodes, wgmma_opcodes};

void require(Parser *parser, int sm, int isa) {
    if (parser->program->target < sm)
        refuse(parser, "requires .target sm_%d or higher", sm);
    if (parser->program->version < isa)
        refuse(parser, "requires PTX ISA .version %d.%d or later", isa / 10, isa % 10);
}

static void remove_modifier(Parser *parser, int index) {
    parser->modifier_count--;
    memmove(&parser->modifiers[index], &parser->modifiers[index + 1],
            (size_t)(parser->modifier_count - index) * sizeof(Word));
}

int take_choice(Parser *parser, const char *choices) {
    for (int position = 0; parser->modifier_count && *choices; position++) {
        Word choice = {choices, (int)strcspn(choices, " ")};
        for (int i = 0; i < parser->modifier_count; i++) {
            if (same_word(parser->modifiers[i], choice)) {
                remove_modifier(parser, i);
                return position;
            }
        }
        choices += choice.length + (choices[choice.length] == ' ');
    }
    return -1;
}

bool take(Parser *parser, const char *modifier) {
    return take_choice(parser, modifier) >= 0;
}

int need_choice(Parser *parser, const char *choices) {
    int position = take_choice(parser, choices);
    if (position < 0)
        refuse(parser, "needs one of these modifiers: %s", choices);
    return position;
}

Type type_named(Word word) {
    Type type = 0;
    while (type < TYPE_COUNT &&
           !(type_info[type].name[0] == word.start[0] && word_is(word, type_info[type].name)))
        type++;
    return type;
}

static Type take_any_type(Parser *parser) {
    for (int i = 0; i < parser->modifier_count; i++) {
        Type type = type_named(parser->modifiers[i]);
        if (type != TYPE_COUNT) {
            remove_modifier(parser, i);
            return type;
        }
    }
    return TYPE_COUNT;
}

Type take_type(Parser *parser, TypeSet allowed) {
    Type type = take_any_type(parser);
    if (!is_in(type, allowed))
        refuse(parser, "a type is missing or is not one that this instruction takes");
    return type;
}

static void split_modifiers(Parser *parser, const char *at) {
    const char *end = parser->mnemonic.start + parser->mnemonic.length;
    for (parser->modifier_count = 0; at < end;) {
        const char *start = ++at;
        while (at < end && *at != '.')
            at++;
        if (parser->modifier_count == MAX_MODIFIERS)
            refuse(parser, "too many modifiers");
        parser->modifiers[parser->modifier_count++] = (Word){start, (int)(at - start)};
    }
}

static bool matches(Parser *parser, const Opcode *opcode) {
    Word mnemonic = parser->mnemonic;
    int length = 0;
    while (opcode->name[length] && opcode->name[length] == mnemonic.start[length])
        length++;
    if (opcode->name[length] || (length < mnemonic.length && mnemonic.start[length] != '.'))
        return false;
    split_modifiers(parser, mnemonic.start + length);
    if (!opcode->types)
        return true;
    parser->instruction->type = take_any_type(parser);
    return is_in(parser->instruction->type, opcode->types);
}

static const Opcode *find_opcode(Parser *parser) {
    for (size_t family = 0; family < sizeof families / sizeof *families; family++)
        for (const Opcode *opcode = families[family]; opcode->name; opcode++)
            if (matches(parser, opcode))
                return opcode;
    refuse(parser, "unknown instruction");
}

static Type operand_type(char letter, Type type) {
    switch (letter) {
    case 't': return type;
    case 'w': return type + 1;
    case 'p': return PRED;
    default: return U32;
    }
}

static void decode(Parser *parser, const Opcode *opcode) {
    Instruction *instruction = parser->instruction;
    instruction->run = opcode->run;
    instruction->variant = (uint8_t)opcode->variant;
    require(parser, opcode->sm, opcode->isa);
    if (opcode->operands) {
        read_output(parser, operand_type(opcode->operands[0], instruction->type));
        for (const char *letter = opcode->operands + 1; *letter; letter++)
            read_input(parser, operand_type(*letter, instruction->type));
    }
    if (opcode->decode)
        opcode->decode(parser);
    if (parser->modifier_count)
        refuse(parser, "unexpected modifier '.%.*s'", parser->modifiers[0].length,
               parser->modifiers[0].start);
}

void parse_instruction(Parser *parser) {
    Kernel *kernel = parser->kernel;
    Instruction *instruction = PUSH(kernel->code);
    *instruction = (Instruction){.first_operand = (uint32_t)kernel->operands.count,
                                 .line = parser->token_line,
                                 .source_line = parser->source_line};
    parser->needs_comma = false;
    parser->needs_braces = false;
    parser->allows_wider = false;
    Operand guard = {0};
    if (accept(parser, "@")) {
        instruction->guarded = true;
        instruction->guard_negated = accept(parser, "!");
        guard = register_operand(parser, next_token(parser), 1);
    }
    parser->mnemonic = next_token(parser);
    parser->instruction = instruction;
    decode(parser, find_opcode(parser));
    if (instruction->guarded)
        *PUSH(kernel->operands) = guard;
    expect(parser, ";");
    parser->instruction = NULL;
}
