/* Loads and stores.
 *
 * Where the unmasked lanes form a rectangle of evenly spaced addresses, it is checked by its corners and
 * copied as one. Anything else goes lane by lane. That is found by looking at the numbers, so speed never
 * rests on a promise that could be wrong. */
#include "cpu/patterns.h"

enum { MOST_RECTANGLES = 4 };

typedef struct {
    const Step *step;
    Worker *worker;
    const Place *places;
    Storage storage;
    Plane tile, other; /* What is loaded or stored, and what a load gives its masked lanes. */
    bool is_store;
} Transfer;

/* Gives a rectangle of a load's lanes the value for masked ones. */
INLINE void fill(const Transfer *transfer, int left, int right, int top, int rows) {
    if (transfer->is_store || left == right)
        return;
    Plane to = moved(transfer->tile, left, top);
    Plane from = moved(transfer->other, left, top);
    transfer->step->access.copy(&to, &from, right - left, rows);
}

/* See lookahead.h. A tile that is read again is already expected. */
INLINE void expect_next(const Access *access, Worker *worker, Plane memory, int columns, int rows) {
    uintptr_t start = (uintptr_t)memory.start;
    uintptr_t last = worker->last_addresses[access->index];
    bool is_repeated = start == last || start == worker->last_addresses[access->sibling];
    bool is_turned = memory.column_stride != access->bytes;
    worker->last_addresses[access->index] = start;
    if (is_repeated || !last || (is_turned && memory.row_stride != access->bytes))
        return;
    Area area = {.start = start + (start - last) * access->moves_ahead,
                 .spacing = is_turned ? memory.column_stride : memory.row_stride,
                 .length = (uintptr_t)(is_turned ? rows : columns) * access->bytes,
                 .rows = is_turned ? columns : rows};
    expect_area(&worker->lookahead, access->index, area);
}

/* A long row goes in pieces, with a turn of fetching ahead before each. */
INLINE void copy_across(const Transfer *transfer, Plane tile, Plane memory, int columns, int rows) {
    const Access *access = &transfer->step->access;
    Lookahead *lookahead = &transfer->worker->lookahead;
    Plane to = transfer->is_store ? memory : tile;
    Plane from = transfer->is_store ? tile : memory;
    int piece = TURN_BYTES / access->bytes;
    for (; rows == 1 && columns > piece && is_expecting(lookahead); columns -= piece) {
        fetch_ahead(lookahead);
        access->copy(&to, &from, piece, 1);
        to = moved(to, piece, 0);
        from = moved(from, piece, 0);
    }
    access->copy(&to, &from, columns, rows);
}

/* Where a pattern's lanes lie, in these rows from `top` on. */
INLINE Plane locate_rectangle(const Transfer *transfer, const Row *first, Pattern pattern, int top,
                              int rows) {
    const Step *step = transfer->step;
    ptrdiff_t spacing =
        rows > 1 ? spacing_after(step, transfer->worker, transfer->places, top, pattern.first) : 0;
    return (Plane){.start = (char *)address_of(first, pattern.first),
                   .column_stride = (ptrdiff_t)pattern.difference * step->access.scale,
                   .row_stride = spacing};
}

/* Moves rows from `top` on, of which the first fits, for as long as they are evenly spaced. Returns how many.
 */
INLINE int move_rectangle(const Transfer *transfer, const Row *first, Pattern pattern, int top,
                          bool are_rows_alike) {
    const Step *step = transfer->step;
    int rows = 1;
    if (are_rows_alike)
        rows = count_even_rows(step, transfer->worker, transfer->places, transfer->storage, pattern, top);
    Plane memory = locate_rectangle(transfer, first, pattern, top, rows);
    Plane tile = moved(transfer->tile, pattern.first, top);
    copy_across(transfer, tile, memory, pattern.end - pattern.first, rows);
    if (rows == step->axes[1].extent && step->rank == 2)
        expect_next(&step->access, transfer->worker, memory, pattern.end - pattern.first, rows);
    fill(transfer, 0, pattern.first, top, rows);
    fill(transfer, pattern.end, step->axes[0].extent, top, rows);
    return rows;
}

/* Columns that wrap or are clamped, as those of a matrix's last tiles often are, make a few rectangles side
 * by side. The rows are alike. Returns false, perhaps having loaded a part, for any other tile. */
static bool load_side_by_side(const Transfer *transfer, const Row *first) {
    const Step *step = transfer->step;
    int columns = step->axes[0].extent;
    int rows = step->axes[1].extent;
    if (rows < FEWEST_LANES || find_lane(first, 0, false) < columns)
        return false;
    Pattern part = {0};
    for (int count = 0; count < MOST_RECTANGLES && part.end < columns; count++) {
        part = find_progression(first, part.end);
        if (!fits(transfer->storage, first, part) ||
            count_even_rows(step, transfer->worker, transfer->places, transfer->storage, part, 0) < rows)
            return false;
        Plane tile = moved(transfer->tile, part.first, 0);
        Plane memory = locate_rectangle(transfer, first, part, 0, rows);
        step->access.copy(&tile, &memory, part.end - part.first, rows);
    }
    return part.end == columns;
}

INLINE Fault move_sized_lanes(const Transfer *transfer, Row row, int index, size_t bytes) {
    for (int lane = 0, count = transfer->step->axes[0].extent; lane < count; lane++) {
        char *element = moved(transfer->tile, lane, index).start;
        uintptr_t address = address_of(&row, lane);
        if (!is_lane_live(&row, lane)) {
            if (!transfer->is_store)
                memcpy(element, moved(transfer->other, lane, index).start, bytes);
        } else if (holds(transfer->storage, address, bytes)) {
            memcpy(transfer->is_store ? (void *)address : element,
                   transfer->is_store ? element : (void *)address, bytes);
        } else {
            transfer->worker->fault_address = address;
            return FAULT_OUT_OF_BOUNDS;
        }
    }
    return FAULT_NONE;
}

INLINE Fault move_lanes(const Transfer *transfer, Row row, int index) {
    switch (transfer->step->access.bytes) {
    case 1: return move_sized_lanes(transfer, row, index, 1);
    case 2: return move_sized_lanes(transfer, row, index, 2);
    case 4: return move_sized_lanes(transfer, row, index, 4);
    default: return move_sized_lanes(transfer, row, index, 8);
    }
}

/* Kept out of line, so that the short cuts below do not pay for its frame. */
__attribute__((noinline)) static Fault move_tile(const Step *restrict step, Worker *worker,
                                                 const Place *places, bool is_store) {
    Plane value = plane_of(step, worker, places, ACCESS_VALUE);
    Plane tile = is_store ? value : plane_of(step, worker, places, ACCESS_RESULT);
    Transfer transfer = {.step = step,
                         .worker = worker,
                         .places = places,
                         .storage = storage_of(step, worker),
                         .tile = tile,
                         .other = value,
                         .is_store = is_store};
    const Axis *rows = &step->axes[1];
    bool are_rows_alike = !rows->strides[ACCESS_OFFSETS] && !rows->strides[ACCESS_MASK];
    Pattern pattern = {0};
    for (int index = 0, done; index < rows->extent; index += done) {
        Row row = row_at(step, worker, places, index);
        if (are_rows_alike ? index == 0 && step->axes[0].extent > 1 : step->axes[0].extent >= FEWEST_LANES)
            pattern = find_pattern(&row);
        done = 1;
        if (!row.is_live || (pattern.is_regular && pattern.first == pattern.end))
            fill(&transfer, 0, step->axes[0].extent, index, 1);
        else if (pattern.is_regular && fits(transfer.storage, &row, pattern))
            done = move_rectangle(&transfer, &row, pattern, index, are_rows_alike);
        else if (!is_store && are_rows_alike && index == 0 && load_side_by_side(&transfer, &row))
            break;
        else if (move_lanes(&transfer, row, index))
            return FAULT_OUT_OF_BOUNDS;
    }
    return FAULT_NONE;
}

/* False if it is anything but one unmasked element of four bytes, in bounds that are known. */
INLINE bool move_word(const Step *step, Worker *worker, const Place *places, bool is_store) {
    if (step->axes[0].extent > 1 || step->axes[1].extent > 1 || step->access.bytes != 4)
        return false;
    Row row = row_at(step, worker, places, 0);
    void *memory = (void *)address_of(&row, 0);
    void *word = row_of(step, worker, places, is_store ? ACCESS_VALUE : ACCESS_RESULT, 0);
    Storage storage = storage_of(step, worker);
    if (!is_lane_live(&row, 0) || storage.prober || !is_within(storage, (uintptr_t)memory, 4))
        return false;
    memcpy(is_store ? memory : word, is_store ? word : memory, 4);
    return true;
}

/* Where the lanes start, if they are laid out as a dense tile is, unmasked and in bounds; otherwise 0. */
__attribute__((noinline)) static uintptr_t find_run(const Step *restrict step, Worker *worker,
                                                    const Place *places) {
    const Access *access = &step->access;
    int columns = step->axes[0].extent;
    int rows = step->axes[1].extent;
    if (rows > 1 && spacing_after(step, worker, places, 0, 0) != (ptrdiff_t)columns * access->bytes)
        return 0;
    Storage storage = storage_of(step, worker);
    Row row = row_at(step, worker, places, 0);
    Pattern pattern = {.first = 0, .end = columns, .difference = access->scale == 1 ? access->bytes : 1};
    if (!row.is_live || !fits(storage, &row, pattern))
        return 0;
    if (rows > 1 && count_even_rows(step, worker, places, storage, pattern, 0) < rows)
        return 0;
    if (find_lane(&row, 0, false) < columns ||
        !is_progression(access, row.offsets, columns, pattern.difference))
        return 0;
    return address_of(&row, 0);
}

/* The usual case of find_run, in which the first lane tells all. Gives 0 for any other. */
INLINE uintptr_t find_simple_run(const Step *restrict step, Worker *worker, const Place *places) {
    const Access *access = &step->access;
    if (!access->is_simple_row)
        return 0;
    const char *workspace = worker->workspace;
    uint32_t shift = *(const uint32_t *)(workspace + places[ACCESS_SHIFT]);
    int64_t offset = (int32_t)(shift + *(const uint32_t *)(workspace + places[ACCESS_OFFSETS]));
    uintptr_t start =
        *(const uint64_t *)(workspace + places[ACCESS_BASE]) + (uintptr_t)(offset * access->bytes);
    int columns = step->axes[0].extent;
    bool is_live = workspace[places[ACCESS_ROW_MASK]] && workspace[places[ACCESS_MASK]];
    bool wraps = offset + columns - 1 > INT32_MAX;
    Storage storage = storage_of_argument(&worker->arguments[access->origin]);
    return is_live && !wraps && is_within(storage, start, (size_t)columns * access->bytes) ? start : 0;
}

INLINE bool may_be_written(const Access *access, const Worker *worker, uintptr_t start, uintptr_t end) {
    for (int i = 0; i < access->avoided.count; i++) {
        const Argument *written = &worker->arguments[access->avoided.items[i]];
        if (!written->storage_end || (written->storage_start < end && start < written->storage_end))
            return true;
    }
    return false;
}

/* Lends the memory to a dense operand, if it is one aligned run. */
INLINE bool lend(const Step *restrict step, Worker *worker, const Place *places, int borrower) {
    const Access *access = &step->access;
    Loan *loan = &worker->loans[access->loan];
    uintptr_t start = find_simple_run(step, worker, places);
    if (!start)
        start = find_run(step, worker, places);
    int count = step->axes[0].extent * step->axes[1].extent;
    uintptr_t end = start + (uintptr_t)count * access->bytes;
    if (!start || start & (uintptr_t)(access->bytes - 1) || may_be_written(access, worker, start, end)) {
        *loan = (Loan){0};
        return false;
    }
    *loan = (Loan){.displacement = (Place)(start - (uintptr_t)(worker->workspace + places[borrower])),
                   .start = start,
                   .end = end};
    expect_next(access, worker, (Plane){.start = (char *)start, .column_stride = access->bytes}, count, 1);
    return true;
}

/* Kept out of line, as move_tile is. */
__attribute__((noinline)) static Fault lend_or_load(const Step *step, Worker *worker, const Place *places) {
    return lend(step, worker, places, ACCESS_RESULT) ? FAULT_NONE : move_tile(step, worker, places, false);
}

Fault run_load(const Step *step, Worker *worker, const Place *places) {
    const Access *access = &step->access;
    if (!access->loan)
        return move_word(step, worker, places, false) ? FAULT_NONE : move_tile(step, worker, places, false);
    if (access->is_invariant && worker->loans[access->loan].end)
        return FAULT_NONE;
    return lend_or_load(step, worker, places);
}

Fault run_store(const Step *step, Worker *worker, const Place *places) {
    if (worker->loans[step->access.loan].end) /* The value was computed in place. */
        return FAULT_NONE;
    return move_word(step, worker, places, true) ? FAULT_NONE : move_tile(step, worker, places, true);
}

/* The value must not be written over anything that is still to be read through another loan. */
Fault run_claim(const Step *step, Worker *worker, const Place *places) {
    Loan *own = &worker->loans[step->access.loan];
    if (!step->access.loan || !lend(step, worker, places, ACCESS_VALUE))
        return FAULT_NONE;
    for (const Loan *other = worker->loans; other < worker->loans + worker->loan_count; other++)
        if (other != own && other->start < own->end && own->start < other->end)
            *own = (Loan){0};
    return FAULT_NONE;
}
