/* A thread for slow work, which runs tasks in the order that they were posted. */
#pragma once

#include <pthread.h>
#include <stdbool.h>

#include "daemon/base/task.h"

struct task_thread {
    pthread_t thread;
    pthread_mutex_t lock;
    pthread_cond_t work;
    struct task_queue tasks;
    bool stopping;
    pthread_rwlock_t *guard; /* optional, and set before the first task: each holds it to write */
};

/* Returns an errno. */
int task_thread_start(struct task_thread *thread, const char *name);
/* From any thread. */
void task_thread_post(struct task_thread *thread, struct task *task, void (*run)(struct task *));
/* Waits until it has run all its tasks, and those that they post. */
void task_thread_stop(struct task_thread *thread);
