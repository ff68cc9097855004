/* Fuses element-wise ops on fp32 into chains. A step whose result only one other reads is put off until that
 * one and becomes part of it, so the value between them never leaves the registers. */
#include "base/bits.h"
#include "cpu/planner.h"

/* Joins the rows if all operands allow it, so that two steps over the same elements can be compared. */
static void join_rows(Step *step) {
    Axis *columns = &step->axes[0];
    Axis *rows = &step->axes[1];
    for (int i = 0; i < MAX_OPERANDS; i++)
        if (rows->strides[i] != columns->extent * columns->strides[i])
            return;
    columns->extent *= rows->extent;
    *rows = (Axis){.extent = 1};
}

/* False unless it has rows of this length, or can be given them. */
static bool cut_rows(Step *step, int length) {
    Axis *columns = &step->axes[0];
    Axis *rows = &step->axes[1];
    if (columns->extent == length)
        return true;
    if (rows->extent > 1 || columns->extent % length)
        return false;
    rows->extent = columns->extent / length;
    columns->extent = length;
    for (int i = 0; i < MAX_OPERANDS; i++)
        rows->strides[i] = length * columns->strides[i];
    return true;
}

static int count_operands(const Draft *draft) {
    int count = 0;
    while (count < MAX_OPERANDS && draft->buffers[count])
        count++;
    return count;
}

/* Returns its index in `to`, or 0 if there is no room. */
static int pass_operand(Draft *to, const Draft *from, int index) {
    int last = count_operands(to);
    if (last == MAX_OPERANDS)
        return 0;
    to->buffers[last] = from->buffers[index];
    to->step.places[last] = from->step.places[index];
    for (int axis = 0; axis < 2; axis++)
        to->step.axes[axis].strides[last] = from->step.axes[axis].strides[index];
    return last;
}

/* The link that does a map's op to its operand 1 or 2, or -1. */
static int kind_of(const Draft *draft, int index) {
    const MapRoutine *map = draft->map;
    if (!map || draft->step.rank > 2 || !draft->step.axes[0].strides[index])
        return -1;
    if (map->op == OP_SELECT)
        return map->to == U32 && map->flags == FLAG_UNIFORM_B && index == 1 ? LINK_KEEP : -1;
    switch (map->to == F32 ? map->op : OP_COUNT) {
    case OP_ADD: return LINK_ADD;
    case OP_SUB: return index == 1 ? LINK_SUBTRACT : LINK_SUBTRACT_FROM;
    case OP_MUL: return LINK_MULTIPLY;
    case OP_DIV: return index == 1 ? LINK_DIVIDE : LINK_DIVIDE_INTO;
    default: return -1;
    }
}

/* Appends the op of `map`, whose operand `index` is the value so far. */
static bool add_link(Draft *chain, const Draft *map, int index) {
    int kind = kind_of(map, index);
    int other = 3 - index;
    int passed = 1;
    if (kind < 0 || chain->step.chain.length == MAX_LINKS)
        return false;
    if (map->buffers[other] == chain->buffers[0]) {
        if (kind != LINK_MULTIPLY || !is_sequential(map, other))
            return false;
        kind = LINK_SQUARE;
    } else {
        passed = pass_operand(chain, map, other);
        if (!passed || (kind == LINK_KEEP && !pass_operand(chain, map, 3)))
            return false;
        kind += map->step.axes[0].strides[other] ? 0 : LINK_UNIFORM;
    }
    chain->step.chain.links[chain->step.chain.length++] = (Link){(uint8_t)kind, (uint8_t)passed};
    return true;
}

/* Gives the step as a chain, of one link if it is a map. */
static bool begin_chain(const Planner *planner, const Draft *draft, Draft *chain) {
    *chain = *draft;
    if (draft->step.routine == planner->routines->chain)
        return true;
    const Axis *axes = draft->step.axes;
    *chain = (Draft){.step = {.kind = STEP_COMPUTE,
                              .rank = 2,
                              .routine = planner->routines->chain,
                              .axes = {{.extent = axes[0].extent}, {.extent = axes[1].extent}}},
                     .is_map = true};
    int index = axes[0].strides[1] ? 1 : 2;
    pass_operand(chain, draft, 0);
    return pass_operand(chain, draft, index) && add_link(chain, draft, index);
}

/* Whether the writer would compute the same just before the reader. Also false across a jump or its target.
 */
static bool may_put_off(Drafts drafts, const bool *is_target, int writer, int reader) {
    for (int index = writer + 1; index <= reader; index++) {
        const Draft *draft = drafts.items[index];
        if (is_target[index] || is_jump(&draft->step) ||
            (index < reader && draft->buffers[0] && touches(drafts.items[writer], draft->buffers[0])))
            return false;
    }
    return true;
}

/* A ragged row costs a block more, which only a long one makes up for. */
static bool is_chain_row(int length) {
    return length % CHAIN_LANES == 0 || length >= LONG_ROW;
}

/* Makes `reader` a chain that ends with its own op, and begins with the step that computes its operand. */
static bool try_link(const Planner *planner, const Draft *writer, Draft *reader, int index) {
    Draft chain;
    Draft map = *reader;
    if (!begin_chain(planner, writer, &chain) || !is_sequential(&chain, 0) || !is_sequential(&map, index))
        return false;
    join_rows(&chain.step);
    join_rows(&map.step);
    int length = smaller(chain.step.axes[0].extent, map.step.axes[0].extent);
    if (!is_chain_row(length) || !cut_rows(&chain.step, length) || !cut_rows(&map.step, length) ||
        !add_link(&chain, &map, index))
        return false;
    chain.buffers[0] = map.buffers[0];
    chain.step.inst = map.step.inst;
    /* A variable may be written in place, over what an earlier link has still to read. */
    if (!is_sequential(&map, 0) || !may_overwrite(&chain, map.buffers[0]))
        return false;
    *reader = chain;
    return true;
}

/* Whether the value that a map reads is computed by one step, for it alone. */
static bool is_private(const Draft *map, int index) {
    const Buffer *value = map->buffers[index];
    return value->writer_count == 1 && !value->is_variable &&
           value->read_count == 1 + (map->buffers[3 - index] == value);
}

void link_chains(const Planner *planner, Fate *fates) {
    Drafts drafts = planner->drafts;
    const bool *is_target = find_targets(planner->compiler, drafts);
    for (int position = 0; position < drafts.count; position++)
        for (int index = 1; index <= 2 && fates[position] == IN_BODY; index++) {
            Draft *reader = drafts.items[position];
            if (kind_of(reader, index) < 0 || !is_private(reader, index))
                continue;
            int writer = reader->buffers[index]->writer;
            if (fates[writer] == IN_BODY && may_put_off(drafts, is_target, writer, position) &&
                try_link(planner, drafts.items[writer], reader, index))
                fates[writer] = DROPPED;
        }
}
