/* Every wait in the library. It polls for a moment, yielding the core at each turn, since hosts
 * often have more ranks than cores. Then it sleeps on the bell, and looks at the daemon now and
 * then. */
#include <sched.h>

#include "client/client.h"
#include "client/group.h"
#include "proto/support/clock.h"

#define SPIN_NS UINT64_C(200000)
#define NAP_NS UINT64_C(40000000)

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

static void nap(const struct waiter *waiter, uint64_t nanoseconds)
{
    struct bell *bell = waiter->client->bell;
    struct timespec timeout = {0, (long)(nanoseconds < NAP_NS ? nanoseconds : NAP_NS)};
    uint32_t word = atomic_load(&bell->word);
    atomic_fetch_add(&bell->sleepers, 1);
    atomic_thread_fence(memory_order_seq_cst); /* pairs with the one in bell_ring() */
    if (has_work(waiter))
        sched_yield(); /* another thread has it in hand */
    else if (!waiter->ready(waiter->subject))
        syscall(SYS_futex, &bell->word, FUTEX_WAIT, word, &timeout, NULL, 0);
    atomic_fetch_sub(&bell->sleepers, 1);
}

bool client_wait(const struct waiter *waiter, int timeout_ms)
{
    colld_client *client = waiter->client;
    uint64_t idle_since = 0;
    uint64_t deadline = 0;
    while (!waiter->ready(waiter->subject)) {
        if (pump(waiter)) {
            idle_since = 0;
            if (timeout_ms < 0 || waiter->ready(waiter->subject))
                continue;
        }
        uint64_t now = clock_now();
        if (!deadline)
            deadline = timeout_ms < 0 ? UINT64_MAX : now + (uint64_t)timeout_ms * 1000000;
        if (now >= deadline)
            return waiter->ready(waiter->subject);
        if (!idle_since)
            idle_since = now;
        if (now - idle_since < SPIN_NS) {
            sched_yield();
            continue;
        }
        nap(waiter, deadline - now);
        if (!waiter->ready(waiter->subject) && clock_now() - client->checked_at >= NAP_NS / 2)
            client_check_daemon(client);
    }
    return true;
}
