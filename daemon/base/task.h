/* A callback that waits in a queue. Its owner embeds it, so queueing allocates nothing. */
#pragma once

#include <stddef.h>

struct task {
    struct task *next;
    void (*run)(struct task *task);
};

/* First in, first out, for one thread. Zero is the empty queue. */
struct task_queue {
    struct task *first, *last;
};

static inline void task_queue_push(struct task_queue *queue, struct task *task)
{
    task->next = NULL;
    if (queue->first)
        queue->last->next = task;
    else
        queue->first = task;
    queue->last = task;
}

static inline struct task *task_queue_pop(struct task_queue *queue)
{
    struct task *task = queue->first;
    if (task)
        queue->first = task->next;
    return task;
}
