/* Data links on UCX, which brings InfiniBand and RoCE. The library is loaded at run time, and only
 * if asked for; a build without its header says so then. */
#pragma once

#include "daemon/net/stream.h"

struct ucx;

/* Whether the library is there. It starts nothing. */
bool ucx_check(struct text *why);
/* Returns NULL, and the reason. */
struct ucx *ucx_open(struct text *why);
/* After its streams. Harmless on NULL. */
void ucx_close(struct ucx *ucx);

/* Any thread. Takes over a connection whose peer has proved itself, and does the same. That carries
 * the UCX addresses, and afterwards only tells, by closing, that the peer has gone. Returns NULL
 * with errno set, or a stream whose first read reports any other failure. */
struct stream *ucx_stream_new(struct ucx *ucx, struct stream *connection);
