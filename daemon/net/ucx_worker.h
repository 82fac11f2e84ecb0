/* What a UCX worker (ucx_worker.c) shares with its endpoints and streams. */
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
    struct list listeners;
    struct list unclaimed; /* endpoints that those have accepted, oldest first */
};

struct ucx_endpoint {
    struct list node;
    ucp_ep_h handle;
    bool failed;
    struct ucx_stream *stream; /* which sets this, and hears of errors */
};

/* After any call that gives UCX something to do: the owner makes progress before it sleeps. */
void ucx_worker_unpark(struct ucx_worker *worker);
/* Does some of what is due, and returns whether there was anything. */
bool ucx_worker_progress(struct ucx_worker *worker);

/* ucx_endpoint.c */
ucs_status_t ucx_endpoint_dial(struct ucx_worker *worker, const struct address *address,
                               struct ucx_endpoint **endpoint);
/* Makes sure that the worker listens at that host address, and tells on which port. */
ucs_status_t ucx_endpoint_listen(struct ucx_worker *worker, struct address address, uint16_t *port);
/* NULL unless a listener has accepted it, and it is still good and nobody's. */
struct ucx_endpoint *ucx_endpoint_claim(struct ucx_worker *worker, ucp_ep_h handle);
/* By force, which waits for no peer, and ends its requests. Not from a callback of UCX's. */
void ucx_endpoint_close(struct ucx_worker *worker, struct ucx_endpoint *endpoint);
/* Closes one that will never be claimed. Returns whether there was one. */
bool ucx_endpoint_sweep(struct ucx_worker *worker);
/* Closes the listeners, and what nobody has claimed. */
void ucx_endpoint_stop(struct ucx_worker *worker);

/* ucx_stream.c */
void ucx_stream_on_error(struct ucx_stream *self, ucs_status_t status);
/* `user` is the worker. */
ucs_status_t ucx_stream_on_message(void *user, const void *header, size_t header_bytes, void *data,
                                   size_t bytes, const ucp_am_recv_param_t *parameters);

#endif
