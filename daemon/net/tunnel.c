#include "daemon/net/tunnel.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/buffer.h"
#include "daemon/base/util.h"
#include "daemon/net/connection.h"
#include "proto/support/descriptor.h"
#include "proto/support/timer.h"

#define PREFACE "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
#define PREFACE_BYTES (sizeof(PREFACE) - 1)
#define RELAY_BYTES (32U << 10)
#define CANDIDATES_MAX (RESOLVER_ADDRESSES_MAX + 1)
/* Each takes four descriptors, so those that peers open get half of them. */
#define ACCEPTED_SHARE 8

struct tunnel {
    struct tunnels *tunnels;
    struct list node;
    unsigned references; /* its handles */
    bool heard;
    struct chore closing;

    int inner; /* our end of the core's socket pair */
    uv_poll_t inner_poll;
    struct connection outer;
    struct buffer inbound, outbound;

    /* If this daemon dialled. */
    struct rpc_channel *channel;
    struct endpoint target;
    struct resolver_request lookup;
    uv_timer_t timer;
    uint64_t deadline; /* for the handshake, and then for the next sign of life */
    struct address candidates[CANDIDATES_MAX];
    size_t candidate_count, tried;
    struct text failures;
};

static void on_handle_closed(uv_handle_t *handle)
{
    struct tunnel *tunnel = handle->data;
    if (--tunnel->references)
        return;
    buffer_fini(&tunnel->inbound);
    buffer_fini(&tunnel->outbound);
    free(tunnel);
}

static void tunnel_close(struct tunnel *tunnel)
{
    bool refused = tunnel->outer.stream && tunnel->outer.stream->refused;
    tunnel->tunnels->accepted -= !tunnel->channel;
    tunnel->tunnels->dialled -= !!tunnel->channel;
    list_remove(&tunnel->lookup.node);
    list_remove(&tunnel->closing.node);
    if (tunnel->channel)
        rpc_channel_ended(tunnel->channel, refused ? RPC_UNAUTHENTICATED : RPC_UNAVAILABLE,
                          tunnel->failures.chars);
    connection_close(&tunnel->outer);
    list_remove(&tunnel->node);
    uv_close((uv_handle_t *)&tunnel->timer, on_handle_closed);
    uv_close((uv_handle_t *)&tunnel->inner_poll, on_handle_closed);
    close(tunnel->inner);
}

static void on_closing(struct chore *closing)
{
    tunnel_close(container_of(closing, struct tunnel, closing));
}

/* Thousands may end together, and each gives the core more work than it takes here. */
static void close_soon(struct tunnel *tunnel)
{
    list_remove(&tunnel->lookup.node);
    uv_timer_stop(&tunnel->timer);
    uv_poll_stop(&tunnel->inner_poll);
    if (tunnel->outer.poll)
        uv_poll_stop(tunnel->outer.poll);
    chores_do(tunnel->tunnels->chores, &tunnel->closing);
}

/* A name's failures say which of its addresses they are about. */
static void note_failure(struct tunnel *tunnel, const char *reason)
{
    if (!tunnel->tried)
        return;
    struct endpoint tried = address_endpoint(&tunnel->candidates[tunnel->tried - 1]);
    text_add(&tunnel->failures, "%s%s", tunnel->failures.length ? "; " : "", reason);
    if (strcmp(tried.host, tunnel->target.host) != 0)
        text_add(&tunnel->failures, " (tried %s)", tried.host);
}

static bool outer_failed(struct tunnel *tunnel)
{
    note_failure(tunnel, tunnel->outer.stream->failure);
    return false;
}

/* A gRPC server begins with a short frame, so with a zero. */
static bool is_welcome(struct tunnel *tunnel, uint8_t first)
{
    tunnel->heard = true;
    if (!tunnel->channel || first == 0)
        return true;
    tunnel->outer.stream->refused = true;
    stream_fail(tunnel->outer.stream,
                stream_opens_like_tls(first)
                    ? "it requires TLS; give this daemon tls_ca, tls_cert and tls_key"
                    : "what listens there is not a colld control port");
    return false;
}

/* The core pings a peer that it has dialled, and a live one answers. */
static void note_life(struct tunnel *tunnel)
{
    uint64_t patience_ms = max_u64(RPC_PING_MS, tunnel->tunnels->listener.patience_ms);
    tunnel->deadline = clock_now() + (RPC_PING_MS + patience_ms) * MILLISECOND;
}

/* Both return false once the tunnel is of no more use. */
static bool relay_inbound(struct tunnel *tunnel)
{
    struct buffer *buffer = &tunnel->inbound;
    do {
        if (!buffer_size(buffer)) {
            struct iovec room = {buffer_reserve(buffer, RELAY_BYTES), RELAY_BYTES};
            ssize_t got = stream_read(tunnel->outer.stream, &room, 1);
            if (got < 0 || (got && !tunnel->heard && !is_welcome(tunnel, *buffer_data(buffer))))
                return outer_failed(tunnel);
            if (!got)
                return true;
            buffer->end += (size_t)got;
            note_life(tunnel);
        }
        ssize_t sent = send(tunnel->inner, buffer_data(buffer), buffer_size(buffer), MSG_NOSIGNAL);
        if (sent < 0)
            return errno == EAGAIN || errno == EINTR;
        buffer_consume(buffer, (size_t)sent);
    } while (tunnel->outer.stream->holds_input);
    return true;
}

static bool relay_outbound(struct tunnel *tunnel)
{
    struct buffer *buffer = &tunnel->outbound;
    if (!buffer_size(buffer)) {
        ssize_t got = recv(tunnel->inner, buffer_reserve(buffer, RELAY_BYTES), RELAY_BYTES, 0);
        if (got <= 0)
            return got < 0 && (errno == EAGAIN || errno == EINTR);
        buffer->end += (size_t)got;
    }
    ssize_t sent = stream_write(tunnel->outer.stream,
                                &(struct iovec){buffer_data(buffer), buffer_size(buffer)}, 1);
    if (sent < 0) /* the peer's last words may say why */
        return relay_inbound(tunnel) && outer_failed(tunnel);
    buffer_consume(buffer, (size_t)sent);
    return true;
}

static void relay(struct tunnel *tunnel, int status, bool core_hung_up);

static void on_inner_event(uv_poll_t *poll, int status, int events)
{
    relay(poll->data, status, events & UV_DISCONNECT);
}

static void on_outer_event(uv_poll_t *poll, int status, int events)
{
    (void)events;
    relay(container_of(poll->data, struct tunnel, outer), status, false);
}

/* The core gives up on a peer that has stopped reading by hanging up. */
static void relay(struct tunnel *tunnel, int status, bool core_hung_up)
{
    if (!relay_inbound(tunnel) || !relay_outbound(tunnel) || status < 0 ||
        (core_hung_up && buffer_size(&tunnel->outbound))) {
        close_soon(tunnel);
        return;
    }
    bool inbound = buffer_size(&tunnel->inbound);
    bool outbound = buffer_size(&tunnel->outbound);
    uv_poll_start(&tunnel->inner_poll,
                  (outbound ? UV_DISCONNECT : UV_READABLE) | (inbound ? UV_WRITABLE : 0),
                  on_inner_event);
    uv_poll_start(tunnel->outer.poll, (inbound ? 0 : UV_READABLE) | (outbound ? UV_WRITABLE : 0),
                  on_outer_event);
}

static void on_abandoned(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    close_soon(poll->data);
}

static struct tunnel *tunnel_new(struct tunnels *tunnels, int inner)
{
    struct tunnel *tunnel = xcalloc(1, sizeof(*tunnel));
    tunnel->tunnels = tunnels;
    tunnel->inner = inner;
    tunnel->references = 2;
    list_push(&tunnels->all, &tunnel->node);
    uv_timer_init(tunnels->loop, &tunnel->timer);
    uv_poll_init(tunnels->loop, &tunnel->inner_poll, inner);
    tunnel->timer.data = tunnel->inner_poll.data = tunnel;
    list_init(&tunnel->lookup.node);
    list_init(&tunnel->closing.node);
    tunnel->closing.run = on_closing;
    uv_poll_start(&tunnel->inner_poll, UV_DISCONNECT, on_abandoned);
    return tunnel;
}

static void on_silence(uv_timer_t *timer)
{
    struct tunnel *tunnel = timer->data;
    if (timer_is_early(timer, on_silence, tunnel->deadline))
        return;
    note_failure(tunnel, "it does not answer pings, so it is frozen or cut off");
    close_soon(tunnel);
}

static void try_next(struct tunnel *tunnel);

static void on_established(struct connection *outer, bool succeeded)
{
    struct tunnel *tunnel = container_of(outer, struct tunnel, outer);
    if (succeeded) {
        note_life(tunnel);
        timer_start_until(&tunnel->timer, on_silence, tunnel->deadline);
        tunnel->failures = (struct text){0};
        relay(tunnel, 0, false);
        return;
    }
    outer_failed(tunnel);
    if (outer->stream->refused)
        tunnel_close(tunnel);
    else
        try_next(tunnel);
}

static void on_no_answer(uv_timer_t *timer)
{
    struct tunnel *tunnel = timer->data;
    if (timer_is_early(timer, on_no_answer, tunnel->deadline))
        return;
    note_failure(tunnel, "it did not answer within peer_timeout");
    try_next(tunnel);
}

static void try_next(struct tunnel *tunnel)
{
    const struct listener *listener = &tunnel->tunnels->listener;
    connection_close(&tunnel->outer);
    while (tunnel->tried < tunnel->candidate_count) {
        if (connection_dial(&tunnel->outer, tunnel->tunnels->loop,
                            &tunnel->candidates[tunnel->tried++], listener->tls, on_established)) {
            tunnel->deadline = clock_now() + listener->patience_ms * MILLISECOND;
            timer_start_until(&tunnel->timer, on_no_answer, tunnel->deadline);
            return;
        }
        note_failure(tunnel, strerror(errno));
    }
    if (tunnel->deadline) /* else it failed at once, and holds descriptors that others lack */
        close_soon(tunnel);
    else
        tunnel_close(tunnel);
}

/* A host's own name often resolves to 127.0.1.1 there, while its daemon listens elsewhere. */
static void add_self(struct tunnel *tunnel)
{
    const struct address *own = &tunnel->tunnels->own;
    if (tunnel->candidate_count && address_is_loopback(tunnel->candidates) &&
        !address_is_wildcard(own) && address_port(own) == tunnel->target.port)
        tunnel->candidates[tunnel->candidate_count++] = *own;
}

static void on_resolved(struct resolver_request *request, const struct resolution *found)
{
    struct tunnel *tunnel = container_of(request, struct tunnel, lookup);
    if (!found->count)
        text_set(&tunnel->failures, "cannot resolve \"%s\": %s", tunnel->target.host,
                 found->failure);
    for (size_t i = 0; i < found->count; i++) {
        tunnel->candidates[tunnel->candidate_count++] = found->addresses[i];
        address_set_port(&tunnel->candidates[i], tunnel->target.port);
    }
    add_self(tunnel);
    try_next(tunnel);
}

static void dial(struct rpc_dialer *dialer, struct rpc_channel *channel, const char *address,
                 uint32_t uid, int fd)
{
    struct tunnel *tunnel = tunnel_new(container_of(dialer, struct tunnels, dialer), fd);
    struct text not_numeric;
    tunnel->channel = channel;
    if (descriptor_is_too_many(fd, tunnel->tunnels->dialled++)) {
        text_set(&tunnel->failures, "this daemon is short of file descriptors (ulimit -n)");
        tunnel_close(tunnel);
    } else if (!endpoint_parse(&tunnel->target, address)) {
        text_set(&tunnel->failures, "that is not an address");
        tunnel_close(tunnel);
    } else if (address_resolve(tunnel->candidates, &tunnel->target, true, &not_numeric)) {
        tunnel->candidate_count = 1;
        try_next(tunnel);
    } else {
        tunnel->lookup.uid = uid;
        tunnel->lookup.done = on_resolved;
        resolver_ask(&tunnel->tunnels->resolver, tunnel->target.host, &tunnel->lookup);
    }
}

static const char *check_preface(struct listener *listener, const void *greeting,
                                 const void *answer)
{
    (void)greeting;
    if (container_of(listener, struct tunnels, listener)->accepted >=
        descriptor_share(ACCEPTED_SHARE))
        return "peers' control connections have half of the descriptors; raise `ulimit -n`";
    return memcmp(answer, PREFACE, PREFACE_BYTES) == 0 ? NULL : "it does not speak gRPC";
}

static void admit(struct listener *listener, struct stream *stream, const void *preface)
{
    struct tunnels *tunnels = container_of(listener, struct tunnels, listener);
    int inner = rpc_serve_relayed(tunnels->rpc, stream->fd, tunnels->service);
    if (inner < 0) {
        stream_free(stream);
        return;
    }
    struct tunnel *tunnel = tunnel_new(tunnels, inner);
    tunnels->accepted++;
    connection_attach(&tunnel->outer, tunnels->loop, stream);
    buffer_append(&tunnel->inbound, preface, PREFACE_BYTES);
    relay(tunnel, 0, false);
}

bool tunnels_open(struct tunnels *tunnels, struct chores *chores, struct rpc *rpc,
                  struct rpc_service service, struct tls *tls, uint64_t patience_ms, int fd,
                  struct address *address, struct text *why)
{
    static const struct listener_protocol protocol = {
        .port = "control", .answer_bytes = PREFACE_BYTES, .check = check_preface, .admit = admit};
    uv_loop_t *loop = chores->pause.loop;
    *tunnels = (struct tunnels){.loop = loop,
                                .chores = chores,
                                .rpc = rpc,
                                .service = service,
                                .listener = {&protocol, tls, patience_ms},
                                .dialer = {dial}};
    list_init(&tunnels->all);
    resolver_open(&tunnels->resolver, loop, address->any.sa_family);
    rpc_set_dialer(rpc, &tunnels->dialer);
    bool opened = listener_open(&tunnels->listener, loop, fd, address, why);
    tunnels->own = *address;
    return opened;
}

void tunnels_close(struct tunnels *tunnels)
{
    if (!tunnels->rpc)
        return;
    listener_close(&tunnels->listener);
    while (!list_empty(&tunnels->all))
        tunnel_close(list_first(&tunnels->all, struct tunnel, node));
    resolver_close(&tunnels->resolver);
}
