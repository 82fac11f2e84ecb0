#include "proto/support/thread.h"

#include <pthread.h>
#include <signal.h>

/* The libraries' thread-local data comes out of this too. */
#define STACK_BYTES (1U << 20)

int thread_start_detached(const char *name, void *(*run)(void *), void *argument)
{
    pthread_t thread;
    pthread_attr_t attributes;
    sigset_t all;
    sigset_t before;
    sigfillset(&all);
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_BYTES);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    int error = pthread_create(&thread, &attributes, run, argument);
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_attr_destroy(&attributes);
    if (error)
        return error;
    pthread_setname_np(thread, name);
    return pthread_detach(thread);
}
