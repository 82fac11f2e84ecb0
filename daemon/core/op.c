#include "daemon/core/op.h"

#include <stdlib.h>

#include "daemon/core/agree.h"
#include "daemon/core/fault.h"
#include "daemon/core/mismatch.h"

/* What a burst leaves behind for reuse. */
#define SPARE_OPS_MAX 64
/* Ordered payloads in flight, in chunks. All hosts admit them oldest first, so this stalls nothing,
 * and it bounds what peers send ahead too. */
#define PACKED_CHUNKS_MAX 16

static struct key *find_key(struct group *group, struct op_name name)
{
    map_each_match (node, &group->rendezvous.by_key, hash_bytes(name.key, name.key_bytes)) {
        struct key *key = container_of(node, struct key, by_key);
        if (key->length == name.key_bytes && memcmp(key->bytes, name.key, key->length) == 0)
            return key;
    }
    return NULL;
}

static struct key *key_new(struct group *group, struct op_name name)
{
    size_t cursors = group->member_count * sizeof(struct op *);
    struct key *key = xcalloc(1, sizeof(*key) + cursors + name.key_bytes);
    key->bytes = memcpy((char *)(key + 1) + cursors, name.key, name.key_bytes);
    key->length = name.key_bytes;
    list_init(&key->ops);
    map_insert(&group->rendezvous.by_key, &key->by_key, hash_bytes(name.key, name.key_bytes));
    return key;
}

static void leave_key(struct op *op)
{
    struct key *key = op->key;
    if (!key)
        return;
    op->key = NULL;
    op->name.key = op->first ? op->first->key : "";
    list_remove(&op->key_node);
    for (uint32_t slot = 0; slot < op->group->member_count; slot++)
        if (key->newest_called[slot] == op)
            key->newest_called[slot] = NULL;
    if (list_empty(&key->ops)) {
        map_remove(&op->group->rendezvous.by_key, &key->by_key);
        free(key);
    }
}

/* hash_mix() is one to one in each argument, so equal hashes are equal numbers. */
static struct op *find_numbered(const struct map *map, uint64_t number)
{
    struct map_node *node = map_find(map, hash_mix(0, number));
    return node ? container_of(node, struct op, by_number) : NULL;
}

static void number(struct op *op, struct map *map, uint64_t value)
{
    op->numbered_in = map;
    map_insert(map, &op->by_number, hash_mix(0, value));
}

static void unnumber(struct op *op)
{
    if (op->numbered_in)
        map_remove(op->numbered_in, &op->by_number);
    op->numbered_in = NULL;
}

struct op *op_find(struct group *group, struct op_name name)
{
    if (!name.key)
        return find_numbered(&group->rendezvous.by_sequence, name.sequence);
    struct key *key = find_key(group, name);
    return key ? list_first(&key->ops, struct op, key_node) : NULL;
}

struct op *op_next(const struct op *op)
{
    if (!op->key || op->key_node.next == &op->key->ops)
        return NULL;
    return container_of(op->key_node.next, struct op, key_node);
}

struct op *op_new(struct group *group, struct op_name name)
{
    struct rendezvous *rendezvous = &group->rendezvous;
    size_t calls_bytes = group->member_count * sizeof(struct call *);
    struct op *op;
    if (rendezvous->spare_count) {
        op = list_take(&rendezvous->spare_ops, struct op, node);
        rendezvous->spare_count--;
        *op = (struct op){.payload = op->payload, .payload_capacity = op->payload_capacity};
        memset(op->calls, 0, calls_bytes);
    } else {
        op = xcalloc(1, sizeof(*op) + calls_bytes);
    }
    op->group = group;
    op->name = name;
    list_init(&op->unpacked_node);
    list_push(&rendezvous->ops, &op->node);
    if (name.key) {
        op->key = find_key(group, name);
        if (!op->key)
            op->key = key_new(group, name);
        op->name.key = op->key->bytes;
        list_push(&op->key->ops, &op->key_node);
    } else {
        number(op, &rendezvous->by_sequence, name.sequence);
    }
    return op;
}

static void op_destroy(struct op *op)
{
    free(op->payload);
    free(op);
}

static void op_free(struct op *op)
{
    struct group *group = op->group;
    struct rendezvous *rendezvous = &group->rendezvous;
    if (op_is_matched(op) && group_layout(group)->hosts > 1)
        group->engine->expecting--;
    op->first = NULL;
    leave_key(op);
    unnumber(op);
    agree_fini(op);
    handoff_forget(op);
    list_remove(&op->unpacked_node);
    rendezvous->packed_bytes -= op->name.key ? 0 : op->payload_bytes;
    list_remove(&op->node);
    if (rendezvous->spare_count == SPARE_OPS_MAX) {
        op_destroy(op);
        return;
    }
    list_push(rendezvous->spare_ops.next, &op->node);
    rendezvous->spare_count++;
}

static void pack_waiting(struct group *group);

static void finish(struct op *op)
{
    struct group *group = op->group;
    struct outcome outcome = {.net_bytes_sent = op->run.bytes_sent,
                              .net_bytes_received = op->run.bytes_received,
                              .steps = op->choice.steps,
                              .source = -1,
                              .algorithm = (uint8_t)op->choice.algorithm,
                              .channels = (uint8_t)op->choice.channels};
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        if (!op->doomed)
            call_succeed(op->calls[slot], outcome, op->agreed_at);
        else if (op->calls[slot])
            call_fail(op->calls[slot]);
    }
    bool doomed = op->doomed;
    op_free(op);
    if (doomed)
        return;
    if (group->fault.status)
        fault_sweep_soon(group);
    pack_waiting(group);
}

void op_ran(struct op *op, bool failed)
{
    op->doomed |= failed;
    if (!op->doomed && !op->agreement.packed) {
        op->agreement.packed = true;
        agree_advance(op);
        return;
    }
    op->ran = true;
    if (op->doomed || op->agreement.done)
        finish(op);
}

static void run_done(struct run *run)
{
    op_ran(container_of(run, struct op, run), run->failed);
}

static void start_run(struct op *op, enum plan_part part)
{
    struct group *group = op->group;
    struct run *run = &op->run;
    run->group = group;
    run->program = program_get(op->calls, group->member_count, &op->first->shape, part, op->choice);
    run->calls = op->calls;
    run->payload = op->payload;
    run->lane = op->announced ? LANE_KEYED : LANE_ORDERED;
    if (part != PART_WHOLE)
        run->lane = LANE_LOCAL;
    else if (run->program->plan->uses_links)
        run->operation = agree_digest(op);
    run->done = run_done;
    run_start(run);
}

static void start_whole(struct op *op)
{
    if (op->handed && !op->agreement.declined)
        handoff_start(op);
    else
        start_run(op, PART_WHOLE);
}

static bool rides_agreement(const struct op *op)
{
    return op->choice.algorithm == ALGORITHM_DOUBLING;
}

static void pack(struct op *op)
{
    agree_begin(op, true);
    op->group->rendezvous.packed_bytes += op->name.key ? 0 : op->payload_bytes;
    start_run(op, PART_PACK);
}

static void pack_waiting(struct group *group)
{
    struct rendezvous *rendezvous = &group->rendezvous;
    size_t most = (size_t)PACKED_CHUNKS_MAX * group->roster->tuning.chunk_bytes;
    while (!list_empty(&rendezvous->unpacked) && rendezvous->packed_bytes < most)
        pack(list_take(&rendezvous->unpacked, struct op, unpacked_node));
}

static void mark_agreed(struct op *op)
{
    op->agreement.packed = op->agreement.done = true;
    op->agreed_at = op->group->engine->now;
    for (uint32_t slot = 0; slot < op->group->member_count; slot++)
        op->calls[slot]->under_way = true;
    leave_key(op);
    struct group *group = op->group;
    if (op->name.key && ++group->rendezvous.keyed_agreed == group->fault.spared.keyed)
        fault_sweep_soon(group); /* the other keyed operations will never be agreed */
}

static void start_announced(struct group *group)
{
    struct rendezvous *rendezvous = &group->rendezvous;
    while (buffer_size(&rendezvous->announced)) {
        uint64_t ticket;
        memcpy(&ticket, buffer_data(&rendezvous->announced), sizeof(ticket));
        struct op *op = find_numbered(&rendezvous->by_ticket, ticket);
        if (!op)
            return;
        buffer_consume(&rendezvous->announced, sizeof(ticket));
        unnumber(op);
        start_whole(op);
    }
}

void op_announce(struct group *group, uint64_t ticket)
{
    struct iovec parts[] = {{0}, {&ticket, sizeof(ticket)}};
    group_pass_down(group, MESSAGE_ANNOUNCE, parts, COUNT_OF(parts));
    buffer_append(&group->rendezvous.announced, &ticket, sizeof(ticket));
    start_announced(group);
}

void op_agreed(struct op *op)
{
    struct group *group = op->group;
    mark_agreed(op);
    if (rides_agreement(op)) {
        start_run(op, PART_UNPACK);
    } else if (op->announced) {
        unnumber(op);
        number(op, &group->rendezvous.by_ticket, op->agreement.ticket);
        if (group->roster->self == 0)
            op_announce(group, op->agreement.ticket);
        else
            start_announced(group);
    } else if (op->ran) {
        finish(op);
    }
}

static void matched(struct op *op)
{
    struct group *group = op->group;
    const struct roster *roster = group->roster;
    struct call_spec spec = call_spec_of(op->first);
    bool alone = roster->layout.hosts == 1;
    group->engine->expecting += !alone;
    group->rendezvous.ordered_matched += !op->name.key;
    if (spec.shape.kind == CALL_ALL_TO_ALL_V && !mismatch_check_local_counts(op))
        return;
    op->choice = cost_choose(&spec, &roster->layout, &roster->tuning);
    op->announced = handoff_vote(op) || op->name.key;
    if (op->agreement.stopped)
        return;
    if (alone) {
        mark_agreed(op);
        start_whole(op);
        return;
    }
    if (rides_agreement(op) && op->name.key) {
        pack(op);
        return;
    }
    if (rides_agreement(op)) {
        list_push(&group->rendezvous.unpacked, &op->unpacked_node);
        pack_waiting(group);
        return;
    }
    agree_begin(op, false);
    op->agreement.packed = true;
    if (!op->announced)
        start_run(op, PART_WHOLE);
    agree_advance(op);
}

/* The oldest operation of the call's name that this rank has not called. */
static struct op *op_for(const struct call *call)
{
    struct group *group = call->member->group;
    struct op_name name = {call->key, call->key_bytes, call->key ? 0 : call->sequence};
    struct op *op = op_find(group, name);
    if (op && op->key && op->key->newest_called[call->member->slot])
        op = op_next(op->key->newest_called[call->member->slot]);
    return op ? op : op_new(group, name);
}

void op_submit(struct call *call)
{
    struct op *op = op_for(call);
    uint32_t slot = call->member->slot;
    op->calls[slot] = call;
    if (op->key)
        op->key->newest_called[slot] = op;
    if (!op->first)
        op->first = call;
    else if (!mismatch_check(op, call->member->rank, &call->shape, call->counts))
        return;
    op->arrived++;
    if (op_is_matched(op))
        matched(op);
}

uint64_t rendezvous_agreed_count(struct group *group)
{
    uint64_t count = group->rendezvous.ordered_matched;
    list_each (node, &group->rendezvous.ops) {
        const struct op *op = container_of(node, struct op, node);
        if (!op->name.key && !op->agreement.done)
            count = min_u64(count, op->name.sequence);
    }
    return count;
}

static bool is_spared(const struct op *op)
{
    const struct spared *spared = &op->group->fault.spared;
    if (!op_is_matched(op) || op->run.failed)
        return false;
    if (!op->name.key)
        return op->name.sequence < spared->ordered;
    return spared->keyed &&
           (op->agreement.done || op->group->rendezvous.keyed_agreed < spared->keyed);
}

/* Ordered and keyed operations share one line of announcements, but are spared by separate rules.
 * So the ticket of one that fails may stand before that of one that is spared, and block it for
 * good. */
static bool may_block_announcements(const struct group *group)
{
    bool spared = false;
    bool failing = false;
    bool ordered = false;
    list_each (node, &group->rendezvous.ops) {
        const struct op *op = container_of(node, struct op, node);
        if (!op->announced || rides_agreement(op) || op->run.active ||
            (op->handed && op->handed->started))
            continue;
        *(is_spared(op) ? &spared : &failing) = true;
        ordered |= !op->name.key;
    }
    return spared && failing && ordered;
}

bool rendezvous_sweep(struct group *group)
{
    if (may_block_announcements(group))
        fault_spare_nothing(group);
    bool any_spared = false;
    list_each (node, &group->rendezvous.ops) {
        struct op *op = container_of(node, struct op, node);
        if (op->doomed)
            continue;
        if (is_spared(op)) {
            any_spared = true;
            continue;
        }
        op->doomed = true;
        unnumber(op);
        if (op->run.active)
            run_cancel(&op->run);
        else if (!handoff_cancel(op))
            finish(op);
    }
    return any_spared;
}

void rendezvous_fini(struct group *group)
{
    struct rendezvous *rendezvous = &group->rendezvous;
    list_each (node, &rendezvous->ops)
        op_free(container_of(node, struct op, node)); /* only other hosts have called these */
    while (!list_empty(&rendezvous->spare_ops))
        op_destroy(list_take(&rendezvous->spare_ops, struct op, node));
    map_fini(&rendezvous->by_sequence);
    map_fini(&rendezvous->by_key);
    map_fini(&rendezvous->by_ticket);
    buffer_fini(&rendezvous->announced);
}
