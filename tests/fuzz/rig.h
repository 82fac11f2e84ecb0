/* A daemon's control plane, worker and engine on one thread, with no port and no data link. It
 * lasts from input to input, and each must leave it empty. */
#pragma once

#include "daemon/context/context.h"
#include "proto/client.pb-c.h"
#include "tests/fuzz/script.h"

#define RIG_CLIENTS 3
#define RIG_DAEMON_ID 1

struct context *rig_context(void);
/* Runs until nothing moves. */
void rig_settle(void);
/* Moves the engine's clock on. */
void rig_wait(uint64_t nanoseconds);
/* Ends the oldest chunk on its way to or from another host. Returns whether there was one. */
bool rig_finish_transfer(const char *error);
/* Disconnects everyone, and requires that no session, group, call or mapping is left. */
void rig_reset(void);

/* A client connects on first use. */
void rig_write(unsigned client, const void *data, size_t bytes);
void rig_write_framed(unsigned client, struct bytes request);
void rig_disconnect(unsigned client);

/* Well-formed requests. */
void rig_hello(unsigned client);
void rig_alloc(unsigned client, uint64_t bytes);
void rig_join(unsigned client, uint32_t rank, uint32_t size, uint32_t flags);

/* Shared actions. Each takes a byte that picks one of the queues, if there is any. */
/* An entry and its tail. The entry's length is made right. */
void action_submit(struct bytes argument);
/* The rank reads its events, and reports as many copies as they asked for. */
void action_serve(struct bytes argument);
/* An offset and bytes, for the queue's header. */
void action_scribble(struct bytes argument);
/* These take a client, and a number of tenths of a second. */
/* A rank says what it has done on the board, and the daemon reads that. */
void action_journal(struct bytes argument);
void action_disconnect(struct bytes argument);
void action_wait(struct bytes argument);

/* A valid entry for `rank` of `size`; variants differ in length, memory and key. Returns its shape.
 */
struct shape seed_entry(enum call_kind kind, uint32_t rank, uint32_t size, unsigned variant);
#define ENTRY_VARIANTS 4
#define ENTRY_KEY "key"
#define VARIANT_LARGE 1
#define VARIANT_KEYED 2
