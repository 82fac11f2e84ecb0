/* The stream for a peer of protocol 1, on UCX's stream API. Each has a UCX worker of its own. A
 * write is copied, since the caller's bytes may move while UCX still sends them. */
#include "daemon/net/ucx_library.h"

#ifdef COLLD_UCX

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

#include "daemon/base/buffer.h"
#include "daemon/base/list.h"
#include "daemon/base/util.h"

#define BATCH_BYTES (512U << 10)
#define ADDRESS_BYTES_MAX (64U << 10)

struct ucx_stream {
    struct stream stream; /* its fd is an epoll set of the next two, and of the worker's */
    struct stream *connection;
    int reminder; /* an eventfd: a write has come across input */
    bool reminded;

    const struct ucx *ucx;
    ucp_worker_h worker;
    struct buffer address; /* the peer's, after its 32-bit length */
    ucp_ep_h endpoint;     /* NULL until that is whole */

    void *sending; /* the request that uses `batch` */
    struct buffer batch;
    char *input; /* UCX's */
    size_t input_bytes, input_read;
};

static struct ucx_stream *ucx_of(struct stream *stream)
{
    return container_of(stream, struct ucx_stream, stream);
}

static bool has_failed(const struct ucx_stream *self)
{
    return *self->stream.failure;
}

static bool check(struct ucx_stream *self, ucs_status_t status, const char *action)
{
    if (status && !has_failed(self))
        stream_fail(&self->stream, "UCX cannot %s: %s", action,
                    self->ucx->ucs_status_string(status));
    return !status;
}

static void on_endpoint_error(void *user, ucp_ep_h endpoint, ucs_status_t status)
{
    (void)endpoint;
    check(user, status, "reach it");
}

static void connect_endpoint(struct ucx_stream *self)
{
    ucp_ep_params_t parameters = {
        .field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS | UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                      UCP_EP_PARAM_FIELD_ERR_HANDLER,
        .address = (const ucp_address_t *)(buffer_data(&self->address) + sizeof(uint32_t)),
        .err_mode = UCP_ERR_HANDLING_MODE_PEER,
        .err_handler = {on_endpoint_error, self}};
    ucp_ep_h endpoint;
    if (check(self, self->ucx->ucp_ep_create(self->worker, &parameters, &endpoint), "connect"))
        self->endpoint = endpoint;
}

/* The connection brings the peer's address, and then nothing but its end. */
static void read_connection(struct ucx_stream *self)
{
    struct buffer *address = &self->address;
    uint32_t bytes = 0;
    ssize_t got =
        stream_read(self->connection, &(struct iovec){buffer_reserve(address, 4096), 4096}, 1);
    if (got < 0) {
        self->stream.ended = self->connection->ended;
        stream_fail(&self->stream, "%s", self->connection->failure);
    }
    if (got <= 0)
        return;
    address->end += (size_t)got;
    if (buffer_size(address) < sizeof(bytes))
        return;
    memcpy(&bytes, buffer_data(address), sizeof(bytes));
    if (!bytes || bytes > ADDRESS_BYTES_MAX || buffer_size(address) > sizeof(bytes) + bytes)
        stream_fail(&self->stream, "it sent a malformed UCX address");
    else if (buffer_size(address) == sizeof(bytes) + bytes)
        connect_endpoint(self);
}

static void fetch(struct ucx_stream *self)
{
    if (self->input || !self->endpoint)
        return;
    void *input = self->ucx->ucp_stream_recv_data_nb(self->endpoint, &self->input_bytes);
    self->input_read = 0;
    if (UCS_PTR_IS_ERR(input))
        check(self, UCS_PTR_STATUS(input), "receive");
    else
        self->input = input;
}

/* Does all that can be done now, after which the fd announces whatever happens next. */
static void settle(struct ucx_stream *self)
{
    const struct ucx *ucx = self->ucx;
    ucs_status_t status;
    do {
        while (ucx->ucp_worker_progress(self->worker))
            continue;
    } while ((status = ucx->ucp_worker_arm(self->worker)) == UCS_ERR_BUSY);
    check(self, status, "wait");
    if (self->sending &&
        (status = ucx->ucp_request_check_status(self->sending)) != UCS_INPROGRESS) {
        ucx->ucp_request_free(self->sending);
        self->sending = NULL;
        check(self, status, "send");
    }
    fetch(self);
}

static size_t take_input(struct ucx_stream *self, char *into, size_t room)
{
    size_t done = 0;
    while (self->input && done < room) {
        size_t bytes = min_u64(room - done, self->input_bytes - self->input_read);
        memcpy(into + done, self->input + self->input_read, bytes);
        done += bytes;
        self->input_read += bytes;
        if (self->input_read == self->input_bytes) {
            self->ucx->ucp_stream_data_release(self->endpoint, self->input);
            self->input = NULL;
            fetch(self);
        }
    }
    return done;
}

/* Makes the fd readable for what UCX has announced already. */
static void remind(struct ucx_stream *self)
{
    if (!self->reminded)
        self->reminded = eventfd_write(self->reminder, 1) == 0;
}

static ssize_t ucx_read(struct stream *stream, const struct iovec *parts, int count)
{
    struct ucx_stream *self = ucx_of(stream);
    if (self->reminded)
        self->reminded = eventfd_read(self->reminder, &(eventfd_t){0}) != 0;
    if (!stream->holds_input && !has_failed(self)) {
        read_connection(self);
        settle(self);
    }
    size_t total = 0;
    for (int i = 0; i < count; i++)
        total += take_input(self, parts[i].iov_base, parts[i].iov_len);
    stream->holds_input = self->input;
    if (!has_failed(self))
        return (ssize_t)total;
    remind(self); /* what came before the failure still counts; the next call reports it */
    return total ? (ssize_t)total : -1;
}

static void send_batch(struct ucx_stream *self, const struct iovec *parts, int count, size_t skip)
{
    struct buffer *batch = &self->batch;
    buffer_consume(batch, buffer_size(batch));
    for (const struct iovec *part = parts; part < parts + count; part++) {
        size_t start = min_u64(skip, part->iov_len);
        size_t bytes = min_u64(part->iov_len - start, BATCH_BYTES - buffer_size(batch));
        skip -= start;
        if (bytes)
            buffer_append(batch, (char *)part->iov_base + start, bytes);
    }
    void *request = self->ucx->ucp_stream_send_nbx(self->endpoint, buffer_data(batch),
                                                   buffer_size(batch), &(ucp_request_param_t){0});
    if (UCS_PTR_IS_ERR(request))
        check(self, UCS_PTR_STATUS(request), "send");
    else
        self->sending = request;
}

static ssize_t ucx_write(struct stream *stream, const struct iovec *parts, int count)
{
    struct ucx_stream *self = ucx_of(stream);
    size_t wanted = 0;
    size_t total = 0;
    for (int i = 0; i < count; i++)
        wanted += parts[i].iov_len;
    while (total < wanted && self->endpoint && !self->sending && !has_failed(self)) {
        send_batch(self, parts, count, total);
        total += buffer_size(&self->batch);
        settle(self);
    }
    if (self->input)
        remind(self);
    return has_failed(self) ? -1 : (ssize_t)total;
}

static void ucx_free(struct stream *stream)
{
    struct ucx_stream *self = ucx_of(stream);
    const struct ucx *ucx = self->ucx;
    if (self->input)
        ucx->ucp_stream_data_release(self->endpoint, self->input);
    if (self->endpoint) {
        ucp_request_param_t forced = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                      .flags = UCP_EP_CLOSE_FLAG_FORCE};
        void *closing = ucx->ucp_ep_close_nbx(self->endpoint, &forced);
        if (UCS_PTR_IS_PTR(closing)) {
            while (ucx->ucp_request_check_status(closing) == UCS_INPROGRESS)
                ucx->ucp_worker_progress(self->worker); /* which waits for no peer */
            ucx->ucp_request_free(closing);
        }
    }
    if (self->sending)
        ucx->ucp_request_free(self->sending);
    if (self->worker)
        ucx->ucp_worker_destroy(self->worker);
    if (self->reminder >= 0)
        close(self->reminder);
    stream_free(self->connection);
    buffer_fini(&self->address);
    buffer_fini(&self->batch);
    free(self);
}

static bool watch(struct ucx_stream *self, int fd)
{
    if (epoll_ctl(self->stream.fd, EPOLL_CTL_ADD, fd, &(struct epoll_event){EPOLLIN}) == 0)
        return true;
    stream_fail(&self->stream, "cannot wait for UCX: %s", strerror(errno));
    return false;
}

/* A fresh socket has room for it. */
static void send_address(struct ucx_stream *self)
{
    ucp_address_t *address;
    size_t bytes;
    if (!check(self, self->ucx->ucp_worker_get_address(self->worker, &address, &bytes), "start"))
        return;
    struct iovec parts[] = {{&(uint32_t){(uint32_t)bytes}, sizeof(uint32_t)}, {address, bytes}};
    if (stream_write(self->connection, parts, 2) != (ssize_t)(sizeof(uint32_t) + bytes))
        stream_fail(&self->stream, "the connection closed during the handshake");
    self->ucx->ucp_worker_release_address(self->worker, address);
}

struct stream *ucx_stream_v1_new(struct ucx *ucx, struct stream *connection)
{
    static const struct stream_kind kind = {.read = ucx_read, .write = ucx_write, .free = ucx_free};
    int set = epoll_create1(EPOLL_CLOEXEC);
    if (set < 0) {
        stream_free(connection);
        return NULL;
    }
    struct ucx_stream *self = xmalloc(sizeof(*self));
    *self = (struct ucx_stream){.stream = {.kind = &kind, .fd = set, .indirect = true},
                                .connection = connection,
                                .reminder = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK),
                                .ucx = ucx};
    ucp_worker_h worker;
    int events;
    if (!watch(self, connection->fd) || !watch(self, self->reminder) ||
        !check(self, ucx->ucp_worker_create(ucx->context, &(ucp_worker_params_t){0}, &worker),
               "start"))
        return &self->stream;
    self->worker = worker;
    if (check(self, ucx->ucp_worker_get_efd(worker, &events), "start") && watch(self, events))
        send_address(self);
    return &self->stream;
}

#endif
