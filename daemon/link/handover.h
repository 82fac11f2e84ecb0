/* Handing links over (base/handover.h). Their connections end with the binary, as if they were cut,
 * and the links resume over new ones. */
#pragma once

#include "daemon/base/handover.h"
#include "daemon/link/mesh.h"
#include "daemon/link/wire.h"

/* These two run on that worker, or while it is stopped. */
/* Tells the peers that the daemon may be away for that long. Zero says that it is back. */
void mesh_announce_pause(struct mesh *mesh, uint32_t worker, uint64_t duration);
/* With `must_be_excused`, every peer has to have heard of the pause. */
void mesh_find_obstacle(const struct mesh *mesh, uint32_t worker, bool must_be_excused,
                        struct obstacle *obstacle);

void mesh_save(struct saving *saving, const struct mesh *mesh);
/* The links dial once the workers run. */
void mesh_restore(struct mesh *mesh, const Handover__State *state);

/* handover_wire.c. Transfers that only wait are left behind, since their plans start again. */
bool wire_is_at_rest(const struct wire *wire);
Handover__Wire *wire_save(struct saving *saving, struct wire *wire);
/* Into a new wire. */
void wire_restore(struct wire *wire, const Handover__Wire *saved);
