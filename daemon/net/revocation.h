/* The revoked certificates, and the open connections that a later list may revoke. Any thread may
 * call these functions.
 *
 * OpenSSL's own check is not used. It refuses every peer whose authority has no list, or one that
 * is past its next update, and a list that somebody forgot to renew should not stop a cluster. */
#pragma once

#include <openssl/x509.h>
#include <pthread.h>
#include <stdbool.h>

#include "daemon/base/list.h"

struct revocation {
    pthread_mutex_t lock;
    STACK_OF(X509_CRL) * lists; /* only the thread that sets them may read them without the lock */
    struct list peers;
};

/* The other end of one connection. Its owner sets `fd` and zeroes the rest. */
struct tls_peer {
    int fd;
    _Atomic bool revoked; /* set before the socket is shut down, which wakes its owner */

    struct revocation *revocation;
    struct list node;
    STACK_OF(X509) * chain;
};

void revocation_init(struct revocation *revocation);
void revocation_fini(struct revocation *revocation);

/* Reads any number of lists in PEM form, or one in DER. NULL leaves the reason in OpenSSL's errors.
 */
STACK_OF(X509_CRL) * revocation_read(const char *path);
/* Takes `lists` over, which may be NULL. Returns how many connections they have cut off. */
size_t revocation_set(struct revocation *revocation, STACK_OF(X509_CRL) * lists);
bool revocation_covers(struct revocation *revocation, STACK_OF(X509) * chain);

/* False if the peer's verified chain is revoked. Otherwise it is watched from this same moment. */
bool revocation_admit(struct revocation *revocation, struct tls_peer *peer, STACK_OF(X509) * chain);
/* Before its socket is closed. Harmless on a peer that was not admitted. */
void revocation_forget(struct tls_peer *peer);
