#include "daemon/exec/cached_plan.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/exec/slice.h"

/* One kernel takes the input and the output of no more than this many. */
#define PEER_PARTIES_MAX 128

static bool serves(const struct cached_plan *cached, const struct run *run,
                   const struct shape *shape, enum plan_part part, struct choice choice)
{
    if (!cached || cached->part != part || cached->party_count != run->party_count ||
        cached->choice.algorithm != choice.algorithm ||
        cached->choice.channels != choice.channels ||
        memcmp(&cached->shape, shape, sizeof(*shape)) != 0)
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

static struct cached_plan *cached_plan_new(const struct run *run, const struct call_spec *spec,
                                           enum plan_part part, struct choice choice)
{
    const struct roster *roster = run->workspace->roster;
    uint32_t count = run->party_count;
    struct cached_plan *cached = xcalloc(1, sizeof(*cached) + count * sizeof(struct party));
    const uint64_t **party_counts = xcalloc(count, sizeof(uint64_t *));
    *cached = (struct cached_plan){.references = 1,
                                   .shape = spec->shape,
                                   .part = part,
                                   .choice = choice,
                                   .party_count = count};
    for (uint32_t i = 0; i < count; i++) {
        cached->parties[i] = run->parties[i].party;
        party_counts[i] = run->parties[i].counts;
    }
    cached->plan = plan_new(&(struct plan_request){
        .spec = *spec,
        .part = part,
        .algorithm = choice.algorithm,
        .channels = choice.channels,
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
    free(party_counts);
    return cached;
}

struct cached_plan *cached_plan_get(const struct run *run, const struct call_spec *spec,
                                    enum plan_part part, struct choice choice)
{
    const struct shape *shape = &spec->shape;
    if (spec->counts)
        return cached_plan_new(run, spec, part, choice);
    uint64_t rest = (uint64_t)shape->root << 32 | shape->kind << 24 | shape->type << 16 |
                    shape->op << 8 | part << 1 | run->parties[0].party.in_place;
    struct cached_plan **entry =
        &run->workspace->plans[hash_mix(shape->count, rest) % PLAN_CACHE_SIZE];
    if (!serves(*entry, run, shape, part, choice)) {
        cached_plan_release(*entry);
        *entry = cached_plan_new(run, spec, part, choice);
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
