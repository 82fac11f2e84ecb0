/* Reading never pauses for room, because the call that would free some may be the next to come. So
 * a stream that goes over its limits is ended. */
#include "daemon/api/grpc_rank.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/api/grpc_attachment.h"
#include "daemon/base/util.h"
#include "daemon/forming/join.h"

#define PIECE_BYTES (1U << 20)
#define PENDING_BYTES_MAX (UINT64_C(512) << 20)
#define PENDING_CALLS_MAX 1024
#define DEFAULT_TIMEOUT_MS 600000
#define DEFAULT_WEIGHT 10

typedef Colld__V1__RankRequest Request;
typedef Colld__V1__RankReply Reply;

struct participant {
    struct service *service;
    struct rpc_incoming *stream;
    struct join *join; /* NULL before the first request */
    bool leaving;      /* the client will send nothing more */

    struct inline_call *filling; /* awaits more input */
    struct list results;         /* finished calls; the first may be partly sent */
    bool owes;                   /* a result has yet to reach the socket */
    uint32_t pending_calls;
    uint64_t pending_bytes;
};

static struct inline_seat *seat_of(const struct join *join)
{
    return container_of(join->seat, struct inline_seat, seat);
}

static void set_owing(struct participant *self, bool owes)
{
    self->service->streams_owing += owes - self->owes;
    self->owes = owes;
}

static void participant_free(struct participant *self, enum departure how)
{
    set_owing(self, false);
    if (self->join)
        join_close(self->join, how);
    inline_call_free(self->filling);
    while (!list_empty(&self->results))
        inline_call_free(list_take(&self->results, struct inline_call, node));
    free(self);
}

/* Ends the stream and frees the participant. Returns false. */
__attribute__((format(printf, 3, 4))) static bool
refuse(struct participant *self, enum rpc_code code, const char *format, ...)
{
    struct text reason = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&reason, format, args);
    va_end(args);
    text_clean(reason.chars);
    if (self->join && self->join->formed)
        inline_seat_abort(seat_of(self->join), reason.chars);
    rpc_finish(self->stream, code, reason.chars);
    participant_free(self, DEPARTURE_LEFT);
    return false;
}

/* ---- Results ---- */

static void send_piece(struct participant *self, struct inline_call *call)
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
    inline_call_free(call);
}

/* May free the participant. */
static void advance(void *user)
{
    struct participant *self = user;
    if (!rpc_can_write(self->stream))
        return;
    set_owing(self, !list_empty(&self->results));
    if (self->owes) {
        send_piece(self, list_first(&self->results, struct inline_call, node));
    } else if (self->leaving && !self->pending_calls) {
        rpc_finish(self->stream, RPC_OK, "");
        participant_free(self, DEPARTURE_LEFT);
    }
}

static void on_call_finished(void *owner, struct inline_call *call)
{
    struct participant *self = owner;
    call->moved = 0;
    list_push(&self->results, &call->node);
    set_owing(self, true);
    advance(self);
}

/* ---- Calls. These return false if the participant is gone. ---- */

static bool take_input(struct participant *self, ProtobufCBinaryData piece)
{
    struct inline_call *call = self->filling;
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
        inline_seat_submit(seat_of(self->join), call);
    }
    return true;
}

static bool take_call(struct participant *self, const Colld__V1__Collective *message)
{
    const struct join *join = self->join;
    struct text why;
    struct inline_call *call = inline_call_decode(message, join->roster, join->request.rank, &why);
    if (!call)
        return refuse(self, RPC_INVALID_ARGUMENT, "call %" PRIu64 ": %s", message->id, why.chars);
    self->filling = call;
    if (self->pending_calls == PENDING_CALLS_MAX ||
        call->call.bytes > PENDING_BYTES_MAX - self->pending_bytes)
        return refuse(self, RPC_RESOURCE_EXHAUSTED,
                      "call %" PRIu64 ": a stream may have %d calls pending, with %" PRIu64
                      " MiB of input and output; read results first, or use libcolld",
                      call->id, PENDING_CALLS_MAX, PENDING_BYTES_MAX >> 20);
    if (!quota_take(self->service, join->request.uid, QUOTA_HOST_MEMORY,
                    inline_call_bytes(call, join->roster), &call->charge, &why))
        return refuse(self, RPC_RESOURCE_EXHAUSTED, "call %" PRIu64 ": %s", call->id, why.chars);
    if (!inline_call_allocate(call))
        return refuse(self, RPC_RESOURCE_EXHAUSTED, "call %" PRIu64 ": the daemon is out of memory",
                      call->id);
    if (!call->call.timeout_ms)
        call->call.timeout_ms = join->request.timeout_ms;
    self->pending_calls++;
    self->pending_bytes += call->call.bytes;
    return take_input(self, message->input);
}

static bool take_request(struct participant *self, const Request *request)
{
    const struct inline_call *unfilled = self->filling;
    if (request && request->body_case == COLLD__V1__RANK_REQUEST__BODY_MORE_INPUT)
        return take_input(self, request->more_input);
    if (request && request->body_case == COLLD__V1__RANK_REQUEST__BODY_ABORT) {
        inline_seat_abort(seat_of(self->join), request->abort);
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
    switch (status) {
    case COLLD_ERR_INVALID:
        return RPC_INVALID_ARGUMENT;
    case COLLD_ERR_MISMATCH:
    case COLLD_ERR_UNSUPPORTED:
        return RPC_FAILED_PRECONDITION;
    case COLLD_ERR_TIMEOUT:
        return RPC_DEADLINE_EXCEEDED;
    case COLLD_ERR_LOST:
    case COLLD_ERR_UNAVAILABLE:
        return RPC_UNAVAILABLE;
    case COLLD_ERR_ABORTED:
        return RPC_ABORTED;
    case COLLD_ERR_DENIED:
        return RPC_PERMISSION_DENIED;
    case COLLD_ERR_LIMIT:
        return RPC_RESOURCE_EXHAUSTED;
    default:
        return RPC_INTERNAL;
    }
}

static struct seat *make_seat(struct join *join, const struct roster *roster)
{
    struct inline_seat *seat = inline_seat_new(join->service, roster);
    if (!seat)
        return NULL;
    seat->finished = on_call_finished;
    seat->owner = join->user;
    return &seat->seat;
}

static void lose_seat(struct join *join)
{
    seat_of(join)->owner = NULL;
}

static void on_join_finished(struct join *join, colld_status status, const char *error)
{
    struct participant *self = join->user;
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

static void take_join(struct participant *self, const Request *first)
{
    static const struct join_owner owner = {make_seat, lose_seat, on_join_finished};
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
    self->join = join_start(self->service, &request, &owner, self, &status, &why);
    if (!self->join)
        refuse(self, code_for(status), "%s", why.chars);
}

/* ---- The stream ---- */

static void on_received(void *user, const void *request)
{
    struct participant *self = user;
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
    participant_free(user, stopping ? DEPARTURE_STOPPED : DEPARTURE_DIED);
}

void participant_open(void *context, struct rpc_incoming *call)
{
    static const struct rpc_stream_hooks hooks = {on_received, advance, on_broken};
    struct participant *self = xmalloc(sizeof(*self));
    *self = (struct participant){.service = context, .stream = call};
    list_init(&self->results);
    rpc_stream(call, &hooks, self);
    rpc_read(call);
}
