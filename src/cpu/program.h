/* A planned CPU program: a flat list of steps over one workspace per thread.
 *
 * Every tile has a fixed place in the workspace and fixed strides, so a step is a routine, the places of its
 * operands, and a nest of loops over them. The routine runs the two innermost loops itself. Everything else
 * that the IR can say (views, narrow types, reductions, carried values) is spelt out in such steps by the
 * planner, which planner.h describes. */
#ifndef EFT_CPU_PROGRAM_H
#define EFT_CPU_PROGRAM_H

#include "cpu/cpu.h"
#include "cpu/lookahead.h"
#include "ir/origins.h"

enum { MAX_OPERANDS = 8, TILE_ALIGNMENT = 64, NO_LOAN = 0 };

/* A distance in bytes from the start of the workspace. */
typedef ptrdiff_t Place;

/* The user's memory, standing in for a buffer of the workspace (loans.c). All zero if it does not. */
typedef struct {
    Place displacement;
    uintptr_t start, end;
} Loan;

/* One loop of a step. */
typedef struct {
    int extent;
    int strides[MAX_OPERANDS]; /* In bytes. */
} Axis;

/* Why a program stopped. */
typedef enum {
    FAULT_NONE,
    FAULT_OUT_OF_BOUNDS,
    FAULT_MISALIGNED,
    FAULT_ZERO_STEP,
    FAULT_RACE,
    FAULT_NO_MEMORY,
    FAULT_DEADLOCK,
} Fault;

typedef struct Races Races;
typedef struct Pages Pages;

/* Beside a parameter's index, and UNKNOWN_ORIGIN for a pointer that is made from an integer. */
enum {
    TRACED_ORIGIN = -2,  /* The step before the access finds it, and leaves it in the worker. */
    CHECKED_ORIGIN = -3, /* Each lane has its own, and that step has checked them. */
};

/* The earlier store of a race. */
typedef struct {
    int64_t program;
    const Inst *store;
} Rival;

/* What a program runs with. */
typedef struct {
    char *workspace;
    const Argument *arguments;
    bool trusts_arguments;
    int traced_origin;
    Pages *pages; /* NULL until a pointer of unknown extent is used. */
    uintptr_t fault_address;
    uintptr_t *last_addresses; /* By Access.index. */
    Loan *loans;
    int loan_count;
    Lookahead lookahead;
    Races *races;    /* NULL unless the launch finds them. */
    int64_t program; /* The index of the one running. */
    Rival rival;
    bool has_changed_memory; /* By an atomic, since this was last cleared. */
} Worker;

typedef struct Step Step;

/* Covers step->axes[0], the columns, and step->axes[1], the rows. Operand i starts `places[i]` bytes into the
 * workspace. Operand 0 is the result, if there is one. It overlaps no other, except that an element-wise
 * routine's may be the same as any operand, and a dot's the same as its accumulator. */
typedef Fault (*Routine)(const Step *step, Worker *worker, const Place *places);

/* Whether `count` integers, one after another, differ by `difference`, wrapping around. */
typedef bool (*ProgressionTest)(const void *numbers, int count, int difference);

/* Rows of elements, anywhere in memory. */
typedef struct {
    char *start;
    ptrdiff_t column_stride, row_stride; /* In bytes. */
} Plane;

/* The two do not overlap. */
typedef void (*Copy)(const Plane *to, const Plane *from, int columns, int rows);

/* The operands of a load, store or atomic. A lane is accessed if its ROW_MASK and its MASK are true, at
 * BASE + (SHIFT + OFFSETS) * scale, the inner sum wrapping as OFFSETS' type does. BASE, SHIFT and ROW_MASK
 * are the same all along a row; OFFSETS and MASK are either that or dense. A store's RESULT is unused, and a
 * load's VALUE is what masked lanes get. */
enum {
    ACCESS_RESULT,
    ACCESS_BASE,
    ACCESS_SHIFT,
    ACCESS_OFFSETS,
    ACCESS_ROW_MASK,
    ACCESS_MASK,
    ACCESS_VALUE,
    ACCESS_EXPECTED
};

typedef VECTOR(int) Origins;

typedef struct {
    int bytes;        /* Of an element. */
    int offset_bytes; /* 4 or 8; offsets are signed. */
    int scale;
    int index;          /* Among the program's accesses. */
    int sibling;        /* The last one before it with the same origin, or else itself. */
    int moves_ahead;    /* How far it looks ahead. */
    int origin;         /* The parameter that the pointers derive from, if it is not negative. */
    bool has_ramp;      /* The offsets are known to be a progression. */
    bool is_invariant;  /* Its lanes are the same each time, so a loan once made stands. */
    bool is_simple_row; /* One row of one argument, along a ramp, and masked as a whole if at all. */
    const ProgressionTest *progression_tests; /* On 32 and 64 bits. */
    Copy copy;
    int loan;        /* The one that a load or a claim may make, or that a store's claim may have made. */
    Origins avoided; /* The parameters whose storage a load's loan must lie outside. */
} Access;

/* What a link of a chain does to the value so far, `x`, given one of the step's operands, `y`. */
typedef enum {
    LINK_ADD,
    LINK_SUBTRACT,
    LINK_SUBTRACT_FROM,
    LINK_MULTIPLY,
    LINK_DIVIDE,
    LINK_DIVIDE_INTO,
    LINK_KEEP, /* x where the next operand, a mask, is true, and elsewhere y, which is uniform. */
    LINK_SQUARE,
    LINK_UNIFORM = 8, /* Added to the kind if y is the same all along a row. */
} LinkKind;

/* Several ops on fp32 in one step, starting from operand 1 (chains.c). Rows have at least CHAIN_LANES. */
enum { MAX_LINKS = 12, CHAIN_LANES = 64 };
typedef struct {
    uint8_t kind, operand;
} Link;
typedef struct {
    int length;
    Link links[MAX_LINKS];
} Chain;

typedef enum {
    STEP_COMPUTE,     /* Calls the routine, which only writes the result. */
    STEP_EFFECT,      /* Calls the routine, which may also fault or touch the user's memory. */
    STEP_JUMP,        /* Goes to the target. */
    STEP_JUMP_UNLESS, /* Goes there if operand 1, an i1, is false. */
    STEP_COUNT_DOWN,  /* Goes there if operand 1, a u64, is zero, and otherwise decrements it. */
    STEP_RETRY,       /* A jump that closes a loop in which a program may be waiting for another. */
    STEP_END,
} StepKind;

struct Step {
    StepKind kind;
    int rank; /* At least 2. */
    /* If not zero, this many steps from here take turns, once for each position along their axes[2]. */
    int run_length;
    bool is_one_call; /* Of its routine: it has no outer loops, and begins no run. */
    Routine routine;  /* NULL for a jump or the end. */
    Place places[MAX_OPERANDS];
    uint8_t loans[MAX_OPERANDS]; /* That displace them. */
    unsigned borrowers;          /* A bit for each that has one. */
    Axis axes[MAX_RANK];         /* Innermost first. */
    union {
        int target; /* A step's index. */
        uint64_t constant;
        Access access;
        Copy copy;
        Chain chain;
        struct {
            bool holds_below, counts_equal_as_below;
        } ramp;
        int depth; /* Of a dot: the columns of its first operand, and the rows of its second. */
        struct {
            int bytes, extent, stride; /* The source's elements, and the axis that is picked from. */
        } gather;
    };
    const Inst *inst;
};

struct CpuProgram {
    const Function *function;
    const Step *steps;
    int entry; /* The steps before it depend only on the arguments, and run once for each thread. */
    int workspace_bytes;
    int access_count, last_addresses_place;
    int loan_count, loans_place;
    int arguments_place; /* Eight bytes for each. */
    int grid_place;      /* Three i32 extents. */
    int program_place;   /* Three i32 ids. */
    double cost;         /* A guess at one program's time, in nanoseconds. */
    bool may_wait;       /* For another program. */
};

/* Routines that are compiled once for each instruction set (simd/). */

/* Flags that are not in the IR. */
enum {
    FLAG_TO_ODD =
        1 << 30, /* An inexact result gets its last bit set, which makes a second rounding harmless. */
    FLAG_UNIFORM_A = 1 << 27, /* The first operand is the same all along a row. */
    FLAG_UNIFORM_B = FLAG_UNIFORM_A << 1,
    FLAG_UNIFORM_C = FLAG_UNIFORM_A << 2,
};

/* Operands are dense along the columns unless a flag says otherwise. Where signedness makes no difference,
 * only the unsigned is listed. */
typedef struct {
    Op op;
    unsigned flags;
    Dtype from, to;
    Routine routine; /* NULL if it is left to the baseline. */
    Routine single;  /* Quicker for one element; may be NULL. */
} MapRoutine;

/* A row that is folded is a multiple of FOLD_LANES, or else at least LONG_ROW.
 *
 * A sum's order does not depend on the size of a vector, so every instruction set rounds alike. Each block of
 * SUM_BLOCK terms is dealt out to SUM_LANES partial sums, which are then added by halves, and the blocks are
 * added in turn. So zeros at the end of a long row change no rounding. A short row that SUM_LANES does not
 * divide has FOLD_LANES partial sums. */
enum { FOLD_LANES = 32, SUM_LANES = 2 * FOLD_LANES, LONG_ROW = 256, SUM_BLOCK = 4096 };
/* A longer one is halved first, to keep the error of its sum small. */
enum { LONGEST_FOLD = 64 * SUM_BLOCK };

/* Whether a row that is folded has at most one block, and needs no padding. */
static inline bool is_one_block(int length) {
    return length < LONG_ROW || (length <= SUM_BLOCK && length % SUM_LANES == 0);
}

typedef struct {
    const MapRoutine *maps;
    int map_count;
    Routine chain;
    Copy copies[4];            /* By the logarithm of the element size. */
    Routine dots[DTYPE_COUNT]; /* (result, a, b, c). The result and c are dense along the columns. */
    Routine folds[OP_COUNT];   /* (one result for each row, dense rows) of fp32, where the op has one. */
    /* (one result for each row, dense rows of this dtype, dense rows of fp32): the sum of their products.
     * Rows of a narrow dtype are one block. */
    Routine inner_products[DTYPE_COUNT];
    /* (one result for each row, dense rows, one centre for each row) of fp32: the sum in a variance. */
    Routine squared_deviations;
    ProgressionTest progression_tests[2]; /* On 32 and 64 bits. */
} Routines;

/* Each is NULL if this processor cannot run it. */
const Routines *baseline_routines(void);
const Routines *avx2_routines(void);
const Routines *avx512_routines(void);

/* plan_cpu_program, with the choice of instruction set left to the caller. */
CpuProgram *plan_with_routines(Function *function, const Routines *routines);

/* The other routines (access.c, atomic.c, storage.c and routines.c). */

Fault run_load(const Step *step, Worker *worker, const Place *places);
Fault run_store(const Step *step, Worker *worker, const Place *places);
/* Has the operands of the store that follows it, and lends their memory to the value if it can. */
Fault run_claim(const Step *step, Worker *worker, const Place *places);
Fault run_atomic(const Step *step, Worker *worker, const Place *places);
/* These two go before an access whose origin is traced. The first takes (nothing, i32 origin), and the second
 * (nothing, pointers, mask, origins). */
Fault run_note_origin(const Step *step, Worker *worker, const Place *places);
Fault run_check_origins(const Step *step, Worker *worker, const Place *places);
Fault run_copy(const Step *step, Worker *worker, const Place *places);
Fault run_timer(const Step *step, Worker *worker, const Place *places);
Fault run_constant(const Step *step, Worker *worker, const Place *places);
/* (result, pointer, offset), all scalars. The size of an element is step->constant. */
Fault run_offset_by_i32(const Step *step, Worker *worker, const Place *places);
Fault run_offset_by_u64(const Step *step, Worker *worker, const Place *places);
Fault run_arange(const Step *step, Worker *worker, const Place *places);
/* (i1 result, ramp, shift, bound) compares `ramp + shift` with `bound`, all i32. The ramp goes up by one
 * along a row, and the other two stay the same. */
Fault run_compare_ramp(const Step *step, Worker *worker, const Place *places);
/* (result, source, indices), where the source's stride along the picked axis is in step->gather. */
Fault run_gather(const Step *step, Worker *worker, const Place *places);
Fault run_histogram(const Step *step, Worker *worker, const Place *places);
/* (u64 result, start, stop, step), widened to 64 bits from the type of the loop's index. */
Fault run_count_trips(const Step *step, Worker *worker, const Place *places);

/* races.c. The first gives NULL if there is no memory, and the last stands in for the step's routine. */
Races *open_races(void);
void close_races(Races *races);
Fault run_watching_races(const Step *step, Worker *worker, const Place *places);

static inline int origin_of(const Step *access, const Worker *worker) {
    return access->access.origin == TRACED_ORIGIN ? worker->traced_origin : access->access.origin;
}

/* Where a row of one operand starts. */
static inline void *row_of(const Step *step, const Worker *worker, const Place *places, int index, int row) {
    return worker->workspace + (places[index] + row * step->axes[1].strides[index]);
}

static inline Plane plane_of(const Step *step, const Worker *worker, const Place *places, int index) {
    return (Plane){.start = worker->workspace + places[index],
                   .column_stride = step->axes[0].strides[index],
                   .row_stride = step->axes[1].strides[index]};
}

/* The same plane, starting at another of its elements. */
static inline Plane moved(Plane plane, ptrdiff_t column, ptrdiff_t row) {
    plane.start += column * plane.column_stride + row * plane.row_stride;
    return plane;
}

#endif
