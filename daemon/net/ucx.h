/* Data links on UCX, which brings InfiniBand and RoCE. The library is loaded at run time, and only
 * if asked for; a build without its header says so then. */
#pragma once

#include "daemon/net/stream.h"

struct ucx;
struct ucx_worker;
struct worker;

/* Returns NULL, and the reason. */
struct ucx *ucx_open(struct text *why);
/* Whether the library is there. It starts nothing. */
bool ucx_check(struct text *why);
/* After its workers and streams. Harmless on NULL. */
void ucx_close(struct ucx *ucx);

/* The UCX worker for one of ours, whose thread owns it. Returns NULL, and the reason. */
struct ucx_worker *ucx_worker_new(struct ucx *ucx, struct worker *owner, struct text *why);
/* After its streams. Harmless on NULL. */
void ucx_worker_free(struct ucx_worker *worker);

/* Takes over a connection whose peer has proved itself, and does the same. One of the two
 * `listens`. The connection carries their offers, and afterwards only tells, by closing, that the
 * peer has gone. The stream's first read reports any failure. The caller sets its `on_news`. */
struct stream *ucx_stream_new(struct ucx_worker *worker, struct stream *connection, bool listens);
/* The same for a peer of protocol 1, which needs no `on_news`. Returns NULL with errno set. */
struct stream *ucx_stream_v1_new(struct ucx *ucx, struct stream *connection);
