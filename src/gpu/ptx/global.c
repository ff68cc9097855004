/* Loads, stores and asynchronous copies, a vector at a time. */
#include "gpu/ptx/emitter.h"

/* What an access says of the caches: its qualifiers, and for L2 one more operand, which may be NULL. */
typedef struct {
    const char *qualifiers;
    Scalar *policy;
} Caching;

static Caching with_priority(Code *code, const char *priority) {
    if (!use_feature(code, FEATURE_EVICTION_HINTS))
        return (Caching){.qualifiers = ""};
    if (!use_feature(code, FEATURE_CACHE_POLICIES))
        return (Caching){.qualifiers = format(code->compiler, ".L1::%s", priority)};
    return (Caching){
        .qualifiers = format(code->compiler, ".L1::%s.L2::cache_hint", priority),
        .policy = compute(code, B64, "createpolicy.fractional.L2::$s.b64 $r", priority),
    };
}

static Caching caching_of(Code *code, const Inst *inst) {
    if (is_volatile(inst))
        return (Caching){.qualifiers = ""};
    switch (inst->attributes.cache) {
    case CACHE_GLOBAL: return (Caching){.qualifiers = ".cg"};
    case CACHE_STREAMING: return (Caching){.qualifiers = ".cs"};
    case CACHE_EVICT_FIRST: return with_priority(code, "evict_first");
    case CACHE_EVICT_LAST: return with_priority(code, "evict_last");
    default: return (Caching){.qualifiers = ""};
    }
}

static Scalar *operand_at(const Emitter *emitter, const Inst *inst, int operand_index, uint32_t index) {
    return *item_at(fragment_of(emitter, operand(inst, operand_index)), index);
}

/* `words` holds what masked lanes keep, and then what was loaded. */
static void load_words(Code *code, const Inst *inst, Scalar *address, Scalar *mask, Words *words) {
    if (is_literal(mask, 0))
        return;
    for (int i = 0; i < words->count; i++)
        words->items[i] = mask->is_constant ? new_register(code, words->items[i]->class)
                                            : new_variable(code, words->items[i]);
    Caching caching = caching_of(code, inst);
    perform(code, "$gld$s.global$s.$s $o, $a$t", mask, is_volatile(inst) ? ".volatile" : "",
            caching.qualifiers, words_type(words), words->count, words->items, address, caching.policy);
}

void emit_load(Emitter *emitter, const Inst *inst) {
    Schedule *schedule = emitter->schedule;
    Fragment *loaded = define_value(emitter, result(inst));
    uint32_t registers = loaded->layout.registers;
    uint32_t vector = vector_bits(access_of(schedule, inst), registers);
    uint32_t repeated = constant_bits(&schedule->facts[result(inst)->id]) & registers;
    FOR_EACH_SUBSET (index, registers & ~(vector | repeated)) {
        Words words = pack_vector(emitter, fragment_of(emitter, operand(inst, LOAD_OTHER)), index, vector);
        load_words(emitter->code, inst, operand_at(emitter, inst, LOAD_POINTERS, index),
                   operand_at(emitter, inst, LOAD_MASK, index), &words);
        FOR_EACH_SUBSET (copy, repeated)
            unpack_vector(emitter, loaded, index | copy, vector, &words);
    }
    if (placement_of(schedule, result(inst))->allocation)
        *loaded = *exchange_fragments(emitter, inst, loaded, loaded->layout);
}

void emit_store(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    const Fragment *stored = fragment_to_store(emitter, operand(inst, STORE_VALUE));
    uint32_t vector = vector_bits(access_of(emitter->schedule, inst), stored->layout.registers);
    Scalar *writes = is_owner(emitter, &stored->layout);
    Caching caching = caching_of(code, inst);
    FOR_EACH_SUBSET (index, stored->layout.registers ^ vector) {
        Words words = pack_vector(emitter, stored, index, vector);
        Scalar *mask = bitwise(code, OP_AND, operand_at(emitter, inst, STORE_MASK, index), writes);
        if (!is_literal(mask, 0))
            perform(code, "$gst.global$s.$s $a, $v$t", mask, caching.qualifiers, words_type(&words),
                    operand_at(emitter, inst, STORE_POINTERS, index), words.count, words.items,
                    caching.policy);
    }
}

void emit_copy_async(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    SharedTile tile = shared_tile_of(emitter, operand(inst, COPY_DESTINATION));
    const Layout *layout = &fragment_of(emitter, operand(inst, COPY_POINTERS))->layout;
    uint32_t vector = vector_bits(access_of(emitter->schedule, inst), layout->registers);
    if (shared_vector(&tile, vector) != vector)
        vector = 0;
    int bytes = element_bytes(tile.type) << count_bits(vector);
    Scalar *writes = is_owner(emitter, layout);
    FOR_EACH_SUBSET (index, layout->registers ^ vector) {
        Scalar *from = operand_at(emitter, inst, COPY_POINTERS, index);
        Scalar *mask = operand_at(emitter, inst, COPY_MASK, index);
        Scalar *to = shared_address(emitter, &tile, layout->threads, index);
        Scalar *zero = literal(code, B32, 0);
        if (bytes >= 4) {
            perform(code, "$gcp.async.$s.shared.global $a, $a, $d, $i", writes,
                    bytes == VECTOR_BYTES ? "cg" : "ca", to, from, bytes,
                    either_of(code, mask, literal(code, B32, (uint64_t)bytes), zero));
        } else { /* Too small to copy asynchronously; arriving early does no harm. */
            Words words = {.count = 1, .bytes = bytes, .items = {zero}};
            load_words(code, inst, from, mask, &words);
            perform(code, "$gst.shared.$s $a, $x", writes, words_type(&words), to, words.items[0]);
        }
    }
}
