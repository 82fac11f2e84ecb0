/* Calls to a lobby may stay open for days, and an upgrade needs a moment with no call open. During
 * a recess this daemon ends those that it makes or serves. Their callers try again afterwards, and
 * groups meanwhile find that nobody waits. */
#pragma once

#include "daemon/forming/forming.h"

void recess_begin(struct forming *forming);
void recess_end(struct forming *forming);
