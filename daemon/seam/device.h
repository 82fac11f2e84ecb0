/* The seam between the executor and memory that can compute: the host's processors, or a GPU.
 * Each engine has a handle of its own to each device, and uses it from its own thread. */
#pragma once

#include "daemon/algo/plan.h"
#include "daemon/base/fair.h"
#include "daemon/base/task.h"
#include "proto/kernels/pass.h"
#include "proto/support/text.h"

struct job {
    struct pass pass; /* the device may change it, and its operands */
    /* The host only, and optional: copies in the kernel's place, on any worker. The pass then only
     * says how much it touches. */
    void (*copy)(struct job *job);
    uint32_t turn; /* jobs with different turns are worth running side by side */
    bool last;     /* in its turn, for its call */
    struct fair_item share;
    /* Runs once, on the engine's thread, and never from within a call to the device. */
    void (*done)(struct job *job, const char *error);

    /* For the device's use. */
    struct task task;
    void *owner;
};

/* A word of pinned memory that a client's stream waits on, and the value that lets it go on. */
struct stream_word {
    _Atomic uint32_t *address;
    uint32_t value;
};

/* A whole slice whose steps are all GPUs'. They wait for each other there, and not for the CPU. */
struct chain {
    const struct strand *strand;
    const struct pass *passes; /* by step */
    const uint32_t *order;     /* of the steps: each after its leaders */
    uint32_t channel;
    /* Stored after this chain, and unless it is `alone`, after those that this device got before it
     * from the same flow. The device may also leave them be, and must if one of those fails. */
    const struct stream_word *words;
    uint32_t word_count;
    bool alone;
    struct fair_item share;
    void (*done)(struct chain *chain, const char *error); /* as a job's */
};

/* A request for memory that takes a while to get. */
struct reservation {
    size_t bytes;
    bool pinned; /* host memory that every GPU reaches, and not the device's own */
    void *base;  /* NULL if there is none, and then `why` is set */
    struct text why;
    void (*done)(struct task *task); /* as a job's */

    struct task task;
    void *owner; /* for the device's use */
};

struct device {
    /* Returns true if the job has finished already, and then `done` does not run. */
    bool (*submit)(struct device *device, struct job *job);
    /* The host only: runs a short pass on this thread. */
    void (*run_now)(struct device *device, const struct pass *pass);
    /* Address space for registers; NULL and the reason if there is none. */
    void *(*scratch_new)(struct device *device, size_t bytes, struct text *why);
    void (*scratch_free)(struct device *device, void *scratch, size_t bytes);

    /* A GPU has these in place of `submit` and `scratch_new`. */
    void (*enqueue)(struct device *device, struct chain *chain);
    void (*reserve)(struct device *device, struct reservation *reservation);
    /* Whether this GPU and that one can use each other's memory. */
    bool (*is_peer)(struct device *device, uint8_t place);
};
