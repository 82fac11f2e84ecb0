/* A stream on UCX's active messages. Frames are copied, and sent eagerly. A held chunk goes by
 * rendezvous, from the sender's memory straight into the receiver's, over as many lanes as UCX
 * likes. Lanes may overtake each other, so messages are numbered. */
#include "daemon/net/ucx_worker.h"

#ifdef COLLD_UCX

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"

#define EAGER_BYTES_MAX (256U << 10)
/* Enough to hide a rendezvous, and few enough that the link's fair queue still decides. */
#define SENDS_MAX 8
/* What a peer can make a stream hold. */
#define QUEUED_MAX (256U << 20)

struct ucx_stream {
    struct stream stream; /* its fd is the connection's */
    struct stream *connection;
    struct ucx_worker *worker;
    const struct ucx *ucx;
    struct map_node by_token;
    struct ucx_offer ours, theirs;
    size_t offer_bytes;            /* of theirs, so far */
    struct ucx_endpoint *endpoint; /* NULL until the two have met */

    struct list sends;
    uint32_t send_count;
    uint64_t sent;   /* messages */
    bool wants_room; /* a write has fallen short */

    struct list inbox; /* by number */
    uint64_t taken;    /* messages */
    size_t queued;
};

/* On its way out, or come in. */
struct message {
    struct list node;
    struct ucx_header header;
    void *request; /* UCX's, while that sends or fetches it */
    bool by_rendezvous;
    void *rendezvous; /* UCX's descriptor of data that has yet to be fetched */
    char *copy;       /* NULL if the data lies in the caller's memory */
    size_t bytes, read;
};

static struct ucx_stream *ucx_of(struct stream *stream)
{
    return container_of(stream, struct ucx_stream, stream);
}

static bool has_failed(const struct ucx_stream *self)
{
    return *self->stream.failure;
}

static void announce(struct ucx_stream *self)
{
    self->stream.holds_input = true;
    if (self->stream.on_news)
        self->stream.on_news(self->stream.owner);
}

static bool check(struct ucx_stream *self, ucs_status_t status, const char *action)
{
    if (status && !has_failed(self)) {
        stream_fail(&self->stream, "UCX cannot %s: %s", action,
                    self->ucx->ucs_status_string(status));
        announce(self);
    }
    return !status;
}

/* Whether UCX has done with it. The stream may have failed. */
static bool has_ended(struct ucx_stream *self, struct message *message, const char *action)
{
    if (!message->request)
        return true;
    ucs_status_t status = self->ucx->ucp_request_check_status(message->request);
    if (status == UCS_INPROGRESS)
        return false;
    self->ucx->ucp_request_free(message->request);
    message->request = NULL;
    check(self, status, action);
    return true;
}

static void note_request(struct ucx_stream *self, struct message *message, void *request,
                         const char *action)
{
    if (UCS_PTR_IS_ERR(request))
        check(self, UCS_PTR_STATUS(request), action);
    else
        message->request = request;
    ucx_worker_unpark(self->worker);
}

static void message_free(struct message *message)
{
    list_remove(&message->node);
    free(message->copy);
    free(message);
}

/* ---- Connecting ---- */

void ucx_stream_on_error(struct ucx_stream *self, ucs_status_t status)
{
    check(self, status, "reach it");
}

/* On the address at which the peer reaches this end of the connection. */
static void listen_for_peer(struct ucx_stream *self)
{
    struct address address = {.length = sizeof(address.v6)};
    uint16_t port = 0;
    getsockname(self->connection->fd, &address.any, &address.length);
    check(self, ucx_endpoint_listen(self->worker, address_from(&address.any), &port), "listen");
    self->ours.port = port;
}

static void send_message(struct ucx_stream *self, const char *data, size_t bytes, uint32_t flags);

/* An empty message tells the peer which stream the endpoint is for. */
static void dial_peer(struct ucx_stream *self)
{
    struct address address;
    if (!self->theirs.port || !address_of_peer(&address, self->connection->fd)) {
        stream_fail(&self->stream, "cannot tell where it listens for UCX");
        return;
    }
    address_set_port(&address, (uint16_t)self->theirs.port);
    if (!check(self, ucx_endpoint_dial(self->worker, &address, &self->endpoint), "connect"))
        return;
    self->endpoint->stream = self;
    send_message(self, NULL, 0, UCP_AM_SEND_FLAG_EAGER | UCP_AM_SEND_FLAG_REPLY);
}

static void meet_peer(struct ucx_stream *self, const ucp_am_recv_param_t *parameters)
{
    if (self->endpoint || !(parameters->recv_attr & UCP_AM_RECV_ATTR_FIELD_REPLY_EP))
        return;
    self->endpoint = ucx_endpoint_claim(self->worker, parameters->reply_ep);
    if (self->endpoint)
        self->endpoint->stream = self;
    else
        check(self, UCS_ERR_CONNECTION_RESET, "accept it");
    announce(self);
}

static bool has_offer(const struct ucx_stream *self)
{
    return self->offer_bytes == sizeof(self->theirs);
}

/* The connection brings the peer's offer, and then nothing but its end. */
static void read_connection(struct ucx_stream *self)
{
    struct iovec rest = {(char *)&self->theirs + self->offer_bytes,
                         sizeof(self->theirs) - self->offer_bytes};
    ssize_t got =
        stream_read(self->connection, has_offer(self) ? &(struct iovec){&(char){0}, 1} : &rest, 1);
    if (got < 0) {
        ucx_worker_progress(self->worker); /* its last words may be there */
        self->stream.ended = self->connection->ended;
        stream_fail(&self->stream, "%s", self->connection->failure);
    } else if (got && has_offer(self)) {
        stream_fail(&self->stream, "it sent more than its UCX offer");
    } else if (got) {
        self->offer_bytes += (size_t)got;
        if (has_offer(self) && !self->ours.port)
            dial_peer(self);
        announce(self);
    }
}

/* ---- Receiving ---- */

static struct message *message_at(const struct ucx_stream *self, const struct list *node)
{
    return node == &self->inbox ? NULL : container_of(node, struct message, node);
}

ucs_status_t ucx_stream_on_message(void *user, const void *header, size_t header_bytes, void *data,
                                   size_t bytes, const ucp_am_recv_param_t *parameters)
{
    struct ucx_worker *worker = user;
    struct ucx_header name;
    if (header_bytes != sizeof(name))
        return UCS_OK;
    memcpy(&name, header, sizeof(name));
    struct map_node *found = map_find(&worker->streams, name.token); /* tokens are random */
    struct ucx_stream *self = found ? container_of(found, struct ucx_stream, by_token) : NULL;
    if (!self || has_failed(self))
        return UCS_OK;
    if (!bytes) {
        meet_peer(self, parameters);
        return UCS_OK;
    }
    bool is_rendezvous = parameters->recv_attr & UCP_AM_RECV_ATTR_FLAG_RNDV;
    if (bytes > FRAME_MAX_CHUNK || self->queued > QUEUED_MAX) {
        check(self, UCS_ERR_EXCEEDS_LIMIT, "receive");
        return UCS_OK;
    }
    struct message *message = xmalloc(sizeof(*message));
    *message = (struct message){.header = name,
                                .by_rendezvous = is_rendezvous,
                                .rendezvous = is_rendezvous ? data : NULL,
                                .copy = is_rendezvous ? NULL : xmemdup(data, bytes),
                                .bytes = bytes};
    struct list *before = self->inbox.prev;
    while (before != &self->inbox && message_at(self, before)->header.number > name.number)
        before = before->prev;
    list_push(before->next, &message->node);
    self->queued += sizeof(*message) + bytes;
    announce(self);
    return is_rendezvous ? UCS_INPROGRESS : UCS_OK;
}

static void on_fetched(void *request, ucs_status_t status, size_t bytes, void *user)
{
    (void)request;
    (void)status;
    (void)bytes;
    announce(user);
}

/* `place` is NULL if the reader has no room that will last. */
static void fetch(struct ucx_stream *self, struct message *message, void *place)
{
    if (!place)
        place = message->copy = xmalloc(message->bytes);
    ucp_request_param_t parameters = {UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA,
                                      .cb.recv_am = on_fetched, .user_data = self};
    void *request = self->ucx->ucp_am_recv_data_nbx(self->worker->handle, message->rendezvous,
                                                    place, message->bytes, &parameters);
    message->rendezvous = NULL;
    note_request(self, message, request, "receive");
}

static struct message *next_message(const struct ucx_stream *self)
{
    struct message *message = message_at(self, self->inbox.next);
    return message && message->header.number == self->taken ? message : NULL;
}

/* Of a message whose data has come. Data that was fetched in place is there already. */
static size_t take(struct ucx_stream *self, struct message *message, char *into, size_t room)
{
    size_t bytes = min_u64(room, message->bytes - message->read);
    if (message->copy)
        memcpy(into, message->copy + message->read, bytes);
    message->read += bytes;
    if (message->read == message->bytes) {
        self->taken++;
        self->queued -= sizeof(*message) + message->bytes;
        message_free(message);
    }
    return bytes;
}

/* Only a read's first message is fetched, since the reader must see the frame before it to know
 * where it goes. */
static bool is_ready(struct ucx_stream *self, struct message *message, const struct iovec *parts,
                     int count, bool is_first)
{
    if (!message->by_rendezvous || message->read)
        return true;
    if (!is_first || has_failed(self))
        return false;
    if (message->rendezvous)
        fetch(self, message,
              count == 2 && parts->iov_len >= message->bytes ? parts->iov_base : NULL);
    if (!has_ended(self, message, "receive") || has_failed(self))
        return false;
    /* Some transports read the sender's memory without its help. A sender that takes a chunk back
     * closes the connection first, so what was fetched is good only if that is still open. */
    read_connection(self);
    return !has_failed(self);
}

static ssize_t ucx_read(struct stream *stream, const struct iovec *parts, int count)
{
    struct ucx_stream *self = ucx_of(stream);
    if (!stream->holds_input && !has_failed(self))
        read_connection(self);
    size_t total = 0;
    size_t filled = 0;
    struct message *message;
    for (int i = 0; i < count && (message = next_message(self)) &&
                    is_ready(self, message, parts, count, !total);) {
        size_t bytes =
            take(self, message, (char *)parts[i].iov_base + filled, parts[i].iov_len - filled);
        total += bytes;
        filled += bytes;
        if (filled == parts[i].iov_len) {
            filled = 0;
            i++;
        }
    }
    message = next_message(self);
    /* What came before a failure still counts; the next call reports it. */
    stream->holds_input = has_failed(self) || (message && !message->request);
    return has_failed(self) && !total ? -1 : (ssize_t)total;
}

static bool ucx_has_input(struct stream *stream)
{
    ucx_worker_progress(ucx_of(stream)->worker);
    ucx_worker_unpark(ucx_of(stream)->worker);
    return stream->holds_input;
}

/* ---- Sending ---- */

static void on_sent(void *request, ucs_status_t status, void *user)
{
    (void)request;
    struct ucx_stream *self = user;
    if (check(self, status, "send") && self->wants_room)
        announce(self);
}

static void reap_sends(struct ucx_stream *self)
{
    list_each (node, &self->sends) {
        struct message *message = container_of(node, struct message, node);
        if (has_ended(self, message, "send")) {
            message_free(message);
            self->send_count--;
        }
    }
}

static void send_message(struct ucx_stream *self, const char *data, size_t bytes, uint32_t flags)
{
    bool copies = bytes && !(flags & UCP_AM_SEND_FLAG_RNDV);
    struct message *message = xmalloc(sizeof(*message));
    *message = (struct message){.header = {self->theirs.token, self->sent},
                                .copy = copies ? xmemdup(data, bytes) : NULL};
    list_push(&self->sends, &message->node);
    self->send_count++;
    self->sent += bytes > 0;
    ucp_request_param_t parameters = {UCP_OP_ATTR_FIELD_CALLBACK | UCP_OP_ATTR_FIELD_USER_DATA |
                                          UCP_OP_ATTR_FIELD_FLAGS,
                                      .flags = flags, .cb.send = on_sent, .user_data = self};
    void *request = self->ucx->ucp_am_send_nbx(self->endpoint->handle, UCX_MESSAGE_ID,
                                               &message->header, sizeof(message->header),
                                               copies ? message->copy : data, bytes, &parameters);
    note_request(self, message, request, "send");
}

static bool has_room(struct ucx_stream *self)
{
    reap_sends(self);
    self->wants_room = !self->endpoint || !has_offer(self) || self->send_count >= SENDS_MAX;
    return !self->wants_room && !has_failed(self);
}

static ssize_t ucx_write(struct stream *stream, const struct iovec *parts, int count)
{
    struct ucx_stream *self = ucx_of(stream);
    size_t total = 0;
    for (int i = 0; i < count; i++) {
        for (size_t done = 0, bytes; done < parts[i].iov_len; done += bytes, total += bytes) {
            if (!has_room(self))
                return has_failed(self) ? -1 : (ssize_t)total;
            bytes = min_u64(parts[i].iov_len - done, i == 1 ? SIZE_MAX : EAGER_BYTES_MAX);
            send_message(self, (char *)parts[i].iov_base + done, bytes,
                         i == 1 ? UCP_AM_SEND_FLAG_RNDV : UCP_AM_SEND_FLAG_EAGER);
        }
    }
    return (ssize_t)total;
}

/* ---- Beginning and ending ---- */

static void drop_messages(struct ucx_stream *self, struct list *messages)
{
    list_each (node, messages) {
        struct message *message = container_of(node, struct message, node);
        if (message->request)
            self->ucx->ucp_request_free(message->request);
        message_free(message);
    }
}

static void ucx_free(struct stream *stream)
{
    struct ucx_stream *self = ucx_of(stream);
    stream->on_news = NULL;
    map_remove(&self->worker->streams, &self->by_token);
    list_each (node, &self->inbox)
        if (message_at(self, node)->rendezvous)
            self->ucx->ucp_am_data_release(self->worker->handle,
                                           message_at(self, node)->rendezvous);
    if (self->endpoint)
        ucx_endpoint_close(self->worker, self->endpoint);
    drop_messages(self, &self->sends);
    drop_messages(self, &self->inbox);
    ucx_worker_unpark(self->worker);
    self->connection->kind->free(self->connection); /* the caller closes the descriptor */
    free(self);
}

struct stream *ucx_stream_new(struct ucx_worker *worker, struct stream *connection, bool listens)
{
    static const struct stream_kind kind = {
        .read = ucx_read, .write = ucx_write, .free = ucx_free, .has_input = ucx_has_input};
    struct ucx_stream *self = xmalloc(sizeof(*self));
    *self = (struct ucx_stream){
        .stream = {.kind = &kind, .fd = connection->fd, .indirect = true, .borrows = true},
        .connection = connection,
        .worker = worker,
        .ucx = worker->ucx};
    list_init(&self->sends);
    list_init(&self->inbox);
    random_bytes(&self->ours.token, sizeof(self->ours.token));
    map_insert(&worker->streams, &self->by_token, self->ours.token);
    if (listens)
        listen_for_peer(self);
    ucx_worker_unpark(worker);
    /* A fresh socket has room for it. */
    if (!has_failed(self) &&
        stream_write(connection, &(struct iovec){&self->ours, sizeof(self->ours)}, 1) !=
            sizeof(self->ours))
        stream_fail(&self->stream, "the connection closed during the handshake");
    return &self->stream;
}

#endif
