/* Stands in for gRPC, through the linker's --wrap. Whatever address an input names, nothing leaves
 * the process: a call to this daemon goes to its handlers, and any other waits for the script. */
#pragma once

#include "tests/fuzz/script.h"

/* Delivers what is due. Returns whether there was anything. */
bool mock_rpc_run(void);
/* Another daemon calls the method with this index, modulo their number. */
void mock_rpc_serve(unsigned method, struct bytes request);
unsigned mock_rpc_method(const char *path);
/* These act on the oldest call that can take it, and return whether there was one. */
/* Another daemon answers. With NULL, it cannot be reached. */
bool mock_rpc_answer(const struct bytes *reply);
/* Another daemon gives up on its call. */
bool mock_rpc_give_up(void);
/* The message of the oldest call that awaits mock_rpc_answer(). There must be one. */
void *mock_rpc_pending_request(void);
bool mock_rpc_is_idle(void);
