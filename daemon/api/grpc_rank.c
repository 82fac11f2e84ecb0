/* A rank that is a gRPC stream (proto/collective.proto).
 *
 * Reading never pauses for room, because the call that would free some may be the next to come. So
 * a stream that goes over its limits is ended. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/api/api.h"
#include "daemon/api/grpc_attachment.h"
#include "daemon/forming/join.h"

#define PIECE_BYTES (1U << 20)
#define PENDING_BYTES_MAX (UINT64_C(512) << 20)
#define PENDING_CALLS_MAX 1024
#define DEFAULT_TIMEOUT_MS 600000
#define DEFAULT_WEIGHT 10

typedef Colld__V1__RankRequest Request;
typedef Colld__V1__RankReply Reply;

struct grpc_rank {
    struct api *api;
    struct list node;
    struct rpc_incoming *stream;
    struct join *join; /* NULL before the first request */
    bool leaving;      /* the client will send nothing more */

    struct grpc_call *filling; /* awaits more input */
    struct list results;       /* finished calls; the first may be partly sent */
    bool owes;                 /* a result has yet to reach the socket */
    uint32_t pending_calls;
    uint64_t pending_bytes;
};

static struct grpc_attachment *attachment_of(const struct join *join)
{
    return container_of(join->attachment, struct grpc_attachment, attachment);
}

static void set_owing(struct grpc_rank *self, bool owes)
{
    self->api->streams_owing += owes - self->owes;
    self->owes = owes;
}

static void grpc_rank_free(struct grpc_rank *self, enum departure how)
{
    list_remove(&self->node);
    set_owing(self, false);
    if (self->join)
        join_close(self->join, how);
    grpc_call_free(self->filling);
    while (!list_empty(&self->results))
        grpc_call_free(list_take(&self->results, struct grpc_call, node));
    free(self);
}

/* Ends the stream and frees the grpc_rank. Returns false. */
__attribute__((format(printf, 3, 4))) static bool refuse(struct grpc_rank *self, enum rpc_code code,
                                                         const char *format, ...)
{
    struct text reason = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&reason, format, args);
    va_end(args);
    if (self->join && self->join->formed)
        grpc_attachment_abort(attachment_of(self->join), reason.chars);
    rpc_finish(self->stream, code, reason.chars);
    grpc_rank_free(self, DEPARTURE_LEFT);
    return false;
}

void grpc_ranks_drop(struct api *api, const char *reason)
{
    list_each (node, &api->grpc_ranks)
        refuse(container_of(node, struct grpc_rank, node), RPC_UNAVAILABLE, "%s", reason);
}

/* ---- Results ---- */

static void send_piece(struct grpc_rank *self, struct grpc_call *call)
{
    uint64_t total = call->error ? 0 : call->out_bytes;
    ProtobufCBinaryData piece = {min_u64(total - call->moved, PIECE_BYTES),
                                 total ? (uint8_t *)call->call.out + call->moved : NULL};
    Colld__V1__CollectiveResult result = COLLD__V1__COLLECTIVE_RESULT__INIT;
    Reply reply = COLLD__V1__RANK_REPLY__INIT;
    if (call->moved) {
        reply.body_case = COLLD__V1__RANK_REPLY__BODY_MORE_OUTPUT;
        reply.more_output = piece;
    } else {
        result.id = call->id;
        result.status = call->call.outcome.status;
        result.error = call->error ? call->error : "";
        result.source = call->call.shape.kind == CALL_RECV ? call->call.outcome.source : 0;
        result.output_bytes = total;
        result.output = piece;
        reply.body_case = COLLD__V1__RANK_REPLY__BODY_RESULT;
        reply.result = &result;
    }
    rpc_write(self->stream, &reply);
    call->moved += piece.len;
    if (call->moved < total)
        return;
    self->pending_calls--;
    self->pending_bytes -= call->call.bytes;
    list_remove(&call->node);
    grpc_call_free(call);
}

/* May free the grpc_rank. */
static void advance(void *user)
{
    struct grpc_rank *self = user;
    if (!rpc_can_write(self->stream))
        return;
    set_owing(self, !list_empty(&self->results));
    if (self->owes) {
        send_piece(self, list_first(&self->results, struct grpc_call, node));
    } else if (self->leaving && !self->pending_calls) {
        rpc_finish(self->stream, RPC_OK, "");
        grpc_rank_free(self, DEPARTURE_LEFT);
    }
}

static void on_call_finished(void *owner, struct grpc_call *call)
{
    struct grpc_rank *self = owner;
    call->moved = 0;
    list_push(&self->results, &call->node);
    set_owing(self, true);
    advance(self);
}

/* ---- Calls. These return false if the grpc_rank is gone. ---- */

static bool take_input(struct grpc_rank *self, ProtobufCBinaryData piece)
{
    struct grpc_call *call = self->filling;
    if (!call)
        return refuse(self, RPC_INVALID_ARGUMENT, "more_input came, but no call lacks input");
    if (piece.len > PIECE_BYTES)
        return refuse(self, RPC_RESOURCE_EXHAUSTED,
                      "call %" PRIu64 ": a piece has at most %u bytes; send the rest as more_input",
                      call->id, PIECE_BYTES);
    if (piece.len > call->in_bytes - call->moved)
        return refuse(self, RPC_INVALID_ARGUMENT,
                      "call %" PRIu64 ": the input is longer than the %" PRIu64
                      " bytes that this rank gives",
                      call->id, call->in_bytes);
    if (piece.len)
        memcpy(call->call.in + call->moved, piece.data, piece.len);
    call->moved += piece.len;
    if (call->moved == call->in_bytes) {
        self->filling = NULL;
        grpc_attachment_submit(attachment_of(self->join), call);
    }
    return true;
}

static bool take_call(struct grpc_rank *self, const Colld__V1__Collective *message)
{
    const struct join *join = self->join;
    struct text why;
    struct grpc_call *call = grpc_call_decode(message, join->roster, join->request.rank, &why);
    if (!call)
        return refuse(self, RPC_INVALID_ARGUMENT, "call %" PRIu64 ": %s", message->id, why.chars);
    self->filling = call;
    if (self->pending_calls == PENDING_CALLS_MAX ||
        call->call.bytes > PENDING_BYTES_MAX - self->pending_bytes)
        return refuse(self, RPC_RESOURCE_EXHAUSTED,
                      "call %" PRIu64 ": a stream may have %d calls pending, with %" PRIu64
                      " MiB of input and output; read results first, or use libcolld",
                      call->id, PENDING_CALLS_MAX, PENDING_BYTES_MAX >> 20);
    struct quotas *quotas = &self->api->context->quotas;
    uint64_t bytes = grpc_call_bytes(call, join->roster);
    if (!quota_take(quotas, join->request.uid, QUOTA_HOST_MEMORY, bytes, &call->charge, &why) ||
        !quota_take(quotas, join->request.uid, QUOTA_CALL_MEMORY, bytes, &call->heap, &why))
        return refuse(self, RPC_RESOURCE_EXHAUSTED, "call %" PRIu64 ": %s", call->id, why.chars);
    if (!grpc_call_allocate(call))
        return refuse(self, RPC_RESOURCE_EXHAUSTED, "call %" PRIu64 ": the daemon is out of memory",
                      call->id);
    if (!call->call.timeout_ms)
        call->call.timeout_ms = join->request.timeout_ms;
    self->pending_calls++;
    self->pending_bytes += call->call.bytes;
    return take_input(self, message->input);
}

static bool take_request(struct grpc_rank *self, const Request *request)
{
    const struct grpc_call *unfilled = self->filling;
    if (request && request->body_case == COLLD__V1__RANK_REQUEST__BODY_MORE_INPUT)
        return take_input(self, request->more_input);
    if (request && request->body_case == COLLD__V1__RANK_REQUEST__BODY_ABORT) {
        grpc_attachment_abort(attachment_of(self->join), request->abort);
        return true;
    }
    if (unfilled)
        return refuse(self, RPC_INVALID_ARGUMENT,
                      "call %" PRIu64 ": the input stopped after %" PRIu64 " of %" PRIu64 " bytes",
                      unfilled->id, unfilled->moved, unfilled->in_bytes);
    if (!request) {
        self->leaving = true;
        return true;
    }
    if (request->body_case == COLLD__V1__RANK_REQUEST__BODY_CALL)
        return take_call(self, request->call);
    if (request->body_case == COLLD__V1__RANK_REQUEST__BODY_JOIN)
        return refuse(self, RPC_INVALID_ARGUMENT, "a stream joins only once");
    return refuse(self, RPC_UNIMPLEMENTED, "the request is empty, or newer than this daemon");
}

/* ---- Joining ---- */

static enum rpc_code code_for(colld_status status)
{
    static const enum rpc_code codes[] = {[COLLD_ERR_INVALID] = RPC_INVALID_ARGUMENT,
                                          [COLLD_ERR_MISMATCH] = RPC_FAILED_PRECONDITION,
                                          [COLLD_ERR_TIMEOUT] = RPC_DEADLINE_EXCEEDED,
                                          [COLLD_ERR_LOST] = RPC_UNAVAILABLE,
                                          [COLLD_ERR_ABORTED] = RPC_ABORTED,
                                          [COLLD_ERR_UNAVAILABLE] = RPC_UNAVAILABLE,
                                          [COLLD_ERR_DENIED] = RPC_PERMISSION_DENIED,
                                          [COLLD_ERR_LIMIT] = RPC_RESOURCE_EXHAUSTED,
                                          [COLLD_ERR_UNSUPPORTED] = RPC_FAILED_PRECONDITION};
    return (size_t)status < COUNT_OF(codes) && codes[status] ? codes[status] : RPC_INTERNAL;
}

static struct attachment *make_attachment(struct join *join, const struct roster *roster,
                                          struct text *why)
{
    struct grpc_attachment *attachment =
        grpc_attachment_new(context_of(join->forming), roster, why);
    if (!attachment)
        return NULL;
    attachment->finished = on_call_finished;
    attachment->owner = join->user;
    return &attachment->attachment;
}

static void lose_attachment(struct join *join)
{
    attachment_of(join)->owner = NULL;
}

static void on_join_finished(struct join *join, colld_status status, const char *error)
{
    struct grpc_rank *self = join->user;
    if (status) {
        refuse(self, code_for(status), "%s", error);
        return;
    }
    Colld__V1__JoinedGroup joined = COLLD__V1__JOINED_GROUP__INIT;
    joined.max_piece_bytes = PIECE_BYTES;
    joined.max_pending_bytes = PENDING_BYTES_MAX;
    joined.max_pending_calls = PENDING_CALLS_MAX;
    Reply reply = COLLD__V1__RANK_REPLY__INIT;
    reply.body_case = COLLD__V1__RANK_REPLY__BODY_JOINED;
    reply.joined = &joined;
    rpc_write(self->stream, &reply);
    rpc_read(self->stream);
}

static void take_join(struct grpc_rank *self, const Request *first)
{
    static const struct join_owner owner = {make_attachment, lose_attachment, on_join_finished};
    if (!first || first->body_case != COLLD__V1__RANK_REQUEST__BODY_JOIN) {
        refuse(self, RPC_INVALID_ARGUMENT, "the first request must be a join");
        return;
    }
    const Colld__V1__JoinGroup *message = first->join;
    struct join_request request = {.name = message->name,
                                   .coordinator = message->coordinator,
                                   .uid = rpc_caller_uid(self->stream),
                                   .pid = (uint32_t)rpc_caller_pid(self->stream),
                                   .rank = message->rank,
                                   .size = message->size,
                                   .flags = message->reproducible ? COLLD_REPRODUCIBLE : 0,
                                   .weight = message->weight ? message->weight : DEFAULT_WEIGHT,
                                   .timeout_ms = message->timeout_ms ? message->timeout_ms
                                                                     : DEFAULT_TIMEOUT_MS};
    colld_status status;
    struct text why;
    self->join = join_start(&self->api->context->forming, &request, &owner, self, &status, &why);
    if (!self->join)
        refuse(self, code_for(status), "%s", why.chars);
}

/* ---- The stream ---- */

static void on_received(void *user, const void *request)
{
    struct grpc_rank *self = user;
    if (!self->join) {
        take_join(self, request);
    } else if (take_request(self, request)) {
        if (request)
            rpc_read(self->stream);
        advance(self);
    }
}

static void on_broken(void *user, bool stopping)
{
    grpc_rank_free(user, stopping ? DEPARTURE_STOPPED : DEPARTURE_DIED);
}

void grpc_rank_open(void *owner, struct rpc_incoming *call)
{
    static const struct rpc_stream_hooks hooks = {on_received, advance, on_broken};
    struct grpc_rank *self = xmalloc(sizeof(*self));
    *self = (struct grpc_rank){.api = owner, .stream = call};
    list_push(&self->api->grpc_ranks, &self->node);
    list_init(&self->results);
    rpc_stream(call, &hooks, self);
    rpc_read(call);
}
