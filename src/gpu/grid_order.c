/* A GPU starts programs in the order of their ids, and a launch ends with its last row of the grid. If the
 * programs of a row differ in length, as those of causal attention do, a long one then runs on alone. So in
 * the last few rows the programs swap ids, and the longest start first:
 *
 *     launched as (x, row):  ...  (0, 8) (1, 8) (2, 8) (0, 9) (1, 9) (2, 9)
 *     runs as:               ...  (2, 8) (2, 9) (1, 8) (1, 9) (0, 8) (0, 9)
 *
 * The other rows keep their order, in which neighbours share what is in L2. */
#include "gpu/pipeline.h"

#include <math.h>

/* The rows that swap have about this many programs, which is a few for each multiprocessor. */
enum { SWAPPING_BITS = 9, DEEPEST_SEARCH = 12, GRID_AXES = 3 };

/* How long programs are. It decides only speed, so an estimate will do. */

static double find_slope(const Value *value, int depth);

static double slope_of_operand(const Inst *inst, int index, int depth) {
    return find_slope(operand(inst, index), depth + 1);
}

static double constant_or_nan(const Value *value) {
    int64_t number;
    return is_signed_constant(value, &number) ? (double)number : NAN;
}

static double slope_of_binary(const Inst *inst, double left, double right) {
    switch (inst->op) {
    case OP_ADD: return left + right;
    case OP_SUB: return left - right;
    case OP_MIN:
    case OP_MAX: return left != 0 ? left : right;
    case OP_MUL:
        return left != 0 ? left * constant_or_nan(operand(inst, RIGHT))
                         : right * constant_or_nan(operand(inst, LEFT));
    case OP_DIV: return left / constant_or_nan(operand(inst, RIGHT));
    default: return NAN;
    }
}

/* What an integer gains from one program to the next along x. NaN if that is unknown. */
static double find_slope(const Value *value, int depth) {
    const Inst *inst = value->inst;
    if (!inst)
        return value->block->owner ? NAN : 0;
    if (inst->op == OP_PROGRAM_ID)
        return inst->attributes.axis == 0;
    if (inst->block_count || depth > DEEPEST_SEARCH)
        return NAN;
    if (inst->op == OP_CAST || inst->op == OP_HINT)
        return slope_of_operand(inst, SOURCE, depth);
    if (inst->operands.count == 2) {
        double left = slope_of_operand(inst, LEFT, depth);
        double right = slope_of_operand(inst, RIGHT, depth);
        return left == 0 && right == 0 ? 0 : slope_of_binary(inst, left, right);
    }
    for (int i = 0; i < inst->operands.count; i++)
        if (slope_of_operand(inst, i, depth) != 0)
            return NAN;
    return 0;
}

/* How the loops that have dots change from one program to the next. */
typedef struct {
    bool may_grow, may_shrink;
} Trend;

static void add_to_trend(Inst *inst, void *context) {
    Trend *trend = context;
    const Inst *loop = inst->parent->owner;
    if (inst->op != OP_DOT || !loop || loop->op != OP_FOR)
        return;
    double slope = slope_of_operand(loop, FOR_STOP, 0) - slope_of_operand(loop, FOR_START, 0);
    if (slope == 0)
        return;
    double trips_gained = slope / constant_or_nan(operand(loop, FOR_STEP));
    trend->may_grow |= trips_gained > 0 || isnan(trips_gained);
    trend->may_shrink |= trips_gained < 0 || isnan(trips_gained);
}

/* The new ids. All of this is unsigned, since the rows may number 2^32 less a few. */

typedef struct {
    Builder builder;
    Value *ids[GRID_AXES], *extents[GRID_AXES];
    Value *rows_left; /* From this program's on. */
    Value *swapping_rows;
} Grid;

static Value *apply(Grid *grid, Op op, Value *a, Value *b) {
    return build_binary(&grid->builder, op, a, b);
}

static Value *number(Grid *grid, int64_t integer) {
    return build_integer(&grid->builder, scalar_type(U32), integer);
}

static Value *read_axis(Grid *grid, Op op, int axis) {
    Value *value = build_value(&grid->builder, op, scalar_type(I32), 0, NULL);
    value->inst->attributes.axis = axis;
    return build_cast(&grid->builder, value, U32);
}

static Value *count_rows(Grid *grid) {
    return apply(grid, OP_MUL, grid->extents[1], grid->extents[2]);
}

static Grid read_grid(Function *function) {
    Grid grid = {.builder = builder_before(function, function->body->first)};
    for (int axis = 0; axis < GRID_AXES; axis++) {
        grid.ids[axis] = read_axis(&grid, OP_PROGRAM_ID, axis);
        grid.extents[axis] = read_axis(&grid, OP_NUM_PROGRAMS, axis);
    }
    Value *row = apply(&grid, OP_ADD, apply(&grid, OP_MUL, grid.ids[2], grid.extents[1]), grid.ids[1]);
    grid.rows_left = apply(&grid, OP_SUB, count_rows(&grid), row);

    Value *leading_zeros = BUILD(&grid.builder, OP_CLZ, scalar_type(U32), grid.extents[0]);
    Value *row_bits = apply(&grid, OP_SUB, number(&grid, 31), leading_zeros);
    Value *enough = apply(&grid, OP_SHR, number(&grid, 1 << SWAPPING_BITS), row_bits);
    Value *wanted = apply(&grid, OP_MAX, enough, number(&grid, 1));
    grid.swapping_rows = apply(&grid, OP_MIN, wanted, count_rows(&grid));
    return grid;
}

/* Column by column through the rows that swap. */
static void yield_swapped_ids(Grid *grid, bool do_programs_grow) {
    Value *rows_before = apply(grid, OP_SUB, grid->swapping_rows, grid->rows_left);
    Value *turn = apply(grid, OP_ADD, apply(grid, OP_MUL, rows_before, grid->extents[0]), grid->ids[0]);
    Value *x = apply(grid, OP_DIV, turn, grid->swapping_rows);
    if (do_programs_grow)
        x = apply(grid, OP_SUB, apply(grid, OP_SUB, grid->extents[0], number(grid, 1)), x);
    Value *first_row = apply(grid, OP_SUB, count_rows(grid), grid->swapping_rows);
    Value *row = apply(grid, OP_ADD, first_row, apply(grid, OP_REM, turn, grid->swapping_rows));
    Value *y = apply(grid, OP_REM, row, grid->extents[1]);
    Value *z = apply(grid, OP_DIV, row, grid->extents[1]);
    build_inst(&grid->builder, OP_YIELD, OPERANDS(x, y, z));
}

/* The mask changes no id, but tells later passes that none is negative. */
static void build_ids(Function *function, bool do_programs_grow, Value **ids) {
    Grid grid = read_grid(function);
    Value *swaps = apply(&grid, OP_LE, grid.rows_left, grid.swapping_rows);
    Inst *branch = build_inst(&grid.builder, OP_IF, OPERANDS(swaps));

    Grid swapping = grid;
    swapping.builder = builder_at_end(function, add_block(function, branch), branch->span);
    yield_swapped_ids(&swapping, do_programs_grow);
    Builder keeping = builder_at_end(function, add_block(function, branch), branch->span);
    build_inst(&keeping, OP_YIELD, GRID_AXES, grid.ids);

    for (int axis = 0; axis < GRID_AXES; axis++) {
        Value *id = build_cast(&grid.builder, add_result(function, branch, scalar_type(U32)), I32);
        ids[axis] = apply(&grid, OP_AND, id, build_number(&grid.builder, INT32_MAX));
    }
}

typedef struct {
    Compiler *compiler;
    VECTOR(Inst *) insts;
} IdList;

static void list_id(Inst *inst, void *context) {
    IdList *list = context;
    if (inst->op == OP_PROGRAM_ID)
        PUSH(list->compiler, list->insts, inst);
}

/* A program that waits for another may count on that one's having started. */
void start_longest_first(Schedule *schedule) {
    Function *function = schedule->function;
    Trend trend = {0};
    visit_insts(function->body, add_to_trend, &trend);
    if (trend.may_grow == trend.may_shrink)
        return;
    if (survey_block(schedule, function->body).has_obstacle || find_op(function->body, OP_INLINE_PTX))
        return;

    IdList old = {.compiler = schedule->compiler};
    visit_insts(function->body, list_id, &old);
    Value *ids[GRID_AXES];
    build_ids(function, trend.may_grow, ids);
    for (int i = 0; i < old.insts.count; i++)
        replace_value(result(old.insts.items[i]), ids[old.insts.items[i]->attributes.axis]);
    refresh_block(function->body);
    tidy_schedule(schedule);
}
