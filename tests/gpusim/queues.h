/* What lies behind a stream: its place in the order of work, and its part in a capture. All need the lock. */
#ifndef GPUSIM_QUEUES_H
#define GPUSIM_QUEUES_H

#include "driver.h"

enum { MAX_QUEUES = 128 };

/* For each queue, the ticket of the last work there that is known to come before. */
typedef struct {
    uint64_t tickets[MAX_QUEUES];
} Clock;

typedef struct Queue {
    const Device *device;  /* NULL while it is unused. */
    Clock latest, next;    /* Of the work that was last queued, and of what will be. */
    struct Queue *capture; /* Where the capture that it takes part in began, or NULL. */
    bool is_legacy, is_blocking;
    /* Of the capture that began here. */
    bool is_broken;
    int node_count;
    CUgraph graph;
} Queue;

/* What an event records. */
typedef struct {
    Clock clock;
    Queue *capture;
} Mark;

/* NULL if there are too many. */
Queue *open_queue(bool is_blocking);
void close_queue(Queue *queue);

CUresult add_work(Queue *queue);
CUresult mark_queue(Queue *queue, Mark *mark);
CUresult wait_for_mark(Queue *queue, const Mark *mark);
/* Whether all the work so far in `queue` comes before `clock`. */
bool has_seen(const Clock *clock, const Queue *queue);

CUresult begin_capture(Queue *queue);
CUresult break_capture(Queue *queue, CUresult cause); /* Returns `cause`. */
CUresult end_capture(Queue *origin);
/* Breaks any capture on the current device, as the driver's strictest mode does. */
CUresult wait_on_host(void);

#endif
