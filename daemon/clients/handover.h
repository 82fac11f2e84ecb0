/* Handing libcolld's sessions over (base/handover.h). A client notices nothing: its socket and its
 * memory stay, and the new binary takes up their other ends. */
#pragma once

#include "daemon/base/handover.h"
#include "daemon/clients/session.h"

void clients_find_obstacle(const struct clients *clients, struct obstacle *obstacle);
void clients_save(struct saving *saving, const struct clients *clients);

/* Between context_restore() and context_restore_calls(). */
bool clients_restore(struct clients *clients, const Handover__State *state, struct text *why);
/* Once there is no going back: the first before context_resume(), and the second after it. */
void clients_resume_newcomers(struct clients *clients, const Handover__State *state);
void clients_resume(struct clients *clients, const Handover__State *state);
