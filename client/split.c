/* A split is an all-gather of every rank's color and order, and then an ordinary join. */
#include <stdio.h>
#include <stdlib.h>

#include "client/error.h"
#include "client/group.h"

#define WISH_MARK 0x73706c74

struct wish {
    int32_t mark, color, order, rank;
};

struct split {
    colld_group *parent, *part;
    uint32_t number;
    char *coordinator;
    struct wish own;
    struct wish wishes[];
};

static int compare_wishes(const void *left, const void *right)
{
    const struct wish *a = left;
    const struct wish *b = right;
    if (a->order != b->order)
        return a->order < b->order ? -1 : 1;
    return a->rank < b->rank ? -1 : 1;
}

/* Keeps the wishes of this rank's color, in their new order. Returns how many, or -1. */
static int sort_wishes(struct split *split)
{
    int count = 0;
    for (int rank = 0; rank < split->parent->size; rank++) {
        if (split->wishes[rank].mark != WISH_MARK || split->wishes[rank].rank != rank)
            return -1;
        if (split->wishes[rank].color == split->own.color)
            split->wishes[count++] = split->wishes[rank];
    }
    qsort(split->wishes, (size_t)count, sizeof(struct wish), compare_wishes);
    return count;
}

void join_send_part(colld_group *part, const colld_group *parent, const char *coordinator)
{
    Colld__Client__Join message = COLLD__CLIENT__JOIN__INIT;
    message.coordinator = (char *)coordinator;
    message.parent = parent->question.id;
    message.members = (uint32_t *)part->parent_ranks;
    message.n_members = (size_t)part->size;
    join_send(part, &message);
}

static void join_part(struct split *split, int size)
{
    colld_group *part = split->part;
    for (int rank = 0; rank < size; rank++) {
        part->parent_ranks[rank] = split->wishes[rank].rank;
        if (split->wishes[rank].rank == split->own.rank)
            part->rank = rank;
    }
    part->size = size;
    snprintf(part->name, sizeof(part->name), "%.200s/%u.%d", split->parent->name, split->number,
             split->own.color);
    join_send_part(part, split->parent, split->coordinator);
}

static void split_end(struct split *split, colld_status status, const char *error)
{
    colld_group *part = split->part;
    int size = status ? 0 : sort_wishes(split);
    if (status)
        join_finish(part, status, error);
    else if (size < 0)
        join_finish(part, COLLD_ERR_MISMATCH,
                    "this rank called colld_split, and another all_gather");
    else if (split->own.color < 0)
        join_finish(part, COLLD_OK, "");
    else
        join_part(split, size);
}

/* Runs within the pump, not on the callback thread, so that a slow callback cannot delay it. */
static void on_gathered(void *user, colld_status status, const char *error)
{
    struct split *split = user;
    colld_group *part = split->part;
    pthread_mutex_lock(&part->lock);
    split_end(split, status, error);
    pthread_mutex_unlock(&part->lock);
    group_release(part);
    free(split->coordinator);
    free(split);
}

static colld_status gather_wishes(colld_group *parent, colld_group *part, struct wish own,
                                  const colld_join_options *options)
{
    size_t size = (size_t)parent->size;
    struct split *split = malloc(sizeof(*split) + size * sizeof(struct wish));
    char *coordinator = strdup(options->coordinator ? options->coordinator : "");
    part->parent_ranks = calloc(size, sizeof(int));
    colld_status status = COLLD_ERR_LIMIT;
    if (split && coordinator && part->parent_ranks) {
        *split = (struct split){parent, group_hold(part), ++parent->splits, coordinator, own};
        struct shape shape = {.kind = CALL_ALL_GATHER, .type = COLLD_I32, .count = sizeof(own) / 4};
        status = call_internal(parent, shape, &split->own, split->wishes, part->timeout_ms,
                               on_gathered, split);
        if (!status)
            return COLLD_OK;
        group_release(part);
    } else {
        error_set(status, "out of memory");
    }
    free(split);
    free(coordinator);
    return status;
}

colld_status colld_split(colld_group *group, int color, int order,
                         const colld_join_options *options, colld_group **part)
{
    colld_group *made = NULL;
    colld_status status = join_begin(&options, part);
    if (!status)
        status = group_enter(group);
    if (status)
        return status;
    struct wish own = {WISH_MARK, color, order, group->rank};
    status = group_new(group->client, group, options, &made);
    if (made && !options->global_rank)
        made->own_global_rank = colld_global_rank(group, group->rank);
    if (made)
        status = gather_wishes(group, made, own, options);
    group_exit(group);
    if (!made)
        return status;
    if (status)
        return join_abandon(made, status);
    group_hold(made);
    status = join_deliver(made, options, part);
    if (!status && color < 0) {
        /* No group comes of it. Its request, which keeps it alive, stands for the all-gather. */
        group_forget(made);
        *part = NULL;
    }
    group_release(made);
    return status;
}
