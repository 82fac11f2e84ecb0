#include <unistd.h>

#include "proto/support/clock.h"
#include "tests/system/soak.h"

#define COUNT_MAX 150000
#define BUFFER_BYTES (sizeof(uint32_t) * COUNT_MAX * (SOAK_RANKS_MAX + SOAK_NEWCOMERS))
#define ROUNDS_AFTER_SHRINK 2
/* Between calls, so that a fault may also find a rank, or a daemon, asleep. */
#define THINK_US 2000

enum kind { ALL_REDUCE, KEYED_ALL_REDUCE, ALL_GATHER, BROADCAST, ALL_TO_ALL, RING, KINDS };

/* Every rank draws the same one. */
struct round {
    colld_group *group;
    enum kind kind;
    uint32_t salt, count, rank, size, root;
    uint32_t *in, *out;
    colld_call call;
};

uint32_t soak_random(uint64_t *state, uint32_t below)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 33) % below;
}

static uint32_t input(const struct round *round, uint32_t rank, uint32_t i)
{
    return (rank + 1) * (round->salt + i * 2654435761U);
}

static uint32_t expected(const struct round *round, uint32_t i)
{
    uint32_t count = round->count;
    switch (round->kind) {
    case ALL_GATHER:
        return input(round, i / count, i % count);
    case BROADCAST:
        return input(round, round->root, i);
    case ALL_TO_ALL:
        return input(round, i / count, round->rank * count + i % count);
    case RING:
        return input(round, (round->rank + round->size - 1) % round->size, i);
    default:
        return round->size * (round->size + 1) / 2 * input(round, 0, i);
    }
}

static colld_status pass_around(const struct round *round)
{
    colld_request *request;
    colld_call call = {.request = &request, .timeout_ms = round->call.timeout_ms};
    colld_status status = colld_send(round->group, round->in, round->count, COLLD_U32,
                                     (int)((round->rank + 1) % round->size), round->salt, &call);
    if (status)
        return status;
    status =
        colld_recv(round->group, round->out, round->count, COLLD_U32,
                   (int)((round->rank + round->size - 1) % round->size), round->salt, &round->call);
    colld_status sent = colld_wait(request, -1);
    colld_release(request);
    return status ? status : sent;
}

static colld_status make_call(const struct round *round)
{
    colld_group *group = round->group;
    const colld_call *call = &round->call;
    switch (round->kind) {
    case ALL_GATHER:
        return colld_all_gather(group, round->in, round->out, round->count, COLLD_U32, call);
    case BROADCAST:
        memcpy(round->out, round->in, round->count * sizeof(uint32_t));
        return colld_broadcast(group, round->out, round->count, COLLD_U32, (int)round->root, call);
    case ALL_TO_ALL:
        return colld_all_to_all(group, round->in, round->out, round->count, COLLD_U32, call);
    case RING:
        return pass_around(round);
    default:
        return colld_all_reduce(group, round->in, round->out, round->count, COLLD_U32, COLLD_SUM,
                                call);
    }
}

static colld_status submit_and_wait(struct round round, unsigned flags)
{
    colld_request *request;
    round.call.request = &request;
    round.call.flags = flags;
    colld_status status = make_call(&round);
    if (!status)
        status = colld_wait(request, -1);
    colld_release(request);
    return status;
}

/* `buffers` are two that the daemon maps, and two that it does not. */
static colld_status play_round(colld_group *group, uint64_t seed, uint32_t *const buffers[4],
                               int timeout_ms)
{
    static const uint32_t limits[] = {8, 8, 2000, 2000, 40000, COUNT_MAX};
    struct round round = {.group = group,
                          .rank = (uint32_t)colld_rank(group),
                          .size = (uint32_t)colld_size(group),
                          .call.timeout_ms = timeout_ms};
    round.salt = soak_random(&seed, UINT32_MAX);
    round.kind = soak_random(&seed, KINDS);
    round.count = 1 + soak_random(&seed, limits[soak_random(&seed, 6)]);
    round.root = soak_random(&seed, round.size);
    round.call.key = round.kind == KEYED_ALL_REDUCE ? "key" : NULL;
    uint32_t mix = soak_random(&seed, UINT32_MAX) >> 2 * round.rank;
    round.in = buffers[mix & 2];
    round.out = buffers[1 + (mix & 1) * 2];

    uint32_t in_count = round.count * (round.kind == ALL_TO_ALL ? round.size : 1);
    uint32_t out_count = round.kind == ALL_GATHER ? round.count * round.size : in_count;
    for (uint32_t i = 0; i < in_count; i++)
        round.in[i] = input(&round, round.rank, i);
    memset(round.out, 0xa5, out_count * sizeof(uint32_t));
    /* In any round at most one rank does not block, so that most calls on one host use the board.
     */
    bool blocks = round.kind == RING || soak_random(&seed, 2 * round.size) != round.rank;
    colld_status status =
        blocks ? make_call(&round) : submit_and_wait(round, round.salt % 2 ? COLLD_WILL_WAIT : 0);
    for (uint32_t i = 0; !status && i < out_count; i++)
        EXPECT_MSG(round.out[i] == expected(&round, i), "wrong result: kind %d, element %u of %u",
                   round.kind, i, out_count);
    return status;
}

/* A newcomer that is killed may break the group that has admitted it, but no growth. */
static void grow_until_admitted(const struct soak_job *job, colld_group *group,
                                uint32_t *const buffers[4])
{
    for (;;) {
        int admitted = job->admitted;
        colld_group *next;
        colld_status status =
            play_round(group, job->seed + (uint64_t)colld_size(group), buffers, 0);
        if (!status)
            status = colld_all_reduce(group, &admitted, &admitted, 1, COLLD_I32, COLLD_MAX, NULL);
        if (!status && admitted)
            return;
        if (!status)
            status = colld_grow(group, SOAK_NEWCOMERS,
                                &(colld_join_options){.coordinator = job->lobby}, &next);
        if (status) {
            EXPECT_STATUS(status, job->kills_newcomer ? COLLD_ERR_LOST : COLLD_OK);
            EXPECT_OK(colld_shrink(group, NULL, 0, 1, NULL, &next));
        }
        if (!next)
            continue;
        EXPECT(colld_parent_rank(next, colld_rank(next)) == colld_rank(group));
        EXPECT_OK(colld_leave(group));
        group = next;
    }
}

static void check_fault(struct rank *rank, colld_status status, uint32_t *const buffers[4])
{
    struct soak_job *job = rank->argument;
    const struct expected_fault *expected = &job->faults[rank->rank];
    job->failed_at[rank->rank] = clock_now();
    /* A daemon that is going may still have broken the group first. */
    if (expected->status == COLLD_ERR_UNAVAILABLE && status == COLLD_ERR_LOST)
        return;
    EXPECT_STATUS(status, expected->status);
    if (expected->culprit >= 0 && status == COLLD_ERR_LOST) {
        struct text culprit;
        text_set(&culprit, "rank %d (pid ", expected->culprit);
        EXPECT_ERROR_HAS(culprit.chars);
    }
    if (!expected->survivors)
        return;
    colld_group *survivors;
    EXPECT_OK(
        colld_shrink(rank->group, &expected->culprit, expected->excludes, 1, NULL, &survivors));
    EXPECT_MSG(colld_size(survivors) == expected->survivors, "%d ranks survive, not %d",
               colld_size(survivors), expected->survivors);
    for (uint64_t round = 0; round < ROUNDS_AFTER_SHRINK; round++)
        EXPECT_OK(play_round(survivors, ~job->seed + round * 7919, buffers, 0));
    if (job->lobby)
        grow_until_admitted(job, survivors, buffers);
}

static void make_buffers(const struct rank *rank, uint32_t *buffers[4])
{
    for (int i = 0; i < 2; i++) {
        EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, BUFFER_BYTES, (void **)&buffers[i]));
        buffers[2 + i] = pages_new(BUFFER_BYTES);
    }
}

static void free_buffers(uint32_t *const buffers[4])
{
    for (int i = 0; i < 2; i++)
        EXPECT_OK(colld_free(buffers[i]));
}

void soak_newcomer(struct rank *rank)
{
    struct soak_job *job = rank->argument;
    uint32_t *buffers[4];
    colld_group *group;
    make_buffers(rank, buffers);
    EXPECT_OK(colld_join(rank->client, rank->name, COLLD_ANY_RANK, 0, &rank->options, &group));
    if (rank->rank == 0)
        job->admitted = true;
    grow_until_admitted(job, group, buffers);
    if (rank->rank)
        wait_to_be_killed();
    free_buffers(buffers);
}

void soak_rank(struct rank *rank)
{
    struct soak_job *job = rank->argument;
    uint32_t *buffers[4];
    make_buffers(rank, buffers);
    colld_status status = COLLD_OK;
    for (uint64_t round = 0, stop = 0; !status && !stop; round++) {
        status = play_round(rank->group, job->seed + round * 7919, buffers, job->timeout_ms);
        stop = job->stop;
        if (!status && round % 4 == 3)
            status = colld_all_reduce(rank->group, &stop, &stop, 1, COLLD_U64, COLLD_MAX,
                                      &(colld_call){.timeout_ms = job->timeout_ms});
        else
            stop = 0;
        job->rounds[rank->rank] += !status;
        if (!status && round % 2)
            usleep(THINK_US);
    }
    if (status)
        check_fault(rank, status, buffers);
    else if (job->lobby)
        grow_until_admitted(job, rank->group, buffers);
    free_buffers(buffers);
}
