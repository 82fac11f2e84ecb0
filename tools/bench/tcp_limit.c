/* The machine's limit between two hosts: each sends the other BYTES over one TCP connection, which
 * is what their all-reduce moves, and reduces nothing. BENCH_ADDRESS is the IPv4 address of rank 0.
 *
 *     tcp_limit BYTES...
 */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/support/clock.h"
#include "tools/bench/harness.h"

#define PORT 7490
#define PIECE_BYTES (256U << 10)
#define CONNECT_TRIES 500

struct trial {
    int fd;
    char *in, *out;
    size_t bytes;
};

static size_t progress(ssize_t result)
{
    if (result == 0 || (result < 0 && errno != EAGAIN))
        exit(EXIT_FAILURE);
    return result < 0 ? 0 : (size_t)result;
}

static void exchange(int fd, const char *in, char *out, size_t bytes)
{
    for (size_t sent = 0, got = 0; sent < bytes || got < bytes;) {
        if (sent < bytes)
            sent += progress(send(fd, in + sent,
                                  bytes - sent < PIECE_BYTES ? bytes - sent : PIECE_BYTES,
                                  MSG_DONTWAIT));
        if (got < bytes)
            got += progress(recv(fd, out + got, bytes - got, MSG_DONTWAIT));
    }
}

static double time_batch(void *context, long calls)
{
    const struct trial *t = context;
    double theirs = 0;
    uint64_t start = clock_now();
    for (long i = 0; i < calls; i++)
        exchange(t->fd, t->in, t->out, t->bytes);
    double own = (double)(clock_now() - start) / 1e9 / (double)calls;
    exchange(t->fd, (char *)&own, (char *)&theirs, sizeof(own));
    return own > theirs ? own : theirs;
}

static int open_link(bool listens, const struct sockaddr_in *address)
{
    int on = 1;
    for (int tries = 0; tries < CONNECT_TRIES; tries++) {
        int fd = socket(AF_INET, SOCK_STREAM, 0);
        setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
        setsockopt(fd, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
        if (listens)
            return bind(fd, address, sizeof(*address)) || listen(fd, 1) ? -1
                                                                        : accept(fd, NULL, NULL);
        if (connect(fd, address, sizeof(*address)) == 0)
            return fd;
        close(fd);
        usleep(10000);
    }
    return -1;
}

int main(int argc, char **argv)
{
    const char *rank = getenv("BENCH_RANK");
    const char *host = getenv("BENCH_ADDRESS");
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_port = htons(PORT)};
    if (!rank || !host || inet_pton(AF_INET, host, &address.sin_addr) != 1)
        return EXIT_FAILURE;
    struct trial t = {.fd = open_link(*rank == '0', &address)};
    for (int i = 1; t.fd >= 0 && i < argc; i++) {
        t.bytes = strtoull(argv[i], NULL, 10);
        t.in = harness_heap(t.bytes);
        t.out = harness_heap(t.bytes);
        if (!t.in || !t.out)
            return EXIT_FAILURE;
        memset(t.in, 1, t.bytes);
        double seconds = harness_median(time_batch, &t);
        if (*rank == '0')
            printf("%zu %.3f 0\n", t.bytes, seconds * 1e6);
        free(t.in);
        free(t.out);
    }
    return t.fd < 0;
}
