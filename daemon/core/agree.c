#include "daemon/core/agree.h"

#include <stdlib.h>

#include "daemon/core/mismatch.h"

struct message_name message_name_of(struct op_name name)
{
    return (struct message_name){name.sequence, name.key != NULL, name.key_bytes};
}

bool read_op_name(struct reader *reader, struct message_name wire, struct op_name *name)
{
    const char *key = reader_skip(reader, wire.key_bytes);
    *name = (struct op_name){wire.keyed ? key : NULL, wire.key_bytes, wire.sequence};
    return key && wire.key_bytes <= (wire.keyed ? NAME_MAX_BYTES : 0);
}

/* The counts that all ranks must share. Those of an all_to_all_v differ by rank. */
static size_t shared_counts_bytes(const struct group *group, unsigned kind)
{
    return kind_count_arrays(kind) == 1 ? group_layout(group)->size * sizeof(uint64_t) : 0;
}

/* An older daemon does not say which plan it chose, and is not told. */
static struct choice choice_to_compare(const struct op *op)
{
    return op->group->roster->tuning.protocol >= 2 ? op->choice : (struct choice){0};
}

uint64_t agree_digest(const struct op *op)
{
    const struct call *call = op->first;
    uint64_t number = op->announced ? ~op->agreement.ticket : op->name.sequence;
    uint64_t rest = hash_bytes(call->counts, shared_counts_bytes(op->group, call->shape.kind));
    struct choice choice = choice_to_compare(op);
    rest += choice.algorithm << 8 | choice.channels;
    return hash_mix(hash_mix(hash_bytes(&call->shape, sizeof(call->shape)), rest), number);
}

/* Over all hosts this adds up to zero if every rank expects what it is sent. */
static uint64_t local_balance(const struct op *op)
{
    uint32_t size = group_layout(op->group)->size;
    uint64_t balance = 0;
    for (uint32_t slot = 0; slot < op->group->member_count; slot++) {
        const struct call *call = op->calls[slot];
        uint64_t rank = call->member->rank;
        for (uint64_t other = 0; other < size; other++) {
            balance += hash_mix(hash_mix(rank, other), call->counts[other]);
            balance -= hash_mix(hash_mix(other, rank), call->counts[size + other]);
        }
    }
    return balance;
}

void agree_begin(struct op *op, bool with_payload)
{
    struct group *group = op->group;
    struct agreement *agreement = &op->agreement;
    struct call_spec spec = call_spec_of(op->first);
    agreement->ticket = ++group->rendezvous.tickets;
    if (spec.shape.kind == CALL_ALL_TO_ALL_V)
        agreement->balance = local_balance(op);
    if (!with_payload)
        return;
    op->payload_bytes = spec_doubling_bytes(&spec);
    op_charge(op, op->payload_bytes);
    op->payload = xreserve(op->payload, &op->payload_capacity, op->payload_bytes, 1);
    plan_payload_range(&spec, group_layout(group), group->roster->self, &agreement->known_start,
                       &agreement->known_end);
}

void agree_fini(struct op *op)
{
    for (uint32_t stage = 0; stage < op->group->overlay.count; stage++)
        free(op->agreement.inbox[stage]);
}

static void send_stage(struct op *op, uint32_t peer)
{
    const struct agreement *agreement = &op->agreement;
    const struct call *call = op->calls[0];
    struct message_agree message = {
        .name = message_name_of(op->name),
        .shape = call->shape,
        .ticket = agreement->ticket,
        .balance = agreement->balance,
        .declined = agreement->declined,
        .algorithm = (uint8_t)choice_to_compare(op).algorithm,
        .channels = (uint8_t)choice_to_compare(op).channels,
        .site_bytes = call_site_bytes(call),
        .payload_offset = (uint32_t)agreement->known_start,
        .payload_bytes = (uint32_t)(agreement->known_end - agreement->known_start),
    };
    struct iovec parts[] = {
        {0},
        {&message, sizeof(message)},
        {(void *)op->name.key, op->name.key_bytes},
        {(void *)call->site, message.site_bytes},
        {(void *)call->counts, shared_counts_bytes(op->group, call->shape.kind)},
        {message.payload_bytes ? op->payload + message.payload_offset : NULL,
         message.payload_bytes},
    };
    op->run.bytes_sent += message.payload_bytes;
    peers_send(op->group, peer, MESSAGE_AGREE, parts, COUNT_OF(parts));
}

/* Both ends put the lower hosts' partial result first, so both get the same bits. */
static void reduce_payload(struct op *op, const struct stage *stage, const char *theirs)
{
    const struct shape *shape = &op->first->shape;
    bool wide = shape_widens(shape);
    bool lower = stage->peer < op->group->roster->self;
    struct job_operand own = {op->payload, PLACE_HOST, wide};
    struct job_operand other = {(void *)theirs, PLACE_HOST, wide};
    struct job_operand operands[] = {lower ? other : own, lower ? own : other, own};
    struct pass pass = {.type = shape->type,
                        .op = shape->op,
                        .sources = 2,
                        .targets = 1,
                        .count = op->payload_bytes / (wide ? 4 : type_size(shape->type)),
                        .operands = operands};
    struct device *host = op->group->engine->executor.devices[PLACE_HOST];
    host->run_now(host, &pass);
}

static bool merge_payload(struct op *op, const struct stage *stage, const struct stage_input *input)
{
    struct agreement *agreement = &op->agreement;
    struct call_spec spec = call_spec_of(op->first);
    uint64_t start = input->fields.payload_offset;
    uint64_t end = start + input->fields.payload_bytes;
    bool reduces = spec_doubling_reduces(&spec);
    if (reduces || stage->final ? start != 0 || end != op->payload_bytes : end > op->payload_bytes)
        return false;
    op->run.bytes_received += end - start;
    if (start < end && reduces && !stage->final)
        reduce_payload(op, stage, input->payload);
    else if (start < end)
        memcpy(op->payload + start, input->payload, end - start);
    agreement->known_start = min_u64(agreement->known_start, start);
    agreement->known_end = max_u64(agreement->known_end, end);
    return true;
}

/* Takes the message of the current stage. On a mismatch the agreement stops for good. */
static void absorb(struct op *op, const struct stage_input *input)
{
    struct group *group = op->group;
    struct agreement *agreement = &op->agreement;
    const struct stage *stage = &group->overlay.stages[agreement->stage];
    struct side witness = {layout_rank(group_layout(group), stage->peer, 0), input->site.chars,
                           &input->fields.shape, input->counts};
    if (!mismatch_check(op, witness) ||
        !mismatch_check_plan(op, stage->peer, choice_to_compare(op),
                             (struct choice){input->fields.algorithm, input->fields.channels})) {
        op->state = OP_DISPUTED;
        return;
    }
    if (!merge_payload(op, stage, input)) {
        op->state = OP_DISPUTED;
        mismatch_report_peer(op, stage->peer);
        return;
    }
    if (stage->peer < group->roster->self)
        agreement->ticket = input->fields.ticket;
    agreement->balance = input->fields.balance + (stage->final ? 0 : agreement->balance);
    agreement->declined |= input->fields.declined != 0;
    agreement->stage++;
    agreement->sent = false;
}

/* An older daemon takes messages for only two operations under one key. An all_to_all_v waits
 * because a dispute about its counts names it by its key alone. */
static bool may_follow(const struct op *op, const struct op *ahead)
{
    return op->group->roster->tuning.protocol >= 2 && op->first->shape.kind != CALL_ALL_TO_ALL_V &&
           agree_position(ahead) > 2 * op->agreement.stage;
}

/* Whether it may enter its current stage or, past the last, be agreed. */
static bool may_advance(const struct op *op)
{
    if (op->state != OP_AGREEING && op->state != OP_RUNNING_AHEAD)
        return false;
    return !op->key || op->key->ops.next == &op->key_node ||
           may_follow(op, container_of(op->key_node.prev, struct op, key_node));
}

/* Returns true once the last stage is past. */
static bool run_stages(struct op *op)
{
    const struct overlay *overlay = &op->group->overlay;
    struct agreement *agreement = &op->agreement;
    while (may_advance(op) && agreement->stage < overlay->count) {
        const struct stage *stage = &overlay->stages[agreement->stage];
        if (stage->sends && !agreement->sent)
            send_stage(op, stage->peer);
        agreement->sent = stage->receives;
        if (!stage->receives) {
            agreement->stage++;
            continue;
        }
        const struct stage_input *input = agreement->inbox[agreement->stage];
        if (!input)
            return false;
        absorb(op, input);
    }
    return may_advance(op);
}

/* The balance shows that some pair disagrees, but not which. Each host tells the others what its
 * ranks send, and the one that expects something else reports it. */
static void share_counts(struct op *op)
{
    struct group *group = op->group;
    const struct layout *layout = group_layout(group);
    uint64_t *counts = xcalloc(layout->size, sizeof(uint64_t));
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        struct message_counts message = {message_name_of(op->name), group->members[slot].rank,
                                         call_site_bytes(op->calls[slot])};
        for (uint32_t at = 0; at < layout->size; at++)
            counts[at] = op->calls[slot]->counts[layout->ranks[at]];
        for (uint32_t host = 0; host < layout->hosts; host++) {
            struct iovec parts[] = {
                {0},
                {&message, sizeof(message)},
                {(void *)op->name.key, op->name.key_bytes},
                {(void *)op->calls[slot]->site, message.site_bytes},
                {counts + layout->first[host], layout_count(layout, host) * sizeof(uint64_t)}};
            if (host != group->roster->self)
                peers_send(group, host, MESSAGE_COUNTS, parts, COUNT_OF(parts));
        }
    }
    free(counts);
}

bool agree_advance(struct op *op)
{
    if (!run_stages(op))
        return false;
    if (op->agreement.balance) {
        op->state = OP_DISPUTED;
        share_counts(op);
    }
    return !op->agreement.balance;
}

struct stage_input *agree_keep_input(struct op *op, const struct stage_input *input,
                                     size_t counts_bytes)
{
    size_t bytes = counts_bytes + input->fields.payload_bytes;
    struct stage_input *kept = xmalloc(sizeof(*kept) + bytes);
    op_charge(op, sizeof(*kept) + bytes);
    *kept = *input;
    kept->counts = memcpy(kept + 1, input->counts, bytes);
    kept->payload = kept->counts + counts_bytes;
    return kept;
}

static uint32_t stage_that_hears(const struct overlay *overlay, uint32_t from)
{
    uint32_t stage = 0;
    while (stage < overlay->count &&
           (overlay->stages[stage].peer != from || !overlay->stages[stage].receives))
        stage++;
    return stage;
}

static bool has_heard(const struct op *op, uint32_t stage)
{
    return op->agreement.stage > stage || op->agreement.inbox[stage];
}

/* The oldest of this name that has yet to get the stage's message, or NULL. */
static struct op *next_to_hear(struct group *group, struct op_name name, uint32_t stage)
{
    struct op *op = op_find(group, name);
    if (op && op->key && op->key->newest_heard[stage])
        op = op->key->newest_heard[stage];
    while (op && op->key && has_heard(op, stage))
        op = op_next(op);
    return op;
}

/* An honest peer is no further ahead than its ranks' calls in flight allow. */
static bool may_create(const struct group *group, struct op_name name)
{
    const struct rendezvous *rendezvous = &group->rendezvous;
    if (name.key)
        return rendezvous->by_key.count < (size_t)group_layout(group)->size * CALLS_IN_FLIGHT_MAX;
    return name.sequence - rendezvous->ordered_matched <= CALLS_IN_FLIGHT_MAX;
}

bool agree_receive(struct group *group, uint32_t from, struct reader *reader, struct op **moved)
{
    struct stage_input input;
    struct op_name name;
    uint32_t stage = stage_that_hears(&group->overlay, from);
    if (stage == group->overlay.count ||
        !reader_take(reader, &input.fields, sizeof(input.fields)) ||
        !read_op_name(reader, input.fields.name, &name) ||
        !reader_take_site(reader, input.fields.site_bytes, &input.site) ||
        !kind_name(input.fields.shape.kind) ||
        (input.fields.balance && input.fields.shape.kind != CALL_ALL_TO_ALL_V))
        return false;
    size_t counts_bytes = shared_counts_bytes(group, input.fields.shape.kind);
    input.counts = reader_skip(reader, counts_bytes);
    input.payload = reader->at;
    if (!input.counts || reader->left != input.fields.payload_bytes)
        return false;

    struct op *op = next_to_hear(group, name, stage);
    if (!op && group->fault.status)
        return true;
    if (op ? has_heard(op, stage) : !may_create(group, name))
        return group->fault.status != COLLD_OK;
    if (!op)
        op = op_new(group, name);
    if (op->key)
        op->key->newest_heard[stage] = op;
    if (may_advance(op) && op->agreement.stage == stage && op->agreement.sent)
        absorb(op, &input);
    else
        op->agreement.inbox[stage] = agree_keep_input(op, &input, counts_bytes);
    *moved = op;
    return true;
}

bool agree_on_counts(struct group *group, uint32_t from, struct reader *reader)
{
    const struct layout *layout = group_layout(group);
    struct message_counts message;
    struct site site;
    struct op_name name;
    if (!reader_take(reader, &message, sizeof(message)) ||
        !read_op_name(reader, message.name, &name) ||
        !reader_take_site(reader, message.site_bytes, &site) || message.rank >= layout->size ||
        layout->host_of[message.rank] != from ||
        reader->left != group->member_count * sizeof(uint64_t))
        return false;
    struct op *op = op_find(group, name);
    if (!op || !op_is_matched(op) || op->first->shape.kind != CALL_ALL_TO_ALL_V)
        return true;
    uint64_t sent;
    for (uint32_t slot = 0; reader_take(reader, &sent, sizeof(sent)); slot++)
        if (!mismatch_check_pair(op, (struct side){message.rank, site.chars}, sent,
                                 op->calls[slot]))
            break;
    return true;
}
