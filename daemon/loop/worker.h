/* A worker is a thread with an engine and a libuv loop. Out of work, it polls for a moment if that
 * has paid lately and no client needs its core. Otherwise it sleeps. */
#pragma once

#include <pthread.h>

#include "daemon/core/engine.h"
#include "daemon/loop/affinity.h"
#include "daemon/loop/mailbox.h"
#include "proto/support/polling.h"

/* Something that the worker looks at on every turn. */
struct poller {
    struct list node;
    /* Returns whether it did anything. It may remove itself. */
    bool (*poll)(struct poller *poller);
    /* Inputs only: arranges a wake-up and removes itself, or returns false if work has come. */
    bool (*park)(struct poller *poller);
    /* Inputs only, and optional: whether what feeds it is ready to run on the worker's CPU. */
    bool (*needs_cpu)(struct poller *poller);
};

/* An eventfd that a client writes to wake the worker. */
struct doorbell {
    int fd;
    void (*rung)(struct doorbell *doorbell);
};

/* Times the work for each user, as a kernel times processes: it runs from one user's work until the
 * next one's, or until the worker has nothing to do. While the user stays, it reads no clock. */
struct meter {
    uint32_t uid;
    uint64_t since; /* zero while it stands */
    uint64_t spent; /* and not in the engine's ledger yet */
};

struct worker {
    struct mailbox mailbox;
    uint32_t index;
    uint32_t cpu; /* a cpu_hint(), as of this turn */
    /* Polling for the rest of a call may pay where polling for the next call does not. */
    struct polling within_call, between_calls;
    pthread_t thread;
    struct affinity affinity;
    uv_loop_t loop;
    struct engine engine;
    struct meter meter;

    struct task_queue tasks;
    struct list inputs;  /* polled before the engine runs */
    struct list outputs; /* and after */
    struct list parked;  /* only asked `needs_cpu`, for inputs that have parked; the latest first */
    uint32_t transfers;  /* in flight on this worker's links */
    uint32_t listening;  /* links and parked queues, whose news comes only through the loop */
    uint32_t watching;   /* outputs that wait for what cannot wake the worker, such as a GPU */
    bool stirred;        /* by a callback of the loop */
    bool stopping;
    uint64_t io_at; /* the last look at the loop */

    int doorbells; /* an epoll set */
    uv_poll_t doorbell_poll;
    uv_timer_t timer;
    struct task stop;
    _Atomic uint64_t calls; /* completed; others may read it */
};

/* The caller sets the engine up, and adds pollers, before worker_start(). `spin` is the longest
 * that it polls for. Returns an errno. */
int worker_init(struct worker *worker, uint32_t index, uint64_t spin);
/* `previous` is the worker started before it, if any. Pins it to one of `cpus`, by its index,
 * unless that is empty. Returns an errno. */
int worker_start(struct worker *worker, const struct worker *previous, const cpu_set_t *cpus);
/* Stop every worker before freeing any, since they post to each other. It may be started again. */
void worker_stop(struct worker *worker);
/* For one that is stopped: runs its tasks on this thread. Returns whether it had any. */
bool worker_catch_up(struct worker *worker);
void worker_fini(struct worker *worker);

/* From `self`'s thread: runs the task on `to`'s, in a later turn. */
static inline void worker_send(struct worker *self, struct worker *to, struct task *task,
                               void (*run)(struct task *))
{
    if (to != self) {
        mailbox_post(&to->mailbox, task, run);
        return;
    }
    task->run = run;
    task_queue_push(&self->tasks, task);
}

/* A callback of the loop calls this first: the worker may have slept, and should now stay awake. */
void worker_stir(struct worker *worker);

/* Enters the time on the meter in the engine's ledger. */
void worker_read_meter(struct worker *worker);

/* What the worker does from now on is for that user. */
static inline void worker_serve(struct worker *worker, uint32_t uid)
{
    if (uid != worker->meter.uid)
        worker_read_meter(worker);
    worker->meter.uid = uid;
    if (!worker->meter.since)
        worker->meter.since = worker->engine.now;
}

/* Returns an errno. */
int worker_add_doorbell(struct worker *worker, struct doorbell *doorbell);
void worker_remove_doorbell(struct worker *worker, struct doorbell *doorbell);
