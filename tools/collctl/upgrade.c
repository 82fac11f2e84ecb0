#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/util.h"
#include "proto/operator.pb-c.h"
#include "proto/support/units.h"
#include "tools/collctl/collctl.h"

/* For the trial run, and for a new binary that has GPUs to open. */
#define GRACE_MS 120000

static const char usage[] =
    "Usage: collctl upgrade [--timeout TIME] [--json]\n\n"
    "Replaces the running daemon with the binary that is now at its path, and reads the settings\n"
    "again. Ranks keep their memory, their groups and their calls, and see only a pause. If that\n"
    "cannot be done, this says why and exits with status 1, and the old daemon goes on.\n\n"
    "  --timeout TIME   how long to wait for a moment at which it can be done (default 30s)";

/* Returns the exit status, or -1 to go on. */
static int read_options(int argc, char **argv, uint64_t *timeout)
{
    static const struct option options[] = {
        {"help", .val = 'h'}, {"timeout", required_argument, .val = 't'}, {0}};
    for (int option; (option = getopt_long(argc, argv, "h", options, NULL)) != -1;) {
        if (option != 't')
            return option == 'h' ? puts(usage) < 0 : EXIT_USAGE;
        if (!parse_duration(optarg, timeout) || *timeout < MILLISECOND || *timeout > 86400 * SECOND)
            return complain(EXIT_USAGE, "--timeout takes a duration from 1ms to 24h, such as 5m");
    }
    if (optind < argc)
        return complain(EXIT_USAGE, "upgrade takes no argument, and got \"%s\"", argv[optind]);
    return -1;
}

static void print_outcome(const Colld__V1__UpgradeReply *reply)
{
    printf("upgraded from colld %s to %s, with a pause of %.0f ms\n", reply->old_version,
           reply->version, (double)reply->pause_us / 1000);
    for (size_t i = 0; i < reply->n_notes; i++)
        puts(reply->notes[i]);
}

int command_upgrade(const struct globals *globals, int argc, char **argv)
{
    uint64_t timeout = 30 * SECOND;
    int status = read_options(argc, argv, &timeout);
    if (status >= 0)
        return status;
    Colld__V1__UpgradeRequest request = COLLD__V1__UPGRADE_REQUEST__INIT;
    random_bytes(&request.id, sizeof(request.id));
    request.timeout_ms = timeout / MILLISECOND;
    struct control_failure failure;
    Colld__V1__UpgradeReply *reply = control_try(
        globals, "Upgrade", &request, 2 * (int64_t)request.timeout_ms + GRACE_MS, &failure);
    /* The connection ends when the new binary starts. */
    request.again = true;
    if (!reply && failure.code == RPC_UNAVAILABLE)
        reply = control_try(globals, "Upgrade", &request, GRACE_MS, &failure);
    if (!reply && failure.code == RPC_UNIMPLEMENTED)
        return complain(EXIT_FAILURE, "the daemon is too old to be upgraded in place; restart it");
    if (!reply && failure.code == RPC_FAILED_PRECONDITION)
        return complain(EXIT_FAILURE, "not upgraded, and the old daemon goes on: %s",
                        failure.why.chars);
    if (!reply)
        return complain(EXIT_FAILURE, "%s", failure.why.chars);
    if (globals->json)
        json_print_message(reply);
    else
        print_outcome(reply);
    control_free(reply);
    return EXIT_SUCCESS;
}
