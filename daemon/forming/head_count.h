/* Finds out how many newcomers wait for a group, so that colld_grow can spare all ranks their
 * claims when there are none. After hearing of none, it leaves a call open that the lobby answers
 * at the first. Until then, asking again involves no other daemon. */
#pragma once

#include "daemon/forming/join.h"

/* If the lobby does not say. The growth then finds out what is wrong, and tells all ranks. */
#define HEAD_COUNT_UNKNOWN UINT32_MAX

/* Zero is one that has never been asked. */
struct head_count {
    struct lobby_call *question, *watch; /* NULL unless they are under way */
    const struct join *member;
    void (*done)(struct head_count *count, uint32_t waiting);
};

/* One question at a time. `done` runs once, perhaps from within this function. */
void head_count_ask(struct head_count *count, const struct join *member, const char *coordinator,
                    void (*done)(struct head_count *count, uint32_t waiting));
/* Every count is then asked anew. */
void head_count_drop_watches(struct forming *forming);
/* Drops any question. */
void head_count_fini(struct head_count *count);
