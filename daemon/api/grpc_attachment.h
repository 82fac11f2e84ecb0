/* The attachment of a rank whose calls come from the control thread, and go back there by mailbox.
 */
#pragma once

#include "daemon/api/grpc_call.h"

struct grpc_attachment {
    struct attachment attachment;
    /* The control thread's. Once `owner` is cleared, finished calls are dropped. */
    void (*finished)(void *owner, struct grpc_call *call);
    void *owner;

    /* The worker's. */
    struct member_ops ops;
    char *cause;
};

/* All on the control thread. Returns NULL and the reason. */
struct grpc_attachment *grpc_attachment_new(struct context *context, const struct roster *roster,
                                            struct text *why);
/* Takes the call over, until `finished`. */
void grpc_attachment_submit(struct grpc_attachment *attachment, struct grpc_call *call);
void grpc_attachment_abort(struct grpc_attachment *attachment, const char *reason);
