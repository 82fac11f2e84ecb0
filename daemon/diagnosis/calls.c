#include "daemon/diagnosis/calls.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/map.h"
#include "daemon/base/util.h"
#include "proto/frame.h"
#include "proto/support/phrases.h"

static bool is_ordered(const CallView *call)
{
    return !call->keyed && !kind_is_p2p(call->kind);
}

static bool has_same_key(const CallView *a, const CallView *b)
{
    return a->keyed && b->keyed && strcmp(a->key, b->key) == 0;
}

/* Equal keys match oldest first, so a keyed call is known by how many of them are before it. */
static size_t turn_of(const RankView *rank, size_t index)
{
    size_t turn = 0;
    for (size_t i = 0; i < index; i++)
        turn += has_same_key(rank->calls[i], rank->calls[index]);
    return turn;
}

uint64_t call_identity(const struct rank_report *report, size_t index)
{
    const CallView *call = report->rank->calls[index];
    uint64_t group = report->group->id;
    if (call->keyed)
        return hash_mix(hash_mix(group, hash_bytes(call->key, strlen(call->key))),
                        turn_of(report->rank, index));
    if (is_ordered(call))
        return hash_mix(group, call->sequence);
    return hash_mix(hash_mix(~group, report->rank->rank), index);
}

/* The other rank's part in a collective, if it is pending. */
static const CallView *counterpart(const RankView *other, const CallView *call, size_t turn)
{
    for (size_t i = 0; i < other->n_calls; i++) {
        const CallView *theirs = other->calls[i];
        if (call->keyed ? has_same_key(call, theirs) && turn-- == 0
                        : is_ordered(theirs) && theirs->sequence == call->sequence)
            return theirs;
    }
    return NULL;
}

/* A snapshot has only a rank's oldest calls, so a later one cannot be ruled out. */
static bool may_hide_calls(const RankView *rank)
{
    return rank->pending > rank->n_calls;
}

static void gather_collective(struct arena *arena, struct ranks ranks, struct op_view *op,
                              size_t turn)
{
    const CallView *call = op->call;
    const struct rank_report *first = NULL;
    const CallView *first_call = NULL;
    each_report (other, ranks) {
        const CallView *theirs = counterpart(other->rank, call, turn);
        bool called = theirs || call->under_way ||
                      (call->keyed ? may_hide_calls(other->rank)
                                   : other->rank->ordered_made > call->sequence);
        struct rank_list *list = called ? &op->arrived : &op->missing;
        APPEND(arena, list, ranks) = other->rank->rank;
        if (theirs && (!first_call || theirs->age_ns > first_call->age_ns)) {
            first = other;
            first_call = theirs;
        }
    }
    if (!first)
        return;
    op->caller = first;
    op->call = first_call;
    each_report (other, ranks) {
        const CallView *theirs = counterpart(other->rank, call, turn);
        if (theirs && !op->other_call &&
            (theirs->kind != first_call->kind || strcmp(theirs->shape, first_call->shape) != 0)) {
            op->other_caller = other;
            op->other_call = theirs;
        }
    }
}

static bool has_other_half(const RankView *other, const struct op_view *op)
{
    const CallView *call = op->call;
    for (size_t i = 0; i < other->n_calls; i++) {
        const CallView *theirs = other->calls[i];
        if (kind_is_p2p(theirs->kind) && theirs->kind != call->kind && theirs->tag == call->tag &&
            (theirs->peer == COLLD_ANY_RANK || (uint32_t)theirs->peer == op->caller->rank->rank))
            return true;
    }
    return call->under_way || may_hide_calls(other);
}

static void gather_transfer(struct arena *arena, const struct findings *findings,
                            struct op_view *op)
{
    const struct rank_report *caller = op->caller;
    struct ranks peers = findings_ranks(findings, caller->group->id);
    bool any = op->call->peer == COLLD_ANY_RANK;
    APPEND(arena, &op->arrived, ranks) = caller->rank->rank;
    if (!any) {
        peers.first = findings_rank(findings, caller->group->id, (uint32_t)op->call->peer);
        peers.count = 1;
    }
    if (!peers.first)
        return;
    each_report (other, peers) {
        if (has_other_half(other->rank, op)) {
            op->missing.n_ranks = 0;
            return;
        }
        if (!any || (other != caller && !other->rank->departure))
            APPEND(arena, &op->missing, ranks) = other->rank->rank;
    }
}

struct op_view *op_view_of(struct arena *arena, const struct findings *findings,
                           const struct rank_report *report, size_t index, int64_t *budget)
{
    const CallView *call = report->rank->calls[index];
    struct ranks ranks = findings_ranks(findings, report->group->id);
    if (!kind_is_p2p(call->kind) || call->peer == COLLD_ANY_RANK) {
        if (*budget <= 0)
            return NULL;
        each_report (other, ranks)
            *budget -= 1 + (int64_t)other->rank->n_calls;
    }
    struct op_view *op = arena_alloc(arena, 1, sizeof(*op));
    op->caller = report;
    op->call = call;
    if (kind_is_p2p(call->kind))
        gather_transfer(arena, findings, op);
    else
        gather_collective(arena, ranks, op, turn_of(report->rank, index));
    return op;
}

struct pending {
    const struct rank_report *report;
    size_t index;
};

/* Among calls of one age, the lower rank's and the earlier one come first. */
static int oldest_first(const void *left, const void *right)
{
    const struct pending *a = left;
    const struct pending *b = right;
    uint64_t a_age = a->report->rank->calls[a->index]->age_ns;
    uint64_t b_age = b->report->rank->calls[b->index]->age_ns;
    if (a_age != b_age)
        return a_age > b_age ? -1 : 1;
    if (a->report != b->report)
        return a->report < b->report ? -1 : 1;
    return (a->index > b->index) - (a->index < b->index);
}

struct op_views op_views_in(struct arena *arena, const struct findings *findings, uint64_t group)
{
    struct {
        struct pending *all;
        size_t n_all;
    } calls = {0};
    struct ranks ranks = findings_ranks(findings, group);
    each_report (report, ranks)
        for (size_t i = 0; i < report->rank->n_calls; i++)
            APPEND(arena, &calls, all) = (struct pending){report, i};
    if (calls.n_all)
        qsort(calls.all, calls.n_all, sizeof(struct pending), oldest_first);

    struct op_views ops = {0};
    struct map known = {0};
    int64_t budget = VIEW_BUDGET;
    for (size_t i = 0; i < calls.n_all; i++) {
        struct pending call = calls.all[i];
        uint64_t identity = call_identity(call.report, call.index);
        struct op_view *op = map_find(&known, identity)
                                 ? NULL
                                 : op_view_of(arena, findings, call.report, call.index, &budget);
        if (!op)
            continue;
        map_insert(&known, arena_alloc(arena, 1, sizeof(struct map_node)), identity);
        APPEND(arena, &ops, all) = op;
    }
    map_fini(&known);
    return ops;
}

static const char *kind_or_call(const CallView *call)
{
    return kind_name(call->kind) ? kind_name(call->kind) : "call";
}

static void say_call_to(struct text *text, const CallView *call, const uint32_t *global_peer)
{
    text_add(text, "%s ", kind_or_call(call));
    if (call->keyed)
        text_add(text, "with key \"%s\"", call->key);
    else if (is_ordered(call))
        text_add(text, "%" PRIu64, call->sequence + 1);
    else if (call->peer == COLLD_ANY_RANK)
        text_add(text, "from any rank with tag %" PRIu64, call->tag);
    else
        text_add(text, "%s %srank %u with tag %" PRIu64, call->kind == CALL_SEND ? "to" : "from",
                 global_peer ? "global " : "", global_peer ? *global_peer : (uint32_t)call->peer,
                 call->tag);
}

void say_call(struct text *text, const CallView *call)
{
    say_call_to(text, call, NULL);
}

void say_call_in(struct text *text, const GroupView *group, const CallView *call)
{
    say_call_to(text, call, global_rank_of(group, (uint32_t)call->peer));
    phrase_site(text, call->site);
}

void say_rank(struct text *text, const struct rank_report *report)
{
    phrase_global_rank(text, global_rank_of(report->group, report->rank->rank), report->rank->rank,
                       report->rank->pid, report->host->host);
}

void say_ranks(struct text *text, const GroupView *group, const uint32_t *ranks, size_t count)
{
    struct arena arena = {0};
    uint32_t *global;
    bool has_global = global_ranks_of(&arena, group, ranks, count, &global);
    text_add(text, "%s%s", has_global ? "global " : "", count == 1 ? "rank " : "ranks ");
    phrase_ranks(text, has_global ? global : ranks, count);
    arena_fini(&arena);
}

static const char *state_in_words(const RankView *rank)
{
    switch (rank->departure) {
    case 0:
        break;
    case DEPARTURE_LEFT:
        return "has left the group";
    case DEPARTURE_DROPPED:
        return "was dropped by its daemon";
    case DEPARTURE_STOPPED:
        return "was cut off when its daemon stopped";
    default:
        return "is dead, or exited without leaving";
    }
    switch (rank->process) {
    case COLLD__PEER__PROCESS_STATE__PROCESS_RUNNING:
        return "is running";
    case COLLD__PEER__PROCESS_STATE__PROCESS_STOPPED:
        return "is stopped by a signal or a debugger";
    case COLLD__PEER__PROCESS_STATE__PROCESS_IN_KERNEL:
        return "is blocked in the kernel";
    default:
        return "is connected";
    }
}

void say_condition(struct text *text, const struct rank_report *report)
{
    const CallView *last = report->rank->last;
    say_rank(text, report);
    text_add(text, " %s; ", state_in_words(report->rank));
    if (!last) {
        text_add(text, "it has made no call in this group");
        return;
    }
    text_add(text, "its last call was ");
    if (is_ordered(last))
        say_call(text, last);
    else
        text_add(text, "a %s%s", last->keyed ? "keyed " : "", kind_or_call(last));
    phrase_site(text, last->site);
    text_add(text, ", ");
    phrase_duration(text, last->age_ns);
    text_add(text, " ago");
}
