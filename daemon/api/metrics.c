#include "daemon/api/metrics.h"

#include <inttypes.h>
#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/context/accounting.h"
#include "daemon/context/each_worker.h"
#include "daemon/diagnosis/listing.h"
#include "daemon/inspect/snapshot.h"
#include "daemon/link/meter.h"
#include "daemon/loop/log_writer.h"
#include "proto/operator.pb-c.h"
#include "proto/support/clock.h"

/* With series of their own, the oldest first. More would let one user swamp Prometheus. */
#define GROUPS_MAX 500
#define GROUP_FIGURES 7
#define USER_FIGURES 3
/* A link is busy if it has lately carried this much, and been awaited for a quarter of the time. */
#define BUSY_LINK_BYTES (1U << 20)
#define BUSY_LINK_DIVISOR 4

typedef Colld__V1__Group Group;

struct rendering {
    struct api *api;
    int64_t whose;
    void (*done)(void *user, char *text);
    void *user;
    struct each_worker links;
    double slowest_link; /* of the busy ones, in bytes a second; zero if none is */
    FILE *out;
};

/* A name that ends in _total is a counter's. */
struct figure {
    const char *name, *help;
    double value;
};

static void declare(FILE *out, const char *name, const char *help)
{
    fprintf(out, "# HELP colld_%s %s\n# TYPE colld_%s %s\n", name, help, name,
            strstr(name, "_total") ? "counter" : "gauge");
}

static void print_label(FILE *out, const char *value)
{
    struct text clean = text_cleaned(value);
    for (const char *at = clean.chars; *at; at++) {
        if (*at == '"' || *at == '\\')
            fputc('\\', out);
        fputc(*at, out);
    }
}

static bool may_see(const struct rendering *rendering, uint32_t uid)
{
    return rendering->whose == METRICS_OF_EVERYBODY || rendering->whose == uid;
}

static void print_totals(FILE *out, const struct api *api)
{
    struct link_totals links = mesh_totals(api->context->mesh);
    uint32_t stuck = 0;
    for (uint32_t i = 0; i < api->context->self->workers; i++)
        stuck += api->context->stuck_since[i] != 0;
    const struct figure figures[] = {
        {"uptime_seconds", "Time since the daemon started.",
         (double)(clock_now() - api->context->started) / SECOND},
        {"draining", "1 once the daemon takes no new groups.",
         api->context->phase != PHASE_SERVING},
        {"cordoned", "1 while the host takes no new jobs, and lets running ones go on.",
         api->context->cordon.note.length != 0},
        {"upgrades_total", "Times that a new binary has taken over.",
         (double)api->context->upgrades},
        {"workers", "Threads that run collectives.", api->context->self->workers},
        {"workers_stuck", "Those that have not moved for two seconds.", stuck},
        {"clients", "Connections from libcolld.", api->clients->session_count},
        {"mapped_bytes", "Host memory from colld_alloc.", (double)api->clients->mapped_bytes},
        {"calls_total", "Calls that have ended.", (double)clients_count_calls(api->clients)},
        {"quota_refusals_total", "Times that a quota said no.",
         (double)api->context->quotas.refusals},
        {"log_dropped_lines_total", "Log lines that standard error did not take.",
         (double)log_writer_dropped()},
        {"log_suppressed_lines_total", "Log lines past the limit of their kind.",
         (double)log_writer_suppressed()},
        {"links", "Open data links to other daemons.", (double)links.links},
        {"link_sent_bytes_total", "Sent on data links, with framing.", (double)links.bytes_sent},
        {"link_received_bytes_total", "Received on data links, with framing.",
         (double)links.bytes_received},
        {"link_resumes_total", "Times that a link went on over a new connection.",
         (double)links.resumes},
    };
    declare(out, "build_info", "Always 1.");
    fprintf(out, "colld_build_info{version=\"" COLLD_VERSION_STRING "\",simd=\"%s\"} 1\n",
            api->context->config->simd);
    for (size_t i = 0; i < COUNT_OF(figures); i++) {
        declare(out, figures[i].name, figures[i].help);
        fprintf(out, "colld_%s %.16g\n", figures[i].name, figures[i].value);
    }
}

/* Zero stands for no value. */
static void print_optional(FILE *out, struct figure figure)
{
    declare(out, figure.name, figure.help);
    if (figure.value != 0)
        fprintf(out, "colld_%s %.16g\n", figure.name, figure.value);
}

static void print_outcomes(FILE *out, const struct ledger *ledger)
{
    declare(out, "groups_finished_total", "Groups whose last rank on this host has gone.");
    fprintf(out, "colld_groups_finished_total %" PRIu64 "\n", ledger->finished);
    declare(out, "groups_broken_total", "Groups that broke while they had ranks on this host.");
    for (uint32_t status = 0; status < LEDGER_CAUSES; status++)
        if (ledger_cause_name(status))
            fprintf(out, "colld_groups_broken_total{cause=\"%s\"} %" PRIu64 "\n",
                    ledger_cause_name(status), ledger->broken[status]);
}

static void print_group_totals(FILE *out, const Colld__V1__GroupsReply *reply)
{
    static const char *const states[] = {[COLLD__V1__GROUP_STATE__GROUP_STATE_FORMING] = "forming",
                                         [COLLD__V1__GROUP_STATE__GROUP_STATE_WORKING] = "working",
                                         [COLLD__V1__GROUP_STATE__GROUP_STATE_BROKEN] = "broken"};
    declare(out, "groups", "Groups that have ranks on this host, or are forming here.");
    for (size_t state = 1; state < COUNT_OF(states); state++) {
        size_t count = 0;
        for (size_t i = 0; i < reply->n_groups; i++)
            count += reply->groups[i]->state == state;
        fprintf(out, "colld_groups{state=\"%s\"} %zu\n", states[state], count);
    }
    uint64_t in_flight = 0;
    uint64_t oldest_ms = 0;
    uint64_t forming_ms = 0;
    for (size_t i = 0; i < reply->n_groups; i++) {
        in_flight += reply->groups[i]->in_flight;
        oldest_ms = max_u64(oldest_ms, reply->groups[i]->oldest_ms);
        if (reply->groups[i]->state == COLLD__V1__GROUP_STATE__GROUP_STATE_FORMING)
            forming_ms = max_u64(forming_ms, reply->groups[i]->age_ms);
    }
    declare(out, "calls_in_flight", "Calls that have been made and have not ended.");
    fprintf(out, "colld_calls_in_flight %" PRIu64 "\n", in_flight);
    declare(out, "oldest_call_seconds", "The age of the oldest call in flight.");
    fprintf(out, "colld_oldest_call_seconds %.3f\n", (double)oldest_ms / 1000);
    declare(out, "oldest_forming_seconds", "The age of the oldest group that is still forming.");
    fprintf(out, "colld_oldest_forming_seconds %.3f\n", (double)forming_ms / 1000);
}

static void print_users(const struct rendering *rendering)
{
    static const struct {
        const char *name, *help;
    } figures[] = {
        [QUOTA_CLIENTS] = {"user_clients", "Held against user_max_clients."},
        [QUOTA_GROUPS] = {"user_groups", "Held against user_max_groups."},
        [QUOTA_HOST_MEMORY] = {"user_memory_bytes", "Held against user_max_memory."},
        [QUOTA_GPU_MEMORY] = {"user_gpu_memory_bytes", "Held against user_max_gpu_memory."},
        [QUOTA_ALLOCATIONS] = {"user_allocations", "Held against user_max_allocations."},
        [QUOTA_CONTROL] = {"user_control_connections", "Held against user_max_control."},
        [QUOTA_CALL_MEMORY] = {"user_call_memory_bytes", "Held against user_max_call_memory."},
    };
    for (size_t quota = 0; quota < COUNT_OF(figures); quota++) {
        declare(rendering->out, figures[quota].name, figures[quota].help);
        list_each (node, &rendering->api->context->quotas.accounts) {
            const struct account *account = container_of(node, struct account, node);
            if (may_see(rendering, account->uid))
                fprintf(rendering->out, "colld_%s{uid=\"%u\"} %" PRIu64 "\n", figures[quota].name,
                        account->uid, account->used[quota]);
        }
    }
}

static struct figure user_figure(const struct user_totals *user, size_t index)
{
    const struct figure figures[USER_FIGURES] = {
        {"user_calls_total", "Calls of the user's ranks that have ended.", (double)user->calls},
        {"user_bytes_total", "The size of their buffers.", (double)user->bytes},
        {"user_worker_seconds_total", "The time that the daemon's workers spent on them.",
         (double)user->worker_ns / SECOND},
    };
    return figures[index];
}

static void print_user_totals(const struct rendering *rendering, const struct ledger *ledger)
{
    for (size_t index = 0; index < USER_FIGURES; index++) {
        struct figure figure = user_figure(&(struct user_totals){0}, index);
        declare(rendering->out, figure.name, figure.help);
        for (size_t i = 0; i < ledger->user_count; i++) {
            const struct user_totals *user = ledger->users[i];
            char uid[16] = "other";
            if (user->uid != LEDGER_OTHER_USERS)
                snprintf(uid, sizeof(uid), "%u", user->uid);
            if (may_see(rendering, user->uid))
                fprintf(rendering->out, "colld_%s{uid=\"%s\"} %.16g\n", figure.name, uid,
                        user_figure(user, index).value);
        }
    }
}

static struct figure group_figure(const Group *group, size_t index)
{
    const struct figure figures[GROUP_FIGURES] = {
        {"group_broken", "1 once the group has failed.",
         group->state == COLLD__V1__GROUP_STATE__GROUP_STATE_BROKEN},
        {"group_calls_total", "Calls of this host's ranks that have ended.", (double)group->calls},
        {"group_bytes_total", "The size of the buffers that the daemon worked on for them.",
         (double)group->bytes},
        {"group_wait_seconds_total", "Their time spent waiting for other ranks.",
         (double)group->wait_ns / SECOND},
        {"group_run_seconds_total", "Their time after that.", (double)group->run_ns / SECOND},
        {"group_calls_in_flight", "Calls that have not ended.", group->in_flight},
        {"group_oldest_call_seconds", "The age of the oldest call in flight.",
         (double)group->oldest_ms / 1000},
    };
    return figures[index];
}

static void print_groups(const struct rendering *rendering, const Colld__V1__GroupsReply *reply)
{
    FILE *out = rendering->out;
    const Group *shown[GROUPS_MAX];
    size_t count = 0;
    size_t omitted = 0;
    for (size_t i = 0; i < reply->n_groups; i++) {
        const Group *group = reply->groups[i];
        if (!*group->id || !may_see(rendering, group->uid))
            continue;
        if (count < GROUPS_MAX)
            shown[count++] = group;
        else
            omitted++;
    }
    declare(out, "groups_omitted", "Groups too many to have series of their own.");
    fprintf(out, "colld_groups_omitted %zu\n", omitted);
    for (size_t index = 0; index < GROUP_FIGURES; index++) {
        for (size_t i = 0; i < count; i++) {
            struct figure figure = group_figure(shown[i], index);
            if (i == 0)
                declare(out, figure.name, figure.help);
            fprintf(out, "colld_%s{id=\"%s\",uid=\"%u\",name=\"", figure.name, shown[i]->id,
                    shown[i]->uid);
            print_label(out, shown[i]->name);
            fprintf(out, "\"} %.16g\n", figure.value);
        }
    }
}

static void on_snapshot(void *user, struct arena *arena, const Snapshot *snapshot)
{
    struct rendering *rendering = user;
    const struct context *context = rendering->api->context;
    const Colld__V1__GroupsReply *groups = list_groups(arena, snapshot, false);
    char *text;
    size_t bytes;
    rendering->out = open_memstream(&text, &bytes);
    if (!rendering->out)
        abort(); /* out of heap, as in xmalloc() */
    print_totals(rendering->out, rendering->api);
    print_optional(rendering->out,
                   (struct figure){"certificate_expiry_timestamp_seconds",
                                   "When the daemon's certificate, or one above it, expires.",
                                   (double)context->certificate_expiry});
    print_optional(rendering->out,
                   (struct figure){"link_slowest_bytes_per_second",
                                   "How fast chunks have lately arrived on the slowest busy link.",
                                   rendering->slowest_link});
    print_outcomes(rendering->out, &context->ledger);
    print_group_totals(rendering->out, groups);
    if (rendering->whose != METRICS_OF_NOBODY) {
        print_users(rendering);
        print_user_totals(rendering, &context->ledger);
        print_groups(rendering, groups);
    }
    fclose(rendering->out);
    rendering->done(rendering->user, text);
    free(rendering);
}

static void weigh_link(void *user, const struct link_reading *link)
{
    struct rendering *rendering = user;
    if (link->recent_received < BUSY_LINK_BYTES ||
        link->recent_awaited < link->span / BUSY_LINK_DIVISOR)
        return;
    double rate = (double)link->recent_received * SECOND / (double)link->recent_awaited;
    if (rendering->slowest_link == 0 || rate < rendering->slowest_link)
        rendering->slowest_link = rate;
}

static void visit_links(struct each_worker *each, struct engine *engine)
{
    link_meters_read(each->context->mesh, engine, weigh_link,
                     container_of(each, struct rendering, links));
}

static void on_links_visited(struct each_worker *each)
{
    SnapshotRequest everything = snapshot_request_for(0);
    snapshot_take(each->context, &everything, on_snapshot,
                  container_of(each, struct rendering, links));
}

static void on_accounted(void *user)
{
    struct rendering *rendering = user;
    each_worker_start(&rendering->links, rendering->api->context);
}

void metrics_render(struct api *api, int64_t whose, void (*done)(void *user, char *text),
                    void *user)
{
    struct rendering rendering = {api, whose, done, user, {visit_links, on_links_visited}};
    accounting_update(api->context, on_accounted, xmemdup(&rendering, sizeof(rendering)));
}

static void reply_with(void *call, char *text)
{
    Colld__V1__MetricsReply reply = COLLD__V1__METRICS_REPLY__INIT;
    reply.text = text;
    rpc_reply(call, &reply);
    free(text);
}

void metrics_on_request(void *owner, struct rpc_incoming *call, const void *request)
{
    (void)request;
    SnapshotRequest visible = snapshot_request_for(rpc_caller_uid(call));
    metrics_render(owner, visible.any_uid ? METRICS_OF_EVERYBODY : (int64_t)visible.uid, reply_with,
                   call);
}
