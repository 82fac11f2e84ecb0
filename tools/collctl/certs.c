#include <errno.h>
#include <fcntl.h>
#include <getopt.h>
#include <jansson.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <unistd.h>

#include "proto/revocation.h"
#include "proto/support/text.h"
#include "tools/collctl/authority.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/pem_file.h"

#define HOST_DAYS 730
#define AUTHORITY_DAYS 7300
#define FOLDER_MAX 700
#define HOST_MAX 240

static const char usage[] =
    "Usage: collctl certs [--days N | --revoke] FOLDER HOST...\n\n"
    "Writes FOLDER/HOST.pem and FOLDER/HOST.key for each host, signed by the authority in\n"
    "FOLDER/ca.pem and FOLDER/ca.key, which it makes if there is none. Run it again to add a host\n"
    "or to renew one. It never overwrites a key. FOLDER/ca.crl lists what has been revoked.\n\n"
    "  --days N   how long the hosts' certificates last (default 730)\n"
    "  --revoke   adds the hosts' keys to ca.crl, and renames their files to *.revoked";

struct request {
    const char *folder;
    char **hosts;
    int days;
    bool revokes;
};

/* An authority's folder, while the command works on it. */
struct office {
    const char *folder;
    struct identity authority;
    X509_CRL *revoked;
    json_t *files; /* what has been done */
};

static struct text path_of(const struct office *office, const char *name, const char *suffix)
{
    struct text path;
    text_set(&path, "%s/%s.%s", office->folder, name, suffix);
    return path;
}

static bool exists(const char *path)
{
    return lstat(path, &(struct stat){0}) == 0;
}

static void record(struct office *office, const char *path, const char *action)
{
    json_array_append_new(office->files,
                          json_pack("{ssss}", "path", text_cleaned(path).chars, "action", action));
}

static bool open_authority(struct office *office, bool may_found)
{
    struct identity *authority = &office->authority;
    struct text key = path_of(office, "ca", "key");
    struct text certificate = path_of(office, "ca", "pem");
    bool existed = !may_found || exists(key.chars) || exists(certificate.chars);
    if (existed) {
        authority->key = pem_load(key.chars, PEM_KEY);
        authority->certificate = pem_load(certificate.chars, PEM_CERTIFICATE);
        if (!authority->key || !authority->certificate)
            return false;
        if (!X509_check_private_key(authority->certificate, authority->key))
            return complain(false, "%s is not the key of %s", key.chars, certificate.chars);
    } else {
        authority->key = authority_new_key();
        if (!pem_save(key.chars, PEM_KEY, authority->key))
            return false;
        authority->certificate = authority_found(authority->key, AUTHORITY_DAYS);
        if (!pem_save(certificate.chars, PEM_CERTIFICATE, authority->certificate))
            return false;
    }
    record(office, key.chars, existed ? "kept" : "made");
    record(office, certificate.chars, existed ? "kept" : "made");
    return true;
}

/* An empty list is made at once, so that hosts can have tls_crl before it is needed. */
static bool open_list(struct office *office)
{
    struct text path = path_of(office, "ca", "crl");
    if (exists(path.chars)) {
        office->revoked = pem_load(path.chars, PEM_LIST);
        if (office->revoked && X509_CRL_verify(office->revoked, office->authority.key) != 1)
            return complain(false, "%s is another authority's; move it away", path.chars);
        return office->revoked;
    }
    office->revoked = authority_revoke(office->authority, NULL, NULL);
    if (!pem_save(path.chars, PEM_LIST, office->revoked))
        return false;
    record(office, path.chars, "made");
    return true;
}

static bool certify(struct office *office, const char *host, int days)
{
    struct text key_path = path_of(office, host, "key");
    struct text path = path_of(office, host, "pem");
    bool kept = exists(key_path.chars);
    bool renewed = exists(path.chars);
    if (renewed && !kept)
        return complain(false, "%s exists without its key; bring %s back, or remove it", path.chars,
                        key_path.chars);
    EVP_PKEY *key = kept ? pem_load(key_path.chars, PEM_KEY) : authority_new_key();
    X509 *certificate = key ? authority_certify(office->authority, host, key, days) : NULL;
    bool done = kept ? key != NULL : pem_save(key_path.chars, PEM_KEY, key);
    if (certificate && revocation_lists(office->revoked, certificate))
        done = complain(false, "%s has been revoked; remove it and %s to get a new key",
                        key_path.chars, path.chars);
    done = done && pem_save(path.chars, PEM_CERTIFICATE, certificate);
    if (done) {
        record(office, key_path.chars, kept ? "kept" : "made");
        record(office, path.chars, renewed ? "renewed" : "made");
    }
    X509_free(certificate);
    EVP_PKEY_free(key);
    return done;
}

/* So that the host's next certificate gets a new key. */
static bool set_aside(struct office *office, struct text path)
{
    struct text aside = path;
    text_add(&aside, ".revoked");
    if (rename(path.chars, aside.chars) == 0)
        record(office, path.chars, "revoked");
    else if (errno != ENOENT)
        return complain(false, "cannot rename %s: %s", path.chars, strerror(errno));
    return true;
}

static bool revoke_host(struct office *office, const char *host)
{
    struct text path = path_of(office, host, "pem");
    struct text list = path_of(office, "ca", "crl");
    X509 *certificate = pem_load(path.chars, PEM_CERTIFICATE);
    if (!certificate)
        return false;
    X509_CRL *longer = authority_revoke(office->authority, office->revoked, certificate);
    X509_free(certificate);
    X509_CRL_free(office->revoked);
    office->revoked = longer;
    if (!pem_save(list.chars, PEM_LIST, longer))
        return false;
    record(office, list.chars, "updated");
    return set_aside(office, path_of(office, host, "key")) && set_aside(office, path);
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

static void report(const json_t *files, bool json, const char *advice)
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
    if (advice)
        printf("\n%s\n", advice);
}

static bool work(struct office *office, const struct request *request)
{
    bool done = open_authority(office, !request->revokes) && open_list(office);
    for (char **host = request->hosts; done && *host; host++)
        done =
            request->revokes ? revoke_host(office, *host) : certify(office, *host, request->days);
    X509_CRL_free(office->revoked);
    X509_free(office->authority.certificate);
    EVP_PKEY_free(office->authority.key);
    return done;
}

static int carry_out(const struct request *request, bool json)
{
    static const char after_issuing[] =
        "Give each host ca.pem (tls_ca), ca.crl (tls_crl), HOST.pem (tls_cert) and HOST.key "
        "(tls_key).\nNo daemon needs ca.key: whoever has it can add a host to the cluster.";
    static const char after_revoking[] =
        "Give every host the new ca.crl (tls_crl). Until it has that, a host trusts the old keys.";
    const char *folder = request->folder;
    for (char **host = request->hosts; *host; host++)
        if (!is_host(*host))
            return EXIT_USAGE;
    if (strlen(folder) > FOLDER_MAX)
        return complain(EXIT_USAGE, "the folder's path has more than %d bytes", FOLDER_MAX);
    if (!request->revokes && mkdir(folder, 0755) && errno != EEXIST)
        return complain(EXIT_FAILURE, "cannot make %s: %s", folder, strerror(errno));
    /* Of two revocations at once, one would otherwise be lost. */
    int lock = open(folder, O_RDONLY | O_DIRECTORY | O_CLOEXEC);
    if (lock < 0)
        return complain(EXIT_FAILURE, "cannot open %s: %s", folder, strerror(errno));
    flock(lock, LOCK_EX);
    struct office office = {folder, .files = json_array()};
    bool done = work(&office, request);
    close(lock);
    report(office.files, json, !done ? NULL : request->revokes ? after_revoking : after_issuing);
    json_decref(office.files);
    return done ? EXIT_SUCCESS : EXIT_FAILURE;
}

int command_certs(const struct globals *globals, int argc, char **argv)
{
    static const struct option options[] = {{"days", required_argument, NULL, 'd'},
                                            {"revoke", no_argument, NULL, 'r'},
                                            {"help", no_argument, NULL, 'h'},
                                            {0}};
    uint64_t days = HOST_DAYS;
    bool revokes = false;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option == 'h') {
            puts(usage);
            return EXIT_SUCCESS;
        }
        if (option == 'r')
            revokes = true;
        else if (option != 'd' || !option_number("--days", optarg, 1, AUTHORITY_DAYS, &days))
            return EXIT_USAGE;
    }
    if (argc - optind < 2)
        return complain(EXIT_USAGE, "certs takes a folder and hosts; see `collctl certs --help`");
    return carry_out(&(struct request){argv[optind], argv + optind + 1, (int)days, revokes},
                     globals->json);
}
