/* The seam between the executor and memory that can compute: the host's processors, or a GPU.
 * Each engine has a handle of its own to each device, and uses it from its own thread. */
#pragma once

#include "daemon/base/fair.h"
#include "daemon/base/task.h"
#include "proto/kernels/pass.h"
#include "proto/support/text.h"

struct job {
    struct pass pass;
    uint32_t channel;
    uint32_t turn; /* jobs with different turns are worth running side by side */
    struct fair_item share;
    /* Runs once, on the engine's thread, and never from within a call to the device. */
    void (*done)(struct job *job, const char *error);

    /* For the device's use. */
    struct task task;
    void *owner;
};

struct device {
    /* Returns true if the job has finished already, and then `done` does not run. */
    bool (*submit)(struct device *device, struct job *job);
    /* The host only: runs a short pass on this thread. */
    void (*run_now)(struct device *device, const struct pass *pass);
    /* Address space for registers; NULL and the reason if there is none. */
    void *(*scratch_new)(struct device *device, size_t bytes, struct text *why);
    void (*scratch_free)(struct device *device, void *scratch, size_t bytes);
    /* A GPU only, and optional: lets every GPU copy to and from some of the host's scratch. */
    bool (*pin)(struct device *device, void *scratch, size_t bytes, struct text *why);
    void (*unpin)(struct device *device, void *scratch);
};
