#include "daemon/clients/session.h"

#include <errno.h>
#include <stdlib.h>

#include "proto/support/clock.h"

#ifndef SO_PEERPIDFD
#define SO_PEERPIDFD 77 /* Linux 6.5 */
#endif

#define REQUEST_MAX_BYTES (1U << 20)
#define READ_BYTES (16U << 10)
/* A dozen joins, each of which may take a third of a millisecond. */
#define TURN_BYTES (1U << 10)
/* Past this many unsent replies, the session's requests wait unread. */
#define OUT_HIGH_WATER 64

static void close_fds(struct outgoing *message)
{
    while (message->fd_count)
        close(message->fds[--message->fd_count]);
}

static void on_handle_closed(uv_handle_t *handle)
{
    struct session *session = handle->data;
    if (--session->open_handles)
        return;
    buffer_fini(&session->in);
    free(session);
}

void session_close(struct session *session, enum departure how)
{
    session->closed = true;
    list_remove(&session->node);
    list_remove(&session->ending.node);
    session->clients->session_count--;
    session->clients->ending_count -= session->gone;
    session->clients->last_closed = clock_now();
    quota_return(&session->charge);
    session->clients->leave_all(session, how);
    while (!list_empty(&session->out)) {
        struct outgoing *message = list_take(&session->out, struct outgoing, node);
        close_fds(message);
        free(message);
    }
    uv_close((uv_handle_t *)&session->poll, on_handle_closed);
    close(session->fd);
    if (session->pidfd >= 0) {
        uv_close((uv_handle_t *)&session->death, on_handle_closed);
        close(session->pidfd);
    }
    if (session->memory) {
        atomic_fetch_add(&session->memory->bell->replies, 1);
        bell_ring(session->memory->bell);
    }
    client_memory_release(session->memory);
}

void session_drop(struct session *session, const char *reason)
{
    struct text pid = {0};
    if (session->pid)
        text_set(&pid, "pid %u and ", session->pid);
    log_warning("dropped the client with %suid %u: %s", pid.chars, session->uid, reason);
    Colld__Client__Reply notice = COLLD__CLIENT__REPLY__INIT;
    notice.status = COLLD_ERR_UNAVAILABLE;
    notice.error = (char *)reason;
    session_reply(session, &notice, NULL, 0);
    session_close(session, DEPARTURE_DROPPED);
}

void clients_beat(struct clients *clients)
{
    list_each (node, &clients->sessions) {
        struct client_memory *memory = container_of(node, struct session, node)->memory;
        if (memory)
            atomic_fetch_add_explicit(&memory->bell->pulse, 1, memory_order_relaxed);
    }
}

static bool has_requests(const struct session *session)
{
    return recv(session->fd, &(char){0}, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

static void check_clogging(struct session *session)
{
    bool clogged = session->out_count >= OUT_HIGH_WATER &&
                   (buffer_size(&session->in) || has_requests(session));
    if (!clogged || !session->clogged_since)
        session->clogged_since = clogged ? clock_now() : 0;
    else if (clock_now() - session->clogged_since >= session->context->config->peer_timeout)
        session_drop(session, "it floods the socket with requests, and reads no replies");
}

void clients_pulse(struct clients *clients)
{
    clients_beat(clients);
    list_each (node, &clients->sessions)
        check_clogging(container_of(node, struct session, node));
}

void clients_drop_ranks(struct clients *clients, const char *reason)
{
    list_each (node, &clients->sessions) {
        struct session *session = container_of(node, struct session, node);
        if (!list_empty(&session->memberships))
            session_drop(session, reason);
    }
}

void clients_close(struct clients *clients)
{
    while (!list_empty(&clients->sessions))
        session_close(list_first(&clients->sessions, struct session, node), DEPARTURE_STOPPED);
}

/* Returns whether all of it has gone. An error shows when the socket is next polled. */
static bool send_some(struct session *session, struct outgoing *message)
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(sizeof(message->fds))];
    } control = {0};
    struct iovec part = {message->data + message->sent, message->bytes - message->sent};
    struct msghdr header = {.msg_iov = &part, .msg_iovlen = 1};
    size_t fd_bytes = message->fd_count * sizeof(int);
    if (fd_bytes) {
        header.msg_control = &control;
        header.msg_controllen = CMSG_SPACE(fd_bytes);
        control.header = (struct cmsghdr){
            .cmsg_len = CMSG_LEN(fd_bytes), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
        memcpy(CMSG_DATA(&control.header), message->fds, fd_bytes);
    }
    ssize_t sent = sendmsg(session->fd, &header, MSG_NOSIGNAL);
    if (sent < 0) {
        if (errno != EAGAIN && errno != EINTR)
            shutdown(session->fd, SHUT_RDWR);
        return false;
    }
    close_fds(message);
    message->sent += (size_t)sent;
    if (session->memory) {
        atomic_fetch_add(&session->memory->bell->replies, 1);
        bell_ring(session->memory->bell);
    }
    return message->sent == message->bytes;
}

static void on_event(uv_poll_t *poll, int status, int events);

static void flush(struct session *session)
{
    while (session->out_count &&
           send_some(session, list_first(&session->out, struct outgoing, node))) {
        free(list_take(&session->out, struct outgoing, node));
        session->out_count--;
        session->clogged_since = 0;
    }
    int events = UV_DISCONNECT | (session->out_count ? UV_WRITABLE : 0) |
                 (session->out_count < OUT_HIGH_WATER ? UV_READABLE : 0);
    if (events != session->events)
        uv_poll_start(&session->poll, events, on_event);
    session->events = events;
}

static struct outgoing *outgoing_new(const Colld__Client__Reply *reply)
{
    uint32_t bytes = (uint32_t)colld__client__reply__get_packed_size(reply);
    struct outgoing *message = xcalloc(1, sizeof(*message) + sizeof(bytes) + bytes);
    message->bytes = sizeof(bytes) + bytes;
    memcpy(message->data, &bytes, sizeof(bytes));
    colld__client__reply__pack(reply, message->data + sizeof(bytes));
    return message;
}

void session_reply(struct session *session, const Colld__Client__Reply *reply, const int *fds,
                   size_t fd_count)
{
    struct outgoing *message = outgoing_new(reply);
    for (; message->fd_count < fd_count; message->fd_count++)
        message->fds[message->fd_count] = fds[message->fd_count];
    list_push(&session->out, &message->node);
    session->out_count++;
    flush(session);
}

/* Returns NULL, or how the client has broken the protocol. */
static const char *handle_requests(struct session *session)
{
    uint32_t bytes;
    while (buffer_size(&session->in) >= sizeof(bytes) && session->out_count < OUT_HIGH_WATER) {
        const uint8_t *data = (const uint8_t *)buffer_data(&session->in);
        memcpy(&bytes, data, sizeof(bytes));
        if (bytes > REQUEST_MAX_BYTES)
            return "it sent something other than colld's protocol";
        if (bytes > READ_BYTES &&
            !reserve_has_heap(&session->context->reserve, bytes, &(struct text){0}))
            return "it sent a large request while the daemon was short of memory";
        if (buffer_size(&session->in) < sizeof(bytes) + bytes)
            break;
        Colld__Client__Request *request =
            colld__client__request__unpack(NULL, bytes, data + sizeof(bytes));
        if (!request)
            return "it sent a malformed message";
        buffer_consume(&session->in, sizeof(bytes) + bytes);
        const char *wrong = session->clients->handle(session, request);
        colld__client__request__free_unpacked(request, NULL);
        if (wrong)
            return wrong;
    }
    return NULL;
}

/* Returns whether the session is still open. A client's last requests count, so the end of the
 * stream is acted on only after them. */
static bool receive(struct session *session, bool ending)
{
    ssize_t got = 0;
    if (session->out_count < OUT_HIGH_WATER) {
        bool is_large = buffer_size(&session->in) >= TURN_BYTES;
        size_t most = ending || is_large ? READ_BYTES : TURN_BYTES;
        got = recv(session->fd, buffer_reserve(&session->in, most), most, 0);
        ending = got == 0 || (got < 0 && (ending || (errno != EAGAIN && errno != EINTR)));
        session->in.end += got > 0 ? (size_t)got : 0;
    }
    const char *wrong = handle_requests(session);
    if (wrong)
        session_drop(session, wrong);
    else if (ending)
        session_close(session, DEPARTURE_DIED);
    return !session->closed;
}

static void end(struct chore *ending)
{
    struct session *session = container_of(ending, struct session, ending);
    if (receive(session, true))
        session_close(session, DEPARTURE_DIED);
}

/* One process may have thousands of sessions. But a rank must not seem alive for any longer. */
static void end_soon(struct session *session)
{
    if (!list_empty(&session->memberships)) {
        end(&session->ending);
        return;
    }
    session->clients->ending_count += !session->gone;
    session->gone = true;
    uv_poll_stop(&session->poll);
    if (session->pidfd >= 0)
        uv_poll_stop(&session->death);
    chores_do(&session->context->chores, &session->ending);
}

static void on_event(uv_poll_t *poll, int status, int events)
{
    struct session *session = poll->data;
    if (status < 0 || (events & UV_DISCONNECT && !has_requests(session))) {
        end_soon(session);
        return;
    }
    if (events & UV_WRITABLE)
        flush(session);
    receive(session, events & UV_DISCONNECT);
}

void session_resume(struct session *session)
{
    on_event(&session->poll, 0, UV_WRITABLE);
}

/* A forked child may keep the socket open, so the process itself is watched too. */
static void on_death(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    end_soon(poll->data);
}

/* The client finds this in place of its welcome, so the daemon need not keep the connection. */
static void turn_away(int fd, const struct text *why)
{
    Colld__Client__Reply reply = COLLD__CLIENT__REPLY__INIT;
    reply.status = COLLD_ERR_LIMIT;
    reply.error = (char *)why->chars;
    struct outgoing *message = outgoing_new(&reply);
    send(fd, message->data, message->bytes, MSG_NOSIGNAL);
    free(message);
    close(fd);
}

/* -1 before Linux 5.3, and before 6.5 for a client that is outside the daemon's pid namespace. */
static int open_pidfd(int fd, pid_t pid)
{
    int pidfd;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERPIDFD, &pidfd, &(socklen_t){sizeof(pidfd)}) == 0)
        return pidfd;
    return (int)syscall(SYS_pidfd_open, pid, 0);
}

void session_open(struct clients *clients, int fd)
{
    struct context *context = clients->context;
    struct ucred client;
    struct charge charge;
    struct text why;
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &client, &(socklen_t){sizeof(client)})) {
        close(fd);
        return;
    }
    if (!reserve_allows_descriptor(&context->reserve, fd, DESCRIPTOR_FOR_JOB, &why) ||
        !quota_take(&context->quotas, client.uid, QUOTA_CLIENTS, 1, &charge, &why)) {
        turn_away(fd, &why);
        return;
    }
    session_new(clients, fd, open_pidfd(fd, client.pid), client, charge);
}

struct session *session_new(struct clients *clients, int fd, int pidfd, struct ucred client,
                            struct charge charge)
{
    struct context *context = clients->context;
    struct session *session = xcalloc(1, sizeof(*session));
    session->clients = clients;
    session->context = context;
    session->charge = charge;
    session->fd = fd;
    session->uid = client.uid;
    session->pid = (uint32_t)client.pid;
    session->ending.run = end;
    list_init(&session->ending.node);
    list_init(&session->out);
    list_init(&session->memberships);
    list_push(&clients->sessions, &session->node);
    clients->session_count++;
    uv_poll_init(context->loop, &session->poll, fd);
    session->poll.data = session;
    session->open_handles = 1;
    flush(session);

    session->pidfd = pidfd;
    if (session->pidfd < 0)
        return session;
    uv_poll_init(context->loop, &session->death, session->pidfd);
    session->death.data = session;
    session->open_handles++;
    uv_poll_start(&session->death, UV_READABLE, on_death);
    return session;
}
