/* What a UCX worker (ucx_worker.c) shares with its streams (ucx_stream.c). */
#pragma once

#include "daemon/net/ucx_library.h"

#ifdef COLLD_UCX

#include "daemon/base/map.h"
#include "daemon/loop/worker.h"

/* Of the one kind of active message. */
#define UCX_MESSAGE_ID 1

struct ucx_worker {
    const struct ucx *ucx;
    struct worker *owner;
    ucp_worker_h handle;
    struct poller poller; /* among the owner's inputs, unless it is parked */
    uv_poll_t events;
    struct map streams; /* by token */
};

/* After any call that gives UCX something to do: the owner makes progress before it sleeps. */
void ucx_worker_unpark(struct ucx_worker *worker);
/* Does some of what is due, and returns whether there was anything. */
bool ucx_worker_progress(struct ucx_worker *worker);

/* ucx_stream.c. `user` is the worker. */
ucs_status_t ucx_stream_on_message(void *user, const void *header, size_t header_bytes, void *data,
                                   size_t bytes, const ucp_am_recv_param_t *parameters);

#endif
