#include "daemon/loop/worker.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/queue.h"
#include "proto/support/clock.h"

/* How often a busy worker looks at its sockets and doorbells when it expects nothing from them. */
#define IO_INTERVAL (30 * MICROSECOND)
#define IO_INTERVAL_WITH_NONE MILLISECOND
#define PARKED_ASKED_MAX 16

void worker_stir(struct worker *worker)
{
    worker->stirred = true;
    worker->engine.now = clock_now();
}

static void stop_meter(struct meter *meter, uint64_t now)
{
    if (meter->since)
        meter->spent += now - min_u64(now, meter->since);
    meter->since = 0;
}

void worker_read_meter(struct worker *worker)
{
    struct meter *meter = &worker->meter;
    if (meter->since) {
        uint64_t now = clock_now();
        stop_meter(meter, now);
        meter->since = now;
    }
    if (meter->spent)
        ledger_user(&worker->engine.ledger, meter->uid)->worker_ns += meter->spent;
    meter->spent = 0;
}

/* Doorbells are edge-triggered and never read. A client shares the eventfd's flags, so it could
 * make a read block. */
static void on_doorbells(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct worker *worker = container_of(poll, struct worker, doorbell_poll);
    struct epoll_event rung[64];
    int count = epoll_wait(worker->doorbells, rung, COUNT_OF(rung), 0);
    worker_stir(worker);
    for (int i = 0; i < count; i++) {
        struct doorbell *doorbell = rung[i].data.ptr;
        doorbell->rung(doorbell);
    }
}

int worker_add_doorbell(struct worker *worker, struct doorbell *doorbell)
{
    struct epoll_event event = {.events = EPOLLIN | EPOLLET, .data.ptr = doorbell};
    return epoll_ctl(worker->doorbells, EPOLL_CTL_ADD, doorbell->fd, &event) ? errno : 0;
}

void worker_remove_doorbell(struct worker *worker, struct doorbell *doorbell)
{
    epoll_ctl(worker->doorbells, EPOLL_CTL_DEL, doorbell->fd, NULL);
}

int worker_init(struct worker *worker, uint32_t index, uint64_t spin)
{
    worker->index = index;
    worker->within_call = worker->between_calls = (struct polling){.limit = spin};
    list_init(&worker->inputs);
    list_init(&worker->outputs);
    list_init(&worker->parked);
    worker->doorbells = epoll_create1(EPOLL_CLOEXEC);
    if (worker->doorbells < 0)
        return errno;
    int error = uv_loop_init(&worker->loop);
    if (error)
        return -error;
    mailbox_open_polled(&worker->mailbox, &worker->loop);
    uv_timer_init(&worker->loop, &worker->timer);
    uv_poll_init(&worker->loop, &worker->doorbell_poll, worker->doorbells);
    return -uv_poll_start(&worker->doorbell_poll, UV_READABLE, on_doorbells);
}

static bool poll_all(struct list *pollers)
{
    bool busy = false;
    list_each (node, pollers) {
        struct poller *poller = container_of(node, struct poller, node);
        busy |= poller->poll(poller);
    }
    return busy;
}

static bool run_tasks(struct worker *worker)
{
    bool busy = worker->tasks.first;
    for (struct task *task; (task = task_queue_pop(&worker->tasks));)
        task->run(task);
    return busy;
}

static bool turn(struct worker *worker, uint64_t now)
{
    struct engine *engine = &worker->engine;
    engine->now = now;
    if (now >= worker->affinity.due)
        affinity_look(&worker->affinity, now);
    uint64_t interval = worker->listening ? IO_INTERVAL : IO_INTERVAL_WITH_NONE;
    if (engine->expecting || worker->transfers || now - worker->io_at >= interval) {
        worker->io_at = now;
        uv_run(&worker->loop, UV_RUN_NOWAIT);
    }
    bool busy = worker->stirred;
    worker->stirred = false;
    worker->cpu = cpu_hint();
    busy |= mailbox_drain(&worker->mailbox);
    busy |= poll_all(&worker->inputs);
    do {
        busy |= run_tasks(worker);
        busy |= engine_run(engine, engine->now);
    } while (worker->tasks.first);
    busy |= poll_all(&worker->outputs);
    if (!busy)
        stop_meter(&worker->meter, now);
    return busy;
}

static void on_timer(uv_timer_t *timer)
{
    uv_stop(timer->loop); /* or a timer that fires before the poll would be slept through */
}

static void sleep_in_loop(struct worker *worker, uint64_t now)
{
    uint64_t deadline = worker->engine.next_deadline;
    uv_update_time(&worker->loop);
    if (deadline != NEVER)
        uv_timer_start(&worker->timer, on_timer,
                       div_up(deadline - min_u64(deadline, now), MILLISECOND), 0);
    uv_run(&worker->loop, UV_RUN_ONCE);
    uv_timer_stop(&worker->timer);
    worker->io_at = clock_now();
}

/* The loop's own timers count in milliseconds. If it has news, the next turn runs it. */
static void nap(struct worker *worker, uint64_t nanoseconds)
{
    struct pollfd loop = {.fd = uv_backend_fd(&worker->loop), .events = POLLIN};
    if (ppoll(&loop, 1, &(struct timespec){.tv_nsec = (long)nanoseconds}, NULL) > 0)
        worker->io_at = 0;
}

static void sleep_until_needed(struct worker *worker, uint64_t idle_since, uint64_t now)
{
    list_each (node, &worker->inputs) {
        struct poller *poller = container_of(node, struct poller, node);
        if (!poller->park(poller))
            return;
    }
    if (mailbox_sleep(&worker->mailbox)) {
        affinity_sleep(&worker->affinity);
        if (worker->watching)
            nap(worker, polling_nap(now - idle_since));
        else
            sleep_in_loop(worker, now);
    }
    mailbox_wake(&worker->mailbox);
}

static bool cpu_is_needed(struct list *pollers, uint32_t most_asked)
{
    list_each (node, pollers) {
        struct poller *poller = container_of(node, struct poller, node);
        if (poller->needs_cpu && poller->needs_cpu(poller))
            return true;
        if (!--most_asked)
            break;
    }
    return false;
}

/* Returns when there has been something to do. */
static void wait_for_work(struct worker *worker, uint64_t now)
{
    struct engine *engine = &worker->engine;
    bool within_call = !engine->told_client || engine->expecting || worker->transfers;
    struct polling *polling = within_call ? &worker->within_call : &worker->between_calls;
    engine->told_client = false;
    /* What is watched cannot wake the worker, so to poll for it always pays. */
    uint64_t watch_until = worker->watching ? now + polling->limit : 0;
    uint64_t idle_since = now;
    /* News from another host may have woken it on the core of a rank that computes. */
    bool polls = !cpu_is_needed(&worker->parked, PARKED_ASKED_MAX);
    do {
        polls =
            polls && !cpu_is_needed(&worker->inputs, UINT32_MAX) && polling_goes_on(polling, now);
        if (!polls)
            polling_give_up(polling, now);
        if (polls || now < watch_until)
            sched_yield();
        else
            sleep_until_needed(worker, idle_since, now);
        now = clock_now();
    } while (!turn(worker, now) && !worker->stopping);
    polling_succeed(polling, now);
}

static void *run(void *argument)
{
    struct worker *worker = argument;
    polling_sharpen_naps();
    while (!worker->stopping) {
        uint64_t now = clock_now();
        if (!turn(worker, now))
            wait_for_work(worker, now);
    }
    return NULL;
}

int worker_start(struct worker *worker, const struct worker *previous, const cpu_set_t *cpus)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    worker->stopping = false;
    worker->affinity = (struct affinity){previous ? &previous->affinity : NULL, AFFINITY_ASLEEP};
    int error = CPU_COUNT(cpus) ? affinity_pin(&attributes, worker->index, cpus) : 0;
    if (!error)
        error = pthread_create(&worker->thread, &attributes, run, worker);
    pthread_attr_destroy(&attributes);
    if (error)
        return error;
    char name[16];
    snprintf(name, sizeof(name), "colld-worker%u", worker->index % 1000);
    pthread_setname_np(worker->thread, name);
    return 0;
}

static void on_stop(struct task *task)
{
    container_of(task, struct worker, stop)->stopping = true;
}

void worker_stop(struct worker *worker)
{
    mailbox_post(&worker->mailbox, &worker->stop, on_stop);
    pthread_join(worker->thread, NULL);
}

bool worker_catch_up(struct worker *worker)
{
    worker->engine.now = clock_now();
    bool busy = mailbox_drain(&worker->mailbox);
    busy |= run_tasks(worker);
    return engine_run(&worker->engine, worker->engine.now) || busy;
}

void worker_fini(struct worker *worker)
{
    mailbox_drain(&worker->mailbox);
    run_tasks(worker);
    engine_fini(&worker->engine);
    mailbox_close(&worker->mailbox);
    uv_close((uv_handle_t *)&worker->timer, NULL);
    uv_close((uv_handle_t *)&worker->doorbell_poll, NULL);
    uv_run(&worker->loop, UV_RUN_DEFAULT);
    uv_loop_close(&worker->loop);
    close(worker->doorbells);
}
