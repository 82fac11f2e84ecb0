#include "client/group.h"

#include <stdlib.h>

#include "client/cuda.h"
#include "client/error.h"
#include "client/process.h"
#include "proto/version.h"

#define GROUP_SHUT (1U << 31)

colld_group *group_hold(colld_group *group)
{
    atomic_fetch_add(&group->references, 1);
    return group;
}

void group_release(colld_group *group)
{
    if (atomic_fetch_sub(&group->references, 1) > 1)
        return;
    board_close(&group->board);
    queue_close(&group->queue);
    pthread_mutex_destroy(&group->queue.submitting);
    pthread_mutex_destroy(&group->lock);
    client_release(group->client);
    free(group->global_ranks);
    free(group->parent_ranks);
    free(group);
}

colld_status group_check_handle(const colld_group *group)
{
    return group ? client_check(group->client) : error_set(COLLD_ERR_INVALID, "the group is NULL");
}

colld_status group_report(const colld_group *group, colld_status status, const char *error)
{
    error_set(status, "%s", error);
    bool of_join = error == group->join_error.chars;
    if (!of_join && error != group->queue.header->cause)
        return status;
    const struct culprits *culprits =
        of_join ? &group->join_culprits : &group->queue.header->culprits;
    for (uint32_t i = 0; i < culprits->count && i < CULPRITS_MAX; i++) {
        int rank = culprits->ranks[i];
        if (of_join) /* a rank that is missing has not said what its global rank is */
            error_blame(rank, group->own_global_rank < 0 ? rank : -1);
        else
            error_blame(rank, colld_global_rank(group, rank));
    }
    return status;
}

static colld_status known_status(const colld_group *group)
{
    colld_status status = group->joined;
    if (status)
        return status == COLLD_PENDING ? status
                                       : group_report(group, status, group->join_error.chars);
    status = atomic_load_explicit(&group->queue.header->broken, memory_order_acquire);
    if (status)
        return group_report(group, status, group->queue.header->cause);
    if (group->client->dead)
        return error_set(COLLD_ERR_UNAVAILABLE, "%s", group->client->cause.chars);
    return COLLD_OK;
}

/* A visitor needs no reference, as the group is not freed before it is shut and has none. */
void group_exit(colld_group *group)
{
    uint32_t visitors = atomic_load_explicit(&group->visitors, memory_order_relaxed);
    while (!(visitors & GROUP_SHUT))
        if (atomic_compare_exchange_weak(&group->visitors, &visitors, visitors - 1))
            return;
    atomic_fetch_sub(&group_hold(group)->visitors, 1);
    bell_ring(group->client->bell);
    group_release(group);
}

colld_status group_enter_any(colld_group *group)
{
    colld_status status = group_check_handle(group);
    if (status)
        return status;
    uint32_t visitors = atomic_load_explicit(&group->visitors, memory_order_relaxed);
    while (!(visitors & GROUP_SHUT))
        if (atomic_compare_exchange_weak(&group->visitors, &visitors, visitors + 1))
            return COLLD_OK;
    status = known_status(group_hold(group));
    if (status <= COLLD_PENDING)
        status = error_set(COLLD_ERR_INVALID, "group \"%s\" is being left", group->name);
    group_release(group);
    return status;
}

colld_status group_enter(colld_group *group)
{
    colld_status status = group_enter_any(group);
    if (status)
        return status;
    status = known_status(group);
    if (status)
        group_exit(group);
    if (status == COLLD_PENDING)
        return error_set(COLLD_ERR_INVALID, "the group is still forming; wait for its join first");
    return status;
}

colld_status colld_group_status(const colld_group *group)
{
    colld_status status = group_check_handle(group);
    if (status)
        return status;
    colld_group *held = group_hold((colld_group *)group);
    client_check_daemon(held->client);
    status = known_status(held);
    group_release(held);
    return status;
}

static void await(colld_group *group, bool (*ready)(const void *group))
{
    client_wait(&(struct waiter){group->client, group, false, ready, group}, -1);
}

static void send_leave(colld_group *group)
{
    Colld__Client__Leave message = COLLD__CLIENT__LEAVE__INIT;
    Request request = COLLD__CLIENT__REQUEST__INIT;
    message.join = group->question.id;
    request.body_case = COLLD__CLIENT__REQUEST__BODY_LEAVE;
    request.leave = &message;
    client_send(group->client, &request, NULL);
}

/* Ends a join that is still going on as aborted. One that has yet to be sent never will be. */
static void withdraw(colld_group *group, const char *why)
{
    pthread_mutex_lock(&group->lock);
    bool sent = group->question.id;
    group->withdrawn = true;
    pthread_mutex_unlock(&group->lock);
    if (sent && client_retract(group->client, &group->question)) {
        send_leave(group);
        join_finish(group, COLLD_ERR_ABORTED, why);
    }
}

static bool is_broken(const void *subject)
{
    const colld_group *group = subject;
    return group->queue.header->broken || group->client->dead;
}

static void submit_abort(colld_group *group, const char *reason, const colld_request *expired)
{
    struct iovec text = {(void *)reason, reason ? strnlen(reason, NAME_MAX_BYTES) : 0};
    struct queue_entry entry = {.bytes = queue_entry_bytes(0, text.iov_len),
                                .flags = ENTRY_ABORT,
                                .key_bytes = (uint16_t)text.iov_len,
                                .cookie = (uintptr_t)expired};
    queue_submit(group, &entry, &text, 1);
}

static void break_group(colld_group *group, const char *reason)
{
    submit_abort(group, reason, NULL);
    await(group, is_broken);
}

colld_status colld_abort(colld_group *group, const char *reason)
{
    colld_status status = group_check_handle(group);
    if (status || group_enter_any(group))
        return status; /* a group that is being left has nothing to break */
    if (group->joined == COLLD_PENDING)
        withdraw(group, "the join was aborted");
    if (group->joined == COLLD_OK)
        break_group(group, reason);
    group_exit(group);
    return COLLD_OK;
}

colld_status colld_expire(colld_request *request)
{
    if (!request)
        return error_set(COLLD_ERR_INVALID, "colld_expire: the request is NULL");
    colld_status status = colld_wait(request, 0);
    if (status == COLLD_PENDING && !(status = group_enter(request->group))) {
        submit_abort(request->group, "it timed out waiting for a call", request);
        group_exit(request->group);
    }
    return status;
}

/* Not `calls`, which still counts one for a moment after its caller has seen it end. */
static bool has_calls(const colld_group *group)
{
    pthread_mutex_t *lock = (pthread_mutex_t *)&group->lock;
    pthread_mutex_lock(lock);
    bool any = !TAILQ_EMPTY(&group->requests);
    pthread_mutex_unlock(lock);
    return any || group->board.busy;
}

static bool is_submitted(const void *subject)
{
    const colld_group *group = subject;
    return !(group->visitors & ~GROUP_SHUT) || has_calls(group);
}

static bool is_idle(const void *subject)
{
    const colld_group *group = subject;
    /* Callbacks and visitors may submit, so the calls are counted last. A callback cannot wait for
     * those behind it. */
    return (!group->callbacks || helpers_is_callback_thread(group->client)) &&
           !(group->visitors & ~GROUP_SHUT) && !group->calls;
}

void group_interrupt(colld_group *group, const char *reason)
{
    atomic_fetch_or(&group->visitors, GROUP_SHUT);
    withdraw(group, "this process disconnected before the group had formed");
    for (bool settled = false; !settled;) {
        await(group, is_submitted);
        /* As a visitor, so that another thread's colld_leave() leaves the queue in place. */
        settled = atomic_fetch_add(&group->visitors, 1) == GROUP_SHUT;
        if (has_calls(group)) {
            break_group(group, reason);
            settled = true;
        }
        group_exit(group);
    }
}

void group_close(colld_group *group)
{
    cuda_release_streams(group_hold(group));
    /* Until the first wait is over, callbacks may still submit, and other threads may abort. */
    await(group, is_idle);
    atomic_fetch_or(&group->visitors, GROUP_SHUT);
    await(group, is_idle);
    withdraw(group, "this rank left before the group had formed");
    if (group->question.id)
        send_leave(group);
    group_forget(group);
    group_release(group);
}

void group_forget(colld_group *group)
{
    colld_client *client = group->client;
    pthread_mutex_lock(&client->lock);
    bool listed = group->listed;
    if (listed)
        TAILQ_REMOVE(&client->groups, group, node);
    group->listed = false;
    pthread_mutex_unlock(&client->lock);
    if (listed)
        group_release(group);
}

colld_status colld_leave(colld_group *group)
{
    if (!group || group->client->generation != process_generation())
        return COLLD_OK;
    if (helpers_is_callback_thread(group->client) && group->callbacks)
        return error_set(COLLD_ERR_INVALID, "colld_leave waits for the group's callbacks, so one "
                                            "of them cannot call it");
    group_close(group);
    return COLLD_OK;
}

int colld_rank(const colld_group *group)
{
    return group ? group->rank : -1;
}

int colld_size(const colld_group *group)
{
    return group ? group->size : -1;
}

int colld_parent_rank(const colld_group *group, int rank)
{
    if (!group || rank < 0 || rank >= group->size || !group->parent_ranks)
        return -1;
    return group->parent_ranks[rank];
}

int colld_global_rank(const colld_group *group, int rank)
{
    if (!group || group->joined != COLLD_OK || rank < 0 || rank >= group->size)
        return -1;
    return group->global_ranks ? group->global_ranks[rank] : rank;
}
