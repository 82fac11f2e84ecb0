/* Calls that are submitted, but whose input is not ready yet.
 *
 * Such a call has its number and its deadline, but meets no other rank's. Later calls that must
 * match after it wait behind it: ordered ones, those of the same key, and sends or receives of
 * the same tag. All others pass it. */
#pragma once

#include "daemon/core/op.h"

/* Returns whether the call has to wait, for its own input or for an earlier call's. */
bool stream_gate_keep(struct call *call);
/* Takes the call out if it may go now, and then sets `*next` to the one behind it. */
bool stream_gate_take(struct call *call, struct call **next);
/* With the group's failure. */
void stream_gate_fail_all(struct member *member);
/* The member's waiting collective of this name, or NULL. */
const struct call *stream_gate_find(const struct member *member, struct op_name name);
bool stream_gate_has_send(const struct member *member, uint64_t tag);
/* Its oldest waiting send or receive, or NULL. */
const struct call *stream_gate_find_p2p(const struct member *member);
