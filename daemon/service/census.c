#include "daemon/service/census.h"

#include "daemon/core/group.h"

static uint64_t count_calls(const struct group *group, uint64_t before)
{
    uint64_t calls = 0;
    for (uint32_t i = 0; i < group->member_count; i++)
        list_each (node, &group->members[i].calls)
            calls += container_of(node, struct call, node)->submitted < before;
    return calls;
}

static void finish(struct task *task)
{
    struct census *census = container_of(task, struct census, task);
    struct service *service = census->service;
    census->running = false;
    census->done(census);
    service_release(service);
}

static void visit(struct task *task)
{
    struct census *census = container_of(task, struct census, task);
    struct service *service = census->service;
    list_each (node, &service->workers[census->next_worker].engine.groups)
        census->calls += count_calls(container_of(node, struct group, node), census->before);
    if (++census->next_worker < service->self->workers)
        mailbox_post(&service->workers[census->next_worker].mailbox, task, visit);
    else
        mailbox_post(service->mailbox, task, finish);
}

void census_start(struct census *census)
{
    if (census->running)
        return;
    census->running = true;
    census->calls = 0;
    census->next_worker = 0;
    service_hold(census->service);
    mailbox_post(&census->service->workers[0].mailbox, &census->task, visit);
}
