/* UCX's endpoints. They meet through a listener. By worker address, UCX would pair them in the
 * order of their making, which a connection that is cut can upset.
 *
 * A listener lasts as long as its worker, because UCX 1.13 may crash if one goes while a request is
 * on its way in. So an accepted endpoint is nobody's until its first message names a stream. */
#include "daemon/net/ucx_worker.h"

#ifdef COLLD_UCX

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"

/* Besides one for each stream. Past that, the oldest makes room. */
#define UNCLAIMED_MAX 64

struct ucx_listener {
    struct list node;
    char address[ADDRESS_MAX]; /* with a port of zero */
    ucp_listener_h handle;
    uint16_t port;
};

static void on_error(void *user, ucp_ep_h handle, ucs_status_t status)
{
    (void)handle;
    struct ucx_endpoint *endpoint = user;
    endpoint->failed = true;
    if (endpoint->stream)
        ucx_stream_on_error(endpoint->stream, status);
}

static ucs_status_t create(struct ucx_worker *worker, ucp_ep_params_t parameters,
                           struct ucx_endpoint **made)
{
    struct ucx_endpoint *endpoint = xcalloc(1, sizeof(*endpoint));
    list_init(&endpoint->node);
    parameters.field_mask |= UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE | UCP_EP_PARAM_FIELD_ERR_HANDLER;
    parameters.err_mode = UCP_ERR_HANDLING_MODE_PEER;
    parameters.err_handler = (ucp_err_handler_t){on_error, endpoint};
    ucs_status_t status =
        worker->ucx->ucp_ep_create(worker->handle, &parameters, &endpoint->handle);
    if (status)
        free(endpoint);
    else
        *made = endpoint;
    ucx_worker_unpark(worker);
    return status;
}

ucs_status_t ucx_endpoint_dial(struct ucx_worker *worker, const struct address *address,
                               struct ucx_endpoint **endpoint)
{
    ucp_ep_params_t parameters = {UCP_EP_PARAM_FIELD_SOCK_ADDR | UCP_EP_PARAM_FIELD_FLAGS,
                                  .flags = UCP_EP_PARAMS_FLAGS_CLIENT_SERVER,
                                  .sockaddr = {&address->any, address->length}};
    return create(worker, parameters, endpoint);
}

static void on_request(ucp_conn_request_h request, void *user)
{
    struct ucx_worker *worker = user;
    struct ucx_endpoint *endpoint;
    ucp_ep_params_t parameters = {UCP_EP_PARAM_FIELD_CONN_REQUEST, .conn_request = request};
    if (create(worker, parameters, &endpoint) == UCS_OK)
        list_push(&worker->unclaimed, &endpoint->node);
}

static ucs_status_t open_listener(struct ucx_worker *worker, const struct address *address,
                                  struct ucx_listener *listener)
{
    const struct ucx *ucx = worker->ucx;
    ucp_listener_params_t parameters = {.field_mask = UCP_LISTENER_PARAM_FIELD_SOCK_ADDR |
                                                      UCP_LISTENER_PARAM_FIELD_CONN_HANDLER,
                                        .sockaddr = {&address->any, address->length},
                                        .conn_handler = {on_request, worker}};
    ucp_listener_attr_t bound = {.field_mask = UCP_LISTENER_ATTR_FIELD_SOCKADDR};
    ucs_status_t status = ucx->ucp_listener_create(worker->handle, &parameters, &listener->handle);
    if (!status && (status = ucx->ucp_listener_query(listener->handle, &bound)))
        ucx->ucp_listener_destroy(listener->handle);
    if (status)
        return status;
    struct address actual = address_from((const struct sockaddr *)&bound.sockaddr);
    listener->port = address_port(&actual);
    return UCS_OK;
}

ucs_status_t ucx_endpoint_listen(struct ucx_worker *worker, struct address address, uint16_t *port)
{
    struct ucx_listener wanted = {0};
    address_set_port(&address, 0);
    address_format(&address, wanted.address);
    list_each (node, &worker->listeners) {
        const struct ucx_listener *listener = container_of(node, struct ucx_listener, node);
        if (strcmp(listener->address, wanted.address) == 0) {
            *port = listener->port;
            return UCS_OK;
        }
    }
    ucs_status_t status = open_listener(worker, &address, &wanted);
    if (!status) {
        struct ucx_listener *listener = xmemdup(&wanted, sizeof(wanted));
        list_push(&worker->listeners, &listener->node);
        *port = listener->port;
    }
    return status;
}

struct ucx_endpoint *ucx_endpoint_claim(struct ucx_worker *worker, ucp_ep_h handle)
{
    list_each (node, &worker->unclaimed) {
        struct ucx_endpoint *endpoint = container_of(node, struct ucx_endpoint, node);
        if (endpoint->handle == handle && !endpoint->failed) {
            list_remove(node);
            return endpoint;
        }
    }
    return NULL;
}

void ucx_endpoint_close(struct ucx_worker *worker, struct ucx_endpoint *endpoint)
{
    const struct ucx *ucx = worker->ucx;
    list_remove(&endpoint->node);
    ucp_request_param_t forced = {UCP_OP_ATTR_FIELD_FLAGS, .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void *closing = ucx->ucp_ep_close_nbx(endpoint->handle, &forced);
    if (UCS_PTR_IS_PTR(closing)) {
        while (ucx->ucp_request_check_status(closing) == UCS_INPROGRESS)
            ucx->ucp_worker_progress(worker->handle);
        ucx->ucp_request_free(closing);
    }
    ucx_worker_progress(worker);
    free(endpoint);
}

bool ucx_endpoint_sweep(struct ucx_worker *worker)
{
    size_t count = 0;
    struct ucx_endpoint *doomed = NULL;
    list_each (node, &worker->unclaimed) {
        count++;
        if (container_of(node, struct ucx_endpoint, node)->failed)
            doomed = container_of(node, struct ucx_endpoint, node);
    }
    if (!doomed && count > worker->streams.count + UNCLAIMED_MAX)
        doomed = list_first(&worker->unclaimed, struct ucx_endpoint, node);
    if (doomed)
        ucx_endpoint_close(worker, doomed);
    return doomed;
}

void ucx_endpoint_stop(struct ucx_worker *worker)
{
    while (!list_empty(&worker->listeners)) {
        struct ucx_listener *listener = list_take(&worker->listeners, struct ucx_listener, node);
        worker->ucx->ucp_listener_destroy(listener->handle);
        free(listener);
    }
    while (!list_empty(&worker->unclaimed))
        ucx_endpoint_close(worker, list_take(&worker->unclaimed, struct ucx_endpoint, node));
}

#endif
