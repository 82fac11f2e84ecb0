#include "daemon/exec/cached_plan.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/exec/slice.h"

/* One kernel takes the input and the output of no more than this many. */
#define PEER_PARTIES_MAX 128
#define CACHE_BYTES_MAX (32U << 20)

/* The counts that a plan depends on: each party's own in an all_to_all_v, and else the call's. */
static uint32_t count_rows(const struct run *run)
{
    unsigned arrays = kind_count_arrays(run->spec.shape.kind);
    return arrays > 1 ? run->party_count : arrays;
}

static size_t row_bytes(const struct run *run)
{
    return sizeof(uint64_t) * kind_count_arrays(run->spec.shape.kind) * run->spec.size;
}

static const uint64_t *row_of(const struct run *run, uint32_t row)
{
    return run->spec.shape.kind == CALL_ALL_TO_ALL_V ? run->parties[row].counts : run->spec.counts;
}

static bool serves(const struct cached_plan *cached, const struct run *run)
{
    if (cached->part != run->part || cached->party_count != run->party_count ||
        cached->choice.algorithm != run->choice.algorithm ||
        cached->choice.channels != run->choice.channels ||
        memcmp(&cached->shape, &run->spec.shape, sizeof(struct shape)) != 0)
        return false;
    for (uint32_t i = 0; i < run->party_count; i++)
        if (memcmp(&cached->parties[i], &run->parties[i].party, sizeof(struct party)) != 0)
            return false;
    for (uint32_t row = 0; row < count_rows(run); row++)
        if (memcmp(cached->counts + row * row_bytes(run), row_of(run, row), row_bytes(run)) != 0)
            return false;
    return true;
}

static bool have_peer_access(const struct run *run)
{
    struct device *const *devices = run->workspace->executor->devices;
    const struct run_party *end = run->parties + run->party_count;
    if (run->party_count > PEER_PARTIES_MAX)
        return false;
    for (const struct run_party *one = run->parties; one < end; one++)
        for (const struct run_party *other = one; one->party.place && other < end; other++)
            if (other->party.place && other->party.place != one->party.place &&
                !devices[one->party.place]->is_peer(devices[one->party.place], other->party.place))
                return false;
    return true;
}

static size_t plan_bytes(const struct plan *plan)
{
    size_t bytes = 0;
    for (uint32_t i = 0; plan && i < plan->strand_count; i++)
        bytes += plan->strands[i].step_count * sizeof(struct step) +
                 plan->strands[i].operand_count * sizeof(struct operand);
    return bytes;
}

static struct cached_plan *cached_plan_new(const struct run *run)
{
    const struct roster *roster = run->workspace->roster;
    uint32_t count = run->party_count;
    struct cached_plan *cached = xcalloc(1, sizeof(*cached) + count * sizeof(struct party));
    const uint64_t **party_counts = xcalloc(count, sizeof(uint64_t *));
    *cached = (struct cached_plan){.references = 1,
                                   .shape = run->spec.shape,
                                   .part = run->part,
                                   .choice = run->choice,
                                   .party_count = count};
    for (uint32_t i = 0; i < count; i++) {
        cached->parties[i] = run->parties[i].party;
        party_counts[i] = run->parties[i].counts;
    }
    size_t count_bytes = count_rows(run) * row_bytes(run);
    cached->counts = count_bytes ? xmalloc(count_bytes) : NULL;
    for (uint32_t row = 0; cached->counts && row < count_rows(run); row++)
        memcpy(cached->counts + row * row_bytes(run), row_of(run, row), row_bytes(run));
    cached->plan = plan_new(&(struct plan_request){
        .spec = run->spec,
        .part = run->part,
        .algorithm = run->choice.algorithm,
        .channels = run->choice.channels,
        .layout = &roster->layout,
        .tuning = &roster->tuning,
        .host = roster->self,
        .workers = run->workspace->executor->limits.workers,
        .gpu_chunk_bytes = run->workspace->executor->limits.gpu_chunk_bytes,
        .peer_access = have_peer_access(run),
        .party_count = count,
        .parties = cached->parties,
        .party_counts = party_counts,
    });
    cached->bytes = plan_bytes(cached->plan) + plan_bytes(cached->plan->download) +
                    plan_bytes(cached->plan->upload) + 2 * count_bytes;
    free(party_counts);
    return cached;
}

static void forget_last(struct workspace *workspace)
{
    struct cached_plan *cached = workspace->plans[--workspace->plan_count];
    workspace->plan_bytes -= cached->bytes;
    cached_plan_release(cached);
}

void cached_plan_forget_all(struct workspace *workspace)
{
    while (workspace->plan_count)
        forget_last(workspace);
}

/* Returns its position, which is the last. */
static uint32_t remember(struct workspace *workspace, struct cached_plan *cached)
{
    while (workspace->plan_count == PLAN_CACHE_SIZE ||
           workspace->plan_bytes + cached->bytes > CACHE_BYTES_MAX)
        forget_last(workspace);
    workspace->plans[workspace->plan_count] = cached;
    workspace->plan_bytes += cached->bytes;
    return workspace->plan_count++;
}

struct cached_plan *cached_plan_get(const struct run *run)
{
    struct workspace *workspace = run->workspace;
    uint32_t from = 0, to = 0;
    while (from < workspace->plan_count && !serves(workspace->plans[from], run))
        from++;
    if (from == workspace->plan_count) {
        struct cached_plan *made = cached_plan_new(run);
        if (made->bytes > CACHE_BYTES_MAX)
            return made;
        from = remember(workspace, made);
        /* Counts often differ in every call. Such plans must not push out those that repeat. */
        to = made->counts ? (uint32_t)min_u64(from, PLAN_CACHE_SIZE / 2) : 0;
    }
    struct cached_plan *cached = workspace->plans[from];
    for (; from > to; from--)
        workspace->plans[from] = workspace->plans[from - 1];
    workspace->plans[to] = cached;
    cached->references++;
    return cached;
}

void cached_plan_release(struct cached_plan *cached)
{
    if (!cached || --cached->references)
        return;
    for (size_t strand = 0; strand < STRANDS_MAX; strand++) {
        for (struct slice *slice; (slice = cached->spare_slices[strand]); free(slice))
            cached->spare_slices[strand] = slice->next_spare;
    }
    plan_free(cached->plan);
    free(cached->counts);
    free(cached);
}
