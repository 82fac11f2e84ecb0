/* Handing over what ranks have done, so that `collctl why` and `trace` forget nothing. */
#include "daemon/core/handover.h"

Handover__LastCall *last_call_save(struct saving *saving, const struct last_call *last)
{
    Handover__LastCall *saved = SAVING_NEW(saving, last_call);
    saved->kind = last->kind;
    saved->keyed = last->keyed;
    saved->sequence = last->sequence;
    saved->time = last->time;
    saved->site = site_save(&last->site);
    return saved;
}

struct last_call last_call_restore(const Handover__LastCall *saved)
{
    return (struct last_call){.kind = (uint8_t)saved->kind,
                              .keyed = saved->keyed,
                              .sequence = saved->sequence,
                              .time = saved->time,
                              .site = site_restore(saved->site)};
}

static Handover__Record *save_record(struct saving *saving, const struct rank_history *rank,
                                     size_t index)
{
    const struct record *record = &rank->records[index];
    Handover__Record *saved = SAVING_NEW(saving, record);
    saved->submitted = record->submitted;
    saved->under_way = record->under_way;
    saved->ended = record->ended;
    saved->bytes = record->bytes;
    saved->number = record->sequence;
    saved->kind = record->kind;
    saved->status = record->status;
    saved->keyed = record->keyed;
    if (rank->sites)
        saved->site = site_save(&rank->sites[index]);
    if (record->keyed)
        saved->key = bytes_at(record->key, record->key_bytes);
    else
        saved->peer = record->peer;
    return saved;
}

static void restore_record(struct record *record, const Handover__Record *saved)
{
    *record = (struct record){.submitted = saved->submitted,
                              .under_way = saved->under_way,
                              .ended = saved->ended,
                              .bytes = saved->bytes,
                              .sequence = saved->number,
                              .kind = (uint8_t)saved->kind,
                              .status = (uint8_t)saved->status,
                              .keyed = saved->keyed,
                              .key_bytes = (uint8_t)min_u64(saved->key.len, RECORD_KEY_BYTES),
                              .peer = saved->peer};
    if (record->key_bytes)
        memcpy(record->key, saved->key.data, record->key_bytes);
}

static Handover__RankHistory *save_rank(struct saving *saving, const struct rank_history *rank)
{
    Handover__RankHistory *saved = SAVING_NEW(saving, rank_history);
    saved->calls = rank->calls;
    saved->bytes = rank->bytes;
    saved->wait_ns = rank->wait_ns;
    saved->run_ns = rank->run_ns;
    saved->gone_first = rank->gone_first;
    saved->last = last_call_save(saving, &rank->last);
    saved->departure = rank->departure;
    for (uint64_t n = rank->calls - min_u64(rank->calls, HISTORY_CALLS); n < rank->calls; n++)
        SAVING_ADD(saving, saved, records) = save_record(saving, rank, n % HISTORY_CALLS);
    return saved;
}

static void restore_rank(struct rank_history *rank, const Handover__RankHistory *saved)
{
    rank->calls = saved->calls - saved->n_records;
    rank->bytes = saved->bytes;
    rank->wait_ns = saved->wait_ns;
    rank->run_ns = saved->run_ns;
    rank->gone_first = saved->gone_first;
    rank->last = last_call_restore(saved->last);
    rank->departure = saved->departure;
    for (size_t i = 0; i < saved->n_records; i++) {
        struct site site = site_restore(saved->records[i]->site);
        restore_record(&rank->records[rank->calls++ % HISTORY_CALLS], saved->records[i]);
        history_record_site(rank, site.chars);
    }
}

Handover__History *history_save(struct saving *saving, const struct history *history,
                                uint32_t members)
{
    Handover__History *saved = SAVING_NEW(saving, history);
    saved->formed_at = history->formed_at;
    saved->broken_at = history->broken_at;
    saved->warned_at = history->warned_at;
    for (uint32_t i = 0; i < history->culprits.count; i++)
        SAVING_ADD(saving, saved, culprits) = history->culprits.ranks[i];
    saved->billed_calls = history->billed.calls;
    saved->billed_bytes = history->billed.bytes;
    saved->billed_broken = history->billed.broken;
    saved->billed_finished = history->billed.finished;
    for (uint32_t slot = 0; slot < members; slot++)
        SAVING_ADD(saving, saved, ranks) = save_rank(saving, &history->ranks[slot]);
    return saved;
}

void history_restore(struct history *history, const Handover__History *saved)
{
    history->formed_at = saved->formed_at;
    history->broken_at = saved->broken_at;
    history->warned_at = saved->warned_at;
    for (size_t i = 0; i < saved->n_culprits; i++)
        culprits_add(&history->culprits, saved->culprits[i]);
    history->billed = (struct billed){saved->billed_calls, saved->billed_bytes,
                                      saved->billed_broken, saved->billed_finished};
    for (size_t slot = 0; slot < saved->n_ranks; slot++)
        restore_rank(&history->ranks[slot], saved->ranks[slot]);
}

Handover__Retired *retired_save(struct saving *saving, const struct history *history)
{
    const struct roster *roster = history->roster;
    Handover__Retired *saved = SAVING_NEW(saving, retired);
    saved->history = history_save(saving, history, layout_count(&roster->layout, roster->self));
    saved->status = history->status;
    saved->cause = history->cause;
    return saved;
}

void retired_restore(struct engine *engine, struct roster *roster, const Handover__Retired *saved)
{
    struct history *history = history_new(layout_count(&roster->layout, roster->self), 0);
    history_restore(history, saved->history);
    history->roster = roster_hold(roster);
    history->status = saved->status;
    history->cause = xstrdup(saved->cause);
    list_push(&engine->retired, &history->node);
    engine->retired_count++;
}
