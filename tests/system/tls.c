/* Trust between daemons. */
#include <openssl/pem.h>
#include <openssl/ssl.h>
#include <poll.h>
#include <signal.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/net/listener.h"
#include "proto/frame.h"
#include "tests/support/hosts.h"
#include "tests/support/suite.h"

#define CONTROL_PORT 17470

static void run(struct cluster *cluster, const char *layout)
{
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = layout, .run = hosts_all_reduce});
    job_wait(&job);
}

static void expect_failure(struct cluster *cluster, const char *layout, struct failure failure)
{
    struct test_job job = job_start(
        cluster, (struct job_spec){
                     .layout = layout, .unjoined = true, .run = hosts_fail, .argument = &failure});
    job_wait(&job);
}

/* A loopback address that no other test uses, so that both ports are known. */
static struct text own_address(void)
{
    struct text host;
    text_set(&host, "127.%d.%d.%d", 64 + (getpid() >> 16), getpid() >> 8 & 255, getpid() & 255);
    return host;
}

static int add_known(struct cluster *cluster, const char *flags)
{
    return hosts_add(cluster, "%s --listen %s:%d", flags, own_address().chars, CONTROL_PORT);
}

static int connect_to(int port)
{
    struct address address;
    ck_assert(address_parse(&address, own_address().chars));
    address_set_port(&address, (uint16_t)port);
    int fd = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    ck_assert_int_eq(connect(fd, &address.any, address.length), 0);
    return fd;
}

/* Whether a TLS client gets a word out of the port. `authority` is NULL for no certificate. */
static bool is_let_in(const struct cluster *cluster, int port, const char *authority, int version)
{
    static const char preface[] = "PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
    SSL_CTX *context = SSL_CTX_new(TLS_client_method());
    SSL_CTX_set_max_proto_version(context, version);
    if (authority) {
        struct text path;
        text_set(&path, "%s/%s/host.pem", cluster->folder, authority);
        ck_assert(SSL_CTX_use_certificate_chain_file(context, path.chars));
        text_set(&path, "%s/%s/host.key", cluster->folder, authority);
        ck_assert(SSL_CTX_use_PrivateKey_file(context, path.chars, SSL_FILETYPE_PEM));
    }
    signal(SIGPIPE, SIG_IGN);
    int fd = connect_to(port);
    SSL *session = SSL_new(context);
    SSL_set_fd(session, fd);
    char byte;
    bool answered = SSL_connect(session) == 1 &&
                    SSL_write(session, preface, sizeof(preface) - 1) > 0 &&
                    SSL_read(session, &byte, 1) == 1;
    SSL_free(session);
    SSL_CTX_free(context);
    close(fd);
    return answered;
}

START_TEST(a_group_runs_over_tls)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text flags = hosts_tls_flags(cluster, "ours");
    for (int i = 0; i < 3; i++)
        hosts_add(cluster, "%s --encrypt-data %s", flags.chars, _i ? "no" : "yes");
    run(cluster, "0121");
    ck_assert(!hosts_log_has(cluster, 0, "dropped"));
    cluster_free(cluster);
}
END_TEST

START_TEST(each_port_lets_in_only_the_clusters_certificates)
{
    int port = CONTROL_PORT + _i;
    struct cluster *cluster = cluster_new(0, "");
    hosts_tls_flags(cluster, "theirs");
    add_known(cluster, hosts_tls_flags(cluster, "ours").chars);
    ck_assert(is_let_in(cluster, port, "ours", TLS1_3_VERSION));
    ck_assert(!is_let_in(cluster, port, "ours", TLS1_2_VERSION));
    ck_assert(!is_let_in(cluster, port, NULL, TLS1_3_VERSION));
    AWAIT(hosts_log_has(cluster, 0, "it has no certificate"));
    ck_assert(!is_let_in(cluster, port, "theirs", TLS1_3_VERSION));
    AWAIT(hosts_log_has(cluster, 0, "its certificate is not from this daemon's tls_ca"));
    cluster_free(cluster);
}
END_TEST

START_TEST(without_encrypt_data_the_data_port_is_plain)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text flags = hosts_tls_flags(cluster, "ours");
    text_add(&flags, " --encrypt-data no");
    add_known(cluster, flags.chars);
    int fd = connect_to(CONTROL_PORT + 1);
    struct link_challenge challenge;
    struct link_hello hello = {.magic = LINK_MAGIC};
    ck_assert_int_eq(recv(fd, &challenge, sizeof(challenge), MSG_WAITALL), sizeof(challenge));
    ck_assert(challenge.magic == LINK_MAGIC);
    ck_assert_int_eq(send(fd, &hello, sizeof(hello), 0), sizeof(hello));
    ck_assert_int_eq(recv(fd, &challenge, 1, 0), 0);
    ck_assert(hosts_log_has(cluster, 0, "it does not have this daemon's link key"));
    close(fd);
    cluster_free(cluster);
}
END_TEST

/* Rank 0 alone would wait for a minute, so these all fail at once. */
START_TEST(a_join_through_a_daemon_that_does_not_trust_it_says_why)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text ours = hosts_tls_flags(cluster, "ours");
    struct text theirs = hosts_tls_flags(cluster, "theirs");
    hosts_add(cluster, "%s", ours.chars);
    hosts_add(cluster, "%s", theirs.chars);
    hosts_add(cluster, "%s --tls-ca %s/ours/ca.pem", theirs.chars, cluster->folder);
    hosts_add(cluster, " ");
    const char *address = cluster->daemons[0].address;
    expect_failure(cluster, "1",
                   (struct failure){COLLD_ERR_DENIED, {address, "not from this daemon's tls_ca"}});
    expect_failure(
        cluster, "2",
        (struct failure){COLLD_ERR_DENIED, {address, "it refused this daemon's certificate"}});
    ck_assert(hosts_log_has(cluster, 2, "will refuse tls_cert"));
    expect_failure(cluster, "3", (struct failure){COLLD_ERR_DENIED, {address, "it requires TLS"}});
    cluster_free(cluster);
}
END_TEST

static FILE *open_in(const struct cluster *cluster, const char *name, const char *mode)
{
    struct text path;
    text_set(&path, "%s/%s", cluster->folder, name);
    FILE *file = fopen(path.chars, mode);
    ck_assert(file);
    return file;
}

static void write_expired(const struct cluster *cluster)
{
    FILE *files[] = {open_in(cluster, "ours/ca.key", "re"), open_in(cluster, "ours/host.pem", "re"),
                     open_in(cluster, "expired.pem", "we")};
    EVP_PKEY *key = PEM_read_PrivateKey(files[0], NULL, NULL, NULL);
    X509 *certificate = PEM_read_X509(files[1], NULL, NULL, NULL);
    ck_assert(X509_gmtime_adj(X509_getm_notAfter(certificate), -60) &&
              X509_sign(certificate, key, EVP_sha256()) && PEM_write_X509(files[2], certificate));
    X509_free(certificate);
    EVP_PKEY_free(key);
    for (size_t i = 0; i < 3; i++)
        fclose(files[i]);
}

START_TEST(an_expired_certificate_is_refused_by_name)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text flags = hosts_tls_flags(cluster, "ours");
    write_expired(cluster);
    for (int i = 0; i < 2; i++)
        hosts_add(cluster, "%s --tls-cert %s/%s.pem", flags.chars, cluster->folder,
                  i == _i ? "expired" : "ours/host");
    const char *words = _i ? "this daemon's certificate expired" : "its certificate has expired";
    expect_failure(cluster, "1", (struct failure){COLLD_ERR_DENIED, {words}});
    ck_assert(hosts_log_has(cluster, _i, "certificate has expired"));
    cluster_free(cluster);
}
END_TEST

START_TEST(a_daemon_with_tls_never_falls_back)
{
    struct cluster *cluster = cluster_new(1, "");
    hosts_add(cluster, "%s", hosts_tls_flags(cluster, "ours").chars);
    expect_failure(cluster, "1", (struct failure){COLLD_ERR_DENIED, {"it does not use TLS"}});
    AWAIT(hosts_log_has(cluster, 0, "it uses TLS"));
    cluster_free(cluster);
}
END_TEST

START_TEST(daemons_that_disagree_on_encrypt_data_say_so)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text flags = hosts_tls_flags(cluster, "ours");
    hosts_add(cluster, "%s", flags.chars);
    hosts_add(cluster, "%s --encrypt-data no", flags.chars);
    expect_failure(cluster, "01", (struct failure){COLLD_ERR_LOST, {"encrypt_data must agree"}});
    cluster_free(cluster);
}
END_TEST

static void reload(const struct cluster *cluster, int daemon)
{
    hosts_expect_command(0, "", ": >%s", cluster->daemons[daemon].log);
    kill(cluster->daemons[daemon].pid, SIGHUP);
    AWAIT(hosts_log_has(cluster, daemon, "reloaded"));
}

START_TEST(a_reload_takes_new_certificates_and_keeps_the_old_over_broken_ones)
{
    struct cluster *cluster = cluster_new(0, "");
    const char *folder = cluster->folder;
    struct text flags = hosts_tls_flags(cluster, "live");
    hosts_tls_flags(cluster, "new");
    hosts_expect_command(0, "", "cp -r %s/live %s/old", folder, folder);
    add_known(cluster, flags.chars);
    hosts_add(cluster, "%s", flags.chars);
    run(cluster, "01");

    hosts_expect_command(0, "", "cp %s/new/host.pem %s/live", folder, folder);
    reload(cluster, 0);
    ck_assert(hosts_log_has(cluster, 0, "stay as they were: cannot use tls_key"));
    ck_assert(is_let_in(cluster, CONTROL_PORT, "old", TLS1_3_VERSION));

    hosts_expect_command(0, "", "cp %s/new/* %s/live", folder, folder);
    reload(cluster, 0);
    reload(cluster, 1);
    for (int port = CONTROL_PORT; port <= CONTROL_PORT + 1; port++) {
        ck_assert(!is_let_in(cluster, port, "old", TLS1_3_VERSION));
        ck_assert(is_let_in(cluster, port, "new", TLS1_3_VERSION));
    }
    run(cluster, "10");
    cluster_free(cluster);
}
END_TEST

static bool is_closed(int fd)
{
    return poll(&(struct pollfd){fd, POLLRDHUP}, 1, 0) == 1;
}

START_TEST(silent_connections_are_bounded_and_keep_nobody_out)
{
    enum { EXTRA = 20 };
    int fds[LISTENER_HANDSHAKES_MAX + EXTRA];
    struct cluster *cluster = cluster_new(0, "");
    struct text flags = hosts_tls_flags(cluster, "ours");
    text_add(&flags, " --peer-timeout 100s");
    add_known(cluster, flags.chars);
    hosts_add(cluster, "%s", flags.chars);
    for (int i = 0; i < LISTENER_HANDSHAKES_MAX + EXTRA; i++)
        fds[i] = connect_to(CONTROL_PORT + _i);
    for (int i = 0; i < EXTRA; i++)
        AWAIT(is_closed(fds[i]));
    ck_assert(!is_closed(fds[EXTRA]));
    run(cluster, "01");
    cluster_free(cluster);
}
END_TEST

START_TEST(a_silent_connection_is_dropped_after_peer_timeout)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text flags = hosts_tls_flags(cluster, "ours");
    text_add(&flags, " --peer-timeout 500ms");
    add_known(cluster, flags.chars);
    int control = connect_to(CONTROL_PORT);
    int data = connect_to(CONTROL_PORT + 1);
    AWAIT(is_closed(control) && is_closed(data));
    ck_assert(hosts_log_has(cluster, 0, "did not finish the handshake"));
    cluster_free(cluster);
}
END_TEST

START_TEST(settings_that_cannot_work_are_refused)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text flags = hosts_tls_flags(cluster, "ours");
    struct text colld;
    const int status = 2;
    text_set(&colld, "cd %s && colld %s --socket s --listen 127.0.0.1:0", cluster->folder,
             _i ? "--check" : "");
    hosts_expect_command(status, "would trust anyone", "%s --listen 0.0.0.0:0", colld.chars);
    hosts_expect_command(status, "needs all of", "%s --tls-cert ours/host.pem", colld.chars);
    hosts_expect_command(status, "tls_ca gone: No such file", "%s %s --tls-ca gone", colld.chars,
                         flags.chars);
    hosts_expect_command(status, "a certificate in PEM form", "%s %s --tls-cert ours/host.key",
                         colld.chars, flags.chars);
    hosts_expect_command(status, "the key of tls_cert", "%s %s --tls-key ours/ca.key", colld.chars,
                         flags.chars);
    cluster_free(cluster);
}
END_TEST

START_TEST(certs_adds_and_renews_and_never_overwrites_a_key)
{
    struct cluster *cluster = cluster_new(0, "");
    const char *in = cluster->folder;
    hosts_expect_command(0, "made     c/::1.pem", "cd %s && collctl certs c a ::1 && cp -r c was",
                         in);
    hosts_expect_command(0, "600\n600\n644", "cd %s/c && stat -c %%a ca.key a.key a.pem", in);
    hosts_expect_command(0, "renewed  c/a.pem", "cd %s && collctl certs c a b", in);
    hosts_expect_command(0, "",
                         "cd %s && for f in ca.key ca.pem a.key; do cmp c/$f was/$f || exit;"
                         " done && ! cmp c/a.pem was/a.pem",
                         in);
    hosts_expect_command(0, "\"action\": \"kept\"", "cd %s && collctl certs --json c a", in);
    hosts_expect_command(2, "authority's name", "cd %s && collctl certs c ca", in);
    hosts_expect_command(2, "not a host's name", "cd %s && collctl certs c ../a", in);
    hosts_expect_command(1, "without its key", "cd %s && rm c/b.key && collctl certs c b", in);
    hosts_expect_command(1, "cannot read c/ca.key", "cd %s && rm c/ca.key && collctl certs c a",
                         in);
    hosts_expect_command(0, "", "cd %s && cmp c/ca.pem was/ca.pem", in);
    cluster_free(cluster);
}
END_TEST

SUITE(tls)
{
    tcase_add_loop_test(tests, a_group_runs_over_tls, 0, 2);
    tcase_add_loop_test(tests, each_port_lets_in_only_the_clusters_certificates, 0, 2);
    tcase_add_test(tests, without_encrypt_data_the_data_port_is_plain);
    tcase_add_test(tests, a_join_through_a_daemon_that_does_not_trust_it_says_why);
    tcase_add_loop_test(tests, an_expired_certificate_is_refused_by_name, 0, 2);
    tcase_add_test(tests, a_daemon_with_tls_never_falls_back);
    tcase_add_test(tests, daemons_that_disagree_on_encrypt_data_say_so);
    tcase_add_test(tests, a_reload_takes_new_certificates_and_keeps_the_old_over_broken_ones);
    tcase_add_loop_test(tests, silent_connections_are_bounded_and_keep_nobody_out, 0, 2);
    tcase_add_test(tests, a_silent_connection_is_dropped_after_peer_timeout);
    tcase_add_loop_test(tests, settings_that_cannot_work_are_refused, 0, 2);
    tcase_add_test(tests, certs_adds_and_renews_and_never_overwrites_a_key);
}
