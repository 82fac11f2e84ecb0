/* The seat of a rank whose calls come from the control thread, and go back there by mailbox. */
#ifndef API_GRPC_ATTACHMENT_H
#define API_GRPC_ATTACHMENT_H

#include "daemon/api/grpc_call.h"

struct inline_seat {
    struct seat seat;
    /* The control thread's. Once `owner` is cleared, finished calls are dropped. */
    void (*finished)(void *owner, struct inline_call *call);
    void *owner;

    /* The worker's. */
    struct member_ops ops;
    char *windows;
    char *cause;
};

/* All on the control thread. Returns NULL with errno set. */
struct inline_seat *inline_seat_new(struct service *service, const struct roster *roster);
/* Takes the call over, until `finished`. */
void inline_seat_submit(struct inline_seat *seat, struct inline_call *call);
void inline_seat_abort(struct inline_seat *seat, const char *reason);

#endif
