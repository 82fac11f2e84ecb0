/* Makes one snapshot of those of several daemons, as if one daemon had all their ranks. */
#pragma once

#include "daemon/base/map.h"
#include "daemon/diagnosis/views.h"

struct merge {
    struct arena *arena;
    Snapshot *merged;
    struct map daemons, groups;
};

/* `self` is the daemon that the result is to pass for. */
void merge_init(struct merge *merge, struct arena *arena, uint64_t self);
/* Copies what it needs. `address` is where that daemon answered. A second snapshot of one daemon is
 * passed over. */
void merge_add(struct merge *merge, const Snapshot *snapshot, const char *address);
/* The last use of the merge. The result is in its arena. */
Snapshot *merge_finish(struct merge *merge);
