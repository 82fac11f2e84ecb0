/* One contract, for both kinds of stream. */
#include <poll.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "daemon/net/tls.h"
#include "tests/support/hosts.h"
#include "tests/support/suite.h"

#define TOTAL 3000017

struct pair {
    struct tls *tls;
    struct stream *dialled, *accepted;
};

static struct tls *make_tls(void)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text ca;
    struct text cert;
    struct text key;
    struct text why;
    hosts_tls_flags(cluster, "ours");
    text_set(&ca, "%s/ours/ca.pem", cluster->folder);
    text_set(&cert, "%s/ours/host.pem", cluster->folder);
    text_set(&key, "%s/ours/host.key", cluster->folder);
    struct tls *tls = tls_new((struct tls_files){ca.chars, cert.chars, key.chars, ""}, &why);
    ck_assert_msg(tls, "%s", why.chars);
    cluster_free(cluster);
    return tls;
}

static bool shake_hands(const struct pair *pair)
{
    int dialled = stream_handshake(pair->dialled);
    int accepted = stream_handshake(pair->accepted);
    ck_assert(dialled >= 0 && accepted >= 0);
    return !dialled && !accepted;
}

static struct pair pair_open(bool encrypted)
{
    struct pair pair = {encrypted ? make_tls() : NULL};
    struct address address;
    ck_assert(address_parse(&address, "127.0.0.1:0"));
    int listener = stream_listen(&address);
    ck_assert_int_ge(listener, 0);
    pair.dialled = stream_dial(&address, pair.tls);
    int fd = -1;
    AWAIT((fd = accept4(listener, NULL, NULL, SOCK_NONBLOCK)) >= 0);
    close(listener);
    pair.accepted = stream_accept(fd, pair.tls);
    AWAIT(shake_hands(&pair));
    return pair;
}

static void pair_close(struct pair *pair)
{
    stream_free(pair->dialled);
    stream_free(pair->accepted);
    tls_free(pair->tls);
}

static bool is_readable(const struct stream *stream)
{
    return stream->holds_input || poll(&(struct pollfd){stream->fd, POLLIN}, 1, 0) == 1;
}

/* From a copy, so that no write is repeated at the same address. */
static size_t offer(struct stream *stream, const uint8_t *data, size_t bytes)
{
    uint8_t *copy = xmemdup(data, bytes);
    size_t split = min_u64(bytes, (size_t)rand() % 100);
    struct iovec parts[] = {{copy, split}, {copy + split, bytes - split}};
    ssize_t written = stream_write(stream, parts, 2);
    free(copy);
    ck_assert(written >= 0 && (size_t)written <= bytes);
    return (size_t)written;
}

START_TEST(bytes_arrive_whole_through_short_writes_and_reads)
{
    struct pair pair = pair_open(_i);
    uint8_t *data = xmalloc(TOTAL);
    uint8_t *copy = xcalloc(1, TOTAL);
    size_t offered = 0;
    size_t sent = 0;
    size_t got = 0;
    unsigned blocked = 0;
    random_bytes(data, TOTAL);
    setsockopt(pair.dialled->fd, SOL_SOCKET, SO_SNDBUF, &(int){64 << 10}, sizeof(int));
    while (got < TOTAL) {
        if (sent < TOTAL) {
            offered = min_u64(TOTAL, offered + (size_t)rand() % 400000);
            sent += offer(pair.dialled, data + sent, offered - sent);
            blocked += sent < offered;
        }
        /* What counts as written needs no further call to arrive, and is announced. */
        if (got < sent)
            AWAIT(is_readable(pair.accepted));
        size_t room = min_u64(TOTAL - got, 1 + (size_t)rand() % 60000);
        struct iovec parts[] = {{copy + got, room / 3}, {copy + got + room / 3, room - room / 3}};
        ssize_t bytes = stream_read(pair.accepted, parts, 2);
        ck_assert_int_ge(bytes, 0);
        got += (size_t)bytes;
    }
    ck_assert_uint_gt(blocked, 0);
    ck_assert(memcmp(data, copy, TOTAL) == 0);
    free(data);
    free(copy);
    pair_close(&pair);
}
END_TEST

START_TEST(what_came_before_the_end_is_still_read)
{
    struct pair pair = pair_open(_i);
    char text[16] = "";
    struct iovec room = {text, sizeof(text)};
    ck_assert_int_eq(stream_write(pair.accepted, &(struct iovec){"last", 4}, 1), 4);
    shutdown(pair.accepted->fd, SHUT_WR);
    AWAIT(poll(&(struct pollfd){pair.dialled->fd, POLLRDHUP}, 1, 0) == 1);
    ck_assert_int_eq(stream_read(pair.dialled, &room, 1), 4);
    ck_assert_str_eq(text, "last");
    ck_assert_int_eq(stream_read(pair.dialled, &room, 1), -1);
    ck_assert(pair.dialled->ended && !pair.dialled->refused);
    pair_close(&pair);
}
END_TEST

START_TEST(tls_hides_the_data_and_notices_a_change)
{
    static const char secret[] = "the gradients";
    struct pair pair = pair_open(true);
    char record[100];
    ssize_t bytes = 0;
    ck_assert_int_gt(stream_write(pair.dialled, &(struct iovec){(void *)secret, sizeof(secret)}, 1),
                     0);
    AWAIT((bytes = recv(pair.accepted->fd, record, sizeof(record), 0)) > 0);
    ck_assert(!memmem(record, (size_t)bytes, secret, strlen(secret)));
    record[bytes / 2] ^= 1;
    ck_assert_int_eq(send(pair.dialled->fd, record, (size_t)bytes, 0), bytes);
    AWAIT(is_readable(pair.accepted));
    ck_assert_int_eq(stream_read(pair.accepted, &(struct iovec){record, sizeof(record)}, 1), -1);
    ck_assert(strstr(pair.accepted->failure, "altered"));
    pair_close(&pair);
}
END_TEST

SUITE(streams)
{
    tcase_add_loop_test(tests, bytes_arrive_whole_through_short_writes_and_reads, 0, 2);
    tcase_add_loop_test(tests, what_came_before_the_end_is_still_read, 0, 2);
    tcase_add_test(tests, tls_hides_the_data_and_notices_a_change);
}
