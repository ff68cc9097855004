/* The operations of the tile IR. The enum, printer, parser and verifier all expand this one table.
 *
 * Nothing is implicit: operands of an element-wise op have one shape, and one dtype unless noted.
 * Signedness comes from the dtype, and i1 counts as a one-bit unsigned integer. Integers wrap. The fp8 types
 * are for storage: they are moved, selected, cast and given to dot, and take no arithmetic.
 * A word in backquotes is a member of Attributes (ir/attributes.h). */
#ifndef EFT_IR_OPS_H
#define EFT_IR_OPS_H

enum {
    PURE = 1,        /* No effect and no dependence on memory: may be merged, moved or dropped. */
    ELEMENTWISE = 2, /* Element i of the result depends on element i of each operand alone. */
    COMMUTES = 4,
    COSTLY = 8, /* Worth keeping rather than computing again. */
    VIEW = 16,  /* Each element of the result is an element of the operand, chosen by its index. */
    READS_MEMORY = 32,
    WRITES_MEMORY = 64, /* Or has any other effect that must not be dropped. */
    GPU_ONLY = 128,
    MAP = PURE | ELEMENTWISE,
    COPIES = READS_MEMORY | WRITES_MEMORY,
};

enum { VARIADIC = -1 };

/* clang-format off */
/*    id            text            operands  type rule    flags */
#define EFT_OPS(X)                                                                                            \
    /* A scalar with these `bits`, zero-extended. */                                                          \
    X(CONSTANT,     "constant",     0,        constant,    PURE)                                              \
    /* i32 scalars, along an `axis` of the grid. */                                                           \
    X(PROGRAM_ID,   "program_id",   0,        grid,        PURE)                                              \
    X(NUM_PROGRAMS, "num_programs", 0,        grid,        PURE)                                              \
    /* i32[n], counting from zero. */                                                                         \
    X(ARANGE,       "arange",       0,        arange,      PURE)                                              \
                                                                                                              \
    X(ADD,          "add",          2,        numeric,     MAP | COMMUTES)                                    \
    X(SUB,          "sub",          2,        numeric,     MAP)                                               \
    X(MUL,          "mul",          2,        numeric,     MAP | COMMUTES)                                    \
    /* Integers truncate, and division by zero gives any value but never traps. See FLAG_PRECISE. */          \
    X(DIV,          "div",          2,        numeric,     MAP)                                               \
    /* Takes the sign of the dividend. Float remainders are exact, as fmod's are. */                          \
    X(REM,          "rem",          2,        numeric,     MAP)                                               \
    /* Give the operand that is not NaN, unless FLAG_PROPAGATE_NAN. */                                        \
    X(MIN,          "min",          2,        numeric,     MAP | COMMUTES)                                    \
    X(MAX,          "max",          2,        numeric,     MAP | COMMUTES)                                    \
    X(ABS,          "abs",          1,        numeric,     MAP)                                               \
    X(FMA,          "fma",          3,        floating,    MAP)                                               \
    X(AND,          "and",          2,        integer,     MAP | COMMUTES)                                    \
    X(OR,           "or",           2,        integer,     MAP | COMMUTES)                                    \
    X(XOR,          "xor",          2,        integer,     MAP | COMMUTES)                                    \
    /* The count is taken as unsigned; from the width on, every bit is shifted out. */                        \
    X(SHL,          "shl",          2,        integer,     MAP)                                               \
    X(SHR,          "shr",          2,        integer,     MAP)                                               \
    /* On 32 and 64 bits: the product's upper half, leading zeros, and bits set. */                           \
    X(MUL_HIGH,     "mul_high",     2,        word,        MAP | COMMUTES | COSTLY)                           \
    X(CLZ,          "clz",          1,        word,        MAP)                                               \
    X(POPCOUNT,     "popcount",     1,        word,        MAP)                                               \
    /* On fp32 and fp64. See FLAG_PRECISE. */                                                                 \
    X(SQRT,         "sqrt",         1,        real,        MAP | COSTLY)                                      \
    X(RSQRT,        "rsqrt",        1,        real,        MAP | COSTLY)                                      \
    X(FLOOR,        "floor",        1,        real,        MAP)                                               \
    X(CEIL,         "ceil",         1,        real,        MAP)                                               \
    X(TRUNC,        "trunc",        1,        real,        MAP)                                               \
    X(RINT,         "rint",         1,        real,        MAP)                                               \
    /* 1 / x and 1 / sqrt(x): within 2 ulp in fp32, and 2^-19 in fp64. Subnormals may be flushed. */          \
    X(FAST_RCP,     "fast_rcp",     1,        real,        MAP | COSTLY)                                      \
    X(FAST_RSQRT,   "fast_rsqrt",   1,        real,        MAP | COSTLY)                                      \
    /* On fp32, as accurate as a GPU's special function unit: about 2 ulp for exp2, and 2^-21 absolute */     \
    /* for the rest. Subnormals may be flushed. The prelude builds all other mathematics. */                  \
    X(EXP2,         "exp2",         1,        single,      MAP | COSTLY)                                      \
    X(FAST_LOG2,    "fast_log2",    1,        single,      MAP | COSTLY)                                      \
    X(FAST_SIN,     "fast_sin",     1,        single,      MAP | COSTLY)                                      \
    X(FAST_COS,     "fast_cos",     1,        single,      MAP | COSTLY)                                      \
    /* Numbers or pointers to i1. Only NE holds for NaN. Swap the operands for > and >=. */                   \
    X(EQ,           "eq",           2,        comparison,  MAP | COMMUTES)                                    \
    X(NE,           "ne",           2,        comparison,  MAP | COMMUTES)                                    \
    X(LT,           "lt",           2,        comparison,  MAP)                                               \
    X(LE,           "le",           2,        comparison,  MAP)                                               \
    /* (i1 condition, if true, if false) */                                                                   \
    X(SELECT,       "select",       3,        select,      MAP)                                               \
    /* Between any two dtypes. To i1 is `!= 0`. To a float rounds to nearest even (but see */                 \
    /* FLAG_TOWARD_ZERO), and to fp8 saturates; narrow floats convert through fp32. Float to integer */       \
    /* truncates and saturates at 32 or 64 bits, NaN giving 0; narrower integers are then cut from i32. */    \
    X(CAST,         "cast",         1,        cast,        MAP)                                               \
    /* Keeps the bits. Pointers count as 64 of them. */                                                       \
    X(BITCAST,      "bitcast",      1,        bitcast,     MAP)                                               \
    /* (pointer, any integer): moves by that many elements. */                                                \
    X(OFFSET,       "offset",       2,        offset,      MAP)                                               \
    /* The operand, and the user's promise `hint`, with one number per axis; a scalar has one. */             \
    X(HINT,         "hint",         1,        unchanged,   MAP)                                               \
    /* The user's promise that an i1 scalar is true. */                                                       \
    X(ASSUME,       "assume",       1,        assume,      WRITES_MEMORY)                                     \
                                                                                                              \
    /* From a scalar, or from a tile of the same rank by stretching axes of extent 1. */                      \
    X(BROADCAST,    "broadcast",    1,        broadcast,   PURE | VIEW)                                       \
    /* Keeps the row-major order. Either side may be a scalar. */                                             \
    X(RESHAPE,      "reshape",      1,        reshape,     PURE | VIEW)                                       \
    /* Axis i of the result is axis `order[i]` of the operand. */                                             \
    X(PERMUTE,      "permute",      1,        permute,     PURE | VIEW)                                       \
    /* JOIN stacks two tiles along a new last axis; SPLIT takes one `half` (0 or 1) back out. */              \
    X(JOIN,         "join",         2,        join,        PURE)                                              \
    X(SPLIT,        "split",        1,        split,       PURE)                                              \
    /* (source, i32 indices) along `axis`; their other extents agree. Indices wrap around. */                 \
    X(GATHER,       "gather",       2,        gather,      PURE | COSTLY)                                     \
    /* i32[n] to i32[bins]: how often each of 0 to bins - 1 occurs. Other numbers are not counted. */         \
    X(HISTOGRAM,    "histogram",    1,        histogram,   PURE | COSTLY)                                     \
    /* n tiles of one shape, along `axis`, to n results. The block takes n scalars for what came */           \
    /* earlier, then n for what comes next, and yields n. It holds only element-wise ops, constants and */    \
    /* ifs, on scalars, and may use scalars from outside. REDUCE may combine in any order; SCAN keeps it, */  \
    /* and runs from the far end under FLAG_REVERSE. */                                                       \
    X(REDUCE,       "reduce",       VARIADIC, reduce,      PURE | COSTLY)                                     \
    X(SCAN,         "scan",         VARIADIC, scan,        PURE | COSTLY)                                     \
    /* (a[..,M,K], b[..,K,N], c[..,M,N]) to a @ b + c, in c's dtype and with this `precision`. */             \
    X(DOT,          "dot",          3,        dot,         PURE | COSTLY)                                     \
                                                                                                              \
    /* (pointer, mask, other) and (pointer, value, mask), all of one shape. `cache` is a hint. */             \
    X(LOAD,         "load",         3,        load,        READS_MEMORY)                                      \
    X(STORE,        "store",        3,        store,       WRITES_MEMORY)                                     \
    /* A window of a strided tensor, as descriptors and block pointers make: (base, other or value, then */   \
    /* i64 scalars: an extent per axis, a stride per axis, i32 scalars: an offset per axis). `other` is a */  \
    /* scalar. Bit i of `checked_axes` asks for axis i to be checked against 0 and its extent. */             \
    X(LOAD_WINDOW,  "load_window",  VARIADIC, load_window, READS_MEMORY)                                      \
    X(STORE_WINDOW, "store_window", VARIADIC, store_window, WRITES_MEMORY)                                    \
    /* (pointer, value, mask[, expected]) to the old value, 0 where masked, as `atomic` says. */              \
    /* On floats: ADD, MIN and MAX, and on their bits EXCHANGE and CAS. */                                    \
    X(ATOMIC,       "atomic",       VARIADIC, atomic,      READS_MEMORY | WRITES_MEMORY)                      \
    /* An i64 scalar, in nanoseconds since some moment. */                                                    \
    X(TIMER,        "timer",        0,        timer,       WRITES_MEMORY)                                     \
    /* PTX that every thread runs, as it is, on each element that it holds. In its `text`, $0 and on name */  \
    /* the results and then the operands: all of one shape, and each i1, fp16, u32 or u64. See */             \
    /* FLAG_VOLATILE. For the CPU, which refuses it, the text says why it was not translated. */              \
    X(INLINE_PTX,   "inline_ptx",   VARIADIC, inline_ptx,  0)                                                 \
    X(BARRIER,      "barrier",      0,        nothing,     WRITES_MEMORY)                                     \
    /* On a GPU, a grid may start once every program of the one before has reached GRID_RELEASE. Only */      \
    /* after GRID_WAIT has that one ended, and does this one see its stores. */                               \
    X(GRID_RELEASE, "grid_release", 0,        nothing,     WRITES_MEMORY)                                     \
    X(GRID_WAIT,    "grid_wait",    0,        nothing,     WRITES_MEMORY)                                     \
    /* (pointer, i32 bytes), both scalars that 16 divides. Asks a GPU to bring that memory into L2. */        \
    X(PREFETCH,     "prefetch",     2,        prefetch,    WRITES_MEMORY)                                     \
    /* ([tile]) and (i1 tile), with the function's text of index `text`. See FLAG_HEXADECIMAL. */             \
    /* No back end sees either: opt/reports.h or safety/guards.h lowers them, or they are removed. */         \
    X(PRINT,        "print",        VARIADIC, nothing,     WRITES_MEMORY)                                     \
    X(ASSERT,       "assert",       1,        nothing,     WRITES_MEMORY)                                     \
    /* (i1 tile, *u8 scalar), on a GPU. If any element is true, sets that byte of the host's, unless its */   \
    /* address is the constant 0. See FLAG_FATAL. It is not ordered with the kernel's own accesses. */        \
    X(ALARM,        "alarm",        2,        alarm,       WRITES_MEMORY)                                     \
                                                                                                              \
    /* (start, stop, step, carried...). The block takes (index, carried...) and yields the carried. The */    \
    /* index counts down if the step is negative. `num_stages` and `unroll_factor` are hints, or 0. */        \
    /* See FLAG_FLATTEN. */                                                                                   \
    X(FOR,          "for",          VARIADIC, for_loop,    0)                                                 \
    /* (carried...). Both blocks take the carried: the first yields one i1, the second the carried. */        \
    X(WHILE,        "while",        VARIADIC, while_loop,  0)                                                 \
    /* (i1 scalar). Always two blocks, which yield the results. */                                            \
    X(IF,           "if",           1,        branch,      0)                                                 \
    /* Ends every block, the function's too. There is no other exit. */                                       \
    X(YIELD,        "yield",        VARIADIC, nothing,     WRITES_MEMORY)                                     \
                                                                                                              \
    /* Made by the GPU back end, and described in gpu/schedule.h. */                                          \
    X(CONVERT,         "convert",         1,        unchanged,     PURE | GPU_ONLY)                           \
    X(SHARE,           "share",           1,        unchanged,     PURE | GPU_ONLY)                           \
    X(FETCH,           "fetch",           1,        unchanged,     PURE | GPU_ONLY)                           \
    X(BUFFER,          "buffer",          0,        buffer,        GPU_ONLY)                                  \
    X(SLOT,            "slot",            2,        slot,          PURE | GPU_ONLY)                           \
    X(COPY_ASYNC,      "copy_async",      3,        copy_async,    COPIES | GPU_ONLY)                         \
    X(COMMIT_COPIES,   "commit_copies",   0,        nothing,       WRITES_MEMORY | GPU_ONLY)                  \
    X(WAIT_COPIES,     "wait_copies",     VARIADIC, wait,          WRITES_MEMORY | GPU_ONLY)                  \
    X(COPY_TENSOR,     "copy_tensor",     VARIADIC, copy_tensor,   COPIES | GPU_ONLY)                         \
    X(MBARRIER_INIT,   "mbarrier_init",   1,        mbarriers,     WRITES_MEMORY | GPU_ONLY)                  \
    X(MBARRIER_INVAL,  "mbarrier_inval",  1,        mbarriers,     WRITES_MEMORY | GPU_ONLY)                  \
    X(MBARRIER_ARRIVE, "mbarrier_arrive", 1,        mbarrier,      WRITES_MEMORY | GPU_ONLY)                  \
    X(MBARRIER_WAIT,   "mbarrier_wait",   2,        mbarrier_wait, WRITES_MEMORY | GPU_ONLY)                  \
    X(SIGNAL_COPIES,   "signal_copies",   2,        signal_copies, WRITES_MEMORY | GPU_ONLY)                  \
    X(SHARE_INTO,      "share_into",      2,        share_into,    WRITES_MEMORY | GPU_ONLY)                  \
    X(STORE_TENSOR,    "store_tensor",    VARIADIC, store_tensor,  WRITES_MEMORY | GPU_ONLY)                  \
    X(WAIT_STORES,     "wait_stores",     VARIADIC, wait,          WRITES_MEMORY | GPU_ONLY)                  \
    X(BEGIN_TURNS,     "begin_turns",     0,        nothing,       WRITES_MEMORY | GPU_ONLY)                  \
    X(END_TURNS,       "end_turns",       0,        nothing,       WRITES_MEMORY | GPU_ONLY)                  \
    X(WAIT_DOTS,       "wait_dots",       VARIADIC, wait,          WRITES_MEMORY | GPU_ONLY)                  \
    X(PROXY_FENCE,     "proxy_fence",     0,        nothing,       WRITES_MEMORY | GPU_ONLY)
/* clang-format on */

#define AS_OP(id, ...) OP_##id,
typedef enum { EFT_OPS(AS_OP) OP_COUNT } Op;

typedef struct {
    const char *text;
    int operand_count;
    unsigned flags;
} OpInfo;
extern const OpInfo op_info[OP_COUNT];

/* The places of operands. */
enum { SOURCE };      /* Of any op that has one, and of GATHER, REDUCE and SCAN. */
enum { LEFT, RIGHT }; /* Of any that has two numbers. */
enum { SELECT_CONDITION, SELECT_IF_TRUE, SELECT_IF_FALSE };
enum { OFFSET_POINTERS, OFFSET_AMOUNTS };
enum { GATHER_SOURCE, GATHER_INDICES };
enum { DOT_A, DOT_B, DOT_ACCUMULATOR };
enum { POINTERS }; /* Of a load, store or atomic. */
enum { LOAD_POINTERS, LOAD_MASK, LOAD_OTHER };
enum {
    STORE_POINTERS,
    STORE_VALUE,
    STORE_MASK,
    ATOMIC_EXPECTED
};                                                  /* An atomic's are a store's, and one more. */
enum { WINDOW_BASE, WINDOW_VALUE, WINDOW_EXTENTS }; /* A load's value is its `other`. */
enum { CONDITION };                                 /* Of IF, ASSUME, ASSERT and ALARM. */
enum { ALARM_CONDITION, ALARM_ADDRESS };
enum { PREFETCH_POINTER, PREFETCH_BYTES };
enum { FOR_START, FOR_STOP, FOR_STEP, FOR_CARRIED };
enum { SLOT_BUFFER, SLOT_INDEX };
enum { COPY_DESTINATION, COPY_POINTERS, COPY_MASK };
enum { TENSOR_DESTINATION, TENSOR_BASE, TENSOR_MBARRIER, TENSOR_CONDITION, TENSOR_COORDINATES };
enum { SHARE_DESTINATION, SHARE_VALUE }; /* Of SHARE_INTO. */
enum { STORED_TILE, STORED_BASE, STORED_COORDINATES };
enum { MBARRIER, MBARRIER_PARITY };
enum { SIGNAL_MBARRIER, SIGNAL_CONDITION };

/* The places of blocks. */
enum { BODY }; /* Of FOR, REDUCE and SCAN. */
enum { WHILE_TEST, WHILE_BODY };
enum { IF_THEN, IF_ELSE };

#endif
