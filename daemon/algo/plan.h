/* A plan is what one daemon does for one operation. Making it is arithmetic and nothing else.
 *
 * A plan has a strand per channel, and a strand is a graph of steps over ranges of elements. The
 * executor runs each strand once per slice: slice k of a step is the k-th chunk of its range. So a
 * plan's size does not depend on the message's, and neither does the memory that it needs.
 *
 * A step on a GPU costs microseconds however little it does, so GPUs get few steps and large ones.
 * A plan that stays on GPUs has a chunk of its own. In any other, the strands run on the host, and
 * the GPUs download and upload a batch of slices at a time (batch.c). */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "daemon/algo/tile.h"
#include "proto/shape.h"

/* A place is a memory domain. The others are GPUs. */
#define PLACE_HOST 0
#define PLACES_MAX 65
/* No strand needs more registers than this from one pool. */
#define REGISTERS_MAX 8

enum space {
    SPACE_IN,       /* `index` is a party, and `offset` an element of its input */
    SPACE_OUT,      /* the same for its output */
    SPACE_PAYLOAD,  /* what rides in the agreement or in an offer */
    SPACE_REGISTER, /* one chunk of temporary memory; `index` is into the strand's registers */
    SPACE_BATCH     /* host memory that GPUs reach; `offset` is the byte where the range starts */
};

struct operand {
    uint8_t space, place;
    bool wide; /* f32, although the call's type is narrower */
    uint32_t index;
    uint64_t offset; /* in a register, only for steps that have one slice */
};

enum step_kind {
    STEP_COMBINE, /* within a place, or among peers: reduces the sources left to right, into every
                     target */
    STEP_MOVE,    /* from one place to another */
    STEP_SEND,
    STEP_RECV,
    STEP_FETCH, /* the client copies from its staged input to its window */
    STEP_PUT,   /* and from its window to its staged output */
    /* On the host, with one slice each; see tile.h. */
    STEP_PACK,
    STEP_UNPACK,    /* a second source only says that it must wait for that value */
    STEP_TRANSPOSE, /* unpacks to a register */
};

/* A step moves elements, never bytes, and may be empty. */
struct step {
    uint8_t kind;
    bool reduces, finishes; /* COMBINE: applies the operator; ends the reduction (AVG divides) */
    bool by_kernel;         /* COMBINE: a GPU does not leave this to its copy streams */
    uint8_t place;          /* COMBINE, MOVE: which does the work */
    uint8_t stream;         /* copies that differ in this are worth running side by side */
    uint32_t peer, ordinal; /* SEND, RECV: the other host, and the count of such steps before it */
    uint32_t tile;          /* PACK, UNPACK, TRANSPOSE: an index into the plan's */
    uint64_t count;
    uint32_t first_operand, sources, targets;
    uint32_t first_leader, waits;       /* the steps of the same slice that come first */
    uint32_t first_follower, followers; /* the steps that wait for this one */
};

/* A register comes from a place's scratch memory, or from a staged party's window. */
struct home {
    bool window;
    uint32_t index; /* the party or the place */
};

struct strand {
    uint64_t slices;
    uint32_t step_count, operand_count, register_count;
    struct step *steps;
    struct operand *operands;
    uint32_t *leaders, *followers;
    struct home *registers;
};

struct plan {
    uint64_t chunk;  /* elements in a slice */
    uint64_t slices; /* the most in any strand */
    uint32_t rounds; /* of messages between hosts, in one slice */
    bool uses_links, uses_registers;
    bool on_gpus; /* every step is a GPU's */

    /* Slice k of `download` comes before the k-th batch of slices, and that of `upload` after it.
     */
    uint64_t batch_slices, batch_bytes; /* zero if the plan has no batches */
    struct plan *download, *upload;

    struct tile *tiles;
    struct blocks blocks; /* if it has tiles. It borrows the layout */

    uint32_t strand_count;
    struct strand strands[];
};

/* A rank on this host, and where its buffers are. */
struct party {
    uint8_t place;
    bool in_staged, out_staged, in_place;
};

enum plan_part {
    PART_WHOLE,
    PART_PACK,  /* from the inputs to the payload */
    PART_UNPACK /* from the payload to the outputs */
};

struct plan_request {
    struct call_spec spec;
    enum plan_part part;
    enum algorithm algorithm;
    uint32_t channels;
    const struct layout *layout;
    const struct tuning *tuning;
    uint32_t host;
    uint32_t workers; /* that can share a plan which stays on this host */
    uint32_t gpu_chunk_bytes;
    bool peer_access; /* each of the parties' GPUs can use the memory of all the others */
    /* A collective's parties are this host's ranks, ascending. A send or receive has itself, and a
     * send to a rank on this host has the receiver too. */
    uint32_t party_count;
    const struct party *parties;
    const uint64_t *const *party_counts; /* all_to_all_v: each party's own counts */
};

static inline size_t gpu_register_bytes(uint32_t gpu_chunk_bytes)
{
    return gpu_chunk_bytes / 2;
}

struct plan *plan_new(const struct plan_request *request);
void plan_free(struct plan *plan);

/* The elements of a step that fall in a slice. */
static inline uint64_t plan_slice_count(const struct plan *plan, const struct step *step,
                                        uint64_t slice)
{
    uint64_t start = slice * plan->chunk;
    if (start >= step->count)
        return 0;
    return step->count - start < plan->chunk ? step->count - start : plan->chunk;
}

/* The bytes that a host contributes to the doubling algorithm's payload: [*start, *end). */
void plan_payload_range(const struct call_spec *spec, const struct layout *layout, uint32_t host,
                        uint64_t *start, uint64_t *end);
