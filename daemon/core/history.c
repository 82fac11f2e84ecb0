#include "daemon/core/history.h"

#include <stdlib.h>

#include "daemon/core/group.h"

struct history *history_new(uint32_t members, uint64_t now)
{
    struct history *history = xcalloc(1, sizeof(*history) + members * sizeof(struct rank_history));
    history->formed_at = now;
    return history;
}

static void history_free(struct history *history, const struct roster *roster)
{
    for (uint32_t slot = 0; slot < layout_count(&roster->layout, roster->self); slot++)
        free(history->ranks[slot].sites);
    free(history->cause);
    free(history);
}

void history_record_site(struct rank_history *rank, const char *site)
{
    size_t bytes = site ? strlen(site) : 0;
    if (bytes && !rank->sites)
        rank->sites = xcalloc(HISTORY_CALLS, sizeof(struct site));
    if (rank->sites)
        site_set(&rank->sites[(rank->calls - 1) % HISTORY_CALLS], site, bytes);
}

void history_record(const struct call *call)
{
    const struct group *group = call->member->group;
    const struct outcome *outcome = &call->outcome;
    struct rank_history *rank = &group->history->ranks[call->member->slot];
    struct record *record = &rank->records[rank->calls++ % HISTORY_CALLS];
    uint64_t now = group->engine->now;
    record->submitted = call->submitted;
    record->under_way = now - outcome->run_ns;
    record->ended = now;
    record->bytes = outcome->status ? 0 : call->bytes;
    record->sequence = call->sequence;
    record->kind = call->shape.kind;
    record->status = outcome->status;
    record->keyed = call->key;
    if (call->key) {
        record->key_bytes = (uint8_t)min_u64(call->key_bytes, RECORD_KEY_BYTES);
        memcpy(record->key, call->key, record->key_bytes);
    } else if (call->shape.kind == CALL_SEND || call->shape.kind == CALL_RECV) {
        record->tag = call->tag;
        record->peer =
            call->shape.kind == CALL_RECV && !outcome->status ? outcome->source : call->shape.root;
    }
    history_record_site(rank, call->site);
    rank->bytes += record->bytes;
    rank->wait_ns += record->under_way - record->submitted;
    rank->run_ns += outcome->run_ns;
}

void history_note_fault(const struct group *group)
{
    group->history->broken_at = group->engine->now;
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        group->history->ranks[slot].gone_first = group->members[slot].departure;
}

static void forget_oldest(struct engine *engine)
{
    struct history *history = list_take(&engine->retired, struct history, node);
    engine->retired_count--;
    struct roster *roster = history->roster;
    history_free(history, roster);
    roster_release(roster);
}

void history_retire(struct group *group)
{
    struct engine *engine = group->engine;
    struct history *history = group->history;
    if (!group->fault.status) {
        history_free(history, group->roster);
        return;
    }
    history->roster = roster_hold(group->roster);
    history->status = group->fault.status;
    history->cause = xstrdup(group->fault.cause);
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        history->ranks[slot].last = group->members[slot].last;
        history->ranks[slot].departure = group->members[slot].departure;
    }
    list_push(&engine->retired, &history->node);
    if (++engine->retired_count > HISTORY_RETIRED)
        forget_oldest(engine);
}

const struct history *history_find_retired(const struct engine *engine, uint64_t group)
{
    list_each (node, &engine->retired) {
        const struct history *history = container_of(node, struct history, node);
        if (history->roster->id == group)
            return history;
    }
    return NULL;
}

void history_free_retired(struct engine *engine)
{
    while (engine->retired_count)
        forget_oldest(engine);
}
