/* A stand-in for NCCL, for one group with one rank a host. Like NCCL, it runs a host's next job
 * only once every host has submitted one, and waits for ever unless it is aborted. */
#include <check.h>
#include <stdlib.h>

#include "tests/sim/sim.h"

struct team {
    struct sim_worker *worker;
    struct list jobs;
    bool aborted;
};

static struct team *open_team(struct offload *offload, uint32_t size, const struct nccl_rank *ranks,
                              uint32_t count, struct text *why)
{
    (void)ranks;
    (void)why;
    struct sim_worker *worker = container_of(offload, struct sim_worker, offload);
    struct sim_host *host = worker->host;
    ck_assert(!host->team && size == host->sim->host_count && count == 1);
    host->team = xmalloc(sizeof(struct team));
    *host->team = (struct team){.worker = worker};
    list_init(&host->team->jobs);
    return host->team;
}

static void succeed(void *subject)
{
    struct offload_job *job = subject;
    job->done(job, NULL);
}

static void fail_job(void *subject)
{
    struct offload_job *job = subject;
    job->done(job, "it was aborted");
}

static struct offload_job *next_job(const struct sim_host *host)
{
    const struct team *team = host->team;
    return !team || list_empty(&team->jobs) ? NULL
                                            : list_first(&team->jobs, struct offload_job, node);
}

/* Every job is taken for a sum of u32. */
static void run_if_all_have_one(struct sim *sim)
{
    struct sim_host *end = sim->hosts + sim->host_count;
    for (struct sim_host *host = sim->hosts; host < end; host++)
        if (!next_job(host))
            return;
    uint64_t count = next_job(sim->hosts)->shape.count;
    for (struct sim_host *host = sim->hosts; host < end; host++)
        ck_assert_msg(next_job(host)->shape.count == count, "hosts differ on the order of jobs");
    for (uint64_t i = 0; i < count; i++) {
        uint32_t sum = 0;
        for (struct sim_host *host = sim->hosts; host < end; host++)
            sum += ((const uint32_t *)next_job(host)->buffers->in)[i];
        for (struct sim_host *host = sim->hosts; host < end; host++)
            ((uint32_t *)next_job(host)->buffers->out)[i] = sum;
    }
    for (struct sim_host *host = sim->hosts; host < end; host++)
        sim_schedule(host->team->worker, 0, succeed,
                     list_take(&host->team->jobs, struct offload_job, node));
}

/* Jobs end in order, and jitter could change that, so the id is made with no delay. */
static void report_id(struct task *task)
{
    succeed(container_of(task, struct offload_job, task));
}

static void submit(struct team *team, struct offload_job *job)
{
    if (!job->shape.kind) {
        executor_defer(&team->worker->engine.executor, &job->task, report_id);
    } else if (team->aborted) {
        sim_schedule(team->worker, 0, fail_job, job);
    } else {
        list_push(&team->jobs, &job->node);
        run_if_all_have_one(team->worker->sim);
    }
}

static void abort_team(struct team *team)
{
    team->aborted = true;
    while (!list_empty(&team->jobs))
        sim_schedule(team->worker, 0, fail_job, list_take(&team->jobs, struct offload_job, node));
}

static void close_team(struct team *team)
{
    ck_assert(list_empty(&team->jobs));
    team->worker->host->team = NULL;
    free(team);
}

static void release_team(struct team *team)
{
    ck_assert(list_empty(&team->jobs));
}

void sim_offload_init(struct sim_worker *worker)
{
    worker->offload = (struct offload){open_team, submit, abort_team, close_team, release_team};
    worker->engine.offload = &worker->offload;
}
