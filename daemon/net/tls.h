/* The daemon's certificate, and the authorities that it trusts. A certificate from one of those is
 * what makes a peer a member of the cluster. The names in it are not compared with anything: ranks
 * may call a host what they like, and daemons tell each other apart by id. */
#pragma once

#include <openssl/types.h>

#include "daemon/net/stream.h"

/* Paths of PEM files. */
struct tls_files {
    const char *ca, *cert, *key;
};

/* Returns NULL, and the reason. */
struct tls *tls_new(struct tls_files files, struct text *why);
/* For connections made from now on. On failure nothing changes. */
bool tls_reload(struct tls *tls, struct tls_files files, struct text *why);
void tls_free(struct tls *tls);

/* Any thread may call these. NULL if memory has run out. */
SSL *tls_session_new(struct tls *tls);
struct stream *tls_stream_new(struct tls *tls, int fd, bool dialled);
