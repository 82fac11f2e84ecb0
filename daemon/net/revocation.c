#include "daemon/net/revocation.h"

#include <openssl/err.h>
#include <openssl/pem.h>
#include <sys/socket.h>

#include "daemon/base/log.h"
#include "proto/revocation.h"

void revocation_init(struct revocation *revocation)
{
    pthread_mutex_init(&revocation->lock, NULL);
    revocation->lists = NULL;
    list_init(&revocation->peers);
}

void revocation_fini(struct revocation *revocation)
{
    sk_X509_CRL_pop_free(revocation->lists, X509_CRL_free);
    pthread_mutex_destroy(&revocation->lock);
}

static bool push(STACK_OF(X509_CRL) * lists, X509_CRL *list)
{
    if (list && !sk_X509_CRL_push(lists, list))
        log_fatal("out of memory");
    return list;
}

STACK_OF(X509_CRL) * revocation_read(const char *path)
{
    BIO *file = BIO_new_file(path, "re");
    if (!file)
        return NULL;
    STACK_OF(X509_CRL) *lists = sk_X509_CRL_new_null();
    while (push(lists, PEM_read_bio_X509_CRL(file, NULL, NULL, "")))
        continue;
    /* Any other error is a list that is damaged, or still being written. */
    bool whole = ERR_GET_REASON(ERR_peek_last_error()) == PEM_R_NO_START_LINE;
    if (whole && !sk_X509_CRL_num(lists))
        whole = BIO_reset(file) == 0 && push(lists, d2i_X509_CRL_bio(file, NULL));
    BIO_free(file);
    if (!whole) {
        sk_X509_CRL_pop_free(lists, X509_CRL_free);
        return NULL;
    }
    ERR_clear_error();
    return lists;
}

static bool is_revoked(const struct revocation *revocation, STACK_OF(X509) * chain)
{
    for (int i = 0; i < sk_X509_CRL_num(revocation->lists); i++)
        for (int j = 0; j < sk_X509_num(chain); j++)
            if (revocation_lists(sk_X509_CRL_value(revocation->lists, i), sk_X509_value(chain, j)))
                return true;
    return false;
}

size_t revocation_set(struct revocation *revocation, STACK_OF(X509_CRL) * lists)
{
    size_t cut = 0;
    pthread_mutex_lock(&revocation->lock);
    sk_X509_CRL_pop_free(revocation->lists, X509_CRL_free);
    revocation->lists = lists;
    list_each (node, &revocation->peers) {
        struct tls_peer *peer = container_of(node, struct tls_peer, node);
        if (peer->revoked || !is_revoked(revocation, peer->chain))
            continue;
        peer->revoked = true;
        shutdown(peer->fd, SHUT_RDWR);
        cut++;
    }
    pthread_mutex_unlock(&revocation->lock);
    return cut;
}

bool revocation_covers(struct revocation *revocation, STACK_OF(X509) * chain)
{
    pthread_mutex_lock(&revocation->lock);
    bool revoked = is_revoked(revocation, chain);
    pthread_mutex_unlock(&revocation->lock);
    return revoked;
}

bool revocation_admit(struct revocation *revocation, struct tls_peer *peer, STACK_OF(X509) * chain)
{
    revocation_forget(peer);
    pthread_mutex_lock(&revocation->lock);
    peer->chain = is_revoked(revocation, chain) ? NULL : X509_chain_up_ref(chain);
    if (peer->chain) {
        peer->revocation = revocation;
        list_push(&revocation->peers, &peer->node);
    }
    pthread_mutex_unlock(&revocation->lock);
    return peer->chain;
}

void revocation_forget(struct tls_peer *peer)
{
    if (!peer->revocation)
        return;
    pthread_mutex_lock(&peer->revocation->lock);
    list_remove(&peer->node);
    pthread_mutex_unlock(&peer->revocation->lock);
    sk_X509_pop_free(peer->chain, X509_free);
    peer->revocation = NULL;
}
