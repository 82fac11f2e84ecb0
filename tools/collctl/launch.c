#include "tools/collctl/launch.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/in.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/support/clock.h"

/* After a rank fails, the others have this long to report it themselves; and as long to obey. */
#define GRACE_SECONDS 5

struct launcher {
    const struct job *job;
    struct daemons daemons;
    char group[64];
    int master; /* keeps `master_port` for rank 0, or -1 */
    uint16_t master_port;
    pid_t *ranks;
    uint32_t running;
    int status;
    int next_signal; /* what the ranks get at the alarm */
};

static void set_number(const char *name, uint32_t value)
{
    char text[16];
    snprintf(text, sizeof(text), "%u", value);
    setenv(name, text, 1);
}

/* While it is bound, the kernel gives the port to no other program that asks for a free one. It
 * does not listen, so PyTorch's store, which also sets SO_REUSEADDR, can. */
static bool reserve_master_port(struct launcher *launcher)
{
    struct sockaddr_in address = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}};
    int fd = launcher->master = socket(AF_INET, SOCK_STREAM | SOCK_CLOEXEC, 0);
    if (fd < 0 || setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &(int){1}, sizeof(int)) ||
        bind(fd, (struct sockaddr *)&address, sizeof(address)) ||
        getsockname(fd, (struct sockaddr *)&address, &(socklen_t){sizeof(address)}))
        return complain(false, "cannot find a port for MASTER_PORT: %s", strerror(errno));
    launcher->master_port = ntohs(address.sin_port);
    return true;
}

static void set_torch_variables(const struct launcher *launcher, uint32_t rank)
{
    set_number("RANK", rank);
    set_number("LOCAL_RANK", rank);
    set_number("WORLD_SIZE", launcher->job->ranks);
    set_number("LOCAL_WORLD_SIZE", launcher->job->ranks);
    setenv("MASTER_ADDR", "127.0.0.1", 1);
    set_number("MASTER_PORT", launcher->master_port);
    unsetenv("TORCHELASTIC_USE_AGENT_STORE"); /* or rank 0 would not serve the store */
}

static pid_t spawn_rank(const struct launcher *launcher, uint32_t rank)
{
    const struct job *job = launcher->job;
    pid_t child = fork_child(SIGKILL);
    if (child != 0)
        return child;
    char socket[SOCKET_PATH_MAX];
    daemons_socket(&launcher->daemons,
                   (uint32_t)((uint64_t)rank * launcher->daemons.count / job->ranks), socket);
    setenv("COLLD_SOCKET", socket, 1);
    setenv("COLLD_COORDINATOR", launcher->daemons.coordinator, 1);
    setenv("COLLD_GROUP", launcher->group, 1);
    set_number("COLLD_RANK", rank);
    set_number("COLLD_SIZE", job->ranks);
    if (job->like_torchrun)
        set_torch_variables(launcher, rank);
    if (!job->preload || preload_first(job->preload))
        execvp(job->argv[0], job->argv);
    _exit(rank ? 127 : complain(127, "cannot run %s: %s", job->argv[0], strerror(errno)));
}

static void signal_ranks(struct launcher *launcher, int number)
{
    for (uint32_t rank = 0; rank < launcher->job->ranks; rank++)
        if (launcher->ranks[rank] > 0)
            kill(launcher->ranks[rank], number);
    launcher->next_signal = SIGKILL;
    alarm(GRACE_SECONDS);
}

static void rank_ended(struct launcher *launcher, uint32_t rank, int how)
{
    pid_t pid = launcher->ranks[rank];
    int status = WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
    launcher->ranks[rank] = 0;
    launcher->running--;
    if (!status || (launcher->status && !launcher->job->keep_going))
        return;
    if (WIFSIGNALED(how))
        complain(0, "rank %u (pid %d) was killed by signal %d (%s)", rank, pid, WTERMSIG(how),
                 strsignal(WTERMSIG(how)));
    else
        complain(0, "rank %u (pid %d) exited with status %d", rank, pid, status);
    launcher->status = launcher->status ? launcher->status : status;
    if (!launcher->job->keep_going && !launcher->next_signal) {
        launcher->next_signal = SIGTERM;
        alarm(GRACE_SECONDS);
    }
}

static void supervise(struct launcher *launcher, const sigset_t *signals)
{
    while (launcher->running) {
        int number = sigwaitinfo(signals, NULL);
        if (number == SIGALRM)
            signal_ranks(launcher, launcher->next_signal);
        else if (number > 0 && number != SIGCHLD)
            signal_ranks(launcher, number);
        int how;
        for (uint32_t rank = 0; rank < launcher->job->ranks; rank++)
            if (launcher->ranks[rank] > 0 && waitpid(launcher->ranks[rank], &how, WNOHANG) > 0)
                rank_ended(launcher, rank, how);
    }
    alarm(0);
}

int launch(const struct job *job)
{
    static const int watched[] = {SIGCHLD, SIGALRM, SIGINT, SIGTERM, SIGHUP};
    struct launcher launcher = {
        .job = job, .master = -1, .ranks = calloc(job->ranks, sizeof(pid_t))};
    sigset_t signals;
    sigemptyset(&signals);
    for (size_t i = 0; i < sizeof(watched) / sizeof(watched[0]); i++)
        sigaddset(&signals, watched[i]);
    signal(SIGCHLD, SIG_DFL);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    snprintf(launcher.group, sizeof(launcher.group), "run-%d-%" PRIx64, getpid(),
             clock_now() / 1000 % 0x1000000);

    if (!launcher.ranks || !daemons_start(&launcher.daemons, job) ||
        (job->like_torchrun && !reserve_master_port(&launcher)))
        launcher.status = EXIT_FAILURE;
    for (uint32_t rank = 0; !launcher.status && rank < job->ranks; rank++) {
        launcher.ranks[rank] = spawn_rank(&launcher, rank);
        if (launcher.ranks[rank] > 0) {
            launcher.running++;
        } else {
            launcher.status =
                complain(EXIT_FAILURE, "cannot start rank %u: %s", rank, strerror(errno));
            signal_ranks(&launcher, SIGTERM);
        }
    }
    supervise(&launcher, &signals);
    daemons_stop(&launcher.daemons);
    if (launcher.master >= 0)
        close(launcher.master);
    free(launcher.ranks);
    return launcher.status;
}
