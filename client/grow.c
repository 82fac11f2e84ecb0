/* Rank 0 asks how many newcomers wait, and one small all-reduce tells the others. Only if there are
 * any does a join follow; see daemon/forming/growth.h. */
#include <stdio.h>
#include <stdlib.h>

#include "client/error.h"
#include "client/group.h"
#include "proto/version.h"

#define VOTE_MARK INT32_MAX

/* The lowest of each field wins. */
struct vote {
    int32_t mark, newcomers;
};

struct growth {
    colld_group *parent, *larger;
    uint32_t number;
    struct vote own, result;
};

struct head_count {
    struct question question;
    uint32_t waiting;
    _Atomic bool answered;
};

static void on_counted(struct question *question, const Reply *reply, int fds[REPLY_FDS_MAX])
{
    (void)fds;
    struct head_count *count = (struct head_count *)question;
    if (reply->body_case == COLLD__CLIENT__REPLY__BODY_WAITING)
        count->waiting = reply->waiting->count;
    count->answered = true;
}

static bool is_counted(const void *subject)
{
    return ((const struct head_count *)subject)->answered;
}

/* Without an answer, the growth goes ahead. It then fails in the same way for all ranks. */
static uint32_t count_waiting(const colld_group *parent, const char *coordinator)
{
    colld_client *client = parent->client;
    struct head_count count = {{.id = client_next_id(client), .answered = on_counted}, UINT32_MAX};
    Colld__Client__CountWaiting message = COLLD__CLIENT__COUNT_WAITING__INIT;
    Request request = COLLD__CLIENT__REQUEST__INIT;
    message.join = parent->question.id;
    message.coordinator = (char *)coordinator;
    request.body_case = COLLD__CLIENT__REQUEST__BODY_COUNT_WAITING;
    request.count_waiting = &message;
    client_send(client, &request, &count.question);
    client_wait(&(struct waiter){client, NULL, false, is_counted, &count}, -1);
    return count.waiting;
}

void grow_find_nobody(colld_group *larger)
{
    larger->rank = -1;
    larger->size = 0;
    text_set(&larger->join_error, "nobody waited, so colld_grow made no group");
    larger->joined = COLLD_ERR_INVALID;
    request_complete(larger->join_request, COLLD_OK, "");
    bell_ring(larger->client->bell);
}

bool grow_take_place(colld_group *larger, const Colld__Client__Grown *grown)
{
    larger->parent_ranks = calloc(grown->size, sizeof(int));
    if (!larger->parent_ranks)
        return false;
    for (uint32_t rank = 0; rank < grown->size; rank++)
        larger->parent_ranks[rank] = rank < grown->parent_size ? (int)rank : -1;
    larger->rank = (int)grown->rank;
    larger->size = (int)grown->size;
    return true;
}

static void join_larger(const struct growth *growth)
{
    Colld__Client__Grow grow = COLLD__CLIENT__GROW__INIT;
    Colld__Client__Join message = COLLD__CLIENT__JOIN__INIT;
    grow.number = growth->number;
    grow.most = (uint32_t)growth->result.newcomers;
    message.grow = &grow;
    message.parent = growth->parent->question.id;
    message.coordinator = growth->larger->coordinator;
    join_send(growth->larger, &message);
}

/* Runs within the pump. */
static void on_voted(void *user, colld_status status, const char *error)
{
    struct growth *growth = user;
    colld_group *larger = growth->larger;
    bool met_another =
        !status && (growth->result.mark != VOTE_MARK || growth->result.newcomers < 0);
    if (met_another)
        growth->parent->growths--; /* all ranks must give the next one the same number */
    pthread_mutex_lock(&larger->lock);
    if (status)
        join_finish(larger, status, error);
    else if (met_another)
        join_finish(larger, COLLD_ERR_MISMATCH,
                    "this rank called colld_grow, and another all_reduce");
    else if (!growth->result.newcomers)
        grow_find_nobody(larger);
    else
        join_larger(growth);
    pthread_mutex_unlock(&larger->lock);
    group_release(larger);
    free(growth);
}

static uint32_t lower(uint32_t a, uint32_t b)
{
    return a < b ? a : b;
}

static colld_status vote(colld_group *parent, colld_group *larger, int most)
{
    uint32_t newcomers = lower((uint32_t)most, (uint32_t)(GROUP_MAX_SIZE - parent->size));
    if (newcomers && parent->rank == 0)
        newcomers = lower(newcomers, count_waiting(parent, larger->coordinator));
    struct growth *growth = malloc(sizeof(*growth));
    if (!growth)
        return error_set(COLLD_ERR_LIMIT, "out of memory");
    *growth = (struct growth){
        parent, group_hold(larger), ++parent->growths, {VOTE_MARK, (int32_t)newcomers}};
    struct shape shape = {.kind = CALL_ALL_REDUCE, .type = COLLD_I32, .op = COLLD_MIN, .count = 2};
    colld_status status = call_internal(parent, shape, &growth->own, &growth->result,
                                        larger->timeout_ms, on_voted, growth);
    if (status) {
        parent->growths--;
        group_release(larger);
        free(growth);
    }
    return status;
}

static colld_status check_arguments(const colld_group *group, int most)
{
    if (most < 0)
        return error_set(COLLD_ERR_INVALID, "colld_grow: `most` is %d", most);
    if (!group->can_grow)
        return error_set(COLLD_ERR_UNSUPPORTED,
                         "group \"%s\" cannot grow: its coordinator, or the daemon of one of its "
                         "ranks, is older than colld_grow",
                         group->name);
    return COLLD_OK;
}

colld_status colld_grow(colld_group *group, int most, const colld_join_options *options,
                        colld_group **larger)
{
    colld_group *made = NULL;
    colld_status status = join_begin(&options, larger);
    if (!status)
        status = group_enter(group);
    if (status)
        return status;
    status = check_arguments(group, most);
    if (!status)
        status = group_new(group->client, group, options, &made);
    if (made) {
        join_as_successor(made, group);
        if (options->coordinator)
            snprintf(made->coordinator, sizeof(made->coordinator), "%s", options->coordinator);
        status = vote(group, made, most);
    }
    group_exit(group);
    if (!made)
        return status;
    if (status)
        return join_abandon(made, status);
    status = join_deliver(group_hold(made), options, larger);
    if (!status && !options->request && !made->size) {
        group_close(made);
        *larger = NULL;
    }
    group_release(made);
    return status;
}
