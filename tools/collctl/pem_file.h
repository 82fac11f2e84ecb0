/* The files of `collctl certs`. Each function complains if it fails. */
#pragma once

#include <stdbool.h>

/* For an EVP_PKEY, an X509 and an X509_CRL. */
enum pem_kind { PEM_KEY, PEM_CERTIFICATE, PEM_LIST };

void *pem_load(const char *path, enum pem_kind kind);
/* The file appears whole, and a key never replaces another. `object` is NULL if making it failed.
 */
bool pem_save(const char *path, enum pem_kind kind, const void *object);
