/* An operation is the matched calls of all ranks. Here, the calls of this host's ranks meet, by
 * sequence number or by key; agree.h then compares the result with the other hosts'.
 *
 *                            GATHERING
 *          small .---------------+---------------. large and ordered
 *             QUEUED             | keyed, or     |
 *             PACKING            | for NCCL      |
 *             AGREEING        AGREEING     RUNNING_AHEAD --- its plan ends first --> AGREEING
 *   - - - - - - -|- - - - - - - -|- - - - - - - -|- - - - - agreed - - - - - - - - - - -|- -
 *                |         AWAITING_TURN         |                                      |
 *             RUNNING   RUNNING or OFFLOADED  RUNNING                                   |
 *                '---------------+---------------'--------------------------------------'
 *                       every call succeeds
 *
 * With one host, GATHERING leads straight to RUNNING or OFFLOADED. A mismatch leads from any state
 * above the line to DISPUTED, and a fault that does not spare the operation from any to FAILING.
 *
 * Invariant: no call succeeds before its operation has crossed the line, and no call ends while a
 * plan or NCCL may still touch its buffers. */
#pragma once

#include "daemon/core/group.h"
#include "daemon/exec/run.h"

enum op_state {
    OP_GATHERING,     /* some rank on this host has yet to call */
    OP_QUEUED,        /* for room for its payload */
    OP_PACKING,       /* from the inputs to the payload */
    OP_AGREEING,      /* and nothing runs */
    OP_RUNNING_AHEAD, /* of the agreement */
    OP_DISPUTED,      /* the agreement has stopped for good, and a fault is coming */
    OP_FAILING,       /* its calls fail once its buffers are idle */
    OP_AWAITING_TURN, /* in the order that host 0 announces */
    OP_RUNNING,       /* its plan, or from the payload to the outputs */
    OP_OFFLOADED
};

struct op_name {
    const char *key; /* NULL for an ordered operation */
    uint32_t key_bytes;
    uint64_t sequence;
};

/* The operations under one key that are not agreed yet, oldest first. None overtakes another in
 * any stage of the agreement, so hosts need no numbering to know which one a message means. */
struct key {
    struct map_node by_key;
    struct list ops;
    char *bytes;
    uint32_t length;
    struct op *newest_heard[STAGES_MAX]; /* to shorten a search; any may be NULL */
    struct op *newest_called[];          /* by member; NULL if it has called none of them */
};

struct agreement {
    uint32_t stage;
    bool sent;     /* this stage's message */
    bool declined; /* see offload.h */
    uint64_t ticket, balance;
    uint64_t known_start, known_end;       /* the bytes of the payload that are in hand */
    struct stage_input *inbox[STAGES_MAX]; /* messages that came before their stage */
};

struct op {
    struct group *group;
    struct list node;
    enum op_state state;
    struct op_name name;
    struct map_node by_number; /* by sequence, or by ticket while it awaits its announcement */
    struct map *numbered_in;
    struct key *key; /* until it is agreed */
    struct list key_node;
    struct list waiting_node; /* in the `unpacked` or the `failed` of its group */

    uint32_t arrived;
    struct call *first; /* stands for all, since they are alike */
    struct choice choice;
    struct agreement agreement;
    char *payload;
    size_t payload_bytes, payload_capacity;
    size_t charged;
    uint64_t agreed_at;
    bool announced;               /* it starts in the order that host 0 announces */
    struct op_offload *offloaded; /* if this host has voted for NCCL */
    struct run run;
    struct run_party *parties; /* by member; made once it is matched */
    struct call *calls[];      /* by member */
};

static inline bool op_is_matched(const struct op *op)
{
    return op->arrived == op->group->member_count;
}

static inline bool op_is_agreed(const struct op *op)
{
    return op->state >= OP_AWAITING_TURN;
}

/* Until it is removed. */
static inline void op_charge(struct op *op, size_t bytes)
{
    op->charged += bytes;
    op->group->charged += bytes;
}

void op_submit(struct call *call);
/* These two return false if the message is malformed. */
bool op_on_agree(struct group *group, uint32_t from, struct reader *reader);
bool op_on_announce(struct group *group, uint32_t from, struct reader *reader);
/* Fails what the group's fault does not spare. Returns how many are spared. */
uint64_t op_sweep(struct group *group);
/* Ends one turn's share of the operations that sweeps have failed. */
void op_fail_some(struct group *group);
void op_free_all(struct group *group);
/* For a matched operation. */
void op_list_parties(struct op *op);
/* Enters a state in which a plan runs, and starts that. */
void op_start_run(struct op *op, enum op_state state);

/* rendezvous.c */
/* The oldest operation of this name that is in flight (if keyed, not yet agreed), or NULL. */
struct op *op_find(struct group *group, struct op_name name);
/* The oldest of the call's name that its rank has not called, which may be new. */
struct op *rendezvous_for(const struct call *call);
/* One more, after any of the same key. */
struct op *op_new(struct group *group, struct op_name name);
/* The next under the same key, or NULL. */
struct op *op_next(const struct op *op);
/* Moves it to one of the maps by number, or with NULL to neither. */
void rendezvous_file(struct op *op, struct map *map, uint64_t number);
struct op *rendezvous_numbered(const struct map *map, uint64_t number);
void rendezvous_leave_key(struct op *op);
void rendezvous_remove(struct op *op);
/* The ordered operations below this are agreed. */
uint64_t rendezvous_agreed_count(struct group *group);
void rendezvous_fini(struct group *group);
