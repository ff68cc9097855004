/* Bounds for the pointers that do not simply belong to one argument.
 *
 * One that may come from any of several has its origin traced beside it. One that is made from an integer has
 * no storage at all, so the system is asked about each page that it touches, once in a launch. The question
 * is a futex call, which reaches a word as an instruction would, but answers EFAULT where that would raise a
 * signal. Unlike the calls that are meant for this, every kernel has it and no sandbox forbids it. */
#include "cpu/access.h"

#include <errno.h>
#include <linux/futex.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

enum { PAGES_PER_REGION = 64, REGION_COUNT = 1024 };

/* What is known of some neighbouring pages, with a bit for each. */
typedef struct {
    uintptr_t number;
    uint64_t readable, writable;
} Region;

/* A direct-mapped cache. */
struct Pages {
    Region regions[REGION_COUNT];
};

/* Compares the word with zero, and then moves no waiter. */
static bool can_read(uintptr_t word) {
    uint32_t own = 0;
    return syscall(SYS_futex, word, FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &own, 0) >= 0 || errno != EFAULT;
}

/* Adds zero to the word, atomically. */
static bool can_write(uintptr_t word) {
    uint32_t own = 0;
    int add_zero = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
    return syscall(SYS_futex, &own, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word, add_zero) >= 0 || errno != EFAULT;
}

static bool probe(uintptr_t address, bool is_written) {
    uintptr_t word = address - address % sizeof(uint32_t);
    return is_written ? can_write(word) : can_read(word);
}

static bool is_page_mapped(Pages *pages, uintptr_t address, bool is_written) {
    uintptr_t page = address / SMALLEST_PAGE;
    uintptr_t number = page / PAGES_PER_REGION;
    Region *region = &pages->regions[number % REGION_COUNT];
    if (region->number != number)
        *region = (Region){.number = number};
    uint64_t *known = is_written ? &region->writable : &region->readable;
    uint64_t bit = (uint64_t)1 << page % PAGES_PER_REGION;
    if (!(*known & bit) && probe(address, is_written))
        *known |= bit;
    return *known & bit;
}

bool is_mapped(Worker *worker, uintptr_t first, uintptr_t last, bool is_written) {
    if (!worker->pages) /* Without it, each access asks again. */
        worker->pages = calloc(1, sizeof(Pages));
    for (uintptr_t page = first / SMALLEST_PAGE; page <= last / SMALLEST_PAGE; page++) {
        uintptr_t address = page == first / SMALLEST_PAGE ? first : page * SMALLEST_PAGE;
        bool is_there =
            worker->pages ? is_page_mapped(worker->pages, address, is_written) : probe(address, is_written);
        if (!is_there)
            return false;
    }
    return true;
}

Fault run_note_origin(const Step *step, Worker *worker, const Place *places) {
    enum { ORIGIN = 1 };
    worker->traced_origin = *(const int32_t *)row_of(step, worker, places, ORIGIN, 0);
    return FAULT_NONE;
}

Fault run_check_origins(const Step *step, Worker *worker, const Place *places) {
    enum { POINTERS = 1, MASK, ORIGINS };
    Plane pointers = plane_of(step, worker, places, POINTERS);
    Plane mask = plane_of(step, worker, places, MASK);
    Plane origins = plane_of(step, worker, places, ORIGINS);
    for (int row = 0; row < step->axes[1].extent; row++)
        for (int lane = 0; lane < step->axes[0].extent; lane++) {
            if (!*moved(mask, lane, row).start)
                continue;
            uintptr_t address = *(const uint64_t *)moved(pointers, lane, row).start;
            int origin = *(const int32_t *)moved(origins, lane, row).start;
            if (holds(storage_from(origin, step, worker), address, (size_t)step->access.bytes))
                continue;
            worker->fault_address = address;
            worker->traced_origin = origin;
            return FAULT_OUT_OF_BOUNDS;
        }
    worker->traced_origin = CHECKED_ORIGIN;
    return FAULT_NONE;
}
