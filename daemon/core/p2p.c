#include "daemon/core/p2p.h"

#include <stdlib.h>

#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "daemon/core/mismatch.h"
#include "daemon/core/posting.h"

#define OFFER_PAYLOAD_MAX 8192
/* The payloads of a group's unmatched eager sends from one host, or to one. Each other host has an
 * equal share, which is room for one at least. */
#define EAGER_BYTES_MAX (16U << 20)

static const struct choice direct = {.algorithm = ALGORITHM_DIRECT, .channels = 1, .steps = 1};

/* What waits for one receiver under one tag, from one sender or from COLLD_ANY_RANK. */
struct match_queue {
    struct map_node by_address;
    struct match_address {
        uint64_t tag;
        int32_t receiver, sender;
    } address;
    struct list sends, receives;
};

#define POSTING_BYTES (sizeof(struct posting) + 2 * sizeof(struct match_queue))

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

static struct side sender_of(const struct posting *posting)
{
    return (struct side){posting->offer.sender,
                         posting->send ? posting->send->site : posting->site.chars,
                         &posting->offer.shape};
}

struct posting *posting_new(struct group *group)
{
    struct posting *posting = xcalloc(1, sizeof(*posting));
    posting->group = group;
    list_init(&posting->outbox_node);
    group->charged += POSTING_BYTES;
    list_push(&group->postings.all, &posting->node);
    group->engine->expecting += group_layout(group)->hosts > 1;
    return posting;
}

void posting_add_payload(struct posting *posting)
{
    posting->eager = true;
    posting->payload = xmalloc(posting_bytes(posting));
    posting->group->charged += posting_bytes(posting);
}

static void payload_free(struct posting *posting)
{
    if (posting->payload)
        posting->group->charged -= posting_bytes(posting);
    free(posting->payload);
    posting->payload = NULL;
}

static uint64_t hash_address(struct match_address address)
{
    return hash_mix(address.tag, (uint64_t)address.receiver << 32 | (uint32_t)address.sender);
}

static struct match_queue *find_queue(const struct group *group, struct match_address address)
{
    map_each_match (node, &group->postings.queues, hash_address(address)) {
        struct match_queue *queue = container_of(node, struct match_queue, by_address);
        if (memcmp(&queue->address, &address, sizeof(address)) == 0)
            return queue;
    }
    return NULL;
}

static void enqueue(struct posting *posting, struct match_entry *entry,
                    struct match_address address)
{
    struct match_queue *queue = find_queue(posting->group, address);
    if (!queue) {
        queue = xmalloc(sizeof(*queue));
        queue->address = address;
        list_init(&queue->sends);
        list_init(&queue->receives);
        map_insert(&posting->group->postings.queues, &queue->by_address, hash_address(address));
    }
    entry->queue = queue;
    list_push(posting->receive ? &queue->receives : &queue->sends, &entry->node);
}

void posting_await_match(struct posting *posting)
{
    const struct call *call = posting->receive;
    const struct message_offer *offer = &posting->offer;
    if (call) {
        enqueue(posting, &posting->named,
                (struct match_address){call->tag, (int32_t)call->member->rank, call->shape.root});
        return;
    }
    enqueue(posting, &posting->named,
            (struct match_address){offer->tag, offer->shape.root, (int32_t)offer->sender});
    enqueue(posting, &posting->any,
            (struct match_address){offer->tag, offer->shape.root, COLLD_ANY_RANK});
}

void posting_await_acceptance(struct posting *posting)
{
    posting->offered = true;
    map_insert(&posting->group->postings.offered, &posting->by_transfer,
               hash_mix(0, posting->offer.transfer));
}

static void dequeue(struct group *group, struct match_entry *entry)
{
    struct match_queue *queue = entry->queue;
    if (!queue)
        return;
    list_remove(&entry->node);
    entry->queue = NULL;
    if (list_empty(&queue->sends) && list_empty(&queue->receives)) {
        map_remove(&group->postings.queues, &queue->by_address);
        free(queue);
    }
}

/* These two return the oldest, or NULL. */
static struct posting *find_send(const struct group *group, struct match_address address)
{
    struct match_queue *queue = find_queue(group, address);
    if (!queue || list_empty(&queue->sends))
        return NULL;
    return address.sender == COLLD_ANY_RANK ? list_first(&queue->sends, struct posting, any.node)
                                            : list_first(&queue->sends, struct posting, named.node);
}

static struct posting *find_receive(const struct group *group, struct match_address address)
{
    struct match_queue *queue = find_queue(group, address);
    return queue && !list_empty(&queue->receives)
               ? list_first(&queue->receives, struct posting, named.node)
               : NULL;
}

/* Takes the posting out of wherever it waits. */
static void withdraw(struct posting *posting)
{
    dequeue(posting->group, &posting->named);
    dequeue(posting->group, &posting->any);
    list_remove(&posting->outbox_node);
    if (posting->offered)
        map_remove(&posting->group->postings.offered, &posting->by_transfer);
    posting->offered = false;
}

static void posting_free(struct posting *posting)
{
    struct group *group = posting->group;
    withdraw(posting);
    payload_free(posting);
    list_remove(&posting->node);
    if (posting->arrived)
        group->ranks[posting->offer.shape.root].awaited--;
    group->engine->expecting -= group_layout(group)->hosts > 1;
    group->charged -= POSTING_BYTES;
    free(posting);
}

static void send_acceptance(struct run *run)
{
    struct posting *posting = container_of(run, struct posting, run);
    struct iovec parts[] = {{0}, {&posting->offer.transfer, sizeof(uint64_t)}};
    peers_send(posting->group, host_of(posting, posting->offer.sender), MESSAGE_ACCEPT, parts,
               COUNT_OF(parts));
}

static void finish(struct posting *posting)
{
    if (posting->arrived && posting->eager && !posting->failing)
        send_acceptance(&posting->run);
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
    if (!posting->failing)
        group_spared_ended(posting->group);
    posting_free(posting);
}

static void run_done(struct run *run);

void posting_start_run(struct posting *posting)
{
    enum plan_part part = PART_WHOLE;
    enum lane_id lane = LANE_LOCAL;
    if (posting->eager)
        part = posting->matched ? PART_UNPACK : PART_PACK;
    else if (!posting->send || !posting->receive)
        lane = posting->send ? LANE_SEND : LANE_RECV;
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

static struct peer *receiving_peer(const struct posting *posting)
{
    return &posting->group->peers[host_of(posting, (uint32_t)posting->offer.shape.root)];
}

/* An older daemon takes a small send in no other way. */
static bool may_be_eager(const struct posting *posting)
{
    const struct roster *roster = posting->group->roster;
    const struct shape *shape = &posting->offer.shape;
    uint64_t share = max_u64(OFFER_PAYLOAD_MAX, EAGER_BYTES_MAX / (roster->layout.hosts - 1));
    return is_small(shape) &&
           (roster->tuning.protocol < 2 ||
            receiving_peer(posting)->eager_bytes + payload_bytes(shape) <= share);
}

static void send_offer(struct posting *posting)
{
    struct group *group = posting->group;
    struct message_offer *offer = &posting->offer;
    struct iovec parts[] = {{0},
                            {offer, sizeof(*offer)},
                            {(void *)posting->send->site, offer->site_bytes},
                            {posting->payload, posting->eager ? payload_bytes(&offer->shape) : 0}};
    offer->withheld = is_small(&offer->shape) && !posting->eager;
    receiving_peer(posting)->exchanged = true;
    peers_send(group, host_of(posting, (uint32_t)offer->shape.root), MESSAGE_OFFER, parts,
               COUNT_OF(parts));
    payload_free(posting);
    list_remove(&posting->outbox_node);
    posting_await_acceptance(posting);
}

/* Offers leave in order, and only the first is ever being packed. */
static void flush_outbox(struct member *member)
{
    while (!list_empty(&member->outbox)) {
        struct posting *posting = list_first(&member->outbox, struct posting, outbox_node);
        if (!posting->eager && may_be_eager(posting)) {
            receiving_peer(posting)->eager_bytes += (uint32_t)posting_bytes(posting);
            posting_add_payload(posting);
            posting_start_run(posting);
        }
        if (posting->run.active)
            return;
        send_offer(posting);
    }
}

static void run_done(struct run *run)
{
    struct posting *posting = container_of(run, struct posting, run);
    posting->failing |= run->failed;
    if (posting->matched || posting->failing)
        finish(posting);
    else
        flush_outbox(posting->send->member);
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

static void join(struct posting *posting, struct call *receive)
{
    withdraw(posting);
    posting->receive = receive;
    if (!mismatch_check_send(receive, sender_of(posting)))
        return;
    mark_matched(posting);
    posting_start_run(posting);
}

/* For a send to a rank on this host. */
static void post_send(struct posting *posting)
{
    const struct message_offer *offer = &posting->offer;
    struct match_address named = {offer->tag, offer->shape.root, (int32_t)offer->sender};
    struct match_address any = {offer->tag, offer->shape.root, COLLD_ANY_RANK};
    struct posting *receive = find_receive(posting->group, named);
    struct posting *other = find_receive(posting->group, any);
    if (!receive || (other && other->turn < receive->turn))
        receive = other;
    if (receive) {
        struct call *call = receive->receive;
        posting_free(receive);
        join(posting, call);
    } else {
        posting_await_match(posting);
    }
}

static void post_receive(struct call *call)
{
    struct group *group = call->member->group;
    struct match_address address = {call->tag, (int32_t)call->member->rank, call->shape.root};
    struct posting *posting = find_send(group, address);
    if (posting) {
        join(posting, call);
        return;
    }
    posting = posting_new(group);
    posting->receive = call;
    posting->turn = group->postings.receives++;
    posting_await_match(posting);
}

bool p2p_has_sent_to_itself(const struct member *member, uint64_t tag)
{
    int32_t rank = (int32_t)member->rank;
    return find_send(member->group, (struct match_address){tag, rank, rank});
}

void p2p_submit(struct call *call)
{
    struct member *member = call->member;
    struct group *group = member->group;
    if (call->shape.kind == CALL_RECV) {
        post_receive(call);
        return;
    }
    struct posting *posting = posting_new(group);
    posting->send = call;
    posting->offer = (struct message_offer){.shape = call->shape,
                                            .transfer = ++group->postings.transfers,
                                            .tag = call->tag,
                                            .sender = member->rank,
                                            .site_bytes = call_site_bytes(call)};
    if (group_local(group, (uint32_t)call->shape.root)) {
        post_send(posting);
        return;
    }
    list_push(&member->outbox, &posting->outbox_node);
    flush_outbox(member);
}

static void check_receiver(struct posting *posting, const char *link_failure)
{
    struct group *group = posting->group;
    const struct message_offer *offer = &posting->offer;
    uint32_t receiver = (uint32_t)offer->shape.root;
    if (!group->ranks[receiver].departure ||
        (!group_local(group, receiver) && !group->peers[host_of(posting, receiver)].gone))
        return;
    struct text cause;
    describe_transfer(&cause, group, offer->sender, &offer->shape, offer->tag,
                      sender_of(posting).site);
    if (link_failure)
        text_add(&cause, "%s; also, ", link_failure);
    fault_rank_needed(group, &cause, receiver);
}

bool p2p_on_offer(struct group *group, uint32_t from, struct reader *reader)
{
    const struct layout *layout = group_layout(group);
    struct message_offer offer;
    struct site site;
    struct extents extents;
    struct text why;
    if (!reader_take(reader, &offer, sizeof(offer)) ||
        !reader_take_site(reader, offer.site_bytes, &site) || offer.sender >= layout->size ||
        layout->host_of[offer.sender] != from || offer.shape.kind != CALL_SEND ||
        spec_check(&(struct call_spec){.shape = offer.shape, .size = layout->size}, offer.sender,
                   &extents, &why) ||
        !group_local(group, (uint32_t)offer.shape.root) || (offer.withheld && !extents.in_bytes))
        return false;
    bool eager = is_small(&offer.shape) && !offer.withheld;
    if (reader->left != (eager ? extents.in_bytes : 0))
        return false;
    if (group->fault.status)
        return true;
    struct posting *posting = posting_new(group);
    posting->offer = offer;
    posting->site = site;
    posting->arrived = group->peers[from].exchanged = true;
    group->ranks[offer.shape.root].awaited++;
    if (eager) {
        posting_add_payload(posting);
        memcpy(posting->payload, reader->at, reader->left);
    }
    check_receiver(posting, NULL);
    post_send(posting);
    return true;
}

bool p2p_on_accept(struct group *group, uint32_t from, struct reader *reader)
{
    uint64_t transfer;
    if (!reader_take(reader, &transfer, sizeof(transfer)))
        return false;
    struct map_node *node = map_find(&group->postings.offered, hash_mix(0, transfer));
    struct posting *posting = node ? container_of(node, struct posting, by_transfer) : NULL;
    if (!posting || posting->failing)
        return group->fault.status != COLLD_OK;
    if (host_of(posting, (uint32_t)posting->offer.shape.root) != from)
        return false;
    mark_matched(posting);
    if (posting->eager) {
        receiving_peer(posting)->eager_bytes -= (uint32_t)posting_bytes(posting);
        finish(posting);
    } else {
        posting_start_run(posting);
    }
    return true;
}

void p2p_check_gone(struct group *group, const char *link_failure)
{
    list_each (node, &group->postings.all) {
        struct posting *posting = container_of(node, struct posting, node);
        if (group->fault.status)
            return;
        if (!posting->matched && posting->offer.shape.kind == CALL_SEND)
            check_receiver(posting, link_failure);
    }
}

uint64_t p2p_sweep(struct group *group)
{
    uint64_t spared = 0;
    list_each (node, &group->postings.all) {
        struct posting *posting = container_of(node, struct posting, node);
        if (posting->failing)
            continue;
        if (posting->matched && !posting->send && !posting->receive->member->departure &&
            !posting->run.failed && posting->offer.sender == group->fault.spared.sender) {
            spared++;
            continue;
        }
        posting->failing = true;
        if (posting->run.active && !run_withdraw(&posting->run)) {
            run_cancel(&posting->run);
        } else {
            list_remove(node);
            list_push(&group->postings.failed, node);
        }
    }
    return spared;
}

void p2p_fail_some(struct group *group)
{
    struct list *failed = &group->postings.failed;
    for (uint32_t left = group->engine->failures_per_turn; left && !list_empty(failed); left--)
        finish(list_first(failed, struct posting, node));
}

void p2p_fini(struct group *group)
{
    list_each (node, &group->postings.failed)
        posting_free(container_of(node, struct posting, node));
    list_each (node, &group->postings.all)
        posting_free(container_of(node, struct posting, node)); /* offers that nobody took */
    map_fini(&group->postings.queues);
    map_fini(&group->postings.offered);
}
