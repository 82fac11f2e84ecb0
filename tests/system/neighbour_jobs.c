/* The neighbours. A rank finds the scale in its shared state's `variant`. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <unistd.h>

#include "daemon/base/address.h"
#include "daemon/net/resolver.h"
#include "tests/support/hosts.h"
#include "tests/support/suite.h"
#include "tests/support/usage.h"
#include "tests/system/neighbours.h"

#define EARLY_BYTES 8192
#define CROWD_MAX 512
#define ATTEMPTS_MAX 100000

static int scale_of(const struct rank *rank)
{
    return shared_state_of(rank)->variant;
}

static int calls_of(const struct rank *rank)
{
    return scale_of(rank) > 1 ? 60000 : 200;
}

static struct scenario start(const struct neighbourhood *place, const char *layout, bool joins,
                             void (*run)(struct rank *rank))
{
    struct job_spec spec = {
        .layout = layout, .options.timeout_ms = 200000, .unjoined = !joins, .run = run};
    return scenario_start_on(place->cluster, spec, place->scale);
}

static void run_through(const struct neighbourhood *place, const char *layout, bool joins,
                        void (*run)(struct rank *rank))
{
    struct scenario scenario = start(place, layout, joins, run);
    job_wait(&scenario.job);
}

/* Every rank arrives once it holds all that it can get, and lets go in phase 1. */
static void run_holding(const struct neighbourhood *place, const char *layout, bool joins,
                        void (*run)(struct rank *rank))
{
    struct scenario scenario = start(place, layout, joins, run);
    await_arrivals(&scenario, scenario.job.size);
    steady_await_progress(place);
    set_phase(&scenario, 1);
    job_wait(&scenario.job);
}

static void hold(const struct rank *rank)
{
    arrive(rank);
    await_phase(rank, 1);
}

static colld_request **requests_new(int count)
{
    colld_request **requests = calloc((size_t)count, sizeof(colld_request *));
    EXPECT(requests);
    return requests;
}

static void finish_all(colld_request **requests, int count)
{
    for (int i = 0; i < count; i++) {
        EXPECT_OK(colld_wait(requests[i], -1));
        colld_release(requests[i]);
    }
    free(requests);
}

/* Message `i` of a sender is a window on its words that starts at word `i`. */
static void send_early(struct rank *rank, size_t words)
{
    int calls = calls_of(rank);
    uint32_t *data = pages_new(((size_t)calls + words) * sizeof(*data));
    if (rank->rank == 0) {
        hold(rank);
        for (int from = rank->size - 1; from > 0; from--) {
            for (uint32_t i = 0; i < (uint32_t)calls; i++) {
                EXPECT_OK(colld_recv(rank->group, data, words, COLLD_U32, from, 7, NULL));
                EXPECT(data[0] == i * (uint32_t)from &&
                       data[words - 1] == (i + (uint32_t)words - 1) * (uint32_t)from);
            }
        }
        return;
    }
    colld_request **requests = requests_new(calls);
    for (uint32_t i = 0; i < (size_t)calls + words; i++)
        data[i] = i * (uint32_t)rank->rank;
    for (int i = 0; i < calls; i++)
        EXPECT_OK(colld_send(rank->group, data + i, words, COLLD_U32, 0, 7,
                             &(colld_call){.request = &requests[i]}));
    arrive(rank);
    finish_all(requests, calls);
}

static void send_blocks_early(struct rank *rank)
{
    send_early(rank, EARLY_BYTES / 4);
}

static void early_sends(const struct neighbourhood *place)
{
    run_holding(place, "01111", true, send_blocks_early);
}

static void send_words_early(struct rank *rank)
{
    send_early(rank, 1);
}

static void receives_by_sender(const struct neighbourhood *place)
{
    run_holding(place, "001", true, send_words_early);
}

static void send_and_exit(struct rank *rank)
{
    static uint32_t word;
    colld_request *request;
    for (int i = 0; rank->rank && i < calls_of(rank); i++)
        EXPECT_OK(colld_send(rank->group, &word, 1, COLLD_U32, 0, (uint64_t)i,
                             &(colld_call){.request = &request}));
    hold(rank);
    _exit(EXIT_SUCCESS);
}

static void abandoned_sends(const struct neighbourhood *place)
{
    run_holding(place, "0011", true, send_and_exit);
}

/* No two ranks use the same key, so nothing ever matches. */
static void make_lonely_calls(struct rank *rank)
{
    static float values[1024];
    colld_status status = COLLD_OK;
    for (int i = 0; !status && i < calls_of(rank); i++) {
        struct text key;
        colld_request *request;
        text_set(&key, "%d %200d", rank->rank, i);
        status = colld_all_reduce(rank->group, values, values, 1024, COLLD_F32, COLLD_SUM,
                                  &(colld_call){.key = key.chars, .request = &request});
    }
    if (status)
        EXPECT_STATUS(status, COLLD_ERR_LIMIT);
    hold(rank);
    _exit(EXIT_SUCCESS);
}

static void unmatched_keys(const struct neighbourhood *place)
{
    run_holding(place, "01", true, make_lonely_calls);
}

static void fill_memory_and_exit(struct rank *rank)
{
    size_t bytes = (size_t)scale_of(rank) << 24;
    void *memory;
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, bytes, &memory));
    memset(memory, 1, bytes);
    _exit(EXIT_SUCCESS);
}

static void large_exit(const struct neighbourhood *place)
{
    run_through(place, "00", false, fill_memory_and_exit);
}

/* The first sizes are past the limit on a file's size. The short run stops at those that stay
 * sparse. */
static void allocate_until_refused(struct rank *rank)
{
    size_t least = scale_of(rank) > 1 ? 4096 : (size_t)1 << 30;
    for (size_t bytes = (size_t)33 << 28; bytes >= least; bytes /= 2) {
        void *memory;
        colld_status status = COLLD_OK;
        for (int i = 0; !status && i < ATTEMPTS_MAX; i++)
            status = colld_alloc(rank->client, COLLD_HOST, bytes, &memory);
        EXPECT_STATUS(status, COLLD_ERR_LIMIT);
    }
    hold(rank);
    _exit(EXIT_SUCCESS);
}

static void all_the_memory(const struct neighbourhood *place)
{
    run_holding(place, "0", false, allocate_until_refused);
}

static void raise_descriptor_limit(void)
{
    struct rlimit limit;
    EXPECT(getrlimit(RLIMIT_NOFILE, &limit) == 0);
    limit.rlim_cur = limit.rlim_max;
    EXPECT(setrlimit(RLIMIT_NOFILE, &limit) == 0);
}

/* And then to the network port, as a stranger who says nothing. */
static void connect_until_refused(struct rank *rank)
{
    colld_status status = COLLD_OK;
    raise_descriptor_limit();
    for (int i = 0; !status && i < ATTEMPTS_MAX; i++)
        status = colld_connect(rank->cluster->daemons[rank->daemon].socket, &(colld_client *){0});
    EXPECT_STATUS(status, COLLD_ERR_LIMIT);
    struct address port;
    EXPECT(address_parse(&port, rank->cluster->daemons[rank->daemon].address));
    for (int i = 0; i < 100 + 10 * scale_of(rank); i++)
        EXPECT(connect(socket(AF_INET, SOCK_STREAM, 0), &port.any, port.length) == 0);
    hold(rank);
    _exit(EXIT_SUCCESS);
}

static void all_the_descriptors(const struct neighbourhood *place)
{
    run_holding(place, "01", false, connect_until_refused);
}

/* Each of two processes is many ranks, which exchange a word a pair, split and shrink. */
static void be_a_crowd(struct rank *rank)
{
    static colld_group *groups[CROWD_MAX];
    static uint32_t in[CROWD_MAX][2 * CROWD_MAX];
    static uint32_t out[CROWD_MAX][2 * CROWD_MAX];
    int count = scale_of(rank) > 1 ? CROWD_MAX : 16;
    int first = rank->rank * count;
    raise_descriptor_limit();
    colld_request **requests = requests_new(count);
    for (int i = 0; i < count; i++) {
        rank->options.request = &requests[i];
        EXPECT_OK(
            colld_join(rank->client, rank->name, first + i, 2 * count, &rank->options, &groups[i]));
    }
    finish_all(requests, count);

    requests = requests_new(count);
    for (int i = 0; i < count; i++) {
        for (int to = 0; to < 2 * count; to++)
            in[i][to] = (uint32_t)((first + i) << 16 | to);
        EXPECT_OK(colld_all_to_all(groups[i], in[i], out[i], 1, COLLD_U32,
                                   &(colld_call){.request = &requests[i]}));
    }
    finish_all(requests, count);
    for (int i = 0; i < count; i++)
        for (int from = 0; from < 2 * count; from++)
            EXPECT(out[i][from] == (uint32_t)(from << 16 | (first + i)));

    for (int splits = 0; splits < 2; splits++) {
        static colld_group *next[CROWD_MAX];
        requests = requests_new(count);
        for (int i = 0; i < count; i++) {
            colld_join_options options = {.request = &requests[i]};
            EXPECT_OK(splits ? colld_split(groups[i], i % 2, 0, &options, &next[i])
                             : colld_shrink(groups[i], NULL, 0, 2 * count, &options, &next[i]));
        }
        finish_all(requests, count);
        for (int i = 0; i < count; i++) {
            EXPECT(colld_size(next[i]) == (splits ? count : 2 * count));
            EXPECT_OK(colld_leave(groups[i]));
            groups[i] = next[i];
        }
    }
}

static void crowd(const struct neighbourhood *place)
{
    run_through(place, "01", false, be_a_crowd);
}

static void disagree_again_and_again(struct rank *rank)
{
    for (int i = 0; i < 5 * scale_of(rank); i++) {
        struct text name;
        float values[2] = {0};
        text_set(&name, "%s/%0200d", rank->name, i);
        EXPECT_OK(
            colld_join(rank->client, name.chars, rank->rank, 2, &rank->options, &rank->group));
        EXPECT_STATUS(colld_all_reduce(rank->group, values, values, 1 + (size_t)rank->rank,
                                       COLLD_F32, COLLD_SUM, NULL),
                      COLLD_ERR_MISMATCH);
        colld_leave(rank->group);
    }
}

static void mismatches(const struct neighbourhood *place)
{
    run_through(place, "01", false, disagree_again_and_again);
}

static struct text silent_port(void)
{
    struct address port;
    int fd = socket(AF_INET, SOCK_STREAM, 0);
    EXPECT(address_parse(&port, "127.0.0.1:0") && bind(fd, &port.any, port.length) == 0 &&
           listen(fd, 4) == 0 && getsockname(fd, &port.any, &port.length) == 0);
    struct text address;
    text_set(&address, "127.0.0.1:%u", address_port(&port));
    return address;
}

/* Each join has a coordinator of its own, whose port or whose name gets no answer. */
static void join_nowhere(struct rank *rank)
{
    int count = 350 + 40 * scale_of(rank);
    colld_request **requests = requests_new(count);
    raise_descriptor_limit();
    for (int i = 0; i < count; i++) {
        struct text coordinator = silent_port();
        if (i % 4 == 0 && neighbours_name_server >= 0)
            text_set(&coordinator, "%s-%d.test.", rank->name, i);
        colld_join_options options = {coordinator.chars, -1, .request = &requests[i]};
        EXPECT_OK(colld_join(rank->client, rank->name, 0, 2, &options, &rank->group));
    }
    hold(rank);
    for (int i = 0; i < count; i++) {
        colld_status status = colld_wait(requests[i], 0);
        EXPECT_STATUS(status, status == COLLD_PENDING ? status : COLLD_ERR_LIMIT);
    }
    _exit(EXIT_SUCCESS);
}

static void hopeless_joins(const struct neighbourhood *place)
{
    pid_t daemon = place->cluster->daemons[0].pid;
    long before = usage_fds(daemon);
    run_holding(place, "0", false, join_nowhere);
    /* The steady job may have opened more links, and lookups cannot be called off. */
    AWAIT(usage_fds(daemon) <= before + RESOLVER_LOOKUPS_MAX);
}

static void sum_until_lost(struct rank *rank)
{
    colld_status status = checked_sum(rank->group, 1 << 20, 0);
    arrive(rank);
    for (uint32_t round = 1; !status; round++)
        status = checked_sum(rank->group, 1 << 20, round);
    EXPECT_STATUS(status, COLLD_ERR_LOST);
}

static void stopped_and_killed(const struct neighbourhood *place)
{
    struct scenario scenario = start(place, "010", true, sum_until_lost);
    await_arrivals(&scenario, 3);
    freeze(scenario.job.pids[1]);
    steady_await_progress(place);
    job_kill(&scenario.job, 1);
    job_wait(&scenario.job);
}

/* Rank 0 leaves at once. Later rank 2 dies, while rank 1 waits for it. */
static void outlive_a_host(struct rank *rank)
{
    EXPECT_OK(colld_barrier(rank->group, NULL));
    if (rank->rank == 0)
        return;
    hold(rank);
    if (rank->rank == 2)
        _exit(EXIT_SUCCESS);
    EXPECT_STATUS(colld_recv(rank->group, &(int){0}, 1, COLLD_I32, 2, 0, NULL), COLLD_ERR_LOST);
}

static void host_that_leaves(const struct neighbourhood *place)
{
    int visitor = hosts_add(place->cluster, "--workers 1");
    struct scenario scenario = start(place, "201", true, outlive_a_host);
    ck_assert_int_eq(wait_for_exit(scenario.job.pids[0]), 0);
    scenario.job.pids[0] = 0;
    await_arrivals(&scenario, 2);
    ck_assert_int_eq(cluster_end_daemon(place->cluster, visitor, SIGTERM), 0);
    place->cluster->count--;
    set_phase(&scenario, 1);
    job_wait(&scenario.job);
}

const struct neighbour neighbours[] = {
    {"all-the-descriptors", all_the_descriptors},
    {"all-the-memory", all_the_memory},
    {"early-sends", early_sends},
    {"receives-by-sender", receives_by_sender},
    {"abandoned-sends", abandoned_sends},
    {"unmatched-keys", unmatched_keys},
    {"large-exit", large_exit},
    {"mismatches", mismatches},
    {"crowd", crowd},
    {"hopeless-joins", hopeless_joins},
    {"stopped-and-killed", stopped_and_killed},
    {"host-that-leaves", host_that_leaves},
    {NULL, NULL},
};
