/* An operation is the matched calls of all ranks. Here, the calls of this host's ranks meet, by
 * sequence number or by key; agree.h then compares the result with the other hosts'.
 *
 *   small:          matched, packed, agreed, unpacked
 *   large, ordered: matched, then run while the agreement goes on
 *   large, keyed:   matched, agreed, announced by host 0, run
 *
 * None succeeds before it is agreed. */
#ifndef CORE_OP_H
#define CORE_OP_H

#include "daemon/core/group.h"
#include "daemon/exec/run.h"

struct op_name {
    const char *key; /* NULL for an ordered operation */
    uint32_t key_bytes;
    uint64_t sequence;
};

/* The operations under one key that are not agreed yet, oldest first. Only the oldest takes part in
 * an agreement, so hosts need no numbering to know which one a message means. */
struct key {
    struct map_node by_key;
    struct list ops;
    char *bytes;
    uint32_t length;
    struct op *newest_called[]; /* by member; NULL if it has called none of them */
};

struct agreement {
    bool packed, sent, done;
    bool stopped;  /* by a mismatch or a refusal */
    bool declined; /* see handoff.h */
    uint32_t stage;
    uint64_t ticket, balance;
    uint64_t known_start, known_end;  /* the bytes of the payload that are in hand */
    struct letter *inbox[STAGES_MAX]; /* messages that came before their stage */
};

struct op {
    struct group *group;
    struct list node;
    struct op_name name;
    struct map_node by_number; /* by sequence, or by ticket while it awaits its announcement */
    struct map *numbered_in;
    struct key *key; /* until it is agreed */
    struct list key_node;
    struct list unpacked_node;

    uint32_t arrived;
    struct call *first; /* stands for all, since they are alike */
    struct choice choice;
    struct agreement agreement;
    char *payload;
    size_t payload_bytes, payload_capacity;
    uint64_t agreed_at;
    bool announced; /* it starts in the order that host 0 announces */
    bool ran, doomed;
    struct handed *handed; /* if this host has voted for the fabric */
    struct run run;
    struct call *calls[]; /* by member */
};

void op_submit(struct call *call);

/* The oldest operation of this name that is in flight (if keyed, not yet agreed), or NULL. */
struct op *op_find(struct group *group, struct op_name name);
/* One more, after any of the same key. */
struct op *op_new(struct group *group, struct op_name name);
/* The next under the same key, or NULL. */
struct op *op_next(const struct op *op);
static inline bool op_is_matched(const struct op *op)
{
    return op->arrived == op->group->member_count;
}

/* Its plan, or the fabric, has stopped touching its buffers. */
void op_ran(struct op *op, bool failed);

/* From the agreement. */
void op_agreed(struct op *op);
void op_announce(struct group *group, uint64_t ticket);

/* The ordered operations below this are agreed. */
uint64_t rendezvous_agreed_count(struct group *group);
/* Fails what the group's fault does not spare. Returns whether anything is spared. */
bool rendezvous_sweep(struct group *group);
void rendezvous_fini(struct group *group);

#endif
