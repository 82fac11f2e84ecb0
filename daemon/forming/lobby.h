/* Where newcomers wait for a group that has formed already. The lobby knows nothing of that group.
 * Whichever daemon coordinates its growth asks for newcomers by name, and the lobby answers each
 * with an invitation to claim a rank there. */
#pragma once

#include "daemon/forming/forming.h"

void lobby_on_wait(void *owner, struct rpc_incoming *call, const void *request);
void lobby_on_invite(void *owner, struct rpc_incoming *call, const void *request);
/* Ends every call that it holds, in a way that makes the caller try again. */
void lobby_clear(struct forming *forming);
