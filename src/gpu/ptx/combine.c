/* Reductions and scans. Both take the axis one index bit at a time: bring the two halves that differ by the
 * bit into one thread, and combine them. Only the bringing depends on where the bit is held. */
#include "gpu/ptx/emitter.h"

typedef struct {
    Emitter *emitter;
    const Inst *inst;
    int count; /* Of operands. Every `Fragment *` below points to this many, in one layout. */
} Combiner;

/* Lanes disagree here, so an `if` runs both arms and selects. */
static void evaluate(Emitter *emitter, const Block *block) {
    for (const Inst *inst = block->first; inst != block->last; inst = inst->next) {
        if (inst->op != OP_IF) {
            emit_inst(emitter, inst);
            continue;
        }
        evaluate(emitter, inst->blocks[IF_THEN]);
        evaluate(emitter, inst->blocks[IF_ELSE]);
        for (int i = 0; i < inst->results.count; i++) {
            Channel channel = channel_of(inst, i);
            define_value(emitter, channel.outputs[CHANNEL_RESULT])->items[0] = either_of(
                emitter->code, scalar_of(emitter, operand(inst, CONDITION)),
                scalar_of(emitter, *channel.inputs[IF_THEN]), scalar_of(emitter, *channel.inputs[IF_ELSE]));
        }
    }
}

/* Leaves the results for `combined` to read. */
static void combine(const Combiner *combiner, const Fragment *earlier, uint32_t from, const Fragment *later,
                    uint32_t to) {
    const Block *block = combiner->inst->blocks[BODY];
    for (int i = 0; i < combiner->count; i++) {
        define_value(combiner->emitter, block->parameters.items[i])->items[0] = *item_at(&earlier[i], from);
        define_value(combiner->emitter, block->parameters.items[combiner->count + i])->items[0] =
            *item_at(&later[i], to);
    }
    evaluate(combiner->emitter, block);
}

static Scalar *combined(const Combiner *combiner, int index) {
    return scalar_of(combiner->emitter, operand(combiner->inst->blocks[BODY]->last, index));
}

static Fragment *new_fragments(const Combiner *combiner, Layout layout) {
    Fragment *fragments = NEW_ARRAY(combiner->emitter->code->compiler, Fragment, combiner->count);
    for (int i = 0; i < combiner->count; i++)
        fragments[i] = new_fragment(combiner->emitter, operand(combiner->inst, i)->type, layout);
    return fragments;
}

static Fragment *copy_operands(const Combiner *combiner) {
    Fragment *copies =
        new_fragments(combiner, fragment_of(combiner->emitter, operand(combiner->inst, SOURCE))->layout);
    for (int i = 0; i < combiner->count; i++)
        for (int j = 0; j < register_count(&copies->layout); j++)
            copies[i].items[j] = fragment_of(combiner->emitter, operand(combiner->inst, i))->items[j];
    return copies;
}

static bool commutes(const Inst *inst) {
    for (int i = 0; i < inst->results.count; i++) {
        const Inst *only = sole_inst_for(inst->blocks[BODY], i);
        if (!only || !has_flag(only, COMMUTES))
            return false;
    }
    return true;
}

/* Gives every thread the elements that differ by a bit that lanes or warps hold. If the order does not
 * matter, a lane may take its own for the first. */
static const Fragment *bring(const Combiner *combiner, const Fragment *parts, uint32_t bit, bool in_order) {
    Emitter *emitter = combiner->emitter;
    if (!(bit & ~parts->layout.registers))
        return parts;
    Layout layout = with_registers(parts->layout, bit);
    uint32_t lane = threads_holding(&parts->layout, bit);
    if (lane >> LANE_BITS)
        return exchange_fragments(emitter, combiner->inst, parts, layout);
    Fragment *brought = new_fragments(combiner, layout);
    for (int i = 0; i < combiner->count; i++) {
        Scalar *is_second = thread_has(emitter, in_order ? lane : 0);
        FOR_EACH_SUBSET (index, parts->layout.registers) {
            Scalar *own = *item_at(&parts[i], index);
            Scalar *other =
                shuffle_scalar(emitter->code, parts[i].type, own, "bfly", literal(emitter->code, B32, lane));
            *item_at(&brought[i], index) = either_of(emitter->code, is_second, other, own);
            *item_at(&brought[i], index | bit) = either_of(emitter->code, is_second, own, other);
        }
    }
    return brought;
}

static bool is_reversed(const Combiner *combiner) {
    return combiner->inst->attributes.flags & FLAG_REVERSE;
}

static const Fragment *fold_bit(const Combiner *combiner, const Fragment *parts, uint32_t bit) {
    Fragment *folded = new_fragments(combiner, without_bits(parts->layout, bit));
    uint32_t first = is_reversed(combiner) ? bit : 0;
    FOR_EACH_SUBSET (index, folded->layout.registers) {
        combine(combiner, parts, index | first, parts, (index | first) ^ bit);
        for (int i = 0; i < combiner->count; i++)
            *item_at(&folded[i], index) = combined(combiner, i);
    }
    return folded;
}

/* Folds a bit that lanes hold. Each of two lanes sends half of its elements, and combines the other half. */
static const Fragment *fold_and_scatter(const Combiner *combiner, const Fragment *parts, uint32_t bit) {
    Code *code = combiner->emitter->code;
    uint32_t lane = threads_holding(&parts->layout, bit);
    uint32_t half = highest_bit(parts->layout.registers);
    Scalar *is_second = thread_has(combiner->emitter, lane);
    Fragment *pairs = new_fragments(combiner, with_registers(scattered_layout(parts->layout, bit), bit));
    for (int i = 0; i < combiner->count; i++) {
        FOR_EACH_SUBSET (index, parts->layout.registers ^ half) {
            Scalar *low = *item_at(&parts[i], index);
            Scalar *high = *item_at(&parts[i], index | half);
            Scalar *sent = either_of(code, is_second, low, high);
            Scalar *other = shuffle_scalar(code, parts[i].type, sent, "bfly", literal(code, B32, lane));
            if (commutes(combiner->inst)) {
                *item_at(&pairs[i], index) = either_of(code, is_second, high, low);
                *item_at(&pairs[i], index | bit) = other;
            } else {
                *item_at(&pairs[i], index) = either_of(code, is_second, other, low);
                *item_at(&pairs[i], index | bit) = either_of(code, is_second, high, other);
            }
        }
    }
    return fold_bit(combiner, pairs, bit);
}

/* Folds those of `bits` that registers hold, and then those that lanes do. The first lane always combines in
 * order, so the others need to only if they keep what they get. */
static const Fragment *fold_within_warp(const Combiner *combiner, const Fragment *parts, uint32_t bits,
                                        uint32_t scattering, bool is_final) {
    Layout layout = parts->layout;
    FOR_EACH_BIT (bit, bits & layout.registers)
        parts = fold_bit(combiner, parts, bit);
    FOR_EACH_BIT (bit, scattering)
        parts = fold_and_scatter(combiner, parts, bit);
    FOR_EACH_BIT (bit, bits & lane_bits(&layout) & ~scattering)
        parts = fold_bit(combiner, bring(combiner, parts, bit, is_final && !commutes(combiner->inst)), bit);
    return parts;
}

void emit_reduce(Emitter *emitter, const Inst *inst) {
    Combiner combiner = {.emitter = emitter, .inst = inst, .count = inst->operands.count};
    ReductionPlan plan = plan_reduction(emitter->schedule, inst);
    const Fragment *parts = copy_operands(&combiner);
    uint32_t axis = axis_bits(parts->type, inst->attributes.axis);
    Layout reduced = without_bits(parts->layout, axis);
    bool crosses_warps = axis & warp_bits(&plan.written);
    parts = fold_within_warp(&combiner, parts, axis, plan.scattering, !crosses_warps && !plan.scattering);
    if (crosses_warps) {
        const Fragment *brought = exchange_fragments(emitter, inst, parts, plan.read);
        parts = fold_within_warp(&combiner, brought, axis, 0, !plan.scattering);
    }
    for (int i = 0; i < combiner.count; i++) {
        Fragment outcome = plan.scattering ? shuffle_fragment(emitter, &parts[i], reduced) : parts[i];
        define_value(emitter, inst->results.items[i])->items = outcome.items;
    }
}

/* Whether anything that differs only by `bits` comes before this thread's element at `index`. */
static Scalar *has_earlier(const Combiner *combiner, const Layout *layout, uint32_t index, uint32_t bits) {
    Code *code = combiner->emitter->code;
    uint32_t flip = is_reversed(combiner) ? UINT32_MAX : 0;
    uint32_t threads = threads_holding(layout, bits);
    if ((index ^ flip) & bits & layout->registers)
        return literal(code, PRED, 1);
    return is_nonzero(
        code,
        with_mask(code, OP_XOR, with_mask(code, OP_AND, combiner->emitter->thread, threads), flip & threads));
}

/* Scans each thread's runs of neighbours in place, and returns their totals. */
static const Fragment *scan_runs(const Combiner *combiner, Fragment *tiles, uint32_t run) {
    Fragment *totals = new_fragments(combiner, without_bits(tiles->layout, run));
    uint32_t flip = is_reversed(combiner) ? run : 0;
    FOR_EACH_SUBSET (start, totals->layout.registers) {
        uint32_t previous = start | flip;
        FOR_EACH_SUBSET (step, run) {
            uint32_t index = start | (step ^ flip);
            if (step)
                combine(combiner, tiles, previous, tiles, index);
            for (int i = 0; step && i < combiner->count; i++)
                *item_at(&tiles[i], index) = combined(combiner, i);
            previous = index;
        }
        for (int i = 0; i < combiner->count; i++)
            *item_at(&totals[i], start) = *item_at(&tiles[i], previous);
    }
    return totals;
}

/* `carries` sum what comes before each run among the bits `done`; no identity is known, so where nothing
 * does they hold anything. Adds the half that comes first along `bit`. */
static void extend_carries(const Combiner *combiner, Fragment *carries, const Fragment *totals, uint32_t done,
                           uint32_t bit) {
    Code *code = combiner->emitter->code;
    FOR_EACH_SUBSET (index, carries->layout.registers) {
        uint32_t first = is_reversed(combiner) ? index | bit : index & ~bit;
        Scalar *is_second = has_earlier(combiner, &carries->layout, index, bit);
        Scalar *has_carry = has_earlier(combiner, &carries->layout, index, done);
        if (done)
            combine(combiner, totals, first, carries, index);
        for (int i = 0; i < combiner->count; i++) {
            Scalar *half = *item_at(&totals[i], first);
            Scalar **carry = item_at(&carries[i], index);
            *carry = done ? either_of(code, is_second,
                                      either_of(code, has_carry, combined(combiner, i), half), *carry)
                          : half;
        }
    }
}

void emit_scan(Emitter *emitter, const Inst *inst) {
    Combiner combiner = {.emitter = emitter, .inst = inst, .count = inst->operands.count};
    Fragment *tiles = copy_operands(&combiner);
    uint32_t axis = axis_bits(tiles->type, inst->attributes.axis);
    uint32_t run = run_bits(inst, &tiles->layout);
    uint32_t across = axis ^ run;
    const Fragment *totals = scan_runs(&combiner, tiles, run);
    Fragment *carries = new_fragments(&combiner, totals->layout);
    FOR_EACH_BIT (bit, across) {
        totals = bring(&combiner, totals, bit, true);
        extend_carries(&combiner, carries, totals, across & (bit - 1), bit);
        totals = fold_bit(&combiner, totals, bit);
    }
    FOR_EACH_SUBSET (index, across ? tiles->layout.registers : 0) {
        Scalar *has_carry = has_earlier(&combiner, &tiles->layout, index, across);
        if (is_literal(has_carry, 0))
            continue;
        combine(&combiner, carries, index, tiles, index);
        for (int i = 0; i < combiner.count; i++)
            *item_at(&tiles[i], index) =
                either_of(emitter->code, has_carry, combined(&combiner, i), *item_at(&tiles[i], index));
    }
    for (int i = 0; i < combiner.count; i++)
        *fragment_of(emitter, inst->results.items[i]) = tiles[i];
}
