/* Telling this host, and this container, from others. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "proto/support/text.h"

/* Whether "host" or "host:port" is spelled as a loopback address. */
bool names_loopback(const char *host);
/* Whether a name or an address is this host's. It may wait for a name server. */
bool names_this_host(const char *host);
/* The id of this process's "net" or "pid" namespace, unique until the next boot. Zero if unknown.
 */
uint64_t namespace_id(const char *kind);
/* Adds a few characters that differ between running kernels. */
void add_boot_id(struct text *text);
