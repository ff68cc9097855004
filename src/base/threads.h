/* The process's one thread pool. It starts at first use, and again in a forked child. Its threads
 * compute in the default floating-point mode. */
#ifndef EFT_BASE_THREADS_H
#define EFT_BASE_THREADS_H

#include <stdbool.h>
#include <stdint.h>

/* The most threads that parallel_for uses, the caller among them: EFT_NUM_THREADS, or else the CPUs that the
 * process may run on and has the quota for. Read once. */
int thread_count(void);

/* Calls `task` for each index below `count`, handing them out in increasing order, and returns when all are
 * done. The caller works too, as worker 0. No two tasks of one call run at once under the same `worker`,
 * which is below thread_count(), `count` and `max_threads` (0 for no limit).
 *
 * It cannot fail, and any thread may call it, even from a task: while the pool is busy, or where threads
 * cannot be had, the caller does more of the work. A task must not unwind out of its call. */
void parallel_for(int64_t count, int max_threads, void (*task)(void *context, int64_t index, int worker),
                  void *context);

enum { WATCH_MILLISECONDS = 50 };

/* The same, but a thread takes no more indices once its task has returned false. While the caller waits for
 * the others, it calls `watch`, if that is not NULL, every WATCH_MILLISECONDS. */
void parallel_while(int64_t count, int max_threads, bool (*task)(void *context, int64_t index, int worker),
                    void (*watch)(void *context), void *context);

/* Runs `task` on a new thread, which has ended when this returns, or on the caller's if none can be had. */
void run_on_own_thread(void *(*task)(void *context), void *context);
/* Runs `task` on both contexts: at once, or in turn if no thread can be had. The pool may be busy. */
void run_side_by_side(void *(*task)(void *context), void *first, void *second);

#endif
