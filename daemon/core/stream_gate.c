#include "daemon/core/stream_gate.h"

/* Lines whose hashes collide merge, which only makes a call wait longer. */
static uint64_t line_of(const struct call *call)
{
    if (kind_is_p2p(call->shape.kind))
        return hash_mix(call->shape.kind, call->tag);
    return call->key ? hash_bytes(call->key, call->key_bytes) : 0;
}

bool held_keep(struct call *call)
{
    struct map *lines = &call->member->lines;
    uint64_t line = line_of(call);
    struct map_node *last = map_find(lines, line);
    if (!last && !call->held)
        return false;
    if (last) {
        container_of(last, struct call, line.last)->line.next = call;
        map_remove(lines, last);
    }
    call->waiting = true;
    call->line = (struct line){.first = !last};
    map_insert(lines, &call->line.last, line);
    return true;
}

static void leave_line(struct call *call)
{
    call->waiting = false;
    if (call->line.next)
        call->line.next->line.first = true;
    else
        map_remove(&call->member->lines, &call->line.last);
}

bool held_take(struct call *call, struct call **next)
{
    if (call->held || !call->line.first)
        return false;
    *next = call->line.next;
    leave_line(call);
    return true;
}

void held_fail_all(struct member *member)
{
    if (!member->lines.count)
        return;
    list_each (node, &member->calls) {
        struct call *call = container_of(node, struct call, node);
        if (call->waiting) {
            leave_line(call);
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

const struct call *held_find(const struct member *member, struct op_name name)
{
    list_each (node, &member->calls) {
        const struct call *call = container_of(node, struct call, node);
        if (call->waiting && !kind_is_p2p(call->shape.kind) && has_name(call, name))
            return call;
    }
    return NULL;
}

const struct call *held_find_p2p(const struct member *member)
{
    list_each (node, &member->calls) {
        const struct call *call = container_of(node, struct call, node);
        if (call->waiting && kind_is_p2p(call->shape.kind))
            return call;
    }
    return NULL;
}
