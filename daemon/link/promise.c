#include "daemon/link/promise.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"

struct promise *promise_new(struct wire *wire, struct frame_tag tag)
{
    struct promise *promise = xcalloc(1, sizeof(*promise));
    promise->tag = tag;
    list_push(&wire->promises, &promise->node);
    return promise;
}

void promise_free(struct wire *wire, struct promise *promise)
{
    if (wire->filling == promise)
        wire->filling = NULL;
    list_remove(&promise->node);
    buffer_fini(&promise->data);
    free(promise);
}

/* There are as many as the lanes had slices in flight, and only for a moment. */
struct promise *promise_find(const struct wire *wire, const struct frame_tag *tag)
{
    list_each (node, &wire->promises) {
        struct promise *promise = container_of(node, struct promise, node);
        if (memcmp(&promise->tag, tag, sizeof(*tag)) == 0)
            return promise;
    }
    return NULL;
}

struct promise *promise_find_empty(const struct wire *wire, const struct frame_tag *tag)
{
    struct promise *promise = promise_find(wire, tag);
    return promise && !buffer_size(&promise->data) ? promise : NULL;
}

bool promise_redeem(struct wire *wire, struct promise *promise, struct transfer *receive)
{
    size_t bytes = buffer_size(&promise->data);
    bool arriving = wire->filling == promise;
    if (bytes)
        memcpy(receive->data, buffer_data(&promise->data), bytes);
    promise_free(wire, promise);
    if (arriving)
        wire->receiving = receive;
    else if (bytes)
        wire->hooks->finished(wire, receive);
    return arriving || bytes;
}
