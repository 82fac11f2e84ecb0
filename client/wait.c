/* Every wait in the library. It polls for a moment, yielding the core at each turn, if that has
 * paid lately and the daemon does not need the core. Then it sleeps on the bell, and looks at the
 * daemon now and then. */
#include <sched.h>

#include "client/client.h"
#include "client/group.h"
#include "proto/support/clock.h"
#include "proto/support/polling.h"

#define SPIN_NS UINT64_C(200000)
#define NAP_NS UINT64_C(40000000)

static _Thread_local struct polling thread_polling = {.limit = SPIN_NS};

/* A reference to the next group that has something to pump, which moves to the back of the line. */
static colld_group *next_due(colld_client *client)
{
    pthread_mutex_lock(&client->lock);
    colld_group *group = TAILQ_FIRST(&client->groups);
    while (group && !(group->asynchronous && group_has_events(group)))
        group = TAILQ_NEXT(group, node);
    if (group) {
        TAILQ_REMOVE(&client->groups, group, node);
        TAILQ_INSERT_TAIL(&client->groups, group, node);
        group_hold(group);
    }
    pthread_mutex_unlock(&client->lock);
    return group;
}

static bool pump(const struct waiter *waiter)
{
    bool busy = client_pump_replies(waiter->client);
    if (!waiter->all_groups)
        return (waiter->group && group_pump(waiter->group)) || busy;
    colld_group *group = next_due(waiter->client);
    if (group) {
        busy |= group_pump(group);
        group_release(group);
    }
    return busy;
}

static bool has_work(const struct waiter *waiter)
{
    if (client_has_replies(waiter->client) || waiter->client->dead)
        return true;
    if (!waiter->all_groups)
        return waiter->group && group_has_events(waiter->group);
    colld_group *group = next_due(waiter->client);
    if (group)
        group_release(group);
    return group != NULL;
}

/* A group that is still joining has no queue, and no calls. */
static struct queue *awaited_queue(const struct waiter *waiter)
{
    return waiter->group && waiter->group->calls ? &waiter->group->queue : NULL;
}

static void sleep_on_bell(const struct waiter *waiter, uint32_t word, uint64_t nanoseconds)
{
    struct timespec timeout = {0, (long)(nanoseconds < NAP_NS ? nanoseconds : NAP_NS)};
    const struct queue *queue = awaited_queue(waiter);
    struct queue_header *header = queue ? queue->header : NULL;
    if (header)
        atomic_fetch_add_explicit(&header->client_sleepers, 1, memory_order_relaxed);
    syscall(SYS_futex, &waiter->client->bell->word, FUTEX_WAIT, word, &timeout, NULL, 0);
    if (header) {
        atomic_fetch_sub_explicit(&header->client_sleepers, 1, memory_order_relaxed);
        cpu_hint_publish(&header->client_cpu, cpu_hint());
    }
}

static void nap(const struct waiter *waiter, uint64_t nanoseconds)
{
    struct bell *bell = waiter->client->bell;
    uint32_t word = atomic_load(&bell->word);
    atomic_fetch_add(&bell->sleepers, 1);
    atomic_thread_fence(memory_order_seq_cst); /* pairs with the one in bell_ring() */
    if (has_work(waiter))
        sched_yield(); /* another thread has it in hand */
    else if (!waiter->ready(waiter->subject))
        sleep_on_bell(waiter, word, nanoseconds);
    atomic_fetch_sub(&bell->sleepers, 1);
}

/* Replies come from a thread that never polls, and the progress thread runs beside the rank's own
 * computing. So only a wait for a group's calls may poll. */
static bool may_poll(const struct waiter *waiter)
{
    const struct queue *queue = awaited_queue(waiter);
    return queue && !queue_shares_cpu(queue);
}

bool client_wait(const struct waiter *waiter, int timeout_ms)
{
    colld_client *client = waiter->client;
    struct polling *polling = &thread_polling;
    uint64_t deadline = 0;
    uint64_t now = polling->since ? clock_now() : 0; /* a callback may wait within a wait */
    bool polls = true;
    while (!waiter->ready(waiter->subject)) {
        if (pump(waiter)) {
            polling_succeed(polling, now);
            polls = true;
            if (timeout_ms < 0 || waiter->ready(waiter->subject))
                continue;
        }
        if (!polling->since)
            now = clock_now();
        if (!deadline)
            deadline = timeout_ms < 0 ? UINT64_MAX : now + (uint64_t)timeout_ms * 1000000;
        if (now >= deadline) {
            polling_give_up(polling, now);
            return waiter->ready(waiter->subject);
        }
        polls = polls && may_poll(waiter) && polling_goes_on(polling, now);
        if (polls) {
            sched_yield();
            now = clock_now();
            continue;
        }
        polling_give_up(polling, now);
        nap(waiter, deadline - now);
        if (!waiter->ready(waiter->subject) && clock_now() - client->checked_at >= NAP_NS / 2)
            client_check_daemon(client);
    }
    polling_succeed(polling, now);
    return true;
}
