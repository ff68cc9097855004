/* Lets TMA load or store through a tile of pointers whose rows are contiguous and evenly spaced.
 *
 * A tensor map is made on the host, which knows the stride but neither where the tile starts nor where its
 * mask ends. So the map describes one tile, and two more axes slide that tile over all of memory:
 *
 *     address = argument + column + row * stride + low * 16 + high * 2^34      modulo 2^64
 *
 * A mask that keeps the first n rows becomes a start at row `rows - n`: TMA loads zeros for what hangs
 * over the end, or does not store it, and the slide makes up for the rows that were skipped. Columns
 * likewise.
 *
 * Hopper's TMA touches only the elements that it moves, and the map's base if there are none. Later ones
 * read ahead within a map's extents, so their maps must describe real memory. */
#include "gpu/schedule.h"

#include <string.h>

enum { LOW_BITS = 34, SUM_DEPTH = 8, MAX_CONDITIONS = 8 };

/* How much one position along an axis adds: `scale`, times `factor` if there is one. */
typedef struct {
    int64_t scale;
    const Value *factor;
    const Value *modulus; /* It holds only if this is a multiple of the axis's extent. */
} Slope;

typedef enum { COLUMNS, ROWS, UNIFORM } Place;

/* `low < high`, or `low <= high`, which holds for the first positions of one axis. Else a uniform one. */
typedef struct {
    Value *test;
    Place place;
} Condition;

typedef struct {
    Value *argument;
    uint32_t axes[2]; /* Index bits: columns, which are contiguous, then rows. */
    Slope slopes[2];
    Condition conditions[MAX_CONDITIONS];
    int condition_count;
} Strided;

/* What index bits become under a view; false if that reorders or drops only some of them. */
static bool bits_before_view(const Inst *view, uint32_t *bits) {
    uint32_t before = 0;
    FOR_EACH_BIT (bit, *bits) {
        if (source_index(view, bit) <= before && before)
            return false;
        before |= source_index(view, bit);
    }
    bool is_whole = !before || count_bits(before) == count_bits(*bits);
    *bits = before;
    return is_whole;
}

static bool has_constant_slope(const Facts *facts, uint32_t bits, Slope *slope) {
    *slope = (Slope){.scale = bits ? (int64_t)facts->steps[trailing_zeros(bits)] : 0};
    FOR_EACH_BIT (bit, bits)
        if (!(facts->known & bit) ||
            facts->steps[trailing_zeros(bit)] != (uint64_t)slope->scale * extract_bits(bit, bits))
            return false;
    return slope->scale > INT32_MIN && slope->scale < INT32_MAX;
}

static bool find_slope(const Schedule *schedule, const Value *value, uint32_t bits, Slope *slope);

/* A slope in 32 bits is one in 64 only if nothing wraps along it. */
static bool survives_widening(const Inst *user, const Value *narrow, const Slope *slope) {
    return narrow->type.dtype != I32 || !slope->scale || user->attributes.flags & FLAG_NO_WRAP;
}

/* Only one of the terms may move along the axis. */
static bool find_slope_of_sum(const Schedule *schedule, const Inst *sum, uint32_t bits, Slope *slope) {
    Slope second;
    if (!find_slope(schedule, operand(sum, LEFT), bits, slope) ||
        !find_slope(schedule, operand(sum, RIGHT), bits, &second))
        return false;
    if (sum->op == OP_OFFSET) {
        if (!survives_widening(sum, operand(sum, OFFSET_AMOUNTS), &second))
            return false;
        second.scale *= dtype_bytes(result(sum)->type.dtype);
    }
    if (slope->scale)
        return !second.scale;
    *slope = second;
    return true;
}

static bool find_slope_of_product(const Schedule *schedule, const Inst *product, uint32_t bits,
                                  Slope *slope) {
    bool is_right_uniform = uniform_source(operand(product, RIGHT)) != NULL;
    const Value *factor = uniform_source(operand(product, is_right_uniform ? RIGHT : LEFT));
    if (!factor || !find_slope(schedule, operand(product, is_right_uniform ? LEFT : RIGHT), bits, slope))
        return false;
    uint64_t constant;
    if (!is_constant(factor, &constant)) {
        bool is_first = !slope->factor;
        slope->factor = factor;
        return is_first;
    }
    if (constant >= INT32_MAX)
        return false;
    slope->scale *= (int64_t)constant;
    return slope->scale < INT32_MAX;
}

/* A whole aligned block of positions, modulo a multiple of the block, is again such a block. A modulus that
 * is not even known to be a multiple of 16 is not worth the bet. */
static bool find_slope_of_remainder(const Schedule *schedule, const Inst *remainder, uint32_t bits,
                                    Slope *slope) {
    const Facts *dividend = &schedule->facts[operand(remainder, LEFT)->id];
    const Value *modulus = uniform_source(operand(remainder, RIGHT));
    bool is_block = has_constant_slope(dividend, bits, slope) && slope->scale == 1 &&
                    divides_magnitudes(schedule->facts, remainder) &&
                    alignment_without(dividend, bits) >= count_bits(bits);
    slope->modulus = modulus;
    return is_block && modulus && schedule->facts[modulus->id].alignment >= trailing_zeros(VECTOR_BYTES);
}

static bool find_slope(const Schedule *schedule, const Value *value, uint32_t bits, Slope *slope) {
    const Inst *inst = value->inst;
    if (has_constant_slope(&schedule->facts[value->id], bits, slope))
        return true;
    if (has_flag(inst, VIEW))
        return bits_before_view(inst, &bits) && find_slope(schedule, operand(inst, SOURCE), bits, slope);
    if (!value->type.is_pointer && value->type.dtype != I32 && value->type.dtype != I64)
        return false;
    switch (inst->op) {
    case OP_ADD:
    case OP_OFFSET: return find_slope_of_sum(schedule, inst, bits, slope);
    case OP_MUL: return find_slope_of_product(schedule, inst, bits, slope);
    case OP_REM: return find_slope_of_remainder(schedule, inst, bits, slope);
    case OP_HINT: return find_slope(schedule, operand(inst, SOURCE), bits, slope);
    case OP_CAST:
        return operand(inst, SOURCE)->type.dtype == I32 &&
               find_slope(schedule, operand(inst, SOURCE), bits, slope) &&
               survives_widening(inst, operand(inst, SOURCE), slope);
    default: return false;
    }
}

static bool rises_by(const Schedule *schedule, const Value *value, uint32_t bits, int scale) {
    Slope slope;
    return has_constant_slope(&schedule->facts[value->id], bits, &slope) && slope.scale == scale;
}

/* Whether it is an i64 that is only a sum of a few narrower numbers. */
static bool is_far_from_ends(const Value *value, int depth) {
    const Inst *inst = value->inst;
    uint64_t bits;
    if (is_constant(value, &bits))
        return (int64_t)bits == (int32_t)bits;
    if (!inst || depth == 0)
        return false;
    if (inst->op == OP_CAST)
        return operand(inst, SOURCE)->type.dtype == I32;
    if (inst->op == OP_ADD || inst->op == OP_SUB)
        return is_far_from_ends(operand(inst, LEFT), depth - 1) &&
               is_far_from_ends(operand(inst, RIGHT), depth - 1);
    return has_flag(inst, VIEW) && is_far_from_ends(operand(inst, SOURCE), depth - 1);
}

/* Positions that wrapped past the end of their type would be below the bound again. */
static bool cannot_wrap(const Schedule *schedule, const Value *positions, uint32_t axis) {
    if (alignment_without(&schedule->facts[positions->id], axis) >= count_bits(axis))
        return true;
    return positions->type.dtype == I64 && is_far_from_ends(positions, SUM_DEPTH);
}

/* Whether it holds for the first positions `along` one axis, whatever the position `across` it. */
static bool keeps_prefix(const Schedule *schedule, const Inst *test, uint32_t along, uint32_t across) {
    if (test->op != OP_LT && test->op != OP_LE)
        return false;
    const Value *positions = operand(test, LEFT);
    const Value *bound = operand(test, RIGHT);
    if (positions->type.is_pointer || (positions->type.dtype != I32 && positions->type.dtype != I64))
        return false;
    return rises_by(schedule, positions, along, 1) && rises_by(schedule, positions, across, 0) &&
           rises_by(schedule, bound, along | across, 0) && cannot_wrap(schedule, positions, along);
}

static bool add_condition(Strided *strided, Value *test, Place place) {
    if (strided->condition_count == MAX_CONDITIONS)
        return false;
    strided->conditions[strided->condition_count++] = (Condition){test, place};
    return true;
}

/* `columns` and `rows` are where those axes have got to under the views so far. */
static bool add_conditions(const Schedule *schedule, Strided *strided, Value *mask, uint32_t columns,
                           uint32_t rows) {
    const Inst *inst = mask->inst;
    if (!(index_bits(mask->type) & ~constant_bits(&schedule->facts[mask->id])))
        return add_condition(strided, mask, UNIFORM);
    if (has_flag(inst, VIEW))
        return bits_before_view(inst, &columns) && bits_before_view(inst, &rows) &&
               add_conditions(schedule, strided, operand(inst, SOURCE), columns, rows);
    if (inst->op == OP_AND)
        return add_conditions(schedule, strided, operand(inst, LEFT), columns, rows) &&
               add_conditions(schedule, strided, operand(inst, RIGHT), columns, rows);
    if (keeps_prefix(schedule, inst, columns, rows))
        return add_condition(strided, mask, COLUMNS);
    return keeps_prefix(schedule, inst, rows, columns) && add_condition(strided, mask, ROWS);
}

static Value *aligned_argument(const Schedule *schedule, uint64_t arguments) {
    const Values *parameters = &schedule->function->body->parameters;
    for (int i = 0; i < parameters->count; i++) {
        const Facts *facts = &schedule->facts[parameters->items[i]->id];
        if (facts->arguments == arguments && facts->alignment >= trailing_zeros(VECTOR_BYTES))
            return parameters->items[i];
    }
    return NULL;
}

/* The columns are what the tile's widest vectors run along, so every row and every end is aligned. */
static bool recognise(const Schedule *schedule, const Inst *inst, Strided *strided) {
    GlobalAccess access = access_of(schedule, inst);
    uint32_t vector = vector_bits(access, UINT32_MAX);
    uint32_t all = index_bits(access.type);
    if (access.type.rank != 2 || element_bytes(access.type) << count_bits(vector) != VECTOR_BYTES)
        return false;
    int column_axis = vector & axis_bits(access.type, 1) ? 1 : 0;
    uint32_t columns = axis_bits(access.type, column_axis);
    uint32_t rows = all ^ columns;
    *strided = (Strided){
        .argument = aligned_argument(schedule, access.pointers->arguments),
        .axes = {[COLUMNS] = columns, [ROWS] = rows},
    };
    Value *pointers = operand(inst, POINTERS);
    Value *mask = *mask_of(inst);
    if (!strided->argument || vector & rows)
        return false;
    if (!is_made_of_positions(pointers) || !is_made_of_positions(mask))
        return false;

    Slope *along = &strided->slopes[COLUMNS];
    if (!find_slope(schedule, pointers, columns, along) || along->scale != element_bytes(access.type) ||
        along->factor)
        return false;
    Slope *down = &strided->slopes[ROWS];
    if (!find_slope(schedule, pointers, rows, down) || down->scale <= 0)
        return false;
    return add_conditions(schedule, strided, mask, columns, rows);
}

static HostNumber fixed(int64_t constant) {
    return (HostNumber){.parameter = -1, .constant = constant};
}

bool plan_strided_map(const Schedule *schedule, const Inst *access, TensorMap *map) {
    Strided strided;
    memset(map, 0, sizeof *map);
    if (!has_feature(schedule->target, FEATURE_WGMMA) || !recognise(schedule, access, &strided))
        return false;
    int bytes = element_bytes(data_of(access)->type);
    int columns = 1 << count_bits(strided.axes[COLUMNS]);
    int rows = 1 << count_bits(strided.axes[ROWS]);
    const Slope *down = &strided.slopes[ROWS];
    *map = (TensorMap){
        .rank = STRIDED_RANK,
        .element_bytes = bytes,
        .box = {smaller(columns, BOX_ROW_BYTES / bytes), rows, 1, 1},
        .columns = strided.axes[COLUMNS],
        .extents = {fixed(columns), fixed(rows), fixed(INT32_MAX), fixed(INT32_MAX)},
        .strides = {fixed(1), fixed(down->scale / bytes), fixed(VECTOR_BYTES / bytes),
                    fixed(((int64_t)1 << LOW_BITS) / bytes)},
    };
    find_on_host(schedule, strided.argument, &map->base);
    bool fits = rows >= SMALLEST_BOX && rows <= LARGEST_BOX && down->scale % bytes == 0 &&
                (!down->factor ||
                 (down->scale == bytes && find_on_host(schedule, down->factor, &map->strides[ROWS])));
    for (int place = 0; place < map->rank; place++) {
        const Value *modulus = place <= ROWS ? strided.slopes[place].modulus : NULL;
        map->moduli[place] = fixed(0);
        fits &= !modulus || find_on_host(schedule, modulus, &map->moduli[place]);
    }
    return fits;
}

static Value *wide(Builder *builder, int64_t number) {
    return build_integer(builder, scalar_type(I64), number);
}

static Value *first_wide(Builder *builder, Value *tile) {
    return build_cast(builder, first_element(builder, tile), I64);
}

/* How many positions a comparison keeps, up to `most`, if it keeps the first. The distance to its bound is
 * taken as unsigned, since it may not fit otherwise. */
static Value *count_kept(Builder *builder, const Inst *test, Value *most) {
    Value *low = first_wide(builder, operand(test, LEFT));
    Value *high = first_wide(builder, operand(test, RIGHT));
    Value *distance = build_cast(builder, build_binary(builder, OP_SUB, high, low), U64);
    Value *kept =
        build_cast(builder, build_binary(builder, OP_MIN, distance, build_cast(builder, most, U64)), I64);
    if (test->op == OP_LT)
        return kept;
    return build_binary(builder, OP_MIN, build_binary(builder, OP_ADD, kept, wide(builder, 1)), most);
}

/* How many of the last positions along an axis the mask leaves out. A uniform condition counts for the rows.
 */
static Value *count_masked(Builder *builder, const Strided *strided, Place place, const ValueMap *map) {
    Value *extent = wide(builder, 1 << count_bits(strided->axes[place]));
    Value *kept = extent;
    for (int i = 0; i < strided->condition_count; i++) {
        Condition condition = strided->conditions[i];
        Value *test = mapped(map, condition.test);
        if (condition.place == place)
            kept = count_kept(builder, test->inst, kept);
        else if (condition.place != UNIFORM || place != ROWS)
            continue;
        kept = BUILD(builder, OP_SELECT, kept->type, first_element(builder, test), kept, wide(builder, 0));
    }
    return build_binary(builder, OP_SUB, extent, kept);
}

static Value *bit_field(Builder *builder, Value *number, int first, int end) {
    number = build_binary(builder, OP_SHR, number, wide(builder, first));
    return build_cast(
        builder, build_binary(builder, OP_AND, number, wide(builder, (int64_t)low_bits(end - first))), I32);
}

TensorPlace locate_strided(const Schedule *schedule, Builder *builder, const Inst *access,
                           const ValueMap *map) {
    Strided strided;
    recognise(schedule, access, &strided);
    Value *first = first_element(builder, mapped(map, operand(access, POINTERS)));
    TensorPlace located = {.base = first, .rank = STRIDED_RANK};
    Value *address = build_binary(builder, OP_SUB, BUILD(builder, OP_BITCAST, scalar_type(I64), first),
                                  BUILD(builder, OP_BITCAST, scalar_type(I64), strided.argument));
    for (Place place = COLUMNS; place <= ROWS; place++) {
        const Slope *slope = &strided.slopes[place];
        Value *skipped = count_masked(builder, &strided, place, map);
        Value *step = wide(builder, slope->scale);
        if (slope->factor)
            step = build_binary(builder, OP_MUL, step,
                                build_cast(builder, mapped(map, (Value *)slope->factor), I64));
        address = build_binary(builder, OP_SUB, address, build_binary(builder, OP_MUL, skipped, step));
        located.coordinates[STRIDED_RANK - 1 - place] = build_cast(builder, skipped, I32);
    }
    located.coordinates[0] = bit_field(builder, address, LOW_BITS, 64);
    located.coordinates[1] = bit_field(builder, address, trailing_zeros(VECTOR_BYTES), LOW_BITS);
    return located;
}
