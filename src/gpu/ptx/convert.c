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

/* Tiles that lie side by side in an instruction's scratch memory. */
typedef struct {
    const Inst *inst;
    const Exchange *plan;
    int count;
    const Fragment *from;
    Fragment *to;
} Crossing;

static SharedTile scratch_for(const Emitter *emitter, const Crossing *crossing, int tile) {
    int start = placement_of(emitter->schedule, result(crossing->inst))->allocation->offset;
    int offset = start + tile * crossing->plan->bytes;
    return (SharedTile){.type = crossing->from[tile].type,
                        .swizzle = crossing->plan->swizzle,
                        .address = plus_number(emitter->code, emitter->shared_base, offset)};
}

static void write_round(const Emitter *emitter, const Crossing *crossing, int tile, uint32_t round) {
    const Fragment *whole = &crossing->from[tile];
    uint32_t rounds = crossing->plan->rounds;
    SharedTile scratch = scratch_for(emitter, crossing, tile);
    Fragment part =
        new_fragment(emitter, whole->type, without_bits(whole->layout, rounds & whole->layout.registers));
    FOR_EACH_SUBSET (index, part.layout.registers)
        *item_at(&part, index) = *item_at(whole, round | index);
    write_shared(emitter, &scratch, &part, takes_turn(emitter, &whole->layout, rounds, round));
}

static void read_round(const Emitter *emitter, const Crossing *crossing, int tile, uint32_t round) {
    const Fragment *whole = &crossing->to[tile];
    SharedTile scratch = scratch_for(emitter, crossing, tile);
    Fragment part =
        read_shared(emitter, &scratch, without_bits(whole->layout, crossing->plan->rounds), 0, NULL);
    FOR_EACH_SUBSET (index, part.layout.registers)
        *item_at(whole, round | index) = *item_at(&part, index);
}

static void cross(Emitter *emitter, const Crossing *crossing) {
    FOR_EACH_SUBSET (round, crossing->plan->rounds) {
        if (emitter->scratch_user == crossing->inst)
            synchronize(emitter);
        emitter->scratch_user = crossing->inst;
        for (int tile = 0; tile < crossing->count; tile++)
            write_round(emitter, crossing, tile, round);
        synchronize(emitter);
        for (int tile = 0; tile < crossing->count; tile++)
            read_round(emitter, crossing, tile, round);
    }
}

Fragment *exchange_fragments(Emitter *emitter, const Inst *inst, const Fragment *fragments, Layout layout) {
    int count = inst->results.count;
    Exchanges plan = plan_exchanges(emitter->schedule, inst, &fragments->layout, &layout);
    Fragment *exchanged = NEW_ARRAY(emitter->code->compiler, Fragment, count);
    for (int i = 0; i < count; i++)
        exchanged[i] = new_fragment(emitter, fragments[i].type, layout);
    for (int first = 0; first < count; first += plan.abreast) {
        Crossing crossing = {.inst = inst,
                             .plan = &plan.each,
                             .count = smaller(plan.abreast, count - first),
                             .from = &fragments[first],
                             .to = &exchanged[first]};
        cross(emitter, &crossing);
    }
    return exchanged;
}

void emit_convert(Emitter *emitter, const Inst *inst) {
    const Value *source = operand(inst, SOURCE);
    const Fragment *from = fragment_of(emitter, source);
    Fragment *to = fragment_of(emitter, result(inst));
    Layout layout = *layout_of(emitter->schedule, result(inst));
    if (can_shuffle(&from->layout, &layout))
        *to = shuffle_fragment(emitter, from, layout);
    else
        *to = *exchange_fragments(emitter, inst, fragment_to_store(emitter, source), layout);
}
