/* Plans reductions and scans. Apart from the commonest, neither exists at run time: the combiner is planned a
 * logarithmic number of times, its scalars standing for whole slices of the tiles, so any combiner runs as
 * fast as its ops do. */
#include "cpu/planner.h"

/* The tiles that are combined together, all of one shape. */
typedef struct {
    View *views;
    int count, axis;
} Tiles;

static Tiles tiles_of(Planner *planner, const Inst *inst) {
    return (Tiles){.views = views_of(planner, inst->operands),
                   .count = inst->operands.count,
                   .axis = inst->attributes.axis};
}

static int extent_of(Tiles tiles) {
    return tiles.views[0].type.shape[tiles.axis];
}

static Tiles slice(Planner *planner, Tiles tiles, int first, int count, int step) {
    Tiles slices = {
        .views = NEW_ARRAY(planner->compiler, View, tiles.count), .count = tiles.count, .axis = tiles.axis};
    for (int i = 0; i < tiles.count; i++)
        slices.views[i] = slice_view(tiles.views[i], tiles.axis, first, count, step);
    return slices;
}

static Tiles combine(Planner *planner, const Inst *inst, Tiles earlier, Tiles later) {
    View *parameters = NEW_ARRAY(planner->compiler, View, 2 * earlier.count);
    for (int i = 0; i < earlier.count; i++) {
        parameters[i] = earlier.views[i];
        parameters[earlier.count + i] = later.views[i];
    }
    planner->in_combiner = true;
    View *combined = plan_block(planner, inst->blocks[BODY], parameters);
    planner->in_combiner = false;
    for (int i = 0; i < earlier.count; i++)
        combined[i] = broadcast_view(combined[i], earlier.views[0].type);
    return (Tiles){.views = combined, .count = earlier.count, .axis = earlier.axis};
}

/* Makes the axis the outermost, so that each position along it is one long row. */
static Tiles transpose(Planner *planner, Tiles tiles) {
    Tiles moved = {.views = NEW_ARRAY(planner->compiler, View, tiles.count), .count = tiles.count, .axis = 0};
    for (int i = 0; i < tiles.count; i++)
        moved.views[i] = copy_of(planner, move_axis(tiles.views[i], tiles.axis, 0));
    return moved;
}

static bool halves_have_short_rows(Tiles tiles) {
    Type shape = tiles.views[0].type;
    shape.shape[tiles.axis] /= 2;
    return first_row_axis(shape, SHORT_ROW) < tiles.axis;
}

/* The routine that does the work of the whole combiner, if that is one op on its two parameters. */
static Routine find_fold(const Planner *planner, const Inst *inst) {
    const Inst *only = sole_inst(inst->blocks[BODY]);
    if (!only || !same_type(operand(only, LEFT)->type, scalar_type(F32)) || only->attributes.flags)
        return NULL;
    return planner->routines->folds[only->op];
}

/* Many short rows are better halved side by side. */
static bool is_foldable(Tiles tiles) {
    enum { FEW_ROWS = 4 };
    int extent = extent_of(tiles);
    int rows = element_count(tiles.views[0].type) / extent;
    if (tiles.views[0].strides[tiles.axis] != sizeof(float))
        return false;
    if (extent >= LONG_ROW)
        return extent <= LONGEST_FOLD;
    return rows <= FEW_ROWS && extent % FOLD_LANES == 0;
}

/* A row of one number repeated must round as it would if the planner had not known that. */
static void spread_long_rows(Planner *planner, Tiles tiles) {
    View *tile = &tiles.views[0];
    if (tiles.axis == tile->type.rank - 1 && extent_of(tiles) >= LONG_ROW && !tile->strides[tiles.axis])
        *tile = dense_from(planner, *tile, tiles.axis);
}

/* Whether a fold would add in the order that halving does. */
static bool folds_by_halves(Tiles tiles) {
    return extent_of(tiles) == SUM_LANES || extent_of(tiles) == 2 * SUM_LANES;
}

/* Of one tile or two. */
static View emit_fold(Planner *planner, Routine fold, const View *tiles, int count, int axis) {
    View out = new_view(planner, with_dtype(without_axis(tiles[0].type, axis), F32));
    View views[3] = {out};
    for (int i = 0; i < count; i++)
        views[1 + i] = move_axis(tiles[i], axis, tiles[i].type.rank - 1);
    views[0].type = views[count].type;
    emit_nest(planner, STEP_COMPUTE, fold, views, 1 + count, 0);
    return out;
}

/* The source of a cast to fp32 that an inner product can do itself, or else the value. */
static const Value *before_widening(const Planner *planner, const Value *value) {
    bool is_widened = is_op(value, OP_CAST) && !source_of(value)->type.is_pointer &&
                      planner->routines->inner_products[source_of(value)->type.dtype];
    return is_widened ? source_of(value) : value;
}

static bool is_dense_along(View view, int axis) {
    return view.strides[axis] == element_bytes(view.type);
}

/* What computes the value, if that is this op in this block. Nothing can then have overwritten its operands.
 */
static const Inst *find_local(const Value *value, Op op, const Block *block) {
    return is_op(value, op) && value->inst->parent == block ? value->inst : NULL;
}

static bool plan_squared_deviations(Planner *planner, const Inst *sum, const Inst *product) {
    const Inst *deviation = find_local(operand(product, LEFT), OP_SUB, sum->parent);
    if (!deviation || operand(product, LEFT) != operand(product, RIGHT))
        return false;
    View numbers = view_of(planner, operand(deviation, LEFT));
    View centres = view_of(planner, operand(deviation, RIGHT));
    int axis = sum->attributes.axis;
    if (!is_dense_along(numbers, axis) || centres.strides[axis])
        return false;
    Routine routine = planner->routines->squared_deviations;
    planner->views[result(sum)->id] = emit_fold(planner, routine, (View[]){numbers, centres}, 2, axis);
    return true;
}

static bool plan_inner_product(Planner *planner, const Inst *sum, const Inst *product) {
    int axis = sum->attributes.axis;
    int side = before_widening(planner, operand(product, RIGHT)) != operand(product, RIGHT);
    const Value *factor = operand(product, side);
    if (is_one_block(factor->type.shape[axis]))
        factor = before_widening(planner, factor);
    View matrix = view_of(planner, factor);
    View vector = view_of(planner, operand(product, !side));
    if (!is_dense_along(matrix, axis) || !is_dense_along(vector, axis))
        return false;
    Routine routine = planner->routines->inner_products[matrix.type.dtype];
    planner->views[result(sum)->id] = emit_fold(planner, routine, (View[]){matrix, vector}, 2, axis);
    return true;
}

/* Plans a fold that sums products as one step, if it can. They are then made only if something else reads
 * them. */
static bool plan_sum_of_products(Planner *planner, const Inst *inst) {
    const Inst *product = find_local(operand(inst, SOURCE), OP_MUL, inst->parent);
    if (planner->is_plain || !product || sole_inst(inst->blocks[BODY])->op != OP_ADD)
        return false;
    return plan_squared_deviations(planner, inst, product) || plan_inner_product(planner, inst, product);
}

/* Folds the far half onto the near until one position is left, so a sum's error grows only with the logarithm
 * of its length. The position that an odd extent leaves over joins at the end. */
void plan_reduce(Planner *planner, const Inst *inst) {
    Tiles tiles = tiles_of(planner, inst);
    VECTOR(Tiles) leftovers = {0};
    Routine fold = find_fold(planner, inst);
    if (fold)
        spread_long_rows(planner, tiles);
    if (fold && (is_foldable(tiles) || folds_by_halves(tiles)) && plan_sum_of_products(planner, inst))
        return;
    for (int extent = extent_of(tiles); extent > 1; extent /= 2) {
        if (fold && !leftovers.count && is_foldable(tiles)) {
            planner->views[result(inst)->id] = emit_fold(planner, fold, tiles.views, 1, tiles.axis);
            return;
        }
        if (halves_have_short_rows(tiles))
            tiles = transpose(planner, tiles);
        if (extent % 2)
            PUSH(planner->compiler, leftovers, slice(planner, tiles, extent - 1, 1, 1));
        int half = extent / 2;
        tiles =
            combine(planner, inst, slice(planner, tiles, 0, half, 1), slice(planner, tiles, half, half, 1));
    }
    while (leftovers.count) {
        Tiles leftover = leftovers.items[--leftovers.count];
        for (int i = 0; i < tiles.count; i++)
            leftover.views[i] = move_axis(leftover.views[i], leftover.axis, tiles.axis);
        tiles = combine(planner, inst, tiles, leftover);
    }
    for (int i = 0; i < tiles.count; i++)
        tiles.views[i] = index_view(tiles.views[i], tiles.axis, 0);
    bind_views(planner, inst->results, tiles.views);
}

/* Combines into positions `first`, `first` + 2 `distance` and so on what lies `distance` before each. */
static void sweep(Planner *planner, const Inst *inst, Tiles tiles, int first, int distance) {
    if (first >= extent_of(tiles))
        return;
    int count = (extent_of(tiles) - 1 - first) / (2 * distance) + 1;
    Tiles earlier = slice(planner, tiles, first - distance, count, 2 * distance);
    Tiles later = slice(planner, tiles, first, count, 2 * distance);
    emit_copies(planner, later.views, combine(planner, inst, earlier, later).views, tiles.count);
}

/* Brent and Kung's scan, in place: one series of sweeps totals ever longer spans, and a second hands the
 * totals to the positions between. It keeps the order of operands and does about two combinations each. */
void plan_scan(Planner *planner, const Inst *inst) {
    Tiles scanned = transpose(planner, tiles_of(planner, inst));
    int extent = extent_of(scanned);
    int distance = 1;
    Tiles tiles =
        inst->attributes.flags & FLAG_REVERSE ? slice(planner, scanned, extent - 1, extent, -1) : scanned;
    for (; 2 * distance <= extent; distance *= 2)
        sweep(planner, inst, tiles, 2 * distance - 1, distance);
    while (distance /= 2)
        sweep(planner, inst, tiles, 3 * distance - 1, distance);
    for (int i = 0; i < scanned.count; i++) {
        View view = move_axis(scanned.views[i], 0, inst->attributes.axis);
        scanned.views[i] = dense_from(planner, view, 0);
    }
    bind_views(planner, inst->results, scanned.views);
}
