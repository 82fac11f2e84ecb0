/* Clients and strangers that break the protocol. Each is dropped with one line in the log. */
#include <arpa/inet.h>
#include <poll.h>
#include <stdlib.h>
#include <sys/eventfd.h>
#include <sys/socket.h>
#include <sys/un.h>

#include "client/group.h"
#include "proto/version.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"

#define SECRET 0x5ec2e7
#define PATIENCE_MS 60000
#define FLOOD_MAX 10000000

enum misuse { SCRIBBLE, FALSE_TAIL, FALSE_COPIES, FOREIGN_MEMORY, PAST_THE_ARENA, MISUSES };

static void fill_with_noise(void *bytes, size_t count)
{
    uint32_t state = 1;
    for (size_t i = 0; i < count; i++)
        ((uint8_t *)bytes)[i] = (uint8_t)((state = state * 1664525 + 1013904223) >> 24);
}

/* A broadcast from rank 0, into whatever the entry names. */
static void submit_by_hand(struct queue *queue, uint32_t region, uint64_t offset)
{
    struct queue_entry entry = {.bytes = queue_entry_bytes(0, 0),
                                .shape = {.kind = CALL_BROADCAST, .type = COLLD_I32, .count = 1},
                                .timeout_ms = -1,
                                .in_region = region,
                                .out_region = region,
                                .in_offset = offset,
                                .out_offset = offset};
    ring_write(queue->submit_ring, queue->submit_bytes, queue->submit_tail, &entry, sizeof(entry));
    queue->header->submit_tail = queue->submit_tail + entry.bytes;
}

static void misbehave(colld_group *group, enum misuse misuse)
{
    struct queue *queue = &group->queue;
    if (misuse == SCRIBBLE)
        fill_with_noise(queue->base, (size_t)(group->arena.base - queue->base));
    else if (misuse == FALSE_TAIL)
        queue->header->submit_tail = queue->submit_tail - 64;
    else if (misuse == FALSE_COPIES)
        queue->header->copies_done = 7;
    else if (misuse == FOREIGN_MEMORY)
        submit_by_hand(queue, REGION_FIRST_ID, 0); /* the id of rank 0's memory */
    else
        submit_by_hand(queue, REGION_ARENA, UINT64_MAX - 1);
    EXPECT(eventfd_write(queue->doorbell, 1) == 0);
}

/* Reads whatever comes until the other end hangs up. */
static void expect_hang_up(int fd)
{
    char bytes[4096];
    do
        EXPECT(poll(&(struct pollfd){.fd = fd, .events = POLLIN}, 1, PATIENCE_MS) == 1);
    while (recv(fd, bytes, sizeof(bytes), MSG_DONTWAIT) > 0);
}

static void suffer_rank_one(struct rank *rank)
{
    int *memory;
    if (rank->rank == 1) {
        await_phase(rank, 1);
        misbehave(rank->group, shared_state_of(rank)->variant);
        expect_hang_up(rank->client->fd);
        _exit(EXIT_SUCCESS);
    }
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, 2 * sizeof(int), (void **)&memory));
    memory[0] = SECRET;
    shared_state_of(rank)->phase = 1;
    EXPECT_STATUS(colld_broadcast(rank->group, memory + 1, 1, COLLD_I32, 0, NULL), COLLD_ERR_LOST);
    EXPECT_ERROR_HAS("rank 1 (pid ");
    EXPECT_ERROR_HAS("was dropped by its daemon");
    EXPECT(memory[0] == SECRET);
    EXPECT_OK(colld_free(memory));
}

START_TEST(a_client_that_abuses_its_queue_is_dropped)
{
    struct cluster *cluster = cluster_new(1, "");
    struct scenario bystander = bystander_start(cluster, "00");
    for (int misuse = 0; misuse < MISUSES; misuse++) {
        struct scenario scenario = scenario_start_on(
            cluster, (struct job_spec){.layout = "00", .run = suffer_rank_one}, misuse);
        job_wait(&scenario.job);
        ck_assert_int_eq(count_in_log(cluster, 0, "dropped the client"), misuse + 1);
    }
    ck_assert_int_eq(count_in_log(cluster, 0, "its queue is corrupt"), 3);
    ck_assert_int_eq(count_in_log(cluster, 0, "it named memory that is not its own"), 2);
    bystander_stop(&bystander);
    cluster_free(cluster);
}
END_TEST

static void report_copies_unseen(struct rank *rank)
{
    struct queue *queue = &rank->group->queue;
    struct queue_entry entry = {
        .bytes = queue_entry_bytes(0, 0),
        .shape = {.kind = CALL_ALL_REDUCE, .type = COLLD_U8, .op = COLLD_SUM, .count = 1UL << 50},
        .timeout_ms = -1};
    ring_write(queue->submit_ring, queue->submit_bytes, 0, &entry, sizeof(entry));
    queue->header->submit_tail = entry.bytes;
    EXPECT(eventfd_write(queue->doorbell, 1) == 0);
    AWAIT(queue->header->event_tail);
    queue->header->copies_done = 2 * queue->event_count;
    EXPECT(eventfd_write(queue->doorbell, 1) == 0);
    expect_hang_up(rank->client->fd);
    _exit(EXIT_SUCCESS);
}

/* The call has that many copies to come, so only their not having been asked for is wrong. */
START_TEST(a_client_that_reports_copies_ahead_of_the_daemon_is_dropped)
{
    struct scenario scenario = scenario_start("", "0", report_copies_unseen);
    job_wait(&scenario.job);
    ck_assert_int_eq(count_in_log(scenario.cluster, 0, "its queue is corrupt"), 1);
    cluster_free(scenario.cluster);
}
END_TEST

static int connect_to(const void *address, socklen_t bytes)
{
    int fd = socket(((const struct sockaddr *)address)->sa_family, SOCK_STREAM | SOCK_CLOEXEC, 0);
    EXPECT(fd >= 0 && connect(fd, address, bytes) == 0);
    return fd;
}

static void send_noise(int fd)
{
    char noise[512];
    fill_with_noise(noise, sizeof(noise));
    EXPECT(send(fd, noise, sizeof(noise), MSG_NOSIGNAL) == sizeof(noise));
}

/* Sends a request again and again, and reads nothing, until the daemon hangs up. */
static void flood(int fd, const uint8_t *request, size_t bytes)
{
    int sent = 0;
    while (sent < FLOOD_MAX && send(fd, request, bytes, MSG_NOSIGNAL) > 0)
        sent++;
    EXPECT(sent < FLOOD_MAX);
}

START_TEST(a_client_that_floods_the_socket_is_dropped)
{
    /* Each is a length, and then protobuf: field 2 is a hello, 3 an alloc, and 4 a free. */
    static const uint8_t hello[] = {4, 0, 0, 0, 2 << 3 | 2, 2, 1 << 3, CLIENT_PROTOCOL};
    static const uint8_t alloc_nothing[] = {2, 0, 0, 0, 3 << 3 | 2, 0};
    static const uint8_t free_foreign[] = {4, 0, 0, 0, 4 << 3 | 2, 2, 1 << 3, REGION_FIRST_ID};
    struct cluster *cluster = cluster_new(1, SHORT_PEER_TIMEOUT);
    struct scenario bystander = bystander_start(cluster, "00");
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    memcpy(address.sun_path, cluster->daemons[0].socket, sizeof(cluster->daemons[0].socket));
    for (int way = 0; way < 3; way++) {
        int fd = connect_to(&address, sizeof(address));
        ck_assert_int_eq(send(fd, hello, sizeof(hello), 0), sizeof(hello));
        if (way == 0)
            send_noise(fd);
        else if (way == 1)
            flood(fd, free_foreign, sizeof(free_foreign));
        else
            flood(fd, alloc_nothing, sizeof(alloc_nothing));
        expect_hang_up(fd);
        close(fd);
        ck_assert_int_eq(count_in_log(cluster, 0, "dropped the client"), way + 1);
    }
    ck_assert_int_eq(count_in_log(cluster, 0, "it floods the socket"), 1);
    bystander_stop(&bystander);
    cluster_free(cluster);
}
END_TEST

/* The two ports that the test's daemon listens on. */
static void find_ports(pid_t daemon, struct sockaddr_in ports[2])
{
    struct output output =
        shell("ss -Hltnp | awk '/pid=%d,/ { sub(/.*:/, \"\", $4); print $4 }'", daemon);
    char *at = output.text;
    for (int i = 0; i < 2; i++) {
        long port = strtol(at, &at, 10);
        ck_assert_msg(port > 0, "cannot find the daemon's ports: %s", output.text);
        ports[i] = (struct sockaddr_in){AF_INET, htons((uint16_t)port), {htonl(INADDR_LOOPBACK)}};
    }
    free(output.text);
}

START_TEST(a_stranger_that_sends_garbage_or_nothing_to_a_port_is_dropped)
{
    struct cluster *cluster = cluster_new(2, SHORT_PEER_TIMEOUT);
    struct scenario bystander = bystander_start(cluster, "01");
    struct sockaddr_in ports[2];
    int strangers[4];
    find_ports(cluster->daemons[0].pid, ports);
    int lines = count_in_log(cluster, 0, "\n");
    for (int i = 0; i < 4; i++) {
        strangers[i] = connect_to(&ports[i / 2], sizeof(ports[0]));
        if (i % 2)
            send_noise(strangers[i]);
    }
    for (int i = 0; i < 4; i++) {
        expect_hang_up(strangers[i]);
        close(strangers[i]);
    }
    ck_assert_int_eq(count_in_log(cluster, 0, "\n"), lines + 4);
    ck_assert_int_eq(count_in_log(cluster, 0, "dropped a connection to the data port"), 2);
    ck_assert_int_eq(count_in_log(cluster, 0, "dropped a connection to the "), 4);
    bystander_stop(&bystander);
    cluster_free(cluster);
}
END_TEST

SUITE(hostile)
{
    tcase_add_test(tests, a_client_that_abuses_its_queue_is_dropped);
    tcase_add_test(tests, a_client_that_reports_copies_ahead_of_the_daemon_is_dropped);
    tcase_add_test(tests, a_client_that_floods_the_socket_is_dropped);
    tcase_add_test(tests, a_stranger_that_sends_garbage_or_nothing_to_a_port_is_dropped);
}
