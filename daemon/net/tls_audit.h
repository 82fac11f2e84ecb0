/* What peers will make of the daemon's own certificate. */
#pragma once

#include <openssl/types.h>

#include "daemon/net/revocation.h"
#include "daemon/net/tls.h"

struct tls_audit tls_audit_run(SSL_CTX *context, struct revocation *revocation,
                               struct tls_files files);
