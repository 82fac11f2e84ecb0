#include "tools/collctl/authority.h"

#include <arpa/inet.h>
#include <openssl/rand.h>
#include <openssl/x509v3.h>
#include <stdbool.h>

#include "proto/revocation.h"
#include "proto/support/text.h"

#define COMMON_NAME_MAX 64
#define SERIAL_BITS 127

EVP_PKEY *authority_new_key(void)
{
    return EVP_PKEY_Q_keygen(NULL, NULL, "EC", "P-256");
}

static bool set_serial(X509 *certificate)
{
    BIGNUM *serial = BN_new();
    bool done = serial && BN_rand(serial, SERIAL_BITS, BN_RAND_TOP_ONE, BN_RAND_BOTTOM_ANY) &&
                BN_to_ASN1_INTEGER(serial, X509_get_serialNumber(certificate));
    BN_free(serial);
    return done;
}

static bool extend(X509 *certificate, X509 *issuer, int kind, const char *value)
{
    X509V3_CTX context = {0};
    X509V3_set_ctx(&context, issuer, certificate, NULL, NULL, 0);
    X509_EXTENSION *extension = X509V3_EXT_conf_nid(NULL, &context, kind, value);
    bool done = extension && X509_add_ext(certificate, extension, -1);
    X509_EXTENSION_free(extension);
    return done;
}

/* It is valid from yesterday, for hosts whose clocks are behind. */
static bool fill(X509 *certificate, X509 *issuer, const char *name, EVP_PKEY *key, int days)
{
    struct text common;
    text_set(&common, "%.*s", COMMON_NAME_MAX, name);
    return X509_set_version(certificate, X509_VERSION_3) && set_serial(certificate) &&
           X509_time_adj_ex(X509_getm_notBefore(certificate), -1, 0, NULL) &&
           X509_time_adj_ex(X509_getm_notAfter(certificate), days, 0, NULL) &&
           X509_set_pubkey(certificate, key) &&
           X509_NAME_add_entry_by_txt(X509_get_subject_name(certificate), "CN", MBSTRING_ASC,
                                      (const unsigned char *)common.chars, -1, -1, 0) &&
           X509_set_issuer_name(certificate, X509_get_subject_name(issuer)) &&
           extend(certificate, issuer, NID_subject_key_identifier, "hash");
}

X509 *authority_found(EVP_PKEY *key, int days)
{
    /* Names that differ let one file hold an old and a new authority. */
    unsigned suffix = 0;
    struct text name;
    RAND_bytes((unsigned char *)&suffix, sizeof(suffix));
    text_set(&name, "colld cluster %08x", suffix);
    X509 *made = X509_new();
    if (made && fill(made, made, name.chars, key, days) &&
        extend(made, made, NID_basic_constraints, "critical,CA:TRUE,pathlen:0") &&
        extend(made, made, NID_key_usage, "critical,keyCertSign,cRLSign") &&
        X509_sign(made, key, EVP_sha256()))
        return made;
    X509_free(made);
    return NULL;
}

X509 *authority_certify(struct identity authority, const char *host, EVP_PKEY *key, int days)
{
    struct in6_addr parsed;
    bool numeric =
        inet_pton(AF_INET, host, &parsed) == 1 || inet_pton(AF_INET6, host, &parsed) == 1;
    struct text alternative;
    text_set(&alternative, "%s:%s", numeric ? "IP" : "DNS", host);
    X509 *issuer = authority.certificate;
    X509 *made = X509_new();
    if (made && fill(made, issuer, host, key, days) &&
        extend(made, issuer, NID_basic_constraints, "critical,CA:FALSE") &&
        extend(made, issuer, NID_key_usage, "critical,digitalSignature") &&
        extend(made, issuer, NID_ext_key_usage, "serverAuth,clientAuth") &&
        extend(made, issuer, NID_authority_key_identifier, "keyid,issuer") &&
        extend(made, issuer, NID_subject_alt_name, alternative.chars) &&
        X509_sign(made, authority.key, EVP_sha256()))
        return made;
    X509_free(made);
    return NULL;
}

static bool add_entry(X509_CRL *list, ASN1_INTEGER *serial, ASN1_TIME *now)
{
    X509_REVOKED *entry = X509_REVOKED_new();
    if (entry && serial && X509_REVOKED_set_serialNumber(entry, serial) &&
        X509_REVOKED_set_revocationDate(entry, now) && X509_CRL_add0_revoked(list, entry))
        return true;
    X509_REVOKED_free(entry);
    return false;
}

static bool set_number(X509_CRL *list)
{
    ASN1_INTEGER *number = X509_CRL_get_ext_d2i(list, NID_crl_number, NULL, NULL);
    long last = number ? ASN1_INTEGER_get(number) : 0;
    number = number ?: ASN1_INTEGER_new();
    bool done = number && ASN1_INTEGER_set(number, last + 1) &&
                X509_CRL_add1_ext_i2d(list, NID_crl_number, number, false, X509V3_ADD_REPLACE) == 1;
    ASN1_INTEGER_free(number);
    return done;
}

/* It lasts as long as the authority, so nobody has to renew it. */
X509_CRL *authority_revoke(struct identity authority, const X509_CRL *old, X509 *revoked)
{
    X509_CRL *list = old ? X509_CRL_dup(old) : X509_CRL_new();
    ASN1_TIME *now = X509_gmtime_adj(NULL, 0);
    ASN1_INTEGER *key = revoked ? revocation_key_serial(revoked) : NULL;
    bool done =
        list && now && X509_CRL_set_version(list, X509_CRL_VERSION_2) &&
        X509_CRL_set_issuer_name(list, X509_get_subject_name(authority.certificate)) &&
        X509_CRL_set1_lastUpdate(list, now) &&
        X509_CRL_set1_nextUpdate(list, X509_get0_notAfter(authority.certificate)) &&
        (!revoked ||
         (add_entry(list, X509_get_serialNumber(revoked), now) && add_entry(list, key, now))) &&
        set_number(list) && X509_CRL_sort(list) && X509_CRL_sign(list, authority.key, EVP_sha256());
    ASN1_INTEGER_free(key);
    ASN1_TIME_free(now);
    if (done)
        return list;
    X509_CRL_free(list);
    return NULL;
}
