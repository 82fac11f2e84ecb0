#include "daemon/context/context.h"

#include <errno.h>
#include <malloc.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/api/admission.h"
#include "daemon/api/control.h"
#include "daemon/api/scrape.h"
#include "daemon/base/util.h"
#include "daemon/clients/session.h"
#include "daemon/forming/coordinator.h"
#include "daemon/forming/install.h"
#include "daemon/forming/join.h"
#include "daemon/forming/presence.h"
#include "daemon/inspect/inquiry.h"
#include "daemon/inspect/stall.h"
#include "daemon/process/drain.h"
#include "daemon/process/unix_socket.h"

#define PULSES_PER_TIMEOUT 5

static const struct rpc_method peer_methods[] = {
    {PEER_JOIN, &colld__peer__claim__descriptor, coordinator_on_claim},
    {PEER_INSTALL, &colld__peer__install_request__descriptor, install_on_request},
    {PEER_VERIFY, &colld__peer__verify_request__descriptor, join_on_verify},
    {PEER_INSPECT, &colld__peer__snapshot_request__descriptor, inquiry_on_inspect},
    {PEER_ROLL, &colld__peer__roll_request__descriptor, roll_on_request},
    {0},
};

void service_init(struct service *service)
{
    service->lock = -1;
    service->busy = 1;
    list_init(&service->sessions);
    list_init(&service->accounts);
    list_init(&service->admissions);
    list_init(&service->health_watches);
    list_init(&service->joins);
    list_init(&service->formations);
    list_init(&service->roll_calls);
    uv_timer_init(service->loop, &service->pulse);
    uv_timer_init(service->loop, &service->stall_timer);
}

struct rpc_service service_for_peers(struct service *service)
{
    return (struct rpc_service){peer_methods, service};
}

static void on_client(struct acceptor *acceptor, int fd)
{
    session_open(container_of(acceptor, struct service, client_door), fd);
}

static void on_control(struct acceptor *acceptor, int fd)
{
    struct service *service = container_of(acceptor, struct service, control_door);
    if (!admission_grant(service, fd))
        return;
    rpc_serve_connection(service->rpc, fd, (struct rpc_service){control_methods, service});
}

static void on_pulse(uv_timer_t *timer)
{
    struct service *service = container_of(timer, struct service, pulse);
    list_each (node, &service->sessions)
        session_pulse(container_of(node, struct session, node));
    if (service->gpus && service->gpus->failed && list_empty(&service->joins)) {
        log_error("stopping now that no group is left, since only a restart recovers the GPUs");
        service->stop(service);
    }
}

static void control_path(const struct service *service, char path[SOCKET_PATH_MAX + 8])
{
    snprintf(path, SOCKET_PATH_MAX + 8, "%s" CONTROL_SOCKET_SUFFIX, service->config->socket);
}

bool service_open(struct service *service, struct text *why)
{
    char control[SOCKET_PATH_MAX + 8];
    control_path(service, control);
    if (!rpc_serve_self(service->rpc, (struct rpc_service){peer_methods, service})) {
        text_set(why, "cannot make a socket pair: %s", strerror(errno));
        return false;
    }
    if (!scrape_open(service, why))
        return false;
    struct activation passed = service->activation;
    int fd = passed.control;
    if (fd < 0) {
        service->lock = unix_socket_lock(service->config->socket, why);
        fd = service->lock < 0 ? -1 : unix_socket_listen(control, why);
    }
    if (fd < 0)
        return false;
    acceptor_open(&service->control_door, service->loop, fd, on_control);
    fd = passed.clients >= 0 ? passed.clients : unix_socket_listen(service->config->socket, why);
    if (fd < 0)
        return false;
    acceptor_open(&service->client_door, service->loop, fd, on_client);
    uint64_t period = service->config->peer_timeout / MILLISECOND / PULSES_PER_TIMEOUT;
    uv_timer_start(&service->pulse, on_pulse, period, period);
    stall_watch(service);
    return true;
}

void service_hold(struct service *service)
{
    service->busy++;
}

void service_release(struct service *service)
{
    if (--service->busy == 0)
        service->closed(service);
    else if (service->busy == 1 && !service->closed)
        malloc_trim(
            0); /* the last rank has gone, so what the jobs took can go back to the system */
}

void service_close(struct service *service, void (*closed)(struct service *service))
{
    char control[SOCKET_PATH_MAX + 8];
    control_path(service, control);
    service->closed = closed;
    service->closing = true;
    /* Without the lock, the sockets are the service manager's. */
    if (service->lock >= 0 && service->client_door.accepted)
        unlink(service->config->socket);
    if (service->lock >= 0 && service->control_door.accepted)
        unlink(control);
    acceptor_close(&service->client_door);
    acceptor_close(&service->control_door);
    uv_close((uv_handle_t *)&service->pulse, NULL);
    uv_close((uv_handle_t *)&service->stall_timer, NULL);
    while (!list_empty(&service->sessions))
        session_close(list_first(&service->sessions, struct session, node), DEPARTURE_STOPPED);
    scrape_close(service);
    drain_close(service);
    admission_close_all(service);
    rpc_close(service->rpc);
    service_release(service);
}

void service_fini(struct service *service)
{
    map_fini(&service->joins_by_ticket);
    drain_fini(service);
    quota_fini(service);
    if (service->lock >= 0)
        unix_socket_unlock(service->config->socket, service->lock);
}
