/* Atomics. Every kind is a loop around one sequentially consistent compare-and-swap, on zero-extended bits.
 */
#include "base/bits.h"
#include "cpu/access.h"

static double combine_doubles(AtomicKind kind, double a, double b) {
    switch (kind) {
    case ATOMIC_ADD: return a + b;
    case ATOMIC_MIN: return min_double(a, b, false);
    default: return max_double(a, b, false);
    }
}

static float combine_singles(AtomicKind kind, float a, float b) {
    switch (kind) {
    case ATOMIC_ADD: return a + b;
    case ATOMIC_MIN: return min_float(a, b, false);
    default: return max_float(a, b, false);
    }
}

static uint64_t combine_floats(AtomicKind kind, Dtype dtype, uint64_t old, uint64_t value) {
    if (dtype == F64)
        return bits_of_double(combine_doubles(kind, double_of_bits(old), double_of_bits(value)));
    float a = dtype == F32 ? float_of_bits((uint32_t)old) : widen_float(dtype, (uint32_t)old);
    float b = dtype == F32 ? float_of_bits((uint32_t)value) : widen_float(dtype, (uint32_t)value);
    float combined = combine_singles(kind, a, b);
    return dtype == F32 ? bits_of_float(combined) : narrow_float(dtype, combined, false);
}

static uint64_t combine(AtomicKind kind, Dtype dtype, uint64_t old, uint64_t value) {
    if (is_float(dtype) && !is_swap(kind))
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

/* Returns whether the memory changed. A compare-and-swap that does not match writes nothing, so spinning on a
 * lock does not slow its holder. */
#define DEFINE_UPDATE(width)                                                                              \
    static bool update_##width(AtomicKind kind, Dtype dtype, void *address, void *out, const void *value, \
                               const void *expected) {                                                    \
        typedef uint##width##_t Bits;                                                                     \
        Bits old = __atomic_load_n((Bits *)address, __ATOMIC_SEQ_CST), updated;                           \
        bool matches;                                                                                     \
        do {                                                                                              \
            matches = kind != ATOMIC_CAS || old == *(const Bits *)expected;                               \
            updated = (Bits)combine(kind, dtype, old, *(const Bits *)value);                              \
        } while (matches && !__atomic_compare_exchange_n((Bits *)address, &old, updated, true,            \
                                                         __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST));            \
        *(Bits *)out = old;                                                                               \
        return matches && updated != old;                                                                 \
    }
DEFINE_UPDATE(8)
DEFINE_UPDATE(16)
DEFINE_UPDATE(32)
DEFINE_UPDATE(64)

typedef bool Updater(AtomicKind, Dtype, void *, void *, const void *, const void *);

static Updater *updater_for(int bytes) {
    switch (bytes) {
    case 1: return update_8;
    case 2: return update_16;
    case 4: return update_32;
    default: return update_64;
    }
}

Fault run_atomic(const Step *step, Worker *worker, const Place *places) {
    Storage storage = storage_of(step, worker);
    AtomicKind kind = step->inst->attributes.atomic.kind;
    Dtype dtype = result(step->inst)->type.dtype;
    int bytes = step->access.bytes;
    Updater *update = updater_for(bytes);
    Plane out = plane_of(step, worker, places, ACCESS_RESULT);
    Plane values = plane_of(step, worker, places, ACCESS_VALUE);
    Plane expected = plane_of(step, worker, places, ACCESS_EXPECTED);
    for (int index = 0; index < step->axes[1].extent; index++) {
        Row row = row_at(step, worker, places, index);
        memset(moved(out, 0, index).start, 0, (size_t)step->axes[0].extent * bytes);
        for (int lane = 0; lane < step->axes[0].extent; lane++) {
            if (!is_lane_live(&row, lane))
                continue;
            uintptr_t address = address_of(&row, lane);
            worker->fault_address = address;
            if (!holds(storage, address, bytes))
                return FAULT_OUT_OF_BOUNDS;
            if (address & (bytes - 1))
                return FAULT_MISALIGNED;
            worker->has_changed_memory |=
                update(kind, dtype, (void *)address, moved(out, lane, index).start,
                       moved(values, lane, index).start, moved(expected, lane, index).start);
        }
    }
    return FAULT_NONE;
}
