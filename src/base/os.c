#include "base/os.h"

#include <errno.h>
#include <linux/futex.h>
#include <pthread.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

int64_t now_in_nanoseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (int64_t)now.tv_sec * 1000000000 + now.tv_nsec;
}

double now_in_milliseconds(void) {
    return 1e-6 * (double)now_in_nanoseconds();
}

const char *environment(const char *name) {
    const char *value = getenv(name);
    return value && *value ? value : NULL;
}

bool environment_flag(const char *name) {
    const char *value = environment(name);
    return value && strcmp(value, "0") != 0;
}

void set_environment(const char *name, const char *value) {
    setenv(name, value, true);
}

bool run_in_forked_children(void (*action)(void)) {
    return !pthread_atfork(NULL, NULL, action);
}

bool is_main_thread(void) {
    return syscall(SYS_gettid) == getpid();
}

void yield_thread(void) {
    sched_yield();
}

/* A futex call reaches a word as an instruction would, but answers EFAULT where that would raise a signal.
 * Unlike the calls that are meant for this, every kernel has it and no sandbox forbids it. */
static uintptr_t word_at(uintptr_t address) {
    return address - address % sizeof(uint32_t);
}

/* Compares the word with zero, and then moves no waiter. */
bool can_read_address(uintptr_t address) {
    uint32_t own = 0;
    return syscall(SYS_futex, word_at(address), FUTEX_CMP_REQUEUE_PRIVATE, 0, 0L, &own, 0) >= 0 ||
           errno != EFAULT;
}

/* Adds zero to the word, atomically. */
bool can_write_address(uintptr_t address) {
    uint32_t own = 0;
    int add_zero = FUTEX_OP(FUTEX_OP_ADD, 0, FUTEX_OP_CMP_EQ, 0);
    return syscall(SYS_futex, &own, FUTEX_WAKE_OP_PRIVATE, 0, 0L, word_at(address), add_zero) >= 0 ||
           errno != EFAULT;
}
