/* Handing over a group's calls, with the operations and postings that they wait in. */
#include <stdlib.h>

#include "daemon/core/agree.h"
#include "daemon/core/deadline.h"
#include "daemon/core/handover.h"
#include "daemon/core/journal.h"
#include "daemon/core/posting.h"
#include "daemon/core/stream_gate.h"

/* The others are obstacles. */
static const enum op_state states[] = {
    [HANDOVER__OP__PHASE__GATHERING] = OP_GATHERING,
    [HANDOVER__OP__PHASE__QUEUED] = OP_QUEUED,
    [HANDOVER__OP__PHASE__PACKING] = OP_PACKING,
    [HANDOVER__OP__PHASE__AGREEING] = OP_AGREEING,
    [HANDOVER__OP__PHASE__RUNNING_AHEAD] = OP_RUNNING_AHEAD,
    [HANDOVER__OP__PHASE__AWAITING_TURN] = OP_AWAITING_TURN,
    [HANDOVER__OP__PHASE__RUNNING] = OP_RUNNING,
};

/* ---- Saving ---- */

/* A call's number in the state, by its address. */
struct numbered {
    struct map_node by_address;
    uint32_t number;
};

static uint32_t number_of(const struct map *numbers, const struct call *call)
{
    const struct map_node *node = map_find(numbers, hash_mix(0, (uintptr_t)call));
    return node ? container_of(node, struct numbered, by_address)->number : 0;
}

static uint64_t place_in_lane(const struct run *run)
{
    return run->active ? run->place_in_lane : 0;
}

static Handover__Call *save_call(struct saving *saving, const struct call *call)
{
    struct member_ops *ops = call->member->ops;
    Handover__Call *saved = SAVING_NEW(saving, call);
    saved->member = call->member->slot;
    struct buffer entry = {0};
    ops->save(ops, call, &entry);
    saved->entry = bytes_at(saving_copy(saving, buffer_data(&entry), buffer_size(&entry)),
                            buffer_size(&entry));
    buffer_fini(&entry);
    saved->sequence = call->sequence;
    saved->submitted = call->submitted;
    saved->deadline = call->deadline;
    saved->in_turn = call->in_turn;
    saved->under_way = call->under_way;
    saved->stream_busy = call->stream_busy;
    saved->gated = call->gated;
    return saved;
}

static void save_member_calls(struct saving *saving, const struct member *member,
                              Handover__Group *saved, struct map *numbers)
{
    list_each (node, &member->calls) {
        const struct call *call = container_of(node, struct call, node);
        if (member->journal && call == &member->journal->call)
            continue; /* the journal has it */
        SAVING_ADD(saving, saved, calls) = save_call(saving, call);
        struct numbered *numbered = arena_alloc(&saving->arena, 1, sizeof(*numbered));
        numbered->number = (uint32_t)saved->n_calls;
        map_insert(numbers, &numbered->by_address, hash_mix(0, (uintptr_t)call));
    }
}

static Handover__EarlyMessage *save_early(struct saving *saving, uint32_t stage,
                                          const struct stage_input *input)
{
    Handover__EarlyMessage *saved = SAVING_NEW(saving, early_message);
    saved->stage = stage;
    saved->fields = bytes_at(&input->fields, sizeof(input->fields));
    saved->site = site_save(&input->site);
    saved->data = bytes_at(input->counts,
                           (size_t)(input->payload - input->counts) + input->fields.payload_bytes);
    return saved;
}

static Handover__Agreement *save_agreement(struct saving *saving, const struct op *op)
{
    const struct agreement *agreement = &op->agreement;
    Handover__Agreement *saved = SAVING_NEW(saving, agreement);
    saved->stage = agreement->stage;
    saved->sent = agreement->sent;
    saved->declined = agreement->declined;
    saved->ticket = agreement->ticket;
    saved->balance = agreement->balance;
    saved->known_start = agreement->known_start;
    saved->known_end = agreement->known_end;
    for (uint32_t stage = agreement->stage; stage < op->group->overlay.count; stage++)
        if (agreement->inbox[stage])
            SAVING_ADD(saving, saved, early) = save_early(saving, stage, agreement->inbox[stage]);
    return saved;
}

static Handover__Op *save_op(struct saving *saving, const struct op *op, const struct map *numbers)
{
    Handover__Op *saved = SAVING_NEW(saving, op);
    while (states[saved->phase] != op->state)
        saved->phase++;
    saved->keyed = op->name.key != NULL;
    saved->key = bytes_at(op->name.key, op->name.key_bytes);
    saved->sequence = op->name.sequence;
    for (uint32_t slot = 0; slot < op->group->member_count; slot++)
        SAVING_ADD(saving, saved, calls) = number_of(numbers, op->calls[slot]);
    saved->first = number_of(numbers, op->first);
    saved->algorithm = op->choice.algorithm;
    saved->channels = op->choice.channels;
    saved->steps = op->choice.steps;
    saved->announced = op->announced;
    saved->agreed_at = op->agreed_at;
    saved->agreement = save_agreement(saving, op);
    saved->payload = bytes_at(op->payload, op->payload_bytes);
    if (!run_has_begun(&op->run)) {
        saved->bytes_sent = op->run.bytes_sent;
        saved->bytes_received = op->run.bytes_received;
    }
    saved->restarts = op->run.restarts || run_has_begun(&op->run);
    saved->place_in_lane = place_in_lane(&op->run);
    return saved;
}

static Handover__Posting__Place place_of(const struct posting *posting)
{
    if (posting->matched)
        return HANDOVER__POSTING__PLACE__MATCHED;
    if (posting->named.queue)
        return HANDOVER__POSTING__PLACE__AWAITS_MATCH;
    return posting->offered ? HANDOVER__POSTING__PLACE__OFFERED
                            : HANDOVER__POSTING__PLACE__IN_OUTBOX;
}

static Handover__Posting *save_posting(struct saving *saving, const struct posting *posting,
                                       const struct map *numbers)
{
    Handover__Posting *saved = SAVING_NEW(saving, posting);
    saved->place = place_of(posting);
    saved->send = number_of(numbers, posting->send);
    saved->receive = number_of(numbers, posting->receive);
    saved->offer = bytes_at(&posting->offer, sizeof(posting->offer));
    saved->site = site_save(&posting->site);
    saved->eager = posting->eager;
    saved->arrived = posting->arrived;
    if (posting->arrived && posting->eager)
        saved->payload = bytes_at(posting->payload, posting_bytes(posting));
    saved->turn = posting->turn;
    saved->matched_at = posting->matched_at;
    saved->place_in_lane = place_in_lane(&posting->run);
    return saved;
}

void calls_save(struct saving *saving, const struct group *group, Handover__Group *saved)
{
    const struct rendezvous *rendezvous = &group->rendezvous;
    struct map numbers = {0};
    for (uint32_t slot = 0; slot < group->member_count; slot++)
        save_member_calls(saving, &group->members[slot], saved, &numbers);
    list_each (node, &rendezvous->ops)
        SAVING_ADD(saving, saved, ops) =
            save_op(saving, container_of(node, struct op, node), &numbers);
    list_each (node, &group->postings.all)
        SAVING_ADD(saving, saved, postings) =
            save_posting(saving, container_of(node, struct posting, node), &numbers);
    map_fini(&numbers);
    saved->ordered_matched = rendezvous->ordered_matched;
    saved->keyed_agreed = rendezvous->keyed_agreed;
    saved->tickets = rendezvous->tickets;
    for (size_t at = 0; at < buffer_size(&rendezvous->announced); at += sizeof(uint64_t))
        memcpy(&SAVING_ADD(saving, saved, announced), buffer_data(&rendezvous->announced) + at,
               sizeof(uint64_t));
    saved->transfers = group->postings.transfers;
    saved->receives = group->postings.receives;
}

/* ---- Restoring ---- */

/* A plan that goes back into its lane: an operation's, or else a posting's. */
struct waiting_plan {
    uint64_t place_in_lane;
    struct op *op;
    struct posting *posting;
};

struct restoring {
    struct group *group;
    struct call **calls; /* by number */
    struct waiting_plan *plans;
    size_t plan_count;
};

static struct reader reader_of(ProtobufCBinaryData bytes)
{
    return (struct reader){(const char *)bytes.data, bytes.len};
}

static struct call *restore_call(struct group *group, const Handover__Call *saved, struct text *why)
{
    struct member *member = &group->members[saved->member];
    struct call *call =
        member->ops->restore(member->ops, reader_of(saved->entry), saved->stream_busy, why);
    if (!call)
        return NULL;
    call->member = member;
    call->sequence = saved->sequence;
    call->submitted = saved->submitted;
    call->in_turn = saved->in_turn;
    call->under_way = saved->under_way;
    call->gated = false;
    call_enter(call);
    deadline_set(call, saved->deadline);
    if (saved->gated)
        stream_gate_keep(call);
    return call;
}

static void restore_early(struct op *op, const Handover__EarlyMessage *saved)
{
    struct stage_input input = {.site = site_restore(saved->site),
                                .counts = saved->data.len ? (const char *)saved->data.data : ""};
    memcpy(&input.fields, saved->fields.data, min_u64(saved->fields.len, sizeof(input.fields)));
    op->agreement.inbox[saved->stage] =
        agree_keep_input(op, &input, saved->data.len - input.fields.payload_bytes);
}

static void restore_agreement(struct op *op, const Handover__Agreement *saved)
{
    op->agreement = (struct agreement){.stage = saved->stage,
                                       .sent = saved->sent,
                                       .declined = saved->declined,
                                       .ticket = saved->ticket,
                                       .balance = saved->balance,
                                       .known_start = saved->known_start,
                                       .known_end = saved->known_end};
    for (size_t i = 0; i < saved->n_early; i++)
        restore_early(op, saved->early[i]);
}

/* As matched() and the later steps in op.c left it. */
static void restore_matched(struct op *op, const Handover__Op *saved)
{
    struct group *group = op->group;
    struct rendezvous *rendezvous = &group->rendezvous;
    group->engine->expecting += group_layout(group)->hosts > 1;
    op_list_parties(op);
    op->choice = (struct choice){
        .algorithm = saved->algorithm, .channels = saved->channels, .steps = saved->steps};
    op->announced = saved->announced;
    op->agreed_at = saved->agreed_at;
    op->run.restarts = saved->restarts;
    op->run.bytes_sent = saved->bytes_sent;
    op->run.bytes_received = saved->bytes_received;
    if (saved->payload.len) {
        op->payload = xmemdup(saved->payload.data, saved->payload.len);
        op->payload_bytes = op->payload_capacity = saved->payload.len;
        op_charge(op, op->payload_bytes);
        rendezvous->packed_bytes += saved->keyed ? 0 : op->payload_bytes;
    }
    if (op_is_agreed(op))
        rendezvous_leave_key(op);
    if (op->state == OP_QUEUED)
        list_push(&rendezvous->unpacked, &op->waiting_node);
    else if (op->state == OP_AWAITING_TURN)
        rendezvous_file(op, &rendezvous->by_ticket, op->agreement.ticket);
    else if (op->state == OP_RUNNING && op->announced)
        rendezvous_file(op, NULL, 0);
}

static void restore_op(struct restoring *restoring, const Handover__Op *saved)
{
    const char *key = saved->key.len ? (const char *)saved->key.data : "";
    struct op *op =
        op_new(restoring->group, (struct op_name){saved->keyed ? key : NULL,
                                                  (uint32_t)saved->key.len, saved->sequence});
    op->state = states[saved->phase];
    op->first = restoring->calls[saved->first];
    for (size_t slot = 0; slot < saved->n_calls; slot++) {
        op->calls[slot] = restoring->calls[saved->calls[slot]];
        op->arrived += op->calls[slot] != NULL;
        if (op->key && op->calls[slot])
            op->key->newest_called[slot] = op;
    }
    restore_agreement(op, saved->agreement);
    if (op_is_matched(op))
        restore_matched(op, saved);
    if (saved->place_in_lane)
        restoring->plans[restoring->plan_count++] = (struct waiting_plan){saved->place_in_lane, op};
}

static void restore_posting(struct restoring *restoring, const Handover__Posting *saved)
{
    struct posting *posting = posting_new(restoring->group);
    posting->send = restoring->calls[saved->send];
    posting->receive = restoring->calls[saved->receive];
    memcpy(&posting->offer, saved->offer.data, min_u64(saved->offer.len, sizeof(posting->offer)));
    posting->matched = saved->place == HANDOVER__POSTING__PLACE__MATCHED;
    posting->site = site_restore(saved->site);
    posting->eager = saved->eager;
    posting->arrived = saved->arrived;
    posting->turn = saved->turn;
    posting->matched_at = saved->matched_at;
    if (saved->arrived)
        restoring->group->ranks[posting->offer.shape.root].awaited++;
    if (saved->eager && saved->place != HANDOVER__POSTING__PLACE__OFFERED)
        posting_add_payload(posting);
    if (saved->payload.len)
        memcpy(posting->payload, saved->payload.data, saved->payload.len);

    if (saved->place == HANDOVER__POSTING__PLACE__AWAITS_MATCH)
        posting_await_match(posting);
    else if (saved->place == HANDOVER__POSTING__PLACE__IN_OUTBOX)
        list_push(&posting->send->member->outbox, &posting->outbox_node);
    else if (saved->place == HANDOVER__POSTING__PLACE__OFFERED)
        posting_await_acceptance(posting);
    if (saved->place_in_lane)
        restoring->plans[restoring->plan_count++] =
            (struct waiting_plan){saved->place_in_lane, .posting = posting};
}

static int compare_places(const void *left, const void *right)
{
    uint64_t a = ((const struct waiting_plan *)left)->place_in_lane;
    uint64_t b = ((const struct waiting_plan *)right)->place_in_lane;
    return (a > b) - (a < b);
}

static void restore_meetings(struct restoring *restoring, const Handover__Group *saved)
{
    struct group *group = restoring->group;
    struct rendezvous *rendezvous = &group->rendezvous;
    rendezvous->ordered_matched = saved->ordered_matched;
    rendezvous->keyed_agreed = saved->keyed_agreed;
    rendezvous->tickets = saved->tickets;
    buffer_append(&rendezvous->announced, saved->announced, saved->n_announced * sizeof(uint64_t));
    group->postings.transfers = saved->transfers;
    group->postings.receives = saved->receives;
    for (size_t i = 0; i < saved->n_ops; i++)
        restore_op(restoring, saved->ops[i]);
    for (size_t i = 0; i < saved->n_postings; i++)
        restore_posting(restoring, saved->postings[i]);

    qsort(restoring->plans, restoring->plan_count, sizeof(*restoring->plans), compare_places);
    for (size_t i = 0; i < restoring->plan_count; i++) {
        if (restoring->plans[i].op)
            op_start_run(restoring->plans[i].op, restoring->plans[i].op->state);
        else
            posting_start_run(restoring->plans[i].posting);
    }
}

bool group_restore_calls(struct group *group, const Handover__Group *saved, struct text *why)
{
    struct restoring restoring = {
        group, xcalloc(1 + saved->n_calls, sizeof(struct call *)),
        xcalloc(1 + saved->n_ops + saved->n_postings, sizeof(struct waiting_plan))};
    bool restored = true;
    for (size_t i = 0; restored && i < saved->n_calls; i++)
        restored = (restoring.calls[1 + i] = restore_call(group, saved->calls[i], why)) != NULL;
    if (restored)
        restore_meetings(&restoring, saved);
    free(restoring.calls);
    free(restoring.plans);
    return restored;
}
