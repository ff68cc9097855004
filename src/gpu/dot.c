/* Which instruction does a dot, and the layouts that it needs.
 *
 * One mma.sync multiplies 16 rows by 8 columns over 32 bytes of K. Its fragments are all one pattern: a
 * register spans a word of K, lanes 0 and 1 the next four words, and lanes 2 to 4 eight rows or columns.
 * A wgmma is the same, four warps deep and up to 32 blocks wide.
 * Where a tile is smaller than that, the missing index bits are zero and the hardware computes copies. */
#include "gpu/schedule.h"

static bool fills_warpgroup(const Schedule *schedule, Type sum) {
    return has_feature(schedule->target, FEATURE_WGMMA) && schedule->thread_bits >= WARPGROUP_BITS &&
           sum.shape[sum.rank - 2] >= 64 && sum.shape[sum.rank - 1] >= 16;
}

/* How many bytes of K one instruction takes, or 0 if tensor cores cannot be used. */
static int step_bytes(const Schedule *schedule, const Inst *dot) {
    Dtype dtype = operand(dot, DOT_A)->type.dtype;
    bool is_native_fp8 = is_fp8(dtype) && dtype != F8E4B15 && operand(dot, DOT_B)->type.dtype != F8E4B15;
    bool is_taken = dtype == F16 || dtype == BF16 || dtype == I8 ||
                    (is_native_fp8 && fills_warpgroup(schedule, result(dot)->type)) ||
                    (dtype == F32 && dot->attributes.precision == PRECISION_TF32);
    if (is_taken && has_feature(schedule->target, FEATURE_MMA))
        return 32;
    return dtype == F16 && has_feature(schedule->target, FEATURE_MMA_K8) ? 16 : 0;
}

DotPlan plan_dot(const Schedule *schedule, const Inst *dot) {
    Type a = operand(dot, DOT_A)->type;
    Type b = operand(dot, DOT_B)->type;
    Type c = result(dot)->type;
    int last = c.rank - 1;
    int step = step_bytes(schedule, dot) / element_bytes(a);
    DotPlan plan = {.outer = {axis_bits(a, last - 1), axis_bits(b, last)},
                    .inner = {axis_bits(a, last), axis_bits(b, last - 1)},
                    .rows = axis_bits(c, last - 1),
                    .columns = axis_bits(c, last)};
    plan.batch[DOT_A] = index_bits(a) & ~(plan.outer[DOT_A] | plan.inner[DOT_A]);
    plan.batch[DOT_B] = index_bits(b) & ~(plan.outer[DOT_B] | plan.inner[DOT_B]);
    plan.batch[DOT_ACCUMULATOR] = index_bits(c) & ~(plan.rows | plan.columns);
    if (step && a.shape[last] >= step) {
        plan.engine = fills_warpgroup(schedule, c) ? ENGINE_WARPGROUP : ENGINE_WARP;
        plan.word_bits = trailing_zeros(4 / (uint64_t)element_bytes(a));
        plan.step_bits = trailing_zeros((uint64_t)step);
    } else if (a.dtype == F16 && has_feature(schedule->target, FEATURE_MMA_QUADS) && !step &&
               smaller(a.shape[last], smaller(c.shape[last], c.shape[last - 1])) >= 8) {
        plan.engine = ENGINE_QUADS;
    }
    return plan;
}

bool is_warpgroup_dot(const Schedule *schedule, const Inst *inst) {
    return inst && inst->op == OP_DOT && plan_dot(schedule, inst).engine == ENGINE_WARPGROUP;
}

static bool contains_warpgroup_dot(const Schedule *schedule, const Block *block) {
    FOR_EACH_INST (inst, block) {
        if (is_warpgroup_dot(schedule, inst))
            return true;
        for (int i = 0; i < inst->block_count; i++)
            if (contains_warpgroup_dot(schedule, inst->blocks[i]))
                return true;
    }
    return false;
}

bool has_warpgroup_dot(const Schedule *schedule) {
    return contains_warpgroup_dot(schedule, schedule->function->body);
}

bool accumulates_in_place(const Schedule *schedule, const Inst *dot) {
    const Value *sum = operand(dot, DOT_ACCUMULATOR);
    if (schedule->uses[sum->id] != 1 || defining_block(sum) != dot->parent)
        return false;
    return !sum->inst || is_warpgroup_dot(schedule, sum->inst);
}

/* A carried tile that has just been scaled or shifted into the sum, and is dead; else NULL. Reusing its
 * registers spares the assembler a copy at the end of each iteration, which it does not find by itself. */
static const Value *spent_tile(const Schedule *schedule, const Inst *dot) {
    const Inst *update = operand(dot, DOT_ACCUMULATOR)->inst;
    bool is_arithmetic =
        update && (update->op == OP_MUL || update->op == OP_ADD) && result(update)->type.dtype == F32;
    for (int i = 0; is_arithmetic && update->parent == dot->parent && i < 2; i++)
        if (operand(update, i)->block == dot->parent && schedule->uses[operand(update, i)->id] == 1)
            return operand(update, i);
    return NULL;
}

const Value *home_of_sum(const Schedule *schedule, const Inst *dot) {
    return accumulates_in_place(schedule, dot) ? operand(dot, DOT_ACCUMULATOR) : spent_tile(schedule, dot);
}

/* Gives each thread bit from `first` on to whichever side of a thread's or warp's share is longer, since a
 * square share reads the least for its arithmetic. `rows` and `columns` are the bits that may be given. */
static void share_out(Layout *layout, int first, int last, uint32_t rows, uint32_t columns, int row_bias) {
    for (int i = first; i < last; i++) {
        bool by_row = rows && (!columns || count_bits(rows) + row_bias >= count_bits(columns));
        uint32_t *side = by_row ? &rows : &columns;
        layout->threads[i] = lowest_bit(*side);
        *side ^= layout->threads[i];
    }
}

static Layout fragment_layout(const DotPlan *plan) {
    if (plan->engine == ENGINE_THREAD)
        return (Layout){0};
    if (plan->engine == ENGINE_QUADS)
        return (Layout){{nth_bit(plan->rows, 0), nth_bit(plan->columns, 1), nth_bit(plan->rows, 3),
                         nth_bit(plan->columns, 3), nth_bit(plan->rows, 2)},
                        deposit_bits(5, plan->columns) | nth_bit(plan->rows, 1)};
    Layout layout = {{nth_bit(plan->columns, 1), nth_bit(plan->columns, 2), nth_bit(plan->rows, 0),
                      nth_bit(plan->rows, 1), nth_bit(plan->rows, 2)},
                     nth_bit(plan->columns, 0) | nth_bit(plan->rows, 3)};
    if (plan->engine == ENGINE_WARPGROUP) {
        layout.threads[LANE_BITS] = nth_bit(plan->rows, 4);
        layout.threads[LANE_BITS + 1] = nth_bit(plan->rows, 5);
        layout.registers |= nth_bit(plan->columns, 3);
    }
    return layout;
}

/* The wider an instruction, the less it reads for its arithmetic, so columns are shared out last. */
static Layout warpgroup_layout(const DotPlan *plan, int thread_bits) {
    Layout layout = fragment_layout(plan);
    for (int i = WARPGROUP_BITS; i < thread_bits; i++) {
        uint32_t free = ~(layout.registers | held_by(&layout, 0, i));
        uint32_t whole = (plan->batch[DOT_ACCUMULATOR] | plan->rows) & free;
        layout.threads[i] = whole ? lowest_bit(whole) : highest_bit(plan->columns & free);
    }
    return completed(layout, plan->batch[DOT_ACCUMULATOR] | plan->rows | plan->columns);
}

Layout accumulator_layout(const Schedule *schedule, const Inst *dot, bool by_rows) {
    DotPlan plan = plan_dot(schedule, dot);
    if (plan.engine == ENGINE_WARPGROUP)
        return warpgroup_layout(&plan, schedule->thread_bits);
    Type type = result(dot)->type;
    Layout layout = fragment_layout(&plan);
    int first = LANE_BITS;
    int row_bias = by_rows ? MAX_TILE_BITS : 1;
    if (plan.engine == ENGINE_THREAD) {
        /* Eight lanes take four columns each, which reads one row of the banks. */
        int kept = larger(smaller(count_bits(index_bits(type)) - schedule->thread_bits, 2), 0);
        layout.registers = deposit_bits((uint32_t)low_bits(kept), plan.columns);
        first = smaller(count_bits(plan.columns ^ layout.registers), 3);
        share_out(&layout, 0, first, 0, plan.columns ^ layout.registers, 0);
        row_bias = -count_bits(layout.registers);
    }
    uint32_t free = ~(layout.registers | lane_bits(&layout));
    int batched = smaller(count_bits(plan.batch[DOT_ACCUMULATOR]), schedule->thread_bits - LANE_BITS);
    int last = schedule->thread_bits - batched;
    share_out(&layout, first, last, plan.rows & free, plan.columns & free, row_bias);
    share_out(&layout, last, schedule->thread_bits, plan.batch[DOT_ACCUMULATOR], 0, 0);
    return completed(layout, index_bits(type));
}

bool suits_accumulator(const Schedule *schedule, const Inst *dot, const Layout *layout) {
    DotPlan plan = plan_dot(schedule, dot);
    if (plan.engine == ENGINE_THREAD)
        return true;
    Layout fragment = fragment_layout(&plan);
    int fixed_bits = plan.engine == ENGINE_WARPGROUP ? WARPGROUP_BITS : LANE_BITS;
    for (int i = 0; i < fixed_bits; i++)
        if (layout->threads[i] != fragment.threads[i])
            return false;
    return !(fragment.registers & ~layout->registers);
}

/* The bits of the sum's index that an operand's index has too. */
static uint32_t bits_in_common(const DotPlan *plan, int side) {
    return plan->batch[DOT_ACCUMULATOR] | (side == DOT_A ? plan->rows : plan->columns);
}

Layout dot_operand_layout(const DotPlan *plan, int side, const Layout *accumulator) {
    uint32_t outer = plan->outer[side];
    uint32_t inner = plan->inner[side];
    Layout layout = with_bits_moved(*accumulator, bits_in_common(plan, side), plan->batch[side] | outer);
    if (takes_fragments(plan)) {
        for (int i = 0; i < 2; i++)
            layout.threads[i] = nth_bit(inner, plan->word_bits + i);
        for (int i = 2; i < LANE_BITS; i++)
            layout.threads[i] = nth_bit(outer, i - 2);
    }
    return completed(layout, plan->batch[side] | outer | inner);
}

uint32_t operand_index(const DotPlan *plan, int side, uint32_t index, uint32_t position) {
    uint32_t common = extract_bits(index, bits_in_common(plan, side));
    return deposit_bits(common, plan->batch[side] | plan->outer[side]) |
           deposit_bits(position, plan->inner[side]);
}

/* Only 16-bit operands can be transposed on the way in. */
bool suits_warpgroups(const DotPlan *plan, int side, Type type, const Swizzle *swizzle) {
    return has_rows_along(type, swizzle, plan->inner[side]) ||
           (element_bytes(type) == 2 && has_rows_along(type, swizzle, plan->outer[side]));
}
