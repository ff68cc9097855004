/* What an op is told besides its operands. */
#ifndef EFT_IR_ATTRIBUTES_H
#define EFT_IR_ATTRIBUTES_H

#include "ir/ops.h"
#include "ir/type.h"

enum {
    FLAG_PRECISE = 1, /* DIV, SQRT: correctly rounded. Without it fp32 may be off by 2 ulp. */
    FLAG_PROPAGATE_NAN = 2,
    FLAG_TOWARD_ZERO = 4, /* CAST to a narrower float. See also FLAG_DOWNWARD. */
    FLAG_REVERSE = 8,     /* SCAN */
    FLAG_VOLATILE = 16,   /* LOAD, LOAD_WINDOW. INLINE_PTX: it may touch any memory. */
    FLAG_FATAL = 32,      /* ASSERT: counts outside debug mode too. ALARM: ends the launch. */
    /* These two are assumptions, which every launch proves before it runs the code (safety/model.h). */
    FLAG_NO_WRAP = 64,       /* OFFSET, CAST: no element of the i32 operand has wrapped past another. */
    FLAG_NOT_NEGATIVE = 128, /* DIV, REM: no element of the dividend is negative. */
    ASSUMPTIONS = FLAG_NO_WRAP | FLAG_NOT_NEGATIVE,
    FLAG_HEXADECIMAL = 256, /* PRINT */
    FLAG_GLOBAL = 512,      /* PROXY_FENCE, WAIT_STORES: covers global memory as well as shared. */
    FLAG_PRODUCER = 1024,   /* MBARRIER_WAIT, COPY_ASYNC: only by the warp that drives TMA. */
    FLAG_LAZY = 2048,       /* SELECT: what only its first arm needs is worth branching past. */
    FLAG_FLATTEN = 4096,    /* FOR: each trip is a tile of work, and the next had best be started early. */
    /* On a GPU, these two or FLAG_TOWARD_ZERO may direct the rounding of FMA, or a precise DIV or SQRT. */
    FLAG_DOWNWARD = 8192,
    FLAG_UPWARD = 16384,
    /* The rest are described in gpu/schedule.h. */
    FLAG_TAKES_TURN = 32768,
    FLAG_PASSES_TURN = 65536,
    FLAG_PRODUCER_ROLE = 131072,
    FLAG_BOTH_ROLES = 262144,
};

typedef enum { HINT_MULTIPLE_OF, HINT_CONTIGUOUS, HINT_CONSTANT } Hint;

/* The CPU computes each of these in full. */
typedef enum { PRECISION_IEEE, PRECISION_TF32, PRECISION_TF32X3 } Precision;

typedef enum { CACHE_DEFAULT, CACHE_GLOBAL, CACHE_STREAMING, CACHE_EVICT_FIRST, CACHE_EVICT_LAST } CacheHint;

typedef enum {
    ATOMIC_ADD,
    ATOMIC_MIN,
    ATOMIC_MAX,
    ATOMIC_AND,
    ATOMIC_OR,
    ATOMIC_XOR,
    ATOMIC_EXCHANGE,
    ATOMIC_CAS,
} AtomicKind;

static inline bool is_bitwise_atomic(AtomicKind kind) {
    return kind == ATOMIC_AND || kind == ATOMIC_OR || kind == ATOMIC_XOR;
}
static inline bool is_swap(AtomicKind kind) {
    return kind == ATOMIC_EXCHANGE || kind == ATOMIC_CAS;
}

/* A set of two flags. */
typedef enum {
    ORDER_RELAXED = 0,
    ORDER_ACQUIRE = 1,
    ORDER_RELEASE = 2,
    ORDER_ACQ_REL = ORDER_ACQUIRE | ORDER_RELEASE,
} Ordering;

typedef enum { SCOPE_GPU, SCOPE_CTA, SCOPE_SYSTEM } Scope;

/* ir/ops.h says which member each op has. The rest is zero and there is no padding, so that equal bytes mean
 * equal attributes. */
typedef struct {
    uint64_t bits;
    unsigned flags;
    union {
        struct { /* The largest comes first, so that `{0}` clears it all. */
            Hint kind;
            int numbers[MAX_RANK];
        } hint;
        struct {
            AtomicKind kind;
            Ordering ordering;
            Scope scope;
        } atomic;
        struct {
            int num_stages, unroll_factor;
        };
        int order[MAX_RANK];
        int axis;
        int half;
        Precision precision;
        CacheHint cache;
        unsigned checked_axes;
        int text;
        int slots;
        int pending;
        int tensor_map;
        int arrivals;
    };
} Attributes;

bool same_attributes(const Attributes *a, const Attributes *b);

/* One member of the union, for the printer and the parser. It is an int, or one for each axis. */
typedef struct {
    const char *name;
    size_t offset;
    bool is_per_axis;
    const char *const *words; /* The names of an enum's values, then NULL. NULL for a plain number. */
} AttributeInfo;

/* Ends with one that has no name. */
const AttributeInfo *attributes_of(Op op);
/* NULL past the last. */
const char *flag_name(int bit);

#endif
