/* Handing over what the context holds (base/handover.h): the workers' groups, and its counters. */
#pragma once

#include "daemon/context/context.h"
#include "daemon/core/handover.h"

/* On the control thread's side only. engine_find_obstacle() finds the workers'. */
void context_find_obstacle(const struct context *context, struct obstacle *obstacle);
void context_save(struct saving *saving, struct context *context);

/* From the first until the last, no limit and no cordon refuses anything. After the first, every
 * engine holds all, and the caller attaches the groups' members. */
bool context_restore(struct context *context, const Handover__State *state, struct text *why);
bool context_restore_calls(struct context *context, const Handover__State *state, struct text *why);
void context_resume(struct context *context, const Handover__State *state);
/* While no worker runs. */
struct group *context_find_group(const struct context *context, uint64_t id);
