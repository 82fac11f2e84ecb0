#include "tests/sim/sim.h"

#include <check.h>
#include <protobuf-c/protobuf-c.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "proto/kernels/kernels.h"

void sim_fail(const struct sim *sim, const char *format, ...)
{
    char what[1000];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof(what), format, arguments);
    va_end(arguments);
    fflush(stdout);
    ck_abort_msg("seed %lu%s: %s", sim->options.seed, sim->context.chars, what);
    abort();
}

static bool is_before(const struct sim_event *a, const struct sim_event *b)
{
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

void sim_schedule(struct sim_worker *worker, uint64_t delay, void (*run)(void *), void *subject)
{
    struct sim *sim = worker->sim;
    /* Mostly short, and now and then long, which is what reorders things. */
    uint64_t jitter = draw(&sim->state, sim->options.jitter / (draw(&sim->state, 8) ? 16 : 1) + 1);
    struct sim_event event = {sim->now + delay + jitter, sim->scheduled++, run, subject, worker};
    sim->heap = xreserve(sim->heap, &sim->heap_capacity, sim->heap_count + 1, sizeof(event));
    size_t at = sim->heap_count++;
    for (; at && is_before(&event, &sim->heap[(at - 1) / 2]); at = (at - 1) / 2)
        sim->heap[at] = sim->heap[(at - 1) / 2];
    sim->heap[at] = event;
}

static struct sim_event take_event(struct sim *sim)
{
    struct sim_event first = sim->heap[0];
    struct sim_event last = sim->heap[--sim->heap_count];
    size_t at = 0;
    for (size_t child; (child = 2 * at + 1) < sim->heap_count; at = child) {
        child += child + 1 < sim->heap_count && is_before(&sim->heap[child + 1], &sim->heap[child]);
        if (!is_before(&sim->heap[child], &last))
            break;
        sim->heap[at] = sim->heap[child];
    }
    sim->heap[at] = last;
    return first;
}

static void take_mail(void *subject)
{
    struct task *task = task_queue_pop(&((struct sim_worker *)subject)->mailbox);
    task->run(task);
}

void sim_post(struct sim_worker *to, struct task *task, void (*run)(struct task *))
{
    task->run = run;
    task_queue_push(&to->mailbox, task);
    sim_schedule(to, 0, take_mail, to);
}

void sim_send(struct sim_worker *from, struct sim_worker *to, struct task *task,
              void (*run)(struct task *))
{
    if (from == to)
        run(task);
    else
        sim_post(to, task, run);
}

static void on_alarm(void *subject)
{
    ((struct sim_worker *)subject)->alarm = NEVER;
}

bool sim_step(struct sim *sim)
{
    if (!sim->heap_count)
        return false;
    struct sim_event event = take_event(sim);
    struct sim_worker *worker = event.worker;
    sim->events_run++;
    worker->engine.now = sim->now = event.time;
    event.run(event.subject);
    engine_run(&worker->engine, sim->now);
    sim_network_flush(worker);
    if (worker->engine.next_deadline < worker->alarm) {
        worker->alarm = worker->engine.next_deadline;
        sim_schedule(worker, worker->alarm - min_u64(worker->alarm, sim->now), on_alarm, worker);
    }
    return true;
}

void sim_run_until_idle(struct sim *sim)
{
    while (sim_step(sim))
        continue;
}

void *sim_repack(const void *message)
{
    const ProtobufCMessage *original = message;
    uint8_t *packed = xmalloc(protobuf_c_message_get_packed_size(original));
    size_t bytes = protobuf_c_message_pack(original, packed);
    void *copy = protobuf_c_message_unpack(original->descriptor, NULL, bytes, packed);
    free(packed);
    return copy;
}

static void run_now(struct device *device, const struct pass *pass)
{
    (void)device;
    kernel_run_portable(pass, false);
}

static void do_job(struct job *job)
{
    if (job->copy)
        job->copy(job);
    else
        run_now(NULL, &job->pass);
}

static void run_job(void *subject)
{
    struct job *job = subject;
    do_job(job);
    job->done(job, NULL);
}

static bool submit(struct device *device, struct job *job)
{
    struct sim_worker *worker = container_of(device, struct sim_worker, device);
    bool at_once = !worker->sim->options.jitter || draw(&worker->sim->state, 2);
    if (at_once)
        do_job(job);
    else
        sim_schedule(worker, 0, run_job, job);
    return at_once;
}

static void *scratch_new(struct device *device, size_t bytes, struct text *why)
{
    (void)device;
    (void)why;
    return memset(xmalloc(bytes), 0xee, bytes);
}

static void scratch_free(struct device *device, void *scratch, size_t bytes)
{
    (void)device;
    (void)bytes;
    free(scratch);
}

static void run_chain(void *subject)
{
    struct chain *chain = subject;
    for (uint32_t i = 0; i < chain->strand->step_count; i++)
        if (chain->passes[chain->order[i]].count)
            run_now(NULL, &chain->passes[chain->order[i]]);
    chain->done(chain, NULL);
}

static void enqueue(struct device *device, struct chain *chain)
{
    sim_schedule(container_of(device, struct sim_worker, device), 0, run_chain, chain);
}

static void grant(void *subject)
{
    struct reservation *reservation = subject;
    reservation->base = scratch_new(NULL, reservation->bytes, NULL);
    reservation->done(&reservation->task);
}

static void reserve(struct device *device, struct reservation *reservation)
{
    sim_schedule(container_of(device, struct sim_worker, device), 0, grant, reservation);
}

/* Every other host has peer access. */
static bool is_peer(struct device *device, uint8_t place)
{
    (void)place;
    const struct sim_worker *worker = container_of(device, struct sim_worker, device);
    return (worker->host - worker->sim->hosts + worker->sim->options.seed) % 2;
}

static void worker_init(struct sim_worker *worker, struct sim_host *host)
{
    const struct sim_options *options = &host->sim->options;
    *worker = (struct sim_worker){.sim = host->sim,
                                  .host = host,
                                  .index = (uint16_t)(worker - host->workers),
                                  .alarm = NEVER,
                                  .device = {.submit = submit,
                                             .run_now = run_now,
                                             .scratch_new = scratch_new,
                                             .scratch_free = scratch_free,
                                             .enqueue = enqueue,
                                             .reserve = reserve,
                                             .is_peer = is_peer}};
    sim_network_init(worker);
    engine_init(&worker->engine, &worker->network, &worker->device,
                (struct executor_limits){.workers = host->worker_count,
                                         .depth = options->depth,
                                         .window_slots = options->slots,
                                         .scratch_slots = options->slots,
                                         .gpu_chunk_bytes = 3 * options->chunk_bytes});
    worker->engine.failures_per_turn = 1 + options->seed % 3;
    sim_offload_init(worker);
    for (uint8_t place = 1; place < options->places; place++)
        worker->engine.executor.devices[place] = &worker->device;
}

static void worker_fini(struct sim_worker *worker)
{
    if ((!worker->host->drains && !list_empty(&worker->engine.groups)) || worker->engine.expecting)
        sim_fail(worker->sim, "host %u has a group left", worker->host->index);
    sim_network_fini(worker);
    engine_fini(&worker->engine);
}

struct sim *sim_new(uint32_t hosts, struct sim_options options)
{
    struct sim *sim = xmalloc(sizeof(*sim));
    *sim = (struct sim){.options = options,
                        .state = options.seed << 32,
                        .host_count = hosts,
                        .hosts = xcalloc(hosts, sizeof(struct sim_host))};
    log_set_level(LOG_LEVEL_ERROR);
    for (uint32_t i = 0; i < hosts; i++) {
        struct sim_host *host = &sim->hosts[i];
        uint32_t count = 1 + (uint32_t)draw(&sim->state, options.workers);
        *host = (struct sim_host){.sim = sim,
                                  .index = i,
                                  .worker_count = count,
                                  .workers = xcalloc(count, sizeof(struct sim_worker))};
        for (uint32_t k = 0; k < count; k++)
            worker_init(&host->workers[k], host);
    }
    return sim;
}

void sim_free(struct sim *sim)
{
    for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->host_count; host++) {
        for (uint32_t i = 0; i < host->worker_count; i++)
            worker_fini(&host->workers[i]);
        free(host->workers);
    }
    for (struct sim_roster *roster; (roster = sim->rosters); free(roster)) {
        sim->rosters = roster->next;
        roster_release(roster->shared);
    }
    free(sim->hosts);
    free(sim->heap);
    free(sim);
}
