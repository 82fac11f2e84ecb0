/* A stream under TLS 1.3. OpenSSL would make a system call for each 16 KiB record, so it writes
 * into a buffer here, which leaves in batches. Bytes count as written only once their records are
 * in the socket, so that nothing is left to flush when the caller has nothing left to write. */
#include <errno.h>
#include <openssl/err.h>
#include <openssl/ssl.h>
#include <stdlib.h>
#include <string.h>
#include <uv.h>

#include "daemon/base/buffer.h"
#include "daemon/base/list.h"
#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/net/revocation.h"
#include "daemon/net/tls.h"

#define BATCH_BYTES (128U << 10)
#define READ_AHEAD_BYTES (64U << 10)
/* Far below what one AES-GCM key may protect. OpenSSL 3.0 does not change keys by itself. */
#define BYTES_PER_KEY (UINT64_C(1) << 30)

struct tls_stream {
    struct stream stream;
    SSL *session;
    struct tls_peer peer;
    bool heard;  /* the dialler's first byte has been looked at */
    bool broken; /* the session must not be used again */
    struct buffer records;
    size_t sealed; /* how many of the caller's bytes those hold */
    uint64_t under_key;
};

static struct tls_stream *tls_of(struct stream *stream)
{
    return container_of(stream, struct tls_stream, stream);
}

static int collect(BIO *sink, const char *data, int bytes)
{
    buffer_append(BIO_get_data(sink), data, (size_t)bytes);
    return bytes;
}

static long control_sink(BIO *sink, int command, long number, void *pointer)
{
    (void)sink;
    (void)number;
    (void)pointer;
    return command == BIO_CTRL_FLUSH;
}

static BIO_METHOD *sink_method;

static void make_sink_method(void)
{
    sink_method = BIO_meth_new(BIO_get_new_index() | BIO_TYPE_SOURCE_SINK, "colld records");
    if (!sink_method)
        return;
    BIO_meth_set_write(sink_method, collect);
    BIO_meth_set_ctrl(sink_method, control_sink);
}

/* Returns false with errno set if any are left. */
static bool send_records(struct tls_stream *tls)
{
    while (buffer_size(&tls->records)) {
        ssize_t sent = send(tls->stream.fd, buffer_data(&tls->records), buffer_size(&tls->records),
                            MSG_NOSIGNAL);
        if (sent < 0)
            return false;
        buffer_consume(&tls->records, (size_t)sent);
    }
    return true;
}

static const char plain_peer[] =
    "it does not use TLS on this port, and this daemon does; the tls_ settings and encrypt_data "
    "must agree";

static const char revoked_peer[] = "its certificate has been revoked";

/* Fails the stream if so. What such a peer has sent already is not read. */
static bool is_revoked(struct tls_stream *tls)
{
    if (!tls->peer.revoked)
        return false;
    tls->broken = tls->stream.refused = true;
    stream_fail(&tls->stream, "%s", revoked_peer);
    return true;
}

static void explain_refusal(struct tls_stream *tls, int reason, const char *words)
{
    struct stream *stream = &tls->stream;
    long verdict = SSL_get_verify_result(tls->session);
    stream->refused = true;
    if (verdict == X509_V_ERR_CERT_HAS_EXPIRED || verdict == X509_V_ERR_CERT_NOT_YET_VALID)
        stream_fail(stream, "its %s; renew it, or check the clocks",
                    X509_verify_cert_error_string(verdict));
    else if (verdict == X509_V_ERR_CERT_REVOKED)
        stream_fail(stream, "%s", revoked_peer);
    else if (verdict == X509_V_ERR_INVALID_PURPOSE)
        stream_fail(stream, "its certificate is not for both serverAuth and clientAuth");
    else if (verdict != X509_V_OK)
        stream_fail(stream, "its certificate is not from this daemon's tls_ca (%s)",
                    X509_verify_cert_error_string(verdict));
    else if (reason == SSL_R_WRONG_VERSION_NUMBER)
        stream_fail(stream, "%s", plain_peer);
    else if (reason == SSL_R_PEER_DID_NOT_RETURN_A_CERTIFICATE)
        stream_fail(stream, "it has no certificate");
    else if (reason == SSL_R_SSLV3_ALERT_CERTIFICATE_EXPIRED)
        stream_fail(stream, "it finds this daemon's certificate expired; renew it");
    else if (reason == SSL_R_SSLV3_ALERT_CERTIFICATE_REVOKED)
        stream_fail(stream, "it finds this daemon's certificate revoked");
    else if (reason == SSL_R_SSLV3_ALERT_UNSUPPORTED_CERTIFICATE)
        stream_fail(
            stream,
            "it finds that this daemon's certificate is not for both serverAuth and clientAuth");
    else if (reason >= SSL_AD_REASON_OFFSET)
        stream_fail(stream,
                    "it refused this daemon's certificate, which is probably not from its tls_ca "
                    "(%s)",
                    words);
    else
        stream_fail(stream, "the TLS handshake failed: %s", words);
}

/* After a call to OpenSSL has returned `result`: 0 if it waits for input, or else -1. */
static int interpret(struct tls_stream *tls, int result)
{
    int system_error = errno;
    int kind = SSL_get_error(tls->session, result);
    if (kind == SSL_ERROR_WANT_READ && system_error == ENOTCONN)
        kind = SSL_ERROR_SYSCALL; /* OpenSSL would wait for it to connect, but it has been reset */
    if (kind == SSL_ERROR_WANT_READ)
        return 0;
    unsigned long error = ERR_peek_error();
    int reason = ERR_GET_REASON(error);
    const char *words = ERR_reason_error_string(error) ?: "unknown error";
    ERR_clear_error();
    tls->broken = true;
    send_records(tls); /* the alert that tells the peer why */
    if (is_revoked(tls))
        return -1;
    if (kind == SSL_ERROR_ZERO_RETURN || (kind == SSL_ERROR_SYSCALL && !system_error))
        return stream_end(&tls->stream);
    if (kind == SSL_ERROR_SYSCALL)
        return stream_fail(&tls->stream, "%s", strerror(system_error));
    if (reason == SSL_R_DECRYPTION_FAILED_OR_BAD_RECORD_MAC ||
        reason == SSL_R_SSLV3_ALERT_BAD_RECORD_MAC)
        return stream_fail(&tls->stream, "data was altered on the way (%s)", words);
    explain_refusal(tls, reason, words);
    return -1;
}

/* Answers a peer without TLS with an alert, by which it can tell what is wrong. */
static int turn_plain_peer_away(struct tls_stream *tls)
{
    static const uint8_t alert[] = {SSL3_RT_ALERT,           3, 3, 0, 2, SSL3_AL_FATAL,
                                    TLS1_AD_PROTOCOL_VERSION};
    buffer_append(&tls->records, alert, sizeof(alert));
    send_records(tls);
    tls->broken = tls->stream.refused = true;
    return stream_fail(&tls->stream, "%s", plain_peer);
}

static int tls_handshake(struct stream *stream)
{
    struct tls_stream *tls = tls_of(stream);
    if (!tls->heard && SSL_is_server(tls->session)) {
        uint8_t first;
        ssize_t got = recv(stream->fd, &first, 1, MSG_PEEK);
        if (got < 0 && errno == EAGAIN)
            return UV_READABLE;
        tls->heard = got == 1;
        if (tls->heard && !stream_opens_like_tls(first))
            return turn_plain_peer_away(tls);
    }
    ERR_clear_error();
    errno = 0;
    int result = SSL_do_handshake(tls->session);
    if (result != 1 && interpret(tls, result))
        return -1;
    if (!send_records(tls))
        return stream_fail_on_errno(stream) ? -1 : UV_WRITABLE;
    return result == 1 ? 0 : UV_READABLE;
}

static ssize_t tls_read(struct stream *stream, const struct iovec *parts, int count)
{
    struct tls_stream *tls = tls_of(stream);
    ssize_t total = 0;
    stream->holds_input = false;
    if (is_revoked(tls) || tls->broken)
        return -1;
    ERR_clear_error();
    for (const struct iovec *part = parts; part < parts + count; part++) {
        for (size_t done = 0, got; done < part->iov_len; done += got, total += (ssize_t)got) {
            errno = 0;
            if (SSL_read_ex(tls->session, (char *)part->iov_base + done, part->iov_len - done,
                            &got))
                continue;
            /* What came before a failure still counts; the next call reports it. */
            return interpret(tls, 0) && !total ? -1 : total;
        }
    }
    stream->holds_input = SSL_has_pending(tls->session);
    return total;
}

/* Seals the next batch of what follows the first `skip` bytes. Returns false on failure. */
static bool seal(struct tls_stream *tls, const struct iovec *parts, int count, size_t skip)
{
    if (tls->under_key >= BYTES_PER_KEY &&
        SSL_key_update(tls->session, SSL_KEY_UPDATE_NOT_REQUESTED))
        tls->under_key = 0;
    for (const struct iovec *part = parts; part < parts + count; part++) {
        size_t start = min_u64(skip, part->iov_len);
        size_t bytes = min_u64(part->iov_len - start, BATCH_BYTES - tls->sealed);
        skip -= start;
        if (bytes && !SSL_write_ex(tls->session, (char *)part->iov_base + start, bytes, &bytes))
            return false;
        tls->sealed += bytes;
    }
    tls->under_key += tls->sealed;
    return true;
}

static ssize_t tls_write(struct stream *stream, const struct iovec *parts, int count)
{
    struct tls_stream *tls = tls_of(stream);
    size_t total = 0;
    if (is_revoked(tls) || tls->broken)
        return -1;
    do {
        if (!send_records(tls))
            return stream_fail_on_errno(stream) ? -1 : (ssize_t)total;
        total += tls->sealed;
        tls->sealed = 0;
        if (!seal(tls, parts, count, total)) {
            interpret(tls, 0);
            return -1;
        }
    } while (tls->sealed);
    return (ssize_t)total;
}

static void tls_stream_free(struct stream *stream)
{
    struct tls_stream *tls = tls_of(stream);
    revocation_forget(&tls->peer);
    SSL_free(tls->session);
    buffer_fini(&tls->records);
    free(tls);
}

struct stream *tls_stream_new(struct tls *tls, int fd, bool dialled)
{
    static const struct stream_kind kind = {tls_handshake, tls_read, tls_write, tls_stream_free};
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, make_sink_method);
    struct tls_stream *made = xmalloc(sizeof(*made));
    SSL *session = tls_session_new(tls, &made->peer);
    BIO *source = BIO_new_socket(fd, BIO_NOCLOSE);
    BIO *sink = sink_method ? BIO_new(sink_method) : NULL;
    if (!session || !source || !sink)
        log_fatal("out of memory");
    *made =
        (struct tls_stream){.stream = {.kind = &kind, .fd = fd}, .session = session, .peer.fd = fd};
    BIO_set_data(sink, &made->records);
    BIO_set_init(sink, 1);
    SSL_set_bio(session, source, sink);
    SSL_set_read_ahead(session, 1);
    SSL_set_default_read_buffer_len(session, READ_AHEAD_BYTES);
    if (dialled)
        SSL_set_connect_state(session);
    else
        SSL_set_accept_state(session);
    return &made->stream;
}
