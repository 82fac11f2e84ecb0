#include "daemon/net/tls.h"

#include <openssl/err.h>
#include <openssl/ssl.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"

/* AES-128 first: it is the fastest wherever the processor has AES instructions. */
#define CIPHERS "TLS_AES_128_GCM_SHA256:TLS_AES_256_GCM_SHA384:TLS_CHACHA20_POLY1305_SHA256"
#define EXPIRY_NOTICE_DAYS 30

struct tls {
    pthread_mutex_t lock;
    SSL_CTX *context;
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

static void configure(SSL_CTX *context)
{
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

/* Only warnings, since groups on this host alone work all the same. */
static void warn_if_doubtful(SSL_CTX *context, const char *path)
{
    X509 *own = SSL_CTX_get0_certificate(context);
    STACK_OF(X509) *chain = NULL;
    SSL_CTX_get0_chain_certs(context, &chain);
    X509_STORE_CTX *check = X509_STORE_CTX_new();
    int days;
    int seconds;
    if (check && X509_STORE_CTX_init(check, SSL_CTX_get_cert_store(context), own, chain) &&
        X509_verify_cert(check) != 1)
        log_warning("peers with the same tls_ca will refuse tls_cert %s: %s", path,
                    X509_verify_cert_error_string(X509_STORE_CTX_get_error(check)));
    else if (ASN1_TIME_diff(&days, &seconds, NULL, X509_get0_notAfter(own)) &&
             days < EXPIRY_NOTICE_DAYS)
        log_warning("tls_cert %s expires within %d days", path, days + 1);
    X509_STORE_CTX_free(check);
    ERR_clear_error();
}

bool tls_reload(struct tls *tls, struct tls_files files, struct text *why)
{
    SSL_CTX *fresh = SSL_CTX_new(TLS_method());
    if (!fresh) {
        text_set(why, "cannot set OpenSSL up");
        return false;
    }
    configure(fresh);
    if (!load(fresh, files, why)) {
        SSL_CTX_free(fresh);
        return false;
    }
    warn_if_doubtful(fresh, files.cert);
    pthread_mutex_lock(&tls->lock);
    SSL_CTX_free(tls->context); /* its sessions hold references */
    tls->context = fresh;
    pthread_mutex_unlock(&tls->lock);
    return true;
}

struct tls *tls_new(struct tls_files files, struct text *why)
{
    struct tls *tls = xcalloc(1, sizeof(*tls));
    pthread_mutex_init(&tls->lock, NULL);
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
    pthread_mutex_destroy(&tls->lock);
    free(tls);
}

SSL *tls_session_new(struct tls *tls)
{
    pthread_mutex_lock(&tls->lock);
    SSL *session = SSL_new(tls->context);
    pthread_mutex_unlock(&tls->lock);
    return session;
}
