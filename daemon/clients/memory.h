/* The memory that the daemon shares with one client: its bell, and its regions from colld_alloc.
 * Workers use it too, so it lives until the session, its queues and their calls have all let go. */
#pragma once

#include <pthread.h>

#include "daemon/base/map.h"
#include "daemon/context/context.h"
#include "proto/queue.h"

struct region {
    struct map_node by_id;
    _Atomic uint32_t references;
    char *base;
    uint64_t bytes;
    int fd; /* -1 for GPU memory that the client has made */
    struct context *context;
    _Atomic uint64_t *total; /* of the daemon's regions */
    struct charge charge;
    uint8_t place;
    void (*drop)(struct region *region); /* after the last reference, on any thread */

    /* Host memory that holds slots. */
    struct gpus *_Atomic pinned_by; /* set once it has been asked for */
    uint8_t pinned_on;
    _Atomic bool pinned;
    struct task task;
};

struct client_memory {
    _Atomic uint32_t references;
    struct bell *bell;
    int bell_fd;
    struct context *context;
    _Atomic uint64_t *total;
    pthread_mutex_t lock;
    struct map regions;
    uint32_t last_id;
};

/* The caller passes `bell_fd` on and closes it. Returns NULL and the reason. */
struct client_memory *client_memory_new(struct context *context, _Atomic uint64_t *total,
                                        int *bell_fd, struct text *why);
/* For a bell that is mapped already. */
struct client_memory *client_memory_around(struct context *context, _Atomic uint64_t *total,
                                           struct bell *bell, int bell_fd);
struct client_memory *client_memory_hold(struct client_memory *memory);
void client_memory_release(struct client_memory *memory);

/* Returns the id, or 0 and the reason. Takes the charge over. The caller passes `fd` on and closes
 * it. */
uint32_t region_add(struct client_memory *memory, uint64_t bytes, struct charge charge, int *fd,
                    struct text *why);
/* For host memory that is mapped already. */
struct region *region_around(struct client_memory *memory, char *base, uint64_t bytes, int fd,
                             struct charge charge);
/* Takes the reference over, and returns the id, which is the first free one after `last_id`. */
uint32_t region_insert(struct client_memory *memory, struct region *region);
/* Calls that use the region keep it mapped until they end. */
bool region_remove(struct client_memory *memory, uint32_t id);
/* A reference, or NULL. */
struct region *region_find(struct client_memory *memory, uint32_t id);
/* Whether GPUs can write to this host memory. The first call arranges that, which takes a while. */
bool region_pin(struct region *region, struct gpus *gpus, uint8_t place);
void region_release(struct region *region);
