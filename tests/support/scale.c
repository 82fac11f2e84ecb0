#include "tests/support/scale.h"

#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/checked_call.h"
#include "tests/support/usage.h"

#define RANKS_PER_DAEMON 4
#define LARGE_COUNT (1 << 20)

/* Hundreds of processes that polled for their turn would take the processors from the daemons. */
struct shared_state {
    pthread_barrier_t everyone, survivors; /* the test's own process is a party to both */
    int victim, calls;
    const struct block_call *block_calls;
    uint64_t began[JOB_MAX], ended[JOB_MAX];
};

static struct shared_state *shared_state_new(int ranks)
{
    struct shared_state *shared = shared_memory(sizeof(*shared));
    pthread_barrierattr_t attributes;
    EXPECT(ranks <= JOB_MAX);
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->everyone, &attributes, (unsigned)ranks + 1);
    pthread_barrier_init(&shared->survivors, &attributes, (unsigned)ranks);
    return shared;
}

static uint64_t latest(const uint64_t *times, int count)
{
    uint64_t time = 0;
    for (int i = 0; i < count; i++)
        time = max_u64(time, times[i]);
    return time;
}

static uint64_t span_of(const struct shared_state *shared, int count)
{
    uint64_t earliest = NEVER;
    for (int i = 0; i < count; i++)
        earliest = min_u64(earliest, shared->began[i]);
    return latest(shared->ended, count) - earliest;
}

/* The test's process looks at the daemons in between. */
static void pause_for_test(struct shared_state *shared)
{
    pthread_barrier_wait(&shared->everyone);
    pthread_barrier_wait(&shared->everyone);
}

static struct daemon_load measure_load(struct shared_state *shared, const struct cluster *cluster)
{
    struct daemon_load load = {0};
    pthread_barrier_wait(&shared->everyone);
    for (int i = 0; i < cluster->count; i++) {
        pid_t pid = cluster->daemons[i].pid;
        load.fds = max_u64(load.fds, (uint64_t)usage_fds(pid));
        load.private_bytes = max_u64(load.private_bytes, usage_bytes(pid, "RssAnon"));
        load.resident_bytes = max_u64(load.resident_bytes, usage_bytes(pid, "VmRSS"));
        load.links = max_u64(load.links, (uint64_t)cluster_status(cluster, i, "links"));
    }
    return load;
}

static void sum_ramps(const struct rank *rank, uint32_t count)
{
    uint32_t *data = xcalloc(count, sizeof(*data));
    uint32_t size = (uint32_t)rank->size;
    for (uint32_t i = 0; i < count; i++)
        data[i] = (i + 1) * (uint32_t)(rank->rank + 1);
    EXPECT_OK(colld_all_reduce(rank->group, data, data, count, COLLD_U32, COLLD_SUM, NULL));
    for (uint32_t i = 0; i < count; i++)
        EXPECT(data[i] == (i + 1) * (size * (size + 1) / 2));
    free(data);
}

static void be_one_of_many(struct rank *rank)
{
    struct shared_state *shared = rank->argument;
    pause_for_test(shared);
    shared->began[rank->rank] = clock_now();
    EXPECT_OK(
        colld_join(rank->client, rank->name, rank->rank, rank->size, &rank->options, &rank->group));
    shared->ended[rank->rank] = clock_now();
    pthread_barrier_wait(&shared->everyone);
    sum_ramps(rank, 2);
    pause_for_test(shared);
    sum_ramps(rank, LARGE_COUNT);
    pthread_barrier_wait(&shared->everyone);
    if (rank->rank == shared->victim)
        AWAIT(false);
    struct text culprit;
    text_set(&culprit, "rank %d (pid", shared->victim);
    EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_LOST);
    shared->ended[rank->rank] = clock_now();
    EXPECT_ERROR_HAS(culprit.chars);
    pthread_barrier_wait(&shared->survivors);
}

struct wide_group scale_wide_group(int daemons)
{
    int size = daemons * RANKS_PER_DAEMON;
    int daemon_of[JOB_MAX];
    struct wide_group result;
    struct shared_state *shared = shared_state_new(size);
    shared->victim = size * 2 / 3;
    for (int rank = 0; rank < size; rank++)
        daemon_of[rank] = rank / RANKS_PER_DAEMON;
    struct cluster *cluster = cluster_new(daemons, "");
    struct test_job job = job_start(cluster, (struct job_spec){.daemon_of = daemon_of,
                                                               .size = size,
                                                               .unjoined = true,
                                                               .run = be_one_of_many,
                                                               .argument = shared});
    result.idle = measure_load(shared, cluster);
    pause_for_test(shared);
    result.join_ns = span_of(shared, size);
    result.after_small = measure_load(shared, cluster);
    pthread_barrier_wait(&shared->everyone);
    result.after_large = measure_load(shared, cluster);
    uint64_t killed = clock_now();
    job_kill(&job, shared->victim);
    pthread_barrier_wait(&shared->survivors);
    result.report_ns = latest(shared->ended, size) - killed;
    job_wait(&job);
    cluster_free(cluster);
    return result;
}

static void be_one_of_a_pair(struct rank *rank)
{
    struct shared_state *shared = rank->argument;
    char name[32];
    snprintf(name, sizeof(name), "pair%d", rank->rank / 2);
    EXPECT_OK(colld_join(rank->client, name, rank->rank % 2, 2, &rank->options, &rank->group));
    pause_for_test(shared);
    shared->began[rank->rank] = clock_now();
    for (int call = 0; call < shared->calls; call++)
        checked_call_run(rank,
                         &(struct checked_call){.kind = CALL_ALL_REDUCE,
                                                .type = COLLD_I64,
                                                .op = COLLD_SUM,
                                                .count = call % 10 ? 16 : 20000,
                                                .seed = (uint64_t)call * JOB_MAX + rank->rank / 2});
    shared->ended[rank->rank] = clock_now();
}

uint64_t scale_busy_groups(int groups, int calls)
{
    static const int daemon_of[JOB_MAX];
    struct shared_state *shared = shared_state_new(2 * groups);
    struct cluster *cluster = cluster_new(1, "");
    shared->calls = calls;
    struct test_job job = job_start(cluster, (struct job_spec){.daemon_of = daemon_of,
                                                               .size = 2 * groups,
                                                               .unjoined = true,
                                                               .run = be_one_of_a_pair,
                                                               .argument = shared});
    pthread_barrier_wait(&shared->everyone);
    EXPECT(cluster_status(cluster, 0, "groups") == groups);
    pthread_barrier_wait(&shared->everyone);
    job_wait(&job);
    cluster_free(cluster);
    return span_of(shared, 2 * groups);
}

static size_t block_count(struct block_call call, int from, int to)
{
    return call.kind == CALL_ALL_TO_ALL_V ? call.count + (size_t)(from + 2 * to) % 3 - 1
                                          : call.count;
}

static uint32_t block_value(struct block_call call, int from, int to, size_t index)
{
    return (uint32_t)hash_mix(
        (uint64_t)from << 32 | (call.kind == CALL_ALL_GATHER ? 0 : (uint32_t)to), index);
}

/* checked_call_run() would take time in the square of the ranks, on each of them. */
static void make_block_call(const struct rank *rank, struct block_call call)
{
    size_t counts[2][JOB_MAX];
    uint32_t *in = xcalloc((size_t)rank->size * (call.count + 1), sizeof(uint32_t));
    uint32_t *out = xcalloc((size_t)rank->size * (call.count + 1), sizeof(uint32_t));
    size_t at = 0;
    for (int other = 0; other < rank->size; other++) {
        counts[0][other] = block_count(call, rank->rank, other);
        counts[1][other] = block_count(call, other, rank->rank);
        for (size_t i = 0; i < counts[0][other]; i++)
            in[at++] = block_value(call, rank->rank, other, i);
    }
    if (call.kind == CALL_ALL_TO_ALL_V)
        EXPECT_OK(colld_all_to_all_v(rank->group, in, counts[0], out, counts[1], COLLD_U32, NULL));
    else if (call.kind == CALL_ALL_TO_ALL)
        EXPECT_OK(colld_all_to_all(rank->group, in, out, call.count, COLLD_U32, NULL));
    else if (call.kind == CALL_ALL_GATHER)
        EXPECT_OK(colld_all_gather(rank->group, in, out, call.count, COLLD_U32, NULL));
    else
        EXPECT_OK(
            colld_reduce_scatter(rank->group, in, out, call.count, COLLD_U32, COLLD_BXOR, NULL));
    at = 0;
    for (int other = 0; other < rank->size; other++)
        for (size_t i = 0; i < counts[1][other]; i++)
            out[call.kind == CALL_REDUCE_SCATTER ? i : at++] ^=
                block_value(call, other, rank->rank, i);
    for (size_t i = 0; i < (size_t)rank->size * (call.count + 1); i++)
        EXPECT_MSG(!out[i], "rank %d: element %zu of %s is wrong", rank->rank, i,
                   kind_name(call.kind));
    free(in);
    free(out);
}

static void make_each_call(struct rank *rank)
{
    struct shared_state *shared = rank->argument;
    for (int i = 0; i < shared->calls; i++) {
        pause_for_test(shared);
        make_block_call(rank, shared->block_calls[i]);
    }
    pause_for_test(shared);
}

void scale_many_ranks(int ranks, bool alternating, struct block_call *calls, size_t count)
{
    int daemon_of[JOB_MAX];
    struct shared_state *shared = shared_state_new(ranks);
    struct cluster *cluster = cluster_new(2, "");
    for (int rank = 0; rank < ranks; rank++)
        daemon_of[rank] = alternating ? rank % 2 : rank >= ranks / 2;
    shared->calls = (int)count;
    shared->block_calls = calls;
    struct test_job job = job_start(cluster, (struct job_spec){.daemon_of = daemon_of,
                                                               .size = ranks,
                                                               .run = make_each_call,
                                                               .argument = shared});
    uint64_t cpu[2] = {0};
    uint64_t resident[2] = {0};
    for (size_t i = 0; i <= count; i++) {
        pthread_barrier_wait(&shared->everyone);
        for (int daemon = 0; daemon < 2; daemon++) {
            pid_t pid = cluster->daemons[daemon].pid;
            if (i) {
                uint64_t peak = max_u64(usage_bytes(pid, "VmHWM"), resident[daemon]);
                calls[i - 1].cpu_ns += usage_cpu_ns(pid) - cpu[daemon];
                calls[i - 1].growth_bytes =
                    max_u64(calls[i - 1].growth_bytes, peak - resident[daemon]);
            }
            usage_reset_peak(pid);
            cpu[daemon] = usage_cpu_ns(pid);
            resident[daemon] = usage_bytes(pid, "VmRSS");
        }
        pthread_barrier_wait(&shared->everyone);
    }
    job_wait(&job);
    cluster_free(cluster);
}

void scale_hold_groups(const struct rank *rank, colld_client *client, int groups)
{
    struct rlimit files;
    EXPECT(getrlimit(RLIMIT_NOFILE, &files) == 0);
    files.rlim_cur = files.rlim_max;
    EXPECT(setrlimit(RLIMIT_NOFILE, &files) == 0);
    for (int i = 0; i < groups; i++) {
        char name[32];
        colld_group *group;
        snprintf(name, sizeof(name), "idle%d", i);
        EXPECT_OK(colld_join(client, name, rank->rank, rank->size, &rank->options, &group));
        EXPECT_OK(colld_barrier(group, NULL));
    }
}

void scale_shuffled_keys(const struct rank *rank, int keys)
{
    static const int64_t primes[] = {1, 59999, 7919, 104729, 31};
    int64_t *values = xcalloc((size_t)keys, sizeof(*values));
    colld_request **requests = xcalloc((size_t)keys, sizeof(*requests));
    bool last = rank->rank == rank->size - 1;
    if (last)
        EXPECT_OK(colld_barrier(rank->group, NULL));
    for (int64_t i = 0; i < keys; i++) {
        char name[32];
        int64_t key = i * primes[rank->rank] % keys;
        snprintf(name, sizeof(name), "layer.%d", (int)key);
        values[key] = key * (rank->rank + 1);
        EXPECT_OK(colld_all_reduce(rank->group, &values[key], &values[key], 1, COLLD_I64, COLLD_SUM,
                                   &(colld_call){.key = name, .request = &requests[key]}));
    }
    if (!last)
        EXPECT_OK(colld_barrier(rank->group, NULL));
    for (int64_t key = 0; key < keys; key++) {
        EXPECT_OK(colld_wait(requests[key], -1));
        colld_release(requests[key]);
        EXPECT(values[key] == key * rank->size * (rank->size + 1) / 2);
    }
    free(values);
    free(requests);
}
