#include "daemon/net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/net/tls_audit.h"

/* AES-128 first: it is the fastest wherever the processor has AES instructions. */
#define CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"

struct tls {
    pthread_mutex_t lock;
    SSL_CTX *context;
    struct revocation revocation;
};

/* Stock gRPC clients insist on being told that the port speaks HTTP/2. */
static int choose_protocol(SSL *session, const unsigned char **chosen, unsigned char *length,
                           const unsigned char *offered, unsigned offered_bytes, void *user)
{
    (void)session;
    (void)user;
    static const unsigned char ours[] = {2, 'h', '2'};
    int result = SSL_select_next_proto((unsigned char **)chosen, length, ours, sizeof(ours),
                                       offered, offered_bytes);
    return result == OPENSSL_NPN_NEGOTIATED ? SSL_TLSEXT_ERR_OK : SSL_TLSEXT_ERR_NOACK;
}

static int verify(X509_STORE_CTX *check, void *revocation)
{
    SSL *session = X509_STORE_CTX_get_ex_data(check, SSL_get_ex_data_X509_STORE_CTX_idx());
    if (X509_verify_cert(check) != 1)
        return false;
    if (revocation_admit(revocation, SSL_get_app_data(session), X509_STORE_CTX_get0_chain(check)))
        return true;
    X509_STORE_CTX_set_error(check, X509_V_ERR_CERT_REVOKED);
    return false;
}

static void configure(SSL_CTX *context, struct revocation *revocation)
{
    /* Trust may end at an intermediate authority, so that its root's other children stay out. */
    X509_STORE_set_flags(SSL_CTX_get_cert_store(context), X509_V_FLAG_PARTIAL_CHAIN);
    SSL_CTX_set_cert_verify_callback(context, verify, revocation);
    SSL_CTX_set_min_proto_version(context, TLS1_3_VERSION);
    SSL_CTX_set_ciphersuites(context, CIPHERS);
    SSL_CTX_set_verify(context, SSL_VERIFY_PEER | SSL_VERIFY_FAIL_IF_NO_PEER_CERT, NULL);
    /* A resumed session would outlive a reload of the authorities. */
    SSL_CTX_set_num_tickets(context, 0);
    SSL_CTX_set_session_cache_mode(context, SSL_SESS_CACHE_OFF);
    /* Both protocols are framed, so they notice a cut themselves. */
    SSL_CTX_set_options(context, SSL_OP_IGNORE_UNEXPECTED_EOF);
    SSL_CTX_set_alpn_select_cb(context, choose_protocol, NULL);
    SSL_CTX_set_default_passwd_cb_userdata(context, ""); /* never prompt */
}

static bool unusable(struct text *why, const char *setting, const char *path, const char *wanted)
{
    unsigned long error = ERR_peek_error();
    text_set(why, "cannot use %s %s: ", setting, path);
    if (ERR_SYSTEM_ERROR(error))
        text_add(why, "%s", strerror(ERR_GET_REASON(error)));
    else
        text_add(why, "it must be %s (%s)", wanted, ERR_reason_error_string(error) ?: "not valid");
    ERR_clear_error();
    return false;
}

static bool load(SSL_CTX *context, struct tls_files files, struct text *why)
{
    ERR_clear_error();
    if (!SSL_CTX_load_verify_file(context, files.ca))
        return unusable(why, "tls_ca", files.ca, "certificates in PEM form");
    if (!SSL_CTX_use_certificate_chain_file(context, files.cert))
        return unusable(why, "tls_cert", files.cert, "a certificate in PEM form");
    if (!SSL_CTX_use_PrivateKey_file(context, files.key, SSL_FILETYPE_PEM) ||
        !SSL_CTX_check_private_key(context))
        return unusable(why, "tls_key", files.key,
                        "the key of tls_cert, in PEM form and with no passphrase");
    return true;
}

static bool reload_revoked(struct tls *tls, const char *path, struct text *why)
{
    ERR_clear_error();
    STACK_OF(X509_CRL) *lists = *path ? revocation_read(path) : NULL;
    if (*path && !lists)
        return unusable(why, "tls_crl", path, "revocation lists in PEM form, or one in DER");
    size_t cut = revocation_set(&tls->revocation, lists);
    if (cut)
        log_warning("closed %zu %s with revoked certificates", cut,
                    cut == 1 ? "connection" : "connections");
    return true;
}

static bool reload_context(struct tls *tls, struct tls_files files, struct text *why)
{
    SSL_CTX *fresh = SSL_CTX_new(TLS_method());
    if (!fresh) {
        text_set(why, "cannot set OpenSSL up");
        return false;
    }
    configure(fresh, &tls->revocation);
    if (!load(fresh, files, why)) {
        SSL_CTX_free(fresh);
        return false;
    }
    pthread_mutex_lock(&tls->lock);
    SSL_CTX_free(tls->context); /* its sessions hold references */
    tls->context = fresh;
    pthread_mutex_unlock(&tls->lock);
    return true;
}

bool tls_reload(struct tls *tls, struct tls_files files, struct text *why)
{
    bool revoked = reload_revoked(tls, files.crl, why);
    return reload_context(tls, files, why) && revoked;
}

struct tls_audit tls_audit(struct tls *tls, struct tls_files files)
{
    return tls_audit_run(tls->context, &tls->revocation, files);
}

struct tls *tls_new(struct tls_files files, struct text *why)
{
    struct tls *tls = xcalloc(1, sizeof(*tls));
    pthread_mutex_init(&tls->lock, NULL);
    revocation_init(&tls->revocation);
    if (tls_reload(tls, files, why))
        return tls;
    tls_free(tls);
    return NULL;
}

void tls_free(struct tls *tls)
{
    if (!tls)
        return;
    SSL_CTX_free(tls->context);
    revocation_fini(&tls->revocation);
    pthread_mutex_destroy(&tls->lock);
    free(tls);
}

SSL *tls_session_new(struct tls *tls, struct tls_peer *peer)
{
    pthread_mutex_lock(&tls->lock);
    SSL *session = SSL_new(tls->context);
    pthread_mutex_unlock(&tls->lock);
    if (session)
        SSL_set_app_data(session, peer);
    return session;
}
