/* What algorithms are written in. They say which values are combined, sent and received; the
 * builder adds the staging and the hops between places, picks registers and finds the dependencies.
 *
 * Deadlock is ruled out by rounds. A message's send and receive lie in the same round of one order
 * that all hosts share, a host's sends come before its receives within a round, and a register is
 * reused only in a later round. So once the earlier rounds are done, nothing holds up this one. */
#pragma once

#include <stddef.h>

#include "daemon/algo/plan.h"

struct operands {
    struct operand *items;
    size_t count, capacity;
};

/* A temporary value, before it has a register. */
struct temporary {
    struct home home;
    uint32_t last_step, assigned;
    bool written;
};

struct builder {
    const struct plan_request *request;
    const struct layout *layout;
    const struct shape *shape;
    uint32_t host, channel;
    bool widens;
    uint64_t *block_starts; /* by rank, and one more; NULL when all blocks are equal */
    struct blocks blocks;   /* of a gather, a scatter or an all-to-all */
    /* Where each piece starts in `layout->ranks`, and each host's first piece; both with one more.
     * NULL when every rank's block is a piece. */
    uint32_t *piece_starts, *first_piece;
    uint32_t *section_starts; /* each one's first rank, and one more; NULL without sections */
    struct operand section;   /* the current one: reduced over this host, or being gathered */
    uint64_t capacity;        /* of a register, in elements */
    bool packed; /* some register holds several blocks, so chunks must have their full size */
    struct tile *tiles;
    size_t tile_count, tile_capacity;

    /* The parties' places in this channel's ring order, and where the next reduction enters it. */
    uint8_t places[PLACES_MAX];
    uint32_t place_count, rotation;

    bool on_gpus;       /* every step is a GPU's */
    bool batched;       /* see batch.h */
    bool peer_access;   /* steps may span GPUs */
    uint8_t reduces_on; /* with peer access and no batches: the GPU of the next reduction */
    struct segment *segments;
    size_t segment_count, segment_capacity;

    /* What the next build_combine() or build_recv() reads and writes. */
    struct operands sources, targets;

    /* The strand so far. */
    struct step *steps;
    uint32_t *step_rounds;
    size_t step_count, step_capacity, round_capacity;
    struct operands operands;
    struct temporary *temporaries;
    size_t temporary_count, temporary_capacity;
    uint32_t round, message_rounds, last_message_round;
    uint32_t *sends, *receives; /* so far, by host */
};

enum {
    BUILD_REDUCE = 1, /* apply the operator; without it there is one source, and it is copied */
    BUILD_FINISH = 2, /* the result is final, not a partial one */
    BUILD_KEEP = 4,   /* return the result as a source for later steps */
    BUILD_BUFFER = 8, /* receive into a temporary, because a target may still be being sent */
};

/* Whether all of the plan is on GPUs that use each other's memory. */
static inline bool build_among_peers(const struct builder *b)
{
    return b->peer_access && !b->batched;
}

void operands_push(struct operands *list, struct operand operand);
/* Adds a step as it is. `operands` are its sources, then its targets. */
void build_step(struct builder *b, struct step step, const struct operand *operands);
/* One copy by a GPU, between any two places that it reaches. */
void build_gpu_copy(struct builder *b, struct operand source, struct operand target,
                    uint64_t count);

void build_round(struct builder *b);

struct operand build_in(const struct builder *b, uint32_t party, uint64_t offset);
struct operand build_out(const struct builder *b, uint32_t party, uint64_t offset);
void build_source(struct builder *b, struct operand source);
void build_target(struct builder *b, struct operand target);
/* Every party's input as a source, in the order that suits the places. */
void build_all_sources(struct builder *b, uint64_t offset);

/* Consumes the sources and targets. */
struct operand build_combine(struct builder *b, uint64_t count, unsigned flags);
void build_copy(struct builder *b, struct operand source, struct operand target, uint64_t count);
/* The same value in host memory that the daemon can read. */
struct operand build_on_host(struct builder *b, struct operand value, uint64_t count);
/* A copy of an input that is about to be overwritten. */
struct operand build_saved(struct builder *b, struct operand value, uint64_t count);
void build_send(struct builder *b, uint32_t host, struct operand value, uint64_t count);
/* Consumes the targets, and returns the value. */
struct operand build_recv(struct builder *b, uint32_t host, uint64_t count, bool wide,
                          unsigned flags);

/* Whether small blocks share registers, on their way between hosts or within this one. */
bool build_packs(const struct builder *b, bool between_hosts);
/* The most elements of a block that is packed, where so many pairs of ranks have one. */
uint64_t build_pack_limit(const struct builder *b, uint64_t pairs);
/* A register in host memory, which build_copy() can fill part by part from its start. */
struct operand build_register(struct builder *b);
/* Consumes the sources. Returns the register that it fills, if it does. */
struct operand build_tile(struct builder *b, enum step_kind kind, struct tile tile, uint64_t count);

/* Whether a partial result over this many ranks travels as f32. */
bool build_partial_is_wide(const struct builder *b, uint32_t ranks);

/* Part `index` of `parts` nearly equal ones. */
struct span span_part(struct span whole, uint32_t index, uint32_t parts);
/* This channel's share of `count` elements. */
struct span build_share(const struct builder *b, uint64_t count);

/* Turns what was built into a strand, and empties the builder. */
void strand_init(struct strand *strand, struct builder *b);
void strand_fini(struct strand *strand);
