/* What colld uses, and glibc 2.28 lacks. `make wheel` puts this before every file. */
#pragma once

#include <pthread.h>
#include <semaphore.h>
#include <stdint.h>
#include <time.h>
#include <unistd.h>

/* Since Linux 5.1, new calls have one number on all architectures. */
#define SYS_pidfd_send_signal 424
#define SYS_pidfd_open 434
#define SYS_close_range 436

/* These are null only on a host whose glibc is older than 2.30. There, setting the date back
 * lengthens a wait. */
int pthread_cond_clockwait(pthread_cond_t *, pthread_mutex_t *, clockid_t, const struct timespec *)
    __attribute__((weak));
int sem_clockwait(sem_t *, clockid_t, const struct timespec *) __attribute__((weak));

static inline struct timespec old_glibc_date(clockid_t clock, const struct timespec *time)
{
    const int64_t second = 1000000000;
    struct timespec now;
    struct timespec date;
    clock_gettime(clock, &now);
    clock_gettime(CLOCK_REALTIME, &date);
    int64_t nanoseconds = second + date.tv_nsec + time->tv_nsec - now.tv_nsec;
    return (struct timespec){date.tv_sec + time->tv_sec - now.tv_sec + nanoseconds / second - 1,
                             nanoseconds % second};
}

static inline int old_glibc_cond_clockwait(pthread_cond_t *condition, pthread_mutex_t *mutex,
                                           clockid_t clock, const struct timespec *time)
{
    if (pthread_cond_clockwait)
        return pthread_cond_clockwait(condition, mutex, clock, time);
    struct timespec date = old_glibc_date(clock, time);
    return pthread_cond_timedwait(condition, mutex, &date);
}

static inline int old_glibc_sem_clockwait(sem_t *semaphore, clockid_t clock,
                                          const struct timespec *time)
{
    if (sem_clockwait)
        return sem_clockwait(semaphore, clock, time);
    struct timespec date = old_glibc_date(clock, time);
    return sem_timedwait(semaphore, &date);
}

#define pthread_cond_clockwait old_glibc_cond_clockwait
#define sem_clockwait old_glibc_sem_clockwait
