/* The user's own words for groups and calls, and the ranks that a fault blames. Labels are only
 * ever shown: nothing is matched or decided by them. */
#pragma once

#include <stdint.h>
#include <string.h>

#include "colld.h"
#include "proto/version.h"

#define LABEL_MAX_BYTES 63 /* of a group's description, and of a call's site */
#define CULPRITS_MAX COLLD_CULPRITS_MAX

/* Where in its program a call was made, such as "train.py:212". Empty if that is not known. */
struct site {
    char chars[LABEL_MAX_BYTES + 1];
};

static inline void site_set(struct site *site, const char *chars, size_t bytes)
{
    bytes = bytes < LABEL_MAX_BYTES ? bytes : LABEL_MAX_BYTES;
    if (bytes)
        memcpy(site->chars, chars, bytes);
    site->chars[bytes] = '\0';
}

/* Ranks of the group, ascending. Of more than fit, the lowest. */
struct culprits {
    uint32_t count;
    uint16_t ranks[CULPRITS_MAX];
};
_Static_assert(GROUP_MAX_SIZE - 1 <= UINT16_MAX, "a rank must fit");

static inline void culprits_add(struct culprits *culprits, uint32_t rank)
{
    uint32_t at = culprits->count;
    while (at && culprits->ranks[at - 1] > rank)
        at--;
    if (at == CULPRITS_MAX || (at && culprits->ranks[at - 1] == rank))
        return;
    culprits->count += culprits->count < CULPRITS_MAX;
    memmove(&culprits->ranks[at + 1], &culprits->ranks[at],
            (culprits->count - 1 - at) * sizeof(uint16_t));
    culprits->ranks[at] = (uint16_t)rank;
}
