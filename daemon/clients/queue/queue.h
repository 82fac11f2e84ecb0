/* The daemon's end of a rank's shared queue (proto/queue.h). This folder runs on the group's
 * worker, but for making and freeing a queue. */
#pragma once

#include "daemon/clients/memory.h"
#include "daemon/context/attachment.h"
#include "daemon/core/journal.h"
#include "proto/client.pb-c.h"
#include "proto/gpu.h"

#define QUEUE_FDS 3 /* the memory's, the doorbell's and any board's */

struct board_memory {
    uint32_t queues; /* that have yet to be freed */
    size_t bytes;
    struct board_header *header;
    int fd;
};

/* A rank's part in its group's board. */
struct queue_board {
    bool known;                  /* to its libcolld */
    struct board_memory *memory; /* NULL if the group has no board */
    Colld__Client__Board layout;
    uint64_t counted;             /* the control thread's */
    struct journal_reader reader; /* the worker's */
    uint64_t cookie;              /* of the call in the last notice */
};

struct queue {
    struct attachment attachment;
    struct client_memory *memory;
    Colld__Client__Joined layout;
    char *base;
    struct queue_header *header;
    int fd;             /* of `base` */
    int fds[QUEUE_FDS]; /* copies, until the client has them */
    struct doorbell doorbell;
    struct queue_board board;

    /* The control thread's: told once if the client breaks the protocol. May be cleared. */
    void (*violated)(void *owner, const char *how);
    void *owner;
    struct task violation;
    const char *how;

    /* The worker's. */
    struct member_ops ops;
    struct poller poller;
    struct poller parked; /* stands for `poller` while that is parked */
    struct poller ringer; /* in the outputs while the bell is due */
    bool closed, just_woken, has_expired;
    uint64_t active_at;
    uint32_t submit_head, copies_asked, copies_done, event_tail, event_head;
    struct buffer backlog; /* events that found the ring full */
    size_t backlog_max;    /* past this, no entry is taken */
    struct charge charge;
    uint64_t heap; /* that its calls hold */
    struct list spare_calls;
    uint32_t spare_count;
    struct list unready; /* calls whose stream has not reached them */
    struct poller ready_poller;
};

/* On the control thread. Returns NULL and the reason. */
struct queue *queue_new(struct context *context, const struct roster *roster,
                        struct client_memory *memory, struct text *why);
/* The same for one that the last binary made. It takes `fd` and `doorbell` over. */
struct queue *queue_adopt(struct context *context, const struct roster *roster,
                          struct client_memory *memory, const Colld__Client__Joined *layout, int fd,
                          int doorbell, struct text *why);
/* The caller passes them to the client. */
void queue_take_fds(struct queue *queue, int fds[QUEUE_FDS]);

/* A call, as the daemon has copied it out of the queue. */
struct queue_call {
    struct call call;
    struct queue_entry entry;
    uint64_t cookie;
    struct region *regions[3]; /* of the input, the output and the slot */
    char *tail;                /* its counts, key and site */
    size_t tail_capacity;
    uint64_t heap;         /* what it is charged */
    struct gpu_slot *slot; /* NULL unless it follows a CUDA stream */
    uint32_t ticket;
    struct list unready;
};

/* Checks an entry that has been copied, with its tail, and fills in the call. Returns NULL, or what
 * is wrong with it. Either way the caller releases the call's regions. */
const char *queue_decode(const struct queue *queue, const struct queue_entry *entry,
                         struct queue_call *into);
/* The bytes of counts that follow an entry. */
size_t queue_counts_bytes(const struct queue *queue, const struct queue_entry *entry);

/* heap.c charges the daemon's memory that calls hold to their user. */
bool heap_init(struct queue *queue, uint32_t uid, struct text *why);
/* Before member_submit(). Past a limit, this breaks the group. */
void heap_take(struct queue *queue, struct queue_call *call);
void heap_give(struct queue *queue, const struct queue_call *call);
void heap_fini(struct queue *queue);

/* ready.c, for calls that have a slot. */
void ready_init(struct queue *queue);
/* Before member_submit(): holds the call until its `ready` fires. If it `was_busy` for the last
 * binary, that is left for the next turn to find. */
void ready_watch(struct queue *queue, struct queue_call *call, bool was_busy);
/* Before its EVENT_DONE. Returns whether `done` is still the daemon's to store. If a GPU has stored
 * it, the client may give the slot to another call as soon as it sees that event. */
bool ready_finish(struct queue_call *call);
void ready_stop(struct queue *queue);

/* board.c, on the control thread. */
/* Gives the group a board, if every rank can use one. The first attachment is a queue's. */
void board_make(const struct roster *roster, struct attachment *const *attachments);
/* The queue's `board.layout` is set. */
void board_enter(struct queue *queue, struct board_memory *memory);
void board_leave(struct queue *queue);
/* The calls that have ended there since this last counted. The queue is at most `age` old. */
uint64_t board_count_calls(struct queue_board *board, uint64_t age);
