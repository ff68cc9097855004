/* Bounds for the pointers that do not simply belong to one argument.
 *
 * One that may come from any of several has its origin traced beside it. One that is made from an integer has
 * no storage at all, so the system is asked about each page that it touches, once in a launch. */
#include "cpu/access.h"

#include "base/os.h"

#include <stdlib.h>

enum { PAGES_PER_GROUP = 64, GROUP_COUNT = 1024 };

/* What is known of some neighbouring pages, with a bit for each. */
typedef struct {
    uintptr_t number;
    uint64_t readable, writable;
} PageGroup;

/* A direct-mapped cache. */
struct Pages {
    PageGroup groups[GROUP_COUNT];
};

static bool probe(uintptr_t address, bool is_written) {
    return is_written ? can_write_address(address) : can_read_address(address);
}

static bool is_page_mapped(Pages *pages, uintptr_t address, bool is_written) {
    uintptr_t page = address / SMALLEST_PAGE;
    uintptr_t number = page / PAGES_PER_GROUP;
    PageGroup *group = &pages->groups[number % GROUP_COUNT];
    if (group->number != number)
        *group = (PageGroup){.number = number};
    uint64_t *known = is_written ? &group->writable : &group->readable;
    uint64_t bit = (uint64_t)1 << page % PAGES_PER_GROUP;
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
    enum { POINTERS_PLACE = 1, MASK_PLACE, ORIGINS_PLACE };
    Plane pointers = plane_of(step, worker, places, POINTERS_PLACE);
    Plane mask = plane_of(step, worker, places, MASK_PLACE);
    Plane origins = plane_of(step, worker, places, ORIGINS_PLACE);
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
