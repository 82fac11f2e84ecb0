/* What one end of a link has to write, and keeps until the other has it. Every byte has an offset,
 * counted from the link's first, so a new connection can go on from wherever the last one got.
 *
 *     start                written                  end
 *       | frames [ chunk ] fr|ames [ chunk ] frames |
 *
 * Frames are copied in. A held chunk stays in its transfer's memory. */
#pragma once

#include "daemon/base/buffer.h"
#include "daemon/seam/network.h"

#define REPLAY_PARTS 3

struct replay {
    uint64_t start, written, end;
    struct buffer copied; /* all from `start` to `end` but the held chunks */
    struct list held;     /* transfers, in order */

    size_t cursor;            /* where `written` is in `copied` */
    struct transfer *sending; /* the first held chunk that is not wholly written */
};

/* Empty, with `start` as the offset of its first byte. */
void replay_init(struct replay *replay, uint64_t start);
/* The caller has taken the held transfers. */
void replay_fini(struct replay *replay);

void replay_append(struct replay *replay, const void *data, size_t bytes);
void replay_hold(struct replay *replay, struct transfer *transfer);
bool replay_holds(const struct replay *replay, uint64_t group, uint64_t operation);
/* Copies an operation's held chunks in, and moves their transfers to `detached`. */
void replay_detach(struct replay *replay, uint64_t group, uint64_t operation,
                   struct list *detached);

/* What to write next: frames, a held chunk, and frames. Returns the number of parts. */
int replay_gather(const struct replay *replay, struct iovec parts[REPLAY_PARTS]);
void replay_advance(struct replay *replay, uint64_t bytes);
/* Moves `written` anywhere from `start` to `end`. */
void replay_seek(struct replay *replay, uint64_t offset);
/* Gives `start` the offset zero, and goes back to it. It must hold no chunk. */
void replay_renumber(struct replay *replay);
/* Forgets what lies before `offset`, which is at most `written`. Stops after a held chunk and
 * returns its transfer, so call it until it returns NULL. */
struct transfer *replay_release(struct replay *replay, uint64_t offset);

static inline bool transfer_belongs(const struct transfer *transfer, uint64_t group,
                                    uint64_t operation)
{
    return transfer && transfer->tag.group == group && transfer->tag.operation == operation;
}
