#include "daemon/process/count_calls.h"

static void visit(struct each_worker *each, struct engine *engine)
{
    struct call_count *count = container_of(each, struct call_count, each);
    count->calls += engine_count_calls(engine, count->before);
}

static void finish(struct each_worker *each)
{
    struct call_count *count = container_of(each, struct call_count, each);
    count->running = false;
    count->done(count);
}

void count_calls(struct call_count *count)
{
    if (count->running)
        return;
    count->running = true;
    count->calls = 0;
    count->each = (struct each_worker){visit, finish};
    each_worker_start(&count->each, count->context);
}
