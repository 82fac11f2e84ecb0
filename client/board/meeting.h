/* One round's meeting on the board: posting a ticket, and waiting for the other ranks'. */
#pragma once

#include "client/board/board.h"

enum meeting_result { MEETING_OPEN, MEETING_MET, MEETING_FAILED };

struct meeting {
    colld_group *group;
    const struct shape *shape;
    uint64_t sequence;
    uint32_t round;
    uint64_t missing; /* a bit for each rank that has not been seen to post */
    uint64_t now;     /* as of the last look at the clock */
};

static inline struct board_cell *board_cell(const struct board *board, uint32_t rank, uint32_t side)
{
    return (struct board_cell *)((char *)board->header +
                                 board_cell_offset(board->cell_bytes, rank, side));
}

/* Once the round's data is in this rank's cell. */
enum meeting_result meeting_post(struct meeting *meeting);
/* Returns MEETING_OPEN at `until`, or when meeting_is_off(). Only a first round fails here: in a
 * later one it is for the daemon to say why. */
enum meeting_result meeting_await(struct meeting *meeting, uint64_t until);
/* Whether the rank has been told to stop waiting. */
bool meeting_is_off(const struct meeting *meeting);
/* Decides it at once. It fails, unless every rank has posted by now. */
enum meeting_result meeting_decide(struct meeting *meeting);
/* This rank takes no part in the meetings of ordered calls up to `sequence`. */
void meeting_decline(struct board *board, uint64_t sequence);
