/* Locks, and what happens once. None of these can fail. */
#ifndef EFT_BASE_SYNC_H
#define EFT_BASE_SYNC_H

#include <pthread.h>
#include <stdbool.h>

/* A static one starts as UNLOCKED; any other needs init_mutex. */
typedef pthread_mutex_t Mutex;
#define UNLOCKED PTHREAD_MUTEX_INITIALIZER

static inline void init_mutex(Mutex *mutex) {
    pthread_mutex_init(mutex, NULL);
}
static inline void lock_mutex(Mutex *mutex) {
    pthread_mutex_lock(mutex);
}
static inline void unlock_mutex(Mutex *mutex) {
    pthread_mutex_unlock(mutex);
}

typedef pthread_once_t Once;
#define NOT_YET PTHREAD_ONCE_INIT

/* Every caller returns after the first one's action has. */
static inline void run_once(Once *once, void (*action)(void)) {
    pthread_once(once, action);
}

#endif
