/* Handing a queue over (base/handover.h), with its place on the board and its calls. */
#pragma once

#include "daemon/base/handover.h"
#include "daemon/clients/queue/queue.h"

Handover__Queue *queue_save(struct saving *saving, const struct queue *queue);
/* Attaches it to the member too. Returns NULL and the reason. */
struct queue *queue_restore(struct context *context, struct member *member,
                            struct client_memory *memory, const Handover__Queue *saved,
                            struct text *why);

/* The member's `save` and `restore`. */
void queue_save_call(struct member_ops *ops, const struct call *call, struct buffer *entry);
struct call *queue_restore_call(struct member_ops *ops, struct reader entry, bool stream_busy,
                                struct text *why);
