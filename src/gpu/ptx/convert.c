/* From any register layout to any other: by selects and shuffles if a few will do, else through memory. */
#include "gpu/ptx/emitter.h"

static Scalar *shuffle_word(Code *code, Scalar *word, const char *mode, Scalar *lane) {
    if (word->is_constant)
        return word;
    if (word->class == B32)
        return compute(code, B32, "shfl.sync.$s.b32 $r, $x, $i, 31, -1", mode, word, lane);
    Scalar *halves[] = {new_register(code, B32), new_register(code, B32)};
    produce(code, "mov.b64 $o, $x", 2, halves, word);
    for (int i = 0; i < 2; i++)
        halves[i] = shuffle_word(code, halves[i], mode, lane);
    return compute(code, B64, "mov.b64 $r, $v", 2, halves);
}

Scalar *shuffle_scalar(Code *code, Type type, Scalar *scalar, const char *mode, Scalar *lane) {
    Words words = pack_words(code, type, 1, &scalar);
    words.items[0] = shuffle_word(code, words.items[0], mode, lane);
    return unpack_element(code, type, &words, 0);
}

typedef struct {
    const Emitter *emitter;
    const Fragment *source;
    const Layout *layout;
    uint32_t vector; /* Register bits of both sides that share a word. */
    Scalar *lane;    /* That holds the word in hand; NULL if every thread holds its own. */
} Shuffle;

/* The word at `index` and whichever of the bits `undecided` this thread stands for. */
static Scalar *fetch_word(const Shuffle *shuffle, uint32_t index, uint32_t undecided) {
    Code *code = shuffle->emitter->code;
    uint32_t bit = highest_bit(undecided);
    if (!bit) {
        Scalar *word = pack_vector(shuffle->emitter, shuffle->source, index, shuffle->vector).items[0];
        return shuffle->lane ? shuffle_word(code, word, "idx", shuffle->lane) : word;
    }
    Scalar *clear = fetch_word(shuffle, index, undecided ^ bit);
    Scalar *set = fetch_word(shuffle, index | bit, undecided ^ bit);
    return either_of(code, thread_has(shuffle->emitter, threads_holding(shuffle->layout, bit)), set, clear);
}

Fragment shuffle_fragment(const Emitter *emitter, const Fragment *source, Layout layout) {
    const Layout *from = &source->layout;
    Shuffle shuffle = {.emitter = emitter, .source = source, .layout = &layout};
    FOR_EACH_BIT (bit, from->registers & layout.registers)
        shuffle.vector |= element_bytes(source->type) << count_bits(shuffle.vector) < 4 ? bit : 0;
    uint32_t holders[MAX_THREAD_BITS];
    bool leaves_thread = false;
    for (int i = 0; i < MAX_THREAD_BITS; i++) {
        holders[i] = threads_holding(from, layout.threads[i]) & low_bits(LANE_BITS);
        leaves_thread |= from->threads[i] && from->threads[i] != layout.threads[i];
    }
    Fragment fragment = new_fragment(emitter, source->type, layout);
    Scalar *lane = through_matrix(emitter->code, emitter->thread, holders, MAX_THREAD_BITS);
    FOR_EACH_SUBSET (index, layout.registers ^ shuffle.vector) {
        shuffle.lane =
            leaves_thread ? with_mask(emitter->code, OP_OR, lane, threads_holding(from, index)) : NULL;
        Words words = {.count = 1,
                       .bytes = 0,
                       .items = {fetch_word(&shuffle, index, from->registers & ~layout.registers)}};
        unpack_vector(emitter, &fragment, index, shuffle.vector, &words);
    }
    return fragment;
}

/* Whether this thread holds any of the elements whose bits `rounds` are those of `round`. */
static Scalar *takes_turn(const Emitter *emitter, const Layout *layout, uint32_t rounds, uint32_t round) {
    Code *code = emitter->code;
    Scalar *own = with_mask(code, OP_AND, emitter->thread, threads_holding(layout, rounds));
    return calculate(code, OP_EQ, 0, U32,
                     (Scalar *[]){own, literal(code, B32, threads_holding(layout, round))});
}

Fragment exchange_fragment(Emitter *emitter, const Inst *inst, const Fragment *fragment, Layout layout) {
    Exchange plan = plan_exchange(&fragment->layout, &layout, element_bytes(fragment->type));
    int offset = placement_of(emitter->schedule, result(inst))->allocation->offset;
    SharedTile scratch = {.type = fragment->type,
                          .swizzle = plan.swizzle,
                          .address = plus_number(emitter->code, emitter->shared_base, offset)};
    Fragment whole = new_fragment(emitter, fragment->type, layout);
    FOR_EACH_SUBSET (round, plan.rounds) {
        Fragment part =
            new_fragment(emitter, fragment->type,
                         without_bits(fragment->layout, plan.rounds & fragment->layout.registers));
        FOR_EACH_SUBSET (index, part.layout.registers)
            *item_at(&part, index) = *item_at(fragment, round | index);
        if (emitter->scratch_user == inst)
            synchronize(emitter);
        emitter->scratch_user = inst;
        write_shared(emitter, &scratch, &part, takes_turn(emitter, &fragment->layout, plan.rounds, round));
        synchronize(emitter);
        part = read_shared(emitter, &scratch, without_bits(layout, plan.rounds), 0, NULL);
        FOR_EACH_SUBSET (index, part.layout.registers)
            *item_at(&whole, round | index) = *item_at(&part, index);
    }
    return whole;
}

void emit_convert(Emitter *emitter, const Inst *inst) {
    const Value *source = operand(inst, SOURCE);
    const Fragment *from = fragment_of(emitter, source);
    Fragment *to = fragment_of(emitter, result(inst));
    Layout layout = *layout_of(emitter->schedule, result(inst));
    if (can_shuffle(&from->layout, &layout))
        *to = shuffle_fragment(emitter, from, layout);
    else
        *to = exchange_fragment(emitter, inst, fragment_to_store(emitter, source), layout);
}
