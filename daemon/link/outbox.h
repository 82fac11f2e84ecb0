/* How a wire sends messages. They need no credit, but the peer handles them one by one. So only two
 * batches of them are unacknowledged at a time, and more wait here. Each group's leave in order,
 * and the groups take turns, so a flood from one is not ahead of another's next call. */
#pragma once

#include <sys/uio.h>

#include "daemon/base/list.h"
#include "daemon/base/map.h"

struct wire;

struct outbox {
    struct list turns;
    struct map by_group;
    size_t bytes; /* of memory */

    /* In messages, where each 4 KiB counts as one more. */
    uint32_t batch_limit, batch;
    uint64_t batch_ends[2]; /* the wire's offsets after the last two batches, the older first */
};

void outbox_init(struct outbox *outbox);
void outbox_fini(struct outbox *outbox);

/* Copies a message, whose first part begins with its header. */
void outbox_post(struct wire *wire, const struct iovec *parts, size_t count);
/* Hands the wire what its peer's acknowledgements allow. */
void outbox_advance(struct wire *wire);
/* Hands the wire all. */
void outbox_flush(struct wire *wire);
/* The wire's offsets have begun anew. */
void outbox_restart(struct wire *wire);
