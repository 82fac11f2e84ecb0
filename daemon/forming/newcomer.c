#include "daemon/forming/newcomer.h"

#include <stdio.h>
#include <string.h>

/* A process that the group cannot reach, or that cannot reach the group, would otherwise hold up
 * every colld_grow, and never hear why. */
#define FAILURES_MAX 5

bool newcomer_accept(struct join *join, const PeerInvitation *invitation)
{
    struct newcomer *newcomer = join->newcomer;
    if (!invitation->id || invitation->size > GROUP_MAX_SIZE ||
        invitation->rank >= invitation->size || invitation->parent_size > invitation->rank ||
        !peer_address_is_valid(invitation->address))
        return false;
    const char *address = *invitation->address ? invitation->address : join->request.coordinator;
    *newcomer = (struct newcomer){.invited = true,
                                  .failures = newcomer->failures,
                                  .parent_size = invitation->parent_size,
                                  .parent = COLLD__PEER__PARENT__INIT,
                                  .growth = COLLD__PEER__GROWTH__INIT};
    if (invitation->daemon != join->forming->self->id)
        snprintf(newcomer->address, sizeof(newcomer->address), "%s", address);
    newcomer->parent.growth = &newcomer->growth;
    newcomer->growth.number = invitation->growth;
    newcomer->growth.invitation = invitation->id;
    join->request.scope = invitation->scope;
    join->request.rank = invitation->rank;
    join->request.size = invitation->size;
    return true;
}

bool newcomer_go_back(struct join *join, const char *reason, struct text *why)
{
    struct newcomer *newcomer = join->newcomer;
    text_set(why,
             "group \"%s\" could not take this process in, in %u tries; the last was at %s: %s",
             join->request.name, ++newcomer->failures,
             *newcomer->address ? newcomer->address : "this daemon", reason);
    newcomer->invited = false;
    join->request.scope = 0;
    join->request.rank = join->request.size = 0;
    return newcomer->failures < FAILURES_MAX;
}
