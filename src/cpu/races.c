/* Finds two programs that store different values to one address, with no atomic ordering them.
 *
 * Each address remembers its last store. A later store by another program is ordered after it only if the
 * first program ran an atomic after storing, the second ran one after that store, and a chain of atomics on
 * common addresses links the two. Any real order passes that test, so there are no false alarms. One lock is
 * held over each store and atomic, which makes the order seen here the order in memory. */
#include "base/map.h"
#include "base/sync.h"
#include "cpu/access.h"

#include <stdlib.h>

enum { PAGE_ELEMENTS = 512 };

typedef struct Actor {
    int64_t program;
    uint64_t last_atomic; /* By the clock; 0 if it has run none. */
    struct Actor *leader; /* Towards the one that stands for all that are linked; NULL there. */
} Actor;

typedef struct {
    Actor *actor;
    const Inst *inst;
    uint64_t time;
} Event;

struct Races {
    Mutex lock;
    Compiler arena;
    Map actors, pages;
    uint64_t clock;
};

typedef struct {
    Races *races;
    const Step *step;
    Worker *worker;
    const Place *places;
    Event *event;
    struct {
        uintptr_t number;
        int64_t bytes, is_atomic;
    } page_key;
    Event **page;
    Fault fault;
} Visit;

Races *open_races(void) {
    Races *races = calloc(1, sizeof *races);
    if (races)
        init_mutex(&races->lock);
    return races;
}

void close_races(Races *races) {
    if (races)
        compiler_free(&races->arena);
    free(races);
}

static Actor *leader_of(Actor *actor) {
    for (; actor->leader; actor = actor->leader)
        if (actor->leader->leader)
            actor->leader = actor->leader->leader;
    return actor;
}

static Event **last_event_at(Visit *visit, uintptr_t address) {
    Compiler *arena = &visit->races->arena;
    uintptr_t element = address / (uintptr_t)visit->page_key.bytes;
    if (!visit->page || visit->page_key.number != element / PAGE_ELEMENTS) {
        visit->page_key.number = element / PAGE_ELEMENTS;
        void **page = map_place(arena, &visit->races->pages, &visit->page_key, sizeof visit->page_key);
        if (!*page)
            *page = (void *)NEW_ARRAY(arena, Event *, PAGE_ELEMENTS);
        visit->page = (Event **)*page;
    }
    return &visit->page[element % PAGE_ELEMENTS];
}

static bool is_ordered(const Event *earlier, Actor *actor) {
    return earlier->actor == actor ||
           (earlier->actor->last_atomic > earlier->time && actor->last_atomic > earlier->time &&
            leader_of(earlier->actor) == leader_of(actor));
}

static void visit_lane(Visit *visit, uintptr_t address, const void *value) {
    Event **last = last_event_at(visit, address);
    Actor *actor = visit->event->actor;
    if (visit->page_key.is_atomic) {
        if (*last && leader_of((*last)->actor) != leader_of(actor))
            leader_of(actor)->leader = leader_of((*last)->actor);
        actor->last_atomic = visit->event->time;
    } else if (*last && !is_ordered(*last, actor)) {
        /* Storing the same value again leaves the address to the first, whom a third may still race with. */
        if (memcmp((const void *)address, value, (size_t)visit->page_key.bytes) != 0) {
            visit->fault = FAULT_RACE;
            visit->worker->fault_address = address;
            visit->worker->rival = (Rival){(*last)->actor->program, (*last)->inst};
        }
        return;
    }
    *last = visit->event;
}

static void visit_lanes(Compiler *arena, void *context) {
    Visit *visit = context;
    const Step *step = visit->step;
    Worker *worker = visit->worker;
    Actor **actor =
        (Actor **)map_place(arena, &visit->races->actors, &worker->program, sizeof worker->program);
    if (!*actor) {
        *actor = NEW(arena, Actor);
        (*actor)->program = worker->program;
    }
    visit->event = NEW(arena, Event);
    *visit->event = (Event){.actor = *actor, .inst = step->inst, .time = ++visit->races->clock};
    Storage storage = storage_of(step, worker);
    Plane values = plane_of(step, worker, visit->places, ACCESS_VALUE);
    for (int index = 0; index < step->axes[1].extent; index++) {
        Row row = row_at(step, worker, visit->places, index);
        for (int lane = 0; lane < step->axes[0].extent && !visit->fault; lane++)
            if (is_lane_live(&row, lane) &&
                holds(storage, address_of(&row, lane), (size_t)step->access.bytes))
                visit_lane(visit, address_of(&row, lane), moved(values, lane, index).start);
    }
}

Fault run_watching_races(const Step *step, Worker *worker, const Place *places) {
    if (step->routine == run_claim) /* A claim would write the value before it could be compared. */
        return FAULT_NONE;
    if (step->routine != run_store && step->routine != run_atomic)
        return step->routine(step, worker, places);
    Races *races = worker->races;
    Visit visit = {
        .races = races,
        .step = step,
        .worker = worker,
        .places = places,
        .page_key = {.number = 0, .bytes = step->access.bytes, .is_atomic = step->routine == run_atomic}};
    lock_mutex(&races->lock);
    Fault fault = run_protected(&races->arena, visit_lanes, &visit) ? visit.fault : FAULT_NO_MEMORY;
    fault = fault ? fault : step->routine(step, worker, places);
    unlock_mutex(&races->lock);
    return fault;
}
