/* Dots on Volta, whose mma is four products of 8 by 8 by 4, each among eight lanes. It has no ldmatrix, but
 * takes either operand along either axis, so each is read in the order that it lies in. */
#include "gpu/ptx/emitter.h"

/* Two instructions' worth of K make a 16-byte read. */
enum { READ_BITS = 3 };

typedef struct {
    SharedTile tile;
    bool is_along_k;
    uint32_t vector; /* A lane's four elements for one instruction. */
    Layout layout;
} Factor;

static Factor plan_factor(const Emitter *emitter, const Inst *dot, const DotPlan *plan, int side) {
    Factor factor = {.tile = shared_tile_of(emitter, operand(dot, side))};
    uint32_t inner = plan->inner[side];
    uint32_t outer = plan->outer[side];
    factor.is_along_k = !(bit_at_place(&factor.tile.swizzle, 0) & outer);
    factor.vector = deposit_bits(3, factor.is_along_k ? inner : outer);
    factor.layout = dot_operand_layout(plan, side, layout_of(emitter->schedule, result(dot)));
    for (int i = 0; i < 2; i++)
        factor.layout.threads[i] = nth_bit(factor.is_along_k ? outer : inner, i);
    factor.layout.threads[4] = nth_bit(outer, 2);
    factor.layout =
        completed(factor.layout, index_bits(factor.tile.type) ^ deposit_bits(UINT32_MAX << READ_BITS, inner));
    return factor;
}

static void multiply_quads(Emitter *emitter, const DotPlan *plan, const Factor *factors,
                           const Fragment *parts, Fragment *sum, uint32_t index, uint32_t position) {
    Words words[2];
    Scalar *before[8], *after[8];
    for (int side = 0; side < 2; side++)
        words[side] = pack_vector(emitter, &parts[side], operand_index(plan, side, index, position),
                                  factors[side].vector);
    for (uint32_t i = 0; i < 8; i++) {
        Scalar **place =
            item_at(sum, index | deposit_bits(i & 5, plan->columns) | deposit_bits(i & 2, plan->rows));
        before[i] = *place;
        after[i] = new_register(emitter->code, B32);
        *place = after[i];
    }
    produce(emitter->code, "mma.sync.aligned.m8n8k4.$s.$s.f32.f16.f16.f32 $O, $V, $V, $V",
            factors[0].is_along_k ? "row" : "col", factors[1].is_along_k ? "col" : "row", 8, after, 2,
            words[0].items, 2, words[1].items, 8, before);
}

void emit_quad_dot(Emitter *emitter, const Inst *dot, const DotPlan *plan) {
    use_feature(emitter->code, FEATURE_MMA_QUADS);
    Fragment *sum = fragment_of(emitter, result(dot));
    Fragment parts[2];
    Factor factors[] = {plan_factor(emitter, dot, plan, 0), plan_factor(emitter, dot, plan, 1)};
    uint32_t blocks = sum->layout.registers & ~(deposit_bits(5, plan->columns) | nth_bit(plan->rows, 1));
    for (uint32_t position = 0; position < 1u << count_bits(plan->inner[0]); position += 4) {
        for (int side = 0; side < 2 && !(position & low_bits(READ_BITS)); side++)
            parts[side] = read_shared(emitter, &factors[side].tile, factors[side].layout,
                                      deposit_bits(position, plan->inner[side]), NULL);
        FOR_EACH_SUBSET (index, blocks)
            multiply_quads(emitter, plan, factors, parts, sum, index, position);
    }
}
