/* The daemon's certificate, and the authorities that it trusts. A certificate from one of those is
 * what makes a peer a member of the cluster. The names in it are not compared with anything: ranks
 * may call a host what they like, and daemons tell each other apart by id. */
#pragma once

#include <openssl/types.h>

#include "daemon/net/stream.h"

struct tls_peer;

/* Paths of PEM files. */
struct tls_files {
    const char *ca, *cert, *key;
    const char *crl; /* empty: none */
};

struct tls_audit {
    int64_t expiry;     /* of the daemon's certificate or one above it, in seconds since 1970 */
    struct text remark; /* empty if all is well */
    bool fails;         /* the remark is of something that cannot be meant */
};

/* Returns NULL, and the reason. */
struct tls *tls_new(struct tls_files files, struct text *why);
/* For connections made from now on, except that those of revoked peers are cut off. If the list of
 * those does not load, the old one stays, and likewise the other three files together. */
bool tls_reload(struct tls *tls, struct tls_files files, struct text *why);
/* On the thread that reloads. `files` are for the remark. */
struct tls_audit tls_audit(struct tls *tls, struct tls_files files);
/* After its streams. */
void tls_free(struct tls *tls);

/* Any thread may call these. NULL if memory has run out. */
SSL *tls_session_new(struct tls *tls, struct tls_peer *peer);
struct stream *tls_stream_new(struct tls *tls, int fd, bool dialled);
