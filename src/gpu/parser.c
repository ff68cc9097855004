/* Reads a schedule from text, in the form that gpu/schedule.h shows. */
#include "gpu/schedule.h"
#include "ir/text.h"

enum { MOST_RINGS = 1024 };

typedef struct {
    Schedule schedule;
    const Inst *noted; /* The instruction that the last note was about... */
    int next_result;   /* ...and the first of its results that has no placement yet. */
} ScheduleParser;

/* The lines before the function. */

static void expect_key(Reader *reader, const char *key) {
    expect_word(reader, key);
    expect_mark(reader, '=');
}

/* Its width is filled in once the parameters are known. */
static HostNumber parse_host_number(Reader *reader) {
    if (accept_mark(reader, '$'))
        return (HostNumber){.parameter = (int)read_integer(reader)};
    return (HostNumber){.parameter = -1, .constant = (int64_t)read_integer(reader)};
}

static void parse_host_numbers(Reader *reader, const char *key, HostNumber *numbers, int count) {
    expect_key(reader, key);
    for (int i = 0; i < count; i++) {
        expect_mark(reader, i ? ',' : '[');
        numbers[i] = parse_host_number(reader);
    }
    expect_mark(reader, ']');
}

static void parse_tensor_map(Reader *reader, TensorMap *map) {
    expect_key(reader, "element_bytes");
    map->element_bytes = (int)read_integer(reader);
    expect_key(reader, "columns");
    map->columns = (uint32_t)read_integer(reader);
    expect_key(reader, "base");
    map->base = parse_host_number(reader);
    expect_key(reader, "box");
    map->rank = read_integers(reader, map->box, MAX_MAP_RANK);
    parse_host_numbers(reader, "extents", map->extents, map->rank);
    parse_host_numbers(reader, "strides", map->strides, map->rank);
    parse_host_numbers(reader, "moduli", map->moduli, map->rank);
}

static void parse_header(Reader *reader, Schedule *schedule) {
    skip_lines(reader);
    expect_word(reader, "warps");
    Word word = read_word(reader);
    uint64_t warps = word_to_integer(reader, word);
    schedule->thread_bits = LANE_BITS + trailing_zeros(warps);
    if (!is_power_of_two(warps) || schedule->thread_bits > MAX_THREAD_BITS)
        fail_expecting(reader, word, "1, 2, 4, 8, 16 or 32");

    TensorMaps *maps = &schedule->tensor_maps;
    for (skip_lines(reader); maps->count < MAX_TENSOR_MAPS && accept_word(reader, "tensor_map");
         skip_lines(reader))
        parse_tensor_map(reader, &maps->items[maps->count++]);
}

static void find_width(const Function *function, HostNumber *number) {
    const Values *parameters = &function->body->parameters;
    if (number->parameter >= parameters->count)
        fail_at(function->compiler, function->span,
                (Diagnostic){.message = "a tensor map names no parameter"});
    if (number->parameter >= 0)
        number->width = 8 * element_bytes(parameters->items[number->parameter]->type);
}

static void find_widths(const Function *function, TensorMap *map) {
    find_width(function, &map->base);
    for (int i = 0; i < map->rank; i++) {
        find_width(function, &map->extents[i]);
        find_width(function, &map->strides[i]);
        find_width(function, &map->moduli[i]);
    }
}

/* Notes. */

/* Placements go to an instruction's tiles in order. */
static const Value *next_tile(ScheduleParser *parser, const Reader *reader, const Inst *inst, Word note) {
    if (parser->noted != inst)
        parser->next_result = 0;
    parser->noted = inst;
    while (parser->next_result < inst->results.count) {
        const Value *value = inst->results.items[parser->next_result++];
        if (value->type.rank)
            return value;
    }
    fail_expecting(reader, note, "no more placements than tiles");
}

static uint32_t parse_index_bit(Reader *reader, Type type) {
    Word word = read_word(reader);
    if (spells(word, "-"))
        return 0;
    int axis = word.length > 1 ? word.start[0] - 'a' : -1;
    if (axis < 0 || axis >= type.rank)
        fail_expecting(reader, word, "a bit of one of the tile's axes");
    uint64_t place = word_to_integer(reader, (Word){word.start + 1, word.length - 1});
    if (place >= (uint64_t)count_bits(axis_bits(type, axis)))
        fail_expecting(reader, word, "a bit within the axis");
    return nth_bit(axis_bits(type, axis), (int)place);
}

static Layout parse_layout(Reader *reader, const Schedule *schedule, Type type) {
    Layout layout = {0};
    expect_mark(reader, '(');
    for (int i = 0; i < schedule->thread_bits; i++) {
        if (i == LANE_BITS)
            expect_mark(reader, '|');
        layout.threads[i] = parse_index_bit(reader, type);
    }
    expect_mark(reader, ')');
    return completed(layout, index_bits(type));
}

static void parse_swizzle(Reader *reader, Placement *placement) {
    int offsets[MAX_TILE_BITS];
    int count = read_integers(reader, offsets, MAX_TILE_BITS);
    placement->storage = STORAGE_SHARED;
    for (int i = 0; i < count; i++)
        placement->swizzle.offsets[i] = (uint32_t)offsets[i];
}

static void parse_memory(Reader *reader, Schedule *schedule, const Inst *inst) {
    Allocation *allocation = NEW(schedule->compiler, Allocation);
    expect_mark(reader, '[');
    allocation->offset = (int)read_integer(reader);
    expect_mark(reader, ',');
    allocation->bytes = (int)read_integer(reader);
    expect_mark(reader, ']');
    allocation->index = schedule->allocations.count;
    PUSH(schedule->compiler, schedule->allocations, allocation);
    placement_of(schedule, result(inst))->allocation = allocation;
    schedule->shared_bytes = larger(schedule->shared_bytes, allocation->offset + allocation->bytes);
}

static Ring *parse_ring(Reader *reader, Schedule *schedule) {
    expect_mark(reader, '[');
    Word word = read_word(reader);
    uint64_t index = word_to_integer(reader, word);
    if (index >= MOST_RINGS)
        fail_expecting(reader, word, "the number of a ring");
    expect_mark(reader, ']');
    while (schedule->rings.count <= (int)index)
        PUSH(schedule->compiler, schedule->rings, (Ring){0});
    return &schedule->rings.items[index];
}

static void parse_note(Reader *reader, Inst *inst, void *context) {
    ScheduleParser *parser = context;
    Schedule *schedule = &parser->schedule;
    Word note = read_word(reader);
    if (spells(note, "layout")) {
        const Value *tile = next_tile(parser, reader, inst, note);
        set_layout(schedule, tile, parse_layout(reader, schedule, tile->type));
    } else if (spells(note, "shared")) {
        parse_swizzle(reader, placement_of(schedule, next_tile(parser, reader, inst, note)));
    } else if (spells(note, "rematerialized")) {
        placement_of(schedule, next_tile(parser, reader, inst, note))->storage = STORAGE_NONE;
    } else if (spells(note, "memory") && inst->results.count) {
        parse_memory(reader, schedule, inst);
    } else if (spells(note, "refill")) {
        parse_ring(reader, schedule)->refill = inst;
    } else if (spells(note, "release")) {
        parse_ring(reader, schedule)->release = inst;
    } else if (spells(note, "acquire")) {
        parse_ring(reader, schedule)->acquire = inst;
    } else {
        fail_expecting(reader, note, "a note");
    }
}

/* What the text leaves unsaid: a block's parameters are placed as its owner's results are, and a slot or a
 * view has the memory of its operand. Operands come first, so theirs is known. */
static void complete_placements(Inst *inst, void *context) {
    Schedule *schedule = context;
    if (inst->results.count && only_names_memory(schedule, inst))
        placement_of(schedule, result(inst))->allocation =
            placement_of(schedule, operand(inst, SOURCE))->allocation;
    if (!is_control_flow(inst))
        return;
    for (int i = 0; i < inst->results.count; i++) {
        Channel channel = channel_of(inst, i);
        for (int output = 0; output < channel.output_count; output++)
            *placement_of(schedule, channel.outputs[output]) =
                *placement_of(schedule, inst->results.items[i]);
    }
}

Schedule parse_schedule(Compiler *compiler, const Source *source, const GpuOptions *options) {
    Reader reader = start_reading(compiler, source);
    Function *placeholder = new_function(compiler, "", (Span){0});
    ScheduleParser parser = {.schedule =
                                 new_schedule(placeholder, options, (Budget){.max_stages = MAX_STAGES}, 0)};
    Schedule *schedule = &parser.schedule;
    parse_header(&reader, schedule);
    schedule->function = parse_with_notes(&reader, parse_note, &parser);
    verify_function(schedule->function);

    for (int i = 0; i < schedule->tensor_maps.count; i++)
        find_widths(schedule->function, &schedule->tensor_maps.items[i]);
    visit_insts(schedule->function->body, complete_placements, schedule);
    analyze_schedule(schedule);
    return *schedule;
}
