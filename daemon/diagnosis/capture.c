#include "daemon/diagnosis/capture.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/core/group.h"
#include "daemon/core/history.h"

struct capture {
    struct arena *arena;
    Snapshot *snapshot;
    const SnapshotRequest *request;
    uint64_t moment;
};

int compare_u64(const void *a, const void *b)
{
    uint64_t left = *(const uint64_t *)a;
    uint64_t right = *(const uint64_t *)b;
    return (left > right) - (left < right);
}

static bool is_subject(const SnapshotRequest *request, uint64_t id)
{
    return request->n_subjects &&
           bsearch(&id, request->subjects, request->n_subjects, sizeof(id), compare_u64);
}

static uint64_t age(const struct capture *capture, uint64_t time)
{
    return capture->moment - min_u64(capture->moment, time);
}

static CallView *call_new(const struct capture *capture, unsigned kind, uint64_t submitted,
                          const char *site)
{
    CallView *view = message_new(capture->arena, &colld__peer__call_view__descriptor);
    view->kind = kind;
    view->age_ns = age(capture, submitted);
    if (site && *site)
        view->site = arena_string(capture->arena, site);
    return view;
}

static char *shape_in_words(const struct capture *capture, const struct shape *shape)
{
    struct text words = {0};
    if (shape->type && !kind_count_arrays(shape->kind))
        text_add(&words, "count %" PRIu64 ", ", shape->count);
    if (shape->type) {
        text_add(&words, "type ");
        shape_add_type(&words, shape);
    }
    if (kind_reduces(shape->kind))
        text_add(&words, ", op %s", op_name(shape->op));
    if (kind_has_root(shape->kind) && !kind_is_p2p(shape->kind))
        text_add(&words, ", root %d", shape->root);
    if (shape->algorithm)
        text_add(&words, "%salgorithm %s", words.length ? ", " : "",
                 algorithm_name(shape->algorithm));
    if (shape->channels)
        text_add(&words, "%schannels %u", words.length ? ", " : "", shape->channels);
    return arena_string(capture->arena, words.chars);
}

static CallView *view_call(const struct capture *capture, const struct call *call)
{
    CallView *view = call_new(capture, call->shape.kind, call->submitted, call->site);
    view->keyed = call->key != NULL;
    if (call->key) {
        view->key = arena_text(capture->arena, call->key, call->key_bytes);
    } else if (kind_is_p2p(call->shape.kind)) {
        view->tag = call->tag;
        view->peer = call->shape.root;
    } else {
        view->sequence = call->sequence;
    }
    view->bytes = call->bytes;
    view->shape = shape_in_words(capture, &call->shape);
    view->under_way = call->under_way;
    view->held = call->stream_busy;
    return view;
}

static CallView *view_record(const struct capture *capture, const struct record *record,
                             const char *site)
{
    CallView *view = call_new(capture, record->kind, record->submitted, site);
    view->keyed = record->keyed;
    if (record->keyed) {
        view->key = arena_text(capture->arena, record->key, record->key_bytes);
    } else if (kind_is_p2p(record->kind)) {
        view->tag = record->tag;
        view->peer = record->peer;
    } else {
        view->sequence = record->sequence;
    }
    view->bytes = record->bytes;
    view->wait_ns = record->under_way - record->submitted;
    view->run_ns = record->ended - record->under_way;
    view->status = record->status;
    return view;
}

static void add_past(const struct capture *capture, RankView *view, const struct rank_history *past,
                     uint64_t records)
{
    view->finished = past->calls;
    view->bytes = past->bytes;
    view->wait_ns = past->wait_ns;
    view->run_ns = past->run_ns;
    for (uint64_t n = past->calls - min_u64(past->calls, records); n < past->calls; n++) {
        const struct record *record = &past->records[n % HISTORY_CALLS];
        const char *site = past->sites ? past->sites[n % HISTORY_CALLS].chars : NULL;
        if (record->submitted <= capture->moment)
            APPEND(capture->arena, view, records) = view_record(capture, record, site);
    }
}

static void add_last(const struct capture *capture, RankView *view, const struct last_call *last)
{
    if (!last->kind)
        return;
    view->last = call_new(capture, last->kind, last->time, last->site.chars);
    view->last->keyed = last->keyed;
    view->last->sequence = last->sequence;
}

static void add_present(const struct capture *capture, RankView *view, const struct member *member)
{
    view->ordered_made = member->ordered_made;
    view->pending = member->pending;
    if (!list_empty(&member->calls))
        view->oldest_ns = age(capture, list_first(&member->calls, struct call, node)->submitted);
    view->copying_ns = member_stuck_for(member, capture->moment);
    list_each (node, &member->calls) {
        if (!capture->request->detailed || view->n_calls == CAPTURE_CALLS_MAX)
            break;
        APPEND(capture->arena, view, calls) =
            view_call(capture, container_of(node, struct call, node));
    }
}

static void add_hosts(const struct capture *capture, GroupView *view, const struct roster *roster,
                      const struct group *group)
{
    struct arena *arena = capture->arena;
    for (uint32_t i = 0; i < roster->layout.hosts; i++) {
        HostView *host = message_new(arena, &colld__peer__host_view__descriptor);
        host->id = roster->hosts[i].id;
        host->name = arena_string(arena, roster->hosts[i].name);
        host->address = arena_string(arena, roster->hosts[i].address);
        for (uint32_t slot = 0; slot < layout_count(&roster->layout, i); slot++)
            APPEND(arena, host, ranks) = layout_rank(&roster->layout, i, slot);
        host->departed = group && group->peers[i].departed == host->n_ranks;
        APPEND(arena, view, hosts) = host;
    }
}

static void add_labels(const struct capture *capture, GroupView *view, const struct roster *roster,
                       bool subject)
{
    view->description = arena_string(capture->arena, roster->description);
    if (!roster->global_ranks || subject)
        return;
    view->n_global_ranks = roster->layout.size;
    view->global_ranks = arena_alloc(capture->arena, view->n_global_ranks, sizeof(uint32_t));
    memcpy(view->global_ranks, roster->global_ranks, view->n_global_ranks * sizeof(uint32_t));
}

/* `group` is NULL if only its history remains. */
static void add_group(const struct capture *capture, const struct group *group,
                      const struct history *history)
{
    const struct roster *roster = group ? group->roster : history->roster;
    const SnapshotRequest *request = capture->request;
    if (!request_covers(request, roster->uid))
        return;
    bool subject = is_subject(request, roster->id);
    GroupView *view = message_new(capture->arena, &colld__peer__group_view__descriptor);
    view->id = roster->id;
    view->name = arena_string(capture->arena, roster->name);
    add_labels(capture, view, roster, subject);
    view->uid = roster->uid;
    view->size = roster->layout.size;
    view->host_count = roster->layout.hosts;
    view->age_ns = age(capture, history->formed_at);
    view->gone = !group;
    view->status = group ? group->fault.status : history->status;
    if (view->status) {
        view->cause = arena_string(capture->arena, group ? group->fault.cause : history->cause);
        view->broken_ns = age(capture, history->broken_at);
        for (uint32_t i = 0; i < history->culprits.count; i++)
            APPEND(capture->arena, view, culprits) = history->culprits.ranks[i];
    }
    for (uint32_t slot = 0; slot < layout_count(&roster->layout, roster->self); slot++) {
        const struct rank_history *past = &history->ranks[slot];
        const struct member *member = group ? &group->members[slot] : NULL;
        RankView *rank = message_new(capture->arena, &colld__peer__rank_view__descriptor);
        rank->rank = layout_rank(&roster->layout, roster->self, slot);
        rank->pid = roster->pids[rank->rank];
        rank->departure = member ? member->departure : past->departure;
        rank->gone_first = past->gone_first;
        add_last(capture, rank, member ? &member->last : &past->last);
        add_past(capture, rank, past, subject ? min_u64(request->records, HISTORY_CALLS) : 0);
        if (member)
            add_present(capture, rank, member);
        APPEND(capture->arena, view, ranks) = rank;
    }
    if (request->detailed && !subject)
        add_hosts(capture, view, roster, group);
    APPEND(capture->arena, capture->snapshot, groups) = view;
}

void capture_engine(struct arena *arena, Snapshot *snapshot, const SnapshotRequest *request,
                    struct engine *engine, uint64_t moment)
{
    struct capture capture = {arena, snapshot, request, moment};
    list_each (node, &engine->groups) {
        const struct group *group = container_of(node, struct group, node);
        add_group(&capture, group, group->history);
    }
    list_each (node, &engine->retired)
        add_group(&capture, NULL, container_of(node, struct history, node));
}
