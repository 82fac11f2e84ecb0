/* Private daemons on loopback, for one job. */
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "colld.h"
#include "proto/version.h"
#include "tools/collctl/embedded.h"
#include "tools/collctl/launch.h"

#define POLL_US 2000
#define START_POLLS (60 * 1000000 / POLL_US)
#define STOP_POLLS (10 * 1000000 / POLL_US)

pid_t fork_child(int signal)
{
    pid_t parent = getpid();
    fflush(NULL);
    pid_t child = fork();
    if (child != 0)
        return child;
    sigset_t none;
    sigemptyset(&none);
    pthread_sigmask(SIG_SETMASK, &none, NULL);
    prctl(PR_SET_PDEATHSIG, signal);
    if (getppid() != parent)
        _exit(EXIT_FAILURE);
    return 0;
}

void daemons_socket(const struct daemons *daemons, uint32_t index, char path[SOCKET_PATH_MAX])
{
    if (daemons->count)
        snprintf(path, SOCKET_PATH_MAX, "%s/%u.sock", daemons->folder, index);
    else
        memcpy(path, daemons->shared_socket, SOCKET_PATH_MAX);
}

static pid_t spawn(const char *socket)
{
    char program[PATH_MAX];
    sibling_path("colld", program);
    pid_t child = fork_child(SIGTERM);
    if (child != 0)
        return child;
    setpgid(0, 0); /* Ctrl-C is for the ranks; the daemon goes after them */
    execlp(program, program, "--socket", socket, "--listen", "127.0.0.1:0", "--log-level", "error",
           (char *)NULL);
    _exit(complain(127, "cannot run %s: %s", program, strerror(errno)));
}

static bool await_ready(struct daemons *daemons, uint32_t index)
{
    char socket[SOCKET_PATH_MAX];
    daemons_socket(daemons, index, socket);
    for (int polls = 0; access(socket, F_OK) != 0; polls++) {
        if (waitpid(daemons->pids[index], NULL, WNOHANG) != 0)
            daemons->pids[index] = 0;
        if (!daemons->pids[index] || polls == START_POLLS)
            return complain(false, "a private daemon did not start");
        usleep(POLL_US);
    }
    return true;
}

static bool find_coordinator(struct daemons *daemons)
{
    char socket[SOCKET_PATH_MAX];
    colld_client *client;
    daemons_socket(daemons, 0, socket);
    if (colld_connect(socket, &client))
        return complain(false, "%s", colld_last_error());
    snprintf(daemons->coordinator, sizeof(daemons->coordinator), "%s",
             colld_daemon_address(client));
    colld_disconnect(client);
    return true;
}

static bool start_private(struct daemons *daemons, uint32_t count)
{
    const char *temporary = getenv("TMPDIR");
    if (!temporary || *temporary != '/' || strlen(temporary) > sizeof(daemons->folder) - 20)
        temporary = "/tmp";
    snprintf(daemons->folder, sizeof(daemons->folder), "%s/colld-run-XXXXXX", temporary);
    if (!mkdtemp(daemons->folder))
        return complain(false, "cannot make a folder in %s: %s", temporary, strerror(errno));
    daemons->count = count;
    for (uint32_t i = 0; i < count; i++) {
        char socket[SOCKET_PATH_MAX];
        daemons_socket(daemons, i, socket);
        daemons->pids[i] = spawn(socket);
        if (daemons->pids[i] < 0)
            return complain(false, "cannot start a daemon: %s", strerror(errno));
    }
    for (uint32_t i = 0; i < count; i++)
        if (!await_ready(daemons, i))
            return false;
    return true;
}

bool daemons_start(struct daemons *daemons, const struct job *job)
{
    struct text why;
    *daemons = (struct daemons){0};
    int fd = job->daemons ? -1 : socket_connect(job->socket, daemons->shared_socket, &why);
    if (fd >= 0) {
        close(fd);
        return find_coordinator(daemons);
    }
    if (!job->daemons && job->socket)
        return complain(false, "%s", why.chars);
    const char *evidence = job->daemons ? NULL : service_evidence();
    if (evidence)
        complain(0,
                 "warning: %.*s, though colld is installed as a service (see %s); the job gets a "
                 "private daemon, outside the service's quotas",
                 (int)strcspn(why.chars, ";"), why.chars, evidence);
    return start_private(daemons, job->daemons ? job->daemons : 1) && find_coordinator(daemons);
}

/* A daemon that was killed has left its files behind. */
static void remove_files(const struct daemons *daemons, uint32_t index)
{
    static const char *const suffixes[] = {"", CONTROL_SOCKET_SUFFIX, ".lock"};
    char socket[SOCKET_PATH_MAX];
    daemons_socket(daemons, index, socket);
    for (size_t i = 0; i < sizeof(suffixes) / sizeof(suffixes[0]); i++) {
        struct text path;
        text_set(&path, "%s%s", socket, suffixes[i]);
        unlink(path.chars);
    }
}

void daemons_stop(struct daemons *daemons)
{
    int polls = 0;
    for (uint32_t i = 0; i < daemons->count; i++)
        if (daemons->pids[i] > 0)
            kill(daemons->pids[i], SIGTERM);
    for (uint32_t i = 0; i < daemons->count; i++) {
        while (daemons->pids[i] > 0 && waitpid(daemons->pids[i], NULL, WNOHANG) == 0) {
            if (++polls > STOP_POLLS)
                kill(daemons->pids[i], SIGKILL);
            usleep(POLL_US);
        }
        remove_files(daemons, i);
    }
    if (daemons->count)
        rmdir(daemons->folder);
}
