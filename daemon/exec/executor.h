/* The executor runs any plan, slice by slice, on whatever places its operands name. This is its
 * state for a worker, for a group and for a rank; run.h starts plans. It knows nothing of how calls
 * meet, or of what follows from an error. */
#pragma once

#include "daemon/exec/lane.h"
#include "daemon/seam/device.h"
#include "daemon/seam/network.h"

#define PLAN_CACHE_SIZE 64

struct executor_limits {
    uint32_t workers;       /* that share the host's passes */
    uint32_t depth;         /* slices in flight in a lane, beside those that a long path holds */
    uint32_t window_slots;  /* chunks in a rank's window, per lane */
    uint32_t scratch_slots; /* chunks of a place's scratch, per lane; both REGISTERS_MAX to 64 */
    uint32_t gpu_chunk_bytes;
};

/* Which runs wait in their lanes and do not begin, before an upgrade. */
enum hold { HOLD_NONE, HOLD_UNAGREED, HOLD_ALL };

struct executor {
    struct network *network;
    struct device *devices[PLACES_MAX];
    struct executor_limits limits;
    struct task_queue tasks; /* its owner runs them */
    struct list spare_work;
    uint32_t spare_count;
    enum hold hold;
    uint64_t runs_started;
};

/* Why a run failed: the link to `host`, or else a device that worked for `call`. */
struct run_error {
    const char *reason;
    void *call;
    uint32_t host;
};

/* A group's lanes and plans. */
struct workspace {
    struct executor *executor;
    const struct roster *roster;
    /* Hears of a run's first error at once. Its `done` comes later, since the other steps may be
     * waiting for a peer or a client until the owner cancels them. */
    void (*failed)(struct workspace *workspace, struct run_error error);
    struct lane *lanes[LANES];                  /* made on first use */
    struct cached_plan *plans[PLAN_CACHE_SIZE]; /* the most recently used first */
    uint32_t plan_count;
    size_t plan_bytes; /* of those */
    uint32_t planned;  /* runs in the collective lanes that hold a plan */
};

/* Asks the client to copy between a staged buffer and its window. */
struct client_copy {
    struct list node;
    void *call;
    bool fetches;
    uint64_t offset, bytes;
    char *window;
    void (*done)(struct client_copy *copy);
};

/* A rank's shared memory for staged buffers, and the copies that its client owes. */
struct window {
    struct pool pools[LANES];
    void (*ask)(struct window *window, const struct client_copy *copy); /* before it is listed */
    struct list copies;
    bool abandoned;
};

void executor_fini(struct executor *executor);

static inline void executor_defer(struct executor *executor, struct task *task,
                                  void (*run)(struct task *))
{
    task->run = run;
    task_queue_push(&executor->tasks, task);
}

size_t window_bytes(const struct executor *executor, const struct tuning *tuning);
void window_attach(struct window *window, const struct workspace *workspace, char *memory);
/* The client has carried out `count` more copies. False if it was not asked for so many. */
bool window_copied(struct window *window, uint32_t count);
/* Stops waiting for the client's copies. The window must never be used again. */
void window_abandon(struct window *window);
