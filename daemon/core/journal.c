#include "daemon/core/journal.h"

#include "daemon/core/deadline.h"
#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "proto/board.h"

/* A time from a journal, on the engine's clock, and between `earliest` and now. */
static uint64_t bounded(const struct member *member, uint64_t time, uint64_t earliest)
{
    time -= min_u64(time, *member->journal->lag);
    return min_u64(max_u64(time, earliest), member->group->engine->now);
}

/* The rank may be writing the record meanwhile, so one that makes no sense is only passed over. */
static bool copy_record(const struct member *member, uint64_t index, struct journal_record *record,
                        struct site *site)
{
    const struct group *group = member->group;
    memcpy(record, &member->journal->journal->records[index % JOURNAL_RECORDS], sizeof(*record));
    site_set(site, member->journal->journal->sites[index % JOURNAL_RECORDS].chars,
             record->site_bytes);
    record->submitted = bounded(member, record->submitted, group->history->formed_at);
    record->under_way = bounded(member, record->under_way, record->submitted);
    record->ended = bounded(member, record->ended, record->under_way);
    struct call_spec spec = {.shape = record->shape, .size = group_layout(group)->size};
    struct extents extents;
    struct text why;
    return !spec_check(&spec, member->rank, &extents, &why) && !kind_is_p2p(spec.shape.kind);
}

static void note_last(struct member *member, const struct journal_record *record,
                      const struct site *site)
{
    if (record->submitted < member->last.time)
        return;
    member->last =
        (struct last_call){record->shape.kind, false, record->sequence, record->submitted};
    site_set(&member->last.site, site->chars, strlen(site->chars));
}

static uint64_t growth(const _Atomic uint64_t *total, uint64_t *seen)
{
    uint64_t before = *seen;
    *seen = atomic_load_explicit(total, memory_order_relaxed);
    return *seen - before;
}

static void take_records(struct member *member, uint64_t ended)
{
    struct journal_reader *reader = member->journal;
    const struct group *group = member->group;
    struct rank_history *past = &group->history->ranks[member->slot];
    uint64_t kept = min_u64(ended - reader->ended, HISTORY_CALLS);
    uint64_t unseen = ended - reader->ended;
    uint64_t seen_bytes = 0;
    past->calls += unseen - kept;
    for (uint64_t index = ended - kept; index < ended; index++) {
        struct journal_record record;
        struct site site;
        struct record *into = &past->records[past->calls++ % HISTORY_CALLS];
        *into = (struct record){.submitted = NEVER}; /* which no snapshot shows */
        bool valid = copy_record(member, index, &record, &site);
        /* A later call may have taken its place while it was being copied. */
        atomic_thread_fence(memory_order_acquire);
        if (!valid || index + JOURNAL_RECORDS <= reader->journal->ended)
            continue;
        *into = (struct record){.submitted = record.submitted,
                                .under_way = record.under_way,
                                .ended = record.ended,
                                .bytes = record.status ? 0 : record.bytes,
                                .sequence = record.sequence,
                                .kind = record.shape.kind,
                                .status = record.status ? (uint8_t)group->fault.status : 0};
        history_record_site(past, site.chars);
        note_last(member, &record, &site);
        seen_bytes += into->bytes;
        unseen--;
    }
    reader->ended = ended;
    /* The total may include a call that has ended since, and belongs to the next reading. */
    uint64_t bytes = growth(&reader->journal->bytes, &reader->bytes);
    uint64_t early = !unseen && bytes > seen_bytes ? bytes - seen_bytes : 0;
    reader->bytes -= early;
    past->bytes += bytes - early;
    past->wait_ns += growth(&reader->journal->wait_ns, &reader->wait_ns);
    past->run_ns += growth(&reader->journal->run_ns, &reader->run_ns);
}

static void unlist(struct member *member)
{
    if (!member->journal->listed)
        return;
    member->journal->listed = false;
    list_remove(&member->journal->call.node);
    member->pending--;
}

static void list(struct member *member, const struct journal_record *record, bool under_way)
{
    struct journal_reader *reader = member->journal;
    struct call *call = &reader->call;
    bool noticed = under_way && reader->notice.made == record->sequence + 1;
    *call = (struct call){.shape = record->shape,
                          .site = reader->site.chars,
                          .timeout_ms = noticed ? reader->notice.timeout_ms : -1,
                          .bytes = record->bytes,
                          .member = member,
                          .sequence = record->sequence,
                          .submitted = noticed ? reader->notice.submitted : record->submitted,
                          .under_way = under_way};
    reader->ticket = reader->journal->ticket;
    reader->moved = bounded(member, reader->journal->posted_at, record->submitted);
    struct list *younger = &member->calls;
    while (younger->prev != &member->calls &&
           container_of(younger->prev, struct call, node)->submitted > call->submitted)
        younger = younger->prev;
    list_push(younger, &call->node);
    member->pending++;
    reader->listed = true;
    deadline_arm(call);
}

static void take_latest(struct member *member)
{
    struct journal_reader *reader = member->journal;
    struct group *group = member->group;
    uint64_t made = reader->latest / JOURNAL_PHASES;
    uint64_t phase = reader->latest % JOURNAL_PHASES;
    bool met = phase != JOURNAL_POSTED;
    member->ordered_made = max_u64(member->ordered_made, made);
    if (met)
        group->rendezvous.ordered_matched = max_u64(group->rendezvous.ordered_matched, made);
    struct journal_record record;
    if (phase == JOURNAL_ENDED || !made || (!met && made <= reader->queued) ||
        !copy_record(member, reader->ended, &record, &reader->site))
        return;
    atomic_thread_fence(memory_order_acquire);
    uint64_t again = atomic_load_explicit(&reader->journal->latest, memory_order_relaxed);
    if (again / JOURNAL_PHASES != made || again % JOURNAL_PHASES == JOURNAL_ENDED)
        return; /* it has ended meanwhile, and the record may be another call's */
    record.sequence = made - 1;
    note_last(member, &record, &reader->site);
    if (!group->fault.status || made <= group->fault.spared.ordered)
        list(member, &record, met);
}

static void refuse(struct member *member)
{
    struct text cause;
    member->journal->finished = true;
    describe_group(&cause, member->group);
    text_add(&cause, ": ");
    if (member->departure) {
        describe_departure(&cause, member->group, member->rank, member->departure);
    } else {
        describe_rank(&cause, member->group, member->rank);
        text_add(&cause, " has overwritten the memory that it shares with its daemon");
    }
    fault_raise_on(member, COLLD_ERR_LOST, &cause);
}

static void read_journal(struct member *member)
{
    struct journal_reader *reader = member->journal;
    if (!reader || reader->finished)
        return;
    reader->latest = atomic_load_explicit(&reader->journal->latest, memory_order_acquire);
    uint64_t ended = atomic_load_explicit(&reader->journal->ended, memory_order_acquire);
    uint64_t most = max_u64(ended, reader->latest / JOURNAL_PHASES);
    unlist(member);
    if (ended < reader->ended || !journal_is_plausible(most, group_age(member->group))) {
        refuse(member);
        return;
    }
    if (ended > reader->ended)
        take_records(member, ended);
    take_latest(member);
}

void journal_read_all(struct group *group)
{
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        read_journal(&group->members[slot]);
}

void journal_before_submit(const struct call *call)
{
    struct member *member = call->member;
    struct journal_reader *reader = member->journal;
    read_journal(member);
    if (call->key || kind_is_p2p(call->shape.kind))
        return;
    /* The number of a call from the queue is never given back, so no operation is called twice. */
    if (reader->latest == member->ordered_made * JOURNAL_PHASES + JOURNAL_POSTED &&
        member->ordered_made > reader->queued) {
        unlist(member);
        member->ordered_made--;
    }
    reader->queued = member->ordered_made + 1;
}

void journal_notice(struct member *member, uint64_t sequence, int32_t timeout_ms,
                    uint64_t waited_ns)
{
    member->journal->notice =
        (struct journal_notice){sequence + 1, group_time_ago(member->group, waited_ns), timeout_ms};
    read_journal(member);
}

void journal_expire(struct member *member)
{
    struct journal_notice *notice = &member->journal->notice;
    uint64_t waited = member->group->engine->now - notice->submitted;
    notice->timeout_ms = (int32_t)min_u64(waited / MILLISECOND, INT32_MAX);
    read_journal(member);
}

static void close_board(struct group *group)
{
    struct journal_reader *any = NULL;
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        struct journal_reader *reader = group->members[slot].journal;
        if (!reader)
            continue;
        any = reader;
        reader->journal->closed = true;
        /* To spare all is to add one to UINT64_MAX, which gives zero. */
        if (group->fault.status)
            reader->journal->failing = group->fault.spared.ordered + 1;
    }
    if (any)
        any->ring(any);
}

void journal_depart(struct member *member)
{
    if (!member->journal)
        return;
    journal_read_all(member->group);
    member->journal->finished = true;
    close_board(member->group);
}

void journal_sweep(struct group *group)
{
    journal_read_all(group);
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        struct member *member = &group->members[slot];
        struct journal_reader *reader = member->journal;
        /* The others record their failures themselves. */
        if (reader && reader->listed && member->departure) {
            unlist(member);
            reader->call.outcome.status = (uint8_t)group->fault.status;
            history_record(&reader->call);
        }
    }
    close_board(group);
}

static bool is_further(const struct member *other, const struct journal_reader *reader)
{
    const struct journal_reader *theirs = other->journal;
    return !theirs || !theirs->listed || theirs->call.sequence != reader->call.sequence ||
           board_compare(theirs->ticket, reader->ticket) > 0;
}

uint64_t journal_stuck_since(const struct member *member)
{
    const struct journal_reader *reader = member->journal;
    const struct group *group = member->group;
    if (!reader || !reader->listed)
        return NEVER;
    bool behind = false;
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        if (group->members[slot].ordered_made <= reader->call.sequence)
            return NEVER;
        behind |= is_further(&group->members[slot], reader);
    }
    return behind ? reader->moved : NEVER;
}
