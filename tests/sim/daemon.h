/* The control plane of a simulated host: the real forming code, behind a simulated forming/io.h.
 * Its calls are packed and unpacked, and arrive in a seeded order. Its groups are made on the
 * host's real engines, where a rank can call a barrier. */
#pragma once

#include "daemon/forming/join.h"
#include "tests/sim/sim.h"

#define SIM_PEER_TIMEOUT SECOND

struct sim_daemon {
    struct forming forming;
    struct sim *sim;
    struct sim_host *host;
    struct host self;
    struct tuning tuning;
    struct list outgoing, incoming; /* its calls */
    uint32_t charges;
    bool stopping;
};

/* Gives every host a daemon. */
void sim_daemons_new(struct sim *sim);
/* Fails if anything of a join is left. */
void sim_daemons_free(struct sim *sim);
/* On its control thread. */
void sim_daemon_schedule(struct sim_daemon *daemon, uint64_t delay, void (*run)(void *),
                         void *subject);
/* The caller then closes its joins. After sim_isolate() nobody hears of it, which makes it a kill.
 */
void sim_daemon_stop(struct sim_daemon *daemon);

/* For a `struct join_owner`. */
struct attachment *sim_attachment_new(struct join *join, const struct roster *roster,
                                      struct text *why);
void sim_attachment_lose(struct join *join);
/* One at a time. `done` runs later, unless the join has lost its attachment by then. */
void sim_barrier(struct join *join, void (*done)(struct join *join, colld_status status));
void sim_abort(struct join *join);

/* calls.c */
void sim_calls_init(struct forming_io *io);
void sim_calls_close(struct sim_daemon *daemon);
/* Resets the connection under the `nth` call in flight, counting round. It may have been answered,
 * and the server may be slow to notice.
 */
void sim_fail_call(struct sim *sim, uint64_t nth);
/* Nothing passes between some hosts and the others. `pick` says which, and when that heals. */
void sim_draw_partition(struct sim *sim, uint64_t pick, bool heals);
