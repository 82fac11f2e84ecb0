/* The coordinator's part in a growth. Once all the parent's ranks have claimed their old numbers,
 * it has the lobby invite newcomers to the numbers above those, and gives them a moment to come. */
#pragma once

#include "daemon/forming/formation.h"

enum growth_verdict { GROWTH_WAIT, GROWTH_COMPLETE, GROWTH_FAILED };

/* For the formation's first claim. `answered` runs when the lobby has, and ends its `calling`. */
struct growth *growth_new(struct formation *formation,
                          void (*answered)(struct formation *formation));
/* Whether a newcomer's claim answers this growth's invitation, and is the first to do so. Takes
 * NULL too. */
bool growth_expects(const struct growth *growth, const PeerClaim *message);
/* A newcomer's claim has been placed. */
void growth_admit(struct growth *growth);
/* When it stops waiting for newcomers, or NEVER. Takes NULL too. */
uint64_t growth_deadline(const struct growth *growth);
/* Stops waiting for newcomers. False if none have been invited yet. */
bool growth_expire(struct growth *growth);
/* When all the parent's ranks have claims. The first time, it calls the lobby. A growth that fails
 * for want of newcomers has the status JOIN_NOBODY_CAME. */
enum growth_verdict growth_judge(struct growth *growth, colld_status *status, struct text *why);
