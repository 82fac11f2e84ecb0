/* An attachment connects a client to a member of a group. The control thread makes it and says when
 * it starts and departs; the group's worker serves it. What differs between kinds of client is in
 * `ops`. */
#pragma once

#include "daemon/context/context.h"
#include "daemon/core/group.h"

struct attachment;

struct attachment_ops {
    /* On the worker: attaches the client to `attachment->member`. */
    void (*attach)(struct attachment *attachment);
    /* On the worker: the client has gone, so take nothing more from it. Optional. */
    void (*detach)(struct attachment *attachment);
    /* On the control thread, after attachment_released(). */
    void (*free)(struct attachment *attachment);
    /* On the control thread, and optional: the first attachment sees all, before any worker. */
    void (*prepare)(const struct roster *roster, struct attachment *const *attachments);
};

struct attachment {
    const struct attachment_ops *ops;
    struct context *context;
    struct worker *worker;
    struct need scratch;   /* its share of what the group may map when it first needs it */
    struct member *member; /* the worker's */
    enum departure departure;
    char *abandoned; /* why, if its join failed after all */
    struct task start, depart;
};

/* On the control thread. False, with the reason, if there is no room for the rank's group. */
bool attachment_init(struct attachment *attachment, const struct attachment_ops *ops,
                     struct context *context, const struct roster *roster, struct text *why);
/* These are for forming/io.h. */
void attachments_install(struct roster *roster, struct attachment *const *attachments,
                         void (*done)(void *user), void *user);
void attachment_start(struct attachment *attachment);
void attachment_depart(struct attachment *attachment, enum departure how, const char *abandoned);
void attachment_discard(struct attachment *attachment);

/* On the worker, from the member's `released`. */
void attachment_released(struct attachment *attachment);
/* On the worker. */
void attachment_submit(struct attachment *attachment, struct call *call);
