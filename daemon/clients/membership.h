/* What requests.c shares with the hand-over. */
#pragma once

#include "daemon/clients/queue/queue.h"
#include "daemon/clients/session.h"
#include "daemon/forming/head_count.h"

/* A session's rank in a group, from the request to join until it leaves. */
struct membership {
    struct list node;
    struct session *session;
    uint64_t id; /* of that request */
    struct join *join;
    uint64_t since;
    bool knows_board;
    struct head_count head_count;
    uint64_t head_count_id; /* of the request for it */
};

extern const struct join_owner membership_owner;

/* The session hears if its client breaks the queue's protocol. */
void membership_own_queue(const struct membership *membership, struct queue *queue);

static inline struct queue *queue_of_join(const struct join *join)
{
    return container_of(join->attachment, struct queue, attachment);
}
