/* How a reduction, a broadcast or an all-gather divides into pieces, and the algorithms that move
 * them. A piece belongs to one host: reductions flow toward it, and copies flow from it.
 *
 *   all_reduce         one piece per host (one in all for a tree), reduced and then spread
 *   reduce, broadcast  one piece, owned by the root's host
 *   reduce_scatter     one piece per rank, reduced
 *   all_gather         one piece per rank, spread
 *
 * In the last two, a host's small blocks may share a piece; see merge.c. */
#pragma once

#include "daemon/algo/build.h"

struct piece {
    uint32_t owner;
    uint32_t rank;    /* whose block it is, or the root */
    struct span span; /* in the whole buffer */
    uint64_t offset;  /* of the same elements in that rank's block */
    /* A shared piece is these ranks' blocks, as far as they lie in `window`, one after another. In
     * a section they are apart in the buffer, and `span` gives only their count. */
    bool shared;
    struct rank_range ranks;
    struct span window;
};

/* Where a rank's block starts in a buffer of all blocks; for `size`, that buffer's length. */
uint64_t block_start(const struct builder *b, uint32_t rank);
bool pieces_are_blocks(const struct builder *b);
/* merge.c: decides which blocks share a piece. */
void pieces_merge(struct builder *b);
/* Past the most ranks from `first` on whose blocks fit a register; at least one. */
uint32_t section_end(const struct builder *b, uint32_t first);

bool pieces_reduce(const struct builder *b);
bool pieces_spread(const struct builder *b);
uint32_t piece_count(const struct builder *b, uint32_t owner);
/* The most pieces that any host owns. */
uint32_t most_pieces(const struct builder *b);
struct piece piece_at(const struct builder *b, uint32_t owner, uint32_t index);

/* Before and after the work on every host's piece `index`. */
void pieces_begin(struct builder *b, uint32_t index);
void pieces_end(struct builder *b, uint32_t index);

/* Adds this host's inputs to the piece as sources. */
void piece_sources(struct builder *b, struct piece piece);
/* Adds the outputs on this host that take the piece. */
void piece_targets(struct builder *b, struct piece piece);
/* Reduces the pending sources to a partial result that can be sent. */
struct operand piece_partial(struct builder *b, struct piece piece);
/* At the owner: reduces the pending sources into the outputs, and returns the result. */
struct operand piece_finish(struct builder *b, struct piece piece);
/* At the owner of a piece that is not reduced: copies it to the outputs, and returns it. */
struct operand piece_start(struct builder *b, struct piece piece);
/* Receives a finished piece into the outputs, and returns it. */
struct operand piece_recv(struct builder *b, struct piece piece, uint32_t from);
/* Keeps a long list of pending sources short, by reducing it to one. */
void piece_fold(struct builder *b, struct piece piece);

/* Each builds one channel's strand. */
void local_build(struct builder *b);
void ring_build(struct builder *b);
void direct_build(struct builder *b);
void tree_build(struct builder *b);
void exchange_build(struct builder *b);
void doubling_pack(struct builder *b);
void doubling_unpack(struct builder *b);
