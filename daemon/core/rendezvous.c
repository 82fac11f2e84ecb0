/* The table of a group's operations: by sequence number, by key and by ticket. */
#include <stdlib.h>

#include "daemon/core/op.h"

/* What a burst leaves behind for reuse. */
#define SPARE_OPS_MAX 64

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

void rendezvous_leave_key(struct op *op)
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
    for (uint32_t stage = 0; stage < op->group->overlay.count; stage++)
        if (key->newest_heard[stage] == op)
            key->newest_heard[stage] = NULL;
    if (list_empty(&key->ops)) {
        map_remove(&op->group->rendezvous.by_key, &key->by_key);
        free(key);
    }
}

/* hash_mix() is one to one in each argument, so equal hashes are equal numbers. */
struct op *rendezvous_numbered(const struct map *map, uint64_t number)
{
    struct map_node *node = map_find(map, hash_mix(0, number));
    return node ? container_of(node, struct op, by_number) : NULL;
}

void rendezvous_file(struct op *op, struct map *map, uint64_t number)
{
    if (op->numbered_in)
        map_remove(op->numbered_in, &op->by_number);
    op->numbered_in = map;
    if (map)
        map_insert(map, &op->by_number, hash_mix(0, number));
}

struct op *op_find(struct group *group, struct op_name name)
{
    if (!name.key)
        return rendezvous_numbered(&group->rendezvous.by_sequence, name.sequence);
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
        *op = (struct op){.payload = op->payload,
                          .payload_capacity = op->payload_capacity,
                          .parties = op->parties};
        memset(op->calls, 0, calls_bytes);
    } else {
        op = xcalloc(1, sizeof(*op) + calls_bytes);
    }
    op->group = group;
    op->name = name;
    op_charge(op, sizeof(*op) + calls_bytes);
    list_init(&op->waiting_node);
    list_push(&rendezvous->ops, &op->node);
    if (name.key) {
        op->key = find_key(group, name);
        if (!op->key)
            op->key = key_new(group, name);
        op->name.key = op->key->bytes;
        op_charge(op, sizeof(struct key) + calls_bytes + name.key_bytes);
        list_push(&op->key->ops, &op->key_node);
    } else {
        rendezvous_file(op, &rendezvous->by_sequence, name.sequence);
    }
    return op;
}

static void op_destroy(struct op *op)
{
    free(op->payload);
    free(op->parties);
    free(op);
}

void rendezvous_remove(struct op *op)
{
    struct rendezvous *rendezvous = &op->group->rendezvous;
    op->first = NULL;
    op->group->charged -= op->charged;
    rendezvous_leave_key(op);
    rendezvous_file(op, NULL, 0);
    list_remove(&op->node);
    if (rendezvous->spare_count == SPARE_OPS_MAX) {
        op_destroy(op);
        return;
    }
    list_push(rendezvous->spare_ops.next, &op->node);
    rendezvous->spare_count++;
}

struct op *rendezvous_for(const struct call *call)
{
    struct group *group = call->member->group;
    struct op_name name = {call->key, call->key_bytes, call->key ? 0 : call->sequence};
    struct op *op = op_find(group, name);
    if (op && op->key && op->key->newest_called[call->member->slot])
        op = op_next(op->key->newest_called[call->member->slot]);
    return op ? op : op_new(group, name);
}

uint64_t rendezvous_agreed_count(struct group *group)
{
    uint64_t count = group->rendezvous.ordered_matched;
    list_each (node, &group->rendezvous.ops) {
        const struct op *op = container_of(node, struct op, node);
        if (!op->name.key && !op_is_agreed(op))
            count = min_u64(count, op->name.sequence);
    }
    return count;
}

void rendezvous_fini(struct group *group)
{
    struct rendezvous *rendezvous = &group->rendezvous;
    while (!list_empty(&rendezvous->spare_ops))
        op_destroy(list_take(&rendezvous->spare_ops, struct op, node));
    map_fini(&rendezvous->by_sequence);
    map_fini(&rendezvous->by_key);
    map_fini(&rendezvous->by_ticket);
    buffer_fini(&rendezvous->announced);
}
