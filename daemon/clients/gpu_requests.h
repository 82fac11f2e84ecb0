/* What clients ask about GPU memory. The work is slow, so it is done on the GPUs' own
 * thread, and the answer follows on the control thread. */
#pragma once

#include "daemon/base/handover.h"
#include "daemon/clients/session.h"

/* Each returns NULL, or how the request breaks the protocol. */
const char *gpu_on_map(struct session *session, uint64_t id, const Colld__Client__MapGpu *message);
const char *gpu_on_unmap(struct session *session, uint64_t id, uint32_t region);

/* For an upgrade. The first adds what only GPU memory has. The second waits for the GPU, and
 * returns NULL and the reason. */
void gpu_region_save(const struct region *any, Handover__Region *saved);
struct region *gpu_region_restore(struct session *session, const Handover__Region *saved,
                                  struct text *why);
