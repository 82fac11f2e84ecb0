#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/operator.pb-c.h"
#include "tools/collctl/collctl.h"

static const char usage[] =
    "Usage: collctl metrics [--json]\n\n"
    "Prints the daemon's metrics in Prometheus's text format: its totals, and the series of the\n"
    "users and groups that you may see.";

int command_metrics(const struct globals *globals, int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "--help") == 0)
        return puts(usage) < 0;
    if (argc > 1)
        return complain(EXIT_USAGE, "metrics takes no argument, and got \"%s\"", argv[1]);
    Colld__V1__MetricsRequest request = COLLD__V1__METRICS_REQUEST__INIT;
    Colld__V1__MetricsReply *reply =
        control_call(globals, "Metrics", &request, &colld__v1__metrics_reply__descriptor);
    if (!reply)
        return EXIT_FAILURE;
    if (globals->json)
        json_print_message(reply);
    else
        fputs(reply->text, stdout);
    control_free(reply);
    return EXIT_SUCCESS;
}
