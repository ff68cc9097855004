/* The names that attributes go by in text. */
#include "ir/attributes.h"

#include <string.h>

enum { MOST_ATTRIBUTES = 3 };

static const char *const hints[] = {
    [HINT_MULTIPLE_OF] = "multiple_of",
    [HINT_CONTIGUOUS] = "contiguous",
    [HINT_CONSTANT] = "constant",
    NULL,
};
static const char *const precisions[] = {
    [PRECISION_IEEE] = "ieee",
    [PRECISION_TF32] = "tf32",
    [PRECISION_TF32X3] = "tf32x3",
    NULL,
};
static const char *const caches[] = {
    [CACHE_DEFAULT] = "default",         [CACHE_GLOBAL] = "global",         [CACHE_STREAMING] = "streaming",
    [CACHE_EVICT_FIRST] = "evict_first", [CACHE_EVICT_LAST] = "evict_last", NULL,
};
static const char *const atomics[] = {
    [ATOMIC_ADD] = "add",           [ATOMIC_MIN] = "min", [ATOMIC_MAX] = "max",
    [ATOMIC_AND] = "and",           [ATOMIC_OR] = "or",   [ATOMIC_XOR] = "xor",
    [ATOMIC_EXCHANGE] = "exchange", [ATOMIC_CAS] = "cas", NULL,
};
static const char *const orderings[] = {
    [ORDER_RELAXED] = "relaxed",
    [ORDER_ACQUIRE] = "acquire",
    [ORDER_RELEASE] = "release",
    [ORDER_ACQ_REL] = "acq_rel",
    NULL,
};
static const char *const scopes[] = {[SCOPE_GPU] = "gpu", [SCOPE_CTA] = "cta", [SCOPE_SYSTEM] = "sys", NULL};

/* clang-format off */
#define NUMBER(member) {.name = #member, .offset = offsetof(Attributes, member)}
#define CHOICE(text, member, names) {.name = (text), .offset = offsetof(Attributes, member), .words = (names)}
#define PER_AXIS(text, member) {.name = (text), .offset = offsetof(Attributes, member), .is_per_axis = true}

static const AttributeInfo table[OP_COUNT][MOST_ATTRIBUTES + 1] = {
    [OP_PROGRAM_ID]    = {NUMBER(axis)},
    [OP_NUM_PROGRAMS]  = {NUMBER(axis)},
    [OP_HINT]          = {CHOICE("kind", hint.kind, hints), PER_AXIS("numbers", hint.numbers)},
    [OP_PERMUTE]       = {PER_AXIS("order", order)},
    [OP_SPLIT]         = {NUMBER(half)},
    [OP_GATHER]        = {NUMBER(axis)},
    [OP_REDUCE]        = {NUMBER(axis)},
    [OP_SCAN]          = {NUMBER(axis)},
    [OP_DOT]           = {CHOICE("precision", precision, precisions)},
    [OP_LOAD]          = {CHOICE("cache", cache, caches)},
    [OP_STORE]         = {CHOICE("cache", cache, caches)},
    [OP_LOAD_WINDOW]   = {NUMBER(checked_axes)},
    [OP_STORE_WINDOW]  = {NUMBER(checked_axes)},
    [OP_ATOMIC]        = {CHOICE("kind", atomic.kind, atomics),
                          CHOICE("ordering", atomic.ordering, orderings),
                          CHOICE("scope", atomic.scope, scopes)},
    [OP_PRINT]         = {NUMBER(text)},
    [OP_ASSERT]        = {NUMBER(text)},
    [OP_FOR]           = {NUMBER(num_stages), NUMBER(unroll_factor)},
    [OP_BUFFER]        = {NUMBER(slots)},
    [OP_WAIT_COPIES]   = {NUMBER(pending)},
    [OP_COPY_TENSOR]   = {NUMBER(tensor_map)},
    [OP_SHARE_INTO]    = {NUMBER(tensor_map)},
    [OP_STORE_TENSOR]  = {NUMBER(tensor_map)},
    [OP_MBARRIER_INIT] = {NUMBER(arrivals)},
    [OP_WAIT_DOTS]     = {NUMBER(pending)},
};
/* clang-format on */

bool same_attributes(const Attributes *a, const Attributes *b) {
    /* The hint spans the whole union. */
    return a->bits == b->bits && a->flags == b->flags && !memcmp(&a->hint, &b->hint, sizeof a->hint);
}

const AttributeInfo *attributes_of(Op op) {
    return table[op];
}

const char *flag_name(int bit) {
    switch (1u << bit) {
    case FLAG_PRECISE: return "precise";
    case FLAG_PROPAGATE_NAN: return "propagate_nan";
    case FLAG_TOWARD_ZERO: return "toward_zero";
    case FLAG_REVERSE: return "reverse";
    case FLAG_VOLATILE: return "volatile";
    case FLAG_FATAL: return "fatal";
    case FLAG_NO_WRAP: return "no_wrap";
    case FLAG_NOT_NEGATIVE: return "not_negative";
    case FLAG_HEXADECIMAL: return "hexadecimal";
    case FLAG_GLOBAL: return "global";
    case FLAG_PRODUCER: return "producer";
    case FLAG_LAZY: return "lazy";
    case FLAG_FLATTEN: return "flatten";
    case FLAG_DOWNWARD: return "downward";
    case FLAG_UPWARD: return "upward";
    case FLAG_TAKES_TURN: return "takes_turn";
    case FLAG_PASSES_TURN: return "passes_turn";
    case FLAG_PRODUCER_ROLE: return "producer_role";
    case FLAG_BOTH_ROLES: return "both_roles";
    default: return NULL;
    }
}
