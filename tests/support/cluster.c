#include "tests/support/cluster.h"

#include <check.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

void expect_status(const char *file, int line, const char *call, colld_status got,
                   colld_status wanted)
{
    if (got != wanted)
        expect_failed(file, line, "%s gave %s, not %s: %s", call, colld_status_name(got),
                      colld_status_name(wanted), got > COLLD_PENDING ? colld_last_error() : "");
}

static void spawn_daemon(struct cluster *cluster, struct test_daemon *daemon)
{
    struct text command;
    text_set(&command, "exec '%s' --socket %s --listen 127.0.0.1:0 %s 2>>%s",
             cluster->program ?: build_path("bin/colld").chars, daemon->socket, cluster->flags,
             daemon->log);
    daemon->pid = shell_start(command.chars, -1);
}

static bool is_ready(struct test_daemon *daemon)
{
    colld_client *client;
    if (colld_connect(daemon->socket, &client)) {
        EXPECT_MSG(waitpid(daemon->pid, NULL, WNOHANG) == 0, "a daemon did not start: %s",
                   read_file(daemon->log));
        return false;
    }
    snprintf(daemon->address, sizeof(daemon->address), "%s", colld_daemon_address(client));
    colld_disconnect(client);
    return true;
}

struct cluster *cluster_new(int daemons, const char *flags)
{
    struct cluster *cluster = calloc(1, sizeof(*cluster));
    char folder[] = "/tmp/colld-test-XXXXXX";
    ck_assert(cluster && mkdtemp(folder));
    memcpy(cluster->folder, folder, sizeof(folder));
    cluster->flags = flags;
    cluster->count = daemons;
    for (int i = 0; i < daemons; i++) {
        struct test_daemon *daemon = &cluster->daemons[i];
        snprintf(daemon->socket, sizeof(daemon->socket), "%s/%d.sock", folder, i);
        snprintf(daemon->log, sizeof(daemon->log), "%s/%d.log", folder, i);
        spawn_daemon(cluster, daemon);
    }
    for (int i = 0; i < daemons; i++)
        AWAIT(is_ready(&cluster->daemons[i]));
    return cluster;
}

int cluster_end_daemon(struct cluster *cluster, int daemon, int signal)
{
    pid_t pid = cluster->daemons[daemon].pid;
    ck_assert_int_gt(pid, 0);
    cluster->daemons[daemon].pid = 0;
    /* A SIGCONT while it exits would hang LeakSanitizer, which waits for its threads to stop. */
    if (signal && signal != SIGKILL)
        kill(pid, SIGCONT);
    kill(pid, signal);
    return wait_for_exit(pid);
}

void cluster_restart_daemon(struct cluster *cluster, int daemon)
{
    spawn_daemon(cluster, &cluster->daemons[daemon]);
    AWAIT(is_ready(&cluster->daemons[daemon]));
}

double cluster_upgrade(const struct cluster *cluster, int daemon)
{
    static const char key[] = "\"pause_us\":";
    struct output output =
        shell("collctl --socket %s upgrade --json", cluster->daemons[daemon].socket);
    const char *pause = strstr(output.text, key);
    EXPECT_MSG(!output.status && pause, "daemon %d was not upgraded: %s", daemon, output.text);
    double milliseconds = strtod(pause + strlen(key), NULL) / 1000;
    free(output.text);
    return milliseconds;
}

void cluster_free(struct cluster *cluster)
{
    /* A daemon that stops may wait up to peer_timeout for a frozen peer. */
    for (int i = 1; i < cluster->count; i++)
        if (cluster->daemons[i].pid)
            kill(cluster->daemons[i].pid, SIGCONT);
    for (int i = 0; i < cluster->count; i++) {
        int status = cluster->daemons[i].pid ? cluster_end_daemon(cluster, i, SIGTERM) : 0;
        char *log = read_file(cluster->daemons[i].log);
        if (status)
            fputs(log, stderr);
        free(log);
        ck_assert_msg(status == 0, "daemon %d exited with status %d", i, status);
    }
    free(shell("rm -rf %s", cluster->folder).text);
    free(cluster);
}

char *daemon_log(const struct test_daemon *daemon)
{
    AWAIT(!has_running_thread(daemon->pid, "colld-log"));
    return read_file(daemon->log);
}

long long cluster_status(const struct cluster *cluster, int daemon, const char *field)
{
    struct output output =
        shell("collctl --socket %s status --json", cluster->daemons[daemon].socket);
    struct text key;
    text_set(&key, "\"%s\":", field);
    const char *found = strstr(output.text, key.chars);
    EXPECT_MSG(found, "no %s in: %s", field, output.text);
    long long value = strtoll(found + key.length, NULL, 10);
    free(output.text);
    return value;
}

static void be_rank(struct rank *rank, const struct job_spec *spec)
{
    if (!rank->options.coordinator)
        rank->options.coordinator = rank->cluster->daemons[0].address;
    if (!rank->options.timeout_ms)
        rank->options.timeout_ms = 60000;
    EXPECT_OK(colld_connect(rank->cluster->daemons[rank->daemon].socket, &rank->client));
    if (!spec->unjoined)
        EXPECT_OK(colld_join(rank->client, rank->name, rank->rank, rank->size, &rank->options,
                             &rank->group));
    spec->run(rank);
    colld_disconnect(rank->client);
    exit(EXIT_SUCCESS);
}

static int size_of(const struct job_spec *spec)
{
    return spec->layout ? (int)strlen(spec->layout) : spec->size;
}

static int daemon_of(const struct job_spec *spec, int rank)
{
    return spec->layout ? spec->layout[rank] - '0' : spec->daemon_of[rank];
}

struct test_job job_start(const struct cluster *cluster, struct job_spec spec)
{
    static int jobs;
    char name[32];
    snprintf(name, sizeof(name), "job%d", ++jobs);
    struct test_job job = {.size = size_of(&spec)};
    for (int i = 0; i < job.size; i++) {
        job.pids[i] = fork_bound();
        if (job.pids[i] == 0)
            be_rank(&(struct rank){.cluster = cluster,
                                   .rank = i,
                                   .size = job.size,
                                   .daemon = daemon_of(&spec, i),
                                   .name = spec.name ? spec.name : name,
                                   .options = spec.options,
                                   .argument = spec.argument},
                    &spec);
    }
    return job;
}

void job_wait(struct test_job *job)
{
    for (int i = 0; i < job->size; i++) {
        int status = job->pids[i] ? wait_for_exit(job->pids[i]) : 0;
        job->pids[i] = 0;
        ck_assert_msg(status == 0, "rank %d exited with status %d", i, status);
    }
}

void job_kill(struct test_job *job, int rank)
{
    ck_assert_int_gt(job->pids[rank], 0);
    kill(job->pids[rank], SIGKILL);
    wait_for_exit(job->pids[rank]);
    job->pids[rank] = 0;
}

void run_job(const char *flags, struct job_spec spec)
{
    int daemons = 0;
    for (int i = 0; i < size_of(&spec); i++)
        daemons = daemon_of(&spec, i) >= daemons ? daemon_of(&spec, i) + 1 : daemons;
    struct cluster *cluster = cluster_new(daemons, flags);
    struct test_job job = job_start(cluster, spec);
    job_wait(&job);
    cluster_free(cluster);
}
