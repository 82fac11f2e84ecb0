/* Breaking a group. The first cause wins, and floods to every host. It goes ahead of the departures
 * that it provokes on every link, so every survivor reports the cause and not a consequence. */
#pragma once

#include "daemon/core/group.h"

#define SPARE_NONE ((struct spared){0, 0, -1})

/* On a group that is broken already, this only spares less. Calls fail in a later task. */
void fault_raise(struct group *group, colld_status status, const struct text *cause,
                 struct spared spared);
/* Just before fault_raise(), for each rank that the cause blames. */
void fault_blame(struct group *group, uint32_t rank);
/* Blames the member, and spares nothing. */
void fault_raise_on(const struct member *member, colld_status status, const struct text *cause);
/* On a group that is broken already. */
void fault_spare_nothing(struct group *group);

/* Whatever a call or a peer's message makes the core hold is charged to its group, which may hold
 * this much, and this much more for each of its ranks here. Plans and scratch have bounds of their
 * own. */
#define GROUP_BYTES_BASE ((size_t)256 << 20)
#define GROUP_BYTES_PER_RANK ((size_t)64 << 20)
/* Breaks the group if it holds more. */
void fault_check_memory(struct group *group);

void fault_device(const struct call *call, const char *error);
void fault_host_lost(struct group *group, uint32_t host, const char *reason);
void fault_run_failed(struct workspace *workspace, struct run_error error);
/* `cause` says which call needs `rank`, which has gone. */
void fault_rank_needed(struct group *group, struct text *cause, uint32_t rank);

bool fault_on_message(struct group *group, uint32_t from, struct reader *reader);
