/* Forming's seam in a real daemon: libuv's timers, gRPC, the quotas and the workers. */
#include <stdlib.h>

#include "daemon/context/attachment.h"
#include "daemon/context/each_worker.h"
#include "proto/support/timer.h"

struct timer_handle {
    uv_timer_t uv;
    uint64_t at;
    struct chores *chores;
    struct chore firing; /* which may open or close a gRPC channel */
};

/* More than one join or claim can take, even in the largest group. */
#define FORMING_BYTES_MAX (UINT64_C(16) << 20)

static uint64_t now(struct forming *forming)
{
    (void)forming;
    return clock_now();
}

static void free_handle(uv_handle_t *handle)
{
    free(handle);
}

static void stop_timer(struct timer *timer)
{
    struct timer_handle *handle = timer->handle;
    if (!handle)
        return;
    list_remove(&handle->firing.node);
    uv_close((uv_handle_t *)&handle->uv, free_handle);
    timer->handle = NULL;
}

static void fire(struct chore *firing)
{
    struct timer *timer = container_of(firing, struct timer_handle, firing)->uv.data;
    stop_timer(timer);
    timer->fired(timer);
}

static void on_timer(uv_timer_t *uv)
{
    struct timer_handle *handle = container_of(uv, struct timer_handle, uv);
    if (!timer_is_early(uv, on_timer, handle->at))
        chores_do(handle->chores, &handle->firing);
}

static void set_timer(struct forming *forming, struct timer *timer, uint64_t at)
{
    stop_timer(timer);
    if (at == NEVER)
        return;
    struct timer_handle *handle = timer->handle = xmalloc(sizeof(*handle));
    uv_timer_init(context_of(forming)->loop, &handle->uv);
    handle->uv.data = timer;
    handle->at = at;
    handle->chores = &context_of(forming)->chores;
    handle->firing.run = fire;
    list_init(&handle->firing.node);
    timer_start_until(&handle->uv, on_timer, at);
}

static uint64_t draw(struct forming *forming)
{
    (void)forming;
    uint64_t value;
    random_bytes(&value, sizeof(value));
    return value;
}

static struct rpc_outgoing *call(struct forming *forming, const struct rpc_request *request)
{
    return rpc_call(context_of(forming)->rpc, request);
}

static bool is_stopping(struct forming *forming)
{
    return context_of(forming)->phase == PHASE_STOPPING;
}

static bool has_room(struct forming *forming, struct text *why)
{
    return reserve_has_heap(&context_of(forming)->reserve, FORMING_BYTES_MAX, why);
}

static colld_status admit(struct forming *forming, const struct join_request *request,
                          struct charge **held, struct text *why)
{
    struct context *context = context_of(forming);
    struct charge charge;
    if (context->phase != PHASE_SERVING) {
        text_set(why, "the daemon on %s is stopping, and takes no new groups", context->self->name);
        return COLLD_ERR_UNAVAILABLE;
    }
    if (!cordon_admits(&context->cordon, forming, request)) {
        text_set(why, "%s takes no new jobs: it was cordoned %s", context->self->name,
                 context->cordon.note.chars);
        return COLLD_ERR_UNAVAILABLE;
    }
    if (each_worker_find_stuck(context, 0, why))
        return COLLD_ERR_UNAVAILABLE;
    if (!has_room(forming, why) ||
        !quota_take(&context->quotas, request->uid, QUOTA_GROUPS, 1, &charge, why))
        return COLLD_ERR_LIMIT;
    *held = xmemdup(&charge, sizeof(charge));
    mesh_probe(context->mesh);
    return COLLD_OK;
}

static void dismiss(struct charge *charge)
{
    quota_return(charge);
    free(charge);
}

void forming_io_init(struct context *context)
{
    static const struct forming_io io = {.now = now,
                                         .set_timer = set_timer,
                                         .random = draw,
                                         .call = call,
                                         .cancel = rpc_cancel,
                                         .reply = rpc_reply,
                                         .refuse = rpc_refuse,
                                         .on_cancel = rpc_on_cancel,
                                         .caller_route = rpc_caller_route,
                                         .is_stopping = is_stopping,
                                         .has_room = has_room,
                                         .admit = admit,
                                         .dismiss = dismiss,
                                         .install = attachments_install,
                                         .start = attachment_start,
                                         .depart = attachment_depart,
                                         .discard = attachment_discard};
    const struct config *config = context->config;
    context->forming = (struct forming){&io, context->self, &config->tuning, config->peer_timeout};
    forming_init(&context->forming);
}
