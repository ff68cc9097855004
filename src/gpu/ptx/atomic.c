/* Atomics. Where a thread has many, each is relaxed, and one fence on either side orders them all. What the
 * target has no instruction for is a loop of compare-and-swap on the word that holds the element. */
#include "gpu/ptx/emitter.h"

typedef struct {
    AtomicKind kind;
    Type type;
    const char *scope; /* And ordering. */
    Scalar *address, *value, *mask, *expected;
} Update;

static void fence(Code *code, Scope scope, Scalar *guard) {
    static const char *const scopes[] = {[SCOPE_GPU] = "gpu", [SCOPE_CTA] = "cta", [SCOPE_SYSTEM] = "sys"};
    static const char *const levels[] = {[SCOPE_GPU] = "gl", [SCOPE_CTA] = "cta", [SCOPE_SYSTEM] = "sys"};
    if (use_feature(code, FEATURE_ATOMIC_ORDERING))
        perform(code, "$gfence.acq_rel.$s", guard, scopes[scope]);
    else
        perform(code, "$gmembar.$s", guard, levels[scope]);
}

/* The instruction's type, or NULL if there is no instruction. */
static const char *native_type(Code *code, AtomicKind kind, Type type) {
    if (is_bitwise_atomic(kind) || is_swap(kind))
        return element_bytes(type) >= 4 ? class_name(class_of(type)) : NULL;
    if (!is_float(type.dtype)) {
        /* PTX has no signed 64-bit sum, and an unsigned one has the same bits. */
        Dtype dtype = kind == ATOMIC_ADD && type.dtype == I64 ? U64 : type.dtype;
        return element_bytes(type) >= 4 ? computing_type(dtype) : NULL;
    }
    if (element_bytes(type) < 4 && works_around(code->target, BUG_HALF_ATOMIC))
        return NULL;
    switch (kind == ATOMIC_ADD ? type.dtype : DTYPE_COUNT) {
    case F16: return use_feature(code, FEATURE_ATOMIC_ADD_F16) ? "noftz.f16" : NULL;
    case BF16: return use_feature(code, FEATURE_ATOMIC_ADD_BF16) ? "noftz.bf16" : NULL;
    case F32: return "f32";
    case F64: return use_feature(code, FEATURE_ATOMIC_ADD_F64) ? "f64" : NULL;
    default: return NULL;
    }
}

static Scalar *update_natively(Code *code, const Update *update, const char *type, bool is_read) {
    static const char *const opcodes[] = {"add", "min", "max", "and", "or", "xor", "exch", "cas"};
    const char *opcode = opcodes[update->kind];
    Scalar *old = literal(code, update->value->class, 0);
    if (!is_read && !is_swap(update->kind)) {
        perform(code, "$gred$s.global.$s.$s $a, $x", update->mask, update->scope, opcode, type,
                update->address, update->value);
        return old;
    }
    old = new_variable(code, old);
    perform(code,
            update->expected ? "$gatom$s.global.$s.$s $x, $a, $x, $x" : "$gatom$s.global.$s.$s $x, $a, $x",
            update->mask, update->scope, opcode, type, old, update->address,
            update->expected ? update->expected : update->value, update->value);
    return old;
}

static Scalar *bits_of(Code *code, Type type, Scalar *element) {
    Scalar *word = pack_words(code, type, 1, &element).items[0];
    return with_mask(code, OP_AND, word, low_bits(8 * element_bytes(type)));
}

static Scalar *updated_value(Code *code, const Update *update, Scalar *old) {
    static const Op ops[] = {OP_ADD, OP_MIN, OP_MAX, OP_AND, OP_OR, OP_XOR};
    if (!is_swap(update->kind))
        return calculate(code, ops[update->kind], 0, update->type.dtype, (Scalar *[]){old, update->value});
    if (update->kind == ATOMIC_EXCHANGE)
        return update->value;
    Scalar *difference = bitwise(code, OP_XOR, bits_of(code, update->type, old),
                                 bits_of(code, update->type, update->expected));
    return either_of(code, is_nonzero(code, difference), old, update->value);
}

static Scalar *element_in(Code *code, Type type, Scalar *word, Scalar *start) {
    Words words = {.count = 1,
                   .bytes = 0,
                   .items = {start ? compute(code, B32, "shr.u32 $r, $x, $i", word, start) : word}};
    return unpack_element(code, type, &words, 0);
}

static Scalar *update_by_swapping(Code *code, const Update *update) {
    int bytes = element_bytes(update->type);
    int again = new_label(code);
    int done = new_label(code);
    Class class = bytes == 8 ? B64 : B32;
    Scalar *address = update->address;
    Scalar *start = NULL;
    if (bytes < 4) {
        start = shifted(code, with_mask(code, OP_AND, cast_scalar(code, address, U64, U32, 0), 3), 3);
        address = with_mask(code, OP_AND, address, ~(uint64_t)3);
    }
    Scalar *word = new_variable(code, literal(code, class, 0));
    Scalar *seen = new_register(code, class);
    perform(code, "$gbra $l", with_mask(code, OP_XOR, update->mask, 1), done);
    open_region(code);
    perform(code, "ld.volatile.global.$s $x, $a", class_name(class), word, address);
    place_label(code, again);
    Scalar *next =
        bits_of(code, update->type, updated_value(code, update, element_in(code, update->type, word, start)));
    next = start ? compute(code, B32, "bfi.b32 $r, $i, $x, $i, $d", next, word, start, 8 * bytes) : next;
    perform(code, "atom$s.global.cas.$s $x, $a, $x, $x", update->scope, class_name(class), seen, address,
            word, next);
    Scalar *lost = is_nonzero(code, bitwise(code, OP_XOR, seen, word));
    assign_variables(code, 1, &word, &seen);
    perform(code, "$gbra $l", lost, again);
    close_region(code);
    place_label(code, done);
    return element_in(code, update->type, word, start);
}

/* Adds the elements that differ from `index` by the bits of `vector`. Each is atomic on its own. */
static void add_vector(Emitter *emitter, const Inst *inst, const Update *update, const Fragment *values,
                       uint32_t index, uint32_t vector) {
    Code *code = emitter->code;
    Words old = new_words(code, update->type, 1 << count_bits(vector));
    Words terms = pack_vector(emitter, values, index, vector);
    bool is_single = update->type.dtype == F32;
    use_feature(code, terms.count > 1 ? FEATURE_ATOMIC_VECTORS : FEATURE_ATOMIC_ADD_F16);
    const char *vector_suffix = terms.count > 1 ? format(code->compiler, ".v%d", terms.count) : "";
    const char *pair_type = update->type.dtype == F16 ? "f16x2" : "bf16x2";
    const char *word_type = is_single ? "f32" : pair_type;
    const char *subnormals = is_single ? "" : ".noftz";
    const char *form =
        format(code->compiler, "%s.global.add%s%s.%s", update->scope, subnormals, vector_suffix, word_type);
    if (!emitter->schedule->uses[result(inst)->id]) {
        perform(code, "$gred$s $a, $v", update->mask, form, update->address, terms.count, terms.items);
        return;
    }
    for (int i = 0; i < old.count; i++)
        old.items[i] = new_variable(code, literal(code, B32, 0));
    perform(code, "$gatom$s $o, $a, $v", update->mask, form, old.count, old.items, update->address,
            terms.count, terms.items);
    unpack_vector(emitter, fragment_of(emitter, result(inst)), index, vector, &old);
}

static const char *qualifiers(Code *code, Ordering ordering, Scope scope) {
    const char *const orderings[] = {"", ".acquire", ".release", ".acq_rel"};
    return format(code->compiler, "%s%s", orderings[ordering],
                  scope == SCOPE_SYSTEM && use_feature(code, FEATURE_ATOMIC_SCOPES) ? ".sys" : "");
}

void emit_atomic(Emitter *emitter, const Inst *inst) {
    Code *code = emitter->code;
    Fragment *old = define_value(emitter, result(inst));
    Scope scope = inst->attributes.atomic.scope;
    bool is_read = emitter->schedule->uses[result(inst)->id];
    /* Nothing can be acquired through a value that nobody looks at. */
    Ordering ordering = inst->attributes.atomic.ordering & (is_read ? ORDER_ACQ_REL : ORDER_RELEASE);
    const char *type = native_type(code, inst->attributes.atomic.kind, old->type);
    bool orders_itself = type && !old->layout.registers && use_feature(code, FEATURE_ATOMIC_ORDERING);
    const char *suffix = qualifiers(code, orders_itself ? ordering : ORDER_RELAXED, scope);
    Scalar *acts = is_owner(emitter, &old->layout);
    if (ordering & ORDER_RELEASE && !orders_itself)
        fence(code, scope, acts);
    uint32_t vector = vector_bits(access_of(emitter->schedule, inst), old->layout.registers);
    const Fragment *values = fragment_to_store(emitter, operand(inst, STORE_VALUE));
    FOR_EACH_SUBSET (index, old->layout.registers ^ vector) {
        Scalar *given[4] = {0};
        for (int i = 0; i < inst->operands.count; i++)
            given[i] = *item_at(fragment_of(emitter, operand(inst, i)), index);
        Update update = {.kind = inst->attributes.atomic.kind,
                         .type = old->type,
                         .scope = suffix,
                         .address = given[0],
                         .value = given[1],
                         .mask = bitwise(code, OP_AND, given[2], acts),
                         .expected = given[3]};
        if (vector)
            add_vector(emitter, inst, &update, values, index, vector);
        else
            *item_at(old, index) =
                type ? update_natively(code, &update, type, is_read) : update_by_swapping(code, &update);
    }
    if (ordering & ORDER_ACQUIRE && !orders_itself)
        fence(code, scope, acts);
    if (placement_of(emitter->schedule, result(inst))->allocation)
        *old = *exchange_fragments(emitter, inst, old, old->layout);
}
