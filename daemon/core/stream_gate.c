#include "daemon/core/stream_gate.h"

/* Gates whose hashes collide merge, which only makes a call wait longer. */
static uint64_t gate_of(const struct call *call)
{
    if (kind_is_p2p(call->shape.kind))
        return hash_mix(call->shape.kind, call->tag);
    return call->key ? hash_bytes(call->key, call->key_bytes) : 0;
}

bool stream_gate_keep(struct call *call)
{
    struct map *gates = &call->member->gates;
    uint64_t gate = gate_of(call);
    struct map_node *last = map_find(gates, gate);
    if (!last && !call->stream_busy)
        return false;
    if (last) {
        container_of(last, struct call, gate.last)->gate.next = call;
        map_remove(gates, last);
    }
    call->gated = true;
    call->gate = (struct gate_entry){.first = !last};
    map_insert(gates, &call->gate.last, gate);
    return true;
}

static void leave_gate(struct call *call)
{
    call->gated = false;
    if (call->gate.next)
        call->gate.next->gate.first = true;
    else
        map_remove(&call->member->gates, &call->gate.last);
}

bool stream_gate_take(struct call *call, struct call **next)
{
    if (call->stream_busy || !call->gate.first)
        return false;
    *next = call->gate.next;
    leave_gate(call);
    return true;
}

void stream_gate_fail_all(struct member *member)
{
    if (!member->gates.count)
        return;
    list_each (node, &member->calls) {
        struct call *call = container_of(node, struct call, node);
        if (call->gated) {
            leave_gate(call);
            call_fail(call);
        }
    }
}

static bool has_name(const struct call *call, struct op_name name)
{
    if (!name.key || !call->key)
        return !name.key && !call->key && call->sequence == name.sequence;
    return call->key_bytes == name.key_bytes && memcmp(call->key, name.key, name.key_bytes) == 0;
}

const struct call *stream_gate_find(const struct member *member, struct op_name name)
{
    list_each (node, &member->calls) {
        const struct call *call = container_of(node, struct call, node);
        if (call->gated && !kind_is_p2p(call->shape.kind) && has_name(call, name))
            return call;
    }
    return NULL;
}

bool stream_gate_has_send(const struct member *member, uint64_t tag)
{
    return map_find(&member->gates, gate_of(&(struct call){.shape.kind = CALL_SEND, .tag = tag}));
}

const struct call *stream_gate_find_p2p(const struct member *member)
{
    list_each (node, &member->calls) {
        const struct call *call = container_of(node, struct call, node);
        if (call->gated && kind_is_p2p(call->shape.kind))
            return call;
    }
    return NULL;
}
