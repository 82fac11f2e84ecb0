#include "daemon/core/engine.h"

#include "daemon/core/agree.h"
#include "daemon/core/deadline.h"
#include "daemon/core/departure.h"
#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "daemon/core/group.h"
#include "daemon/core/journal.h"
#include "daemon/core/p2p.h"

#define FAILURES_PER_TURN 256

void engine_init(struct engine *engine, struct network *network, struct device *host,
                 struct executor_limits limits)
{
    *engine = (struct engine){.executor = {network, {host}, limits},
                              .next_deadline = NEVER,
                              .failures_per_turn = FAILURES_PER_TURN};
    list_init(&engine->groups);
    list_init(&engine->executor.spare_work);
    list_init(&engine->retired);
}

void engine_fini(struct engine *engine)
{
    engine_run(engine, engine->now);
    while (!list_empty(&engine->groups))
        group_free(list_first(&engine->groups, struct group, node));
    executor_fini(&engine->executor);
    history_free_retired(engine);
    ledger_fini(&engine->ledger);
    map_fini(&engine->groups_by_id);
}

struct group *engine_find(struct engine *engine, uint64_t id)
{
    struct map_node *node = map_find(&engine->groups_by_id, id); /* ids are random */
    return node ? container_of(node, struct group, by_id) : NULL;
}

void engine_read_journals(struct engine *engine)
{
    list_each (node, &engine->groups)
        journal_read_all(container_of(node, struct group, node));
}

void engine_collect(struct engine *engine, struct ledger *into)
{
    list_each (node, &engine->groups)
        ledger_bill(container_of(node, struct group, node));
    ledger_collect(into, &engine->ledger);
}

uint64_t engine_count_calls(const struct engine *engine, uint64_t before)
{
    uint64_t calls = 0;
    list_each (entry, &engine->groups) {
        const struct group *group = container_of(entry, struct group, node);
        for (uint32_t slot = 0; slot < group->member_count; slot++)
            list_each (node, &group->members[slot].calls)
                calls += container_of(node, struct call, node)->submitted < before;
    }
    return calls;
}

/* When the oldest call that no report has covered was submitted, or NEVER. */
static uint64_t oldest_unreported(const struct group *group)
{
    uint64_t oldest = NEVER;
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        list_each (node, &group->members[slot].calls) {
            uint64_t submitted = container_of(node, struct call, node)->submitted;
            if (submitted > group->history->warned_at) {
                oldest = min_u64(oldest, submitted);
                break;
            }
        }
    }
    return oldest;
}

uint64_t engine_find_stalls(struct engine *engine, uint64_t limit,
                            void (*found)(void *user, const struct roster *roster), void *user)
{
    uint64_t next_due = NEVER;
    list_each (node, &engine->groups) {
        struct group *group = container_of(node, struct group, node);
        uint64_t oldest = group->fault.status ? NEVER : oldest_unreported(group);
        if (oldest != NEVER && oldest + limit > engine->now) {
            next_due = min_u64(next_due, oldest + limit);
        } else if (oldest != NEVER) {
            group->history->warned_at = engine->now;
            found(user, group->roster);
        }
    }
    return next_due;
}

void engine_abort_group(struct engine *engine, uint64_t id, uint32_t uid, const char *reason)
{
    struct group *group = engine_find(engine, id);
    if (!group)
        return;
    struct text cause;
    describe_group(&cause, group);
    text_add(&cause, ": aborted by an operator (uid %u on %s)%s%s", uid,
             group->roster->hosts[group->roster->self].name, *reason ? ": " : "", reason);
    fault_raise(group, COLLD_ERR_ABORTED, &cause, SPARE_NONE);
}

static void check_deadlines(struct engine *engine)
{
    engine->next_deadline = NEVER;
    list_each (node, &engine->groups) {
        struct group *group = container_of(node, struct group, node);
        if (group->next_deadline <= engine->now)
            deadline_check(group);
        engine->next_deadline = min_u64(engine->next_deadline, group->next_deadline);
    }
}

bool engine_run(struct engine *engine, uint64_t now)
{
    engine->now = now;
    if (now >= engine->next_deadline)
        check_deadlines(engine);
    bool busy = engine->executor.tasks.first;
    for (struct task *task; (task = task_queue_pop(&engine->executor.tasks));)
        task->run(task);
    return busy;
}

bool engine_deliver(struct engine *engine, uint64_t daemon, const void *message, size_t bytes)
{
    static bool (*const handlers[])(struct group *, uint32_t, struct reader *) = {
        [MESSAGE_AGREE] = op_on_agree,           [MESSAGE_ANNOUNCE] = op_on_announce,
        [MESSAGE_COUNTS] = agree_on_counts,      [MESSAGE_OFFER] = p2p_on_offer,
        [MESSAGE_ACCEPT] = p2p_on_accept,        [MESSAGE_FAULT] = fault_on_message,
        [MESSAGE_DEPART] = departure_on_message, [MESSAGE_PROBE] = deadline_on_probe,
        [MESSAGE_MISSING] = deadline_on_missing, [MESSAGE_OFFLOAD_ID] = offload_on_id,
        [MESSAGE_ADOPT] = departure_on_adopt,    [MESSAGE_ENDED] = departure_on_ended};
    struct reader reader = {message, bytes};
    struct message_header header;
    if (!reader_take(&reader, &header, sizeof(header)) || header.kind >= COUNT_OF(handlers) ||
        !handlers[header.kind])
        return false;
    struct group *group = engine_find(engine, header.group);
    if (!group)
        return header.kind != MESSAGE_ADOPT ||
               departure_refuse_adoption(engine, daemon, header.group, &reader);
    const struct roster *roster = group->roster;
    if (header.from >= roster->layout.hosts || header.from == roster->self ||
        roster->hosts[header.from].id != daemon)
        return false;
    bool valid = handlers[header.kind](group, header.from, &reader);
    fault_check_memory(group);
    return valid;
}

static bool is_across(const struct group *group, uint32_t host, uint64_t daemon, uint16_t worker)
{
    return group->roster->hosts[host].id == daemon &&
           roster_worker(group->roster, host, 0) == worker;
}

bool engine_needs_link(const struct engine *engine, uint64_t daemon, uint16_t remote_worker)
{
    list_each (node, &engine->groups) {
        const struct group *group = container_of(node, struct group, node);
        for (size_t i = 0; i < group->contact_count; i++)
            if (is_across(group, group->contacts[i], daemon, remote_worker))
                return true;
    }
    return false;
}

void engine_link_lost(struct engine *engine, uint64_t daemon, uint16_t remote_worker,
                      const char *reason, bool said_goodbye)
{
    list_each (node, &engine->groups) {
        struct group *group = container_of(node, struct group, node);
        for (size_t i = 0; i < group->contact_count; i++) {
            uint32_t host = group->contacts[i];
            if (is_across(group, host, daemon, remote_worker))
                departure_link_lost(group, host, reason, said_goodbye);
        }
    }
}
