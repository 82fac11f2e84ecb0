/* The frames of one link, over any byte stream: messages, credit and chunks. It does no I/O,
 * and belongs to its link's worker.
 *
 * A chunk is written only against a credit, which the receiver gives for room that exists. So a
 * reader never has to stop, and no group can block a link that others use. */
#pragma once

#include <sys/types.h>

#include "daemon/base/buffer.h"
#include "daemon/seam/network.h"

/* What a peer can make a wire hold: credits that no send has used, and answers that it has not
 * read. Past either, the wire fails. */
#define WIRE_CREDITS_MAX (1U << 22)
#define WIRE_BACKLOG_MAX (256U << 20)

struct wire;

struct wire_hooks {
    /* Both return the bytes moved, 0 if they would block, or -1 with the reason in `failure`. */
    ssize_t (*read)(struct wire *wire, const struct iovec *parts, int count);
    ssize_t (*write)(struct wire *wire, const struct iovec *parts, int count);
    /* Returns false if the message is malformed. It may post, but not close the wire. */
    bool (*deliver)(struct wire *wire, const void *message, size_t bytes);
    /* Hands a transfer back. It must not call into the wire. */
    void (*finished)(struct wire *wire, struct transfer *transfer);
};

struct wire {
    const struct wire_hooks *hooks;
    bool carries_chunks;
    bool heard_goodbye;
    char failure[400];

    struct list waiting;        /* sends with no credit yet, and receives */
    struct map sends, receives; /* the same, by tag */
    struct map credits;         /* that came before their sends */
    struct list spare_credits;
    struct fair_queue ready; /* sends that have their credit */

    struct buffer out;
    struct transfer *sending; /* its chunk belongs `ahead` bytes into `out` */
    size_t ahead, sent;

    struct buffer in;
    struct transfer *receiving; /* NULL while a cancelled chunk is read and dropped */
    size_t unreceived;
};

enum wire_result {
    WIRE_IDLE,    /* nothing more to do for now */
    WIRE_MORE,    /* stopped to give others a turn */
    WIRE_BLOCKED, /* waits for room in the stream */
    WIRE_FAILED   /* see `failure` */
};

void wire_init(struct wire *wire, const struct wire_hooks *hooks, bool carries_chunks);
/* Fails every transfer with `failure`. */
void wire_fini(struct wire *wire);
void wire_set_failure(struct wire *wire, const char *format, ...)
    __attribute__((format(printf, 2, 3)));

void wire_post(struct wire *wire, enum frame_kind kind, const struct iovec *parts, size_t count);
void wire_transfer(struct wire *wire, struct transfer *transfer);
void wire_cancel(struct wire *wire, uint64_t group, uint64_t operation);

bool wire_has_output(const struct wire *wire);
enum wire_result wire_write(struct wire *wire);
enum wire_result wire_read(struct wire *wire);
