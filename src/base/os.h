/* The clock, the environment and this process. Files, programs and libraries have headers of their own. */
#ifndef EFT_BASE_OS_H
#define EFT_BASE_OS_H

#include <stdbool.h>
#include <stdint.h>

/* Since some moment in the past; never goes backwards. */
int64_t now_in_nanoseconds(void);
double now_in_milliseconds(void);

/* The value of an environment variable, or NULL if it is unset or empty. */
const char *environment(const char *name);
/* Whether it is set to anything but "0". */
bool environment_flag(const char *name);
/* Only while there is one thread. */
void set_environment(const char *name, const char *value);

/* Has every forked child run `action` first, while it has one thread. False if there is no memory. */
bool run_in_forked_children(void (*action)(void));
bool is_main_thread(void);
/* Lets another thread have this core. */
void yield_thread(void);

/* Whether an instruction could reach this address without raising a signal. Neither changes the memory. */
bool can_read_address(uintptr_t address);
bool can_write_address(uintptr_t address);

#endif
