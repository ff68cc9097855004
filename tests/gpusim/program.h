/* PTX once it is decoded: kernels as arrays of instructions, each with the function that executes it. */
#ifndef GPUSIM_PROGRAM_H
#define GPUSIM_PROGRAM_H

#include "formats.h"
#include "gpusim.h"

#include <stdlib.h>

enum { LANES = 32, MAX_OPERANDS = 32, MESSAGE_SIZE = 1024 };

/* Shared addresses start here, as on sm_90, so that code which takes the base for zero is caught. */
enum { SHARED_BASE = 1024 };

/* One register of a whole warp. Each lane's value is zero-extended from the register's width. */
typedef uint64_t Row[LANES];
typedef uint32_t LaneMask;

/* The first rows of every warp: the target of `_`, then the special registers. */
// clang-format off
enum {
    SLOT_SINK, SLOT_TID, SLOT_NTID = SLOT_TID + 3, SLOT_CTAID = SLOT_NTID + 3, SLOT_NCTAID = SLOT_CTAID + 3,
    SLOT_LANEID = SLOT_NCTAID + 3, SLOT_WARPID, SLOT_SMID, SLOT_GLOBALTIMER, FIXED_SLOTS
};
// clang-format on

typedef struct {
    int32_t slot;  /* A row of the warp, or when negative the complement of an index into the constants. */
    uint32_t name; /* Where the module's text spells it. */
    uint8_t bits;
} Operand;

typedef struct Step Step;
typedef void Handler(Step *step);

typedef enum { FLOW_NEXT, FLOW_BRANCH, FLOW_EXIT } Flow;
typedef enum { SPACE_GLOBAL, SPACE_SHARED, SPACE_PARAM, SPACE_GENERIC } Space;

typedef struct {
    Handler *run;
    Handler *compare;      /* For setp with a Boolean operation, the comparison alone. */
    int64_t offset;        /* An address's displacement, a branch's target or a literal operand. */
    int32_t source_offset; /* The displacement of cp.async's second address. */
    int32_t mbarrier_offset;
    uint32_t first_operand; /* Outputs come first, then inputs, then the guard. */
    uint32_t line, source_line;
    uint32_t unchecked_inputs; /* A bit for each input that the handler itself checks for being written. */
    uint8_t output_count, input_count;
    uint8_t accumulator_count; /* Operands before the first, which wgmma updates in place. */
    bool guarded, guard_negated;
    bool converges; /* Lanes that have diverged wait here for the others. */
    bool is_branch_target;
    uint8_t flow, space, type, source_type, second_source_type;
    uint8_t variant, count; /* Their meaning is the handler's own. */
    FloatMode mode;
} Instruction;

#define VECTOR(Item)            \
    struct {                    \
        Item *items;            \
        size_t count, capacity; \
    }
#define PUSH(vector)                                                                                         \
    ((vector).items = make_room((vector).items, (vector).count, &(vector).capacity, sizeof *(vector).items), \
     &(vector).items[(vector).count++])

/* Test equipment has no use for surviving the host's memory running out. */
static inline void *must_have(void *memory) {
    if (!memory)
        abort();
    return memory;
}

static inline void *make_room(void *items, size_t count, size_t *capacity, size_t item_size) {
    if (count < *capacity)
        return items;
    *capacity = count ? 2 * count : 16;
    return must_have(realloc(items, *capacity * item_size));
}

typedef struct {
    uint32_t offset, size;
} Parameter;

typedef struct Program Program;

typedef struct {
    const Program *program;
    char *name;
    VECTOR(Instruction) code;
    VECTOR(Operand) operands;
    VECTOR(Parameter) parameters;
    uint32_t parameter_bytes, static_shared, slot_count;
    uint32_t required_block[3], max_threads, max_registers; /* Zero where the kernel does not say. */
    uint32_t dynamic_shared_limit, dynamic_shared_alignment;
    bool has_partial_barriers; /* An mbarrier, or a barrier with a thread count. */
    bool has_wgmma;
} Kernel;

static inline uint32_t dynamic_shared_start(const Kernel *kernel) {
    return (kernel->static_shared + kernel->dynamic_shared_alignment - 1) & -kernel->dynamic_shared_alignment;
}

struct Program {
    char *text;
    int version, target; /* 84 for PTX ISA 8.4; 80 for sm_80. */
    bool is_specific;    /* As sm_90a is. */
    VECTOR(Kernel) kernels;
    VECTOR(Row) constants;
};

/* Decodes PTX for a GPU and a driver. On failure the program is empty and `log` says why. */
CUresult parse_program(Program *program, const char *text, size_t length, int sm, int driver_isa,
                       char log[MESSAGE_SIZE]);
void free_program(Program *program);

/* Replaces register numbers, which run from FIXED_SLOTS up to `register_count`, by rows. */
void assign_slots(Kernel *kernel, size_t register_count);

#endif
