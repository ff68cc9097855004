/* The state of a running block, as instruction handlers see it. */
#ifndef GPUSIM_MACHINE_H
#define GPUSIM_MACHINE_H

#include "program.h"

#include <setjmp.h>

#define ALL_LANES UINT32_MAX
#define FOR_EACH_BIT(bit, mask)                                                                   \
    for (uint32_t rest_ = (mask), (bit); rest_ && ((bit) = (uint32_t)__builtin_ctz(rest_), true); \
         rest_ &= rest_ - 1)

/* Fresh memory is filled with this byte: NaN in every floating-point format. */
enum { POISON = 0xFF };

/* Where shared memory and the parameters appear among generic addresses: far from any host pointer. */
#define SHARED_WINDOW (1ULL << 62)
#define PARAMETER_WINDOW (1ULL << 61)

/* Those who access shared memory: the warps, then the copies that complete on each mbarrier. */
enum { MAX_WARPS = 32, AGENTS = 64 };
enum { WARPGROUP = 4, BARRIERS = 16, CHUNK = 16 };

/* A vector clock: for each agent, the time up to which its accesses are known to have happened, and the time
 * up to which a fence.proxy.async has also followed them. */
typedef struct {
    uint32_t seen[AGENTS], fenced[AGENTS];
} Knowledge;

enum { EVERY_DEVICE = -1 };

typedef struct {
    uint64_t start, size;
    int device; /* EVERY_DEVICE for page-locked host memory. */
    bool is_owned;
} Allocation;

/* The allocation that holds all of these bytes, or NULL. The caller holds the driver's lock. */
const Allocation *find_allocation(uint64_t address, uint64_t size);
const Allocation *nearest_allocation(uint64_t address);

/* One cp.async instruction that some lanes have not yet waited for. */
typedef struct {
    uint32_t offsets[LANES], groups[LANES];
    LaneMask lanes, handed_over; /* The second to an mbarrier. */
    uint32_t size, line;
} AsyncCopy;

/* Bytes that a thread began to copy into shared memory. */
typedef struct {
    uint32_t offset, size, thread, line;
    uint32_t phase; /* Of the mbarrier on which they complete. */
} Delivery;

/* A chunk of shared memory that a wgmma or a bulk store may read until its group is waited for. */
typedef struct {
    uint32_t offset, lane, group, line;
} Pin;
typedef VECTOR(Pin) Pins;

/* What the rules of wgmma need to know about a register. Groups and fences count from one. */
typedef struct {
    uint32_t group, line;                 /* Of the latest wgmma that uses it. */
    uint32_t accumulators;                /* How many that wgmma has, if this is one of them. */
    uint32_t read_before, written_before; /* The fence that follows each latest ordinary access. */
} RegisterUse;

/* An instruction that a whole warpgroup must execute alike. */
typedef struct {
    const Instruction *instruction;
    uint64_t operands[2];
} GroupStep;

typedef struct {
    uint32_t expected, arrived; /* In warps. */
    bool has_true_predicate;
    Knowledge known;
} Barrier;

typedef struct {
    uint32_t offset, phase;
    int32_t expected, pending, pending_bytes;
    Knowledge arriving, completed;
    VECTOR(Delivery) deliveries; /* Those that no thread has yet seen complete. */
} Mbarrier;

typedef struct {
    uint32_t index;
    Row *rows;
    LaneMask *written; /* For each row, the lanes that have written it. */
    LaneMask present, alive;
    LaneMask active;  /* The lanes at `pc`. Only while some are not does `lane_pc` matter. */
    LaneMask stalled; /* Diverged lanes that wait for the others. */
    uint32_t pc, lane_pc[LANES];
    const Instruction *stopped_at;     /* Where it last gave way to the other warps. */
    const Barrier *barrier;            /* The one that holds it, if any. */
    bool is_reducing, barrier_outcome; /* Of bar.red. */
    Knowledge known;
    uint32_t committed_groups[LANES];
    VECTOR(AsyncCopy) copies;
    uint32_t bulk_groups[LANES];
    Pins bulk_pins, wgmma_pins;
    RegisterUse *uses; /* For each row, in kernels with wgmma. */
    uint32_t wgmma_fences, wgmma_committed, wgmma_finished;
    uint32_t group_steps, registers;
} Warp;

typedef struct {
    uint8_t *bytes;
    uint32_t size;
    uint32_t *writes, *reads; /* A stamp for each byte; see shared.c. */
    LaneMask *writers;        /* Where several threads wrote the same value, the latest warp's lanes. */
    uint32_t *lines;          /* The PTX line that ran at each tick of the clock. */
    bool *finished_copies;    /* Whether each tick was a wait for cp.async. */
    uint32_t clock, barrier_at;
    uint32_t read_planes;      /* One, or one for each warp. */
    uint32_t *pins, pin_count; /* How many there are on each chunk, and in all. */
} SharedMemory;

typedef struct {
    const Kernel *kernel;
    const uint8_t *parameters;
    uint32_t grid[3], block[3], dynamic_shared;
    int device;
    uint64_t budget;    /* Warp instructions allowed to each block. */
    uint32_t registers; /* Of each thread, until setmaxnreg. */
    bool checks_fences, checks_copy_fences;
    bool is_cooperative;
} Launch;

typedef enum { TURN_GOES_ON, TURN_ENDS, TURN_ENDS_AND_REPEATS } Turn;

/* A handler computes `out` from `in`. It may fill lanes outside `mask` and bits above an output's width,
 * since the executor keeps neither; only side effects and reports have to respect the mask. */
struct Step {
    _Alignas(64) Row out[MAX_OPERANDS];
    const uint64_t *in[MAX_OPERANDS];
    const Instruction *instruction;
    LaneMask mask;
    Warp *warp;

    Launch launch;
    uint32_t block_index[3];
    Warp warps[MAX_WARPS];
    uint32_t warp_count;
    uint64_t budget_left;
    SharedMemory shared;
    Barrier barriers[BARRIERS];
    VECTOR(Mbarrier) mbarriers;
    VECTOR(GroupStep) group_steps[MAX_WARPS / WARPGROUP];
    uint32_t spare_registers;
    Turn turn;            /* A handler sets this to give way to the other warps. */
    uint32_t idle_rounds; /* Whatever may let a waiting warp go on clears this. */
    Allocation recent;    /* The last one accessed. */
    jmp_buf escape;
    CUresult status;
    char *report;
};

/* Defines a handler from an expression in one lane's inputs a, b, c and d and the type's `sign` and `bits`.
 */
#define LANEWISE(name, expression)                                                                     \
    static void name(Step *step) {                                                                     \
        const uint64_t *as = step->in[0], *bs = step->in[1], *cs = step->in[2], *ds = step->in[3];     \
        const uint64_t sign = sign_bit(step->instruction->type), variant = step->instruction->variant; \
        const int bits = type_info[step->instruction->type].bits;                                      \
        Row result;                                                                                    \
        for (int lane = 0; lane < LANES; lane++) {                                                     \
            const uint64_t a = as[lane], b = bs[lane], c = cs[lane], d = ds[lane];                     \
            (void)a, (void)b, (void)c, (void)d, (void)sign, (void)bits, (void)variant;                 \
            result[lane] = (expression);                                                               \
        }                                                                                              \
        memcpy(step->out[0], result, sizeof result);                                                   \
    }

static inline LaneMask true_lanes(const uint64_t *predicates) {
    uint64_t mask = 0;
    for (uint64_t lane = 0; lane < LANES; lane++)
        mask |= (predicates[lane] & 1) << lane;
    return (LaneMask)mask;
}

static inline uint32_t first_lane(LaneMask mask) {
    return (uint32_t)__builtin_ctz(mask);
}

static inline const Operand *outputs_of(const Step *step) {
    return step->launch.kernel->operands.items + step->instruction->first_operand;
}

/* barriers.c */
void publish(const Step *step, Knowledge *into); /* Adds all that the running warp has done or knows of. */
void join(Knowledge *into, const Knowledge *from);
void complete_block_barrier(Step *step); /* If every warp has reached it. */
void check_warpgroup(Step *step, uint64_t first_operand, uint64_t second_operand);
void check_warpgroups_finished(Step *step);

/* mbarrier.c. Counts bytes that were begun with shared_begin_copy towards the mbarrier at `address`. */
void complete_on_mbarrier(Step *step, uint32_t lane, uint64_t address, uint32_t offset, uint32_t size);

/* wgmma.c */
void check_register_uses(Step *step);

/* execute.c */
CUresult run_kernel(const Launch *launch, char report[MESSAGE_SIZE]);
_Noreturn void fault(Step *step, uint32_t lane, CUresult status, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void check_written(Step *step, int input, LaneMask lanes);
void check_present(Step *step, LaneMask members);

/* memory.c */
uint8_t *global_bytes(Step *step, uint32_t lane, uint64_t address, uint32_t size, uint32_t alignment);

/* shared.c. An instruction ticks the clock once, before its accesses. */
void shared_create(SharedMemory *shared, uint32_t size, uint32_t read_planes);
void shared_destroy(SharedMemory *shared);
void shared_begin_block(SharedMemory *shared);
void shared_barrier(Step *step);
void shared_tick(Step *step);
const uint8_t *shared_read(Step *step, uint32_t lane, uint64_t address, uint32_t size);
void shared_write(Step *step, uint32_t lane, uint64_t address, const uint8_t *data, uint32_t size);
uint8_t *shared_atomic(Step *step, uint32_t lane, uint64_t address, uint32_t size);
uint32_t shared_begin_copy(Step *step, uint32_t lane, uint64_t address, const uint8_t *data, uint32_t size);
void shared_finish_copy(Step *step, uint32_t lane, const AsyncCopy *copy);
void shared_deliver(Step *step, const Delivery *delivery, uint32_t agent);
/* Reads a chunk through the async proxy. Nothing may write it until `lane` has finished that group. */
const uint8_t *shared_pin(Step *step, Pins *pins, uint32_t lane, uint64_t address, uint32_t group);
void shared_unpin(Step *step, Pins *pins, uint32_t lane, int64_t finished_groups);

/* Exchanges the chunks within each `span` bytes according to the address's 128-byte row. */
static inline uint32_t swizzled(uint32_t address, uint32_t span, uint32_t first_row) {
    return address ^ ((address / 128 - first_row) * CHUNK & (span - 1));
}

/* Decides whether this lane's address is a shared one, and if so makes it relative to the window. */
static inline bool resolve_shared(Space space, uint64_t *address) {
    if (space != SPACE_GENERIC || *address >> 32 != SHARED_WINDOW >> 32)
        return space == SPACE_SHARED;
    *address -= SHARED_WINDOW;
    return true;
}

#endif
