#include "daemon/net/tls_audit.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <openssl/x509v3.h>
#include <time.h>

#include "daemon/base/log.h"

#define DAY 86400
#define EXPIRY_NOTICE_DAYS 30

/* From the daemon's certificate upwards, as far as it leads. Sets the error of its verification. */
static STACK_OF(X509) * build_chain(SSL_CTX *context, int *error)
{
    STACK_OF(X509) *sent = NULL;
    SSL_CTX_get0_chain_certs(context, &sent);
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    if (!check || !X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(context),
                                       SSL_CTX_get0_certificate(context), sent))
        log_fatal("out of memory");
    X509_verify_cert(check);
    *error = X509_STORE_CTX_get_error(check);
    STACK_OF(X509) *chain = X509_STORE_CTX_get1_chain(check);
    X509_STORE_CTX_free(check);
    return chain;
}

static int64_t earliest_expiry(STACK_OF(X509) * chain)
{
    int64_t earliest = INT64_MAX;
    for (int i = 0; i < sk_X509_num(chain); i++) {
        struct tm end;
        if (ASN1_TIME_to_tm(X509_get0_notAfter(sk_X509_value(chain, i)), &end) &&
            timegm(&end) < earliest)
            earliest = timegm(&end);
    }
    return earliest;
}

static bool is_signed_by_any(X509_CRL *list, STACK_OF(X509) * authorities)
{
    for (int i = 0; i < sk_X509_num(authorities); i++)
        if (X509_CRL_verify(list, X509_get0_pubkey(sk_X509_value(authorities, i))) == 1)
            return true;
    return false;
}

static bool lists_are_ours(SSL_CTX *context, STACK_OF(X509_CRL) * lists, STACK_OF(X509) * chain)
{
    STACK_OF(X509) *trusted = X509_STORE_get1_all_certs(SSL_CTX_get_cert_store(context));
    bool ours = true;
    for (int i = 0; i < sk_X509_CRL_num(lists); i++)
        ours &= is_signed_by_any(sk_X509_CRL_value(lists, i), trusted) ||
                is_signed_by_any(sk_X509_CRL_value(lists, i), chain);
    sk_X509_pop_free(trusted, X509_free);
    return ours;
}

/* Why no peer will take it, whatever authorities that peer trusts; or NULL. */
static const char *find_defect(X509 *own, int64_t expiry)
{
    if (expiry <= time(NULL))
        return X509_cmp_current_time(X509_get0_notAfter(own)) < 0
                   ? "the certificate has expired"
                   : "its authority's certificate has expired";
    if (X509_cmp_current_time(X509_get0_notBefore(own)) > 0)
        return "the certificate is not valid yet; check the clock";
    if (X509_check_purpose(own, X509_PURPOSE_SSL_CLIENT, false) != 1 ||
        X509_check_purpose(own, X509_PURPOSE_SSL_SERVER, false) != 1)
        return "a daemon is both a server and a client, so it needs the extended key usages "
               "serverAuth and clientAuth";
    return NULL;
}

struct tls_audit tls_audit_run(SSL_CTX *context, struct revocation *revocation,
                               struct tls_files files)
{
    int error;
    STACK_OF(X509) *chain = build_chain(context, &error);
    struct tls_audit audit = {.expiry = earliest_expiry(chain), .fails = true};
    const char *defect = revocation_covers(revocation, chain)
                             ? "tls_crl revokes it"
                             : find_defect(SSL_CTX_get0_certificate(context), audit.expiry);
    int64_t days = (audit.expiry - time(NULL)) / DAY;
    if (defect) {
        text_set(&audit.remark, "peers will refuse tls_cert %s: %s", files.cert, defect);
    } else if (!lists_are_ours(context, revocation->lists, chain)) {
        text_set(&audit.remark, "tls_crl %s has a list that no authority in tls_ca has signed",
                 files.crl);
    } else {
        audit.fails = false;
        if (error != X509_V_OK)
            text_set(&audit.remark, "peers with the same tls_ca will refuse tls_cert %s: %s",
                     files.cert, X509_verify_cert_error_string(error));
        else if (days < EXPIRY_NOTICE_DAYS)
            text_set(&audit.remark, "tls_cert %s expires within %d days", files.cert,
                     (int)days + 1);
    }
    sk_X509_pop_free(chain, X509_free);
    ERR_clear_error();
    return audit;
}
