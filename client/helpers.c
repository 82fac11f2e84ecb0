/* The progress thread pumps while asynchronous calls are in flight, so that they need no waiter.
 * Callbacks have a thread of their own, so that a slow one delays no call. Both start on demand. */
#include "client/client.h"
#include "client/error.h"
#include "client/group.h"
#include "client/process.h"
#include "proto/support/clock.h"

#define DOZE_NS 500000

static _Thread_local const colld_client *calling_back_for;

static bool all_attended(const void *subject)
{
    const struct helpers *helpers = &((const colld_client *)subject)->helpers;
    return helpers->in_flight <= helpers->attended;
}

static void doze(colld_client *client)
{
    uint64_t until = clock_monotonic() + DOZE_NS;
    pthread_cond_clockwait(
        &client->helpers.work, &client->lock, CLOCK_MONOTONIC,
        &(struct timespec){(time_t)(until / 1000000000), (long)(until % 1000000000)});
}

/* A call's submitter often waits for it at once, and a second thread would then only compete for
 * the core. So this steps in only for calls that nobody waits for, and unless a callback is due to
 * run, only when they outlast a doze. */
static void *run_progress(void *argument)
{
    colld_client *client = argument;
    struct helpers *helpers = &client->helpers;
    struct waiter waiter = {client, NULL, true, all_attended, client};
    uint32_t bursts_seen = 0;
    pthread_mutex_lock(&client->lock);
    while (!helpers->stopping) {
        bool new_burst = helpers->bursts != bursts_seen;
        bursts_seen = helpers->bursts;
        if (!all_attended(client) && (helpers->urgent || !new_burst)) {
            pthread_mutex_unlock(&client->lock);
            client_wait(&waiter, -1);
            pthread_mutex_lock(&client->lock);
        } else if (new_burst) {
            doze(client);
        } else {
            helpers->asleep = true;
            pthread_cond_wait(&helpers->work, &client->lock);
            helpers->asleep = false;
        }
    }
    pthread_mutex_unlock(&client->lock);
    return NULL;
}

static void *run_callbacks(void *argument)
{
    colld_client *client = argument;
    struct helpers *helpers = &client->helpers;
    calling_back_for = client;
    pthread_mutex_lock(&client->lock);
    while (!helpers->stopping || !TAILQ_EMPTY(&helpers->due)) {
        colld_request *request = TAILQ_FIRST(&helpers->due);
        if (!request) {
            pthread_cond_wait(&helpers->callbacks_due, &client->lock);
            continue;
        }
        TAILQ_REMOVE(&helpers->due, request, node);
        pthread_mutex_unlock(&client->lock);
        request_call_back(request);
        pthread_mutex_lock(&client->lock);
    }
    pthread_mutex_unlock(&client->lock);
    client_release(client); /* a callback may have been the one to disconnect */
    return NULL;
}

colld_status helpers_prepare(colld_client *client, bool with_callback)
{
    struct helpers *helpers = &client->helpers;
    int error = 0;
    pthread_mutex_lock(&client->lock);
    if (!helpers->has_progress && !helpers->stopping) {
        error = process_start_thread(&helpers->progress, "colld-progress", run_progress, client);
        helpers->has_progress = !error;
    }
    if (!error && with_callback && !helpers->has_callbacks) {
        error = process_start_thread(&helpers->callbacks, "colld-callback", run_callbacks, client);
        helpers->has_callbacks = !error;
        if (!error)
            client_hold(client);
    }
    pthread_mutex_unlock(&client->lock);
    return error ? error_set(COLLD_ERR_LIMIT, "cannot start a thread: %s", strerror(error))
                 : COLLD_OK;
}

void helpers_begin(colld_client *client, bool urgent)
{
    struct helpers *helpers = &client->helpers;
    pthread_mutex_lock(&client->lock);
    if (atomic_fetch_add(&helpers->in_flight, 1) == 0) {
        helpers->bursts++;
        helpers->urgent = false;
    }
    if (helpers->asleep || (urgent && !helpers->urgent))
        pthread_cond_signal(&helpers->work);
    helpers->urgent |= urgent;
    pthread_mutex_unlock(&client->lock);
}

void helpers_attend(colld_client *client)
{
    atomic_fetch_add(&client->helpers.attended, 1);
}

void helpers_unattend(colld_client *client)
{
    atomic_fetch_sub(&client->helpers.attended, 1);
    if (all_attended(client))
        return;
    pthread_mutex_lock(&client->lock);
    if (client->helpers.asleep)
        pthread_cond_signal(&client->helpers.work);
    pthread_mutex_unlock(&client->lock);
}

void helpers_end(colld_client *client)
{
    atomic_fetch_sub(&client->helpers.in_flight, 1);
}

void helpers_call_back(colld_client *client, colld_request *request)
{
    pthread_mutex_lock(&client->lock);
    TAILQ_INSERT_TAIL(&client->helpers.due, request, node);
    pthread_cond_signal(&client->helpers.callbacks_due);
    pthread_mutex_unlock(&client->lock);
}

bool helpers_is_callback_thread(const colld_client *client)
{
    return calling_back_for == client;
}

void helpers_stop(colld_client *client)
{
    struct helpers *helpers = &client->helpers;
    pthread_mutex_lock(&client->lock);
    helpers->stopping = true;
    pthread_cond_signal(&helpers->work);
    pthread_cond_signal(&helpers->callbacks_due);
    pthread_mutex_unlock(&client->lock);
    if (helpers->has_progress)
        pthread_join(helpers->progress, NULL);
    if (helpers->has_callbacks && pthread_equal(helpers->callbacks, pthread_self()))
        pthread_detach(helpers->callbacks);
    else if (helpers->has_callbacks)
        pthread_join(helpers->callbacks, NULL);
}
