#include "daemon/loop/mailbox.h"

#include "daemon/base/list.h"

static void on_wake(uv_async_t *wake)
{
    mailbox_drain(container_of(wake, struct mailbox, wake));
}

void mailbox_open(struct mailbox *mailbox, uv_loop_t *loop)
{
    atomic_init(&mailbox->newest, NULL);
    atomic_init(&mailbox->asleep, true);
    uv_async_init(loop, &mailbox->wake, on_wake);
}

void mailbox_open_polled(struct mailbox *mailbox, uv_loop_t *loop)
{
    atomic_init(&mailbox->newest, NULL);
    atomic_init(&mailbox->asleep, false);
    uv_async_init(loop, &mailbox->wake, NULL);
}

void mailbox_close(struct mailbox *mailbox)
{
    uv_close((uv_handle_t *)&mailbox->wake, NULL);
}

void mailbox_post(struct mailbox *mailbox, struct task *task, void (*run)(struct task *))
{
    task->run = run;
    task->next = atomic_load_explicit(&mailbox->newest, memory_order_relaxed);
    /* This and mailbox_sleep() each store and then load, in one total order, so either the owner
     * sees the task or this sees that it sleeps. */
    while (!atomic_compare_exchange_weak(&mailbox->newest, &task->next, task))
        continue;
    if (atomic_load(&mailbox->asleep))
        uv_async_send(&mailbox->wake);
}

bool mailbox_drain(struct mailbox *mailbox)
{
    if (!atomic_load_explicit(&mailbox->newest, memory_order_relaxed))
        return false;
    struct task *oldest = NULL;
    for (struct task *task = atomic_exchange(&mailbox->newest, NULL), *older; task; task = older) {
        older = task->next;
        task->next = oldest;
        oldest = task;
    }
    for (struct task *task = oldest, *newer; task; task = newer) {
        newer = task->next;
        task->run(task);
    }
    return true;
}

bool mailbox_sleep(struct mailbox *mailbox)
{
    atomic_store(&mailbox->asleep, true);
    return !atomic_load(&mailbox->newest);
}

void mailbox_wake(struct mailbox *mailbox)
{
    atomic_store_explicit(&mailbox->asleep, false, memory_order_relaxed);
}
