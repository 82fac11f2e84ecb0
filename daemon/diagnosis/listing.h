/* The groups of one daemon, as `collctl groups` shows them. */
#pragma once

#include <stdbool.h>

#include "daemon/diagnosis/views.h"

/* Oldest first. The reply borrows from the snapshot. */
Colld__V1__GroupsReply *list_groups(struct arena *arena, const Snapshot *snapshot, bool with_gone);
