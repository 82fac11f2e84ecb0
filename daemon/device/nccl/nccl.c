#include "daemon/device/nccl/nccl.h"

#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "daemon/device/nccl/team.h"
#include "proto/support/clock.h"
#include "proto/support/polling.h"

/* It polls for this long before it starts to nap. */
#define POLL_EAGERLY (200 * MICROSECOND)

struct nccl_handle {
    struct offload offload;
    struct nccl_engine *engine;
    struct worker *worker;
};

struct nccl_engine {
    struct gpu_set *set;
    uint64_t patience;
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t news;
    bool started, stopping, has_news, wedged;
    struct list teams;
    bool taken[PLACES_MAX];
    struct nccl_handle handles[];
};

static void report(struct task *task)
{
    struct offload_job *job = container_of(task, struct offload_job, task);
    char *error = job->error;
    job->done(job, error);
    free(error);
}

/* With the lock held, which it lets go of meanwhile. Only this thread removes teams and jobs. */
static bool serve(struct team *team, bool *waiting)
{
    struct nccl_engine *engine = team->engine;
    struct offload_job *job =
        list_empty(&team->jobs) ? NULL : list_first(&team->jobs, struct offload_job, node);
    bool aborts = team->abort_wanted || team->close_wanted;
    if (team->close_wanted && team->phase == TEAM_ABORTED) {
        engine->wedged |= team->wedged;
        list_remove(&team->node);
        free(team);
        return true;
    }
    pthread_mutex_unlock(&engine->lock);
    enum team_progress progress = team_advance(team, job, aborts);
    pthread_mutex_lock(&engine->lock);
    if (job && progress >= TEAM_JOB_DONE) {
        list_remove(&job->node);
        job->error = progress == TEAM_JOB_FAILED ? xstrdup(team->failure.chars) : NULL;
        mailbox_post(&team->worker->mailbox, &job->task, report);
    }
    *waiting |= job || team->phase == TEAM_ABORTING;
    return progress != TEAM_WAITS;
}

static void pause_polling(struct nccl_engine *engine, uint64_t idle)
{
    if (idle < POLL_EAGERLY) {
        pthread_mutex_unlock(&engine->lock);
        sched_yield();
        pthread_mutex_lock(&engine->lock);
        return;
    }
    uint64_t until = clock_monotonic() + polling_nap(idle);
    pthread_cond_clockwait(&engine->news, &engine->lock, CLOCK_MONOTONIC,
                           &(struct timespec){(time_t)(until / SECOND), (long)(until % SECOND)});
}

static void *run(void *argument)
{
    struct nccl_engine *engine = argument;
    uint64_t moved_at = 0;
    polling_sharpen_naps();
    pthread_setname_np(pthread_self(), "colld-nccl");
    pthread_mutex_lock(&engine->lock);
    while (!engine->stopping || !list_empty(&engine->teams)) {
        bool moved = false;
        bool waiting = false;
        engine->has_news = false;
        list_each (node, &engine->teams)
            moved |= serve(container_of(node, struct team, node), &waiting);
        if (moved || engine->has_news)
            moved_at = clock_now();
        else if (waiting)
            pause_polling(engine, clock_now() - moved_at);
        else
            pthread_cond_wait(&engine->news, &engine->lock);
    }
    pthread_mutex_unlock(&engine->lock);
    return NULL;
}

static void unlock_with_news(struct nccl_engine *engine)
{
    engine->has_news = true;
    pthread_cond_signal(&engine->news);
    pthread_mutex_unlock(&engine->lock);
}

static bool may_open(struct nccl_engine *engine, const struct nccl_rank *ranks, uint32_t count,
                     struct text *why)
{
    for (uint32_t i = 0; i < count; i++) {
        if (engine->taken[ranks[i].place]) {
            text_set(why, "another group is using NCCL on the GPU of rank %u", ranks[i].rank);
            return false;
        }
    }
    int error = engine->started ? 0 : pthread_create(&engine->thread, NULL, run, engine);
    if (error)
        text_set(why, "the daemon cannot start a thread: %s", strerror(error));
    return engine->started = !error;
}

static struct team *open_team(struct offload *offload, uint32_t size, const struct nccl_rank *ranks,
                              uint32_t count, struct text *why)
{
    struct nccl_handle *handle = container_of(offload, struct nccl_handle, offload);
    struct nccl_engine *engine = handle->engine;
    struct team *team = NULL;
    pthread_mutex_lock(&engine->lock);
    if (may_open(engine, ranks, count, why)) {
        team = xcalloc(1, sizeof(*team) + count * sizeof(struct communicator));
        *team = (struct team){.engine = engine,
                              .worker = handle->worker,
                              .size = size,
                              .count = count,
                              .patience = engine->patience};
        for (uint32_t i = 0; i < count; i++) {
            team->ranks[i] =
                (struct communicator){ranks[i].rank, &engine->set->gpus[ranks[i].place - 1]};
            engine->taken[ranks[i].place] = true;
        }
        list_init(&team->jobs);
        list_push(&engine->teams, &team->node);
    }
    pthread_mutex_unlock(&engine->lock);
    return team;
}

static void submit(struct team *team, struct offload_job *job)
{
    struct nccl_engine *engine = team->engine;
    pthread_mutex_lock(&engine->lock);
    list_push(&team->jobs, &job->node);
    unlock_with_news(engine);
}

static void abort_team(struct team *team)
{
    struct nccl_engine *engine = team->engine;
    pthread_mutex_lock(&engine->lock);
    team->abort_wanted = true;
    unlock_with_news(engine);
}

static void release_team(struct team *team)
{
    struct nccl_engine *engine = team->engine;
    pthread_mutex_lock(&engine->lock);
    for (uint32_t i = 0; !team->released && i < team->count; i++)
        engine->taken[1 + team->ranks[i].gpu->index] = false;
    team->released = true;
    pthread_mutex_unlock(&engine->lock);
}

/* Its communicators are freed by an abort, which unlike a destroy needs no peer. */
static void close_team(struct team *team)
{
    struct nccl_engine *engine = team->engine;
    release_team(team);
    pthread_mutex_lock(&engine->lock);
    team->close_wanted = true;
    unlock_with_news(engine);
}

struct nccl_engine *nccl_engine_new(struct gpus *gpus, struct worker *workers, uint32_t count,
                                    uint64_t patience)
{
    if (!gpus)
        return NULL;
    setenv("NCCL_RAS_ENABLE", "0", 0); /* or it opens a port of its own */
    /* Before 2.23, ranks in one process would store into each other's buffers, at addresses that
     * are valid only on the buffer's own GPU. */
    setenv("NCCL_P2P_DIRECT_DISABLE", "1", 0);
    struct nccl_engine *engine = xcalloc(1, sizeof(*engine) + count * sizeof(struct nccl_handle));
    engine->set = gpu_set_of(gpus);
    engine->patience = patience;
    pthread_mutex_init(&engine->lock, NULL);
    pthread_cond_init(&engine->news, NULL);
    list_init(&engine->teams);
    for (uint32_t i = 0; i < count; i++)
        engine->handles[i] = (struct nccl_handle){
            {open_team, submit, abort_team, close_team, release_team}, engine, &workers[i]};
    return engine;
}

struct offload *nccl_engine_handle(struct nccl_engine *engine, uint32_t worker)
{
    return engine ? &engine->handles[worker].offload : NULL;
}

void nccl_engine_free(struct nccl_engine *engine)
{
    if (!engine)
        return;
    pthread_mutex_lock(&engine->lock);
    engine->stopping = true;
    unlock_with_news(engine);
    if (engine->started)
        pthread_join(engine->thread, NULL);
    if (engine->wedged)
        _exit(EXIT_FAILURE);
    pthread_cond_destroy(&engine->news);
    pthread_mutex_destroy(&engine->lock);
    free(engine);
}

bool nccl_engine_check(struct text *why)
{
    return nccl_library(why);
}
