#include "daemon/diagnosis/views.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/util.h"

void *message_new(struct arena *arena, const ProtobufCMessageDescriptor *descriptor)
{
    void *message = arena_alloc(arena, 1, descriptor->sizeof_message);
    protobuf_c_message_init(descriptor, message);
    return message;
}

static void *allocate(void *arena, size_t bytes)
{
    return arena_alloc(arena, bytes, 1);
}

static void keep(void *arena, void *pointer)
{
    (void)arena;
    (void)pointer;
}

void *message_unpack(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                     ProtobufCBinaryData packed)
{
    ProtobufCAllocator allocator = {allocate, keep, arena};
    return protobuf_c_message_unpack(descriptor, &allocator, packed.len, packed.data);
}

void *message_copy(struct arena *arena, const void *message)
{
    const ProtobufCMessage *original = message;
    uint8_t *packed = xmalloc(protobuf_c_message_get_packed_size(original) + 1);
    size_t bytes = protobuf_c_message_pack(original, packed);
    void *copy = message_unpack(arena, original->descriptor, (ProtobufCBinaryData){bytes, packed});
    free(packed);
    return copy;
}

const LinkView *snapshot_link(const Snapshot *snapshot, uint64_t daemon)
{
    for (size_t i = 0; snapshot && i < snapshot->n_links; i++)
        if (snapshot->links[i]->daemon == daemon)
            return snapshot->links[i];
    return NULL;
}

char *id_string(struct arena *arena, uint64_t id)
{
    char *string = arena_alloc(arena, 17, 1);
    snprintf(string, 17, "%016" PRIx64, id);
    return string;
}

const uint32_t *global_rank_of(const GroupView *group, uint32_t rank)
{
    return group && rank < group->n_global_ranks ? &group->global_ranks[rank] : NULL;
}

size_t global_ranks_of(struct arena *arena, const GroupView *group, const uint32_t *ranks,
                       size_t count, uint32_t **global)
{
    for (size_t i = 0; i < count; i++)
        if (!global_rank_of(group, ranks[i]))
            return 0;
    *global = arena_alloc(arena, count, sizeof(uint32_t));
    for (size_t i = 0; i < count; i++)
        (*global)[i] = group->global_ranks[ranks[i]];
    return count;
}
