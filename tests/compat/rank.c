/* A rank that uses nothing but the last release's colld.h, and checks every result.
 *
 *     rank         makes every kind of call, then splits, shrinks and aborts
 *     rank stall   makes some calls; then the last rank keeps the others waiting until stdin ends
 */
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "colld.h"

#define COUNT_OF(array) (sizeof(array) / sizeof((array)[0]))
#define RANKS_MAX 8
#define COUNT_MAX ((size_t)300007) /* several chunks, and no multiple of anything */
#define BUFFER_BYTES ((RANKS_MAX * COUNT_MAX + 1) * sizeof(float))
#define POISON (-1.0F)
#define KEYS 3

struct job {
    colld_group *group;
    int rank, size;
    size_t count;
    float *in, *out;
};

static void require(bool holds, const struct job *job, int line)
{
    if (holds)
        return;
    fprintf(stderr, "%s:%d: failed on rank %d of %d, with count %zu; the last error is \"%s\"\n",
            __FILE__, line, job->rank, job->size, job->count, colld_last_error());
    _exit(EXIT_FAILURE);
}
#define REQUIRE(condition) require(condition, job, __LINE__)
#define OK(call) REQUIRE((call) == COLLD_OK)

static struct job in_group(const struct job *job, colld_group *group)
{
    return (struct job){group, colld_rank(group), colld_size(group), job->count, job->in, job->out};
}

/* Whole numbers, so that a sum is the same in any order. */
static float value(int rank, size_t index)
{
    return (float)((index * (2 * rank + 3) + 101 * (size_t)rank) % 8191);
}

/* Each rank's input is value(rank, 0), value(rank, 1) and so on. */
static void reset(const struct job *job)
{
    for (size_t i = 0; i <= job->size * job->count; i++) {
        job->in[i] = value(job->rank, i);
        job->out[i] = POISON;
    }
}

/* These two check a part of an output, and return what follows it. */
static const float *copied(const struct job *job, const float *out, int from, size_t first,
                           size_t count)
{
    for (size_t i = 0; i < count; i++)
        REQUIRE(out[i] == value(from, first + i));
    return out + count;
}

static const float *summed(const struct job *job, const float *out, size_t first, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        float sum = 0;
        for (int rank = 0; rank < job->size; rank++)
            sum += value(rank, first + i);
        REQUIRE(out[i] == sum);
    }
    return out + count;
}

static const float *gathered(const struct job *job, size_t first)
{
    const float *out = job->out;
    for (int from = 0; from < job->size; from++)
        out = copied(job, out, from, first, job->count);
    return out;
}

static void all_reduce(const struct job *job, const char *algorithm)
{
    colld_stats stats = {0};
    reset(job);
    OK(colld_all_reduce(job->group, job->in, job->out, job->count, COLLD_F32, COLLD_SUM,
                        &(colld_call){.algorithm = algorithm, .stats = &stats}));
    REQUIRE(*summed(job, job->out, 0, job->count) == POISON);
    REQUIRE(stats.algorithm[0]);
}

static void even_collectives(const struct job *job)
{
    size_t count = job->count;
    size_t own = job->rank * count;
    reset(job);
    OK(colld_all_reduce(job->group, job->in, job->in, count, COLLD_F32, COLLD_SUM, NULL));
    REQUIRE(*summed(job, job->in, 0, count) == value(job->rank, count));
    reset(job);
    OK(colld_reduce_scatter(job->group, job->in, job->out, count, COLLD_F32, COLLD_SUM, NULL));
    REQUIRE(*summed(job, job->out, own, count) == POISON);
    reset(job);
    OK(colld_all_gather(job->group, job->in, job->out, count, COLLD_F32, NULL));
    REQUIRE(*gathered(job, 0) == POISON);
    reset(job);
    OK(colld_all_to_all(job->group, job->in, job->out, count, COLLD_F32, NULL));
    REQUIRE(*gathered(job, own) == POISON);
    OK(colld_barrier(job->group, NULL));
}

static void rooted_collectives(const struct job *job, int root)
{
    size_t count = job->count;
    reset(job);
    OK(colld_reduce(job->group, job->in, job->out, count, COLLD_F32, COLLD_SUM, root, NULL));
    REQUIRE(*summed(job, job->out, 0, job->rank == root ? count : 0) == POISON);
    reset(job);
    OK(colld_gather(job->group, job->in, job->out, count, COLLD_F32, root, NULL));
    REQUIRE(*(job->rank == root ? gathered(job, 0) : job->out) == POISON);
    reset(job);
    OK(colld_scatter(job->group, job->in, job->out, count, COLLD_F32, root, NULL));
    REQUIRE(*copied(job, job->out, root, job->rank * count, count) == POISON);
    OK(colld_broadcast(job->group, job->in, count, COLLD_F32, root, NULL));
    REQUIRE(*copied(job, job->in, root, 0, count) == value(job->rank, count));
}

static size_t block(const struct job *job, int from, int to)
{
    return job->count / (1 + (from + 2 * to) % 3);
}

static size_t blocks_before(const struct job *job, int from, int to)
{
    size_t total = 0;
    for (int other = 0; other < to; other++)
        total += block(job, from, other);
    return total;
}

static void uneven_collectives(const struct job *job)
{
    size_t counts[RANKS_MAX], sent[RANKS_MAX], received[RANKS_MAX];
    for (int other = 0; other < job->size; other++) {
        counts[other] = block(job, 0, other);
        sent[other] = block(job, job->rank, other);
        received[other] = block(job, other, job->rank);
    }
    reset(job);
    OK(colld_reduce_scatter_v(job->group, job->in, job->out, counts, COLLD_F32, COLLD_SUM, NULL));
    REQUIRE(*summed(job, job->out, blocks_before(job, 0, job->rank), block(job, 0, job->rank)) ==
            POISON);
    reset(job);
    OK(colld_all_gather_v(job->group, job->in, job->out, counts, COLLD_F32, NULL));
    const float *out = job->out;
    for (int from = 0; from < job->size; from++)
        out = copied(job, out, from, 0, block(job, 0, from));
    REQUIRE(*out == POISON);
    reset(job);
    OK(colld_all_to_all_v(job->group, job->in, sent, job->out, received, COLLD_F32, NULL));
    out = job->out;
    for (int from = 0; from < job->size; from++)
        out = copied(job, out, from, blocks_before(job, from, job->rank),
                     block(job, from, job->rank));
    REQUIRE(*out == POISON);
}

static void finish(const struct job *job, colld_request *request)
{
    OK(colld_wait(request, -1));
    colld_release(request);
}

/* Each rank submits the keys in an order of its own. */
static void keyed_calls(const struct job *job)
{
    static const char *const keys[KEYS] = {"a", "b", "c"};
    colld_request *requests[KEYS];
    size_t count = job->size * job->count / KEYS;
    reset(job);
    for (int i = 0; i < KEYS; i++) {
        int key = (i + job->rank) % KEYS;
        OK(colld_all_reduce(job->group, job->in + key * count, job->out + key * count, count,
                            COLLD_F32, COLLD_SUM,
                            &(colld_call){.key = keys[key], .request = &requests[i]}));
    }
    for (int i = 0; i < KEYS; i++)
        finish(job, requests[i]);
    REQUIRE(*summed(job, job->out, 0, KEYS * count) == POISON);
}

static void sends(const struct job *job)
{
    static uint64_t tag;
    for (int distance = 1; distance < job->size; distance++) {
        int from = (job->rank + job->size - distance) % job->size;
        colld_request *send;
        colld_stats stats = {0};
        reset(job);
        OK(colld_send(job->group, job->in, job->count, COLLD_F32,
                      (job->rank + distance) % job->size, ++tag, &(colld_call){.request = &send}));
        OK(colld_recv(job->group, job->out, job->count, COLLD_F32,
                      distance % 2 ? from : COLLD_ANY_RANK, tag, &(colld_call){.stats = &stats}));
        finish(job, send);
        REQUIRE(stats.source == from && *copied(job, job->out, from, 0, job->count) == POISON);
    }
}

static void every_call(struct job job)
{
    static const size_t counts[] = {1, 67, 5003, COUNT_MAX};
    static const char *const algorithms[] = {NULL, "direct", "ring", "tree"};
    for (size_t i = 0; i < COUNT_OF(counts); i++) {
        job.count = counts[i];
        for (size_t j = 0; j < COUNT_OF(algorithms); j++)
            all_reduce(&job, algorithms[j]);
        even_collectives(&job);
        rooted_collectives(&job, (int)i % job.size);
        uneven_collectives(&job);
        keyed_calls(&job);
        sends(&job);
    }
}

/* In a reproducible group of the same ranks, a sum that rounds equals a loop over the ranks. */
static void reproducible_sum(const struct job *job)
{
    colld_group *group;
    OK(colld_split(job->group, 0, 0, &(colld_join_options){.flags = COLLD_REPRODUCIBLE}, &group));
    for (size_t i = 0; i < job->count; i++)
        job->in[i] = value(job->rank, i) / 7;
    OK(colld_all_reduce(group, job->in, job->out, job->count, COLLD_F32, COLLD_SUM, NULL));
    for (size_t i = 0; i < job->count; i++) {
        float sum = 0;
        for (int rank = 0; rank < job->size; rank++)
            sum += value(rank, i) / 7;
        REQUIRE(job->out[i] == sum);
    }
    OK(colld_leave(group));
}

static void split_in_two(const struct job *job)
{
    colld_group *group;
    OK(colld_split(job->group, job->rank % 2, -job->rank, NULL, &group));
    struct job part = in_group(job, group);
    REQUIRE(part.size == (job->size + 1 - job->rank % 2) / 2);
    REQUIRE(part.rank == part.size - 1 - job->rank / 2);
    REQUIRE(colld_parent_rank(group, part.rank) == job->rank);
    even_collectives(&part);
    OK(colld_leave(group));
}

/* A call that races with a failure may end either way, so the one after it is checked. */
static void expect_broken(const struct job *job, colld_status wanted, const char *words)
{
    REQUIRE(colld_barrier(job->group, NULL) == wanted && strstr(colld_last_error(), words));
}

static void lose_a_rank_and_shrink(const struct job *job)
{
    char culprit[32];
    colld_group *group;
    colld_barrier(job->group, NULL);
    if (job->rank == job->size - 1)
        _exit(EXIT_SUCCESS);
    snprintf(culprit, sizeof(culprit), "rank %d (pid ", job->size - 1);
    expect_broken(job, COLLD_ERR_LOST, culprit);
    OK(colld_shrink(job->group, NULL, 0, job->size - 1, NULL, &group));
    struct job survivors = in_group(job, group);
    REQUIRE(survivors.size == job->size - 1 && survivors.rank == job->rank);
    even_collectives(&survivors);

    colld_barrier(group, NULL);
    if (job->rank == 0)
        OK(colld_abort(group, "that is all"));
    expect_broken(&survivors, COLLD_ERR_ABORTED, "that is all");
    colld_leave(group);
}

static void stall(const struct job *job)
{
    even_collectives(job);
    puts("stalling");
    fflush(stdout);
    if (job->rank == job->size - 1)
        REQUIRE(getchar() == EOF);
    REQUIRE(colld_barrier(job->group, NULL) == COLLD_ERR_ABORTED);
}

int main(int argc, char **argv)
{
    static float plain[2][BUFFER_BYTES / sizeof(float)];
    struct job *job = &(struct job){.count = 1001, .in = plain[0], .out = plain[1]};
    colld_client *client;
    OK(colld_connect(NULL, &client));
    OK(colld_join_env(client, &(colld_join_options){.timeout_ms = 60000}, &job->group));
    *job = in_group(job, job->group);
    REQUIRE(job->size <= RANKS_MAX);
    if (argc > 1 && strcmp(argv[1], "stall") == 0) {
        stall(job);
    } else {
        every_call(*job);
        OK(colld_alloc(client, COLLD_HOST, BUFFER_BYTES, (void **)&job->in));
        OK(colld_alloc(client, COLLD_HOST, BUFFER_BYTES, (void **)&job->out));
        every_call(*job);
        reproducible_sum(job);
        split_in_two(job);
        lose_a_rank_and_shrink(job);
    }
    colld_disconnect(client);
    return EXIT_SUCCESS;
}
