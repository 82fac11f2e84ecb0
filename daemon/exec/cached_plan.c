#include "daemon/exec/cached_plan.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/exec/slice.h"

/* One kernel takes the input and the output of no more than this many. */
#define PEER_PARTIES_MAX 128
/* A cache that has grown past this starts afresh. */
#define CACHE_BYTES_MAX (32U << 20)

static bool serves(const struct cached_plan *cached, const struct run *run)
{
    if (!cached || cached->part != run->part || cached->party_count != run->party_count ||
        cached->choice.algorithm != run->choice.algorithm ||
        cached->choice.channels != run->choice.channels ||
        memcmp(&cached->shape, &run->spec.shape, sizeof(struct shape)) != 0)
        return false;
    for (uint32_t i = 0; i < run->party_count; i++)
        if (memcmp(&cached->parties[i], &run->parties[i].party, sizeof(struct party)) != 0)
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
                    plan_bytes(cached->plan->upload);
    free(party_counts);
    return cached;
}

static void forget(struct workspace *workspace, struct cached_plan **entry)
{
    workspace->plan_bytes -= *entry ? (*entry)->bytes : 0;
    cached_plan_release(*entry);
    *entry = NULL;
}

void cached_plan_forget_all(struct workspace *workspace)
{
    for (size_t i = 0; i < PLAN_CACHE_SIZE; i++)
        forget(workspace, &workspace->plans[i]);
}

struct cached_plan *cached_plan_get(const struct run *run)
{
    struct workspace *workspace = run->workspace;
    const struct shape *shape = &run->spec.shape;
    if (run->spec.counts)
        return cached_plan_new(run);
    uint64_t rest = (uint64_t)shape->root << 32 | shape->kind << 24 | shape->type << 16 |
                    shape->op << 8 | run->part << 1 | run->parties[0].party.in_place;
    struct cached_plan **entry = &workspace->plans[hash_mix(shape->count, rest) % PLAN_CACHE_SIZE];
    if (!serves(*entry, run)) {
        forget(workspace, entry);
        if (workspace->plan_bytes > CACHE_BYTES_MAX)
            cached_plan_forget_all(workspace);
        *entry = cached_plan_new(run);
        workspace->plan_bytes += (*entry)->bytes;
    }
    (*entry)->references++;
    return *entry;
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
    free(cached);
}
