#include <errno.h>
#include <stdio.h>
#include <stdlib.h>

#include "client/error.h"
#include "client/group.h"
#include "proto/version.h"

#define DEFAULT_TIMEOUT_MS (10 * 60 * 1000)
#define DEFAULT_WEIGHT 10
#define WEIGHT_MAX 100
#define OWN_FLAGS (COLLD_TYPE_LABELS | COLLD_TIMEOUT_IN_TURN)

static colld_status check_options(const colld_join_options *options)
{
    static const uint64_t zeros[8];
    if (memcmp(options->reserved, zeros, sizeof(options->reserved)) != 0)
        return error_set(COLLD_ERR_INVALID, "the join options' `reserved` must be zero");
    if (options->flags & ~(COLLD_REPRODUCIBLE | OWN_FLAGS))
        return error_set(COLLD_ERR_INVALID, "join flags 0x%x are unknown",
                         options->flags & ~(COLLD_REPRODUCIBLE | OWN_FLAGS));
    if (options->weight < 0 || options->weight > WEIGHT_MAX)
        return error_set(COLLD_ERR_INVALID, "weight %d is not in 1 to %d", options->weight,
                         WEIGHT_MAX);
    if (options->coordinator && strlen(options->coordinator) > COORDINATOR_MAX_BYTES)
        return error_set(COLLD_ERR_INVALID, "the coordinator's address is too long");
    if (options->global_rank && *options->global_rank < 0)
        return error_set(COLLD_ERR_INVALID, "the global rank is %d", *options->global_rank);
    return COLLD_OK;
}

static void apply_options(colld_group *group, const colld_group *parent,
                          const colld_join_options *options)
{
    group->timeout_ms = parent ? parent->timeout_ms : DEFAULT_TIMEOUT_MS;
    group->weight = parent ? parent->weight : DEFAULT_WEIGHT;
    group->flags = (parent ? parent->flags : 0) | (options->flags & ~OWN_FLAGS);
    group->own_flags = (parent ? parent->own_flags : 0) | (options->flags & OWN_FLAGS);
    if (parent)
        memcpy(group->coordinator, parent->coordinator, sizeof(group->coordinator));
    if (options->timeout_ms)
        group->timeout_ms = options->timeout_ms;
    if (options->weight)
        group->weight = options->weight;
    group->own_global_rank = options->global_rank ? *options->global_rank : -1;
    snprintf(group->description, sizeof(group->description), "%s",
             options->description ? options->description : "");
}

colld_status group_new(colld_client *client, const colld_group *parent,
                       const colld_join_options *options, colld_group **group)
{
    colld_status status = check_options(options);
    if (!status && options->request)
        status = helpers_prepare(client, false);
    if (status)
        return status;
    colld_group *made = calloc(1, sizeof(*made));
    if (made) {
        made->references = 1;
        made->join_request = request_new(made, true);
    }
    if (!made || !made->join_request) {
        free(made);
        return error_set(COLLD_ERR_LIMIT, "out of memory");
    }
    made->client = client_hold(client);
    made->rank = made->size = -1;
    made->joined = COLLD_PENDING;
    apply_options(made, parent, options);
    pthread_mutex_init(&made->lock, NULL);
    pthread_mutex_init(&made->queue.submitting, NULL);
    TAILQ_INIT(&made->requests);
    helpers_begin(client, false);
    pthread_mutex_lock(&client->lock);
    bool listed = made->listed = !client->closing;
    if (listed)
        TAILQ_INSERT_TAIL(&client->groups, made, node);
    pthread_mutex_unlock(&client->lock);
    if (!listed) {
        join_finish(made, COLLD_ERR_INVALID, "the client is being disconnected");
        status = request_await(made->join_request, 0);
        colld_release(made->join_request);
        group_release(made);
        return status;
    }
    *group = made;
    return COLLD_OK;
}

void join_as_successor(colld_group *group, const colld_group *parent)
{
    memcpy(group->name, parent->name, sizeof(group->name));
    if (!*group->description)
        memcpy(group->description, parent->description, sizeof(group->description));
    if (group->own_global_rank < 0 && parent->global_ranks)
        group->own_global_rank = parent->global_ranks[parent->rank];
}

void join_finish(colld_group *group, colld_status status, const char *error)
{
    colld_client *client = group->client;
    if (status)
        text_set(&group->join_error, "%s", error);
    group->joined = status;
    request_complete(group->join_request, status, group->join_error.chars);
    bell_ring(client->bell);
}

/* A shrunk group learns its members only when it has formed. Until then its rank is -1. */
static void take_survivors(colld_group *group, const Colld__Client__Joined *joined)
{
    for (size_t rank = 0; rank < joined->n_parent_ranks; rank++) {
        group->parent_ranks[rank] = (int)joined->parent_ranks[rank];
        if (group->parent_ranks[rank] == group->rank_in_parent)
            group->rank = (int)rank;
    }
    group->size = (int)joined->n_parent_ranks;
}

/* Returns an errno. */
static int take_global_ranks(colld_group *group, const Colld__Client__Joined *joined)
{
    if (joined->n_global_ranks != (size_t)group->size)
        return 0;
    group->global_ranks = calloc(joined->n_global_ranks, sizeof(int));
    if (!group->global_ranks)
        return ENOMEM;
    memcpy(group->global_ranks, joined->global_ranks, joined->n_global_ranks * sizeof(int));
    return 0;
}

static void on_joined(struct question *question, const Reply *reply, int fds[REPLY_FDS_MAX])
{
    colld_group *group = (colld_group *)((char *)question - offsetof(colld_group, question));
    if (reply->status == COLLD_PENDING) {
        grow_find_nobody(group);
        return;
    }
    if (reply->status || reply->body_case != COLLD__CLIENT__REPLY__BODY_JOINED) {
        for (size_t i = 0; i < reply->n_culprits; i++)
            culprits_add(&group->join_culprits, reply->culprits[i]);
        join_finish(group, reply->status ? reply->status : COLLD_ERR_INTERNAL, reply->error);
        return;
    }
    if (reply->joined->n_parent_ranks)
        take_survivors(group, reply->joined);
    if (reply->joined->grown && !grow_take_place(group, reply->joined->grown)) {
        join_finish(group, COLLD_ERR_LIMIT, "out of memory");
        return;
    }
    group->can_grow = reply->joined->can_grow;
    group->compares_labels = reply->joined->labels_types;
    int error = queue_open(group, reply->joined, fds[0], fds[1]);
    if (!error)
        fds[1] = -1;
    if (!error && reply->joined->board)
        error = board_open(group, reply->joined->board, fds[2]);
    if (!error)
        error = take_global_ranks(group, reply->joined);
    struct text why;
    text_set(&why, "cannot map the group's queue: %s", strerror(error));
    join_finish(group, error ? COLLD_ERR_LIMIT : COLLD_OK, why.chars);
}

void join_send(colld_group *group, Colld__Client__Join *message)
{
    if (group->withdrawn) {
        join_finish(group, COLLD_ERR_ABORTED, "this rank left before the group had formed");
        return;
    }
    Request request = COLLD__CLIENT__REQUEST__INIT;
    message->name = group->name;
    if (group->size > 0) {
        message->rank = (uint32_t)group->rank;
        message->size = (uint32_t)group->size;
    }
    message->timeout_ms = group->timeout_ms;
    message->weight = (uint32_t)group->weight;
    message->flags = group->flags;
    message->labels_types = (group->own_flags & COLLD_TYPE_LABELS) != 0;
    message->knows_board = true;
    message->description = group->description;
    message->global_rank = (uint32_t)group->own_global_rank + 1;
    request.body_case = COLLD__CLIENT__REQUEST__BODY_JOIN;
    request.join = message;
    group->question = (struct question){.id = client_next_id(group->client), .answered = on_joined};
    client_send(group->client, &request, &group->question);
}

colld_status join_abandon(colld_group *group, colld_status status)
{
    colld_request *request = group->join_request;
    join_finish(group, status, colld_last_error());
    group_close(group);
    colld_release(request);
    return status;
}

colld_status join_deliver(colld_group *group, const colld_join_options *options, colld_group **out)
{
    colld_request *request = group->join_request;
    if (options->request) {
        *options->request = request;
        *out = group;
        return COLLD_OK;
    }
    colld_status status = request_await(request, -1);
    if (status)
        group_close(group);
    else
        *out = group;
    colld_release(request); /* last, as it keeps the group alive if another thread disconnects */
    return status;
}

static colld_status check_identity(const colld_client *client, const char *name, int rank, int size)
{
    if (!name || !*name || strlen(name) > NAME_MAX_BYTES)
        return error_set(COLLD_ERR_INVALID, "a group's name has 1 to %d bytes", NAME_MAX_BYTES);
    if (rank == COLLD_ANY_RANK && !size)
        return client->protocol >= 2 ? COLLD_OK
                                     : error_set(COLLD_ERR_UNSUPPORTED,
                                                 "group \"%s\": cannot wait to be admitted, as "
                                                 "this host's daemon is older than colld_grow",
                                                 name);
    if (size < 1 || rank < 0 || rank >= size)
        return error_set(COLLD_ERR_INVALID, "group \"%s\": rank %d is not in a group of size %d",
                         name, rank, size);
    if (size > GROUP_MAX_SIZE)
        return error_set(COLLD_ERR_LIMIT, "group \"%s\": size %d is over the limit of %d", name,
                         size, GROUP_MAX_SIZE);
    return COLLD_OK;
}

colld_status join_begin(const colld_join_options **options, colld_group **group)
{
    static const colld_join_options defaults;
    if (!*options)
        *options = &defaults;
    if ((*options)->request)
        *(*options)->request = NULL;
    if (!group)
        return error_set(COLLD_ERR_INVALID, "the pointer for the new group is NULL");
    *group = NULL;
    return COLLD_OK;
}

colld_status colld_join(colld_client *client, const char *name, int rank, int size,
                        const colld_join_options *options, colld_group **group)
{
    colld_group *made = NULL;
    colld_status status = join_begin(&options, group);
    if (!status)
        status = client_check(client);
    if (!status)
        status = check_identity(client, name, rank, size);
    if (!status)
        status = group_new(client, NULL, options, &made);
    if (!made)
        return status;
    made->rank = rank;
    made->size = size ? size : -1;
    snprintf(made->name, sizeof(made->name), "%s", name);
    const char *coordinator =
        options->coordinator ? options->coordinator : secure_getenv("COLLD_COORDINATOR");
    Colld__Client__Join message = COLLD__CLIENT__JOIN__INIT;
    message.coordinator = (char *)(coordinator ? coordinator : "");
    message.is_newcomer = !size;
    snprintf(made->coordinator, sizeof(made->coordinator), "%s", message.coordinator);
    pthread_mutex_lock(&made->lock);
    join_send(made, &message);
    pthread_mutex_unlock(&made->lock);
    return join_deliver(made, options, group);
}
