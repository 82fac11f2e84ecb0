#include <errno.h>
#include <getopt.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "proto/control.pb-c.h"
#include "proto/support/socket_path.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/embedded.h"

#define GRACE_MS 30000
#define JOBS_POLL_MS 500

static const char usage[] =
    "Usage: collctl drain [--jobs] [--json]\n\n"
    "Stops the daemon gently, as SIGTERM does, and waits until it has let its clients go. It\n"
    "refuses new groups, gives the calls in flight until drain_timeout to finish, and then breaks\n"
    "the groups that are left.\n\n"
    "  --jobs   first cordons the host, and waits for its jobs to end, however long they take.\n"
    "           The host stays cordoned, also if this is interrupted";

/* Asking whether the daemon is still there would have systemd start the next one. `witness` is a
 * connection made beforehand, which tells when this one goes. */
static bool await_hangup(int witness, uint64_t limit_ms)
{
    struct pollfd wait = {.fd = witness, .events = POLLRDHUP};
    int ready;
    while ((ready = poll(&wait, 1, (int)limit_ms)) < 0 && errno == EINTR)
        continue;
    return ready > 0;
}

static Colld__V1__StatusReply *ask_status(const struct globals *globals)
{
    return control_call(globals, "Status",
                        &(Colld__V1__StatusRequest)COLLD__V1__STATUS_REQUEST__INIT);
}

static bool await_jobs(const struct globals *globals, int witness)
{
    Colld__V1__CordonReply *cordon =
        control_call(globals, "Cordon", &(Colld__V1__CordonRequest)COLLD__V1__CORDON_REQUEST__INIT);
    if (!cordon)
        return false;
    if (!globals->json)
        cordon_print(cordon);
    uint32_t ranks = cordon->ranks;
    control_free(cordon);
    while (ranks) {
        if (await_hangup(witness, JOBS_POLL_MS))
            return complain(false, "the daemon has stopped before its jobs had ended");
        Colld__V1__StatusReply *status = ask_status(globals);
        if (!status)
            return false;
        bool cordoned = *status->cordon;
        ranks = status->ranks;
        control_free(status);
        if (!cordoned)
            return complain(false, "the host has been uncordoned, so the daemon keeps running");
    }
    return true;
}

static bool drain(const struct globals *globals, int witness, const char *socket)
{
    /* The drain may take any time, so this is what finds a daemon that does not answer. */
    Colld__V1__StatusReply *status = ask_status(globals);
    if (!status)
        return false;
    bool counts_groups = status->state != COLLD__V1__DAEMON_STATE__DAEMON_STATE_UNSPECIFIED;
    control_free(status);
    Colld__V1__DrainRequest request = COLLD__V1__DRAIN_REQUEST__INIT;
    request.wait = true;
    Colld__V1__DrainReply *reply = control_call_within(globals, "Drain", &request, -1);
    if (!reply)
        return false;
    bool stopped = await_hangup(witness, reply->limit_ms + GRACE_MS);
    if (!stopped)
        complain(0, "the daemon at %s has not stopped in time", socket);
    else if (globals->json)
        json_print_message(reply);
    else if (counts_groups)
        printf("the daemon at %s has drained, and broke %u %s\n", socket, reply->broken_groups,
               reply->broken_groups == 1 ? "group" : "groups");
    else
        printf("the daemon at %s has drained\n", socket);
    control_free(reply);
    return stopped;
}

int command_drain(const struct globals *globals, int argc, char **argv)
{
    static const struct option options[] = {{"jobs", .val = 'j'}, {"help", .val = 'h'}, {0}};
    bool for_jobs = false;
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option != 'j')
            return option == 'h' ? puts(usage) < 0 : EXIT_USAGE;
        for_jobs = true;
    }
    if (optind < argc)
        return complain(EXIT_USAGE, "drain takes no argument, and got \"%s\"", argv[optind]);
    char socket[SOCKET_PATH_MAX];
    struct text why;
    int witness = connect_to_inspect(globals->socket, socket, &why);
    if (witness < 0)
        return complain(EXIT_FAILURE, "%s", why.chars);
    bool drained = (!for_jobs || await_jobs(globals, witness)) && drain(globals, witness, socket);
    close(witness);
    return drained ? EXIT_SUCCESS : EXIT_FAILURE;
}
