/* A cordoned host takes no new jobs, while those that it has go on. */
#pragma once

#include "daemon/forming/join.h"

#define CORDON_REASON_MAX 200

struct cordon {
    const char *folder; /* where a file keeps the note; empty: nowhere */
    struct text note;   /* who cordoned the host, when and why; empty unless it is cordoned */
};

/* Borrows `folder`, and takes up a cordon that is noted there. */
void cordon_init(struct cordon *cordon, const char *folder);
/* Both take effect whatever they return. False, with a sentence, if a restart would undo it. */
bool cordon_set(struct cordon *cordon, uint32_t uid, const char *reason, struct text *why);
bool cordon_lift(struct cordon *cordon, struct text *why);

/* Every join that this admits needs another that is here already. So once a cordoned host has no
 * joins, it gets none. */
bool cordon_admits(const struct cordon *cordon, const struct forming *forming,
                   const struct join_request *request);
