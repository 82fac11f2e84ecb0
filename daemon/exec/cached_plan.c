#include "daemon/exec/cached_plan.h"

#include <stdlib.h>

#include "daemon/core/group.h"
#include "daemon/exec/run.h"

static bool serves(const struct program *program, struct call *const *calls, uint32_t count,
                   const struct shape *shape, enum plan_part part, struct choice choice)
{
    if (!program || program->part != part || program->party_count != count ||
        program->choice.algorithm != choice.algorithm ||
        program->choice.channels != choice.channels ||
        memcmp(&program->shape, shape, sizeof(*shape)) != 0)
        return false;
    for (uint32_t i = 0; i < count; i++)
        if (memcmp(&program->parties[i], &calls[i]->party, sizeof(struct party)) != 0)
            return false;
    return true;
}

static struct program *program_new(struct call *const *calls, uint32_t count,
                                   const struct shape *shape, enum plan_part part,
                                   struct choice choice)
{
    const struct group *group = calls[0]->member->group;
    struct program *program = xcalloc(1, sizeof(*program) + count * sizeof(struct party));
    const uint64_t **party_counts = xcalloc(count, sizeof(uint64_t *));
    program->references = 1;
    program->shape = *shape;
    program->part = part;
    program->choice = choice;
    program->party_count = count;
    for (uint32_t i = 0; i < count; i++) {
        program->parties[i] = calls[i]->party;
        party_counts[i] = calls[i]->counts;
    }
    struct plan_request request = {
        .spec = call_spec_of(calls[0]),
        .part = part,
        .algorithm = choice.algorithm,
        .channels = choice.channels,
        .layout = group_layout(group),
        .tuning = &group->roster->tuning,
        .host = group->roster->self,
        .workers = group->engine->limits.workers,
        .party_count = count,
        .parties = program->parties,
        .party_counts = party_counts,
    };
    request.spec.shape = *shape;
    program->plan = plan_new(&request);
    free(party_counts);
    return program;
}

struct program *program_get(struct call *const *calls, uint32_t count, const struct shape *shape,
                            enum plan_part part, struct choice choice)
{
    if (calls[0]->counts)
        return program_new(calls, count, shape, part, choice);
    uint64_t rest = (uint64_t)shape->root << 32 | shape->kind << 24 | shape->type << 16 |
                    shape->op << 8 | part << 1 | calls[0]->party.in_place;
    struct program **entry =
        &calls[0]
             ->member->group->programs.programs[hash_mix(shape->count, rest) % PROGRAM_CACHE_SIZE];
    if (!serves(*entry, calls, count, shape, part, choice)) {
        program_release(*entry);
        *entry = program_new(calls, count, shape, part, choice);
    }
    (*entry)->references++;
    return *entry;
}

void program_release(struct program *program)
{
    if (!program || --program->references)
        return;
    run_free_slices(program);
    plan_free(program->plan);
    free(program);
}

void program_cache_fini(struct program_cache *cache)
{
    for (size_t i = 0; i < PROGRAM_CACHE_SIZE; i++)
        program_release(cache->programs[i]);
}
