#include "tools/collctl/plan.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/algo/overlay.h"
#include "daemon/algo/plan.h"
#include "daemon/base/util.h"
#include "tools/collctl/collctl.h"

/* Sets `bytes[peer]` to what `host` sends there in the agreement. */
static void count_doubling(const struct plan_query *query, uint32_t host, uint64_t *bytes)
{
    const struct layout *layout = &query->layout;
    struct overlay overlay;
    overlay_init(&overlay, layout->hosts, host);
    for (uint32_t stage = 0; stage < overlay.count; stage++) {
        uint32_t first;
        uint32_t last;
        uint64_t start;
        uint64_t end;
        uint64_t unused;
        overlay_known(layout->hosts, host, stage, &first, &last);
        plan_payload_range(&query->spec, layout, first, &start, &unused);
        plan_payload_range(&query->spec, layout, last, &unused, &end);
        if (overlay.stages[stage].sends)
            bytes[overlay.stages[stage].peer] += end - start;
    }
}

static void count_plan(const struct plan_query *query, struct choice choice, uint32_t host,
                       uint64_t *bytes)
{
    uint32_t count = layout_count(&query->layout, host);
    struct party *parties = xcalloc(count, sizeof(*parties));
    const uint64_t **counts = xcalloc(count, sizeof(uint64_t *));
    for (uint32_t party = 0; party < count; party++)
        counts[party] = query->spec.counts;
    struct plan *plan = plan_new(&(struct plan_request){.spec = query->spec,
                                                        .algorithm = choice.algorithm,
                                                        .channels = choice.channels,
                                                        .layout = &query->layout,
                                                        .tuning = &query->settings.config.tuning,
                                                        .host = host,
                                                        .workers = 1,
                                                        .party_count = count,
                                                        .parties = parties,
                                                        .party_counts = counts});
    for (const struct strand *strand = plan->strands; strand < plan->strands + plan->strand_count;
         strand++) {
        for (const struct step *step = strand->steps; step < strand->steps + strand->step_count;
             step++) {
            bool wide = strand->operands[step->first_operand].wide;
            if (step->kind == STEP_SEND)
                bytes[step->peer] += step->count * (wide ? 4 : type_size(query->spec.shape.type));
        }
    }
    plan_free(plan);
    free(parties);
    free(counts);
}

static void add_links(struct plan_report *answer, const struct plan_query *query)
{
    uint32_t hosts = query->layout.hosts;
    uint64_t *bytes = xcalloc(hosts, sizeof(uint64_t));
    size_t capacity = 0;
    for (uint32_t host = 0; host < hosts; host++) {
        uint64_t total = 0;
        memset(bytes, 0, hosts * sizeof(uint64_t));
        if (answer->choice.algorithm == ALGORITHM_DOUBLING)
            count_doubling(query, host, bytes);
        else
            count_plan(query, answer->choice, host, bytes);
        for (uint32_t peer = 0; peer < hosts; peer++) {
            if (!bytes[peer])
                continue;
            total += bytes[peer];
            answer->links = xreserve(answer->links, &capacity, answer->link_count + 1,
                                     sizeof(struct link_load));
            answer->links[answer->link_count++] = (struct link_load){host, peer, bytes[peer]};
        }
        answer->busiest = max_u64(answer->busiest, total);
    }
    free(bytes);
}

static void add_rings(struct plan_report *answer, const struct plan_query *query)
{
    const struct layout *layout = &query->layout;
    answer->ring_count = answer->choice.channels;
    answer->rings = xcalloc((size_t)answer->ring_count * layout->size, sizeof(uint32_t));
    uint32_t *next = answer->rings;
    for (uint32_t channel = 0; channel < answer->ring_count; channel++) {
        for (uint32_t hop = 0; hop < layout->hosts; hop++) {
            uint32_t host = ring_host(layout->hosts, channel, 0, hop);
            uint32_t count = layout_count(layout, host);
            for (uint32_t at = 0; at < count; at++)
                *next++ = layout_rank(layout, host,
                                      ring_device(&query->settings.config.tuning, count, channel,
                                                  answer->ring_count, at));
        }
    }
}

static void explain(const struct plan_query *query, bool json)
{
    const struct call_spec *spec = &query->spec;
    const struct layout *layout = &query->layout;
    struct plan_report answer = {.choice =
                                     cost_choose(spec, layout, &query->settings.config.tuning)};
    if (answer.choice.algorithm == ALGORITHM_RING)
        add_rings(&answer, query);
    add_links(&answer, query);
    for (unsigned other = ALGORITHM_DIRECT; layout->hosts > 1 && other <= ALGORITHM_DOUBLING;
         other++)
        if (spec_allows(spec, other))
            answer.estimates[answer.estimate_count++] =
                cost_estimate(spec, layout, &query->settings.config.tuning, other);
    if (json)
        plan_report_print_json(&answer, query);
    else
        plan_report_print(&answer, query);
    free(answer.rings);
    free(answer.links);
}

int command_plan(const struct globals *globals, int argc, char **argv)
{
    if (argc == 1) {
        plan_query_print_help(stderr);
        return EXIT_USAGE;
    }
    struct plan_query query;
    struct text why;
    int status = EXIT_SUCCESS;
    bool valid = plan_query_init(&query, argc - 1, argv + 1, &why);
    if (query.wants_help)
        plan_query_print_help(stdout);
    else if (valid)
        explain(&query, globals->json);
    else
        status = complain(EXIT_USAGE, "plan: %s", why.chars);
    plan_query_fini(&query);
    return status;
}
