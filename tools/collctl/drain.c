#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "proto/operator.pb-c.h"
#include "proto/support/socket_path.h"
#include "tools/collctl/collctl.h"

#define GRACE_MS 30000

static const char usage[] =
    "Usage: collctl drain [--json]\n\n"
    "Stops the daemon gently, as SIGTERM does, and waits until it has let its clients go. It\n"
    "refuses new groups, and gives the calls in flight until drain_timeout to finish.";

static bool await_hangup(int fd, uint64_t limit_ms)
{
    struct pollfd wait = {.fd = fd, .events = POLLRDHUP};
    int ready;
    while ((ready = poll(&wait, 1, (int)limit_ms)) < 0 && errno == EINTR)
        continue;
    return ready > 0;
}

int command_drain(const struct globals *globals, int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "--help") == 0)
        return puts(usage) < 0;
    if (argc > 1)
        return complain(EXIT_USAGE, "drain takes no argument, and got \"%s\"", argv[1]);
    /* Asking whether the daemon is still there would have systemd start the next one. A connection
     * made beforehand tells when this one goes. */
    char socket[SOCKET_PATH_MAX];
    struct text why;
    int witness = socket_connect(globals->socket, socket, &why);
    if (witness < 0)
        return complain(EXIT_FAILURE, "%s", why.chars);
    Colld__V1__DrainRequest request = COLLD__V1__DRAIN_REQUEST__INIT;
    Colld__V1__DrainReply *reply = control_call(globals, "Drain", &request);
    int status = EXIT_FAILURE;
    if (reply && await_hangup(witness, reply->limit_ms + GRACE_MS))
        status = EXIT_SUCCESS;
    else if (reply)
        complain(0, "the daemon at %s has not stopped in time", socket);
    if (status == EXIT_SUCCESS && globals->json)
        json_print_message(reply);
    else if (status == EXIT_SUCCESS)
        printf("the daemon at %s has drained\n", socket);
    if (reply)
        control_free(reply);
    close(witness);
    return status;
}
