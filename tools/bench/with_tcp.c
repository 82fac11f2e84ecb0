/* The harness on bare TCP, which is the machine's limit between two hosts. Each sends the other
 * what their all-reduce moves, over one connection, and reduces nothing. BENCH_ADDRESS is the IPv4
 * address of rank 0. */
#include <arpa/inet.h>
#include <errno.h>
#include <netinet/tcp.h>
#include <stdlib.h>
#include <unistd.h>

#include "tools/bench/harness.h"

#define PORT 7490
#define PIECE_BYTES (256U << 10)
#define CONNECT_TRIES 500

static int link_fd;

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

static bool call(enum collective collective, float *in, float *out, size_t count)
{
    if (collective == ALL_REDUCE)
        exchange(link_fd, (char *)out, (char *)in, count * sizeof(float));
    return collective == ALL_REDUCE;
}

static double maximum(double own)
{
    double theirs = 0;
    exchange(link_fd, (char *)&own, (char *)&theirs, sizeof(own));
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
    link_fd = open_link(*rank == '0', &address);
    struct library library = {*rank != '0', 2, harness_heap, call, maximum, .unchecked = true};
    return link_fd < 0 ? EXIT_FAILURE : harness_run(&library, argc, argv);
}
