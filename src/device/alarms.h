/* How a GPU kernel reaches the host without being waited for: it sets a byte of pinned memory (OP_ALARM).
 *
 * A fatal alarm is followed by a trap, so the next call to the driver fails, whoever makes it and also after
 * a CUDA graph. If that call is eft's, its error is the alarm's message. If it never is, the message is
 * printed at exit. Other alarms become warnings when the host next looks. A graph may outlive the kernel that
 * it was captured from, so alarms last as long as the process. */
#ifndef EFT_DEVICE_ALARMS_H
#define EFT_DEVICE_ALARMS_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

typedef struct {
    char *message;
    bool is_fatal;
    uint64_t topic; /* Of a warning. */
    atomic_bool is_reported;
} Alarm;

typedef struct Alarms {
    struct Alarms *next;
    volatile uint8_t *bytes; /* One for each. */
    int count;
    Alarm items[];
} Alarms;

/* Takes them over. */
void register_alarms(Alarms *alarms);
/* Warns of those that have gone off. */
void poll_alarms(Alarms *alarms);
void poll_all_alarms(void);
/* Why a launch was ended, or NULL if no alarm says. */
const char *find_fatal_alarm(void);

#endif
