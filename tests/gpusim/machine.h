/* The state of a running block, as instruction handlers see it. */
#ifndef GPUSIM_MACHINE_H
#define GPUSIM_MACHINE_H

#include "program.h"

#include <setjmp.h>

#define ALL_LANES UINT32_MAX
#define FOR_EACH_BIT(bit, mask)                                                               \
    for (uint32_t rest_ = (mask), bit; rest_ && (bit = (uint32_t)__builtin_ctz(rest_), true); \
         rest_ &= rest_ - 1)

/* Fresh memory is filled with this byte: NaN in every floating-point format. */
enum { POISON = 0xFF };

/* Where shared memory appears among generic addresses: far from any host pointer. */
#define SHARED_WINDOW (1ULL << 62)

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
    LaneMask lanes;
    uint32_t size, line;
} AsyncCopy;

typedef struct {
    uint32_t index;
    Row *rows;
    LaneMask *written; /* For each row, the lanes that have written it. */
    LaneMask present, alive;
    LaneMask active;  /* The lanes at `pc`. Only while some are not does `lane_pc` matter. */
    LaneMask stalled; /* Diverged lanes that wait for the others. */
    uint32_t pc, lane_pc[LANES];
    uint32_t synchronized_at; /* The shared-memory clock at the last bar.warp.sync. */
    uint32_t committed_groups[LANES];
    VECTOR(AsyncCopy) copies;
} Warp;

typedef struct {
    uint8_t *bytes;
    uint32_t size;
    uint32_t *writes, *reads; /* A stamp for each byte; see shared.c. */
    LaneMask *writers;        /* Where several threads wrote the same value, the latest warp's lanes. */
    uint32_t *lines;          /* The PTX line that ran at each tick of the clock. */
    uint32_t clock, barrier_at;
} SharedMemory;

typedef struct {
    const Kernel *kernel;
    const uint8_t *parameters;
    uint32_t grid[3], block[3], dynamic_shared;
    int device;
    uint64_t budget; /* Warp instructions allowed to each block. */
} Launch;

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
    Warp warps[LANES];
    uint32_t warp_count;
    uint64_t budget_left;
    SharedMemory shared;
    Allocation recent; /* The last one accessed. */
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

/* execute.c */
CUresult run_kernel(const Launch *launch, char report[MESSAGE_SIZE]);
_Noreturn void fault(Step *step, uint32_t lane, CUresult status, const char *format, ...)
    __attribute__((format(printf, 4, 5)));
void check_written(Step *step, int input, LaneMask lanes);
void check_present(Step *step, LaneMask members);

/* memory.c */
uint8_t *global_bytes(Step *step, uint32_t lane, uint64_t address, uint32_t size, uint32_t alignment);

/* shared.c. An instruction ticks the clock once, before its accesses. */
void shared_create(SharedMemory *shared, uint32_t size);
void shared_destroy(SharedMemory *shared);
void shared_begin_block(SharedMemory *shared);
void shared_barrier(Step *step);
void shared_tick(Step *step);
const uint8_t *shared_read(Step *step, uint32_t lane, uint64_t address, uint32_t size);
void shared_write(Step *step, uint32_t lane, uint64_t address, const uint8_t *data, uint32_t size);
uint8_t *shared_atomic(Step *step, uint32_t lane, uint64_t address, uint32_t size);
uint32_t shared_begin_copy(Step *step, uint32_t lane, uint64_t address, const uint8_t *data, uint32_t size);
void shared_finish_copy(Step *step, uint32_t lane, const AsyncCopy *copy);

/* Decides whether this lane's address is a shared one, and if so makes it relative to the window. */
static inline bool resolve_shared(Space space, uint64_t *address) {
    if (space != SPACE_GENERIC || *address >> 32 != SHARED_WINDOW >> 32)
        return space == SPACE_SHARED;
    *address -= SHARED_WINDOW;
    return true;
}

#endif
