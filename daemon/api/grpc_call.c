#include "daemon/api/grpc_call.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"

_Static_assert((int)COLLD__V1__COLLECTIVE__KIND__RECV == CALL_RECV &&
                   (int)COLLD__V1__COLLECTIVE__TYPE__F64 == COLLD_F64 &&
                   (int)COLLD__V1__COLLECTIVE__OP__BXOR == COLLD_BXOR &&
                   (int)COLLD__V1__COLLECTIVE_RESULT__STATUS__INTERNAL == COLLD_ERR_INTERNAL,
               "the API uses the same numbers");

/* What does not fit stays invalid. */
static uint8_t narrow(uint32_t value)
{
    return (uint8_t)min_u64(value, UINT8_MAX);
}

static bool decode_spec(const Colld__V1__Collective *message, struct call_spec *spec,
                        struct text *why)
{
    struct call_options options = {message->algorithm, message->channels,
                                   *message->key ? message->key : NULL};
    struct shape *shape = &spec->shape;
    *shape = (struct shape){.count = message->count,
                            .root = message->root,
                            .kind = narrow(message->kind),
                            .type = narrow(message->type),
                            .op = narrow(message->op)};
    unsigned arrays = kind_count_arrays(shape->kind);
    uint32_t counts = arrays ? spec->size : 0;
    uint32_t out_counts = arrays == 2 ? spec->size : 0;
    if (!kind_name(shape->kind))
        text_set(why, "kind %d is unknown", message->kind);
    else if (message->n_counts != counts || message->n_out_counts != out_counts)
        text_set(why, "%s takes %u counts and %u out_counts", kind_name(shape->kind), counts,
                 out_counts);
    else if (arrays && message->count)
        text_set(why, "%s takes counts, and no count", kind_name(shape->kind));
    else if (kind_is_p2p(shape->kind) ? *message->key : message->tag != 0)
        text_set(why, "sends and receives take a tag, and the other calls a key");
    else
        return spec_set_options(spec, options, why);
    return false;
}

static uint64_t *copy_counts(const Colld__V1__Collective *message)
{
    if (!message->n_counts)
        return NULL;
    uint64_t *counts = xcalloc(message->n_counts + message->n_out_counts, sizeof(uint64_t));
    memcpy(counts, message->counts, message->n_counts * sizeof(uint64_t));
    for (size_t i = 0; i < message->n_out_counts; i++)
        counts[message->n_counts + i] = message->out_counts[i];
    return counts;
}

struct grpc_call *grpc_call_decode(const Colld__V1__Collective *message,
                                   const struct roster *roster, uint32_t rank, struct text *why)
{
    struct call_spec spec = {.size = roster->layout.size,
                             .reproducible = roster->flags & COLLD_REPRODUCIBLE};
    struct extents extents;
    if (!decode_spec(message, &spec, why))
        return NULL;
    spec.counts = copy_counts(message);
    if (spec_check(&spec, rank, &extents, why)) {
        free((void *)spec.counts);
        return NULL;
    }
    struct grpc_call *made = xmalloc(sizeof(*made));
    *made = (struct grpc_call){.call = {.shape = spec.shape,
                                        .counts = spec.counts,
                                        .key = *message->key ? xstrdup(message->key) : NULL,
                                        .key_bytes = (uint32_t)strlen(message->key),
                                        .tag = message->tag,
                                        .timeout_ms = message->timeout_ms,
                                        .party = {.place = PLACE_HOST},
                                        .bytes = extents.in_bytes + extents.out_bytes},
                               .id = message->id,
                               .in_bytes = extents.in_bytes,
                               .out_bytes = extents.out_bytes};
    return made;
}

uint64_t grpc_call_bytes(const struct grpc_call *call, const struct roster *roster)
{
    uint64_t counts = kind_count_arrays(call->call.shape.kind) * (uint64_t)roster->layout.size;
    return sizeof(*call) + call->call.key_bytes + counts * sizeof(uint64_t) + call->call.bytes;
}

bool grpc_call_allocate(struct grpc_call *call)
{
    call->call.in = call->in_bytes ? malloc(call->in_bytes) : NULL;
    call->call.out = call->out_bytes ? calloc(1, call->out_bytes) : NULL;
    return (call->call.in || !call->in_bytes) && (call->call.out || !call->out_bytes);
}

void grpc_call_free(struct grpc_call *call)
{
    if (!call)
        return;
    quota_return(&call->charge);
    quota_return(&call->heap);
    free((void *)call->call.counts);
    free((void *)call->call.key);
    free(call->call.in);
    free(call->call.out);
    free(call->error);
    free(call);
}
