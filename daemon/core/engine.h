/* An engine runs the groups that one worker owns. It does no I/O and reads no clock: its owner
 * feeds it calls, messages and the time, and it acts through daemon/seam and its members' ops.
 *
 * Any entry point may call a member's `complete`, `copy` or `broken` before it returns. Members are
 * released, and groups freed, only in engine_run(). */
#pragma once

#include "daemon/core/ledger.h"
#include "daemon/exec/executor.h"

struct engine {
    struct executor executor;
    struct offload *offload; /* NULL in a build without NCCL */

    uint64_t now;
    uint64_t next_deadline; /* engine_run() has nothing to do before this */
    uint32_t expecting;     /* operations that wait on other hosts */
    bool told_client;       /* set when a client gets something to act on; the owner clears it */
    uint32_t failures_per_turn; /* the operations of a broken group that one turn ends */
    struct list groups;
    struct map groups_by_id;
    struct list retired; /* the histories of the last groups that broke */
    uint32_t retired_count;
    struct ledger ledger;
};

void engine_init(struct engine *engine, struct network *network, struct device *host,
                 struct executor_limits limits);
/* Every member must have been released. */
void engine_fini(struct engine *engine);

/* Does all that is due. Returns whether there was anything. */
bool engine_run(struct engine *engine, uint64_t now);

/* Returns false if the message is malformed. One for an unknown group is dropped. */
bool engine_deliver(struct engine *engine, uint64_t daemon, const void *message, size_t bytes);
void engine_link_lost(struct engine *engine, uint64_t daemon, uint16_t remote_worker,
                      const char *reason, bool said_goodbye);
/* Whether some group would have to know if that link were lost. */
bool engine_needs_link(const struct engine *engine, uint64_t daemon, uint16_t remote_worker);

struct group *engine_find(struct engine *engine, uint64_t id);
/* Learns what ranks have run themselves. Call it before looking at groups. */
void engine_read_journals(struct engine *engine);
/* Moves what its groups have done so far to that ledger. */
void engine_collect(struct engine *engine, struct ledger *into);
/* The unfinished calls that were submitted before that time. */
uint64_t engine_count_calls(const struct engine *engine, uint64_t before);
/* Reports each working group in which a call has waited for `limit`, and no call twice. Returns
 * when the next would be due, or NEVER. `found` must not call into the core. */
uint64_t engine_find_stalls(struct engine *engine, uint64_t limit,
                            void (*found)(void *user, const struct roster *roster), void *user);
/* Breaks the group for an operator, if this engine has it. `reason` may be empty. */
void engine_abort_group(struct engine *engine, uint64_t id, uint32_t uid, const char *reason);
