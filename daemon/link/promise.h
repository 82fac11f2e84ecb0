/* A promise is a credit that the daemon's last binary gave, for a plan that this one starts again.
 * The peer may use it at any moment, so it keeps the chunk until the plan's receive comes. */
#pragma once

#include "daemon/link/wire.h"

struct promise {
    struct list node;
    struct frame_tag tag;
    struct buffer data;
};

struct promise *promise_new(struct wire *wire, struct frame_tag tag);
void promise_free(struct wire *wire, struct promise *promise);
/* Both return NULL if there is none. */
struct promise *promise_find(const struct wire *wire, const struct frame_tag *tag);
struct promise *promise_find_empty(const struct wire *wire, const struct frame_tag *tag);
/* Gives a receive what has come, and frees the promise. Returns false if the chunk has not begun to
 * arrive, and the receive has to wait for it. */
bool promise_redeem(struct wire *wire, struct promise *promise, struct transfer *receive);
