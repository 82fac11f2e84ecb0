/* What a group's ranks have done, for `collctl groups`, `why` and `trace`. A call costs one cache
 * line of stores here, and one more if its rank gives sites. The history of a group that broke
 * outlives the group. */
#pragma once

#include "daemon/core/engine.h"
#include "daemon/core/member.h"

#define HISTORY_CALLS 256 /* of each rank */
#define HISTORY_RETIRED 8 /* broken groups that an engine remembers */
#define RECORD_KEY_BYTES 20

/* A call that has ended. */
struct record {
    uint64_t submitted, under_way, ended;
    uint64_t bytes;
    union {
        uint64_t sequence; /* of an ordered collective */
        uint64_t tag;      /* of a send or a receive */
    };
    uint8_t kind, status;
    bool keyed;
    uint8_t key_bytes;
    union {
        char key[RECORD_KEY_BYTES]; /* its start */
        int32_t peer;
    };
};

struct rank_history {
    uint64_t calls, bytes, wait_ns, run_ns;
    bool gone_first; /* it had departed when the group broke */
    /* Set when the group goes. Until then the member has them. */
    struct last_call last;
    enum departure departure;
    struct record records[HISTORY_CALLS]; /* call n is at n % HISTORY_CALLS */
    struct site *sites;                   /* of those; NULL until a call has one */
};

struct history {
    uint64_t formed_at, broken_at;
    uint64_t warned_at; /* when a stall was last logged */
    struct billed billed;
    struct culprits culprits; /* of the fault */

    /* Set when the group goes. */
    struct list node; /* in the engine's `retired`, oldest first */
    struct roster *roster;
    colld_status status;
    char *cause;

    struct rank_history ranks[]; /* by member */
};

struct history *history_new(uint32_t members, uint64_t now);
/* Once the call has its outcome. */
void history_record(const struct call *call);
/* For the rank's latest record. `site` may be NULL. */
void history_record_site(struct rank_history *rank, const char *site);
void history_note_fault(const struct group *group);
/* As the group is freed: keeps its history if it broke. */
void history_retire(struct group *group);
/* NULL unless the group broke, and is among the last that did. */
const struct history *history_find_retired(const struct engine *engine, uint64_t group);
void history_free_retired(struct engine *engine);
