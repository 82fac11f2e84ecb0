#include "daemon/core/p2p.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "daemon/core/mismatch.h"

#define OFFER_PAYLOAD_MAX 8192

static const struct choice direct = {.algorithm = ALGORITHM_DIRECT, .channels = 1, .steps = 1};

/* A send, a receive, or the two once they have met. */
struct posting {
    struct group *group;
    struct list node;
    struct list queue_node; /* in a match queue, or in its sender's outbox */
    struct match_queue *queue;
    struct map_node by_transfer;
    bool packed, offered, matched, failing;

    struct call *send, *receive; /* those on this host */
    struct message_offer offer;  /* describes the send */
    char *payload;
    uint64_t matched_at;
    struct run_party parties[2];
    struct run run;
};

/* What waits for one receiver under one tag. */
struct match_queue {
    struct map_node by_address;
    uint32_t receiver;
    uint64_t tag;
    struct list sends, receives;
};

static uint64_t payload_bytes(const struct shape *shape)
{
    return shape->count * type_size(shape->type);
}

static bool is_small(const struct shape *shape)
{
    return shape->count <= OFFER_PAYLOAD_MAX / type_size(shape->type);
}

static uint32_t host_of(const struct posting *posting, uint32_t rank)
{
    return group_layout(posting->group)->host_of[rank];
}

static struct posting *posting_new(struct group *group)
{
    struct posting *posting = xcalloc(1, sizeof(*posting));
    posting->group = group;
    list_init(&posting->queue_node);
    list_push(&group->postings.all, &posting->node);
    group->engine->expecting += group_layout(group)->hosts > 1;
    return posting;
}

static struct match_queue *queue_for(struct group *group, uint32_t receiver, uint64_t tag)
{
    uint64_t hash = hash_mix(receiver, tag);
    map_each_match (node, &group->postings.queues, hash) {
        struct match_queue *queue = container_of(node, struct match_queue, by_address);
        if (queue->receiver == receiver && queue->tag == tag)
            return queue;
    }
    struct match_queue *queue = xmalloc(sizeof(*queue));
    queue->receiver = receiver;
    queue->tag = tag;
    list_init(&queue->sends);
    list_init(&queue->receives);
    map_insert(&group->postings.queues, &queue->by_address, hash);
    return queue;
}

/* Takes the posting out of wherever it waits. */
static void withdraw(struct posting *posting)
{
    struct postings *postings = &posting->group->postings;
    struct match_queue *queue = posting->queue;
    list_remove(&posting->queue_node);
    if (queue && list_empty(&queue->sends) && list_empty(&queue->receives)) {
        map_remove(&postings->queues, &queue->by_address);
        free(queue);
    }
    posting->queue = NULL;
    if (posting->offered)
        map_remove(&postings->offered, &posting->by_transfer);
    posting->offered = false;
}

static void posting_free(struct posting *posting)
{
    withdraw(posting);
    list_remove(&posting->node);
    posting->group->engine->expecting -= group_layout(posting->group)->hosts > 1;
    free(posting->payload);
    free(posting);
}

static void finish(struct posting *posting)
{
    struct call *calls[] = {posting->send, posting->receive};
    for (size_t i = 0; i < COUNT_OF(calls); i++) {
        if (!calls[i])
            continue;
        uint64_t bytes = payload_bytes(&calls[i]->shape);
        struct outcome outcome = {.net_bytes_sent = posting->receive ? 0 : bytes,
                                  .net_bytes_received = posting->send ? 0 : bytes,
                                  .steps = direct.steps,
                                  .source = (int32_t)posting->offer.sender,
                                  .algorithm = ALGORITHM_DIRECT,
                                  .channels = 1};
        if (posting->failing)
            call_fail(calls[i]);
        else
            call_succeed(calls[i], outcome, posting->matched_at);
    }
    if (posting->group->fault.status && !posting->failing)
        group_sweep(posting->group);
    posting_free(posting);
}

static void flush_outbox(struct member *member)
{
    struct group *group = member->group;
    while (!list_empty(&member->outbox)) {
        struct posting *posting = list_first(&member->outbox, struct posting, queue_node);
        if (!posting->packed)
            return;
        struct message_offer *offer = &posting->offer;
        struct iovec parts[] = {
            {0},
            {offer, sizeof(*offer)},
            {posting->payload, posting->payload ? payload_bytes(&offer->shape) : 0}};
        peers_send(group, host_of(posting, (uint32_t)offer->shape.root), MESSAGE_OFFER, parts,
                   COUNT_OF(parts));
        free(posting->payload);
        posting->payload = NULL;
        list_remove(&posting->queue_node);
        posting->offered = true;
        map_insert(&group->postings.offered, &posting->by_transfer, hash_mix(0, offer->transfer));
    }
}

static void run_done(struct run *run)
{
    struct posting *posting = container_of(run, struct posting, run);
    posting->failing |= run->failed;
    if (posting->matched || posting->failing) {
        finish(posting);
        return;
    }
    posting->packed = true;
    flush_outbox(posting->send->member);
}

static void send_acceptance(struct run *run)
{
    struct posting *posting = container_of(run, struct posting, run);
    struct iovec parts[] = {{0}, {&posting->offer.transfer, sizeof(uint64_t)}};
    peers_send(posting->group, host_of(posting, posting->offer.sender), MESSAGE_ACCEPT, parts,
               COUNT_OF(parts));
}

static void start_run(struct posting *posting, enum plan_part part, enum lane_id lane)
{
    struct call_spec spec = call_spec_of(posting->send ? posting->send : posting->receive);
    spec.shape = posting->offer.shape;
    uint32_t count = 0;
    if (posting->send) {
        posting->parties[count++] = call_party(posting->send);
    } else {
        spec.shape.kind = CALL_RECV;
        spec.shape.root = (int32_t)posting->offer.sender;
    }
    if (posting->receive)
        posting->parties[count++] = call_party(posting->receive);
    posting->run = (struct run){
        .workspace = &posting->group->workspace,
        .parties = posting->parties,
        .party_count = count,
        .payload = posting->payload,
        .operation = hash_mix(~(uint64_t)posting->offer.sender, posting->offer.transfer),
        .lane = lane,
        .started = lane == LANE_RECV ? send_acceptance : NULL,
        .done = run_done,
    };
    run_start(&posting->run, &spec, part, direct);
}

static void mark_matched(struct posting *posting)
{
    withdraw(posting);
    posting->matched = true;
    posting->matched_at = posting->group->engine->now;
    if (posting->send)
        posting->send->under_way = true;
    if (posting->receive)
        posting->receive->under_way = true;
}

/* The send's posting takes the receive over. */
static void join(struct posting *posting, struct posting *receive)
{
    posting->receive = receive->receive;
    posting_free(receive);
    withdraw(posting);
    if (!mismatch_check_send(posting->receive, posting->offer.sender, &posting->offer.shape))
        return;
    mark_matched(posting);
    if (posting->send) {
        start_run(posting, PART_WHOLE, LANE_LOCAL);
    } else if (posting->payload) {
        send_acceptance(&posting->run);
        start_run(posting, PART_UNPACK, LANE_LOCAL);
    } else {
        start_run(posting, PART_WHOLE, LANE_RECV);
    }
}

static bool fits(const struct posting *send, const struct posting *receive)
{
    int32_t from = receive->receive->shape.root;
    return from == COLLD_ANY_RANK || from == (int32_t)send->offer.sender;
}

static void meet(struct posting *posting, uint32_t receiver, uint64_t tag)
{
    struct match_queue *queue = queue_for(posting->group, receiver, tag);
    bool receives = posting->receive;
    posting->queue = queue;
    list_push(receives ? &queue->receives : &queue->sends, &posting->queue_node);
    struct list *others = receives ? &queue->sends : &queue->receives;
    list_each (node, others) {
        struct posting *other = container_of(node, struct posting, queue_node);
        struct posting *send = receives ? other : posting;
        struct posting *receive = receives ? posting : other;
        if (fits(send, receive)) {
            join(send, receive);
            return;
        }
    }
}

void p2p_submit(struct call *call)
{
    struct member *member = call->member;
    struct group *group = member->group;
    struct posting *posting = posting_new(group);
    if (call->shape.kind == CALL_RECV) {
        posting->receive = call;
        meet(posting, member->rank, call->tag);
        return;
    }
    posting->send = call;
    posting->offer = (struct message_offer){.shape = call->shape,
                                            .transfer = ++group->postings.transfers,
                                            .tag = call->tag,
                                            .sender = member->rank};
    if (group_local(group, (uint32_t)call->shape.root)) {
        meet(posting, (uint32_t)call->shape.root, call->tag);
        return;
    }
    list_push(&member->outbox, &posting->queue_node);
    if (is_small(&call->shape)) {
        posting->payload = xmalloc(payload_bytes(&call->shape));
        start_run(posting, PART_PACK, LANE_LOCAL);
    } else {
        posting->packed = true;
        flush_outbox(member);
    }
}

static void check_receiver(struct posting *posting)
{
    struct group *group = posting->group;
    const struct message_offer *offer = &posting->offer;
    uint32_t receiver = (uint32_t)offer->shape.root;
    if (!group->departures[receiver] ||
        (!group_local(group, receiver) && !group->peers[host_of(posting, receiver)].gone))
        return;
    struct text cause;
    describe_group(&cause, group);
    text_add(&cause, ", rank %u's send to rank %u with tag %" PRIu64 ": ", offer->sender, receiver,
             offer->tag);
    fault_rank_needed(group, &cause, receiver);
}

bool p2p_on_offer(struct group *group, uint32_t from, struct reader *reader)
{
    const struct layout *layout = group_layout(group);
    struct message_offer offer;
    struct extents extents;
    struct text why;
    if (!reader_take(reader, &offer, sizeof(offer)) || offer.sender >= layout->size ||
        layout->host_of[offer.sender] != from || offer.shape.kind != CALL_SEND ||
        spec_check(&(struct call_spec){.shape = offer.shape, .size = layout->size}, offer.sender,
                   &extents, &why) ||
        !group_local(group, (uint32_t)offer.shape.root) ||
        reader->left != (is_small(&offer.shape) ? extents.in_bytes : 0))
        return false;
    if (group->fault.status)
        return true;
    struct posting *posting = posting_new(group);
    posting->offer = offer;
    if (is_small(&offer.shape))
        posting->payload = xmemdup(reader->at, reader->left);
    check_receiver(posting);
    meet(posting, (uint32_t)offer.shape.root, offer.tag);
    return true;
}

bool p2p_on_accept(struct group *group, uint32_t from, struct reader *reader)
{
    uint64_t transfer;
    if (!reader_take(reader, &transfer, sizeof(transfer)))
        return false;
    struct map_node *node = map_find(&group->postings.offered, hash_mix(0, transfer));
    if (!node)
        return group->fault.status != COLLD_OK;
    struct posting *posting = container_of(node, struct posting, by_transfer);
    if (host_of(posting, (uint32_t)posting->offer.shape.root) != from)
        return false;
    mark_matched(posting);
    if (is_small(&posting->offer.shape))
        finish(posting);
    else
        start_run(posting, PART_WHOLE, LANE_SEND);
    return true;
}

void p2p_check_gone(struct group *group)
{
    list_each (node, &group->postings.all) {
        struct posting *posting = container_of(node, struct posting, node);
        if (!posting->matched && posting->offer.shape.kind == CALL_SEND)
            check_receiver(posting);
    }
}

bool p2p_sweep(struct group *group)
{
    bool any_spared = false;
    list_each (node, &group->postings.all) {
        struct posting *posting = container_of(node, struct posting, node);
        if (posting->failing)
            continue;
        if (posting->matched && !posting->send && !posting->receive->member->departure &&
            !posting->run.failed && posting->offer.sender == group->fault.spared.sender) {
            any_spared = true;
            continue;
        }
        posting->failing = true;
        withdraw(posting);
        if (posting->run.active)
            run_cancel(&posting->run);
        else
            finish(posting);
    }
    return any_spared;
}

void p2p_fini(struct group *group)
{
    list_each (node, &group->postings.all)
        posting_free(container_of(node, struct posting, node)); /* offers that nobody took */
    map_fini(&group->postings.queues);
    map_fini(&group->postings.offered);
}
