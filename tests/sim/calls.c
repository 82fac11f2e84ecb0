/* Calls between simulated daemons, with the outcomes that gRPC has. A request, an answer and the
 * news of a failure each take their own seeded time, so any may overtake another. */
#include <stdio.h>
#include <stdlib.h>

#include "daemon/forming/coordinator.h"
#include "daemon/forming/install.h"
#include "daemon/forming/lobby.h"
#include "daemon/forming/presence.h"
#include "tests/sim/daemon.h"

/* After this long, both ends give up on a silent connection. */
#define KEEPALIVE (2 * SIM_PEER_TIMEOUT)

static const struct rpc_method methods[] = {
    {PEER_JOIN, &colld__peer__claim__descriptor, coordinator_on_claim},
    {PEER_INSTALL, &colld__peer__install_request__descriptor, install_on_request},
    {PEER_VERIFY, &colld__peer__verify_request__descriptor, join_on_verify},
    {PEER_WAIT, &colld__peer__claim__descriptor, lobby_on_wait},
    {PEER_INVITE, &colld__peer__invite_request__descriptor, lobby_on_invite},
    {PEER_PRESENCE, &colld__peer__presence_request__descriptor, presence_on_request}};

struct rpc_incoming {
    struct list node; /* from the request's arrival until the answer */
    struct sim_daemon *daemon;
    const struct rpc_method *method;
    ProtobufCMessage *request;
    bool ended; /* the server knows that the caller has gone */
    void (*cancelled)(void *user);
    void *user;
    enum rpc_code code;
    struct text error;
    ProtobufCMessage *reply;
};

struct rpc_outgoing {
    struct list node; /* until `done` */
    struct sim_daemon *daemon;
    struct rpc_request request;
    struct rpc_incoming incoming;
    bool reset;
    uint32_t holds; /* one for each event, and one for the server */
};

struct call_event {
    struct rpc_outgoing *call;
    void (*run)(struct rpc_outgoing *call);
    bool travels;
};

static ProtobufCMessage *pack_and_unpack(const void *message, const ProtobufCMessageDescriptor *as)
{
    uint8_t *bytes = xmalloc(protobuf_c_message_get_packed_size(message) + 1);
    size_t count = protobuf_c_message_pack(message, bytes);
    ProtobufCMessage *copy = protobuf_c_message_unpack(as, NULL, count, bytes);
    free(bytes);
    return copy;
}

static void release(struct rpc_outgoing *call)
{
    if (--call->holds)
        return;
    protobuf_c_message_free_unpacked(call->incoming.request, NULL);
    protobuf_c_message_free_unpacked(call->incoming.reply, NULL);
    free(call);
}

static void trace(const struct rpc_outgoing *call, const char *what, const char *detail)
{
    const struct rpc_incoming *incoming = &call->incoming;
    if (call->daemon->sim->traces && call->request.reply == &colld__peer__join_reply__descriptor &&
        incoming->reply)
        detail = ((const PeerJoinReply *)incoming->reply)->error;
    if (call->daemon->sim->traces)
        printf("%10.3f ms  %s from %s to %s %s  %s\n", (double)call->daemon->sim->now / MILLISECOND,
               strrchr(incoming->method->path, '/') + 1, call->daemon->self.name,
               incoming->daemon->self.name, what, detail);
}

static bool is_separated(const struct rpc_outgoing *call)
{
    return sim_separates(call->daemon->host, call->incoming.daemon->host);
}

static void run_event(void *subject)
{
    struct call_event *event = subject;
    struct rpc_outgoing *call = event->call;
    const struct sim *sim = call->daemon->sim;
    bool held = event->travels && is_separated(call);
    if (held && sim->partition_until != NEVER) {
        sim_daemon_schedule(call->daemon, sim->partition_until - sim->now, run_event, event);
        return;
    }
    if (!held && !(event->travels && call->reset))
        event->run(call);
    release(call);
    free(event);
}

static void schedule(struct call_event event, uint64_t delay)
{
    event.call->holds++;
    sim_daemon_schedule(event.call->daemon, delay, run_event, xmemdup(&event, sizeof(event)));
}

/* At one end, whatever the network does. */
static void later(struct rpc_outgoing *call, uint64_t delay, void (*run)(struct rpc_outgoing *))
{
    schedule((struct call_event){call, run, false}, delay);
}

/* At the other end. A partition holds it back, and a reset loses it. */
static void transmit(struct rpc_outgoing *call, void (*run)(struct rpc_outgoing *))
{
    schedule((struct call_event){call, run, true}, call->daemon->sim->options.latency);
}

static void end_at_server(struct rpc_outgoing *call)
{
    struct rpc_incoming *incoming = &call->incoming;
    bool waits = !incoming->ended && !list_empty(&incoming->node) && incoming->cancelled;
    incoming->ended = true;
    if (waits)
        incoming->cancelled(incoming->user);
}

static void end_at_caller(struct rpc_outgoing *call, struct rpc_result result)
{
    if (list_empty(&call->node))
        return;
    list_remove(&call->node);
    if (!list_empty(&call->incoming.node) || result.code)
        transmit(call, end_at_server);
    trace(call, "ends", result.code ? result.error : "");
    call->request.done(call->request.user, &result);
}

static void on_answer(struct rpc_outgoing *call)
{
    const struct rpc_incoming *incoming = &call->incoming;
    end_at_caller(call,
                  (struct rpc_result){incoming->code, incoming->error.chars, incoming->reply});
}

static void on_reset(struct rpc_outgoing *call)
{
    end_at_caller(call, (struct rpc_result){RPC_UNAVAILABLE, "the connection was reset"});
}

static void on_deadline(struct rpc_outgoing *call)
{
    end_at_caller(call, (struct rpc_result){RPC_DEADLINE_EXCEEDED, "Deadline Exceeded"});
}

static void on_cancel(struct rpc_outgoing *call)
{
    end_at_caller(call, (struct rpc_result){RPC_CANCELLED, "Cancelled"});
}

static void reset(struct rpc_outgoing *call)
{
    call->reset = true;
    later(call, 0, on_reset);
    later(call, 0, end_at_server);
}

static void reset_if_separated(struct rpc_outgoing *call)
{
    if (is_separated(call))
        reset(call);
}

static void on_request(struct rpc_outgoing *call)
{
    struct rpc_incoming *incoming = &call->incoming;
    if (incoming->daemon->stopping) {
        reset(call);
    } else if (!incoming->ended) {
        trace(call, "arrives", "");
        call->holds++;
        list_push(&incoming->daemon->incoming, &incoming->node);
        incoming->method->handle(&incoming->daemon->forming, incoming, incoming->request);
    }
}

static void cancel(struct rpc_outgoing *call)
{
    later(call, 0, on_cancel);
}

static struct sim_daemon *daemon_at(struct sim_daemon *from, const char *address)
{
    for (uint32_t i = 0; *address && i < from->sim->host_count; i++)
        if (strcmp(from->sim->hosts[i].daemon->self.address, address) == 0)
            return from->sim->hosts[i].daemon;
    if (*address)
        sim_fail(from->sim, "no daemon has the address %s", address);
    return from;
}

static struct rpc_outgoing *make_call(struct forming *forming, const struct rpc_request *request)
{
    struct sim_daemon *daemon = container_of(forming, struct sim_daemon, forming);
    const struct rpc_method *method = methods;
    while (strcmp(method->path, request->path) != 0)
        method++;
    struct rpc_outgoing *call = xmalloc(sizeof(*call));
    *call = (struct rpc_outgoing){
        .daemon = daemon,
        .request = *request,
        .incoming = {.daemon = daemon_at(daemon, request->address),
                     .method = method,
                     .request = pack_and_unpack(request->message, method->request)}};
    list_init(&call->incoming.node);
    list_push(&daemon->outgoing, &call->node);
    if (daemon->stopping) {
        cancel(call);
        return call;
    }
    transmit(call, on_request);
    if (request->timeout_ms >= 0)
        later(call, (uint64_t)request->timeout_ms * MILLISECOND, on_deadline);
    if (is_separated(call))
        later(call, SIM_PEER_TIMEOUT, reset_if_separated);
    return call;
}

static void refuse(struct rpc_incoming *incoming, enum rpc_code code, const char *message)
{
    struct rpc_outgoing *call = container_of(incoming, struct rpc_outgoing, incoming);
    if (list_empty(&incoming->node))
        sim_fail(call->daemon->sim, "a call is answered twice");
    list_remove(&incoming->node);
    incoming->code = code;
    text_set(&incoming->error, "%s", message);
    /* A daemon that dies now has its reset on the way, and its last words reach nobody. */
    if (!incoming->ended && !incoming->daemon->host->dead)
        transmit(call, on_answer);
    else
        later(call, 0, end_at_server);
    release(call);
}

static void reply(struct rpc_incoming *incoming, const void *message)
{
    const struct rpc_outgoing *call = container_of(incoming, struct rpc_outgoing, incoming);
    incoming->reply = pack_and_unpack(message, call->request.reply);
    refuse(incoming, RPC_OK, "");
}

static void watch_cancel(struct rpc_incoming *incoming, void (*cancelled)(void *user), void *user)
{
    incoming->cancelled = cancelled;
    incoming->user = user;
}

static const struct rpc_route *caller_route(const struct rpc_incoming *incoming)
{
    static const struct rpc_route unknown;
    (void)incoming;
    return &unknown;
}

void sim_calls_init(struct forming_io *io)
{
    io->call = make_call;
    io->cancel = cancel;
    io->reply = reply;
    io->refuse = refuse;
    io->on_cancel = watch_cancel;
    io->caller_route = caller_route;
}

/* What the daemon has written already may still arrive before the reset does. */
void sim_calls_close(struct sim_daemon *daemon)
{
    struct sim *sim = daemon->sim;
    for (uint32_t i = 0; i < sim->host_count; i++) {
        list_each (node, &sim->hosts[i].daemon->outgoing) {
            struct rpc_outgoing *call = container_of(node, struct rpc_outgoing, node);
            if (call->daemon == daemon)
                cancel(call);
            else if (call->incoming.daemon == daemon)
                later(call, sim->options.latency, reset);
        }
    }
    list_each (node, &daemon->incoming)
        later(container_of(node, struct rpc_outgoing, incoming.node), 0, end_at_server);
}

/* Of the calls between two daemons; NULL past the last. */
static struct rpc_outgoing *remote_call(const struct sim *sim, uint64_t nth)
{
    for (uint32_t i = 0; i < sim->host_count; i++) {
        list_each (node, &sim->hosts[i].daemon->outgoing) {
            struct rpc_outgoing *call = container_of(node, struct rpc_outgoing, node);
            if (call->incoming.daemon != call->daemon && nth-- == 0)
                return call;
        }
    }
    return NULL;
}

void sim_fail_call(struct sim *sim, uint64_t nth)
{
    uint64_t count = 0;
    while (remote_call(sim, count))
        count++;
    if (!count)
        return;
    struct rpc_outgoing *call = remote_call(sim, nth % count);
    call->reset = true;
    later(call, 0, on_reset);
    later(call, draw(&sim->state, 2) ? 0 : KEEPALIVE, end_at_server);
}

void sim_draw_partition(struct sim *sim, uint64_t pick, bool heals)
{
    uint32_t hosts = sim->host_count;
    sim->partition_side =
        pick % 2 ? 1U << pick / 2 % hosts : 1 + (uint32_t)(pick / 2 % ((1U << hosts) - 2));
    sim->partition_until = heals ? sim->now + (pick >> 16) % (3 * SIM_PEER_TIMEOUT) : NEVER;
    sim_cut_separated_links(sim);
    for (uint32_t i = 0; i < sim->host_count; i++) {
        struct sim_daemon *daemon = sim->hosts[i].daemon;
        list_each (node, &daemon->outgoing)
            later(container_of(node, struct rpc_outgoing, node), KEEPALIVE, reset_if_separated);
        list_each (node, &daemon->incoming)
            later(container_of(node, struct rpc_outgoing, incoming.node), KEEPALIVE,
                  reset_if_separated);
    }
}
