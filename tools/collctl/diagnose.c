/* collctl why, ops, peers, abort and trace. The daemon does the work. */
#include <inttypes.h>
#include <stdio.h>

#include "proto/diagnosis.pb-c.h"
#include "proto/support/phrases.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/table.h"
#include "tools/collctl/trace.h"

#define GROUP_HELP                                                                                 \
    "\nGROUP is a name, a description or an id from `collctl groups`. It needs a rank on this "    \
    "host."

static void warn_of_silence(Colld__V1__Peer *const *silent, size_t count)
{
    for (size_t i = 0; i < count; i++)
        complain(0, "the ranks on %s are left out, as its daemon at %s does not answer: %s",
                 silent[i]->host, silent[i]->address, silent[i]->error);
}

static void print_lines(Colld__V1__Verdict *const *verdicts, size_t count)
{
    for (size_t v = 0; v < count; v++)
        for (size_t i = 0; i < verdicts[v]->n_lines; i++)
            printf("%s%s\n", i ? "  " : v ? "\n" : "", verdicts[v]->lines[i]);
}

static void print_verdicts(const void *message)
{
    const Colld__V1__WhyReply *reply = message;
    if (!reply->n_verdicts)
        puts("there is no group on this host");
    print_lines(reply->verdicts, reply->n_verdicts);
}

static void print_cluster_verdicts(const Colld__V1__ClusterReply *reply)
{
    if (!reply->n_verdicts)
        puts("the hosts that answered have no such group");
    print_lines(reply->verdicts, reply->n_verdicts);
    warn_of_silent_hosts(reply);
}

int command_why(const struct globals *globals, int argc, char **argv)
{
    static const char usage[] =
        "why [--hosts LIST] [GROUP]\n\n"
        "Asks all the daemons of a group, and says what holds it up, slows it or broke it.\n"
        "GROUP is a name, or an id from `collctl groups`. The group needs a rank on this host, or\n"
        "on one of those listed.\n\n" HOSTS_HELP;
    return query_run(
        globals, argc, argv,
        &(struct query){"Why", usage, print_verdicts, .print_cluster = print_cluster_verdicts});
}

static void add_ranks(struct table *table, const uint32_t *ranks, size_t count,
                      const uint32_t *global, size_t global_count)
{
    struct text cell = {0};
    phrase_ranks(&cell, ranks, count);
    if (global_count) {
        text_add(&cell, " (global ");
        phrase_ranks(&cell, global, global_count);
        text_add(&cell, ")");
    }
    table_add(table, "%s", cell.chars);
}

static void print_ops(const void *message)
{
    const Colld__V1__OpsReply *reply = message;
    struct table table = table_new(
        (const char *[]){"GROUP", "CALL", "AGE", "ARRIVED", "MISSING", "ARGUMENTS", NULL});
    for (size_t i = 0; i < reply->n_ops; i++) {
        const Colld__V1__Op *op = reply->ops[i];
        table_add(&table, "%s", *op->description ? op->description : op->group);
        table_add(&table, "%s%s%s", op->call, *op->site ? " at " : "", op->site);
        table_add_duration(&table, op->age_ms * 1000000);
        add_ranks(&table, op->arrived, op->n_arrived, op->global_arrived, op->n_global_arrived);
        add_ranks(&table, op->missing, op->n_missing, op->global_missing, op->n_global_missing);
        table_add(&table, "%s", op->arguments);
    }
    table_print(&table);
    warn_of_silence(reply->silent, reply->n_silent);
}

int command_ops(const struct globals *globals, int argc, char **argv)
{
    static const char usage[] =
        "ops [GROUP]\n\nLists the operations in flight on all of a group's hosts, and who has "
        "called each." GROUP_HELP;
    return query_run(globals, argc, argv, &(struct query){"Ops", usage, print_ops});
}

static void print_peers(const void *message)
{
    const Colld__V1__PeersReply *reply = message;
    struct table table =
        table_new((const char *[]){"ID", "HOST", "ADDRESS", "GROUPS", "RANKS", "SENT", "RECEIVED",
                                   "BLOCKED", "RTT", "RESENT", "ANSWER", NULL});
    for (size_t i = 0; i < reply->n_peers; i++) {
        const Colld__V1__Peer *peer = reply->peers[i];
        table_add(&table, "%s", peer->id);
        table_add(&table, "%s", peer->host);
        table_add(&table, "%s", peer->address);
        table_add(&table, "%u", peer->groups);
        table_add(&table, "%u", peer->ranks);
        table_add_bytes(&table, peer->sent_bytes);
        table_add_bytes(&table, peer->received_bytes);
        table_add_duration(&table, peer->blocked_ns);
        table_add_duration(&table, peer->round_trip_ns);
        table_add(&table, "%" PRIu64, peer->retransmits);
        if (*peer->error)
            table_add(&table, "none: %s", peer->error);
        else
            table_add_duration(&table, peer->answer_us * 1000);
    }
    table_print(&table);
}

int command_peers(const struct globals *globals, int argc, char **argv)
{
    static const char usage[] =
        "peers\n\nLists the daemons that share a group with this one, and how soon each answers.\n"
        "The other columns are of the data links to each: bytes, the time that writes were "
        "BLOCKED,\n"
        "and TCP's round trip and RESENT segments.";
    return query_run(globals, argc, argv, &(struct query){"Peers", usage, print_peers});
}

static void print_aborted(const void *message)
{
    const Colld__V1__AbortReply *reply = message;
    printf("aborted group \"%s\" (%.8s)\n", reply->name, reply->id);
}

int command_abort(const struct globals *globals, int argc, char **argv)
{
    static const char usage[] =
        "abort GROUP [REASON]\n\nBreaks a group on all its hosts. Its calls return "
        "COLLD_ERR_ABORTED with the reason." GROUP_HELP;
    return query_run(globals, argc, argv, &(struct query){"Abort", usage, print_aborted, true});
}

static void print_trace(const void *message)
{
    const Colld__V1__TraceReply *reply = message;
    trace_print(reply);
    warn_of_silence(reply->silent, reply->n_silent);
}

int command_trace(const struct globals *globals, int argc, char **argv)
{
    static const char usage[] =
        "trace [GROUP] >FILE\n\nWrites each rank's recent calls in the JSON that Perfetto and "
        "chrome://tracing open." GROUP_HELP;
    return query_run(globals, argc, argv, &(struct query){"Trace", usage, print_trace});
}
