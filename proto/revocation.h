/* How a certificate revocation list names a key. Renewing a certificate keeps its key and changes
 * its serial number, so a thief may hold certificates that the authority no longer has. Therefore
 * the list gets a second entry, with a serial number made from the key, and that revokes them all.
 */
#pragma once

#include <openssl/x509.h>
#include <stdbool.h>

/* A serial number has up to 20 bytes, and is positive. */
#define KEY_SERIAL_BYTES 19

/* The start of the SHA-256 of the certificate's public key. NULL if memory has run out. */
static inline ASN1_INTEGER *revocation_key_serial(const X509 *certificate)
{
    unsigned char digest[EVP_MAX_MD_SIZE];
    if (!X509_pubkey_digest(certificate, EVP_sha256(), digest, NULL))
        return NULL;
    BIGNUM *number = BN_bin2bn(digest, KEY_SERIAL_BYTES, NULL);
    ASN1_INTEGER *serial = number ? BN_to_ASN1_INTEGER(number, NULL) : NULL;
    BN_free(number);
    return serial;
}

/* Whether the list revokes the certificate or its key. If that cannot be told, it does. */
static inline bool revocation_lists(X509_CRL *list, X509 *certificate)
{
    X509_REVOKED *entry;
    ASN1_INTEGER *key = revocation_key_serial(certificate);
    bool listed = !key || X509_CRL_get0_by_cert(list, &entry, certificate) == 1 ||
                  X509_CRL_get0_by_serial(list, &entry, key) == 1;
    ASN1_INTEGER_free(key);
    return listed;
}
