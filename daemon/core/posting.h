/* What p2p.c shares with the hand-over. */
#pragma once

#include "daemon/core/group.h"
#include "daemon/exec/run.h"

/* A send, a receive, or the two once they have met. */
struct posting {
    struct group *group;
    struct list node;
    /* A receive waits in the queue for the sender that it names. A send waits in the queue for its
     * sender, and in that for any sender. */
    struct match_entry {
        struct list node;
        struct match_queue *queue;
    } named, any;
    struct list outbox_node;
    struct map_node by_transfer;
    bool offered, matched, failing;
    bool eager, arrived; /* the second: it is another host's send */

    struct call *send, *receive; /* those on this host */
    uint64_t turn;               /* among the receives */
    struct message_offer offer;  /* describes the send */
    struct site site;            /* of another host's send */
    char *payload;
    uint64_t matched_at;
    struct run_party parties[2];
    struct run run;
};

/* Of its send. */
static inline uint64_t posting_bytes(const struct posting *posting)
{
    return posting->offer.shape.count * type_size(posting->offer.shape.type);
}

struct posting *posting_new(struct group *group);
/* Makes it eager, with room for its data. */
void posting_add_payload(struct posting *posting);
/* For a receive, or a send to a rank on this host. */
void posting_await_match(struct posting *posting);
/* For a send that has been offered. */
void posting_await_acceptance(struct posting *posting);
/* Moves its data, or if it is not matched, packs its payload. */
void posting_start_run(struct posting *posting);
