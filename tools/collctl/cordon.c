#include <stdio.h>

#include "proto/operator.pb-c.h"
#include "tools/collctl/collctl.h"

static const char cordon_usage[] =
    "cordon [--json] [REASON]\n\n"
    "Refuses new jobs on this host, and tells them REASON. Running jobs go on, and may still\n"
    "split, shrink and make groups. Under systemd the cordon outlasts restarts and reboots.";

static const char uncordon_usage[] = "uncordon [--json]\n\nLets this host take new jobs again.";

void cordon_print(const void *reply)
{
    const Colld__V1__CordonReply *state = reply;
    if (*state->cordon)
        printf("%s is cordoned, and has %u %s left\n", state->host, state->ranks,
               state->ranks == 1 ? "rank" : "ranks");
    else
        printf("%s takes new jobs\n", state->host);
    fflush(stdout);
    if (*state->warning)
        complain(0, "%s", state->warning);
}

int command_cordon(const struct globals *globals, int argc, char **argv)
{
    return query_run(globals, argc, argv, &(struct query){"Cordon", cordon_usage, cordon_print});
}

int command_uncordon(const struct globals *globals, int argc, char **argv)
{
    return query_run(globals, argc, argv,
                     &(struct query){"Uncordon", uncordon_usage, cordon_print});
}
