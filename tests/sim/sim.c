#include "tests/sim/sim.h"

#include <check.h>
#include <stdlib.h>

#include "daemon/base/log.h"
#include "daemon/device/host/kernels.h"

static bool is_before(const struct sim_event *a, const struct sim_event *b)
{
    return a->time != b->time ? a->time < b->time : a->order < b->order;
}

void sim_schedule(struct sim_host *host, uint64_t delay, void (*run)(void *), void *subject)
{
    struct sim *sim = host->sim;
    /* Mostly short, and now and then long, which is what reorders things. */
    uint64_t jitter = draw(&sim->state, sim->options.jitter / (draw(&sim->state, 8) ? 16 : 1) + 1);
    struct sim_event event = {sim->now + delay + jitter, sim->scheduled++, run, subject, host};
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

static void on_alarm(void *subject)
{
    ((struct sim_host *)subject)->alarm = NEVER;
}

bool sim_step(struct sim *sim)
{
    if (!sim->heap_count)
        return false;
    struct sim_event event = take_event(sim);
    struct sim_host *host = event.host;
    sim->events_run++;
    host->engine.now = sim->now = event.time;
    event.run(event.subject);
    engine_run(&host->engine, sim->now);
    sim_network_flush(host);
    if (host->engine.next_deadline < host->alarm) {
        host->alarm = host->engine.next_deadline;
        sim_schedule(host, host->alarm - min_u64(host->alarm, sim->now), on_alarm, host);
    }
    return true;
}

void sim_run_until_idle(struct sim *sim)
{
    while (sim_step(sim))
        continue;
}

static void run_now(struct device *device, const struct pass *pass)
{
    (void)device;
    kernel_run_portable(pass, false);
}

static void run_job(void *subject)
{
    struct job *job = subject;
    run_now(NULL, &job->pass);
    job->done(job, NULL);
}

static bool submit(struct device *device, struct job *job)
{
    struct sim_host *host = container_of(device, struct sim_host, device);
    bool at_once = !host->sim->options.jitter || draw(&host->sim->state, 2);
    if (at_once)
        run_now(device, &job->pass);
    else
        sim_schedule(host, 0, run_job, job);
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
        *host = (struct sim_host){.sim = sim,
                                  .index = i,
                                  .alarm = NEVER,
                                  .device = {.submit = submit,
                                             .run_now = run_now,
                                             .scratch_new = scratch_new,
                                             .scratch_free = scratch_free}};
        sim_network_init(host);
        engine_init(&host->engine, &host->network, &host->device,
                    (struct engine_limits){.workers = 2,
                                           .depth = options.depth,
                                           .window_slots = options.slots,
                                           .scratch_slots = options.slots});
        sim_fabric_init(host);
        for (uint8_t place = 1; place < options.places; place++)
            host->engine.devices[place] = &host->device;
    }
    return sim;
}

void sim_free(struct sim *sim)
{
    for (uint32_t i = 0; i < sim->host_count; i++) {
        struct sim_host *host = &sim->hosts[i];
        if (!list_empty(&host->engine.groups) || host->engine.expecting)
            ck_abort_msg("seed %lu: host %u has a group left", sim->options.seed, i);
        sim_network_fini(host);
        engine_fini(&host->engine);
    }
    for (struct sim_roster *roster; (roster = sim->rosters); free(roster)) {
        sim->rosters = roster->next;
        roster_release(roster->shared);
    }
    free(sim->hosts);
    free(sim->heap);
    free(sim);
}
