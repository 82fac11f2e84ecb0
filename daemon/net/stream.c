#include "daemon/net/stream.h"

#include <errno.h>
#include <linux/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "daemon/net/tls.h"

int stream_fail(struct stream *stream, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    vsnprintf(stream->failure, sizeof(stream->failure), format, args);
    va_end(args);
    return -1;
}

int stream_fail_on_errno(struct stream *stream)
{
    return errno == EAGAIN || errno == EINTR ? 0 : stream_fail(stream, "%s", strerror(errno));
}

int stream_end(struct stream *stream)
{
    stream->ended = true;
    return stream_fail(stream, "it closed the connection");
}

static int tcp_handshake(struct stream *stream)
{
    (void)stream;
    return 0;
}

static ssize_t tcp_read(struct stream *stream, const struct iovec *parts, int count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t got = recvmsg(stream->fd, &message, 0);
    if (got > 0)
        return got;
    return got ? stream_fail_on_errno(stream) : stream_end(stream);
}

static ssize_t tcp_write(struct stream *stream, const struct iovec *parts, int count)
{
    struct msghdr message = {.msg_iov = (struct iovec *)parts, .msg_iovlen = (size_t)count};
    ssize_t written = sendmsg(stream->fd, &message, MSG_NOSIGNAL);
    return written < 0 ? stream_fail_on_errno(stream) : written;
}

static void tcp_free(struct stream *stream)
{
    free(stream);
}

static struct stream *stream_new(int fd, struct tls *tls, bool dialled)
{
    static const struct stream_kind tcp = {tcp_handshake, tcp_read, tcp_write, tcp_free};
    setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &(int){1}, sizeof(int));
    if (tls)
        return tls_stream_new(tls, fd, dialled);
    struct stream *stream = xmalloc(sizeof(*stream));
    *stream = (struct stream){.kind = &tcp, .fd = fd};
    return stream;
}

static int open_socket(const struct address *address)
{
    return socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
}

static void close_keeping_errno(int fd)
{
    int error = errno;
    close(fd);
    errno = error;
}

int stream_listen(struct address *address)
{
    int fd = open_socket(address);
    if (fd < 0)
        return -1;
    if (address->any.sa_family == AF_INET6) /* [::] takes IPv4 too, whatever the host's default */
        setsockopt(fd, IPPROTO_IPV6, IPV6_V6ONLY, &(int){0}, sizeof(int));
    if (setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) == 0 &&
        bind(fd, &address->any, address->length) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, &address->any, &address->length) == 0)
        return fd;
    close_keeping_errno(fd);
    return -1;
}

struct stream *stream_accept(int fd, struct tls *tls)
{
    return stream_new(fd, tls, false);
}

struct stream *stream_dial(const struct address *address, struct tls *tls)
{
    int fd = open_socket(address);
    if (fd < 0)
        return NULL;
    if (connect(fd, &address->any, address->length) == 0 || errno == EINPROGRESS)
        return stream_new(fd, tls, true);
    close_keeping_errno(fd);
    return NULL;
}

int stream_handshake(struct stream *stream)
{
    /* A reset may follow an alert that says why, so that is left for a read to find. */
    int error = 0;
    struct address peer;
    if (!address_of_peer(&peer, stream->fd))
        getsockopt(stream->fd, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof(error)});
    stream->absent = error == ECONNREFUSED;
    if (error && error != ECONNRESET && error != EPIPE)
        return stream_fail(stream, "%s", strerror(error));
    return stream->kind->handshake(stream);
}

static struct tcp_info tcp_info_of(const struct stream *stream)
{
    struct tcp_info info = {0};
    getsockopt(stream->fd, IPPROTO_TCP, TCP_INFO, &info, &(socklen_t){sizeof(info)});
    return info;
}

uint64_t stream_round_trip(const struct stream *stream)
{
    struct tcp_info info = tcp_info_of(stream);
    return info.tcpi_min_rtt == UINT32_MAX ? 0 : info.tcpi_min_rtt * MICROSECOND;
}

bool stream_is_stalled(const struct stream *stream)
{
    enum { SYN_SENT = 2 }; /* the header that names it clashes with <linux/tcp.h> */
    struct tcp_info info = tcp_info_of(stream);
    return info.tcpi_state == SYN_SENT || info.tcpi_retransmits || info.tcpi_probes > 1;
}

void stream_measure(const struct stream *stream, uint64_t *round_trip, uint64_t *retransmits)
{
    struct tcp_info info = tcp_info_of(stream);
    *round_trip = info.tcpi_rtt * MICROSECOND;
    *retransmits = info.tcpi_total_retrans;
}

bool stream_has_input(struct stream *stream)
{
    return stream->kind->has_input ? stream->kind->has_input(stream)
                                   : poll(&(struct pollfd){stream->fd, POLLIN}, 1, 0) > 0;
}

void stream_free(struct stream *stream)
{
    if (!stream)
        return;
    /* Until it is freed, a revocation may shut the descriptor down from another thread. */
    int fd = stream->fd;
    stream->kind->free(stream);
    close(fd);
}
