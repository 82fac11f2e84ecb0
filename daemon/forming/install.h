/* The first phase of forming a group. The roster goes down a tree of the group's daemons, so the
 * coordinator sends it once, however many hosts there are. */
#pragma once

#include "daemon/forming/forming.h"

/* Installs the roster on hosts [first, end). `done` runs once, later, with the merged answer. */
void install_send(struct forming *forming, const PeerRoster *roster, uint32_t first, uint32_t end,
                  void (*done)(void *user, const PeerInstallReply *reply), void *user);

void install_on_request(void *owner, struct rpc_incoming *call, const void *request);
