/* Dots, a step of K at a time: by mma.sync, or else by multiply-adds on a thread's own rows and columns. */
#include "gpu/ptx/emitter.h"

/* Multiply-adds in one turn of a loop over K. Each turn first waits for its operands, but longer ones slow
 * the assembler. That pays where the dot is all that a loop does. */
enum { UNROLLED_PRODUCTS = 256, UNROLLED_IN_MATMUL = 1024 };

typedef struct {
    Emitter *emitter;
    const Inst *dot;
    DotPlan plan;
    Fragment *sum;
} Product;

/* What a thread needs of an operand for 2^`step_bits` positions of K. */
static Layout step_layout(const Product *product, int side, int step_bits) {
    const DotPlan *plan = &product->plan;
    return without_bits(dot_operand_layout(plan, side, &product->sum->layout),
                        deposit_bits(UINT32_MAX << step_bits, plan->inner[side]));
}

static Fragment operand_step(const Product *product, int side, uint32_t position) {
    const Value *value = operand(product->dot, side);
    const DotPlan *plan = &product->plan;
    if (!is_shared(product->emitter->schedule, value))
        return *fragment_of(product->emitter, value);
    uint32_t inner = plan->inner[side];
    uint32_t lower_rows = side ? 0 : nth_bit(plan->outer[0], 3);
    uint32_t word = plan->word_bits ? lowest_bit(inner) : UINT32_MAX << MAX_TILE_BITS;
    uint32_t order[] = {word, lower_rows ? lower_rows : word, nth_bit(inner, plan->word_bits + 2), 0};
    SharedTile tile = shared_tile_of(product->emitter, value);
    return read_shared(product->emitter, &tile, step_layout(product, side, plan->step_bits),
                       deposit_bits(position, inner), order);
}

static const char *mma_types(Dtype dtype) {
    switch (dtype) {
    case F16: return "f32.f16.f16.f32";
    case BF16: return "f32.bf16.bf16.f32";
    case F32: return "f32.tf32.tf32.f32";
    default: return "s32.s8.s8.s32";
    }
}

/* One instruction: the 16 by 8 block of the sum at `index`. */
static void multiply_block(const Product *product, const Fragment *operands, uint32_t index,
                           uint32_t position) {
    const DotPlan *plan = &product->plan;
    Code *code = product->emitter->code;
    uint32_t lower_rows = nth_bit(plan->rows, 3);
    Words a = operand_words(product->emitter, plan, 0, &operands[0], index, position);
    Words b = operand_words(product->emitter, plan, 1, &operands[1], index, position);
    Scalar **places[4], *before[4], *after[4];
    for (int i = 0; i < 4; i++) {
        places[i] =
            item_at(product->sum, index | (i & 1 ? lowest_bit(plan->columns) : 0) | (i & 2 ? lower_rows : 0));
        before[i] = *places[i];
        after[i] = new_register(code, B32);
    }
    produce(code, "mma.sync.aligned.m16n8k$d.row.col.$s $O, $V, $V, $V", 1 << plan->step_bits,
            mma_types(operands->type.dtype), 4, after, a.count, a.items, b.count, b.items, 4, before);
    for (int i = 3; i >= 0; i--)
        *places[i] = after[i];
}

static void multiply_in_warps(const Product *product) {
    const DotPlan *plan = &product->plan;
    use_feature(product->emitter->code, FEATURE_MMA_K8);
    uint32_t blocks = product->sum->layout.registers & ~(lowest_bit(plan->columns) | nth_bit(plan->rows, 3));
    for (uint32_t position = 0; position < 1u << count_bits(plan->inner[0]);
         position += 1u << plan->step_bits) {
        Fragment operands[] = {operand_step(product, 0, position), operand_step(product, 1, position)};
        FOR_EACH_SUBSET (index, blocks)
            multiply_block(product, operands, index, position);
    }
}

static Scalar *multiply_add(Code *code, Dtype dtype, Scalar *a, Scalar *b, Scalar *c) {
    if (is_float(dtype))
        return calculate(code, OP_FMA, 0, dtype, (Scalar *[]){a, b, c});
    return compute(code, c->class, "mad.lo.$s $r, $i, $i, $i", computing_type(dtype), a, b, c);
}

static Fragment widened_step(const Product *product, int side, int step_bits, Scalar *step) {
    Code *code = product->emitter->code;
    SharedTile tile = shared_tile_of(product->emitter, operand(product->dot, side));
    uint32_t columns[MAX_TILE_BITS];
    int count = 0;
    FOR_EACH_BIT (bit, deposit_bits(UINT32_MAX << step_bits, product->plan.inner[side])) {
        columns[count] = swizzled(&tile.swizzle, bit) * (uint32_t)element_bytes(tile.type);
        tile.skew_bits |= columns[count++];
    }
    tile.skew = through_matrix(code, step, columns, count);
    Fragment part = read_shared(product->emitter, &tile, step_layout(product, side, step_bits), 0, NULL);
    for (int i = 0; i < register_count(&part.layout); i++)
        part.items[i] = cast_scalar(code, part.items[i], tile.type.dtype, product->sum->type.dtype, 0);
    return part;
}

static void multiply_step(const Product *product, int step_bits, Scalar *step) {
    Fragment a = widened_step(product, 0, step_bits, step);
    Fragment b = widened_step(product, 1, step_bits, step);
    Fragment *sum = product->sum;
    for (uint32_t position = 0; position < 1u << step_bits; position++)
        FOR_EACH_SUBSET (index, sum->layout.registers)
            *item_at(sum, index) = multiply_add(
                product->emitter->code, sum->type.dtype,
                *item_at(&a, operand_index(&product->plan, 0, index, position)),
                *item_at(&b, operand_index(&product->plan, 1, index, position)), *item_at(sum, index));
}

static int count_unrolled(const Inst *dot) {
    int dots = 0;
    FOR_EACH_INST (inst, dot->parent)
        dots += inst->op == OP_DOT;
    return dots == 1 && dot->parent->owner ? UNROLLED_IN_MATMUL : UNROLLED_PRODUCTS;
}

static void multiply_in_threads(const Product *product) {
    Code *code = product->emitter->code;
    Fragment *sum = product->sum;
    int count = register_count(&sum->layout);
    int depth_bits = count_bits(product->plan.inner[0]);
    int again = new_label(code);
    int step_bits = smaller(
        smaller(trailing_zeros((uint64_t)larger(count_unrolled(product->dot) / count, 4)), 4), depth_bits);
    Scalar **variables = NEW_ARRAY(code->compiler, Scalar *, count);
    Scalar *step = literal(code, B32, 0);
    if (step_bits == depth_bits) {
        multiply_step(product, step_bits, step);
        return;
    }
    for (int i = 0; i < count; i++) {
        variables[i] = new_variable(code, sum->items[i]);
        sum->items[i] = variables[i];
    }
    step = new_variable(code, step);
    open_region(code);
    place_label(code, again);
    perform(code, ".pragma \"nounroll\"");
    multiply_step(product, step_bits, step);
    Scalar *next = plus_number(code, step, 1);
    assign_variables(code, count, variables, sum->items);
    assign_variables(code, 1, &step, &next);
    perform(code, "$gbra.uni $l",
            compute(code, PRED, "setp.lt.u32 $r, $x, $d", next, 1 << (depth_bits - step_bits)), again);
    close_region(code);
    sum->items = variables;
}

void emit_dot(Emitter *emitter, const Inst *dot) {
    Product product = {.emitter = emitter,
                       .dot = dot,
                       .plan = plan_dot(emitter->schedule, dot),
                       .sum = define_value(emitter, result(dot))};
    if (product.plan.engine == ENGINE_WARPGROUP) {
        emit_warpgroup_dot(emitter, dot, &product.plan);
        return;
    }
    for (int i = 0; i < register_count(&product.sum->layout); i++)
        product.sum->items[i] = fragment_of(emitter, operand(dot, DOT_ACCUMULATOR))->items[i];
    if (product.plan.engine == ENGINE_WARP)
        multiply_in_warps(&product);
    else if (product.plan.engine == ENGINE_QUADS)
        emit_quad_dot(emitter, dot, &product.plan);
    else
        multiply_in_threads(&product);
}
