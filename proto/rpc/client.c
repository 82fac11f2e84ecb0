#include <errno.h>
#include <grpc/support/alloc.h>
#include <limits.h>
#include <search.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/rpc/runtime.h"
#include "proto/support/text.h"
#include "proto/support/timer.h"

/* It lasts only while it has calls, so a retry always gets a fresh attempt with no back-off. */
struct rpc_channel {
    struct rpc *rpc;
    grpc_channel *core;
    unsigned calls;
    bool failed;
    bool relayed; /* a dialer refers to it */
    enum rpc_code code;
    struct text reason;
    char address[];
};

struct rpc_outgoing {
    LIST_ENTRY(rpc_outgoing) node;
    struct rpc_channel *channel; /* NULL for a call to this process */
    grpc_call *core;
    struct rpc_request request;
    grpc_byte_buffer *sent, *received;
    grpc_metadata_array leading, trailing;
    grpc_status_code code;
    grpc_slice details;
    struct rpc_tag tag;
    uv_timer_t timer;
    uint64_t deadline;
    bool expired;
};

void rpc_set_dialer(struct rpc *rpc, struct rpc_dialer *dialer)
{
    rpc->dialer = dialer;
}

void rpc_channel_ended(struct rpc_channel *channel, enum rpc_code code, const char *reason)
{
    channel->relayed = false;
    channel->failed = true;
    channel->code = code;
    text_set(&channel->reason, "%s", reason);
    if (!channel->calls)
        free(channel);
}

/* Returns the core's end of the connection, or -1 if that has failed already. The core would close
 * its end only later, and a burst of such failures would use up the descriptors. */
static int start_dialer(struct rpc *rpc, struct rpc_channel *channel, uint32_t uid)
{
    int ends[2];
    if (rpc->closing || !rpc_socket_pair(ends)) {
        rpc_channel_ended(channel, RPC_UNAVAILABLE,
                          rpc->closing ? "this daemon is stopping" : strerror(errno));
        return -1;
    }
    channel->relayed = true;
    rpc->dialer->dial(rpc->dialer, channel, channel->address, uid, ends[1]);
    if (channel->relayed)
        return ends[0];
    close(ends[0]);
    return -1;
}

static void dial(struct rpc *rpc, struct rpc_channel *channel, uint32_t uid)
{
    grpc_arg arguments[] = {
        rpc_integer_argument(GRPC_ARG_ENABLE_HTTP_PROXY, 0),
        rpc_integer_argument(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1),
        rpc_integer_argument(GRPC_ARG_SERVICE_CONFIG_DISABLE_RESOLUTION, 1),
        rpc_integer_argument(GRPC_ARG_MAX_RECEIVE_MESSAGE_LENGTH, RPC_MESSAGE_MAX),
        rpc_integer_argument(GRPC_ARG_KEEPALIVE_TIME_MS, RPC_PING_MS),
        /* The core's clock runs on through a pause, so it judges neither pings nor deadlines. */
        rpc_integer_argument(GRPC_ARG_KEEPALIVE_TIMEOUT_MS, INT_MAX / 4),
        rpc_integer_argument("grpc.http2.ping_timeout_ms", INT_MAX / 4),
        rpc_integer_argument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0),
    };
    grpc_channel_args all = {sizeof(arguments) / sizeof(arguments[0]), arguments};
    grpc_channel_credentials *credentials = grpc_insecure_credentials_create();
    int fd = rpc->dialer ? start_dialer(rpc, channel, uid) : -1;
    if (!rpc->dialer)
        channel->core = grpc_channel_create(channel->address, credentials, &all);
    else if (fd >= 0)
        channel->core = grpc_channel_create_from_fd("colld", fd, credentials, &all);
    else
        channel->core = grpc_lame_client_channel_create("colld", GRPC_STATUS_UNAVAILABLE, "");
    grpc_channel_credentials_release(credentials);
}

static int compare_addresses(const void *a, const void *b)
{
    return strcmp(a, b);
}

/* The newest channel to that address. */
static struct rpc_channel *find_channel(struct rpc *rpc, const char *address)
{
    char **found = tfind(address, &rpc->channels, compare_addresses);
    return found ? (void *)(*found - offsetof(struct rpc_channel, address)) : NULL;
}

static struct rpc_channel *channel_to(struct rpc *rpc, const char *address, uint32_t uid)
{
    struct rpc_channel *channel = find_channel(rpc, address);
    if (channel && !channel->failed) {
        channel->calls++;
        return channel;
    }
    size_t bytes = strlen(address) + 1;
    channel = rpc_allocate(sizeof(*channel) + bytes);
    memcpy(channel->address, address, bytes);
    channel->calls = 1;
    channel->rpc = rpc;
    char **entry = tsearch(channel->address, &rpc->channels, compare_addresses);
    if (entry) /* or the channel just goes unshared */
        *entry = channel->address;
    dial(rpc, channel, uid);
    return channel;
}

static void channel_release(struct rpc_channel *channel)
{
    if (!channel || --channel->calls)
        return;
    if (find_channel(channel->rpc, channel->address) == channel)
        tdelete(channel->address, &channel->rpc->channels, compare_addresses);
    grpc_channel_destroy(channel->core);
    if (!channel->relayed)
        free(channel);
}

static void on_deadline(uv_timer_t *timer)
{
    struct rpc_outgoing *call = timer->data;
    if (timer_is_early(timer, on_deadline, call->deadline))
        return;
    call->expired = true;
    rpc_cancel(call);
}

static void on_timer_closed(uv_handle_t *timer)
{
    free(timer->data);
}

static void on_finished(void *owner, bool ok)
{
    (void)ok;
    struct rpc_outgoing *call = owner;
    char *error = grpc_slice_to_c_string(call->details);
    ProtobufCMessage *reply = rpc_unpack(call->received, call->request.reply);
    struct rpc_result result = {(enum rpc_code)call->code, error, call->code ? NULL : reply};
    if (!result.code && !reply)
        result = (struct rpc_result){RPC_INTERNAL, "the reply is malformed", NULL};
    if (call->expired && result.code == RPC_CANCELLED)
        result = (struct rpc_result){RPC_DEADLINE_EXCEEDED, "Deadline Exceeded", NULL};
    if (call->channel && result.code == RPC_UNAVAILABLE) {
        call->channel->failed = true;
        if (call->channel->reason.length)
            result = (struct rpc_result){call->channel->code, call->channel->reason.chars, NULL};
    }
    LIST_REMOVE(call, node);
    call->request.done(call->request.user, &result);

    if (reply)
        protobuf_c_message_free_unpacked(reply, NULL);
    gpr_free(error);
    grpc_slice_unref(call->details);
    grpc_metadata_array_destroy(&call->leading);
    grpc_metadata_array_destroy(&call->trailing);
    grpc_byte_buffer_destroy(call->sent);
    grpc_call_unref(call->core);
    channel_release(call->channel);
    uv_close((uv_handle_t *)&call->timer, on_timer_closed);
}

struct rpc_outgoing *rpc_call(struct rpc *rpc, const struct rpc_request *request)
{
    struct rpc_outgoing *call = rpc_allocate(sizeof(*call));
    call->request = *request;
    call->tag.is_answer = true;
    call->channel = *request->address ? channel_to(rpc, request->address, request->uid) : NULL;
    uv_timer_init(rpc->loop, &call->timer);
    call->timer.data = call;
    if (request->timeout_ms >= 0) {
        call->deadline = clock_now() + (uint64_t)request->timeout_ms * 1000000;
        timer_start_until(&call->timer, on_deadline, call->deadline);
    }
    call->core = grpc_channel_create_call(call->channel ? call->channel->core : rpc->self, NULL,
                                          GRPC_PROPAGATE_DEFAULTS, rpc->queue,
                                          grpc_slice_from_static_string(request->path), NULL,
                                          gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
    call->sent = rpc_pack(request->message);
    grpc_op ops[] = {
        {.op = GRPC_OP_SEND_INITIAL_METADATA},
        {.op = GRPC_OP_SEND_MESSAGE, .data.send_message.send_message = call->sent},
        {.op = GRPC_OP_SEND_CLOSE_FROM_CLIENT},
        {.op = GRPC_OP_RECV_INITIAL_METADATA,
         .data.recv_initial_metadata.recv_initial_metadata = &call->leading},
        {.op = GRPC_OP_RECV_MESSAGE, .data.recv_message.recv_message = &call->received},
        {.op = GRPC_OP_RECV_STATUS_ON_CLIENT,
         .data.recv_status_on_client = {.trailing_metadata = &call->trailing,
                                        .status = &call->code,
                                        .status_details = &call->details}},
    };
    LIST_INSERT_HEAD(&rpc->calls, call, node);
    rpc_start_batch(call->core, ops, sizeof(ops) / sizeof(ops[0]),
                    rpc_arm(rpc, &call->tag, on_finished, call));
    if (rpc->closing)
        rpc_cancel(call);
    return call;
}

void rpc_cancel(struct rpc_outgoing *call)
{
    grpc_call_cancel(call->core, NULL);
}

void rpc_cancel_calls(struct rpc *rpc)
{
    for (struct rpc_outgoing *call = LIST_FIRST(&rpc->calls); call; call = LIST_NEXT(call, node))
        rpc_cancel(call);
}
