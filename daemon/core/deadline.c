#include "daemon/core/deadline.h"

#include "daemon/core/agree.h"
#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "daemon/core/journal.h"
#include "daemon/core/stream_gate.h"
#include "proto/support/phrases.h"

#define FIRST_ANSWER_WAIT (500 * MILLISECOND)
#define MORE_ANSWERS_WAIT (50 * MILLISECOND)
/* A client that has sat on a copy for this long counts as stopped. */
#define COPY_PATIENCE (50 * MILLISECOND)
#define DESCRIBED_PER_HOST 4
#define SENTENCE_ROOM (TEXT_MAX - 40)

void deadline_wake_at(struct group *group, uint64_t time)
{
    group->next_deadline = min_u64(group->next_deadline, time);
    group->engine->next_deadline = min_u64(group->engine->next_deadline, time);
}

void deadline_set(struct call *call, uint64_t deadline)
{
    call->deadline = deadline;
    deadline_wake_at(call->member->group, deadline);
}

void deadline_arm(struct call *call)
{
    uint64_t timeout = (uint64_t)call->timeout_ms * MILLISECOND;
    deadline_set(call, call->timeout_ms < 0 ? NEVER : call->submitted + timeout);
}

void member_expire(struct call *call)
{
    call->in_turn = false;
    deadline_set(call, call->member->group->engine->now);
}

/* When the call's timeout began. */
static uint64_t timed_from(const struct call *call)
{
    return max_u64(call->submitted, call->in_turn ? call->member->turn_began : 0);
}

static bool has_called(const struct member *member, struct op_name name)
{
    if (!name.key)
        return member->ordered_made > name.sequence;
    const struct op *op = op_find(member->group, name);
    return op && op->calls[member->slot];
}

static bool stream_is_late(const struct member *member, int32_t peer, struct op_name name)
{
    if (!member->gates.count || peer == PROBE_MIDWAY)
        return false;
    if (peer == PROBE_UNCALLED)
        return stream_gate_find(member, name);
    const struct call *call = stream_gate_find_p2p(member);
    return call && (peer == (int32_t)member->rank || call->deadline <= member->group->engine->now);
}

/* What the member is failing to do, or NULL. */
static const char *failing(const struct member *member, int32_t peer, struct op_name name)
{
    if (stream_is_late(member, peer, name))
        return "has called, but its CUDA stream is still busy with earlier work";
    if (peer == PROBE_UNCALLED && !has_called(member, name))
        return "has not called";
    if (member_stuck_for(member, member->group->engine->now) >= COPY_PATIENCE)
        return "has stopped midway through copying its data";
    return peer == (int32_t)member->rank ? "has made no matching call" : NULL;
}

static struct message_missing find_culprits(const struct group *group, int32_t peer,
                                            struct op_name name, struct probe_report *report)
{
    struct text *sentence = &report->sentence;
    struct message_missing found = {0};
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        const struct member *member = &group->members[slot];
        const char *failure = failing(member, peer, name);
        if (failure)
            culprits_add(&report->culprits, member->rank);
        if (!failure || found.culprits++ >= DESCRIBED_PER_HOST)
            continue;
        text_add(sentence, "%s", found.described++ ? "; " : "");
        describe_rank(sentence, group, member->rank);
        text_add(sentence, " %s (", failure);
        describe_last_call(sentence, member);
        text_add(sentence, ")");
    }
    return found;
}

static void take_answer(struct group *group, struct message_missing answer,
                        const struct probe_report *report)
{
    struct probe *probe = &group->probe;
    struct text *sentence = &probe->report->sentence;
    for (uint32_t i = 0; i < report->culprits.count; i++)
        culprits_add(&probe->report->culprits, report->culprits.ranks[i]);
    probe->culprits += answer.culprits;
    if (sentence->length + report->sentence.length < SENTENCE_ROOM) {
        text_add(sentence, "%s%s", probe->described ? "; " : "", report->sentence.chars);
        probe->described += answer.described;
    }
    probe->until = min_u64(probe->until, group->engine->now + MORE_ANSWERS_WAIT);
    deadline_wake_at(group, probe->until);
}

static void conclude(struct group *group)
{
    struct probe *probe = &group->probe;
    if (!probe->culprits)
        text_add(&probe->report->sentence, "%s",
                 probe->any_sender ? "no rank has sent to it"
                                   : "no rank is known to be missing, so the call is too slow for "
                                     "its timeout, or a host does not answer");
    else if (probe->culprits > probe->described)
        text_add(&probe->report->sentence, "; and %u more ranks",
                 probe->culprits - probe->described);
    probe->call = NULL;
    probe->until = 0;
    for (uint32_t i = 0; i < probe->report->culprits.count; i++)
        fault_blame(group, probe->report->culprits.ranks[i]);
    fault_raise(group, COLLD_ERR_TIMEOUT, &probe->report->sentence, SPARE_NONE);
}

/* Of the count that follows a probe and its answer. */
static size_t serial_bytes(const struct group *group)
{
    return group->roster->tuning.protocol >= 2 ? sizeof(uint32_t) : 0;
}

/* After that count, in an answer. */
static uint32_t culprits_listed(const struct group *group, struct message_missing answer)
{
    return serial_bytes(group) ? (uint32_t)min_u64(answer.culprits, CULPRITS_MAX) : 0;
}

static void flood_probe(struct group *group, uint32_t from, struct message_probe message,
                        struct op_name name)
{
    struct iovec parts[] = {{0},
                            {&message, sizeof(message)},
                            {(void *)name.key, name.key_bytes},
                            {&group->peers[message.origin].probes, serial_bytes(group)}};
    peers_flood(group, from, MESSAGE_PROBE, parts, COUNT_OF(parts));
}

static void start_probe(struct group *group, const struct call *call)
{
    struct probe *probe = &group->probe;
    struct op_name name = {call->key, call->key_bytes, call->sequence};
    struct message_probe message = {message_name_of(name), group->roster->self, PROBE_MIDWAY};
    if (!call->under_way)
        message.peer = kind_is_p2p(call->shape.kind) ? call->shape.root : PROBE_UNCALLED;
    *probe =
        (struct probe){.until = group->engine->now + FIRST_ANSWER_WAIT,
                       .call = call,
                       .report = probe->report ? probe->report : xmalloc(sizeof(*probe->report)),
                       .any_sender = message.peer == COLLD_ANY_RANK};
    probe->report->culprits.count = 0;
    describe_call(&probe->report->sentence, call);
    text_add(&probe->report->sentence, "timed out after ");
    phrase_duration(&probe->report->sentence, call->deadline - timed_from(call));
    text_add(&probe->report->sentence, ": ");

    struct probe_report own = {0};
    struct message_missing found = find_culprits(group, message.peer, name, &own);
    if (found.culprits)
        take_answer(group, found, &own);
    if (group_layout(group)->hosts == 1 || probe->any_sender || group->fault.status) {
        conclude(group);
        return;
    }
    group->peers[message.origin].probes++;
    flood_probe(group, message.origin, message, name);
    deadline_wake_at(group, probe->until);
}

static const struct call *earliest_call(const struct group *group)
{
    const struct call *earliest = NULL;
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        list_each (node, &group->members[slot].calls) {
            struct call *call = container_of(node, struct call, node);
            if (call->in_turn && call->timeout_ms >= 0)
                call->deadline = timed_from(call) + (uint64_t)call->timeout_ms * MILLISECOND;
            if (!earliest || call->deadline < earliest->deadline)
                earliest = call;
        }
    }
    return earliest;
}

void deadline_check(struct group *group)
{
    uint64_t now = group->engine->now;
    journal_read_all(group);
    group->next_deadline = NEVER;
    if (group_is_failing(group)) {
        group_go_on_failing(group);
        deadline_wake_at(group, now + 1); /* also after the last, for the calls that were spared */
    } else if (now < group->probe.until) {
        deadline_wake_at(group, group->probe.until);
    } else if (group->probe.call) {
        conclude(group);
    } else {
        const struct call *call = earliest_call(group);
        group->probe.until = 0;
        if (call && call->deadline <= now)
            start_probe(group, call);
        else if (call)
            deadline_wake_at(group, call->deadline);
    }
}

bool deadline_on_probe(struct group *group, uint32_t from, struct reader *reader)
{
    struct message_probe message;
    struct op_name name;
    uint32_t serial = 1;
    if (!reader_take(reader, &message, sizeof(message)) ||
        !read_op_name(reader, message.name, &name) ||
        !reader_take(reader, &serial, serial_bytes(group)) ||
        message.origin >= group_layout(group)->hosts)
        return false;
    if (serial <= group->peers[message.origin].probes || message.origin == group->roster->self)
        return true;
    group->peers[message.origin].probes = serial;
    flood_probe(group, from, message, name);
    if (!group->probe
             .until) { /* its verdict is likely to come, and then none is needed from here */
        group->probe.until = group->engine->now + 2 * FIRST_ANSWER_WAIT;
        deadline_wake_at(group, group->probe.until);
    }

    struct probe_report own = {0};
    struct message_missing found = find_culprits(group, message.peer, name, &own);
    struct iovec answer[] = {{0},
                             {&found, sizeof(found)},
                             {&serial, serial_bytes(group)},
                             {own.culprits.ranks, culprits_listed(group, found) * sizeof(uint16_t)},
                             {own.sentence.chars, own.sentence.length}};
    if (found.culprits)
        peers_send(group, message.origin, MESSAGE_MISSING, answer, COUNT_OF(answer));
    return true;
}

bool deadline_on_missing(struct group *group, uint32_t from, struct reader *reader)
{
    struct message_missing answer;
    struct probe_report report = {0};
    uint32_t serial = 1;
    if (!reader_take(reader, &answer, sizeof(answer)) ||
        !reader_take(reader, &serial, serial_bytes(group)) ||
        answer.culprits > layout_count(group_layout(group), from) ||
        answer.described > answer.culprits ||
        !reader_take_culprits(reader, culprits_listed(group, answer), group_layout(group)->size,
                              &report.culprits))
        return false;
    text_set(&report.sentence, "%.*s", (int)reader->left, reader->at);
    if (group->probe.call && serial == group->peers[group->roster->self].probes &&
        !group->fault.status)
        take_answer(group, answer, &report);
    return true;
}
