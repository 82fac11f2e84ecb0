/* This host's own addresses. Its name is no guide to them: that often resolves to 127.0.1.1. Any
 * thread. */
#pragma once

#include "daemon/base/address.h"

/* The address at which other hosts most likely reach a socket that is bound to `wildcard`: that of
 * the default route's interface, else of any that is up, else loopback. Sends nothing. */
struct address interface_best_address(const struct address *wildcard);
