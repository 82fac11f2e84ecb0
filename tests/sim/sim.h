/* A cluster of real cores in one process and virtual time. The links are real wires on pipes in
 * memory; the devices and the clients are stand-ins that take a seeded time over everything. */
#pragma once

#include "daemon/core/group.h"
#include "daemon/link/wire.h"
#include "daemon/seam/offload.h"
#include "tests/sim/model.h"

struct sim_options {
    uint64_t seed;
    uint32_t chunk_bytes, depth, slots;
    uint32_t pipe_bytes;  /* that a link holds in each direction */
    uint32_t batch_limit; /* as an outbox's; zero leaves its default */
    uint64_t latency;     /* of a link */
    uint64_t jitter;      /* the most that is added to any delay */
    uint32_t workers;     /* the most on one host; each has a seeded number */
    uint32_t protocol;    /* of its groups */
    uint8_t places;
    bool prefers_nccl;
    bool knows_round_trips; /* so that lanes go deeper than `depth` */
};

/* The least of everything that the core accepts. */
#define SIM_TIGHT(seed_)                                                                           \
    ((struct sim_options){.seed = (seed_),                                                         \
                          .chunk_bytes = 32,                                                       \
                          .depth = 1,                                                              \
                          .slots = REGISTERS_MAX,                                                  \
                          .pipe_bytes = 100,                                                       \
                          .batch_limit = (seed_) % 4,                                              \
                          .latency = 1000,                                                         \
                          .jitter = 20000,                                                         \
                          .workers = 3,                                                            \
                          .protocol = PEER_PROTOCOL,                                               \
                          .places = 1})

struct sim_event {
    uint64_t time, order;
    void (*run)(void *subject);
    void *subject;
    struct sim_worker *worker; /* whose engine runs afterwards */
};

struct sim_worker {
    struct sim *sim;
    struct sim_host *host;
    uint16_t index;
    struct engine engine;
    struct network network;
    struct device device;
    struct offload offload;
    struct task_queue mailbox;
    struct list ends;
    bool closing; /* its links say goodbye, and take nothing more */
    uint64_t alarm;
};

struct sim_host {
    struct sim *sim;
    uint32_t index;
    uint32_t worker_count;
    struct sim_worker *workers;
    struct sim_daemon *daemon; /* only where groups form by themselves; see daemon.h */
    struct team *team;
    uint32_t ranks;   /* of any job, that are not released yet */
    size_t transfers; /* that have yet to be reported */
    bool dead;
    bool drains; /* it stops cleanly once it has no rank */
};

/* A group's roster, with a view of it for each host that shares its arrays. */
struct sim_roster {
    struct sim_roster *next;
    struct roster *shared;
    struct roster views[];
};

struct sim {
    struct sim_options options;
    uint64_t state, now, events_run, scheduled;
    struct sim_event *heap;
    size_t heap_count, heap_capacity;
    uint32_t host_count;
    struct sim_host *hosts;
    uint64_t resumes;        /* of links */
    uint32_t partition_side; /* a bit for each host */
    uint64_t partition_until;
    struct text context;        /* follows the seed, when a check fails */
    bool traces;                /* prints the calls between daemons */
    struct sim_roster *rosters; /* engines remember broken groups, so these outlive their jobs */
};

struct sim *sim_new(uint32_t hosts, struct sim_options options);
/* Fails if a group is left. */
void sim_free(struct sim *sim);
void sim_fail(const struct sim *sim, const char *format, ...)
    __attribute__((format(printf, 2, 3), noreturn));
/* After `delay`, plus jitter. */
void sim_schedule(struct sim_worker *worker, uint64_t delay, void (*run)(void *), void *subject);
/* A worker takes its mail in order. */
void sim_post(struct sim_worker *to, struct task *task, void (*run)(struct task *));
/* The same, but what a worker sends to itself runs at once. */
void sim_send(struct sim_worker *from, struct sim_worker *to, struct task *task,
              void (*run)(struct task *));
/* Runs the next event. Returns false when there is none. */
bool sim_step(struct sim *sim);
void sim_run_until_idle(struct sim *sim);

/* A protobuf message, packed and unpacked again. The caller frees it. */
void *sim_repack(const void *message);

/* offload.c */
void sim_offload_init(struct sim_worker *worker);

/* network.c */
void sim_network_init(struct sim_worker *worker);
void sim_network_fini(struct sim_worker *worker);
/* Writes what the engine has posted. */
void sim_network_flush(struct sim_worker *worker);
/* Cuts the connection of a host's `nth` open link, counting round. The link then resumes. Returns
 * whether the host had one. */
bool sim_cut_link(struct sim_host *host, uint64_t nth);
/* The same, but the link is lost, as after peer_timeout. */
bool sim_lose_link(struct sim_host *host, uint64_t nth);
/* Resets all its links, and refuses new ones. */
void sim_isolate(struct sim_host *host);
/* Whether a partition lies between two hosts now. Links across one are reset, or refused. */
bool sim_separates(const struct sim_host *a, const struct sim_host *b);
void sim_cut_separated_links(struct sim *sim);
/* Says goodbye on all its links, and refuses new ones. */
void sim_close_links(struct sim_host *host);
/* Holds back the messages that one host sends to another, or lets them through again. */
void sim_stall_messages(struct sim_host *from, struct sim_host *to, bool stalled);
uint32_t sim_link_count(const struct sim_host *host);
/* Whether its transfers all wait in wires that could be handed over. */
bool sim_links_are_at_rest(const struct sim_host *host);
/* Makes its wires anew from their saved state, fails the old ones' transfers, and cuts every
 * connection. Returns how many promises the new ones hold. */
size_t sim_replace_wires(struct sim_host *host);
