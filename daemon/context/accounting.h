/* Keeps the context's ledger. */
#pragma once

#include "daemon/context/context.h"

/* Collects every worker's ledger into the context's. `done` runs once, later. */
void accounting_update(struct context *context, void (*done)(void *user), void *user);
