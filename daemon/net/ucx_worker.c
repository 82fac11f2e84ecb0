/* One UCX worker serves all the links of one of ours. It is an input like a rank's queue: polled
 * while the owner is awake, and armed before the owner sleeps. */
#include "daemon/net/ucx_worker.h"

#ifdef COLLD_UCX

#include <stdlib.h>

#include "daemon/base/util.h"

#define PROGRESS_PER_TURN 16

bool ucx_worker_progress(struct ucx_worker *worker)
{
    int rounds = 0;
    while (rounds < PROGRESS_PER_TURN && worker->ucx->ucp_worker_progress(worker->handle))
        rounds++;
    return rounds;
}

static bool poll_worker(struct poller *poller)
{
    struct ucx_worker *worker = container_of(poller, struct ucx_worker, poller);
    bool busy = ucx_worker_progress(worker);
    return ucx_endpoint_sweep(worker) || busy;
}

static bool park(struct poller *poller)
{
    struct ucx_worker *worker = container_of(poller, struct ucx_worker, poller);
    if (worker->ucx->ucp_worker_arm(worker->handle) == UCS_ERR_BUSY)
        return false;
    list_remove(&poller->node);
    return true;
}

void ucx_worker_unpark(struct ucx_worker *worker)
{
    if (list_empty(&worker->poller.node))
        list_push(&worker->owner->inputs, &worker->poller.node);
}

/* The descriptor may stay readable until the next arming, so this is news only while parked. */
static void on_events(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct ucx_worker *worker = container_of(poll, struct ucx_worker, events);
    if (list_empty(&worker->poller.node))
        worker_stir(worker->owner);
    ucx_worker_unpark(worker);
}

static ucs_status_t set_up(struct ucx_worker *worker, int *fd)
{
    ucp_am_handler_param_t handler = {
        .field_mask = UCP_AM_HANDLER_PARAM_FIELD_ID | UCP_AM_HANDLER_PARAM_FIELD_FLAGS |
                      UCP_AM_HANDLER_PARAM_FIELD_CB | UCP_AM_HANDLER_PARAM_FIELD_ARG,
        .id = UCX_MESSAGE_ID,
        .flags = UCP_AM_FLAG_WHOLE_MSG,
        .cb = ucx_stream_on_message,
        .arg = worker};
    ucs_status_t status = worker->ucx->ucp_worker_set_am_recv_handler(worker->handle, &handler);
    return status ? status : worker->ucx->ucp_worker_get_efd(worker->handle, fd);
}

struct ucx_worker *ucx_worker_new(struct ucx *ucx, struct worker *owner, struct text *why)
{
    struct ucx_worker *worker = xmalloc(sizeof(*worker));
    *worker = (struct ucx_worker){ucx, owner, .poller = {.poll = poll_worker, .park = park}};
    int fd = -1;
    ucs_status_t status =
        ucx->ucp_worker_create(ucx->context, &(ucp_worker_params_t){0}, &worker->handle);
    if (!status && (status = set_up(worker, &fd)))
        ucx->ucp_worker_destroy(worker->handle);
    if (status) {
        text_set(why, "%s", ucx->ucs_status_string(status));
        free(worker);
        return NULL;
    }
    list_init(&worker->poller.node);
    list_init(&worker->listeners);
    list_init(&worker->unclaimed);
    uv_poll_init(&owner->loop, &worker->events, fd);
    uv_poll_start(&worker->events, UV_READABLE, on_events);
    return worker;
}

static void on_closed(uv_handle_t *events)
{
    free(container_of(events, struct ucx_worker, events));
}

void ucx_worker_free(struct ucx_worker *worker)
{
    if (!worker)
        return;
    ucx_endpoint_stop(worker);
    list_remove(&worker->poller.node);
    uv_close((uv_handle_t *)&worker->events, on_closed);
    worker->ucx->ucp_worker_destroy(worker->handle);
    map_fini(&worker->streams);
}

#endif
