#include <stdio.h>

#include "proto/operator.pb-c.h"
#include "tools/collctl/collctl.h"

static const char usage[] =
    "metrics [--json]\n\n"
    "Prints the daemon's metrics in Prometheus's text format: its totals, and the series of the\n"
    "users and groups that you may see.";

static void print_metrics(const void *reply)
{
    fputs(((const Colld__V1__MetricsReply *)reply)->text, stdout);
}

int command_metrics(const struct globals *globals, int argc, char **argv)
{
    return query_run(globals, argc, argv, &(struct query){"Metrics", usage, print_metrics});
}
