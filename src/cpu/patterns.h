/* Finds, in the addresses of an access, rows and rectangles that are evenly spaced and within its storage. */
#ifndef EFT_CPU_PATTERNS_H
#define EFT_CPU_PATTERNS_H

#include "cpu/access.h"

/* A row that is shorter, and unlike the others, is moved sooner than its pattern is found. */
enum { FEWEST_LANES = 8 };

/* Lanes `first` to `end`, less one, are a row's unmasked ones, and their offsets go up by `difference`. */
typedef struct {
    int first, end, difference;
    bool is_regular; /* Or none of that holds. */
} Pattern;

INLINE int find_lane(const Row *row, int lane, bool wanted) {
    int count = row->step->axes[0].extent;
    if (lane == count || (row->mask[lane * row->step->axes[0].strides[ACCESS_MASK]] == wanted))
        return lane;
    const uint8_t *found = row->step->axes[0].strides[ACCESS_MASK]
                               ? memchr(row->mask + lane, wanted, (size_t)(count - lane))
                               : NULL;
    return found ? (int)(found - row->mask) : count;
}

INLINE bool is_progression(const Access *access, const void *offsets, int count, int difference) {
    return access->has_ramp ||
           access->progression_tests[access->offset_bytes == 8](offsets, count, difference);
}

INLINE Pattern find_pattern(const Row *row) {
    const Step *step = row->step;
    int first = find_lane(row, 0, true);
    int end = find_lane(row, first, false);
    int stride = step->axes[0].strides[ACCESS_OFFSETS];
    Pattern pattern = {.first = first,
                       .end = end,
                       .difference = 0,
                       .is_regular = find_lane(row, end, true) == step->axes[0].extent};
    if (pattern.is_regular && end - first > 1 && stride) {
        pattern.difference = (int32_t)((uint64_t)offset_of(row, first + 1) - (uint64_t)offset_of(row, first));
        pattern.is_regular =
            is_progression(&step->access, row->offsets + first * stride, end - first, pattern.difference);
    }
    return pattern;
}

/* The most lanes from `first` on whose offsets go up evenly, whatever the mask. */
INLINE Pattern find_progression(const Row *row, int first) {
    int count = row->step->axes[0].extent;
    Pattern pattern = {.first = first, .end = first + 1, .is_regular = true};
    for (; pattern.end < count; pattern.end++) {
        uint64_t difference =
            (uint64_t)offset_of(row, pattern.end) - (uint64_t)offset_of(row, pattern.end - 1);
        if (pattern.end == first + 1)
            pattern.difference = (int32_t)difference;
        if (difference != (uint64_t)(int64_t)pattern.difference)
            break;
    }
    return pattern;
}

/* Whether the row follows the pattern inside the storage. Comparing the ends rules out offsets that wrap. */
INLINE bool fits(Storage storage, const Row *row, Pattern pattern) {
    const Access *access = &row->step->access;
    uintptr_t first = address_of(row, pattern.first);
    uintptr_t last = address_of(row, pattern.end - 1);
    int64_t stride = (int64_t)pattern.difference * access->scale;
    if (last - first != (uintptr_t)stride * (uintptr_t)(pattern.end - 1 - pattern.first))
        return false;
    bool skips_pages = stride > SMALLEST_PAGE || stride < -SMALLEST_PAGE;
    if (storage.prober && skips_pages) /* Those between its lanes are not this access's to probe. */
        return false;
    return holds_all(storage, first, last, access->bytes);
}

/* Whether an operand that has one number for each row goes up evenly, and by how much. */
INLINE bool find_row_difference(const Step *step, Plane numbers, int bytes, int *difference) {
    *difference = 0;
    if (numbers.row_stride != bytes)
        return numbers.row_stride == 0;
    const uint32_t *narrow = (const uint32_t *)numbers.start;
    const uint64_t *wide = (const uint64_t *)numbers.start;
    *difference = (int32_t)(bytes == 4 ? narrow[1] - narrow[0] : wide[1] - wide[0]);
    return step->access.progression_tests[bytes == 8](numbers.start, step->axes[1].extent, *difference);
}

INLINE bool is_every_row_live(const Step *step, Plane mask) {
    return mask.row_stride == 0 ||
           (mask.row_stride == 1 && !memchr(mask.start, false, (size_t)step->axes[1].extent));
}

/* The usual case of what count_even_rows finds, by whole vectors. Since the first row and the last fit, and
 * are as far apart as they should be, no offset between them wraps. */
INLINE bool are_all_rows_even(const Step *step, Worker *worker, const Place *places, Storage storage,
                              Pattern pattern) {
    Plane bases = plane_of(step, worker, places, ACCESS_BASE);
    Plane shifts = plane_of(step, worker, places, ACCESS_SHIFT);
    int base_difference;
    int shift_difference;
    if (storage.prober || !is_every_row_live(step, plane_of(step, worker, places, ACCESS_ROW_MASK)) ||
        !find_row_difference(step, bases, sizeof(uint64_t), &base_difference) ||
        !find_row_difference(step, shifts, step->access.offset_bytes, &shift_difference))
        return false;
    int bottom = step->axes[1].extent - 1;
    Row first = row_at(step, worker, places, 0);
    Row last = row_at(step, worker, places, bottom);
    uint64_t climb = (uint64_t)offset_of(&last, pattern.first) - (uint64_t)offset_of(&first, pattern.first);
    return climb == (uint64_t)((int64_t)shift_difference * bottom) && fits(storage, &last, pattern);
}

/* Of the rows from `top` on, the first of which fits: how many are live, fit and are evenly spaced. */
INLINE int count_even_rows(const Step *step, Worker *worker, const Place *places, Storage storage,
                           Pattern pattern, int top) {
    int limit = step->axes[1].extent - top;
    if (top == 0 && limit >= FEWEST_LANES && are_all_rows_even(step, worker, places, storage, pattern))
        return limit;
    Row first = row_at(step, worker, places, top);
    uintptr_t spacing = 0;
    int rows = 1;
    for (; rows < limit; rows++) {
        Row row = row_at(step, worker, places, top + rows);
        uintptr_t distance = address_of(&row, pattern.first) - address_of(&first, pattern.first);
        spacing = rows == 1 ? distance : spacing;
        if (!row.is_live || distance != spacing * rows || !fits(storage, &row, pattern))
            break;
    }
    return rows;
}

/* In bytes, from a row to the next. */
INLINE ptrdiff_t spacing_after(const Step *step, Worker *worker, const Place *places, int top, int lane) {
    Row first = row_at(step, worker, places, top);
    Row second = row_at(step, worker, places, top + 1);
    return (ptrdiff_t)(address_of(&second, lane) - address_of(&first, lane));
}

#endif
