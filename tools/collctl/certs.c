#include <errno.h>
#include <getopt.h>
#include <jansson.h>
#include <openssl/pem.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/support/text.h"
#include "tools/collctl/authority.h"
#include "tools/collctl/collctl.h"

#define HOST_DAYS 730
#define AUTHORITY_DAYS 7300
#define FOLDER_MAX 700
#define HOST_MAX 240

static const char usage[] =
    "Usage: collctl certs [--days N] FOLDER HOST...\n\n"
    "Writes FOLDER/HOST.pem and FOLDER/HOST.key for each host, signed by the authority in\n"
    "FOLDER/ca.pem and FOLDER/ca.key, which it makes if there is none. Run it again to add a host\n"
    "or to renew one. It never overwrites a key.\n\n"
    "  --days N   how long the hosts' certificates last (default 730)";

static struct text path_of(const char *folder, const char *name, const char *suffix)
{
    struct text path;
    text_set(&path, "%s/%s.%s", folder, name, suffix);
    return path;
}

static bool exists(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

/* Writes the key or the certificate. The file appears whole, and a key never replaces another. */
static bool save(const char *path, EVP_PKEY *key, X509 *certificate)
{
    if (!key && !certificate)
        return complain(false, "OpenSSL cannot make %s", path);
    struct text draft;
    text_set(&draft, "%s.XXXXXX", path);
    int fd = mkstemp(draft.chars);
    if (fd < 0)
        return complain(false, "cannot write %s: %s", path, strerror(errno));
    BIO *out = BIO_new_fd(fd, BIO_NOCLOSE);
    bool saved = out &&
                 (key ? PEM_write_bio_PrivateKey(out, key, NULL, NULL, 0, NULL, NULL)
                      : PEM_write_bio_X509(out, certificate)) &&
                 fchmod(fd, key ? 0600 : 0644) == 0 && fsync(fd) == 0 &&
                 (key ? link(draft.chars, path) : rename(draft.chars, path)) == 0;
    if (!saved)
        complain(false, "cannot write %s: %s", path, strerror(errno));
    BIO_free(out);
    close(fd);
    unlink(draft.chars);
    return saved;
}

static void *load(const char *path, bool is_key)
{
    FILE *file = fopen(path, "re");
    if (!file) {
        complain(0, "cannot read %s: %s", path, strerror(errno));
        return NULL;
    }
    void *loaded = is_key ? (void *)PEM_read_PrivateKey(file, NULL, NULL, NULL)
                          : (void *)PEM_read_X509(file, NULL, NULL, NULL);
    fclose(file);
    if (!loaded)
        complain(0, "%s is not a %s in PEM form", path, is_key ? "key" : "certificate");
    return loaded;
}

static void record(json_t *files, const char *path, const char *action)
{
    struct text clean;
    text_set(&clean, "%s", path);
    text_clean(clean.chars);
    json_array_append_new(files, json_pack("{ssss}", "path", clean.chars, "action", action));
}

static bool open_authority(const char *folder, struct identity *authority, json_t *files)
{
    struct text key = path_of(folder, "ca", "key");
    struct text certificate = path_of(folder, "ca", "pem");
    bool existed = exists(key.chars) || exists(certificate.chars);
    if (existed) {
        authority->key = load(key.chars, true);
        authority->certificate = load(certificate.chars, false);
        if (!authority->key || !authority->certificate)
            return false;
        if (!X509_check_private_key(authority->certificate, authority->key))
            return complain(false, "%s is not the key of %s", key.chars, certificate.chars);
    } else {
        authority->key = authority_new_key();
        if (!save(key.chars, authority->key, NULL))
            return false;
        authority->certificate = authority_found(authority->key, AUTHORITY_DAYS);
        if (!save(certificate.chars, NULL, authority->certificate))
            return false;
    }
    record(files, key.chars, existed ? "kept" : "made");
    record(files, certificate.chars, existed ? "kept" : "made");
    return true;
}

static bool certify(const char *folder, struct identity authority, const char *host, int days,
                    json_t *files)
{
    struct text key_path = path_of(folder, host, "key");
    struct text path = path_of(folder, host, "pem");
    bool kept = exists(key_path.chars);
    bool renewed = exists(path.chars);
    if (renewed && !kept)
        return complain(false, "%s exists without its key; bring %s back, or remove it", path.chars,
                        key_path.chars);
    EVP_PKEY *key = kept ? load(key_path.chars, true) : authority_new_key();
    X509 *certificate = key ? authority_certify(authority, host, key, days) : NULL;
    bool done = (kept ? key != NULL : save(key_path.chars, key, NULL)) &&
                save(path.chars, NULL, certificate);
    if (done) {
        record(files, key_path.chars, kept ? "kept" : "made");
        record(files, path.chars, renewed ? "renewed" : "made");
    }
    X509_free(certificate);
    EVP_PKEY_free(key);
    return done;
}

static bool is_host(const char *name)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:";
    if (strcasecmp(name, "ca") == 0)
        return complain(false, "\"%s\" is the authority's name; call the host something else",
                        name);
    if (!*name || *name == '.' || name[strspn(name, allowed)] || strlen(name) > HOST_MAX)
        return complain(false, "\"%s\" is not a host's name or address", name);
    return true;
}

static void report(const json_t *files, bool json, bool complete)
{
    if (json) {
        json_print(json_pack("{sO}", "files", files), JSON_INDENT(2));
        return;
    }
    for (size_t i = 0; i < json_array_size(files); i++) {
        const json_t *file = json_array_get(files, i);
        printf("%-8s %s\n", json_string_value(json_object_get(file, "action")),
               json_string_value(json_object_get(file, "path")));
    }
    if (complete)
        puts("\nGive each host ca.pem (tls_ca), its HOST.pem (tls_cert) and its HOST.key "
             "(tls_key).\n"
             "No daemon needs ca.key: whoever has it can add a host to the cluster.");
}

static int issue(const char *folder, char **hosts, int days, bool json)
{
    for (char **host = hosts; *host; host++)
        if (!is_host(*host))
            return EXIT_USAGE;
    if (strlen(folder) > FOLDER_MAX)
        return complain(EXIT_USAGE, "the folder's path has more than %d bytes", FOLDER_MAX);
    if (mkdir(folder, 0755) && errno != EEXIST)
        return complain(EXIT_FAILURE, "cannot make %s: %s", folder, strerror(errno));
    struct identity authority = {0};
    json_t *files = json_array();
    bool done = open_authority(folder, &authority, files);
    for (char **host = hosts; done && *host; host++)
        done = certify(folder, authority, *host, days, files);
    report(files, json, done);
    json_decref(files);
    X509_free(authority.certificate);
    EVP_PKEY_free(authority.key);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_certs(const struct globals *globals, int argc, char **argv)
{
    static const struct option options[] = {
        {"days", required_argument, NULL, 'd'}, {"help", no_argument, NULL, 'h'}, {0}};
    uint64_t days = HOST_DAYS;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h') {
            puts(usage);
            return EXIT_SUCCESS;
        }
        if (option != 'd' || !option_number("--days", optarg, 1, AUTHORITY_DAYS, &days))
            return EXIT_USAGE;
    }
    if (argc - optind < 2)
        return complain(EXIT_USAGE, "certs takes a folder and hosts; see `collctl certs --help`");
    return issue(argv[optind], argv + optind + 1, (int)days, globals->json);
}
