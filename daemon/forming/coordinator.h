/* Where ranks meet. The coordinator holds their claims until every rank has one, has the roster
 * installed on all their daemons, and only then answers. After that it has no role. */
#pragma once

#include "daemon/forming/forming.h"

/* `owner` is the `struct forming`, here and in the other methods of proto/peer.proto. */
void coordinator_on_claim(void *owner, struct rpc_incoming *call, const void *request);
