/* The daemon's two network ports: what they trust, and what other daemons are told about them. */
#pragma once

#include "daemon/base/handover.h"
#include "daemon/context/context.h"
#include "daemon/link/mesh.h"
#include "daemon/net/tunnel.h"
#include "daemon/process/certificates.h"

/* Zero is a daemon with no ports. */
struct ports {
    struct certificates certificates;
    struct ucx *ucx;
    struct tunnels tunnels;
};

/* Whether the settings fit together. Opens nothing. */
bool ports_check(const struct config *config, struct text *why);
/* After that. Opens what `listen` asks for, if anything, and fills in the addresses of `self`. */
bool ports_open(struct ports *ports, struct context *context, struct host *self, struct text *why);
/* In place of that, in an upgrade. */
bool ports_inherit(struct ports *ports, struct context *context,
                   const Handover__Listeners *listeners, struct text *why);
/* Closes the control port. The data port closes with the mesh. */
void ports_close(struct ports *ports);
/* After the workers have stopped. */
void ports_fini(struct ports *ports);
