#include "daemon/diagnosis/reports.h"

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/util.h"
#include "daemon/diagnosis/calls.h"

struct known_peer {
    struct map_node by_id;
    Colld__V1__Peer *peer;
};

static Colld__V1__Peer *peer_new(struct arena *arena, const struct findings *findings,
                                 const HostView *host)
{
    Colld__V1__Peer *peer = message_new(arena, &colld__v1__peer__descriptor);
    const char *error = findings_silence(findings, host);
    peer->id = id_string(arena, host->id);
    peer->host = host->name;
    peer->address = host->address;
    if (error)
        peer->error = arena_string(arena, error);
    else
        peer->answer_us = findings_contact(findings, host->address)->answer_ns / MICROSECOND;
    const struct contact *own = findings_contact(findings, "");
    const LinkView *link = snapshot_link(own ? own->snapshot : NULL, host->id);
    if (link) {
        peer->sent_bytes = link->sent_bytes;
        peer->received_bytes = link->received_bytes;
        peer->blocked_ns = link->blocked_ns;
        peer->round_trip_ns = link->round_trip_ns;
        peer->retransmits = link->retransmits;
    }
    return peer;
}

static Colld__V1__PeersReply *list_peers(struct arena *arena, const struct findings *findings,
                                         bool only_silent)
{
    Colld__V1__PeersReply *reply = message_new(arena, &colld__v1__peers_reply__descriptor);
    const Snapshot *subjects = findings->subjects;
    struct map known = {0};
    for (size_t g = 0; g < subjects->n_groups; g++) {
        const GroupView *group = subjects->groups[g];
        for (size_t h = 0; h < group->n_hosts; h++) {
            const HostView *host = group->hosts[h];
            if (host->id == subjects->daemon ||
                (only_silent ? !findings_silence(findings, host) : group->gone))
                continue;
            struct map_node *node = map_find(&known, host->id);
            if (!node) {
                struct known_peer *entry = arena_alloc(arena, 1, sizeof(*entry));
                entry->peer = peer_new(arena, findings, host);
                APPEND(arena, reply, peers) = entry->peer;
                map_insert(&known, node = &entry->by_id, host->id);
            }
            Colld__V1__Peer *peer = container_of(node, struct known_peer, by_id)->peer;
            peer->groups++;
            peer->ranks += (uint32_t)host->n_ranks;
        }
    }
    map_fini(&known);
    return reply;
}

const void *report_peers(struct arena *arena, const struct findings *findings)
{
    return list_peers(arena, findings, false);
}

static char *call_in_words(struct arena *arena, const CallView *call)
{
    struct text words = {0};
    say_call(&words, call);
    return arena_string(arena, words.chars);
}

static Colld__V1__Op *op_from(struct arena *arena, const GroupView *group,
                              const struct op_view *view)
{
    Colld__V1__Op *op = message_new(arena, &colld__v1__op__descriptor);
    op->group_id = id_string(arena, group->id);
    op->group = group->name;
    op->call = call_in_words(arena, view->call);
    op->arguments = arena_string(arena, view->call->shape);
    op->age_ms = view->call->age_ns / MILLISECOND;
    op->arrived = view->arrived.ranks;
    op->n_arrived = view->arrived.n_ranks;
    op->missing = view->missing.ranks;
    op->n_missing = view->missing.n_ranks;
    op->description = group->description;
    op->site = arena_string(arena, view->call->site);
    op->n_global_arrived =
        global_ranks_of(arena, group, op->arrived, op->n_arrived, &op->global_arrived);
    op->n_global_missing =
        global_ranks_of(arena, group, op->missing, op->n_missing, &op->global_missing);
    return op;
}

const void *report_ops(struct arena *arena, const struct findings *findings)
{
    Colld__V1__OpsReply *reply = message_new(arena, &colld__v1__ops_reply__descriptor);
    const Colld__V1__PeersReply *silent = list_peers(arena, findings, true);
    reply->silent = silent->peers;
    reply->n_silent = silent->n_peers;
    for (size_t g = 0; g < findings->subjects->n_groups; g++) {
        const GroupView *group = findings->subjects->groups[g];
        struct op_views ops = op_views_in(arena, findings, group->id);
        for (size_t i = 0; i < ops.n_all; i++)
            APPEND(arena, reply, ops) = op_from(arena, group, ops.all[i]);
    }
    return reply;
}

static Colld__V1__Span *span_from(struct arena *arena, const Snapshot *host, const CallView *call)
{
    Colld__V1__Span *span = message_new(arena, &colld__v1__span__descriptor);
    span->call = call_in_words(arena, call);
    if (*call->site)
        span->site = arena_string(arena, call->site);
    span->start_ns = host->wall_ns - call->age_ns;
    span->wait_ns = call->wait_ns;
    span->run_ns = call->run_ns;
    span->bytes = call->bytes;
    span->failed = call->status != 0;
    return span;
}

static Colld__V1__Track *track_from(struct arena *arena, const GroupView *group,
                                    const struct rank_report *report)
{
    Colld__V1__Track *track = message_new(arena, &colld__v1__track__descriptor);
    const RankView *rank = report->rank;
    track->group_id = id_string(arena, group->id);
    track->group = group->name;
    track->rank = rank->rank;
    track->description = group->description;
    const uint32_t *global = global_rank_of(group, rank->rank);
    track->has_global_rank = global != NULL;
    track->global_rank = global ? *global : 0;
    track->pid = rank->pid;
    track->host = arena_string(arena, report->host->host);
    for (size_t i = 0; i < rank->n_records; i++)
        APPEND(arena, track, spans) = span_from(arena, report->host, rank->records[i]);
    for (size_t i = 0; i < rank->n_calls; i++) {
        Colld__V1__Span *span = span_from(arena, report->host, rank->calls[i]);
        span->in_flight = true;
        /* When it stopped waiting is recorded only as it ends. */
        *(rank->calls[i]->under_way ? &span->run_ns : &span->wait_ns) = rank->calls[i]->age_ns;
        APPEND(arena, track, spans) = span;
    }
    return track;
}

const void *report_trace(struct arena *arena, const struct findings *findings)
{
    Colld__V1__TraceReply *reply = message_new(arena, &colld__v1__trace_reply__descriptor);
    const Colld__V1__PeersReply *silent = list_peers(arena, findings, true);
    reply->silent = silent->peers;
    reply->n_silent = silent->n_peers;
    for (size_t g = 0; g < findings->subjects->n_groups; g++) {
        const GroupView *group = findings->subjects->groups[g];
        struct ranks ranks = findings_ranks(findings, group->id);
        each_report (report, ranks)
            APPEND(arena, reply, tracks) = track_from(arena, group, report);
    }
    return reply;
}
