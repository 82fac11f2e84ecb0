/* Which of the blocks of an all-gather or a reduce-scatter share a piece.
 *
 * Small blocks of consecutive ranks on one host do, since they lie side by side in every buffer.
 * Where hosts take turns there are no such runs. The buffers are then cut into sections of one
 * register each, and a piece is all of one host's blocks in a section. */
#include <stdlib.h>

#include "daemon/algo/pieces.h"
#include "daemon/base/util.h"

/* Sections cost two more copies, so they must save most of the pieces. */
#define SECTION_GAIN_MIN 8

/* Returns whether all blocks are small. */
static bool merge_runs(struct builder *b, uint64_t limit)
{
    const struct layout *layout = b->layout;
    uint32_t pieces = 0;
    bool small = true;
    for (uint32_t host = 0; host < layout->hosts; host++) {
        uint64_t room = 0; /* in the last piece, and one more; zero if it is closed */
        for (uint32_t at = layout->first[host]; at < layout->first[host + 1]; at++) {
            uint32_t rank = layout->ranks[at];
            uint64_t count = block_start(b, rank + 1) - block_start(b, rank);
            if (count >= room || count > limit || layout->ranks[at - 1] != rank - 1) {
                b->piece_starts[pieces++] = at;
                room = b->capacity + 1;
            }
            room = count > limit ? 0 : room - count;
            small &= count <= limit;
        }
        b->first_piece[host + 1] = pieces;
    }
    b->piece_starts[pieces] = layout->size;
    return small;
}

uint32_t section_end(const struct builder *b, uint32_t first)
{
    uint32_t end = first + 1;
    while (end < b->layout->size && block_start(b, end + 1) - block_start(b, first) <= b->capacity)
        end++;
    return end;
}

static void merge_sections(struct builder *b)
{
    const struct layout *layout = b->layout;
    uint32_t *starts = xcalloc(layout->size + 1, sizeof(uint32_t));
    uint32_t count = 0;
    for (; starts[count] < layout->size; count++)
        starts[count + 1] = section_end(b, starts[count]);
    if ((uint64_t)count * layout->hosts * SECTION_GAIN_MIN > b->first_piece[layout->hosts]) {
        free(starts);
        return;
    }
    b->section_starts = starts;
    for (uint32_t host = 0; host < layout->hosts; host++) {
        uint32_t at = layout->first[host];
        for (uint32_t section = 0; section < count; section++) {
            while (at < layout->first[host + 1] && layout->ranks[at] < starts[section])
                at++;
            b->piece_starts[host * count + section] = at;
        }
        b->first_piece[host + 1] = (host + 1) * count;
    }
    b->piece_starts[(size_t)layout->hosts * count] = layout->size;
}

void pieces_merge(struct builder *b)
{
    const struct layout *layout = b->layout;
    bool travel = layout->hosts > 1 && b->request->part == PART_WHOLE;
    if (!pieces_are_blocks(b) || !build_packs(b, travel))
        return;
    b->piece_starts = xcalloc(layout->size + 1, sizeof(uint32_t));
    b->first_piece = xcalloc(layout->hosts + 1, sizeof(uint32_t));
    bool small =
        merge_runs(b, build_pack_limit(b, (uint64_t)layout->size / layout->hosts * layout->size));
    /* A section is reduced over a host's ranks at once, which is not rank order. */
    if (small && travel && !(pieces_reduce(b) && b->request->spec.reproducible))
        merge_sections(b);
}
