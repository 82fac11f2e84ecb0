/* What a connection keeps for CUDA: its pools of slots, relays and staging memory. The library
 * works in the caller's contexts, and never creates one. */
#pragma once

#include "client/cuda.h"
#include "proto/cuda/driver.h"
#include "proto/gpu.h"

/* Where a stream cannot store a ticket itself, the watcher does so once this event has fired. */
struct relay {
    TAILQ_ENTRY(relay) node;
    struct context *context;
    CUevent event;
    _Atomic uint32_t *word;
    uint32_t ticket;
};
TAILQ_HEAD(relays, relay);

struct context {
    SLIST_ENTRY(context) node;
    CUcontext handle;
    CUdevice device;
    CUstream stream; /* copies out the staged results that no stream waits for */
    _Atomic enum { UNPROBED, STORES_AND_WAITS, NEEDS_RELAYS } ability;
    struct relays spare_relays;
    CUmodule module; /* loaded for the first call that scales; under `growing` */
    CUfunction scale;
};

/* Daemon memory that stands in for a buffer that cannot be shared. */
struct block {
    TAILQ_ENTRY(block) node;
    struct blocks *listed_in; /* its shelf's free or lent blocks, or NULL */
    struct slab *slab;
    struct region *region;
    size_t offset;

    uint32_t calls; /* that a stream or the daemon may yet use it for */
    const struct cuda_call *last_call;
    unsigned long long lent_to; /* a stream whose next work comes after all those uses */
};

/* A slot, and the call that has it now. */
struct cuda_call {
    TAILQ_ENTRY(cuda_call) node; /* spare, lingering or retired */
    struct page *page;
    struct gpu_slot *slot;
    uint32_t ticket;

    colld_request *request;
    struct context *context;
    bool relayed;
    const colld_group *holder; /* if a failure holds the stream, and so `done` is ours to store */
    struct block *blocks[2];
    unsigned long long stream; /* the id of its own, if it has blocks */
    CUdeviceptr result;        /* in a block; zero unless the output is staged */
    bool copy_due;             /* nobody has enqueued the result's copy yet */
};
TAILQ_HEAD(cuda_calls, cuda_call);

#define PAGE_SLOTS 4096

struct page {
    SLIST_ENTRY(page) node;
    struct region *region;
    CUcontext pinned_in; /* NULL if streams cannot reach it */
    struct cuda_call calls[PAGE_SLOTS];
};

struct cuda_client {
    colld_client *client;
    const struct cuda_driver *driver;
    int daemon;             /* a pidfd, or -1 */
    uint64_t patience_ends; /* see daemon_lingers(); under the client's `reading` lock */

    /* Held from claiming a result's copy until it is enqueued. Comes before `lock`. */
    pthread_mutex_t copying;
    /* Held while a context or a page is made. Comes before `lock`. */
    pthread_mutex_t growing;
    /* Guards what follows. It is never held across a CUDA call that a parked stream could stall. */
    pthread_mutex_t lock;
    SLIST_HEAD(, context) contexts;
    SLIST_HEAD(, page) pages;
    SLIST_HEAD(, shelf) shelves;
    SLIST_HEAD(, slab) slabs;
    TAILQ_HEAD(, registration) registrations;
    struct cuda_calls spare;
    struct cuda_calls lingering; /* succeeded, with the result's copy still to come */
    struct cuda_calls retired;   /* ended, though a stream or the daemon may yet store a ticket */
    struct relays relays;

    pthread_t watcher;
    pthread_cond_t watch;
    bool has_watcher, stopping;
    _Atomic uint32_t unmapping; /* threads that unmap freed memory */
    _Atomic bool has_warned;    /* that memory is staged */
};

static inline CUdeviceptr device_address(const void *pointer)
{
    return (CUdeviceptr)(uintptr_t)pointer;
}

static inline colld_status out_of_memory(struct text *why)
{
    text_set(why, "out of memory");
    return COLLD_ERR_LIMIT;
}

/* state.c */
/* Loads the driver and makes the state, the first time. */
colld_status cuda_client_of(colld_client *client, struct cuda_client **cuda, struct text *why);
/* A daemon closes its socket before its GPU work has stopped. After the connection has died, this
 * naps and returns true until the daemon has exited, or has had one peer_timeout to do so. */
bool daemon_lingers(struct cuda_client *cuda);
/* Makes the stream's context current, until stream_leave(). For a default stream on a thread with
 * no context, that is the primary context of `device`. Refuses a stream that is being captured. */
colld_status stream_enter(struct cuda_client *cuda, CUstream stream, int device,
                          struct context **context, struct text *why);
void stream_leave(const struct cuda_client *cuda);

/* slots.c */
/* With the next ticket. The context must be current. */
colld_status slot_take(struct cuda_client *cuda, struct context *context, struct cuda_call **taken,
                       struct text *why);
/* Both under the lock. Collecting takes back the slots and blocks that no stream will touch again.
 */
void slot_retire(struct cuda_client *cuda, struct cuda_call *call);
void slots_collect(struct cuda_client *cuda);
/* Has the call's ticket stored in `word` after the work that is on `stream` now. */
bool slot_signal(struct cuda_client *cuda, const struct cuda_call *call, struct context *context,
                 CUstream stream, _Atomic uint32_t *word, struct text *why);
/* Parks `stream` until `word` has reached the ticket. Not for a relayed call. */
bool slot_wait(const struct cuda_client *cuda, CUstream stream, _Atomic uint32_t *word,
               uint32_t ticket, struct text *why);
void slots_free(struct cuda_client *cuda);

/* memory.c */
/* What the driver knows of the allocation behind a pointer. */
struct allocation {
    int device;
    bool managed, pinned, has_ipc;
    CUcontext context;
    unsigned long long id;
    CUdeviceptr start;
    CUdeviceptr address; /* the pointer, for a kernel */
};
/* Refuses pageable memory, and a range that runs past its allocation. `name` starts the reason. */
colld_status allocation_of(const struct cuda_driver *driver, const char *name, const void *pointer,
                           size_t bytes, struct allocation *allocation, struct text *why);
/* Has the daemon allocate `bytes`, or else open `handle`, and sets the region's id. */
colld_status region_ask_gpu(struct region *region, const struct cuda_driver *driver, size_t bytes,
                            CUipcMemHandle *handle, int *fd, struct text *why);
void unmaps_await(struct cuda_client *cuda);
/* Counts the process's calls that a stream may be parked on. */
void parked_calls_add(int change);

/* staging.c */
/* For a call on `stream`. Its context must be current. */
colld_status block_take(struct cuda_client *cuda, struct cuda_call *call, CUstream stream,
                        size_t bytes, struct block **block, struct text *why);
/* `stream` has been made to wait for the request, so later calls on it can have the same blocks. */
void blocks_lend(struct cuda_client *cuda, const colld_request *request, CUstream stream);
/* Under the lock. */
void block_give(struct block *block, const struct cuda_call *call);
/* Under the lock, which it lets go of at times: frees the slabs that have been idle so long. */
#define STAGING_IDLE_NS UINT64_C(2000000000)
void staging_trim(struct cuda_client *cuda);
void staging_free(struct cuda_client *cuda);

/* register.c */
/* A reference to the region that holds the range, if the daemon has it mapped; otherwise NULL. */
struct region *registration_find(struct cuda_client *cuda, const void *pointer, size_t bytes,
                                 const struct allocation *allocation);
void registrations_free(struct cuda_client *cuda);

/* hold.c */
/* Under the lock, when the daemon has finished with the call. */
void hold_settle(struct cuda_call *call, colld_status status);

/* scale.c */
struct scale_args;
/* Completes `args`, which come with the input and its type and count, from the call's options. The
 * context must be current. */
colld_status scale_prepare(struct cuda_client *cuda, struct context *context,
                           const colld_call *options, struct scale_args *args, struct text *why);
bool scale_launch(const struct cuda_client *cuda, const struct context *context, CUstream stream,
                  struct scale_args *args, struct text *why);

/* finish.c */
/* Under the lock: starts the thread that serves relays and lingering calls, and trims the
 * staging memory, if it is not running. */
colld_status watcher_start(struct cuda_client *cuda, struct text *why);
void watcher_stop(struct cuda_client *cuda);
