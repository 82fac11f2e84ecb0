/* Keys and certificates for a cluster. Each function returns NULL on failure. */
#pragma once

#include <openssl/types.h>

struct identity {
    EVP_PKEY *key;
    X509 *certificate;
};

EVP_PKEY *authority_new_key(void);
/* The self-signed certificate of a new authority. */
X509 *authority_found(EVP_PKEY *key, int days);
/* The authority's revocation list: what `old` has, and `revoked` with its key. Either may be NULL.
 */
X509_CRL *authority_revoke(struct identity authority, const X509_CRL *old, X509 *revoked);
/* A certificate that serves `host` both as a server and as a client. */
X509 *authority_certify(struct identity authority, const char *host, EVP_PKEY *key, int days);
