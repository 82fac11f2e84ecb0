#include "daemon/diagnosis/verdict.h"

#include <inttypes.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/diagnosis/verdict_builder.h"
#include "proto/frame.h"
#include "proto/support/phrases.h"

static const char *silence_of(const struct hearing *hearing, const HostView *host)
{
    return host->departed ? NULL : findings_silence(hearing->findings, host);
}

static void say_silent_hosts(struct hearing *hearing)
{
    size_t silent = 0;
    struct text line;
    for (size_t i = 0; i < hearing->subject->n_hosts; i++) {
        const HostView *host = hearing->subject->hosts[i];
        const char *error = silence_of(hearing, host);
        if (!error || silent++ >= NAMED_MAX)
            continue;
        text_set(&line, "the daemon on %s at %s, which has ", host->name, host->address);
        say_ranks(&line, host->ranks, host->n_ranks);
        text_add(&line, ", does not answer: %s", error);
        add_line(hearing, &line);
    }
    if (silent > NAMED_MAX) {
        text_set(&line, "nor do %zu more", silent - NAMED_MAX);
        add_line(hearing, &line);
    }
}

static bool judge_unreachable(struct hearing *hearing)
{
    size_t silent = 0;
    for (size_t i = 0; i < hearing->subject->n_hosts; i++) {
        const HostView *host = hearing->subject->hosts[i];
        if (!silence_of(hearing, host))
            continue;
        silent++;
        for (size_t r = 0; r < host->n_ranks; r++)
            add_culprit(hearing, host->ranks[r]);
    }
    if (!silent)
        return false;
    pronounce(hearing, VERDICT(UNREACHABLE),
              silent == 1 ? "a host is unreachable" : "hosts are unreachable");
    say_silent_hosts(hearing);
    return true;
}

static void accuse(struct hearing *hearing, const struct seen *seen)
{
    struct text line = {0};
    say_condition(&line, seen);
    if (hearing->verdict->n_culprits < NAMED_MAX)
        add_line(hearing, &line);
    add_culprit(hearing, seen->rank->rank);
}

static bool judge_broken(struct hearing *hearing)
{
    const GroupView *broken = hearing->subject;
    each_seen (seen, hearing->ranks)
        if (!broken->status)
            broken = seen->group;
    if (!broken->status)
        return false;
    bool mismatch = broken->status == COLLD_ERR_MISMATCH;
    struct text line;
    text_set(&line, "%s ", mismatch ? "ranks disagreed, which broke it" : "it broke");
    phrase_duration(&line, broken->broken_ns);
    text_add(&line, " ago");
    pronounce(hearing, mismatch ? VERDICT(DISAGREEMENT) : VERDICT(BROKEN), line.chars);
    text_set(&line, "group \"%s\"", broken->name);
    const char *cause = broken->cause;
    if (strncmp(cause, line.chars, line.length) == 0)
        cause += line.length + strspn(cause + line.length, ",: ");
    text_set(&line, "%s", cause);
    add_line(hearing, &line);

    struct rank_list present = {0};
    each_seen (seen, hearing->ranks) {
        if (seen->rank->gone_first && broken->status == COLLD_ERR_LOST)
            accuse(hearing, seen);
        if (!seen->rank->departure)
            APPEND(hearing->arena, &present, ranks) = seen->rank->rank;
    }
    say_silent_hosts(hearing);
    text_set(&line, "%s", present.n_ranks ? "still in the group: " : "no rank is left in it");
    if (present.n_ranks)
        say_ranks(&line, present.ranks, present.n_ranks);
    add_line(hearing, &line);
    return true;
}

static void say_side(struct hearing *hearing, const struct seen *seen, const CallView *call)
{
    struct text line = {0};
    say_rank(&line, seen);
    text_add(&line, " called ");
    say_call(&line, call);
    text_add(&line, "%s%s", *call->shape ? ": " : "", call->shape);
    add_line(hearing, &line);
    add_culprit(hearing, seen->rank->rank);
}

/* Hosts compare calls only once all their own ranks have called. This sees it sooner. */
static bool judge_disagreement(struct hearing *hearing)
{
    for (size_t i = 0; i < hearing->meetings.n_all; i++) {
        const struct meeting *meeting = hearing->meetings.all[i];
        if (!meeting->dissent || meeting->call->age_ns < hearing->findings->patience)
            continue;
        pronounce(hearing, VERDICT(DISAGREEMENT), "ranks disagree");
        bool swap = meeting->dissenter < meeting->caller;
        const struct seen *ranks[] = {meeting->caller, meeting->dissenter};
        const CallView *calls[] = {meeting->call, meeting->dissent};
        say_side(hearing, ranks[swap], calls[swap]);
        say_side(hearing, ranks[!swap], calls[!swap]);
        if (meeting->missing.n_ranks) {
            struct text line;
            text_set(&line, "the group will break when the rest have called: ");
            say_ranks(&line, meeting->missing.ranks, meeting->missing.n_ranks);
            add_line(hearing, &line);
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
static bool judge_dead(struct hearing *hearing)
{
    struct rank_list dead = {0};
    each_seen (seen, hearing->ranks)
        if (is_lost(seen->rank))
            APPEND(hearing->arena, &dead, ranks) = seen->rank->rank;
    if (!dead.n_ranks)
        return false;
    struct text line = {0};
    say_ranks(&line, dead.ranks, dead.n_ranks);
    text_add(&line, " %s missing, and the next collective will fail",
             dead.n_ranks == 1 ? "is" : "are");
    pronounce(hearing, VERDICT(MISSING), line.chars);
    each_seen (seen, hearing->ranks)
        if (is_lost(seen->rank))
            accuse(hearing, seen);
    return true;
}

static bool judge_healthy(struct hearing *hearing)
{
    const GroupView *subject = hearing->subject;
    uint64_t calls = 0;
    size_t notes = 0;
    struct text line;
    pronounce(hearing, VERDICT(HEALTHY), "healthy");
    each_seen (seen, hearing->ranks)
        calls += seen->rank->finished;
    text_set(&line, "%u rank%s on %u host%s; %" PRIu64 " calls have finished, and ", subject->size,
             subject->size == 1 ? "" : "s", subject->host_count,
             subject->host_count == 1 ? "" : "s", calls);
    if (hearing->meetings.n_all) {
        text_add(&line, "the oldest in flight, ");
        say_call(&line, hearing->meetings.all[0]->call);
        text_add(&line, ", has taken ");
        phrase_duration(&line, hearing->meetings.all[0]->call->age_ns);
    } else {
        text_add(&line, "none is in flight");
    }
    add_line(hearing, &line);
    each_seen (seen, hearing->ranks) {
        bool stopped = seen->rank->process == COLLD__PEER__PROCESS_STATE__PROCESS_STOPPED;
        if ((stopped || seen->rank->departure) && notes++ < NAMED_MAX) {
            line.length = 0;
            say_condition(&line, seen);
            add_line(hearing, &line);
        }
    }
    return true;
}

static struct hearing open_hearing(struct arena *arena, const struct findings *findings,
                                   Colld__V1__WhyReply *reply, char *name)
{
    Colld__V1__Verdict *verdict = message_new(arena, &colld__v1__verdict__descriptor);
    verdict->group = name;
    APPEND(arena, reply, verdicts) = verdict;
    return (struct hearing){.arena = arena, .findings = findings, .verdict = verdict};
}

static void judge_group(struct hearing hearing, const GroupView *subject)
{
    /* The first that applies is the verdict. */
    static bool (*const judges[])(struct hearing *) = {
        judge_broken, judge_unreachable, judge_disagreement, judge_waits,
        judge_dead,   judge_straggler,   judge_healthy};
    hearing.subject = subject;
    hearing.ranks = findings_ranks(hearing.findings, subject->id);
    hearing.meetings = meetings_in(hearing.arena, hearing.findings, subject->id);
    hearing.verdict->group_id = id_string(hearing.arena, subject->id);
    for (size_t i = 0; i < COUNT_OF(judges) && !judges[i](&hearing); i++)
        continue;
}

static void judge_formation(struct hearing hearing, const FormationView *formation,
                            const char *coordinator)
{
    struct text line;
    pronounce(&hearing, VERDICT(FORMING), "still forming");
    text_set(&line, "%zu of %u ranks have joined at %s; ", formation->size - formation->n_missing,
             formation->size, *coordinator ? coordinator : "this daemon");
    text_add(&line, "%s", formation->n_missing ? "missing: " : "their daemons are being told");
    if (formation->n_missing)
        say_ranks(&line, formation->missing, formation->n_missing);
    add_line(&hearing, &line);
    for (size_t i = 0; i < formation->n_missing; i++)
        add_culprit(&hearing, formation->missing[i]);
}

static const FormationView *formation_of(const Snapshot *snapshot, const JoinView *join)
{
    for (size_t i = 0; i < snapshot->n_formations; i++) {
        const FormationView *formation = snapshot->formations[i];
        if (formation->uid == join->uid && formation->scope == join->scope &&
            strcmp(formation->name, join->name) == 0)
            return formation;
    }
    return NULL;
}

static void judge_join(struct hearing hearing, const JoinView *join)
{
    const struct contact *contact = findings_contact(hearing.findings, join->coordinator);
    const char *coordinator = *join->coordinator ? join->coordinator : "this daemon";
    const FormationView *formation =
        contact && contact->snapshot ? formation_of(contact->snapshot, join) : NULL;
    struct text line;
    if (formation) {
        judge_formation(hearing, formation, join->coordinator);
        return;
    }
    if (contact && !contact->snapshot) {
        pronounce(&hearing, VERDICT(UNREACHABLE), "it cannot form: its coordinator is unreachable");
        text_set(&line, "the daemon at %s does not answer: %s", coordinator, contact->error);
    } else {
        pronounce(&hearing, VERDICT(FORMING), "still forming");
        text_set(&line, "rank %u's claim is on its way to %s", join->rank, coordinator);
    }
    add_line(&hearing, &line);
}

/* Whether a formation here, or an earlier join, stands for the same group. */
static bool is_covered(const Snapshot *subjects, size_t index)
{
    const JoinView *join = subjects->joins[index];
    for (size_t i = 0; i < index; i++) {
        const JoinView *other = subjects->joins[i];
        if (other->uid == join->uid && other->scope == join->scope &&
            strcmp(other->name, join->name) == 0 &&
            strcmp(other->coordinator, join->coordinator) == 0)
            return true;
    }
    return !*join->coordinator && formation_of(subjects, join);
}

Colld__V1__WhyReply *judge(struct arena *arena, const struct findings *findings)
{
    Colld__V1__WhyReply *reply = message_new(arena, &colld__v1__why_reply__descriptor);
    const Snapshot *subjects = findings->subjects;
    for (size_t i = 0; i < subjects->n_groups; i++)
        judge_group(open_hearing(arena, findings, reply, subjects->groups[i]->name),
                    subjects->groups[i]);
    for (size_t i = 0; i < subjects->n_formations; i++)
        judge_formation(open_hearing(arena, findings, reply, subjects->formations[i]->name),
                        subjects->formations[i], "");
    for (size_t i = 0; i < subjects->n_joins; i++)
        if (!is_covered(subjects, i))
            judge_join(open_hearing(arena, findings, reply, subjects->joins[i]->name),
                       subjects->joins[i]);
    return reply;
}
