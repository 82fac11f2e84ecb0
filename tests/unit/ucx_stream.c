/* Two UCX streams in one process. */
#include <fcntl.h>
#include <poll.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "daemon/net/ucx_worker.h"
#include "tests/support/suite.h"

#ifdef COLLD_UCX

#define CHUNK_BYTES (1U << 20)

struct end {
    struct worker owner;
    struct ucx_worker *worker;
    struct stream *stream;
};

static void connect_ends(struct end *ends, struct ucx *ucx)
{
    struct address address;
    struct text why;
    ck_assert(address_parse(&address, "127.0.0.1:0"));
    int listener = stream_listen(&address);
    ck_assert_int_eq(fcntl(listener, F_SETFL, 0), 0);
    struct stream *dialled = stream_dial(&address, NULL);
    ck_assert(dialled);
    struct stream *accepted = stream_accept(accept4(listener, NULL, NULL, SOCK_NONBLOCK), NULL);
    close(listener);
    for (int i = 0; i < 2; i++) {
        ck_assert_int_eq(uv_loop_init(&ends[i].owner.loop), 0);
        list_init(&ends[i].owner.inputs);
        ends[i].worker = ucx_worker_new(ucx, &ends[i].owner, &why);
        ck_assert_msg(ends[i].worker, "%s", why.chars);
        ends[i].stream = ucx_stream_new(ends[i].worker, i ? accepted : dialled, i);
    }
}

static void end_fini(struct end *end)
{
    stream_free(end->stream);
    ucx_worker_free(end->worker);
    uv_run(&end->owner.loop, UV_RUN_DEFAULT);
    uv_loop_close(&end->owner.loop);
}

static ssize_t receive(struct end *end, void *into, size_t bytes)
{
    return stream_read(end->stream, (struct iovec[]){{into, bytes}, {&(char){0}, 1}}, 2);
}

static void await_input(struct end *ends)
{
    do {
        ucx_worker_progress(ends[0].worker);
    } while (!stream_has_input(ends[1].stream));
}

/* Returns once the receiver has heard of it, and has yet to fetch it. */
static void lend(struct end *ends, void *chunk)
{
    const struct iovec parts[] = {{0}, {chunk, CHUNK_BYTES}};
    do {
        for (int i = 0; i < 2; i++) {
            ucx_worker_progress(ends[i].worker);
            ck_assert_int_eq(receive(&ends[i], &(char){0}, 1), 0);
        }
    } while (!stream_write(ends[0].stream, parts, 2));
    await_input(ends);
}

static ssize_t fetch(struct end *ends, void *chunk)
{
    ssize_t got;
    while (!(got = receive(&ends[1], chunk, CHUNK_BYTES)))
        await_input(ends);
    return got;
}

START_TEST(a_chunk_that_its_sender_has_taken_back_is_not_read)
{
    static char sent[CHUNK_BYTES];
    static char received[CHUNK_BYTES];
    static struct end ends[2];
    struct text why;
    setenv("UCX_TLS", "tcp", 1);
    setenv("UCX_NET_DEVICES", "lo", 1);
    struct ucx *ucx = ucx_open(&why);
    ck_assert_msg(ucx, "%s", why.chars);
    connect_ends(ends, ucx);

    memset(sent, 1, sizeof(sent));
    lend(ends, sent);
    ck_assert_int_eq(fetch(ends, received), CHUNK_BYTES);
    ck_assert_mem_eq(received, sent, CHUNK_BYTES);

    /* The sender closes and reuses its memory, and UCX goes on as if it had yet to hear of that. */
    lend(ends, sent);
    shutdown(ends[0].stream->fd, SHUT_RDWR);
    ck_assert_int_eq(poll(&(struct pollfd){ends[1].stream->fd, POLLIN}, 1, -1), 1);
    memset(sent, 0xee, sizeof(sent));
    ssize_t got = fetch(ends, received);
    ck_assert_msg(got == -1, "it read %zd bytes that begin with %#hhx", got, received[0]);
    end_fini(&ends[0]);
    end_fini(&ends[1]);
    ucx_close(ucx);
}
END_TEST

SUITE(ucx_stream)
{
    tcase_add_test(tests, a_chunk_that_its_sender_has_taken_back_is_not_read);
}

#endif
