/* What daemons write on their data links. Every field is little-endian, and no struct has padding.
 *
 * A connection opens with a challenge, a hello and a verdict, and then carries frames both ways.
 * From protocol 2 a link outlives its connection: the next one goes on at the byte that was next.
 */
#pragma once

#include <stdint.h>

#include "proto/shape.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "frames are written as they lie");

#define LINK_MAGIC UINT64_C(0x6b6c646c6c6f63) /* "colldlk" */
/* "colldux", in a challenge. After the verdict each side writes a ucx_offer, and the frames go in
 * UCX's active messages. In protocol 1 each writes a 32-bit length and its UCX worker's address,
 * and the frames go on a UCX stream. */
#define LINK_MAGIC_UCX UINT64_C(0x7875646c6c6f63)
#define LINK_KEY_BYTES 32

/* From the daemon that was dialled. */
struct link_challenge {
    uint64_t magic, daemon;
    uint32_t protocol, timeout_ms;
    uint8_t nonce[16];
};

/* `proof` is HMAC-SHA256 of the challenge and the fields before it, under the key that the dialled
 * daemon gave out on the control plane. The nonce makes it good for this connection only. */
struct link_hello {
    uint64_t magic, daemon;
    uint32_t protocol, timeout_ms;
    uint16_t from_worker, to_worker;
    uint32_t index;
    uint8_t proof[32];
};

/* One byte. The last three are from protocol 2. */
enum link_verdict {
    LINK_ACCEPTED = 1,
    LINK_CROSSED,   /* both ends dial at once, and the lower id keeps its own connection */
    LINK_FORGOTTEN, /* the link that was to be resumed is over */
    LINK_STOPPING,  /* the daemon opens no more links */
    LINK_REFUSED    /* its log says why */
};

/* Follows both the hello and the verdict, if both daemons have protocol 2. */
struct link_position {
    uint64_t id;       /* of the writer's end of the link; random, and not zero */
    uint64_t peer_id;  /* of the reader's end, or zero if the link has never been open */
    uint64_t epoch;    /* grows with each handshake, so that one which comes late is known */
    uint64_t received; /* bytes of frames, over all the link's connections */
};

struct ucx_offer {
    uint64_t token; /* random; the messages to the writer carry it */
    uint64_t port;  /* of a UCX listener, from the daemon with the lower id; otherwise zero */
};

/* Of an active message, which holds the next bytes of frames. The end that dials the UCX listener
 * first sends an empty one, which has no number of its own. */
struct ucx_header {
    uint64_t token, number;
};

enum frame_kind {
    FRAME_MESSAGE = 1, /* `bytes` of message follow; needs no credit */
    FRAME_PING,
    FRAME_CREDIT,  /* a tag follows: the receiver has room for that chunk */
    FRAME_REVOKE,  /* a tag follows: that credit is void */
    FRAME_DATA,    /* a tag follows, then the chunk */
    FRAME_GOODBYE, /* the daemon is stopping, and has written all that it owed */
    /* From protocol 2. */
    FRAME_ACK,         /* a u64 follows: the bytes received so far. It serves as a ping too */
    FRAME_ACK_REQUEST, /* the writer waits for an acknowledgement of all before this */
    FRAME_PAUSE,       /* a u32 follows: the daemon may be away for so many ms. Zero: it is back */
    /* A u64 follows, as in an acknowledgement: the link is idle, and should close. Only the daemon
     * with the lower id asks. The other declines by acknowledging the frame. */
    FRAME_CLOSE,
    FRAME_CLOSED, /* it agrees, and has read nothing more. The rest goes on a new link */
};

#define FRAME_MAX_MESSAGE (1U << 20)
#define FRAME_MAX_CHUNK (16U << 20)

struct frame_header {
    uint32_t kind, bytes;
};

/* Names one chunk. `operation` covers the call's shape, so calls that differ exchange nothing. */
struct frame_tag {
    uint64_t group, operation, slice;
    uint32_t step, bytes;
};

enum message_kind {
    MESSAGE_AGREE = 1,
    MESSAGE_ANNOUNCE, /* a u64 ticket follows: the next large keyed operation to start */
    MESSAGE_COUNTS,
    MESSAGE_OFFER,
    MESSAGE_ACCEPT, /* a u64 transfer id follows */
    MESSAGE_FAULT,
    MESSAGE_DEPART,
    MESSAGE_PROBE,
    MESSAGE_MISSING,
    MESSAGE_OFFLOAD_ID, /* the id of the group's NCCL communicator follows */
    /* From protocol 2. */
    MESSAGE_ADOPT,
    MESSAGE_ENDED, /* the group has ended on some host, so it is over on all */
};

struct message_header {
    uint64_t group;
    uint32_t kind, from; /* the sender's index among the group's hosts */
};

/* Names a collective. The key follows the message that holds this. */
struct message_name {
    uint64_t sequence;
    uint32_t keyed, key_bytes;
};

/* The key follows, then the site, the counts of an uneven call, and the payload. */
struct message_agree {
    struct message_name name;
    struct shape shape;
    uint64_t ticket;  /* the lowest contributing host's number for this operation */
    uint64_t balance; /* all_to_all_v: digests of what is sent, less those of what is expected */
    uint32_t payload_offset, payload_bytes;
    uint32_t declined;           /* some host cannot hand the operation to NCCL */
    uint8_t algorithm, channels; /* of the plan that the sender chose; zero in protocol 1 */
    uint16_t site_bytes;         /* of the call of the sender's lowest rank; the same */
};

/* After an all_to_all_v whose balance is not zero, to find the pair that disagrees. The key
 * follows, then the site of its call, and what `rank` sends to each rank of the receiving host. */
struct message_counts {
    struct message_name name;
    uint32_t rank;
    uint32_t site_bytes; /* zero in protocol 1 */
};

/* A send that waits for its receive. Its site follows, and then a small payload, unless that is
 * withheld. */
struct message_offer {
    struct shape shape; /* its root is the receiver */
    uint64_t transfer, tag;
    uint32_t sender;
    uint16_t withheld;   /* from protocol 2: it is small, but travels as a large one does */
    uint16_t site_bytes; /* zero in protocol 1 */
};

/* Operations that every rank has called may finish although the group is broken. */
struct spared {
    uint64_t ordered; /* those with a lower sequence number */
    uint64_t keyed;   /* those that get agreed, which will be this many since the start */
    int64_t sender;   /* matched sends of this rank, or -1 */
};

/* The culprits follow, each a u16, and then the sentence. */
struct message_fault {
    struct spared spared;
    uint32_t status;
    uint32_t culprits; /* zero in protocol 1 */
};

enum departure { DEPARTURE_LEFT = 1, DEPARTURE_DIED, DEPARTURE_DROPPED, DEPARTURE_STOPPED };

/* A rank has gone, with none of its calls unfinished. */
struct message_depart {
    uint64_t ordered, keyed; /* how many calls it made */
    uint32_t rank, how;
};

/* A daemon between the two has stopped, so they tell each other of faults and departures from now
 * on. Partners send it too when they start a group, and get its fault if it has one. The rest lets
 * a daemon that no longer has the group answer. */
struct message_adopt {
    uint32_t to;
    uint16_t from_worker, to_worker;
};

/* A call has timed out: who is holding it up? The key follows, and from protocol 2 a u32 that
 * counts the origin's probes. In protocol 1 only its first is answered. */
struct message_probe {
    struct message_name name;
    uint32_t origin;
    int32_t peer; /* the rank that an unmatched send or receive waits for, or one of these: */
};
#define PROBE_UNCALLED (-2) /* the named collective is not agreed */
#define PROBE_MIDWAY (-3)   /* every rank has called */

/* The answer, from a host that has culprits. From protocol 2 the probe's count follows, and up to
 * CULPRITS_MAX of them, each a u16. Then there is always a sentence about the first few. */
struct message_missing {
    uint32_t culprits, described;
};
