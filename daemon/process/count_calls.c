#include "daemon/process/count_calls.h"

#include "daemon/core/group.h"

static uint64_t count_calls(const struct group *group, uint64_t before)
{
    uint64_t calls = 0;
    for (uint32_t i = 0; i < group->member_count; i++)
        list_each (node, &group->members[i].calls)
            calls += container_of(node, struct call, node)->submitted < before;
    return calls;
}

static void visit(struct tour *tour, struct engine *engine)
{
    struct census *census = container_of(tour, struct census, tour);
    list_each (node, &engine->groups)
        census->calls += count_calls(container_of(node, struct group, node), census->before);
}

static void finish(struct tour *tour)
{
    struct census *census = container_of(tour, struct census, tour);
    census->running = false;
    census->done(census);
}

void census_start(struct census *census)
{
    if (census->running)
        return;
    census->running = true;
    census->calls = 0;
    census->tour = (struct tour){visit, finish};
    tour_start(&census->tour, census->service);
}
