#include "tools/collctl/pem_file.h"

#include <errno.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/support/text.h"
#include "tools/collctl/collctl.h"

void *pem_load(const char *path, enum pem_kind kind)
{
    static const char *const names[] = {"key", "certificate", "revocation list"};
    FILE *file = fopen(path, "re");
    if (!file) {
        complain(0, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    void *loaded = kind == PEM_KEY    ? (void *)PEM_read_PrivateKey(file, NULL, NULL, NULL)
                   : kind == PEM_LIST ? (void *)PEM_read_X509_CRL(file, NULL, NULL, NULL)
                                      : (void *)PEM_read_X509(file, NULL, NULL, NULL);
    fclose(file);
    if (!loaded)
        complain(0, "%s is not a %s in PEM form", path, names[kind]);
    return loaded;
}

static bool write_object(BIO *out, enum pem_kind kind, const void *object)
{
    if (kind == PEM_KEY)
        return PEM_write_bio_PrivateKey(out, object, NULL, NULL, 0, NULL, NULL);
    return kind == PEM_LIST ? PEM_write_bio_X509_CRL(out, object) : PEM_write_bio_X509(out, object);
}

bool pem_save(const char *path, enum pem_kind kind, const void *object)
{
    if (!object)
        return complain(false, "OpenSSL cannot make %s", path);
    struct text draft;
    text_set(&draft, "%s.XXXXXX", path);
    int fd = mkstemp(draft.chars);
    if (fd < 0)
        return complain(false, "cannot write %s: %s", path, strerror(errno));
    bool secret = kind == PEM_KEY;
    BIO *out = BIO_new_fd(fd, BIO_NOCLOSE);
    bool saved = out && write_object(out, kind, object) && fchmod(fd, secret ? 0600 : 0644) == 0 &&
                 fsync(fd) == 0 &&
                 (secret ? link(draft.chars, path) : rename(draft.chars, path)) == 0;
    if (!saved)
        complain(false, "cannot write %s: %s", path, strerror(errno));
    BIO_free(out);
    close(fd);
    unlink(draft.chars);
    return saved;
}
