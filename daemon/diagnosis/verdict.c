#include "daemon/diagnosis/verdict.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/base/list.h"
#include "daemon/base/map.h"
#include "daemon/base/util.h"
#include "daemon/diagnosis/verdict_builder.h"
#include "proto/frame.h"
#include "proto/labels.h"
#include "proto/support/phrases.h"

static const char *silence_of(const struct verdict_builder *builder, const HostView *host)
{
    return host->departed ? NULL : findings_silence(builder->findings, host);
}

static void say_silent_hosts(struct verdict_builder *builder)
{
    size_t silent = 0;
    struct text line;
    for (size_t i = 0; i < builder->subject->n_hosts; i++) {
        const HostView *host = builder->subject->hosts[i];
        const char *error = silence_of(builder, host);
        if (!error || silent++ >= NAMED_MAX)
            continue;
        text_set(&line, "the daemon on %s at %s, which has ", host->name, host->address);
        say_ranks(&line, builder->subject, host->ranks, host->n_ranks);
        text_add(&line, ", does not answer: %s", error);
        verdict_add_line(builder, &line);
    }
    if (silent > NAMED_MAX) {
        text_set(&line, "nor do %zu more", silent - NAMED_MAX);
        verdict_add_line(builder, &line);
    }
}

static bool judge_unreachable(struct verdict_builder *builder)
{
    size_t silent = 0;
    for (size_t i = 0; i < builder->subject->n_hosts; i++) {
        const HostView *host = builder->subject->hosts[i];
        if (!silence_of(builder, host))
            continue;
        silent++;
        for (size_t r = 0; r < host->n_ranks; r++)
            verdict_add_culprit(builder, host->ranks[r]);
    }
    if (!silent)
        return false;
    verdict_set(builder, VERDICT(UNREACHABLE),
                silent == 1 ? "a host is unreachable" : "hosts are unreachable");
    say_silent_hosts(builder);
    return true;
}

static void name_culprit(struct verdict_builder *builder, const struct rank_report *report)
{
    struct text line = {0};
    say_condition(&line, report);
    if (builder->verdict->n_culprits < NAMED_MAX)
        verdict_add_line(builder, &line);
    verdict_add_culprit(builder, report->rank->rank);
}

static bool is_blamed(const GroupView *broken, uint32_t rank)
{
    for (size_t i = 0; i < broken->n_culprits && i < CULPRITS_MAX; i++)
        if (broken->culprits[i] == rank)
            return true;
    return false;
}

static bool judge_broken(struct verdict_builder *builder)
{
    const GroupView *broken = builder->subject;
    each_report (report, builder->ranks)
        if (!broken->status)
            broken = report->group;
    if (!broken->status)
        return false;
    bool mismatch = broken->status == COLLD_ERR_MISMATCH;
    struct text line;
    text_set(&line, "%s ", mismatch ? "ranks disagreed, which broke it" : "it broke");
    phrase_duration(&line, broken->broken_ns);
    text_add(&line, " ago");
    verdict_set(builder, mismatch ? VERDICT(DISAGREEMENT) : VERDICT(BROKEN), line.chars);
    line.length = 0;
    phrase_group(&line, broken->name, broken->description, "");
    const char *cause = broken->cause;
    if (strncmp(cause, line.chars, line.length) == 0)
        cause += line.length + strspn(cause + line.length, ",: ");
    text_set(&line, "%s", cause);
    verdict_add_line(builder, &line);

    struct rank_list present = {0};
    each_report (report, builder->ranks) {
        if ((broken->status == COLLD_ERR_LOST && report->rank->gone_first) ||
            (broken->status == COLLD_ERR_TIMEOUT && is_blamed(broken, report->rank->rank)))
            name_culprit(builder, report);
        if (!report->rank->departure)
            APPEND(builder->arena, &present, ranks) = report->rank->rank;
    }
    say_silent_hosts(builder);
    text_set(&line, "%s", present.n_ranks ? "still in the group: " : "no rank is left in it");
    if (present.n_ranks)
        say_ranks(&line, builder->subject, present.ranks, present.n_ranks);
    verdict_add_line(builder, &line);
    return true;
}

static void say_side(struct verdict_builder *builder, const struct rank_report *report,
                     const CallView *call)
{
    struct text line = {0};
    say_rank(&line, report);
    text_add(&line, " called ");
    say_call_in(&line, builder->subject, call);
    text_add(&line, "%s%s", *call->shape ? ": " : "", call->shape);
    verdict_add_line(builder, &line);
    verdict_add_culprit(builder, report->rank->rank);
}

/* Hosts compare calls only once all their own ranks have called. This sees it sooner. */
static bool judge_disagreement(struct verdict_builder *builder)
{
    for (size_t i = 0; i < builder->ops.n_all; i++) {
        const struct op_view *op = builder->ops.all[i];
        if (!op->other_call || op->call->age_ns < builder->findings->patience)
            continue;
        verdict_set(builder, VERDICT(DISAGREEMENT), "ranks disagree");
        bool swap = op->other_caller < op->caller;
        const struct rank_report *ranks[] = {op->caller, op->other_caller};
        const CallView *calls[] = {op->call, op->other_call};
        say_side(builder, ranks[swap], calls[swap]);
        say_side(builder, ranks[!swap], calls[!swap]);
        if (op->missing.n_ranks) {
            struct text line;
            text_set(&line, "the group will break when the rest have called: ");
            say_ranks(&line, builder->subject, op->missing.ranks, op->missing.n_ranks);
            verdict_add_line(builder, &line);
        }
        return true;
    }
    return false;
}

static bool is_lost(const RankView *rank)
{
    return rank->departure && rank->departure != DEPARTURE_LEFT;
}

/* A rank that dies between calls breaks nothing yet. */
static bool judge_dead(struct verdict_builder *builder)
{
    struct rank_list dead = {0};
    each_report (report, builder->ranks)
        if (is_lost(report->rank))
            APPEND(builder->arena, &dead, ranks) = report->rank->rank;
    if (!dead.n_ranks)
        return false;
    struct text line = {0};
    say_ranks(&line, builder->subject, dead.ranks, dead.n_ranks);
    text_add(&line, " %s missing, and the next collective will fail",
             dead.n_ranks == 1 ? "is" : "are");
    verdict_set(builder, VERDICT(MISSING), line.chars);
    each_report (report, builder->ranks)
        if (is_lost(report->rank))
            name_culprit(builder, report);
    return true;
}

/* Behind a slow link, some ranks finish a call long after others, and would pass for missing from
 * the next. A slow link also makes them late, so it is looked for before a straggler too. */
static bool judge_slow_call(struct verdict_builder *builder)
{
    each_report (report, builder->ranks)
        if (!report->rank->pending)
            return false;
    return builder->ops.n_all && builder->ops.all[0]->call->under_way && judge_slow_link(builder);
}

static bool judge_healthy(struct verdict_builder *builder)
{
    const GroupView *subject = builder->subject;
    uint64_t calls = 0;
    size_t notes = 0;
    struct text line;
    verdict_set(builder, VERDICT(HEALTHY), "healthy");
    each_report (report, builder->ranks)
        calls += report->rank->finished;
    text_set(&line, "%u rank%s on %u host%s; %" PRIu64 " calls have finished, and ", subject->size,
             subject->size == 1 ? "" : "s", subject->host_count,
             subject->host_count == 1 ? "" : "s", calls);
    if (builder->ops.n_all) {
        text_add(&line, "the oldest in flight, ");
        say_call_in(&line, builder->subject, builder->ops.all[0]->call);
        text_add(&line, ", has taken ");
        phrase_duration(&line, builder->ops.all[0]->call->age_ns);
    } else {
        text_add(&line, "none is in flight");
    }
    verdict_add_line(builder, &line);
    for (size_t i = 0; i < builder->n_remarks; i++)
        APPEND(builder->arena, builder->verdict, lines) = builder->remarks[i];
    each_report (report, builder->ranks) {
        bool stopped = report->rank->process == COLLD__PEER__PROCESS_STATE__PROCESS_STOPPED;
        if ((stopped || report->rank->departure) && notes++ < NAMED_MAX) {
            line.length = 0;
            say_condition(&line, report);
            verdict_add_line(builder, &line);
        }
    }
    return true;
}

static struct verdict_builder builder_new(struct arena *arena, const struct findings *findings,
                                          Colld__V1__WhyReply *reply, char *name)
{
    Colld__V1__Verdict *verdict = message_new(arena, &colld__v1__verdict__descriptor);
    verdict->group = name;
    APPEND(arena, reply, verdicts) = verdict;
    return (struct verdict_builder){.arena = arena, .findings = findings, .verdict = verdict};
}

static void judge_group(struct verdict_builder builder, const GroupView *subject)
{
    /* The first that applies is the verdict. */
    static bool (*const judges[])(struct verdict_builder *) = {
        judge_broken, judge_unreachable, judge_disagreement, judge_slow_call, judge_waits,
        judge_dead,   judge_slow_link,   judge_straggler,    judge_healthy};
    builder.subject = subject;
    builder.ranks = findings_ranks(builder.findings, subject->id);
    builder.ops = op_views_in(builder.arena, builder.findings, subject->id);
    builder.verdict->description = subject->description;
    builder.verdict->group_id = id_string(builder.arena, subject->id);
    for (size_t i = 0; i < COUNT_OF(judges) && !judges[i](&builder); i++)
        continue;
}

static void set_forming(struct verdict_builder *builder, uint64_t age)
{
    struct text line;
    text_set(&line, "still forming after ");
    phrase_duration(&line, age);
    verdict_set(builder, VERDICT(FORMING), line.chars);
}

static void judge_formation(struct verdict_builder builder, const FormationView *formation,
                            const char *coordinator)
{
    struct text line;
    builder.verdict->description = arena_string(builder.arena, formation->description);
    set_forming(&builder, formation->age_ns);
    text_set(&line, "%zu of %u ranks have joined at %s; ", formation->size - formation->n_missing,
             formation->size, *coordinator ? coordinator : "this daemon");
    text_add(&line, "%s", formation->n_missing ? "missing: " : "their daemons are being told");
    if (formation->n_missing)
        say_ranks(&line, NULL, formation->missing, formation->n_missing);
    verdict_add_line(&builder, &line);
    for (size_t i = 0; i < formation->n_missing; i++)
        verdict_add_culprit(&builder, formation->missing[i]);
}

/* `formation` is NULL if the coordinator has reported none. */
static void judge_join(struct verdict_builder builder, const JoinView *join,
                       const FormationView *formation)
{
    const struct contact *contact = findings_contact(builder.findings, join->coordinator);
    const char *coordinator = *join->coordinator ? join->coordinator : "this daemon";
    struct text line;
    if (formation && join->size) {
        judge_formation(builder, formation, join->coordinator);
        return;
    }
    builder.verdict->description = arena_string(builder.arena, join->description);
    if (contact && !contact->snapshot) {
        verdict_set(&builder, VERDICT(UNREACHABLE),
                    "it cannot form: its coordinator is unreachable");
        text_set(&line, "the daemon at %s does not answer: %s", coordinator, contact->error);
    } else if (!join->size) {
        verdict_set(&builder, VERDICT(FORMING), "a newcomer waits to be admitted");
        text_set(&line, "pid %u waits at %s for the group to call colld_grow", join->pid,
                 coordinator);
    } else {
        set_forming(&builder, join->age_ns);
        text_set(&line, "rank %u's claim is on its way to %s", join->rank, coordinator);
    }
    verdict_add_line(&builder, &line);
}

struct forming_key {
    uint64_t coordinator, scope;
    uint32_t uid;
    const char *name;
};

/* Its formation and all its joins stand for one group, which gets one verdict. */
struct forming_group {
    struct map_node by_key;
    struct forming_key key;
    const FormationView *formation;
    bool judged;
};

/* A daemon may go by several addresses, so one that has answered is known by its id. */
static uint64_t daemon_at(const struct findings *findings, const char *address)
{
    const struct contact *contact = findings_contact(findings, address);
    return contact && contact->snapshot ? contact->snapshot->daemon
                                        : hash_bytes(address, strlen(address));
}

static struct forming_group *forming_group(struct arena *arena, struct map *groups,
                                           struct forming_key key)
{
    uint64_t hash = hash_mix(hash_bytes(key.name, strlen(key.name)), key.coordinator);
    hash = hash_mix(hash_mix(hash, key.scope), key.uid);
    map_each_match (node, groups, hash) {
        struct forming_group *group = container_of(node, struct forming_group, by_key);
        if (group->key.coordinator == key.coordinator && group->key.scope == key.scope &&
            group->key.uid == key.uid && strcmp(group->key.name, key.name) == 0)
            return group;
    }
    struct forming_group *group = arena_alloc(arena, 1, sizeof(*group));
    group->key = key;
    map_insert(groups, &group->by_key, hash);
    return group;
}

static struct forming_key key_of(const FormationView *formation, uint64_t coordinator)
{
    return (struct forming_key){coordinator, formation->scope, formation->uid, formation->name};
}

static void index_formations(struct arena *arena, const struct findings *findings,
                             struct map *groups)
{
    for (size_t i = 0; i < findings->n_contacts; i++) {
        const Snapshot *host = findings->contacts[i]->snapshot;
        for (size_t f = 0; host && f < host->n_formations; f++) {
            struct forming_group *group =
                forming_group(arena, groups, key_of(host->formations[f], host->daemon));
            if (!group->formation)
                group->formation = host->formations[f];
        }
    }
}

static void judge_forming(struct arena *arena, const struct findings *findings,
                          Colld__V1__WhyReply *reply)
{
    const Snapshot *subjects = findings->subjects;
    struct map groups = {0};
    index_formations(arena, findings, &groups);
    for (size_t i = 0; i < subjects->n_formations; i++) {
        const FormationView *formation = subjects->formations[i];
        struct forming_key key = key_of(formation, daemon_at(findings, formation->coordinator));
        forming_group(arena, &groups, key)->judged = true;
        judge_formation(builder_new(arena, findings, reply, formation->name), formation,
                        formation->coordinator);
    }
    for (size_t i = 0; i < subjects->n_joins; i++) {
        const JoinView *join = subjects->joins[i];
        struct forming_key key = {daemon_at(findings, join->coordinator), join->scope, join->uid,
                                  join->name};
        struct forming_group *group = forming_group(arena, &groups, key);
        if (!group->judged)
            judge_join(builder_new(arena, findings, reply, join->name), join, group->formation);
        group->judged = true;
    }
    map_fini(&groups);
}

Colld__V1__WhyReply *judge(struct arena *arena, const struct findings *findings)
{
    Colld__V1__WhyReply *reply = message_new(arena, &colld__v1__why_reply__descriptor);
    const Snapshot *subjects = findings->subjects;
    for (size_t i = 0; i < subjects->n_groups; i++)
        judge_group(builder_new(arena, findings, reply, subjects->groups[i]->name),
                    subjects->groups[i]);
    judge_forming(arena, findings, reply);
    return reply;
}
