/* Certificates over a cluster's life: from other tools, rotated, expired and revoked. */
#include <signal.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <time.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/hosts.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"
#include "tests/system/operator.h"

#define DAY 86400
#define AUTHORITY "-addext basicConstraints=critical,CA:TRUE"
#define HOST "-addext basicConstraints=CA:FALSE"

static void in_folder(const struct cluster *cluster, const char *command)
{
    hosts_expect_command(0, "", "cd %s && %s", cluster->folder, command);
}

/* Makes NAME.pem and NAME.key with OpenSSL's own tool. An empty `issuer` signs it by itself. */
static void issue(const struct cluster *cluster, const char *name, const char *issuer,
                  const char *options)
{
    struct text command;
    text_set(&command,
             "openssl req -config /dev/null -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 "
             "-noenc -days 90 -subj /CN=%s -keyout %s.key -out %s.pem %s",
             name, name, name, options);
    if (*issuer)
        text_add(&command, " -CA %s.pem -CAkey %s.key", issuer, issuer);
    in_folder(cluster, command.chars);
}

static struct text flags_for(const struct cluster *cluster, const char *host, bool with_list)
{
    const char *in = cluster->folder;
    struct text flags;
    text_set(&flags, "--tls-ca %s/ca.pem --tls-cert %s/%s.pem --tls-key %s/%s.key", in, in, host,
             in, host);
    if (with_list)
        text_add(&flags, " --tls-crl %s/ca.crl", in);
    return flags;
}

static void run(struct cluster *cluster, const char *layout)
{
    struct test_job job =
        job_start(cluster, (struct job_spec){.layout = layout, .run = hosts_all_reduce});
    job_wait(&job);
}

static void expect_denied(struct cluster *cluster, const char *layout, int coordinator,
                          const char *words)
{
    struct failure failure = {COLLD_ERR_DENIED, {words}};
    struct test_job job = job_start(
        cluster, (struct job_spec){.layout = layout,
                                   .options.coordinator = cluster->daemons[coordinator].address,
                                   .unjoined = true,
                                   .run = hosts_fail,
                                   .argument = &failure});
    job_wait(&job);
}

START_TEST(an_intermediate_authority_admits_its_own_hosts_and_not_its_siblings)
{
    struct cluster *cluster = cluster_new(0, "");
    issue(cluster, "root", "", AUTHORITY);
    issue(cluster, "ca", "root", AUTHORITY " -days 60");
    issue(cluster, "sibling", "root", AUTHORITY);
    issue(cluster, "stranger", "sibling", HOST);
    issue(cluster, "chained", "ca", HOST);
    in_folder(cluster, "collctl certs . own && cat ca.pem root.pem >>chained.pem && "
                       "cat sibling.pem root.pem >>stranger.pem");
    hosts_add(cluster, "%s", flags_for(cluster, "own", true).chars);
    hosts_add(cluster, "%s", flags_for(cluster, "chained", true).chars);
    hosts_add(cluster, "%s", flags_for(cluster, "stranger", false).chars);
    run(cluster, "01");
    ck_assert(!hosts_log_has(cluster, 0, "warning"));
    expect_denied(cluster, "2", 0, "it refused this daemon's certificate");
    expect_denied(cluster, "0", 2, "not from this daemon's tls_ca");
    /* The authority ends first. */
    ck_assert_int_eq(
        (cluster_status(cluster, 0, "certificate_expiry") - time(NULL) + DAY / 2) / DAY, 60);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_check_fails_on_what_a_start_only_warns_of)
{
    static const struct {
        const char *host, *words;
    } cases[] = {
        {"server", "serverAuth and clientAuth"},
        {"client", "serverAuth and clientAuth"},
        {"expired", "the certificate has expired"},
        {"revoked", "tls_crl revokes it"},
    };
    struct cluster *cluster = cluster_new(0, "");
    in_folder(cluster,
              "collctl certs . good expired revoked && collctl certs --revoke . revoked && "
              "mv revoked.pem.revoked revoked.pem && mv revoked.key.revoked revoked.key && "
              "openssl req -config /dev/null -new -key expired.key -subj /CN=expired | "
              "openssl x509 -req -CA ca.pem -CAkey ca.key -days -1 -out expired.pem");
    issue(cluster, "server", "ca", HOST " -addext extendedKeyUsage=serverAuth");
    issue(cluster, "client", "ca", HOST " -addext extendedKeyUsage=clientAuth");
    for (int i = 0; i < (int)COUNT_OF(cases); i++) {
        struct text flags = flags_for(cluster, cases[i].host, true);
        hosts_expect_command(2, cases[i].words, "colld --check %s", flags.chars);
        hosts_add(cluster, "%s", flags.chars);
        AWAIT(hosts_log_has(cluster, i, cases[i].words));
    }
    EXPECT_OUTPUT(shell("collctl --socket %s", cluster->daemons[2].socket), 0, "EXPIRED at");
    int good = hosts_add(cluster, "%s", flags_for(cluster, "good", true).chars);
    expect_denied(cluster, "0", good, "not for both serverAuth and clientAuth");
    cluster_free(cluster);
}
END_TEST

START_TEST(a_list_is_read_in_either_form_and_a_wrong_one_is_named)
{
    struct cluster *cluster = cluster_new(0, "");
    struct text check;
    text_set(&check, "cd %s && colld --check %s --tls-crl", cluster->folder,
             flags_for(cluster, "host", false).chars);
    in_folder(cluster, "collctl certs . host a b && collctl certs other host && "
                       "collctl certs --revoke . a b && "
                       "openssl crl -in ca.crl -outform DER -out der && : >empty && "
                       "{ cat ca.crl; head -n 3 ca.crl; } >cut");
    hosts_expect_command(0, "tls_crl = der", "%s der", check.chars);
    hosts_expect_command(2, "it must be revocation lists", "%s empty", check.chars);
    hosts_expect_command(2, "it must be revocation lists", "%s cut", check.chars);
    hosts_expect_command(2, "it must be revocation lists", "%s ca.pem", check.chars);
    hosts_expect_command(2, "No such file", "%s gone", check.chars);
    hosts_expect_command(2, "no authority in tls_ca has signed", "%s other/ca.crl", check.chars);

    const char *verify = "openssl verify -crl_check -CAfile ca.pem -CRLfile ca.crl";
    hosts_expect_command(0, "OK", "cd %s && %s host.pem", cluster->folder, verify);
    hosts_expect_command(2, "revoked", "cd %s && %s a.pem.revoked", cluster->folder, verify);
    hosts_expect_command(1, "cannot read ./a.pem", "cd %s && collctl certs --revoke . a",
                         cluster->folder);
    hosts_expect_command(1, "cannot open typo", "cd %s && collctl certs --revoke typo a",
                         cluster->folder);
    hosts_expect_command(1, "has been revoked",
                         "cd %s && cp b.key.revoked b.key && collctl certs . b", cluster->folder);
    cluster_free(cluster);
}
END_TEST

START_TEST(files_that_are_replaced_are_picked_up_without_a_signal)
{
    struct cluster *cluster = cluster_new(0, "");
    const char *in = cluster->folder;
    in_folder(cluster,
              "collctl certs --days 100 one host && collctl certs --days 200 two host && "
              "ln -s one live && for f in ca.pem host.pem host.key; do ln -s live/$f; done");
    for (int i = 0; i < 2; i++)
        hosts_add(cluster, "%s", flags_for(cluster, "host", false).chars);
    run(cluster, "01");
    const char *socket = cluster->daemons[0].socket;
    EXPECT_OUTPUT(shell("collctl --socket %s", socket), 0, "in 100 days");
    in_folder(cluster, _i ? "ln -sfn two live" : "cp two/* one");
    for (int i = 0; i < 2; i++)
        AWAIT(cluster_status(cluster, i, "certificate_expiry") > time(NULL) + 150L * DAY);
    struct text metric;
    text_set(&metric, "\ncolld_certificate_expiry_timestamp_seconds %lld\n",
             cluster_status(cluster, 0, "certificate_expiry"));
    EXPECT_OUTPUT(shell("collctl --socket %s metrics", socket), 0, metric.chars);
    hosts_add(cluster,
              "--tls-ca %s/two/ca.pem --tls-cert %s/two/host.pem --tls-key %s/two/host.key", in, in,
              in);
    run(cluster, "012");
    cluster_free(cluster);
}
END_TEST

START_TEST(files_that_could_not_be_read_are_tried_again)
{
    struct cluster *cluster = cluster_new(0, "");
    in_folder(cluster, "collctl certs . host");
    hosts_add(cluster, "%s", flags_for(cluster, "host", true).chars);
    pid_t daemon = cluster->daemons[0].pid;
    struct rlimit usual;
    ck_assert_int_eq(prlimit(daemon, RLIMIT_NOFILE, NULL, &usual), 0);
    ck_assert_int_eq(prlimit(daemon, RLIMIT_NOFILE, &(struct rlimit){3, usual.rlim_max}, NULL), 0);
    kill(daemon, SIGHUP);
    AWAIT(hosts_log_has(cluster, 0, "the certificates stay as they were"));
    ck_assert_int_eq(prlimit(daemon, RLIMIT_NOFILE, &usual, NULL), 0);
    AWAIT(hosts_log_has(cluster, 0, "read the certificates again"));
    cluster_free(cluster);
}
END_TEST

static void sum_until_cut_off(struct rank *rank)
{
    EXPECT_OK(checked_sum(rank->group, 200000, 0));
    arrive(rank);
    colld_status status = COLLD_OK;
    for (uint32_t round = 1; !status; round++)
        status = checked_sum(rank->group, round % 2 ? 10 : 200000, round);
    EXPECT_STATUS(status, COLLD_ERR_LOST);
    EXPECT_ERROR_HAS("revoked");
}

static void wait_for_a_rank_that_never_comes(struct rank *rank)
{
    rank->options.coordinator = rank->cluster->daemons[shared_state_of(rank)->variant].address;
    EXPECT_STATUS(colld_join(rank->client, "waits", 0, 2, &rank->options, &rank->group),
                  COLLD_ERR_DENIED);
    EXPECT_ERROR_HAS("revoked");
}

/* Daemon 2 is the thief's. It has no list, and a certificate from before the host's last renewal.
 * With this peer_timeout, only the revocation can end anything. */
START_TEST(a_revoked_host_is_cut_off_and_other_jobs_go_on)
{
    const char *patience = "--peer-timeout 10m";
    struct cluster *cluster = cluster_new(0, "");
    in_folder(cluster, "collctl certs . a b c && cp c.pem thief.pem && cp c.key thief.key && "
                       "collctl certs . c");
    hosts_add(cluster, "%s %s", patience, flags_for(cluster, "a", true).chars);
    hosts_add(cluster, "%s %s", patience, flags_for(cluster, "b", true).chars);
    hosts_add(cluster, "%s %s", patience, flags_for(cluster, "thief", false).chars);
    struct scenario bystander = bystander_start(cluster, "01");
    struct scenario victim = scenario_start_on(
        cluster, (struct job_spec){.layout = _i ? "201" : "012", .run = sum_until_cut_off}, 0);
    struct scenario joiner = scenario_start_on(
        cluster,
        (struct job_spec){
            .layout = _i ? "2" : "0", .unjoined = true, .run = wait_for_a_rank_that_never_comes},
        _i ? 0 : 2);
    await_arrivals(&victim, 3);
    AWAIT(output_has(shell("collctl --socket %s groups", cluster->daemons[_i ? 0 : 2].socket),
                     "waits"));

    in_folder(cluster, "collctl certs --revoke . c");
    uint64_t start = clock_now();
    kill(cluster->daemons[0].pid, SIGHUP);
    kill(cluster->daemons[1].pid, SIGHUP);
    job_wait(&victim.job);
    job_wait(&joiner.job);
    ck_assert_int_lt(milliseconds_since(start), 1000 + SLACK_MS);
    ck_assert(hosts_log_has(cluster, 0, "with revoked certificates"));
    bystander_await_progress(&bystander, 20);
    bystander_stop(&bystander);
    expect_denied(cluster, "2", 0, "it finds this daemon's certificate revoked");
    expect_denied(cluster, "0", 2, "its certificate has been revoked");

    in_folder(cluster, "collctl certs . c");
    hosts_add(cluster, "%s", flags_for(cluster, "c", true).chars);
    run(cluster, "013");
    cluster_free(cluster);
}
END_TEST

SUITE(certificates)
{
    tcase_add_loop_test(tests, files_that_are_replaced_are_picked_up_without_a_signal, 0, 2);
    tcase_add_test(tests, files_that_could_not_be_read_are_tried_again);
    tcase_add_loop_test(tests, a_revoked_host_is_cut_off_and_other_jobs_go_on, 0, 2);
    if (!output_has(shell("command -v openssl"), "/")) {
        suite_skip("certificates from another tool", "openssl is missing");
        return;
    }
    tcase_add_test(tests, an_intermediate_authority_admits_its_own_hosts_and_not_its_siblings);
    tcase_add_test(tests, a_check_fails_on_what_a_start_only_warns_of);
    tcase_add_test(tests, a_list_is_read_in_either_form_and_a_wrong_one_is_named);
}
