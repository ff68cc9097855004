/* The driver's state. One lock guards all of it, and is held while a kernel runs. */
#ifndef GPUSIM_DRIVER_H
#define GPUSIM_DRIVER_H

#include "machine.h"

#define DEVICE_MEMORY ((size_t)16 << 30)
enum { MULTIPROCESSORS = 4, MAX_THREADS = 1024, REGISTER_FILE = 65536, DEFAULT_SHARED = 48 << 10 };

/* A device is also its own primary context, the only kind that there is here. */
typedef struct Device {
    int ordinal, sm;
    int shared_per_block, shared_per_processor, threads_per_processor, blocks_per_processor;
    int retain_count;
    CUresult fault;
    struct Queue *legacy_queue, *per_thread_queue; /* Opened at first use. All threads share the second. */
} Device;

typedef enum {
    HANDLE_LINK,
    HANDLE_MODULE,
    HANDLE_FUNCTION,
    HANDLE_STREAM,
    HANDLE_EVENT,
    HANDLE_GRAPH
} HandleKind;

/* Heads every object that the caller holds, so that a stale or foreign one is refused instead of followed. */
typedef struct Handle {
    struct Handle *next;
    HandleKind kind;
    Device *device;
} Handle;

void lock_driver(void);
CUresult unlock_driver(CUresult status); /* Returns its argument. */
/* Takes the lock, then fails unless this thread has a current context that is alive and has no fault. */
CUresult enter_context(void);

/* The body of an entry point that needs a context; `call` runs under the lock. */
#define IN_CONTEXT(call)                \
    CUresult entered = enter_context(); \
    return unlock_driver(entered ? entered : (call))

/* These need the lock. */
Device *current_device(void);
Device *device_at(int ordinal); /* NULL if there is none. */
int driver_isa(void);
void record_fault(CUresult status, const char *report);
void *create_handle(HandleKind kind, size_t size);
bool is_handle(const void *object, HandleKind kind);
CUresult destroy_handle(void *object, HandleKind kind);
CUresult check_stream(CUstream stream);
/* Checks the stream, and gives a piece of work its place there. The caller runs it, unless it is captured. */
CUresult queue_work(CUstream stream);
bool is_captured(CUstream stream);
/* The graph that the stream's capture fills, or NULL if that only counts. */
CUgraph graph_of(CUstream stream);

#endif
