/* Handing groups over (base/handover.h).
 *
 * An operation can be handed over in any state, but for one thing: a plan that has begun, whose
 * progress only this binary understands. So the engine first holds back the plans that would run
 * ahead of their agreement, which keeps no rank waiting. Once those that had begun are agreed,
 * every plan in progress can end with no further call from anybody. Then it holds back all, until
 * they have. Calls and messages are taken throughout. A plan that has run ahead, but has nothing to
 * show for it yet, need not end: the new binary starts it again. */
#pragma once

#include "daemon/base/handover.h"
#include "daemon/core/group.h"

void engine_hold(struct engine *engine, enum hold hold);
void engine_find_obstacle(const struct engine *engine, struct obstacle *obstacle);

/* With no obstacle. The caller adds the roster. */
Handover__Group *group_save(struct saving *saving, const struct group *group);
/* The caller then attaches the members that have not departed. */
struct group *group_restore(struct engine *engine, struct roster *roster,
                            const Handover__Group *saved);
/* And then this, with all held. Returns false, with the reason, if a member's client does not take
 * a call back. */
bool group_restore_calls(struct group *group, const Handover__Group *saved, struct text *why);

/* handover_history.c. The caller adds the roster. */
Handover__Retired *retired_save(struct saving *saving, const struct history *history);
void retired_restore(struct engine *engine, struct roster *roster, const Handover__Retired *saved);

/* Within the core. */
static inline ProtobufCBinaryData site_save(const struct site *site)
{
    return bytes_at(site->chars, strlen(site->chars));
}

static inline struct site site_restore(ProtobufCBinaryData saved)
{
    struct site site = {0};
    site_set(&site, (const char *)saved.data, saved.len);
    return site;
}

Handover__History *history_save(struct saving *saving, const struct history *history,
                                uint32_t members);
void history_restore(struct history *history, const Handover__History *saved);
Handover__LastCall *last_call_save(struct saving *saving, const struct last_call *last);
struct last_call last_call_restore(const Handover__LastCall *saved);

/* handover_calls.c */
void calls_save(struct saving *saving, const struct group *group, Handover__Group *saved);
