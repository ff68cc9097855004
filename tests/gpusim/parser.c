/* The structure of a PTX module: its header, declarations, kernels, scopes and labels. */
#include "parser.h"

#include <ctype.h>

enum { MAX_REGISTERS = 1 << 24, MAX_STATIC_SHARED = 48 << 10, MAX_SCOPE_DEPTH = 200 };

/* Each target and the first PTX ISA that knows it. */
static const struct {
    int sm, isa;
} targets[] = {{50, 40}, {52, 41},  {53, 42},  {60, 50},  {61, 50},  {62, 50},  {70, 60},
               {72, 61}, {75, 63},  {80, 70},  {86, 71},  {87, 74},  {88, 90},  {89, 78},
               {90, 78}, {100, 86}, {101, 86}, {103, 88}, {110, 90}, {120, 87}, {121, 88}};

static void parse_version(Parser *parser, int driver_isa) {
    expect(parser, ".version");
    Word word = parser->token;
    char *end;
    long major = strtol(word.start, &end, 10);
    if (major > 99 || end + 2 != word.start + word.length || end[0] != '.' || !isdigit((unsigned char)end[1]))
        refuse(parser, "malformed .version '%.*s'", word.length, word.start);
    parser->program->version = (int)major * 10 + end[1] - '0';
    if (parser->program->version > driver_isa) {
        parser->status = CUDA_ERROR_UNSUPPORTED_PTX_VERSION;
        refuse(parser, "Unsupported .version %.*s; current version is '%d.%d'", word.length, word.start,
               driver_isa / 10, driver_isa % 10);
    }
    next_token(parser);
}

static void parse_target(Parser *parser, int sm) {
    expect(parser, ".target");
    Word word = parser->token;
    char *suffix = "";
    int target = strncmp(word.start, "sm_", 3) == 0 ? (int)strtol(word.start + 3, &suffix, 10) : 0;
    bool exact = *suffix == 'a' && target >= 90;
    bool family = *suffix == 'f' && target >= 100;
    int isa = 0;
    for (size_t i = 0; i < sizeof targets / sizeof *targets; i++)
        if (targets[i].sm == target)
            isa = targets[i].isa;
    if (!isa || suffix + (exact || family) != word.start + word.length)
        refuse(parser, "unknown .target '%.*s'", word.length, word.start);
    int version = parser->program->version;
    if (version < isa || (exact && version < 80) || (family && version < 88))
        refuse(parser, "PTX .version %d.%d does not support .target %.*s", version / 10, version % 10,
               word.length, word.start);
    if (target > sm || (exact && target != sm) || (family && target / 10 != sm / 10))
        refuse(parser, ".target %.*s cannot be compiled for this sm_%d device", word.length, word.start, sm);
    parser->program->target = target;
    parser->program->is_specific = exact || family;
    next_token(parser);
    if (accept(parser, ","))
        expect(parser, "debug");
}

static Word read_identifier(Parser *parser) {
    Word word = parser->token;
    bool has_prefix = word.length > 1 && strchr("_$%", word.start[0]);
    if (!(has_prefix || isalpha((unsigned char)word.start[0])) ||
        memchr(word.start, '.', (size_t)word.length))
        refuse(parser, "expected a name but found '%.*s'", word.length, word.start);
    return next_token(parser);
}

static Type read_type(Parser *parser) {
    Word word = parser->token;
    Type type = word.start[0] == '.' ? type_named((Word){word.start + 1, word.length - 1}) : TYPE_COUNT;
    if (!is_in(type, SET(PRED) | BYTE_TYPES | WORD_TYPES | F16_TYPES))
        refuse(parser, "expected a type but found '%.*s'", word.length, word.start);
    next_token(parser);
    return type;
}

static uint32_t read_count(Parser *parser) {
    uint64_t count = read_integer(parser);
    if (count > MAX_REGISTERS)
        refuse(parser, "%llu is too large", (unsigned long long)count);
    return (uint32_t)count;
}

/* Declares `[.align N] .type name[[N]]` at the end of a space that holds `*used` bytes so far. */
static Parameter declare_variable(Parser *parser, NameKind kind, uint32_t *used) {
    uint32_t alignment = accept(parser, ".align") ? read_count(parser) : 0;
    uint32_t size = (uint32_t)(type_info[read_type(parser)].bits + 7) / 8;
    alignment = alignment ? alignment : size;
    if (kind == NAME_DYNAMIC_SHARED && alignment > parser->dynamic_shared_alignment)
        parser->dynamic_shared_alignment = alignment;
    if (accept(parser, ".ptr")) {
        accept(parser, ".global");
        if (accept(parser, ".align"))
            read_count(parser);
    }
    Word word = read_identifier(parser);
    if (accept(parser, "[")) {
        size *= kind == NAME_DYNAMIC_SHARED ? 0 : read_count(parser);
        expect(parser, "]");
    }
    uint32_t offset = (*used + alignment - 1) / alignment * alignment;
    *PUSH(parser->names) = (Name){.word = word, .kind = kind, .value = offset};
    *used = offset + size;
    return (Parameter){offset, size};
}

static void declare_shared(Parser *parser, NameKind kind, uint32_t *used) {
    declare_variable(parser, kind, used);
    if (*used > MAX_STATIC_SHARED)
        refuse(parser, "uses too much shared data (%u bytes, %d max)", *used, MAX_STATIC_SHARED);
    expect(parser, ";");
}

static void declare_registers(Parser *parser, size_t scope) {
    int bits = type_info[read_type(parser)].bits;
    do {
        Name name = {.word = read_identifier(parser),
                     .kind = NAME_REGISTER,
                     .bits = bits,
                     .value = parser->register_count};
        if (accept(parser, "<")) {
            name.range = read_count(parser);
            expect(parser, ">");
        }
        for (size_t i = scope; i < parser->names.count; i++)
            if (same_word(parser->names.items[i].word, name.word) &&
                !parser->names.items[i].range == !name.range)
                refuse(parser, "duplicate definition of '%.*s'", name.word.length, name.word.start);
        parser->register_count += name.range ? name.range : 1;
        if (parser->register_count > MAX_REGISTERS)
            refuse(parser, "too many registers");
        *PUSH(parser->names) = name;
    } while (accept(parser, ","));
    expect(parser, ";");
}

static const Label *find_label(const Parser *parser, size_t first, Word word) {
    for (size_t i = first; i < parser->labels.count; i++)
        if (same_word(parser->labels.items[i].word, word))
            return &parser->labels.items[i];
    return NULL;
}

/* Binds a closing scope's branches to its labels, leaving the rest to the scopes around it. */
static void resolve_branches(Parser *parser, size_t first_branch, size_t first_label) {
    size_t unresolved = first_branch;
    for (size_t i = first_branch; i < parser->branches.count; i++) {
        Label branch = parser->branches.items[i];
        const Label *label = find_label(parser, first_label, branch.word);
        if (label)
            parser->kernel->code.items[branch.instruction].offset = label->instruction;
        else
            parser->branches.items[unresolved++] = branch;
    }
    parser->branches.count = unresolved;
    parser->labels.count = first_label;
}

static bool skip_annotation(Parser *parser) {
    if (accept(parser, ".loc")) {
        read_integer(parser);
        parser->source_line = (uint32_t)strtoul(parser->token.start, NULL, 10);
        skip_line(parser);
    } else if (accept(parser, ".file")) {
        skip_line(parser);
    } else if (accept(parser, ".pragma")) {
        next_token(parser);
        expect(parser, ";");
    } else {
        return false;
    }
    return true;
}

static void define_label(Parser *parser, size_t first_label) {
    Word word = parser->token;
    if (find_label(parser, first_label, word))
        refuse(parser, "duplicate label '%.*s'", word.length, word.start);
    *PUSH(parser->labels) = (Label){word, (uint32_t)parser->kernel->code.count};
    read_identifier(parser);
    expect(parser, ":");
}

static void parse_scope(Parser *parser, int depth) {
    size_t names = parser->names.count;
    size_t labels = parser->labels.count;
    size_t branches = parser->branches.count;
    if (depth > MAX_SCOPE_DEPTH)
        refuse(parser, "scopes are nested too deeply");
    expect(parser, "{");
    while (!accept(parser, "}")) {
        if (!parser->token.length)
            refuse(parser, "the text ends inside a kernel");
        else if (word_is(parser->token, "{"))
            parse_scope(parser, depth + 1);
        else if (accept(parser, ".reg"))
            declare_registers(parser, names);
        else if (accept(parser, ".shared"))
            declare_shared(parser, NAME_SHARED, &parser->kernel->static_shared);
        else if (parser->cursor[strspn(parser->cursor, " \t")] == ':')
            define_label(parser, labels);
        else if (!skip_annotation(parser))
            parse_instruction(parser);
    }
    resolve_branches(parser, branches, labels);
    parser->names.count = names;
}

static void parse_parameters(Parser *parser, Kernel *kernel) {
    if (!accept(parser, "(") || accept(parser, ")"))
        return;
    uint32_t limit = parser->program->version >= 81 && parser->program->target >= 70 ? 32764 : 4352;
    do {
        expect(parser, ".param");
        Parameter parameter = declare_variable(parser, NAME_PARAMETER, &kernel->parameter_bytes);
        *PUSH(kernel->parameters) = parameter;
        if (kernel->parameter_bytes > limit)
            refuse(parser, "'%s' uses more than %u bytes of parameters", kernel->name, limit);
    } while (accept(parser, ","));
    expect(parser, ")");
}

static uint32_t read_block_shape(Parser *parser, uint32_t shape[3]) {
    for (int axis = 0; axis < 3; axis++)
        shape[axis] = axis == 0 || accept(parser, ",") ? read_count(parser) : 1;
    return shape[0] * shape[1] * shape[2];
}

static void parse_tuning_directives(Parser *parser, Kernel *kernel) {
    for (uint32_t shape[3];;) {
        bool required = accept(parser, ".reqntid");
        if (required || accept(parser, ".maxntid")) {
            if (kernel->max_threads)
                refuse(parser, ".reqntid and .maxntid cannot both be given");
            kernel->max_threads = read_block_shape(parser, required ? kernel->required_block : shape);
        } else if (accept(parser, ".maxnreg")) {
            kernel->max_registers = read_count(parser);
        } else if (accept(parser, ".minnctapersm")) {
            read_count(parser);
        } else if (!skip_annotation(parser)) {
            return;
        }
    }
}

static void parse_kernel(Parser *parser) {
    Word word = read_identifier(parser);
    for (size_t i = 0; i < parser->program->kernels.count; i++)
        if (word_is(word, parser->program->kernels.items[i].name))
            refuse(parser, "duplicate definition of '%.*s'", word.length, word.start);
    Kernel *kernel = PUSH(parser->program->kernels);
    parser->kernel = kernel;
    *kernel = (Kernel){.program = parser->program,
                       .static_shared = parser->module_shared,
                       .dynamic_shared_alignment = parser->dynamic_shared_alignment};
    kernel->name = must_have(strndup(word.start, (size_t)word.length));
    size_t names = parser->names.count;
    parser->register_count = FIXED_SLOTS;
    parser->source_line = 0;
    parse_parameters(parser, kernel);
    parse_tuning_directives(parser, kernel);
    parse_scope(parser, 0);
    if (parser->branches.count) {
        Label branch = parser->branches.items[0];
        parser->token_line = kernel->code.items[branch.instruction].line;
        refuse(parser, "unknown label '%.*s'", branch.word.length, branch.word.start);
    }
    *PUSH(kernel->code) = (Instruction){.flow = FLOW_EXIT, .line = parser->token_line};
    parser->names.count = names;
    kernel->static_shared = dynamic_shared_start(kernel);
    kernel->dynamic_shared_limit = MAX_STATIC_SHARED - kernel->static_shared;
    assign_slots(kernel, parser->register_count);
}

static void parse_module(Parser *parser, int sm, int driver_isa) {
    for (const char *at = parser->cursor; *at; at++) {
        parser->token_line += *at == '\n';
        if ((unsigned char)*at > 127) /* Even in a comment or a file name. */
            refuse(parser, "unexpected non-ASCII character");
    }
    next_token(parser);
    parse_version(parser, driver_isa);
    parse_target(parser, sm);
    expect(parser, ".address_size");
    expect(parser, "64");
    while (parser->token.length) {
        if (accept(parser, ".extern")) {
            expect(parser, ".shared");
            declare_shared(parser, NAME_DYNAMIC_SHARED, &(uint32_t){0});
        } else if (accept(parser, ".shared")) {
            declare_shared(parser, NAME_SHARED, &parser->module_shared);
        } else if (!skip_annotation(parser)) {
            accept(parser, ".visible");
            expect(parser, ".entry");
            parse_kernel(parser);
        }
    }
}

CUresult parse_program(Program *program, const char *text, size_t length, int sm, int driver_isa,
                       char log[MESSAGE_SIZE]) {
    *program = (Program){.text = must_have(strndup(text, length))};
    Parser *const parser = must_have(calloc(1, sizeof *parser));
    parser->cursor = program->text;
    parser->line = 1;
    parser->token_line = 1;
    parser->program = program;
    parser->log = log;
    parser->dynamic_shared_alignment = 16;
    log[0] = '\0';
    if (setjmp(parser->escape))
        free_program(program);
    else
        parse_module(parser, sm, driver_isa);
    CUresult status = parser->status;
    free(parser->names.items);
    free(parser->labels.items);
    free(parser->branches.items);
    free(parser);
    return status;
}

void free_program(Program *program) {
    for (size_t i = 0; i < program->kernels.count; i++) {
        Kernel *kernel = &program->kernels.items[i];
        free(kernel->name);
        free(kernel->code.items);
        free(kernel->operands.items);
        free(kernel->parameters.items);
    }
    free(program->kernels.items);
    free(program->constants.items);
    free(program->text);
    *program = (Program){0};
}
