/* The thread pool. It serves one job at a time. The job's caller offers seats, starts on the work at once,
 * and withdraws the seats still empty when the work runs out, so it never waits for a thread to wake. */
#include "base/threads.h"

#include "base/bits.h"
#include "base/cpu_quota.h"
#include "base/float_mode.h"
#include "base/os.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>
#include <unistd.h>

enum { MAX_THREADS = 1024, STACK_BYTES = 8 << 20 };

/* Waking a thread takes tens of microseconds, and may put it on the core of the one that woke it. So a thread
 * that runs out of work stays awake this long, giving way to any other that wants its core. */
static const double LINGER_MILLISECONDS = 0.5;

typedef struct {
    bool (*task)(void *context, int64_t index, int worker);
    void (*watch)(void *context);
    void *context;
    int64_t count;
    _Atomic int64_t next;
    int home; /* The caller's CPU. */
} Job;

/* Written under `lock`. */
typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t offered, finished;
    Job *job;
    int threads, seats_taken;
    _Atomic int empty_seats, working;
} Pool;

#define EMPTY_POOL                                                              \
    {                                                                           \
        .lock = PTHREAD_MUTEX_INITIALIZER, .offered = PTHREAD_COND_INITIALIZER, \
        .finished = PTHREAD_COND_INITIALIZER                                    \
    }
static Pool pool = EMPTY_POOL;

static pthread_once_t configured = PTHREAD_ONCE_INIT;
static int thread_limit;

/* A child has none of the threads, and may have inherited the lock in any state. */
static void forget_threads(void) {
    pool = (Pool)EMPTY_POOL;
}

static long allowed_cpus(void) {
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) == 0)
        return CPU_COUNT(&allowed);
    return sysconf(_SC_NPROCESSORS_ONLN);
}

/* Threads beyond a container's quota would spend it early in each period, and then all be stopped. */
static long usable_cpus(void) {
    long allowed = allowed_cpus();
    double quota = read_cpu_quota("/proc/self/cgroup", "/proc/self/mountinfo");
    return quota < (double)allowed ? (long)ceil(quota) : allowed;
}

static void configure(void) {
    const char *setting = getenv("EFT_NUM_THREADS");
    long count = setting ? strtol(setting, NULL, 10) : 0;
    if (count < 1)
        count = usable_cpus();
    if (count < 1 || pthread_atfork(NULL, NULL, forget_threads) != 0)
        count = 1;
    thread_limit = count < MAX_THREADS ? (int)count : MAX_THREADS;
}

int thread_count(void) {
    pthread_once(&configured, configure);
    return thread_limit;
}

static void work_on(Job *job, int worker) {
    for (int64_t index = atomic_fetch_add(&job->next, 1); index < job->count;
         index = atomic_fetch_add(&job->next, 1))
        if (!job->task(job->context, index, worker))
            break;
}

/* Waits a moment, without the lock, while the count is or is not zero. */
static void linger(_Atomic int *count, bool while_zero) {
    double deadline = now_in_milliseconds() + LINGER_MILLISECONDS;
    while (!atomic_load(count) == while_zero && now_in_milliseconds() < deadline)
        sched_yield();
}

/* In a virtual machine Linux often prefers the waker's core to an idle one, and takes milliseconds to mend
 * that. */
static void move_away_from(int cpu) {
    cpu_set_t allowed, others;
    if (cpu < 0 || sched_getcpu() != cpu || sched_getaffinity(0, sizeof allowed, &allowed) != 0)
        return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (sched_setaffinity(0, sizeof others, &others) == 0)
        sched_setaffinity(0, sizeof allowed, &allowed);
}

_Noreturn static void *serve(void *unused) {
    (void)unused;
    enter_default_float_mode(); /* It has inherited that of its creator. */
    for (;;) {
        linger(&pool.empty_seats, true);
        pthread_mutex_lock(&pool.lock);
        while (!pool.empty_seats)
            pthread_cond_wait(&pool.offered, &pool.lock);
        Job *job = pool.job;
        int worker = ++pool.seats_taken;
        pool.empty_seats--;
        pool.working++;
        pthread_mutex_unlock(&pool.lock);
        move_away_from(job->home);
        work_on(job, worker);
        pthread_mutex_lock(&pool.lock);
        if (--pool.working == 0)
            pthread_cond_signal(&pool.finished);
        pthread_mutex_unlock(&pool.lock);
    }
}

/* Threads inherit the signal mask. The host's signals are kept from them, except the faults, which would
 * kill the process without running its crash handlers if they were blocked. */
static bool start_thread(pthread_t *thread, void *(*body)(void *), void *context) {
    pthread_attr_t attributes;
    if (pthread_attr_init(&attributes) != 0)
        return false;
    sigset_t blocked, previous;
    sigfillset(&blocked);
    sigdelset(&blocked, SIGSEGV);
    sigdelset(&blocked, SIGBUS);
    sigdelset(&blocked, SIGILL);
    sigdelset(&blocked, SIGFPE);
    pthread_sigmask(SIG_SETMASK, &blocked, &previous);
    bool is_started = pthread_attr_setstacksize(&attributes, STACK_BYTES) == 0 &&
                      pthread_create(thread, &attributes, body, context) == 0;
    pthread_sigmask(SIG_SETMASK, &previous, NULL);
    pthread_attr_destroy(&attributes);
    return is_started;
}

static void start_threads(int wanted) {
    pthread_t thread;
    while (pool.threads < wanted && start_thread(&thread, serve, NULL)) {
        pthread_detach(thread);
        pool.threads++;
    }
}

/* False if the pool is busy. */
static bool offer(Job *job, int seats) {
    pthread_mutex_lock(&pool.lock);
    bool is_free = !pool.job;
    if (is_free) {
        if (pool.threads < seats)
            start_threads(seats);
        pool.job = job;
        job->home = sched_getcpu();
        pool.empty_seats = seats;
        pool.seats_taken = 0;
    }
    pthread_mutex_unlock(&pool.lock);
    for (int i = 0; is_free && i < seats; i++)
        pthread_cond_signal(&pool.offered);
    return is_free;
}

/* With the lock held. False if the time ran out. */
static bool wait_a_while(void) {
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    long nanoseconds = deadline.tv_nsec + WATCH_MILLISECONDS * 1000000L;
    deadline = (struct timespec){deadline.tv_sec + nanoseconds / 1000000000, nanoseconds % 1000000000};
    return pthread_cond_timedwait(&pool.finished, &pool.lock, &deadline) == 0;
}

static void withdraw(const Job *job) {
    pthread_mutex_lock(&pool.lock);
    pool.empty_seats = 0;
    pthread_mutex_unlock(&pool.lock);
    linger(&pool.working, false);
    pthread_mutex_lock(&pool.lock);
    while (pool.working)
        if (!wait_a_while() && job->watch) {
            pthread_mutex_unlock(&pool.lock);
            job->watch(job->context);
            pthread_mutex_lock(&pool.lock);
        }
    pool.job = NULL;
    pthread_mutex_unlock(&pool.lock);
}

void parallel_while(int64_t count, int max_threads, bool (*task)(void *context, int64_t index, int worker),
                    void (*watch)(void *context), void *context) {
    int threads = max_threads > 0 ? smaller(max_threads, thread_count()) : thread_count();
    if (count < threads)
        threads = (int)count;
    Job job = {.task = task, .watch = watch, .context = context, .count = count, .next = 0};
    bool is_shared = count > 1 && threads > 1 && offer(&job, threads - 1);
    work_on(&job, 0);
    if (is_shared)
        withdraw(&job);
}

typedef struct {
    void (*task)(void *context, int64_t index, int worker);
    void *context;
} Loop;

static bool run_and_go_on(void *context, int64_t index, int worker) {
    const Loop *loop = context;
    loop->task(loop->context, index, worker);
    return true;
}

void parallel_for(int64_t count, int max_threads, void (*task)(void *context, int64_t index, int worker),
                  void *context) {
    parallel_while(count, max_threads, run_and_go_on, NULL, &(Loop){task, context});
}

void run_on_own_thread(void *(*task)(void *context), void *context) {
    pthread_t thread;
    if (start_thread(&thread, task, context))
        pthread_join(thread, NULL);
    else
        task(context);
}

void run_side_by_side(void *(*task)(void *context), void *first, void *second) {
    pthread_t thread;
    bool is_started = start_thread(&thread, task, second);
    task(first);
    if (is_started)
        pthread_join(thread, NULL);
    else
        task(second);
}
