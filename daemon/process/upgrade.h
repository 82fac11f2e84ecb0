/* `collctl upgrade`: replaces this process's binary, and keeps its pid, its clients and its groups.
 *
 * 1. The new binary has a trial run on the settings.
 * 2. The daemon looks for obstacles, round after round. While something waits for a rank or a host,
 *    all goes on. Once nothing does, no plan may begin, and that is the pause that ranks see. If
 *    those in progress take too long, it lets the others go for a while, and tries again.
 * 3. It stops the workers, looks once more, saves its state and execs.
 *
 * The exec ends the caller's connection, so the outcome is kept for it to ask again. */
#pragma once

#include "daemon/context/each_worker.h"
#include "daemon/process/inheritance.h"
#include "daemon/process/state.h"
#include "daemon/process/successor.h"
#include "proto/operator.pb-c.h"

struct upgrade {
    struct subsystems parts;
    struct inheritance *inheritance;

    char *program;
    struct successor successor;
    uv_timer_t timer;
    struct each_worker round;

    /* The one under way. */
    struct rpc_incoming *call; /* NULL if there is none */
    uint64_t id, timeout, deadline;
    enum hold hold, round_hold; /* what is wanted, and what the workers were last told */
    struct obstacle found;
    uint64_t held_at, hold_limit, next_hold;
    uint64_t paused_at; /* the same as `held_at`, on the kernel's clock */

    /* The one that started this binary. */
    uint64_t last_id, last_pause;
    char *old_version;
};

/* The caller fills in the fields above `program`. */
void upgrade_open(struct upgrade *upgrade);
void upgrade_request(struct upgrade *upgrade, struct rpc_incoming *call,
                     const Colld__V1__UpgradeRequest *request);
/* In the new binary, once its sockets are open. Returns false if it cannot take the state over. */
bool upgrade_complete(struct upgrade *upgrade, struct text *why);
void upgrade_close(struct upgrade *upgrade);
void upgrade_fini(struct upgrade *upgrade);
