/* A rank on this host, and its calls: the seam between the core and whatever serves a client. */
#pragma once

#include "daemon/base/buffer.h"
#include "daemon/core/reader.h"
#include "daemon/exec/executor.h"
#include "proto/queue.h"

struct engine;
struct journal_reader;
struct run_party;

/* A call's place among those that wait, and must match in order; see stream_gate.h. */
struct gate_entry {
    struct map_node last; /* in the member's `gates`, while no call is behind it */
    struct call *next;
    bool first;
};

/* The client owns a call's memory, and lends it from member_submit() until `complete`. */
struct call {
    /* From the client, which has checked all of it. */
    struct shape shape;
    const uint64_t *counts;
    const char *key; /* NULL unless keyed */
    uint32_t key_bytes;
    const char *site; /* NULL, or of up to LABEL_MAX_BYTES */
    uint64_t tag;
    int32_t timeout_ms;
    bool in_turn;       /* its timeout starts again whenever one of its rank's collectives ends */
    uint64_t waited_ns; /* before it was submitted */
    struct party party;
    char *in, *out;          /* unless staged */
    uint64_t bytes;          /* of both */
    bool stream_busy;        /* its input is not ready before member_ready() */
    struct stream_word done; /* optional: a GPU may store it once the result is in place */

    struct outcome outcome;

    /* The core's. */
    struct member *member;
    struct list node;
    uint64_t sequence; /* among this rank's ordered calls, or its keyed ones */
    uint64_t submitted, deadline;
    bool under_way; /* every rank concerned is known to have called */
    bool gated;     /* its stream is busy, or that of a call ahead of it */
    struct gate_entry gate;
};

/* None of these may call into the core. */
struct member_ops {
    void (*complete)(struct member_ops *ops, struct call *call);
    /* The client carries copies out in order, and reports them with member_copied(). */
    void (*copy)(struct member_ops *ops, const struct client_copy *copy);
    /* Comes once, before any call fails. */
    void (*broken)(struct member_ops *ops, colld_status status, const char *cause);
    /* After member_depart(), once the last call has completed. The member is gone. */
    void (*released)(struct member_ops *ops);

    /* For an upgrade. The first appends the call as it was submitted. The second makes it from that
     * again, as for member_submit(), or returns NULL and the reason. */
    void (*save)(struct member_ops *ops, const struct call *call, struct buffer *entry);
    struct call *(*restore)(struct member_ops *ops, struct reader entry, bool stream_busy,
                            struct text *why);
};

/* What a rank did last, for telling others. */
struct last_call {
    uint8_t kind; /* zero if it has made none */
    bool keyed;
    uint64_t sequence, time;
    struct site site;
};

struct member {
    struct group *group;
    struct member_ops *ops; /* NULL before member_attach() and after `released` */
    uint32_t rank, slot;
    enum departure departure; /* zero while it is here */

    struct list calls;
    uint32_t pending;
    uint64_t ordered_made, keyed_made;
    struct last_call last;
    uint64_t turn_began; /* when a call with `in_turn` last ended */
    struct map gates;
    struct journal_reader *journal; /* NULL unless the group has a board */

    struct window window;
    uint64_t copies_moved; /* when the oldest of its copies became that */

    struct list outbox; /* sends that have yet to be offered, in order */
};

/* The memory that a member needs for staging. */
size_t member_window_bytes(const struct engine *engine, const struct tuning *tuning);
void member_attach(struct member *member, struct member_ops *ops, char *windows);

/* The call completes exactly once, perhaps before this returns. */
void member_submit(struct member *member, struct call *call);
/* The input of a call whose stream was busy, and which has not completed, is ready now. */
void member_ready(struct call *call);
/* The client has carried out `count` more copies. False if it was not asked for so many. */
bool member_copied(struct member *member, uint32_t count);
/* Its user has reached a limit, which `why` describes. Breaks the group. */
void member_refuse(struct member *member, const char *why);
/* Makes the call's timeout run out now. */
void member_expire(struct call *call);
/* How long it has sat on data that it has to copy. */
uint64_t member_stuck_for(const struct member *member, uint64_t now);
void member_abort(struct member *member, const char *reason);
/* Its join failed after all. Other hosts may have formed the group, so this breaks it for them. */
void member_fail_join(struct member *member, const char *reason);
void member_depart(struct member *member, enum departure how);

/* call.c */
struct call_spec call_spec_of(const struct call *call);
struct run_party call_party(struct call *call);
/* Of its site, as far as other hosts are told. */
uint16_t call_site_bytes(const struct call *call);
/* Makes it one of its member's pending calls. */
void call_enter(struct call *call);
/* With the group's failure, or with `outcome`. */
void call_fail(struct call *call);
void call_succeed(struct call *call, struct outcome outcome, uint64_t under_way_since);
