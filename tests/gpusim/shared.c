/* Shared memory and its race detector.
 *
 * Every byte carries a stamp for its last write and one for a read since the last barrier:
 *     bit 31 PENDING | bits 30-12 time | bits 11-6 agent | bit 5 SEVERAL | bits 4-0 lane
 * The time is a clock that ticks once for each instruction that touches shared memory. An access races with
 * a stamp of another thread unless a block barrier came between or the warp's vector clock covers it.
 * SEVERAL marks a byte that more than one thread read, or wrote with the same value. A PENDING stamp is
 * a cp.async that its thread has not waited for; it holds a PTX line in place of the time.
 * Where warps can synchronise in part, each has a plane of read stamps to itself. */
#include "machine.h"

enum {
    SEVERAL = 1 << 5,
    WARP_SHIFT = 6,
    TIME_SHIFT = 12,
    WARP_BITS = (AGENTS - 1) << WARP_SHIFT,
    CLOCK_LIMIT = 1 << 18
};
enum { OWNER_BITS = (1 << TIME_SHIFT) - 1 };
#define PENDING (1U << 31)

void shared_create(SharedMemory *shared, uint32_t size, uint32_t read_planes) {
    shared->size = size;
    shared->read_planes = read_planes;
    shared->bytes = must_have(malloc(size + 1));
    shared->writes = must_have(malloc(((2 + (size_t)read_planes) * size + 1) * sizeof(uint32_t)));
    shared->reads = shared->writes + size;
    shared->writers = shared->reads + (size_t)read_planes * size;
    shared->pins = must_have(malloc((size / CHUNK + 1) * sizeof(uint32_t)));
    shared->lines = size ? must_have(malloc(CLOCK_LIMIT * sizeof(uint32_t))) : NULL;
    shared->finished_copies = size ? must_have(malloc(CLOCK_LIMIT * sizeof(bool))) : NULL;
}

void shared_destroy(SharedMemory *shared) {
    free(shared->bytes);
    free(shared->writes);
    free(shared->lines);
    free(shared->pins);
    free(shared->finished_copies);
}

void shared_begin_block(SharedMemory *shared) {
    memset(shared->bytes, POISON, shared->size);
    memset(shared->writes, 0, (1 + (size_t)shared->read_planes) * shared->size * sizeof(uint32_t));
    memset(shared->pins, 0, (shared->size / CHUNK + 1) * sizeof(uint32_t));
    shared->pin_count = 0;
    shared->clock = 0;
    shared->barrier_at = 0;
}

/* Forgets every finished access. Just after a barrier, that loses no race. */
static void restart_clock(Step *step) {
    SharedMemory *shared = &step->shared;
    for (uint32_t i = 0; i < shared->size; i++) {
        shared->writes[i] = shared->writes[i] & PENDING ? shared->writes[i] : 0;
    }
    memset(shared->reads, 0, (size_t)shared->read_planes * shared->size * sizeof(uint32_t));
    shared->clock = 0;
    shared->barrier_at = 0;
    for (uint32_t i = 0; i < step->warp_count; i++)
        step->warps[i].known = (Knowledge){0};
    for (int i = 0; i < BARRIERS; i++)
        step->barriers[i].known = (Knowledge){0};
    for (size_t i = 0; i < step->mbarriers.count; i++) {
        step->mbarriers.items[i].arriving = (Knowledge){0};
        step->mbarriers.items[i].completed = (Knowledge){0};
    }
}

void shared_barrier(Step *step) {
    step->shared.barrier_at = step->shared.clock;
    if (step->shared.clock > CLOCK_LIMIT / 4)
        restart_clock(step);
}

void shared_tick(Step *step) {
    if (!step->shared.size)
        return;
    if (step->shared.clock + 1 == CLOCK_LIMIT)
        restart_clock(step);
    step->shared.lines[++step->shared.clock] = step->instruction->line;
    step->shared.finished_copies[step->shared.clock] = false;
}

/* The least stamp later than `time`. */
static inline uint32_t after(uint32_t time) {
    return (time + 1) << TIME_SHIFT;
}

static inline uint32_t stamp_at(const Step *step, uint32_t lane, uint32_t time) {
    return time << TIME_SHIFT | step->warp->index << WARP_SHIFT | lane;
}

static inline uint32_t agent_of(uint32_t stamp) {
    return (stamp & WARP_BITS) >> WARP_SHIFT;
}

/* Whether a barrier or program order puts the `earlier` access before this one. */
static bool is_ordered(const Step *step, uint32_t earlier, uint32_t stamp) {
    if (earlier & PENDING)
        return false;
    return earlier < after(step->shared.barrier_at) || !((earlier ^ stamp) & OWNER_BITS) ||
           earlier < after(step->warp->known.seen[agent_of(earlier)]);
}

static _Noreturn void report_race(Step *step, uint32_t lane, const char *access, uint32_t offset,
                                  uint32_t earlier, const char *earlier_access) {
    uint32_t thread = (earlier & WARP_BITS) >> 1 | (earlier & 31);
    uint32_t time = (earlier & ~PENDING) >> TIME_SHIFT;
    if (earlier & PENDING)
        fault(
            step, lane, CUDA_ERROR_LAUNCH_FAILED,
            "unfinished cp.async: %s of shared byte %u, which thread %u began to copy at PTX line %u and has "
            "not waited for",
            access, offset, thread, time);
    if (agent_of(earlier) >= MAX_WARPS)
        fault(step, lane, CUDA_ERROR_LAUNCH_FAILED,
              "shared-memory race: %s of byte %u, which was copied in on an mbarrier that another warp "
              "waited for at PTX line %u and this one has not",
              access, offset, step->shared.lines[time]);
    fault(step, lane, CUDA_ERROR_LAUNCH_FAILED,
          "shared-memory race: %s of byte %u, which thread %u%s %s at PTX line %u with no barrier since",
          access, offset, thread, earlier & SEVERAL ? " and others" : "", earlier_access,
          step->shared.lines[time]);
}

static inline uint32_t checked_offset(Step *step, uint32_t lane, uint64_t address, uint32_t size) {
    uint32_t offset = (uint32_t)address - SHARED_BASE;
    if ((uint64_t)offset + size > step->shared.size)
        fault(step, lane, CUDA_ERROR_ILLEGAL_ADDRESS,
              "out-of-bounds shared access: %u bytes at offset %d of %u", size, (int32_t)offset,
              step->shared.size);
    if (offset & (size - 1))
        fault(step, lane, CUDA_ERROR_MISALIGNED_ADDRESS, "misaligned shared access: %u bytes at offset %u",
              size, offset);
    return offset;
}

/* The common case, in which no byte needs a closer look, is a loop that vectorises. */
static inline bool any_since_barrier(const SharedMemory *shared, const uint32_t *stamps, uint32_t size) {
    uint32_t latest = 0;
    for (size_t i = 0; i < size; i++)
        latest = stamps[i] > latest ? stamps[i] : latest;
    return latest >= after(shared->barrier_at);
}

static inline uint32_t *read_stamps(const SharedMemory *shared, uint32_t plane, uint32_t offset) {
    return shared->reads + (size_t)plane * shared->size + offset;
}

static inline bool any_read_since_barrier(const SharedMemory *shared, uint32_t offset, uint32_t size) {
    for (uint32_t plane = 0; plane < shared->read_planes; plane++)
        if (any_since_barrier(shared, read_stamps(shared, plane, offset), size))
            return true;
    return false;
}

static bool is_among_writers(const SharedMemory *shared, uint32_t offset, uint32_t stamp) {
    uint32_t write = shared->writes[offset];
    return (write & SEVERAL) && !((write ^ stamp) & WARP_BITS) &&
           (shared->writers[offset] >> (stamp & 31) & 1);
}

static void check_read(Step *step, uint32_t lane, uint32_t offset, uint32_t size) {
    const SharedMemory *shared = &step->shared;
    uint32_t stamp = stamp_at(step, lane, shared->clock);
    for (uint32_t at = offset; at < offset + size; at++)
        if (!is_ordered(step, shared->writes[at], stamp) && !is_among_writers(shared, at, stamp))
            report_race(step, lane, "read", at, shared->writes[at], "wrote");
}

/* Where warps share a plane, none runs again before the next barrier, so a read by an earlier warp conflicts
 * with every write still to come: that stamp is the one to keep. */
static inline void record_read(Step *step, uint32_t lane, uint32_t offset, uint32_t size) {
    const SharedMemory *shared = &step->shared;
    if (any_since_barrier(shared, shared->writes + offset, size))
        check_read(step, lane, offset, size);
    const uint32_t stamp = stamp_at(step, lane, shared->clock);
    const uint32_t block_floor = after(shared->barrier_at);
    const uint32_t warp_floor = after(step->warp->known.seen[step->warp->index]);
    uint32_t *reads = read_stamps(shared, shared->read_planes > 1 ? step->warp->index : 0, offset);
#pragma GCC unroll 1
    for (size_t i = 0; i < size; i++) {
        uint32_t earlier = reads[i];
        uint32_t difference = earlier ^ stamp;
        uint32_t together = stamp | (difference & OWNER_BITS ? SEVERAL : 0);
        uint32_t in_warp = earlier < warp_floor ? stamp : together;
        uint32_t kept = difference & WARP_BITS ? earlier : in_warp;
        reads[i] = earlier < block_floor ? stamp : kept;
    }
}

const uint8_t *shared_read(Step *step, uint32_t lane, uint64_t address, uint32_t size) {
    uint32_t offset = checked_offset(step, lane, address, size);
    switch (size) { /* A constant size lets each case be a few vector instructions. */
    case 16: record_read(step, lane, offset, 16); break;
    case 8: record_read(step, lane, offset, 8); break;
    case 4: record_read(step, lane, offset, 4); break;
    default: record_read(step, lane, offset, size);
    }
    return step->shared.bytes + offset;
}

static void write_contested_byte(Step *step, uint32_t lane, uint32_t offset, uint8_t value, uint32_t stamp) {
    SharedMemory *shared = &step->shared;
    uint32_t write = shared->writes[offset];
    bool repeats = write >= after(shared->barrier_at) && shared->bytes[offset] == value &&
                   (stamp & PENDING) >= (write & PENDING);
    if (!repeats && !is_ordered(step, write, stamp))
        report_race(step, lane, "write", offset, write, "wrote");
    for (uint32_t plane = 0; !repeats && plane < shared->read_planes; plane++)
        if (!is_ordered(step, *read_stamps(shared, plane, offset), stamp))
            report_race(step, lane, "write", offset, *read_stamps(shared, plane, offset), "read");
    if (repeats && !(stamp & PENDING) && !is_ordered(step, write, stamp)) {
        LaneMask others = write & SEVERAL ? shared->writers[offset] : 1U << (write & 31);
        shared->writers[offset] = ((write ^ stamp) & WARP_BITS ? 0 : others) | 1U << lane;
        stamp |= SEVERAL;
    }
    shared->writes[offset] = stamp;
}

static inline void record_write(Step *step, uint32_t lane, uint32_t offset, const uint8_t *data,
                                uint32_t size, uint32_t stamp) {
    SharedMemory *shared = &step->shared;
    uint32_t *writes = shared->writes + offset;
    if (any_since_barrier(shared, writes, size) || any_read_since_barrier(shared, offset, size))
        for (uint32_t i = 0; i < size; i++)
            write_contested_byte(step, lane, offset + i, data[i], stamp);
    else
        for (size_t i = 0; i < size; i++)
            writes[i] = stamp;
    memcpy(shared->bytes + offset, data, size);
}

static void report_pin(Step *step, uint32_t lane, uint32_t offset, const Warp *warp, const Pins *pins) {
    for (const Pin *pin = pins->items; pin < pins->items + pins->count; pin++)
        if (pin->offset / CHUNK == offset / CHUNK)
            fault(step, lane, CUDA_ERROR_LAUNCH_FAILED,
                  "unfinished %s: write of shared byte %u, which warp %u began to read at PTX line %u and "
                  "has not waited for",
                  pins == &warp->wgmma_pins ? "wgmma" : "bulk store", offset, warp->index, pin->line);
}

static uint32_t write_stamped(Step *step, uint32_t lane, uint64_t address, const uint8_t *data, uint32_t size,
                              uint32_t stamp) {
    uint32_t offset = checked_offset(step, lane, address, size);
    if (step->shared.pin_count && step->shared.pins[offset / CHUNK]) {
        for (const Warp *warp = step->warps; warp < step->warps + step->warp_count; warp++) {
            report_pin(step, lane, offset, warp, &warp->wgmma_pins);
            report_pin(step, lane, offset, warp, &warp->bulk_pins);
        }
    }
    switch (size) {
    case 16: record_write(step, lane, offset, data, 16, stamp); break;
    case 4: record_write(step, lane, offset, data, 4, stamp); break;
    default: record_write(step, lane, offset, data, size, stamp);
    }
    return offset;
}

void shared_write(Step *step, uint32_t lane, uint64_t address, const uint8_t *data, uint32_t size) {
    write_stamped(step, lane, address, data, size, stamp_at(step, lane, step->shared.clock));
}

/* Atomics do not race with each other, and count as reads, which still conflict with plain writes. */
uint8_t *shared_atomic(Step *step, uint32_t lane, uint64_t address, uint32_t size) {
    return (uint8_t *)shared_read(step, lane, address, size);
}

static uint32_t pending_stamp(const Step *step, uint32_t lane, uint32_t line) {
    return PENDING | stamp_at(step, lane, line);
}

/* The data lands at once: any access that could tell is reported. */
uint32_t shared_begin_copy(Step *step, uint32_t lane, uint64_t address, const uint8_t *data, uint32_t size) {
    return write_stamped(step, lane, address, data, size, pending_stamp(step, lane, step->instruction->line));
}

static inline void restamp(uint32_t *writes, size_t size, uint32_t from, uint32_t to) {
    for (size_t i = 0; i < size; i++)
        writes[i] = writes[i] == from ? to : writes[i];
}

/* The copy becomes an ordinary write made now, which other threads may see after a barrier. */
void shared_finish_copy(Step *step, uint32_t lane, const AsyncCopy *copy) {
    step->shared.finished_copies[step->shared.clock] = true;
    restamp(step->shared.writes + copy->offsets[lane], copy->size, pending_stamp(step, lane, copy->line),
            stamp_at(step, lane, step->shared.clock));
}

/* The thread may have waited for the copy itself meanwhile. Others still learn of it from the mbarrier. */
void shared_deliver(Step *step, const Delivery *delivery, uint32_t agent) {
    const SharedMemory *shared = &step->shared;
    uint32_t *writes = shared->writes + delivery->offset;
    uint32_t owner = delivery->thread / LANES << WARP_SHIFT | delivery->thread % LANES;
    uint32_t time = *writes >> TIME_SHIFT;
    if (*writes & PENDING)
        restamp(writes, delivery->size, PENDING | delivery->line << TIME_SHIFT | owner,
                shared->clock << TIME_SHIFT | agent << WARP_SHIFT);
    else if (time > shared->barrier_at && shared->finished_copies[time])
        restamp(writes, delivery->size, time << TIME_SHIFT | owner, time << TIME_SHIFT | agent << WARP_SHIFT);
}

static void check_fenced(Step *step, uint32_t lane, uint32_t offset) {
    const SharedMemory *shared = &step->shared;
    for (uint32_t at = offset; at < offset + CHUNK; at++) {
        const uint32_t writer = agent_of(shared->writes[at]);
        const uint32_t time = shared->writes[at] >> TIME_SHIFT;
        if (writer >= MAX_WARPS || time <= step->warp->known.fenced[writer] ||
            (shared->finished_copies[time] && !step->launch.checks_copy_fences))
            continue;
        fault(
            step, lane, CUDA_ERROR_LAUNCH_FAILED,
            "missing fence.proxy.async: asynchronous read of shared byte %u, which warp %u %s at PTX line %u",
            at, writer,
            shared->finished_copies[time]
                ? "wrote by cp.async (which GPUSIM_FENCES=stores overlooks) and waited for"
                : "wrote",
            shared->lines[time]);
    }
}

const uint8_t *shared_pin(Step *step, Pins *pins, uint32_t lane, uint64_t address, uint32_t group) {
    SharedMemory *shared = &step->shared;
    uint32_t offset = checked_offset(step, lane, address, CHUNK);
    if (any_since_barrier(shared, shared->writes + offset, CHUNK))
        check_read(step, lane, offset, CHUNK);
    if (step->launch.checks_fences)
        check_fenced(step, lane, offset);
    *PUSH(*pins) = (Pin){.offset = offset, .lane = lane, .group = group, .line = step->instruction->line};
    shared->pins[offset / CHUNK]++;
    shared->pin_count++;
    return shared->bytes + offset;
}

/* Each becomes an ordinary read made now, which other threads may overwrite after a barrier. */
void shared_unpin(Step *step, Pins *pins, uint32_t lane, int64_t finished_groups) {
    size_t kept = 0;
    for (size_t i = 0; i < pins->count; i++) {
        Pin pin = pins->items[i];
        if (pin.lane == lane && pin.group < finished_groups) {
            record_read(step, lane, pin.offset, CHUNK);
            step->shared.pins[pin.offset / CHUNK]--;
            step->shared.pin_count--;
        } else {
            pins->items[kept++] = pin;
        }
    }
    pins->count = kept;
}
