/* What clients ask about GPU memory. The work is slow, so it is done on the GPUs' own
 * thread, and the answer follows on the control thread. */
#pragma once

#include "daemon/clients/session.h"

/* Each returns NULL, or how the request breaks the protocol. */
const char *gpu_on_map(struct session *session, uint64_t id, const Colld__Client__MapGpu *message);
const char *gpu_on_unmap(struct session *session, uint64_t id, uint32_t region);
