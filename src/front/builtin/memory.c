/* Loads, stores and atomics through blocks of pointers. */
#include "front/builtin/builtin.h"

static Value *to_mask(Front *front, Object *mask) {
    Value *value = to_tensor(front, is_none(mask) ? make_bool(true) : mask);
    if (value->type.is_pointer || value->type.dtype != I1)
        reject(front, "compare it, as in mask != 0", "a mask must be int1, but this is %s",
               describe(front, mask));
    return value;
}

/* What is written never widens the pointers: several values would race for one address. */
static Value *spread_over(Front *front, Value *value, const Value *pointers, const char *what) {
    if (!same_shape(common_shape(front, value->type, pointers->type), pointers->type))
        reject(front, "give each element a pointer of its own, or reduce the block first",
               "the %s has shape %s, but the pointers have shape %s", what, spell_shape(front, value->type),
               spell_shape(front, pointers->type));
    return broadcast_to(front, value, pointers->type);
}

static Value *to_stored(Front *front, Object *object, const Value *pointers) {
    Value *value = cast_value(front, to_tensor(front, object), scalar_type(pointers->type.dtype));
    return spread_over(front, value, pointers, "value");
}

static CacheHint choose_cache_hint(Front *front, Object *modifier, Object *policy) {
    static const CacheHint modified[] = {CACHE_DEFAULT, CACHE_GLOBAL,  CACHE_STREAMING,
                                         CACHE_GLOBAL,  CACHE_DEFAULT, CACHE_DEFAULT};
    static const CacheHint evicted[] = {CACHE_EVICT_FIRST, CACHE_EVICT_LAST, CACHE_DEFAULT};
    int cache =
        expect_choice(front, modifier, "cache_modifier", CHOICES(".ca", ".cg", ".cs", ".cv", ".wb", ".wt"));
    int eviction =
        expect_choice(front, policy, "eviction_policy", CHOICES("evict_first", "evict_last", "evict_normal"));
    if (cache >= 0)
        return modified[cache];
    return eviction >= 0 ? evicted[eviction] : CACHE_DEFAULT;
}

static void check_block_options(Front *front, Object *pointer, bool has_mask, bool has_boundary) {
    if (pointer->kind == OBJECT_BLOCK_POINTER && has_mask)
        reject(front, "use boundary_check and padding_option", "a block pointer takes no `mask` or `other`");
    if (pointer->kind != OBJECT_BLOCK_POINTER && has_boundary)
        reject(front, "use mask and other",
               "only a block pointer takes `boundary_check` or `padding_option`");
}

static bool names_axes(Front *front, Object *axes) {
    return is_integer(axes) || truth_of(front, axes);
}

static Object *load(Front *front, BuiltinCall call) {
    Object *const *given = call.arguments;
    Object *mask = given[1];
    Object *other = given[2];
    check_block_options(front, given[0], !is_none(mask) || !is_none(other),
                        names_axes(front, given[3]) || truth_of(front, given[4]));
    CacheHint hint = choose_cache_hint(front, given[5], given[6]);
    unsigned flags = truth_of(front, given[7]) ? FLAG_VOLATILE : 0;
    if (given[0]->kind == OBJECT_BLOCK_POINTER) {
        Object *block = load_block(front, given[0], given[3], given[4]);
        block->value->inst->attributes.flags = flags;
        return block;
    }
    Value *pointers = expect_pointer(front, given[0], "tl.load");
    if (is_none(mask) && !is_none(other))
        reject(front, "add a mask, or leave `other` out", "`other` is given without a mask");
    Dtype dtype = pointers->type.dtype;
    Value *enabled = to_mask(front, mask);
    Value *filler = is_none(other) ? build_constant(&front->builder, scalar_type(dtype), 0)
                                   : build_cast(&front->builder, to_number(front, other, "`other`"), dtype);
    Type type = with_dtype(
        common_shape(front, common_shape(front, pointers->type, enabled->type), filler->type), dtype);
    pointers = broadcast_to(front, pointers, type);
    enabled = broadcast_to(front, enabled, type);
    Value *value =
        BUILD(&front->builder, OP_LOAD, type, pointers, enabled, broadcast_to(front, filler, type));
    value->inst->attributes.cache = hint;
    value->inst->attributes.flags = flags;
    return make_tensor(front, value);
}

static Object *store(Front *front, BuiltinCall call) {
    Object *const *given = call.arguments;
    check_block_options(front, given[0], !is_none(given[2]), names_axes(front, given[3]));
    CacheHint hint = choose_cache_hint(front, given[4], given[5]);
    if (given[0]->kind == OBJECT_BLOCK_POINTER) {
        store_block(front, given[0], given[3], given[1]);
        return &none_object;
    }
    Value *pointers = expect_pointer(front, given[0], "tl.store");
    Value *value = to_stored(front, given[1], pointers);
    Value *mask = spread_over(front, to_mask(front, given[2]), pointers, "mask");
    build_inst(&front->builder, OP_STORE, OPERANDS(pointers, value, mask))->attributes.cache = hint;
    return &none_object;
}

static Ordering choose_ordering(Front *front, Object *semantics) {
    static const Ordering orderings[] = {ORDER_RELAXED, ORDER_ACQUIRE, ORDER_RELEASE, ORDER_ACQ_REL};
    int choice = expect_choice(front, semantics, "sem", CHOICES("relaxed", "acquire", "release", "acq_rel"));
    return choice < 0 ? ORDER_ACQ_REL : orderings[choice];
}

static Scope choose_scope(Front *front, Object *scope) {
    static const Scope scopes[] = {SCOPE_GPU, SCOPE_CTA, SCOPE_SYSTEM};
    int choice = expect_choice(front, scope, "scope", CHOICES("gpu", "cta", "sys"));
    return choice < 0 ? SCOPE_GPU : scopes[choice];
}

static Object *atomic(Front *front, BuiltinCall call) {
    Object *const *given = call.arguments;
    AtomicKind kind = call.builtin->variant;
    bool compares = kind == ATOMIC_CAS;
    bool is_bitwise = is_bitwise_atomic(kind);
    Value *pointers = expect_pointer(front, given[0], call.builtin->name);
    Dtype dtype = pointers->type.dtype;
    if (dtype_info[dtype].bits < 16 || (is_bitwise && is_float(dtype)))
        reject(front, is_bitwise ? "use 32-bit or 64-bit integers" : "use a type of 32 or 64 bits",
               "%s cannot act on %s", call.builtin->name, spell_type(front, scalar_type(dtype)));
    Value *operands[4] = {pointers, to_stored(front, given[1 + compares], pointers)};
    operands[2] = spread_over(front, to_mask(front, compares ? &none_object : given[2]), pointers, "mask");
    operands[3] = compares ? to_stored(front, given[1], pointers) : NULL;
    Value *old = build_value(&front->builder, OP_ATOMIC, operands[1]->type, 3 + compares, operands);
    old->inst->attributes.atomic.kind = kind;
    old->inst->attributes.atomic.ordering = choose_ordering(front, given[3]);
    old->inst->attributes.atomic.scope = choose_scope(front, given[4]);
    return make_tensor(front, old);
}

static Object *barrier(Front *front, BuiltinCall call) {
    (void)call;
    build_inst(&front->builder, OP_BARRIER, 0, NULL);
    return &none_object;
}

static const char atomic_parameters[] = "pointer, val, mask=None, sem=None, scope=None";

const Builtin memory_builtins[] = {
    {.name = "tl.load",
     .parameters = "pointer, mask=None, other=None, boundary_check=(), padding_option='', cache_modifier='', "
                   "eviction_policy='', volatile=False",
     .run = load},
    {.name = "tl.store",
     .parameters = "pointer, value, mask=None, boundary_check=(), cache_modifier='', eviction_policy=''",
     .run = store},
    {"tl.atomic_add", atomic_parameters, atomic, ATOMIC_ADD},
    {"tl.atomic_min", atomic_parameters, atomic, ATOMIC_MIN},
    {"tl.atomic_max", atomic_parameters, atomic, ATOMIC_MAX},
    {"tl.atomic_and", atomic_parameters, atomic, ATOMIC_AND},
    {"tl.atomic_or", atomic_parameters, atomic, ATOMIC_OR},
    {"tl.atomic_xor", atomic_parameters, atomic, ATOMIC_XOR},
    {"tl.atomic_xchg", atomic_parameters, atomic, ATOMIC_EXCHANGE},
    {"tl.atomic_cas", "pointer, cmp, val, sem=None, scope=None", atomic, ATOMIC_CAS},
    {.name = "tl.debug_barrier", .parameters = "", .run = barrier},
    {0},
};
