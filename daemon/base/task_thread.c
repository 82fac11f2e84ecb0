#include "daemon/base/task_thread.h"

static struct task *next_task(struct task_thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    while (!thread->tasks.first && !thread->stopping)
        pthread_cond_wait(&thread->work, &thread->lock);
    struct task *task = task_queue_pop(&thread->tasks);
    pthread_mutex_unlock(&thread->lock);
    return task;
}

static void *run_tasks(void *argument)
{
    struct task_thread *thread = argument;
    for (struct task *task; (task = next_task(thread));) {
        if (thread->guard)
            pthread_rwlock_wrlock(thread->guard);
        task->run(task);
        if (thread->guard)
            pthread_rwlock_unlock(thread->guard);
    }
    return NULL;
}

int task_thread_start(struct task_thread *thread, const char *name)
{
    *thread =
        (struct task_thread){.lock = PTHREAD_MUTEX_INITIALIZER, .work = PTHREAD_COND_INITIALIZER};
    int error = pthread_create(&thread->thread, NULL, run_tasks, thread);
    if (!error)
        pthread_setname_np(thread->thread, name);
    return error;
}

void task_thread_post(struct task_thread *thread, struct task *task, void (*run)(struct task *))
{
    task->run = run;
    pthread_mutex_lock(&thread->lock);
    task_queue_push(&thread->tasks, task);
    pthread_cond_signal(&thread->work);
    pthread_mutex_unlock(&thread->lock);
}

void task_thread_stop(struct task_thread *thread)
{
    pthread_mutex_lock(&thread->lock);
    thread->stopping = true;
    pthread_cond_signal(&thread->work);
    pthread_mutex_unlock(&thread->lock);
    pthread_join(thread->thread, NULL);
}
