/* Dots by wgmma, with which four warps multiply 64 rows by up to 256 columns straight from shared memory. */
#include "gpu/ptx/emitter.h"

enum { MAX_COLUMN_BITS = 8, DESCRIPTOR_UNIT = 16 };

/* A shared operand, as its descriptors tell it to the hardware. */
typedef struct {
    SharedTile tile;
    bool is_transposed; /* Its rows run across K. */
    Scalar *start;      /* The descriptor of this warpgroup's first element. */
} Matrix;

/* In descriptor units, and before swizzling, which the hardware applies to the finished address. */
static uint32_t plain_offset(const SharedTile *tile, uint32_t index) {
    uint32_t offset = 0;
    FOR_EACH_BIT (bit, index)
        offset += highest_bit(swizzled(&tile->swizzle, bit));
    return offset * (uint32_t)element_bytes(tile->type) / DESCRIPTOR_UNIT;
}

static Scalar *group_offset(const Emitter *emitter, const SharedTile *tile, const Layout *layout) {
    Code *code = emitter->code;
    uint32_t columns[MAX_THREAD_BITS - LANE_BITS] = {0};
    for (int i = WARPGROUP_BITS; i < MAX_THREAD_BITS; i++)
        columns[i - LANE_BITS] = plain_offset(tile, layout->threads[i]);
    return through_matrix(code, emitter->warp, columns, COUNT_OF(columns));
}

/* A warp's index comes from a shuffle, so the assembler does not know how small it is. */
static Scalar *opaque_zero(const Emitter *emitter) {
    return shifted(emitter->code, emitter->warp, -(MAX_THREAD_BITS - LANE_BITS));
}

static Matrix describe(const Emitter *emitter, const Inst *dot, const DotPlan *plan, int side) {
    Code *code = emitter->code;
    Matrix matrix = {.tile = shared_tile_of(emitter, operand(dot, side))};
    const SharedTile *tile = &matrix.tile;
    matrix.is_transposed = !has_rows_along(tile->type, &tile->swizzle, plan->inner[side]);
    uint32_t along = matrix.is_transposed ? plan->outer[side] : plan->inner[side];
    uint32_t across = index_bits(tile->type) ^ along;
    uint32_t row = plain_offset(tile, lowest_bit(across));
    uint32_t next_row_piece =
        nth_bit(along, trailing_zeros(row * DESCRIPTOR_UNIT / (uint32_t)element_bytes(tile->type)));
    uint32_t leading = matrix.is_transposed && next_row_piece ? plain_offset(tile, next_row_piece) : 1;
    uint32_t form = 8 * row | (uint32_t)(4 - trailing_zeros(row)) << 30;
    Scalar *base = without_constant(code, tile->address);
    uint64_t displacement = constant_term(tile->address) / DESCRIPTOR_UNIT;
    Layout layout = dot_operand_layout(plan, side, layout_of(emitter->schedule, result(dot)));
    Scalar *start =
        plus(code, compute(code, B32, "bfe.u32 $r, $x, 4, 14", base), group_offset(emitter, tile, &layout));
    /* A register of its own would not do, since the assembler merges those that it knows to be equal. */
    if (side == 0 && works_around(code->target, BUG_STALE_DESCRIPTOR))
        start = plus(code, start, opaque_zero(emitter));
    start = compute(code, B64, "mov.b64 $r, {$x, $x}", start, literal(code, B32, form));
    matrix.start = plus_number(code, start, (int64_t)(displacement + (leading << 16)));
    return matrix;
}

/* One wide addition costs the assembler less than a narrow one and a copy of the upper word. */
static Scalar *descriptor_at(Code *code, const Matrix *matrix, uint32_t index) {
    return plus_number(code, matrix->start, plain_offset(&matrix->tile, index));
}

static const char *operand_type(Dtype dtype) {
    switch (dtype) {
    case F16: return "f16";
    case BF16: return "bf16";
    case F32: return "tf32";
    case F8E4M3: return "e4m3";
    case F8E5M2: return "e5m2";
    default: return "s8";
    }
}

/* One instruction: which block of the sum, and which step of K. */
typedef struct {
    uint32_t index, position;
    Words left; /* Four words, or one descriptor. */
    Scalar *right;
} Step;

/* Registers must be written before the fence, and not touched again until the dot has been waited for. */
static void prepare_sum(Emitter *emitter, const Inst *dot, bool is_fresh) {
    Fragment *sum = define_value(emitter, result(dot));
    const Fragment *given = fragment_of(emitter, operand(dot, DOT_ACCUMULATOR));
    const Value *home = home_of_sum(emitter->schedule, dot);
    for (int i = 0; i < register_count(&sum->layout); i++) {
        sum->items[i] = home ? fragment_of(emitter, home)->items[i] : new_register(emitter->code, B32);
        if (!is_fresh && sum->items[i] != given->items[i])
            perform(emitter->code, "mov.b32 $x, $i", sum->items[i], given->items[i]);
    }
}

static void issue(Emitter *emitter, const Inst *dot, const Step *step, uint32_t block, bool adds,
                  const char *tail) {
    const Fragment *sum = fragment_of(emitter, result(dot));
    DotPlan plan = plan_dot(emitter->schedule, dot);
    Scalar *registers[1 << (MAX_COLUMN_BITS - 1)];
    uint32_t pair = lowest_bit(plan.columns);
    uint32_t lower_rows = nth_bit(plan.rows, 3);
    int count = 0;
    FOR_EACH_SUBSET (columns, block & ~(pair | lower_rows))
        for (int i = 0; i < 4; i++)
            registers[count++] =
                *item_at(sum, step->index | columns | (i & 1 ? pair : 0) | (i & 2 ? lower_rows : 0));
    perform(emitter->code, "wgmma.mma_async.sync.aligned.m64n$dk$d.$s.$s.$s $V, $v, $x, $d$s", 2 * count,
            1 << plan.step_bits, computing_type(sum->type.dtype),
            operand_type(operand(dot, DOT_A)->type.dtype), operand_type(operand(dot, DOT_B)->type.dtype),
            count, registers, step->left.count, step->left.items, step->right, adds, tail);
}

/* Floats take a sign for each operand, and 16-bit ones whether each shared operand is transposed. */
static const char *trailing_operands(Compiler *compiler, const Matrix *left, const Matrix *right) {
    if (!is_float(right->tile.type.dtype))
        return "";
    if (element_bytes(right->tile.type) != 2)
        return ", 1, 1";
    if (!left->start)
        return format(compiler, ", 1, 1, %d", right->is_transposed);
    return format(compiler, ", 1, 1, %d, %d", left->is_transposed, right->is_transposed);
}

/* Each of two warpgroups waits for its turn at a named barrier of its own. The second leads, since the first
 * issues the copies: a slot that it has left is then free at once. */
enum { FOLLOWER, LEADER };

static void meet(const Emitter *emitter, int warpgroup, const char *action, int whose_turn) {
    Code *code = emitter->code;
    Scalar *is_leader = is_nonzero(code, shifted(code, emitter->warp, LANE_BITS - WARPGROUP_BITS));
    Scalar *takes_part = with_mask(code, OP_XOR, is_leader, warpgroup == FOLLOWER);
    perform(code, "$gbar.$s $d, $d", takes_part, action, FIRST_TURN_BARRIER + whose_turn,
            2 << WARPGROUP_BITS);
}

void emit_begin_turns(Emitter *emitter) {
    meet(emitter, FOLLOWER, "sync", FOLLOWER);
}

/* The leader waits too, so that it cannot arrive again before the follower has had its last turn. */
void emit_end_turns(Emitter *emitter) {
    meet(emitter, LEADER, "sync", FOLLOWER);
}

static void pass_turn(const Emitter *emitter) {
    meet(emitter, FOLLOWER, "arrive", LEADER);
    meet(emitter, LEADER, "arrive", FOLLOWER);
}

/* The assembler would lift a bare barrier above the arithmetic that it is meant to follow. */
static void take_turn(const Emitter *emitter) {
    Pin pin = open_pin(emitter);
    meet(emitter, FOLLOWER, "sync", FOLLOWER);
    meet(emitter, LEADER, "sync", LEADER);
    close_pin(emitter, pin);
}

void emit_warpgroup_dot(Emitter *emitter, const Inst *dot, const DotPlan *plan) {
    Code *code = emitter->code;
    use_feature(code, FEATURE_WGMMA);
    bool is_left_shared = is_shared(emitter->schedule, operand(dot, DOT_A));
    Matrix left = is_left_shared ? describe(emitter, dot, plan, 0) : (Matrix){0};
    Matrix right = describe(emitter, dot, plan, 1);
    const Layout *layout = layout_of(emitter->schedule, result(dot));
    uint32_t columns = plan->columns & (lowest_bit(warp_bits(layout)) - 1) & low_bits(MAX_COLUMN_BITS);
    uint32_t block = layout->registers & (columns | nth_bit(plan->rows, 3));
    VECTOR(Step) steps = {0};
    for (uint32_t position = 0; position < 1u << count_bits(plan->inner[0]);
         position += 1u << plan->step_bits)
        FOR_EACH_SUBSET (index, layout->registers ^ block) {
            Step step = {.index = index,
                         .position = position,
                         .right = descriptor_at(code, &right, operand_index(plan, 1, index, position))};
            step.left =
                is_left_shared
                    ? (Words){.count = 1,
                              .bytes = 8,
                              .items = {descriptor_at(code, &left, operand_index(plan, 0, index, position))}}
                    : operand_words(emitter, plan, 0, fragment_of(emitter, operand(dot, DOT_A)), index,
                                    position);
            for (int i = 0; i < step.left.count; i++)
                step.left.items[i] = in_register(code, step.left.items[i]);
            PUSH(code->compiler, steps, step);
        }
    bool is_fresh = is_constant_equal(operand(dot, DOT_ACCUMULATOR), 0);
    prepare_sum(emitter, dot, is_fresh);
    const char *tail = trailing_operands(code->compiler, &left, &right);
    if (dot->attributes.flags & FLAG_TAKES_TURN)
        take_turn(emitter);
    perform(code, "wgmma.fence.sync.aligned");
    for (int i = 0; i < steps.count; i++)
        issue(emitter, dot, &steps.items[i], block, !is_fresh || steps.items[i].position, tail);
    perform(code, "wgmma.commit_group.sync.aligned");
    if (dot->attributes.flags & FLAG_PASSES_TURN)
        pass_turn(emitter);
}
