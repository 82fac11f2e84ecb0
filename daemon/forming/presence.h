/* Tells another daemon which ranks of a group this one still has. A group's successor
 * needs it because a broken group's own links carry no more news. The answer is held back until
 * something changes, so news is prompt and a long wait costs one message per heartbeat. */
#pragma once

#include "daemon/forming/forming.h"

void presence_on_request(void *owner, struct rpc_incoming *call, const void *request);
/* The group's roster, if a local rank is in it or is on its way from it to another. */
struct roster *presence_find_group(struct forming *forming, uint64_t group);
