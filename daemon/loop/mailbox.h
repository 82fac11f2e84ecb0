/* How a thread is handed work by others. Posting takes no lock, and makes a system call only when
 * the owner sleeps. Tasks from one thread run in the order they were posted. */
#pragma once

#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <uv.h>

#include "daemon/base/task.h"

struct mailbox {
    alignas(64) _Atomic(struct task *) newest;
    atomic_bool asleep;
    alignas(64) uv_async_t wake;
};

/* For a thread that sits in uv_run(), which then runs the tasks. */
void mailbox_open(struct mailbox *mailbox, uv_loop_t *loop);
/* For a thread that calls mailbox_drain() itself. */
void mailbox_open_polled(struct mailbox *mailbox, uv_loop_t *loop);
void mailbox_close(struct mailbox *mailbox);

/* Any thread. */
void mailbox_post(struct mailbox *mailbox, struct task *task, void (*run)(struct task *));

/* Returns whether there was anything. */
bool mailbox_drain(struct mailbox *mailbox);
/* Returns false if a task has come, and the owner must stay awake. */
bool mailbox_sleep(struct mailbox *mailbox);
void mailbox_wake(struct mailbox *mailbox);
