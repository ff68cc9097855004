/* Loads, stores and atomics: the only routines that touch the user's memory.
 *
 * Each row is cut into runs of unmasked lanes. A run whose addresses turn out to be consecutive is checked
 * and copied as one, and any other lane by lane, so speed never rests on a promise that could be wrong. */
#include "base/bits.h"
#include "cpu/numbers.h"
#include "cpu/program.h"

/* No system maps the first page, so even a pointer of unknown origin is known to be wrong there. */
enum { LOWEST_ADDRESS = 4096 };

typedef struct {
    uintptr_t start, length;
} Storage;

static Storage storage_of(const Step *step, const Worker *worker) {
    const CpuArgument *origin =
        step->access.origin == UNKNOWN_ORIGIN ? NULL : &worker->arguments[step->access.origin];
    if (!origin || !origin->storage_end)
        return (Storage){LOWEST_ADDRESS, UINTPTR_MAX - LOWEST_ADDRESS};
    return (Storage){origin->storage_start, origin->storage_end - origin->storage_start};
}

INLINE bool holds(Storage storage, uintptr_t address, size_t bytes) {
    return bytes <= storage.length && address - storage.start <= storage.length - bytes;
}

/* One row of an access. */
typedef struct {
    Access access;
    Storage storage;
    uintptr_t base;
    const void *offsets;
    const uint8_t *mask;
    int count;
    bool is_mask_uniform;
} Row;

INLINE Row row_at(const Step *step, const Worker *worker, const int *places, Storage storage, int index) {
    return (Row){step->access,
                 storage,
                 *(const uint64_t *)row_of(step, worker, places, ACCESS_BASE, index),
                 row_of(step, worker, places, ACCESS_OFFSETS, index),
                 row_of(step, worker, places, ACCESS_MASK, index),
                 step->axes[0].extent,
                 step->axes[0].strides[ACCESS_MASK] == 0};
}

INLINE uintptr_t address_of(const Row *row, int lane) {
    int64_t offset = row->access.offset_bytes == 4 ? ((const int32_t *)row->offsets)[lane]
                                                   : ((const int64_t *)row->offsets)[lane];
    return row->base + (uintptr_t)offset * (uintptr_t)row->access.scale;
}

/* The first lane from `lane` on whose mask is `wanted`, or the end of the row. */
INLINE int find_lane(const Row *row, int lane, bool wanted) {
    if (lane == row->count || row->mask[row->is_mask_uniform ? 0 : lane] == wanted)
        return lane;
    const uint8_t *found =
        row->is_mask_uniform ? NULL : memchr(row->mask + lane, wanted, (size_t)(row->count - lane));
    return found ? (int)(found - row->mask) : row->count;
}

/* Comparing the ends is a quick way out, and also rules out offsets that wrap on the way. */
INLINE bool is_consecutive(const Row *row, int first, int end) {
    const Access *access = &row->access;
    return address_of(row, end - 1) - address_of(row, first) ==
               (uintptr_t)(end - 1 - first) * access->bytes &&
           access->is_progression((const char *)row->offsets + first * access->offset_bytes, end - first,
                                  access->scale == 1 ? access->bytes : 1);
}

INLINE void move(bool is_store, char *tile, uintptr_t address, size_t bytes) {
    memcpy(is_store ? (void *)address : tile, is_store ? tile : (void *)address, bytes);
}

INLINE Fault move_lanes(Worker *worker, Row row, int first, int end, bool is_store, char *tile, int bytes) {
    for (int lane = first; lane < end; lane++) {
        uintptr_t address = address_of(&row, lane);
        if (!holds(row.storage, address, bytes)) {
            worker->fault_address = address;
            return FAULT_OUT_OF_BOUNDS;
        }
        move(is_store, tile + lane * bytes, address, bytes);
    }
    return FAULT_NONE;
}

INLINE Fault move_run(Worker *worker, const Row *row, int first, int end, bool is_store, char *tile) {
    size_t bytes = (size_t)(end - first) * row->access.bytes;
    if (end - first > 2 && is_consecutive(row, first, end) &&
        holds(row->storage, address_of(row, first), bytes)) {
        move(is_store, tile + first * row->access.bytes, address_of(row, first), bytes);
        return FAULT_NONE;
    }
    switch (row->access.bytes) {
    case 1: return move_lanes(worker, *row, first, end, is_store, tile, 1);
    case 2: return move_lanes(worker, *row, first, end, is_store, tile, 2);
    case 4: return move_lanes(worker, *row, first, end, is_store, tile, 4);
    default: return move_lanes(worker, *row, first, end, is_store, tile, 8);
    }
}

INLINE Fault transfer(const Step *step, Worker *worker, const int *places, bool is_store) {
    Storage storage = storage_of(step, worker);
    for (int index = 0; index < step->axes[1].extent; index++) {
        Row row = row_at(step, worker, places, storage, index);
        char *value = row_of(step, worker, places, ACCESS_VALUE, index);
        char *tile = is_store ? value : row_of(step, worker, places, ACCESS_RESULT, index);
        for (int end = 0, bytes = row.access.bytes; end < row.count;) {
            int first = find_lane(&row, end, true);
            if (!is_store && first > end)
                memcpy(tile + end * bytes, value + end * bytes, (size_t)(first - end) * bytes);
            end = find_lane(&row, first, false);
            Fault fault = move_run(worker, &row, first, end, is_store, tile);
            if (fault)
                return fault;
        }
    }
    return FAULT_NONE;
}

Fault run_load(const Step *step, Worker *worker, const int *places) {
    return transfer(step, worker, places, false);
}

Fault run_store(const Step *step, Worker *worker, const int *places) {
    return transfer(step, worker, places, true);
}

/* Atomics. Every kind is a loop around one sequentially consistent compare-and-swap, on zero-extended bits.
 */

static uint64_t combine_floats(AtomicKind kind, Dtype dtype, uint64_t old, uint64_t value) {
    if (dtype == F64) {
        double a = double_of_bits(old), b = double_of_bits(value);
        return bits_of_double(kind == ATOMIC_ADD   ? a + b
                              : kind == ATOMIC_MIN ? min_double(a, b, false)
                                                   : max_double(a, b, false));
    }
    float a = dtype == F32 ? float_of_bits((uint32_t)old) : widen_float(dtype, (uint32_t)old);
    float b = dtype == F32 ? float_of_bits((uint32_t)value) : widen_float(dtype, (uint32_t)value);
    float combined = kind == ATOMIC_ADD   ? a + b
                     : kind == ATOMIC_MIN ? min_float(a, b, false)
                                          : max_float(a, b, false);
    return dtype == F32 ? bits_of_float(combined) : narrow_float(dtype, combined, false);
}

static uint64_t combine(AtomicKind kind, Dtype dtype, uint64_t old, uint64_t value) {
    if (is_float(dtype) && kind <= ATOMIC_MAX)
        return combine_floats(kind, dtype, old, value);
    int width = dtype_info[dtype].bits;
    uint64_t sign = (uint64_t)is_signed(dtype) << (width - 1);
    switch (kind) {
    case ATOMIC_ADD: return (old + value) & low_bits(width);
    case ATOMIC_MIN: return (value ^ sign) < (old ^ sign) ? value : old;
    case ATOMIC_MAX: return (value ^ sign) > (old ^ sign) ? value : old;
    case ATOMIC_AND: return old & value;
    case ATOMIC_OR: return old | value;
    case ATOMIC_XOR: return old ^ value;
    default: return value;
    }
}

/* A compare-and-swap that does not match writes nothing, so spinning on a lock does not slow its holder. */
#define DEFINE_UPDATE(width)                                                                               \
    static void update_##width(AtomicKind kind, Dtype dtype, void *address, void *out, const void *value,  \
                               const void *expected) {                                                     \
        typedef uint##width##_t Bits;                                                                      \
        Bits old = __atomic_load_n((Bits *)address, __ATOMIC_SEQ_CST), given = *(const Bits *)value;       \
        Bits match = kind == ATOMIC_CAS ? *(const Bits *)expected : 0;                                     \
        while ((kind != ATOMIC_CAS || old == match) &&                                                     \
               !__atomic_compare_exchange_n((Bits *)address, &old, (Bits)combine(kind, dtype, old, given), \
                                            true, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))                     \
            continue;                                                                                      \
        *(Bits *)out = old;                                                                                \
    }
DEFINE_UPDATE(8)
DEFINE_UPDATE(16)
DEFINE_UPDATE(32)
DEFINE_UPDATE(64)

Fault run_atomic(const Step *step, Worker *worker, const int *places) {
    Storage storage = storage_of(step, worker);
    AtomicKind kind = (AtomicKind)step->inst->attributes.mode;
    Dtype dtype = result(step->inst)->type.dtype;
    int bytes = step->access.bytes;
    void (*update)(AtomicKind, Dtype, void *, void *, const void *, const void *) = bytes == 1   ? update_8
                                                                                    : bytes == 2 ? update_16
                                                                                    : bytes == 4 ? update_32
                                                                                                 : update_64;
    for (int index = 0; index < step->axes[1].extent; index++) {
        Row row = row_at(step, worker, places, storage, index);
        char *out = row_of(step, worker, places, ACCESS_RESULT, index);
        const char *value = row_of(step, worker, places, ACCESS_VALUE, index);
        const char *expected = row_of(step, worker, places, ACCESS_EXPECTED, index);
        memset(out, 0, (size_t)row.count * bytes);
        for (int lane = 0; (lane = find_lane(&row, lane, true)) < row.count; lane++) {
            uintptr_t address = worker->fault_address = address_of(&row, lane);
            if (!holds(storage, address, bytes))
                return FAULT_OUT_OF_BOUNDS;
            if (address & (bytes - 1))
                return FAULT_MISALIGNED;
            int at = lane * bytes;
            update(kind, dtype, (void *)address, out + at, value + at, expected + at);
        }
    }
    return FAULT_NONE;
}
