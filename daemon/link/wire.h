/* The frames of one link, over any byte stream: messages, credit and chunks. It does no I/O,
 * and belongs to its link's worker.
 *
 * A chunk is written only against a credit, which the receiver gives for room that exists. So a
 * reader never has to stop, and no group can block a link that others use.
 *
 * A wire that resumes keeps what it has written until the peer acknowledges it, and keeps its place
 * in what it reads. So it can go on over a new stream, wherever the old one was cut. A small chunk
 * is copied for that. A large one is not, and its send ends when it is acknowledged. */
#pragma once

#include <sys/types.h>

#include "daemon/link/outbox.h"
#include "daemon/link/replay.h"

/* What a peer can make a wire hold: credits that no send has used, answers that it has not
 * read, and bytes that it has not acknowledged. Past any, the wire fails. */
#define WIRE_CREDITS_MAX (1U << 22)
#define WIRE_BACKLOG_MAX (256U << 20)

struct promise;
struct wire;

struct credit {
    struct map_node by_tag;
    struct list node;
    struct frame_tag tag;
};

struct wire_hooks {
    /* Both return the bytes moved, 0 if they would block, or -1 with the reason in `failure`. */
    ssize_t (*read)(struct wire *wire, const struct iovec *parts, int count);
    ssize_t (*write)(struct wire *wire, const struct iovec *parts, int count);
    /* Returns false if the message is malformed. It may post, but not close the wire. */
    bool (*deliver)(struct wire *wire, const void *message, size_t bytes);
    /* Hands a transfer back. It must not call into the wire. */
    void (*finished)(struct wire *wire, struct transfer *transfer);
    /* Optional. Whether the link must stay open although it is idle. */
    bool (*is_needed)(struct wire *wire);
};

struct wire {
    const struct wire_hooks *hooks;
    bool carries_chunks;
    /* The owner sets these before the first write. */
    bool resumes;
    size_t copy_limit; /* the largest chunk that is copied */

    bool said_goodbye, heard_goodbye;
    bool used;       /* by a message or a transfer, since the owner last cleared this */
    bool closed;     /* both ends have agreed that it is idle */
    uint64_t asking; /* while it asks for that: the offset in `out` after the question */
    /* Set when the peer announces a pause, or its end. The owner clears `heard_pause`. */
    bool heard_pause;
    uint32_t pause_ms;
    char failure[400];

    struct list waiting;        /* sends with no credit yet, and receives */
    struct map sends, receives; /* the same, by tag */
    struct map credits;         /* that came before their sends */
    struct list spare_credits;
    struct fair_queue ready; /* sends that have their credit */

    struct outbox outbox;
    struct replay out;
    uint64_t confirmed; /* by the peer; under TLS, more than `out.written` at times */
    uint64_t owed;      /* the offset in `out` after the last frame that the peer may wait for */
    uint64_t answers;   /* the most bytes of the backlog that its own frames can have caused */

    uint64_t received,
        acknowledged;  /* bytes read, and how many of them the peer has been told of */
    uint64_t last_ack; /* the offset in `out` after the frame that told it */
    bool ack_requested;
    struct buffer in;           /* read, and not yet a whole frame */
    struct transfer *receiving; /* NULL while a cancelled chunk is read and dropped */
    size_t unreceived;

    struct list promises;    /* see promise.h */
    struct promise *filling; /* takes the chunk in place of `receiving` */
};

enum wire_result {
    WIRE_IDLE,    /* nothing more to do for now */
    WIRE_MORE,    /* stopped to give others a turn */
    WIRE_BLOCKED, /* waits for room in the stream */
    WIRE_CUT,     /* the stream has failed; see `failure` */
    WIRE_FAILED   /* the peer has stopped or broken the protocol, or it is `closed` */
};

void wire_init(struct wire *wire, const struct wire_hooks *hooks, bool carries_chunks);
/* Fails every transfer with `failure`. */
void wire_fini(struct wire *wire);
void wire_set_failure(struct wire *wire, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void wire_post(struct wire *wire, enum frame_kind kind, const struct iovec *parts, size_t count);
void wire_transfer(struct wire *wire, struct transfer *transfer);
void wire_cancel(struct wire *wire, uint64_t group, uint64_t operation);
/* As if the peer had sent it. Returns false if it has given too many. */
bool wire_accept_credit(struct wire *wire, const struct frame_tag *tag);
/* A sign of life. */
void wire_ping(struct wire *wire);
/* Only on a wire that resumes. The peer then answers at once with an acknowledgement. */
void wire_announce_pause(struct wire *wire, uint32_t milliseconds);
/* The last frame. */
void wire_say_goodbye(struct wire *wire);
/* Goes on over a new stream, from the offset that the peer has `received`. Returns false, with
 * `failure` set, if it cannot have that. */
bool wire_resume(struct wire *wire, uint64_t received);

/* Whether neither end waits for anything on it, and nothing needs it. */
bool wire_is_idle(struct wire *wire);
/* On an idle wire that resumes. It may be used as ever while the peer decides. */
void wire_ask_to_close(struct wire *wire);
/* Once the peer has agreed: makes it a new link's wire, with all that came after the question. */
void wire_restart(struct wire *wire);

bool wire_has_output(const struct wire *wire);
enum wire_result wire_write(struct wire *wire);
enum wire_result wire_read(struct wire *wire);
