#include <getopt.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/address.h"
#include "tools/collctl/collctl.h"

static const char usage[] =
    "Usage: collctl ping HOST[:PORT] [--json]\n\n"
    "Has this host's daemon check that it could share a group with another. It checks both ports,\n"
    "TLS, the versions and the settings that must agree, and stops at the first that fails. Then "
    "it\n"
    "measures a data link in each direction, which fills that link for a second or so.";

static void print_checks(const Colld__V1__PingReply *reply)
{
    for (size_t i = 0; i < reply->n_checks; i++)
        printf("%-12s  %-6s  %s\n", reply->checks[i]->name,
               reply->checks[i]->passed ? "ok" : "FAILED", reply->checks[i]->detail);
}

int command_ping(const struct globals *globals, int argc, char **argv)
{
    static const struct option options[] = {{"help", no_argument, NULL, 'h'}, {0}};
    int option = getopt_long(argc, argv, "h", options, NULL);
    if (option != -1)
        return option == 'h' ? puts(usage) < 0 : EXIT_USAGE;
    if (optind + 1 != argc)
        return complain(EXIT_USAGE, "ping takes one host, as in `collctl ping node2`");
    struct endpoint endpoint;
    Colld__V1__PingRequest request = COLLD__V1__PING_REQUEST__INIT;
    request.host = argv[optind];
    if (!endpoint_parse(&endpoint, request.host) || !endpoint.port)
        return complain(EXIT_USAGE, "\"%s\" is not of the form host[:port]", request.host);
    Colld__V1__PingReply *reply = cluster_call(globals, "Ping", &request);
    if (!reply)
        return EXIT_FAILURE;
    if (globals->json)
        json_print_message(reply);
    else
        print_checks(reply);
    bool passed = reply->n_checks && reply->checks[reply->n_checks - 1]->passed;
    control_free(reply);
    return passed ? EXIT_SUCCESS : EXIT_FAILURE;
}
