#include <stdlib.h>

#include "client/cuda.h"
#include "client/error.h"
#include "client/group.h"
#include "client/process.h"

colld_request *request_new(colld_group *group, bool for_user)
{
    colld_request *request = calloc(1, sizeof(*request));
    if (!request)
        return NULL;
    request->references = 1 + for_user;
    request->status = COLLD_PENDING;
    request->group = group_hold(group);
    return request;
}

static void request_release(colld_request *request)
{
    if (atomic_fetch_sub(&request->references, 1) > 1)
        return;
    group_release(request->group);
    free(request);
}

static colld_status report(const colld_request *request)
{
    colld_status status = request->status;
    return status > COLLD_PENDING ? group_report(request->group, status, request->error) : status;
}

void request_call_back(colld_request *request)
{
    colld_group *group = request->group;
    request->done(request->user, report(request));
    atomic_fetch_sub(&group->callbacks, 1);
    bell_ring(group->client->bell);
    request_release(request);
}

void request_complete(colld_request *request, colld_status status, const char *error)
{
    colld_client *client = request->group->client;
    bool blocking = !request->references;
    request->error = error;
    atomic_store_explicit(&request->status, status, memory_order_release);
    if (blocking)
        return; /* and it may be gone already */
    helpers_end(client);
    if (request->done)
        helpers_call_back(client, request);
    else
        request_release(request);
}

void request_unplace(colld_request *request)
{
    for (size_t i = 0; i < 2; i++)
        region_release(request->places[i].region);
}

void request_end_at_once(colld_request *request, colld_status status, const char *error)
{
    request_unplace(request);
    request->error = error;
    atomic_store_explicit(&request->status, status, memory_order_release);
    if (request->references)
        request_release(request);
}

void request_fill_stats(const colld_request *request, const struct outcome *outcome)
{
    colld_stats *stats = request->stats;
    const char *algorithm = algorithm_name(outcome->algorithm);
    *stats = (colld_stats){.steps = outcome->steps,
                           .channels = outcome->channels,
                           .net_bytes_sent = outcome->net_bytes_sent,
                           .net_bytes_received = outcome->net_bytes_received,
                           .wait_ns = outcome->wait_ns,
                           .run_ns = outcome->run_ns,
                           .source = outcome->source};
    strncpy(stats->algorithm, algorithm ? algorithm : "unknown", sizeof(stats->algorithm) - 1);
}

void request_finish_call(colld_request *request, const struct outcome *outcome)
{
    colld_group *group = request->group;
    colld_status status = outcome ? outcome->status : COLLD_ERR_UNAVAILABLE;
    const char *error = group->queue.header->cause;
    if (!outcome && group->queue.header->broken)
        status = group->queue.header->broken;
    else if (!outcome)
        error = group->client->cause.chars;
    if (!status && request->arena_out)
        memcpy(request->out, request->arena_out, request->out_bytes);
    if (outcome && !status && request->stats)
        request_fill_stats(request, outcome);
    if (request->counted)
        atomic_fetch_sub(&group->board.queued, 1);

    pthread_mutex_lock(&group->lock);
    TAILQ_REMOVE(&group->requests, request, node);
    /* A frozen daemon may yet wake and write to the arena, so then its blocks stay taken. */
    for (size_t i = 0; outcome && i < 2; i++)
        if (request->places[i].block)
            arena_give(&group->arena, request->places[i].block, request->places[i].block_bytes);
    pthread_mutex_unlock(&group->lock);
    if (!request->on_gpu || cuda_call_settle(request, status, !outcome))
        request_end(request, status, error);
}

void request_end(colld_request *request, colld_status status, const char *error)
{
    colld_group *group = request->group;
    request_unplace(request);
    if (request->then)
        request->then(request->user, status, error);
    if (request->references)
        atomic_fetch_sub(&group->asynchronous, 1);
    request_complete(request, status, error);
    atomic_fetch_sub(&group->calls, 1);
}

static bool has_ended(const void *subject)
{
    const colld_request *request = subject;
    return atomic_load_explicit(&request->status, memory_order_acquire) != COLLD_PENDING;
}

colld_status request_await(colld_request *request, int timeout_ms)
{
    colld_group *group = request->group;
    bool attends = timeout_ms && request->references && !has_ended(request) &&
                   !atomic_exchange(&request->attended, true);
    if (attends)
        helpers_attend(group->client);
    client_wait(&(struct waiter){group->client, group, false, has_ended, request}, timeout_ms);
    if (attends) {
        helpers_unattend(group->client);
        request->attended = false;
    }
    return report(request);
}

colld_status colld_wait(colld_request *request, int timeout_ms)
{
    if (!request)
        return error_set(COLLD_ERR_INVALID, "colld_wait: the request is NULL");
    colld_status status = client_check(request->group->client);
    if (status)
        return status;
    bool imminent = request->on_gpu && !has_ended(request) && cuda_call_is_over(request);
    return request_await(request, imminent ? -1 : timeout_ms);
}

void colld_release(colld_request *request)
{
    if (request && request->group->client->generation == process_generation())
        request_release(request);
}
