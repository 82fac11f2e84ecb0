#include "client/group.h"

#include <stdlib.h>

#include "client/error.h"
#include "client/process.h"
#include "proto/version.h"

colld_group *group_hold(colld_group *group)
{
    atomic_fetch_add(&group->references, 1);
    return group;
}

void group_release(colld_group *group)
{
    if (atomic_fetch_sub(&group->references, 1) > 1)
        return;
    queue_close(&group->queue);
    pthread_mutex_destroy(&group->queue.submitting);
    pthread_mutex_destroy(&group->lock);
    client_release(group->client);
    free(group->parent_ranks);
    free(group);
}

colld_status group_check_handle(const colld_group *group)
{
    return group ? client_check(group->client) : error_set(COLLD_ERR_INVALID, "the group is NULL");
}

static colld_status known_status(const colld_group *group)
{
    colld_status status = group->joined;
    if (status)
        return status == COLLD_PENDING ? status : error_set(status, "%s", group->join_error.chars);
    status = atomic_load_explicit(&group->queue.header->broken, memory_order_acquire);
    if (status)
        return error_set(status, "%s", group->queue.header->cause);
    if (group->client->dead)
        return error_set(COLLD_ERR_UNAVAILABLE, "%s", group->client->cause.chars);
    return COLLD_OK;
}

colld_status group_check(const colld_group *group)
{
    colld_status status = group_check_handle(group);
    if (!status)
        status = known_status(group);
    if (status == COLLD_PENDING)
        return error_set(COLLD_ERR_INVALID, "the group is still forming; wait for its join first");
    return status;
}

colld_status colld_group_status(const colld_group *group)
{
    colld_status status = group_check_handle(group);
    if (status)
        return status;
    client_check_daemon(group->client);
    return known_status(group);
}

bool group_has_calls(const colld_group *group)
{
    return group->calls;
}

static bool is_broken(const void *subject)
{
    const colld_group *group = subject;
    return group->queue.header->broken || group->client->dead;
}

/* Tells the daemon. A join that is still going on ends as aborted. */
static void withdraw(colld_group *group, const char *why)
{
    pthread_mutex_lock(&group->lock);
    bool sent = group->question.id;
    group->withdrawn = true;
    pthread_mutex_unlock(&group->lock);
    if (!sent)
        return; /* a split, which will now end without joining */
    if (client_retract(group->client, &group->question))
        join_finish(group, COLLD_ERR_ABORTED, why);
    Colld__Client__Leave message = COLLD__CLIENT__LEAVE__INIT;
    Request request = COLLD__CLIENT__REQUEST__INIT;
    message.join = group->question.id;
    request.body_case = COLLD__CLIENT__REQUEST__BODY_LEAVE;
    request.leave = &message;
    client_send(group->client, &request, NULL);
}

colld_status colld_abort(colld_group *group, const char *reason)
{
    colld_status status = group_check_handle(group);
    if (status)
        return status;
    if (group->joined == COLLD_PENDING)
        withdraw(group, "the join was aborted");
    if (group->joined != COLLD_OK)
        return COLLD_OK;
    struct iovec text = {(void *)reason, reason ? strnlen(reason, NAME_MAX_BYTES) : 0};
    struct queue_entry entry = {.bytes = queue_entry_bytes(0, text.iov_len),
                                .flags = ENTRY_ABORT,
                                .key_bytes = (uint16_t)text.iov_len};
    queue_submit(group, &entry, &text, 1);
    client_wait(&(struct waiter){group->client, group, false, is_broken, group}, -1);
    return COLLD_OK;
}

static bool is_idle(const void *subject)
{
    const colld_group *group = subject;
    /* A callback may submit, so the calls are counted last. One cannot wait for itself. */
    return (!group->callbacks || helpers_is_callback_thread()) && !group->calls;
}

void group_close(colld_group *group)
{
    client_wait(&(struct waiter){group->client, group, false, is_idle, group}, -1);
    withdraw(group, "this rank left before the group had formed");
    group_forget(group);
}

void group_forget(colld_group *group)
{
    colld_client *client = group->client;
    pthread_mutex_lock(&client->lock);
    TAILQ_REMOVE(&client->groups, group, node);
    pthread_mutex_unlock(&client->lock);
    group_release(group);
}

colld_status colld_leave(colld_group *group)
{
    if (!group || group->client->generation != process_generation())
        return COLLD_OK;
    if (helpers_is_callback_thread() && group->callbacks)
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
