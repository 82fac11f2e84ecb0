#include "daemon/core/fault.h"

#include "daemon/base/log.h"
#include "daemon/core/describe.h"
#include "proto/support/phrases.h"

#define RANKS_NAMED_MAX 8

static void record_cause(struct group *group, colld_status status, const char *cause)
{
    struct fault *fault = &group->fault;
    history_note_fault(group);
    fault->status = status;
    fault->cause = xstrdup(cause);
    text_clean(fault->cause);
    if (group->started)
        log_warning("%s", fault->cause);
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        struct member_ops *ops = group->members[slot].ops;
        if (ops)
            ops->broken(ops, status, fault->cause);
    }
}

static void apply(struct group *group, colld_status status, const char *cause, struct spared spared,
                  uint32_t from)
{
    struct fault *fault = &group->fault;
    struct message_fault message = {.spared = spared};
    if (fault->status) {
        message.spared.ordered = min_u64(message.spared.ordered, fault->spared.ordered);
        if (spared.keyed != fault->spared.keyed)
            message.spared.keyed = 0;
        if (spared.sender != fault->spared.sender)
            message.spared.sender = -1;
        if (memcmp(&message.spared, &fault->spared, sizeof(spared)) == 0)
            return;
    } else {
        record_cause(group, status, cause);
    }
    fault->spared = message.spared;
    message.status = fault->status;
    struct culprits *culprits = &group->history->culprits;
    message.culprits = group->roster->tuning.protocol >= 2 ? culprits->count : 0;
    struct iovec parts[] = {{0},
                            {&message, sizeof(message)},
                            {culprits->ranks, message.culprits * sizeof(uint16_t)},
                            {fault->cause, strlen(fault->cause)}};
    bool news_to_sender = memcmp(&message.spared, &spared, sizeof(spared)) != 0;
    if (group->started || from != NO_HOST)
        peers_flood(group, news_to_sender ? NO_HOST : from, MESSAGE_FAULT, parts, COUNT_OF(parts));
    group_sweep(group);
}

void fault_raise(struct group *group, colld_status status, const struct text *cause,
                 struct spared spared)
{
    apply(group, status, cause->chars, spared, NO_HOST);
}

void fault_blame(struct group *group, uint32_t rank)
{
    if (!group->fault.status)
        culprits_add(&group->history->culprits, rank);
}

void fault_raise_on(const struct member *member, colld_status status, const struct text *cause)
{
    fault_blame(member->group, member->rank);
    fault_raise(member->group, status, cause, SPARE_NONE);
}

void fault_spare_nothing(struct group *group)
{
    apply(group, group->fault.status, group->fault.cause, SPARE_NONE, NO_HOST);
}

bool fault_on_message(struct group *group, uint32_t from, struct reader *reader)
{
    struct message_fault message;
    struct culprits culprits = {0};
    if (!reader_take(reader, &message, sizeof(message)) || message.status <= COLLD_PENDING ||
        message.status > UINT8_MAX ||
        !reader_take_culprits(reader, message.culprits, group_layout(group)->size, &culprits))
        return false;
    if (!group->fault.status)
        group->history->culprits = culprits;
    struct text cause;
    text_set(&cause, "%.*s", (int)reader->left, reader->at);
    apply(group, message.status, cause.chars, message.spared, from);
    return true;
}

void fault_check_memory(struct group *group)
{
    size_t most = GROUP_BYTES_BASE + group->member_count * GROUP_BYTES_PER_RANK;
    if (group->charged <= most || group->fault.status)
        return;
    struct text cause;
    describe_group(&cause, group);
    text_add(&cause, ": its unfinished calls take more than ");
    phrase_bytes(&cause, most);
    text_add(&cause, " in the daemon on %s; wait for some before submitting more",
             group->roster->hosts[group->roster->self].name);
    fault_raise(group, COLLD_ERR_LIMIT, &cause, SPARE_NONE);
}

void fault_device(const struct call *call, const char *error)
{
    struct text cause;
    describe_call(&cause, call);
    text_add(&cause, "the daemon of ");
    describe_rank(&cause, call->member->group, call->member->rank);
    text_add(&cause, " failed: %s", error);
    fault_raise_on(call->member, COLLD_ERR_DEVICE, &cause);
}

void fault_host_lost(struct group *group, uint32_t host, const char *reason)
{
    const struct roster *roster = group->roster;
    uint32_t count = layout_count(&roster->layout, host);
    struct text cause;
    describe_group(&cause, group);
    text_add(&cause, ": lost ");
    for (uint32_t slot = 0; slot < count && slot < RANKS_NAMED_MAX; slot++) {
        text_add(&cause, "%s", slot ? ", " : "");
        describe_rank(&cause, group, layout_rank(&roster->layout, host, slot));
    }
    if (count > RANKS_NAMED_MAX)
        text_add(&cause, " and %u more", count - RANKS_NAMED_MAX);
    text_add(&cause, ": ");
    describe_link_failure(&cause, group, host, reason);
    for (uint32_t slot = 0; slot < count; slot++)
        fault_blame(group, layout_rank(&roster->layout, host, slot));
    fault_raise(group, COLLD_ERR_LOST, &cause, SPARE_NONE);
}

void fault_run_failed(struct workspace *workspace, struct run_error error)
{
    if (error.call)
        fault_device(error.call, error.reason);
    else
        fault_host_lost(container_of(workspace, struct group, workspace), error.host, error.reason);
}

void fault_rank_needed(struct group *group, struct text *cause, uint32_t rank)
{
    if (group->fault.status)
        return;
    describe_departure(cause, group, rank, group->ranks[rank].departure);
    fault_blame(group, rank);
    fault_raise(group, COLLD_ERR_LOST, cause,
                (struct spared){group->ordered_ceiling.calls, group->keyed_ceiling.calls, rank});
}
