/* A rank's membership of a group, and the calls that it has in flight. */
#pragma once

#include <sys/uio.h>

#include "client/arena.h"
#include "client/board/board.h"
#include "client/client.h"
#include "client/memory.h"

#define COORDINATOR_MAX_BYTES 270

/* Where the daemon finds one of a call's buffers. */
struct placement {
    struct region *region; /* mapped */
    char *block;           /* or copied to the arena; with neither, it is staged */
    size_t block_bytes;
};

typedef void continuation(void *user, colld_status status, const char *error);

struct colld_request {
    TAILQ_ENTRY(colld_request) node; /* in flight, then due for its callback */
    _Atomic uint32_t references;     /* zero for a blocking call's, which is on the stack */
    _Atomic colld_status status;     /* stored last */
    _Atomic bool attended;           /* by a thread that has told the helpers so */
    colld_group *group;
    const char *error; /* the group or its client keeps it */

    const char *in;
    char *out;
    size_t out_bytes;
    const char *site; /* the caller's, so only while it is being submitted */
    struct placement places[2];
    const char *arena_out; /* the result, if it has to be copied to `out` */
    bool counted;          /* in its board's `queued` */
    bool on_gpu, holds;
    struct cuda_call *cuda; /* until it ends */

    colld_stats *stats;
    void (*done)(void *user, colld_status status);
    continuation *then;
    void *user;
};

/* The client's end of proto/queue.h. */
struct queue {
    char *base;
    size_t bytes;
    struct queue_header *header;
    int doorbell;
    char *submit_ring;
    const struct queue_event *events;
    uint32_t submit_bytes, event_count, arena_call_bytes;

    pthread_mutex_t submitting;
    uint32_t submit_tail, submit_head;
    atomic_flag pumping;
    bool abandoned; /* its calls were failed without the daemon, so later events mean nothing */
    uint32_t copies_done;
};

struct colld_group {
    _Atomic uint32_t references;
    colld_client *client;
    TAILQ_ENTRY(colld_group) node;
    _Atomic int rank, size;
    int timeout_ms, weight;
    unsigned flags, own_flags; /* those that all ranks share, and the others */
    bool compares_labels, can_grow;
    char coordinator[COORDINATOR_MAX_BYTES + 1]; /* where newcomers wait for it */
    char name[256];
    char description[LABEL_MAX_BYTES + 1];
    int own_global_rank; /* to join with; -1 for none */
    int *global_ranks;   /* NULL if the group has none */
    int *parent_ranks;
    int rank_in_parent; /* for a shrink */
    _Atomic uint32_t splits, growths;
    _Atomic uint32_t visitors; /* threads between group_enter() and group_exit(), and GROUP_SHUT */
    bool listed, interrupted;  /* under the client's lock */

    /* Joining. `joined` is COLLD_PENDING until it ends, and is stored after what it covers. */
    _Atomic colld_status joined;
    struct question question;
    colld_request *join_request;
    struct text join_error;
    struct culprits join_culprits;
    bool withdrawn; /* under `lock`, which is also held while the join is sent */

    struct queue queue;
    struct board board;
    pthread_mutex_t lock;
    struct arena arena;
    TAILQ_HEAD(, colld_request) requests;
    _Atomic uint32_t calls;        /* in flight */
    _Atomic uint32_t asynchronous; /* those of them that need the progress thread */
    _Atomic uint32_t callbacks;    /* that have yet to return */
    _Atomic bool streams_released;
};

/* group.c */
colld_group *group_hold(colld_group *group);
void group_release(colld_group *group);
/* Sets this thread's last error, with the culprits if it is the group's own failure. */
colld_status group_report(const colld_group *group, colld_status status, const char *error);
/* Refuses a handle that is NULL or inherited. */
colld_status group_check_handle(const colld_group *group);
/* Refuses one that cannot take a call, too. Otherwise no other thread can finish leaving the group,
 * or free it, before group_exit(). */
colld_status group_enter(colld_group *group);
void group_exit(colld_group *group);
/* Like group_enter(), but lets a broken or forming group pass. */
colld_status group_enter_any(colld_group *group);
/* Refuses further calls, and aborts the group if it has any in flight. */
void group_interrupt(colld_group *group, const char *reason);
/* Waits for its calls, leaves, and drops the user's reference. Threads that each hold another
 * reference may race to do this. */
void group_close(colld_group *group);
/* Only drops the user's reference. */
void group_forget(colld_group *group);

/* join.c */
/* Clears the outputs, and replaces NULL options by the defaults. */
colld_status join_begin(const colld_join_options **options, colld_group **group);
/* A group that has yet to join, with its options checked and applied. */
colld_status group_new(colld_client *client, const colld_group *parent,
                       const colld_join_options *options, colld_group **group);
/* Gives a shrunk or grown group its parent's name, and the labels that its options left out. */
void join_as_successor(colld_group *group, const colld_group *parent);
/* Under the group's lock. Sends the request, whose rank, size and options come from the group. */
void join_send(colld_group *group, Colld__Client__Join *message);
/* Ends a join. `error` is ignored on success. */
void join_finish(colld_group *group, colld_status status, const char *error);
/* Frees a group whose join could not begin, for the reason in colld_last_error(). Returns `status`.
 */
colld_status join_abandon(colld_group *group, colld_status status);
/* Hands the group to the user: at once if it joins asynchronously, else when it has formed. */
colld_status join_deliver(colld_group *group, const colld_join_options *options, colld_group **out);

/* split.c */
/* join_send() for a part that has its name, its size and its `parent_ranks`. */
void join_send_part(colld_group *part, const colld_group *parent, const char *coordinator);

/* grow.c */
/* Ends a growth's join well, but with no group. */
void grow_find_nobody(colld_group *larger);
/* Returns false if there is no memory. */
bool grow_take_place(colld_group *larger, const Colld__Client__Grown *grown);

/* call.c */
/* An asynchronous call of the library's own. `then` runs within the pump, and must not wait. */
colld_status call_internal(colld_group *group, struct shape shape, const void *in, void *out,
                           int timeout_ms, continuation *then, void *user);

/* queue.c */
/* Returns an errno. Takes the doorbell over on success. */
int queue_open(colld_group *group, const Colld__Client__Joined *layout, int fd, int doorbell);
void queue_close(struct queue *queue);
/* Whether the group's worker last ran on the calling thread's CPU. */
bool queue_shares_cpu(const struct queue *queue);
void queue_submit(colld_group *group, const struct queue_entry *entry, const struct iovec *tail,
                  size_t parts);
bool group_has_events(const colld_group *group);
/* Carries out the daemon's copies and finishes calls. Returns whether there was anything. */
bool group_pump(colld_group *group);

/* request.c */
/* With a reference for the library and, if `for_user`, another. */
colld_request *request_new(colld_group *group, bool for_user);
/* `outcome` is NULL when the daemon is gone. */
void request_finish_call(colld_request *request, const struct outcome *outcome);
/* The second half of that, once nothing touches the call's buffers. */
void request_end(colld_request *request, colld_status status, const char *error);
/* Stores the status and drops the library's reference, after any callback. */
void request_complete(colld_request *request, colld_status status, const char *error);
/* Ends a call that was never in flight, and has no callback. */
void request_end_at_once(colld_request *request, colld_status status, const char *error);
void request_fill_stats(const colld_request *request, const struct outcome *outcome);
void request_call_back(colld_request *request);
colld_status request_await(colld_request *request, int timeout_ms);
void request_unplace(colld_request *request);
