/* The thread that stands for the GPUs. It sweeps the list, and runs each piece of work that nothing
 * older holds up, some random time after that became so. */
#include "tests/emulator/cuda/queue.h"

#include <signal.h>
#include <stdlib.h>
#include <sys/prctl.h>

#include "proto/support/clock.h"

#define DRY_MAX_BYTES (64U << 10)
#define POLL_MIN_NS UINT64_C(50000)
#define POLL_MAX_NS UINT64_C(2000000)

static struct work *first, **last = &first;
static uint64_t serial, sweep;
static pthread_cond_t added = PTHREAD_COND_INITIALIZER, finished = PTHREAD_COND_INITIALIZER;

static uint64_t draw_delay(void)
{
    uint64_t dice = random_next();
    if (dice % (driver.hostile ? 64 : 256) == 0)
        return (dice >> 8) % 2000000;
    return dice % 4 == 0 ? (dice >> 8) % 100000 : 0;
}

static bool is_held_up(CUstream stream)
{
    CUcontext context = stream->context;
    if (driver.hostile)
        return context->busy == sweep;
    return stream->busy == sweep || (stream->blocking && context->legacy_busy == sweep) ||
           (stream->legacy && context->others_busy == sweep);
}

static void hold_up(CUstream stream)
{
    stream->busy = stream->context->busy = sweep;
    if (stream->legacy)
        stream->context->legacy_busy = sweep;
    else if (stream->blocking)
        stream->context->others_busy = sweep;
}

static void discard(struct work *work)
{
    if (work->drop)
        work->drop(work);
    free(work);
}

/* Lowers `wake` to when the work should be looked at again. */
static bool try_to_finish(struct work *work, uint64_t *wake, bool *advanced)
{
    if (driver.self->poison)
        return true;
    if (driver.self->paused || is_held_up(work->stream))
        return false;
    uint64_t now = clock_now();
    if (!work->due)
        work->due = now + draw_delay();
    if (work->due > now) {
        *wake = work->due < *wake ? work->due : *wake;
        return false;
    }
    if (driver.dry && work->span_count && work->spans[0].bytes > DRY_MAX_BYTES)
        return true;
    enum progress progress = work->run(work);
    if (progress == WORK_MORE) {
        work->due = *wake = now;
        *advanced = true;
    }
    return progress == WORK_DONE;
}

static bool run_sweep(uint64_t *wake)
{
    bool advanced = false;
    sweep++;
    for (struct work **link = &first, *work; (work = *link);) {
        if (!try_to_finish(work, wake, &advanced)) {
            hold_up(work->stream);
            link = &work->next;
            continue;
        }
        if (!(*link = work->next))
            last = link;
        discard(work);
        driver.self->pending--;
        advanced = true;
    }
    return advanced;
}

static void *work_forever(void *unused)
{
    (void)unused;
    prctl(PR_SET_TIMERSLACK, 1000);
    pthread_mutex_lock(&driver.lock);
    for (uint64_t poll = POLL_MIN_NS;;) {
        while (!first)
            pthread_cond_wait(&added, &driver.lock);
        uint64_t wake = clock_now() + poll;
        bool advanced = run_sweep(&wake);
        if (advanced)
            pthread_cond_broadcast(&finished);
        poll = advanced ? POLL_MIN_NS : poll < POLL_MAX_NS ? poll + poll / 4 : poll;
        struct timespec until = {(time_t)(wake / 1000000000), (long)(wake % 1000000000)};
        if (first)
            pthread_cond_clockwait(&added, &driver.lock, CLOCK_MONOTONIC, &until);
    }
    return NULL;
}

void queue_start(void)
{
    pthread_t thread;
    sigset_t all, before;
    sigfillset(&all);
    sigdelset(&all, SIGSEGV);
    pthread_sigmask(SIG_SETMASK, &all, &before);
    if (pthread_create(&thread, NULL, work_forever, NULL))
        abort();
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    pthread_setname_np(thread, "emulated-gpu");
    pthread_detach(thread);
}

void queue_wake(void)
{
    pthread_cond_signal(&added);
    pthread_cond_broadcast(&finished);
}

void queue_add(CUstream stream, struct work *work)
{
    if (stream->capture) {
        discard(work);
        return;
    }
    work->stream = stream;
    work->serial = ++serial;
    *last = work;
    last = &work->next;
    driver.self->pending++;
    pthread_cond_signal(&added);
}

typedef bool work_filter(const struct work *work, const void *key);

static bool in_context(const struct work *work, const void *context)
{
    return !context || work->stream->context == context;
}

/* The legacy stream stands for the blocking streams too. */
static bool in_stream(const struct work *work, const void *key)
{
    const struct CUstream_st *stream = key;
    return work->stream == stream ||
           (stream->legacy && work->stream->blocking && work->stream->context == stream->context);
}

static bool in_span(const struct work *work, const void *key)
{
    const struct span *span = key;
    for (const struct span *used = work->spans; used < work->spans + work->span_count; used++)
        if (used->address < span->address + span->bytes &&
            span->address < used->address + used->bytes)
            return true;
    return false;
}

static bool any(work_filter *filter, const void *key, uint64_t newest)
{
    for (const struct work *work = first; work && work->serial <= newest; work = work->next)
        if (filter(work, key))
            return true;
    return false;
}

static CUresult finish(work_filter *filter, const void *key)
{
    for (uint64_t newest = serial; any(filter, key, newest);)
        pthread_cond_wait(&finished, &driver.lock);
    return driver.self->poison;
}

CUresult queue_drain(CUcontext context)
{
    return finish(in_context, context);
}

CUresult queue_finish(CUstream stream)
{
    return finish(in_stream, stream);
}

CUresult queue_finish_users(struct span span)
{
    return finish(in_span, &span);
}

CUresult queue_await(const bool *done)
{
    while (!*done && !driver.self->poison)
        pthread_cond_wait(&finished, &driver.lock);
    return driver.self->poison;
}

bool queue_holds(CUstream stream)
{
    return any(in_stream, stream, serial);
}

bool queue_uses(struct span span)
{
    return any(in_span, &span, serial);
}
