/* Requests and replies on the daemon's socket. */
#include <errno.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/socket.h>

#include "client/client.h"
#include "proto/support/clock.h"
#include "proto/support/descriptor.h"

#define REPLY_MAX_BYTES (1U << 20)
/* How long the rest of a message may take once it has begun, and the daemon to take a request. */
#define PATIENCE_MS 10000
/* The most that one check adds to the daemon's silence, in case it was this process that stopped.
 */
#define SILENCE_STEP_MAX UINT64_C(200000000)

uint64_t client_next_id(colld_client *client)
{
    return atomic_fetch_add(&client->last_id, 1) + 1;
}

/* Returns what the socket is ready for; zero after the timeout. */
static int await_socket(const colld_client *client, short events, int timeout_ms)
{
    struct pollfd socket = {.fd = client->fd, .events = events};
    uint64_t left = (uint64_t)timeout_ms * 1000000;
    for (;;) {
        uint64_t step = left < SILENCE_STEP_MAX ? left : SILENCE_STEP_MAX;
        uint64_t start = clock_now();
        int ready = poll(&socket, 1, (int)((step + 999999) / 1000000));
        if (ready > 0 || (ready < 0 && errno != EINTR) || (ready == 0 && !left))
            return socket.revents;
        uint64_t elapsed = clock_now() - start;
        left -= elapsed < step ? elapsed : step;
    }
}

static bool write_all(colld_client *client, const uint8_t *data, size_t bytes)
{
    while (bytes) {
        ssize_t sent = send(client->fd, data, bytes, MSG_NOSIGNAL | MSG_DONTWAIT);
        if (sent > 0) {
            data += sent;
            bytes -= (size_t)sent;
        } else if (errno != EINTR &&
                   (errno != EAGAIN || !await_socket(client, POLLOUT, PATIENCE_MS))) {
            return false;
        }
    }
    return true;
}

void client_send(colld_client *client, Request *request, struct question *question)
{
    if (question) {
        request->id = question->id;
        pthread_mutex_lock(&client->lock);
        TAILQ_INSERT_TAIL(&client->questions, question, node);
        pthread_mutex_unlock(&client->lock);
    }
    uint32_t bytes = (uint32_t)colld__client__request__get_packed_size(request);
    uint8_t *message = malloc(sizeof(bytes) + bytes);
    if (!message) {
        client_fail(client, "cannot be written to, for lack of memory");
        return;
    }
    memcpy(message, &bytes, sizeof(bytes));
    colld__client__request__pack(request, message + sizeof(bytes));
    pthread_mutex_lock(&client->sending);
    bool sent = write_all(client, message, sizeof(bytes) + bytes);
    pthread_mutex_unlock(&client->sending);
    free(message);
    if (!sent)
        client_fail(client, "has stopped, or takes no more requests");
}

static void take_fds(struct msghdr *header, int fds[REPLY_FDS_MAX])
{
    const struct cmsghdr *control = CMSG_FIRSTHDR(header);
    if (!control || control->cmsg_level != SOL_SOCKET || control->cmsg_type != SCM_RIGHTS)
        return;
    memcpy(fds, CMSG_DATA(control), control->cmsg_len - CMSG_LEN(0));
    for (size_t i = 0; i < REPLY_FDS_MAX; i++)
        fds[i] = descriptor_lift(fds[i]);
}

static bool read_all(colld_client *client, void *data, size_t bytes, int fds[REPLY_FDS_MAX])
{
    union {
        struct cmsghdr header;
        char space[CMSG_SPACE(REPLY_FDS_MAX * sizeof(int))];
    } control;
    for (size_t have = 0; have < bytes;) {
        struct iovec part = {(char *)data + have, bytes - have};
        struct msghdr header = {.msg_iov = &part,
                                .msg_iovlen = 1,
                                .msg_control = &control,
                                .msg_controllen = sizeof(control)};
        ssize_t got = recvmsg(client->fd, &header, MSG_DONTWAIT | MSG_CMSG_CLOEXEC);
        if (got > 0) {
            have += (size_t)got;
            take_fds(&header, fds);
        } else if (got == 0 || (errno != EINTR &&
                                (errno != EAGAIN || !await_socket(client, POLLIN, PATIENCE_MS)))) {
            return false;
        }
    }
    return true;
}

void reply_free(Reply *reply, const int fds[REPLY_FDS_MAX])
{
    for (size_t i = 0; i < REPLY_FDS_MAX; i++)
        if (fds[i] >= 0)
            close(fds[i]);
    if (reply)
        colld__client__reply__free_unpacked(reply, NULL);
}

Reply *client_read_reply(colld_client *client, int fds[REPLY_FDS_MAX], int timeout_ms)
{
    for (size_t i = 0; i < REPLY_FDS_MAX; i++)
        fds[i] = -1;
    if (!await_socket(client, POLLIN, timeout_ms))
        return NULL;
    uint32_t bytes;
    uint8_t *message = NULL;
    Reply *reply = NULL;
    if (read_all(client, &bytes, sizeof(bytes), fds) && bytes <= REPLY_MAX_BYTES)
        message = malloc(bytes + 1);
    if (message && read_all(client, message, bytes, fds))
        reply = colld__client__reply__unpack(NULL, bytes, message);
    free(message);
    if (!reply) {
        reply_free(NULL, fds);
        client_fail(client, "has stopped or died, or has dropped this client; see its log");
    }
    return reply;
}

/* With id zero, any question. */
static struct question *take_question(colld_client *client, uint64_t id)
{
    pthread_mutex_lock(&client->lock);
    struct question *question = TAILQ_FIRST(&client->questions);
    while (question && id && question->id != id)
        question = TAILQ_NEXT(question, node);
    if (question)
        TAILQ_REMOVE(&client->questions, question, node);
    pthread_mutex_unlock(&client->lock);
    return question;
}

bool client_retract(colld_client *client, struct question *question)
{
    pthread_mutex_lock(&client->reading);
    bool unanswered = take_question(client, question->id);
    pthread_mutex_unlock(&client->reading);
    return unanswered;
}

static void note_dropped(colld_client *client, const char *reason)
{
    struct text what;
    text_set(&what, "has dropped this client: %s", reason);
    client_fail(client, what.chars);
}

static bool read_replies(colld_client *client)
{
    bool answered = false;
    int fds[REPLY_FDS_MAX] = {-1, -1, -1};
    client->replies_seen = atomic_load(&client->bell->replies);
    for (Reply *reply; !client->dead && (reply = client_read_reply(client, fds, 0));) {
        struct question *question = reply->id ? take_question(client, reply->id) : NULL;
        if (question)
            question->answered(question, reply, fds);
        else if (!reply->id && reply->status)
            note_dropped(client, reply->error);
        reply_free(reply, fds);
        answered = true;
    }
    Reply failure = COLLD__CLIENT__REPLY__INIT;
    failure.status = COLLD_ERR_UNAVAILABLE;
    failure.error = client->cause.chars;
    for (struct question *question; client->dead && (question = take_question(client, 0));) {
        question->answered(question, &failure, (int[REPLY_FDS_MAX]){-1, -1, -1});
        answered = true;
    }
    if (answered)
        bell_ring(client->bell);
    return answered;
}

bool client_has_replies(colld_client *client)
{
    return atomic_load_explicit(&client->bell->replies, memory_order_relaxed) !=
           client->replies_seen;
}

bool client_pump_replies(colld_client *client)
{
    if ((!client_has_replies(client) && !client->dead) || pthread_mutex_trylock(&client->reading))
        return false;
    bool answered = read_replies(client);
    pthread_mutex_unlock(&client->reading);
    return answered;
}

void client_check_daemon(colld_client *client)
{
    if (pthread_mutex_trylock(&client->reading))
        return;
    read_replies(client);
    uint64_t now = clock_now();
    uint64_t elapsed = now - client->checked_at;
    uint32_t pulse = atomic_load_explicit(&client->bell->pulse, memory_order_relaxed);
    client->silence += elapsed < SILENCE_STEP_MAX ? elapsed : SILENCE_STEP_MAX;
    if (pulse != client->pulse_seen || elapsed > client->silence_limit)
        client->silence = 0;
    client->pulse_seen = pulse;
    client->checked_at = now;
    if (client->silence > client->silence_limit)
        client_fail(client, "is frozen: it has shown no sign of life for its peer_timeout");
    pthread_mutex_unlock(&client->reading);
}
