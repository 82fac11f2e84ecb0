/* The part of a join that has no rank yet. It waits in its coordinator's lobby, and takes each
 * invitation to the daemon that sent it. If the growth comes to nothing, it waits again. */
#pragma once

#include "daemon/forming/join.h"

struct newcomer {
    bool invited;
    bool recalled; /* its call to the lobby is being cancelled for a recess */
    uint32_t failures;
    /* The rest is from the last invitation. */
    char address[ADDRESS_MAX];
    uint32_t parent_size;
    PeerParent parent;
    PeerGrowth growth;
};

static inline bool newcomer_waits(const struct join *join)
{
    return join->newcomer && !join->newcomer->invited;
}

static inline bool newcomer_is_invited(const struct join *join)
{
    return join->newcomer && join->newcomer->invited;
}

/* Gives the join the rank in the invitation. False if that is not valid. */
bool newcomer_accept(struct join *join, const PeerInvitation *invitation);
/* Takes the rank away again. False, with a sentence, if that has happened too often. */
bool newcomer_go_back(struct join *join, const char *reason, struct text *why);
