#include "daemon/core/op.h"

#include "daemon/core/agree.h"
#include "daemon/core/fault.h"
#include "daemon/core/mismatch.h"

/* Ordered payloads in flight, in chunks. All hosts admit them oldest first, so this stalls nothing,
 * and it bounds what peers send ahead too. */
#define PACKED_CHUNKS_MAX 16

static void pack_waiting(struct group *group);
static void advance(struct op *op);

static void op_free(struct op *op)
{
    struct group *group = op->group;
    if (op_is_matched(op) && group_layout(group)->hosts > 1)
        group->engine->expecting--;
    agree_fini(op);
    offload_forget(op);
    list_remove(&op->waiting_node);
    group->rendezvous.packed_bytes -= op->name.key ? 0 : op->payload_bytes;
    rendezvous_remove(op);
}

static void finish(struct op *op)
{
    struct group *group = op->group;
    struct outcome outcome = {.net_bytes_sent = op->run.bytes_sent,
                              .net_bytes_received = op->run.bytes_received,
                              .steps = op->choice.steps,
                              .source = -1,
                              .algorithm = (uint8_t)op->choice.algorithm,
                              .channels = (uint8_t)op->choice.channels};
    bool fails = op->state == OP_FAILING;
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        if (!fails)
            call_succeed(op->calls[slot], outcome, op->agreed_at);
        else if (op->calls[slot])
            call_fail(op->calls[slot]);
    }
    op_free(op);
    if (fails)
        return;
    group_spared_ended(group);
    pack_waiting(group);
}

/* Its plan, or NCCL, has stopped touching its buffers. */
static void ran(struct op *op, bool failed)
{
    if (failed)
        op->state = OP_FAILING;
    if (op->state == OP_PACKING || op->state == OP_RUNNING_AHEAD) {
        op->state = OP_AGREEING;
        advance(op);
    } else if (op->state != OP_DISPUTED) {
        finish(op);
    }
}

static void offload_done(struct offload_job *job, const char *error)
{
    struct op *op = container_of(job, struct op_offload, job)->op;
    if (error)
        fault_device(op->first, error);
    ran(op, error != NULL);
}

static void run_done(struct run *run)
{
    ran(container_of(run, struct op, run), run->failed);
}

static bool rides_agreement(const struct op *op)
{
    return op->choice.algorithm == ALGORITHM_DOUBLING;
}

void op_start_run(struct op *op, enum op_state state)
{
    struct group *group = op->group;
    enum plan_part part = PART_WHOLE;
    if (rides_agreement(op) && group_layout(group)->hosts > 1)
        part = state == OP_PACKING ? PART_PACK : PART_UNPACK;
    struct call_spec spec = call_spec_of(op->first);
    struct run *run = &op->run;
    op->state = state;
    run->workspace = &group->workspace;
    run->parties = op->parties;
    run->party_count = group->member_count;
    run->payload = op->payload;
    run->lane = op->announced ? LANE_KEYED : LANE_ORDERED;
    if (part != PART_WHOLE)
        run->lane = LANE_LOCAL;
    else if (group_layout(group)->hosts > 1)
        run->operation = agree_digest(op);
    run->ends_calls = state == OP_RUNNING;
    run->done = run_done;
    run_start(run, &spec, part, op->choice);
}

static void start_whole(struct op *op)
{
    if (op->offloaded && !op->agreement.declined)
        offload_start(op, offload_done);
    else
        op_start_run(op, OP_RUNNING);
}

static void pack(struct op *op)
{
    agree_begin(op, true);
    op->group->rendezvous.packed_bytes += op->name.key ? 0 : op->payload_bytes;
    op_start_run(op, OP_PACKING);
}

static void pack_waiting(struct group *group)
{
    struct rendezvous *rendezvous = &group->rendezvous;
    size_t most = (size_t)PACKED_CHUNKS_MAX * group->roster->tuning.chunk_bytes;
    while (!list_empty(&rendezvous->unpacked) && rendezvous->packed_bytes < most)
        pack(list_take(&rendezvous->unpacked, struct op, waiting_node));
}

static void mark_agreed(struct op *op)
{
    op->agreed_at = op->group->engine->now;
    for (uint32_t slot = 0; slot < op->group->member_count; slot++)
        op->calls[slot]->under_way = true;
    rendezvous_leave_key(op);
    struct group *group = op->group;
    if (op->name.key && ++group->rendezvous.keyed_agreed == group->fault.spared.keyed)
        group_sweep(group); /* the other keyed operations will never be agreed */
}

static void start_announced(struct group *group)
{
    struct rendezvous *rendezvous = &group->rendezvous;
    while (buffer_size(&rendezvous->announced)) {
        uint64_t ticket;
        memcpy(&ticket, buffer_data(&rendezvous->announced), sizeof(ticket));
        struct op *op = rendezvous_numbered(&rendezvous->by_ticket, ticket);
        if (!op)
            return;
        buffer_consume(&rendezvous->announced, sizeof(ticket));
        rendezvous_file(op, NULL, 0);
        start_whole(op);
    }
}

static void announce(struct group *group, uint64_t ticket)
{
    struct iovec parts[] = {{0}, {&ticket, sizeof(ticket)}};
    peers_pass_down(group, MESSAGE_ANNOUNCE, parts, COUNT_OF(parts));
    buffer_append(&group->rendezvous.announced, &ticket, sizeof(ticket));
    start_announced(group);
}

static void agreed(struct op *op)
{
    struct group *group = op->group;
    mark_agreed(op);
    if (rides_agreement(op)) {
        op_start_run(op, OP_RUNNING);
    } else if (op->announced) {
        op->state = OP_AWAITING_TURN;
        rendezvous_file(op, &group->rendezvous.by_ticket, op->agreement.ticket);
        if (group->roster->self == 0)
            announce(group, op->agreement.ticket);
        else
            start_announced(group);
    } else if (op->state == OP_RUNNING_AHEAD) {
        op->state = OP_RUNNING;
        op->run.ends_calls = true;
        if (group->engine->executor.hold)
            workspace_resume(&group->workspace);
    } else {
        finish(op);
    }
}

/* Those behind it under its key follow, for as long as each gets further. */
static void advance(struct op *op)
{
    for (bool first = true; op; first = false) {
        struct op *next = op_next(op);
        uint32_t before = agree_position(op);
        if (agree_advance(op))
            agreed(op);
        else if (!first && agree_position(op) == before)
            return;
        op = next;
    }
}

bool op_on_agree(struct group *group, uint32_t from, struct reader *reader)
{
    struct op *op = NULL;
    bool valid = agree_receive(group, from, reader, &op);
    advance(op);
    return valid;
}

bool op_on_announce(struct group *group, uint32_t from, struct reader *reader)
{
    uint64_t ticket;
    /* Host 0 announces only what this host's ranks have called. */
    size_t waiting = buffer_size(&group->rendezvous.announced) / sizeof(ticket);
    if (from > group->roster->self || waiting > CALLS_IN_FLIGHT_MAX ||
        !reader_take(reader, &ticket, sizeof(ticket)))
        return false;
    announce(group, ticket);
    return true;
}

void op_list_parties(struct op *op)
{
    uint32_t count = op->group->member_count;
    if (!op->parties)
        op->parties = xcalloc(count, sizeof(struct run_party));
    op_charge(op, count * sizeof(struct run_party));
    for (uint32_t slot = 0; slot < count; slot++)
        op->parties[slot] = call_party(op->calls[slot]);
}

static void matched(struct op *op)
{
    struct group *group = op->group;
    const struct roster *roster = group->roster;
    struct call_spec spec = call_spec_of(op->first);
    bool alone = roster->layout.hosts == 1;
    group->engine->expecting += !alone;
    group->rendezvous.ordered_matched += !op->name.key;
    if (spec.shape.kind == CALL_ALL_TO_ALL_V && !mismatch_check_local_counts(op)) {
        op->state = OP_DISPUTED;
        return;
    }
    op_list_parties(op);
    op->choice = cost_choose(&spec, &roster->layout, &roster->tuning);
    op->announced = offload_vote(op) || op->name.key;
    if (op->state == OP_DISPUTED)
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
        op->state = OP_QUEUED;
        list_push(&group->rendezvous.unpacked, &op->waiting_node);
        pack_waiting(group);
        return;
    }
    agree_begin(op, false);
    op->state = OP_AGREEING;
    if (!op->announced)
        op_start_run(op, OP_RUNNING_AHEAD);
    advance(op);
}

void op_submit(struct call *call)
{
    struct op *op = rendezvous_for(call);
    uint32_t slot = call->member->slot;
    op->calls[slot] = call;
    if (op->key)
        op->key->newest_called[slot] = op;
    if (!op->first)
        op->first = call;
    else if (!mismatch_check(op, side_of(call)))
        return;
    op->arrived++;
    if (op_is_matched(op))
        matched(op);
}

static bool is_spared(const struct op *op)
{
    const struct spared *spared = &op->group->fault.spared;
    if (!op_is_matched(op) || op->run.failed)
        return false;
    if (!op->name.key)
        return op->name.sequence < spared->ordered;
    return spared->keyed &&
           (op_is_agreed(op) || op->group->rendezvous.keyed_agreed < spared->keyed);
}

/* Ordered and keyed operations share one queue of announcements, but are spared by separate rules.
 * So the ticket of one that fails may stand before that of one that is spared, and block it for
 * good. */
static bool may_block_announcements(const struct group *group)
{
    bool spared = false;
    bool failing = false;
    bool ordered = false;
    list_each (node, &group->rendezvous.ops) {
        const struct op *op = container_of(node, struct op, node);
        if (!op->announced || rides_agreement(op) || op->run.active || op->state == OP_OFFLOADED ||
            op->state == OP_FAILING)
            continue;
        *(is_spared(op) ? &spared : &failing) = true;
        ordered |= !op->name.key;
    }
    return spared && failing && ordered;
}

/* Nothing touches its buffers. To end tens of thousands at once would hold other groups up. */
static void fail_soon(struct op *op)
{
    list_remove(&op->waiting_node);
    list_push(&op->group->rendezvous.failed, &op->waiting_node);
}

uint64_t op_sweep(struct group *group)
{
    if (may_block_announcements(group))
        fault_spare_nothing(group);
    uint64_t spared = 0;
    list_each (node, &group->rendezvous.ops) {
        struct op *op = container_of(node, struct op, node);
        if (op->state == OP_FAILING)
            continue;
        if (is_spared(op)) {
            spared++;
            continue;
        }
        bool in_nccl = op->state == OP_OFFLOADED;
        op->state = OP_FAILING;
        rendezvous_file(op, NULL, 0);
        if (op->run.active && !run_withdraw(&op->run))
            run_cancel(&op->run);
        else if (in_nccl)
            offload_abort(group);
        else if (op->offloaded)
            finish(op);
        else
            fail_soon(op);
    }
    return spared;
}

void op_fail_some(struct group *group)
{
    struct list *failed = &group->rendezvous.failed;
    for (uint32_t left = group->engine->failures_per_turn; left && !list_empty(failed); left--)
        finish(list_first(failed, struct op, waiting_node));
}

void op_free_all(struct group *group)
{
    list_each (node, &group->rendezvous.ops)
        op_free(container_of(node, struct op, node)); /* only other hosts have called these */
    rendezvous_fini(group);
}
