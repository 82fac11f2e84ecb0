/* Quotas keep users apart, but their sum may be more than the process can have. So the daemon also
 * keeps a part of everything that can run out, for the groups that are running and for collctl.
 * Whatever would eat into that is refused. Any thread may call these functions; when one returns
 * false, `why` has the sentence for a COLLD_ERR_LIMIT. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/support/text.h"

struct reserve {
    const char *host;
    int statm;             /* the kernel's count of this process's memory */
    uint64_t memory;       /* of the host, or of the daemon's cgroup */
    uint64_t mappings_max; /* the kernel's limit */
    _Atomic uint64_t mappings, promised, heap;
    bool restoring; /* what the last binary had granted, which no limit or quota refuses */
};

/* What something takes. Zero takes nothing. */
struct need {
    uint64_t mappings;
    uint64_t mapped;   /* address space that it maps at once */
    uint64_t promised; /* and that it may map later */
    uint64_t heap;
};

void reserve_init(struct reserve *reserve, const char *host);
void reserve_fini(struct reserve *reserve);

bool reserve_take(struct reserve *reserve, struct need need, struct text *why);
void reserve_return(struct reserve *reserve, struct need need);
/* For a small allocation that is too short-lived or too scattered to be counted. */
bool reserve_has_heap(struct reserve *reserve, uint64_t bytes, struct text *why);

/* The kernel gives out the lowest free descriptor, so the reserve is simply the highest numbers.
 * Links may use them all, the control socket the lower half of them, and jobs none. */
enum descriptor_use { DESCRIPTOR_FOR_JOB, DESCRIPTOR_FOR_OPERATOR };
/* `fd` is one that was just made, or -1 with errno set. The caller closes one that is refused. */
bool reserve_allows_descriptor(const struct reserve *reserve, int fd, enum descriptor_use use,
                               struct text *why);
