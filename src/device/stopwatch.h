/* Times work on a device, in laps. On a GPU, laps are queued without waiting and read afterwards. */
#ifndef EFT_DEVICE_STOPWATCH_H
#define EFT_DEVICE_STOPWATCH_H

#include "device/device.h"

typedef struct {
    Mark start, end;
} Lap;

typedef struct {
    Device *device;
    Stream stream;
    Lap *laps;
    int lap_count;
    void *flush; /* Memory that is cleared before each lap, or NULL. */
    size_t flush_bytes;
} Stopwatch;

/* With `flush_l2`, each lap on a GPU starts with a cold cache, memory allowing. Clearing it also keeps the
 * GPU busy while the host queues the work, so that a short kernel is not charged for its launch. */
eft_status open_stopwatch(Stopwatch *watch, Device *device, Stream stream, int lap_count, bool flush_l2);
/* Also after a failed open. */
void close_stopwatch(Stopwatch *watch);

/* A lap may be run again once it has been read. */
eft_status begin_lap(Stopwatch *watch, int lap);
eft_status end_lap(Stopwatch *watch, int lap);
/* Waits for the lap to finish. */
eft_status read_lap(Stopwatch *watch, int lap, double *milliseconds);

#endif
