#include "daemon/context/accounting.h"

#include <stdlib.h>

#include "daemon/context/each_worker.h"

struct update {
    struct each_worker each;
    struct ledger collected;
    void (*done)(void *user);
    void *user;
};

static void collect(struct each_worker *each, struct engine *engine)
{
    worker_read_meter(container_of(engine, struct worker, engine));
    engine_collect(engine, &container_of(each, struct update, each)->collected);
}

static void on_collected(struct each_worker *each)
{
    struct update *update = container_of(each, struct update, each);
    ledger_collect(&each->context->ledger, &update->collected);
    update->done(update->user);
    free(update);
}

void accounting_update(struct context *context, void (*done)(void *user), void *user)
{
    struct update *update = xmalloc(sizeof(*update));
    *update = (struct update){{collect, on_collected}, .done = done, .user = user};
    each_worker_start(&update->each, context);
}
