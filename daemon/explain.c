#include "daemon/explain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "daemon/algo/cost.h"
#include "daemon/algo/overlay.h"
#include "daemon/algo/plan.h"
#include "daemon/base/util.h"
#include "daemon/explain_options.h"

#define LINKS_SHOWN_MAX 32
#define RING_SHOWN_MAX 64

/* Sets `bytes[peer]` to what `host` sends there in the agreement. */
static void count_doubling(const struct question *question, uint32_t host, uint64_t *bytes)
{
    const struct layout *layout = &question->layout;
    struct overlay overlay;
    overlay_init(&overlay, layout->hosts, host);
    for (uint32_t stage = 0; stage < overlay.count; stage++) {
        uint32_t first;
        uint32_t last;
        uint64_t start;
        uint64_t end;
        uint64_t unused;
        overlay_known(layout->hosts, host, stage, &first, &last);
        plan_payload_range(&question->spec, layout, first, &start, &unused);
        plan_payload_range(&question->spec, layout, last, &unused, &end);
        if (overlay.stages[stage].sends)
            bytes[overlay.stages[stage].peer] += end - start;
    }
}

static void count_plan(const struct question *question, struct choice choice, uint32_t host,
                       uint64_t *bytes)
{
    uint32_t count = layout_count(&question->layout, host);
    struct party *parties = xcalloc(count, sizeof(*parties));
    const uint64_t **counts = xcalloc(count, sizeof(uint64_t *));
    for (uint32_t party = 0; party < count; party++)
        counts[party] = question->spec.counts;
    struct plan *plan = plan_new(&(struct plan_request){.spec = question->spec,
                                                        .algorithm = choice.algorithm,
                                                        .channels = choice.channels,
                                                        .layout = &question->layout,
                                                        .tuning = question->tuning,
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
                bytes[step->peer] +=
                    step->count * (wide ? 4 : type_size(question->spec.shape.type));
        }
    }
    plan_free(plan);
    free(parties);
    free(counts);
}

static void print_links(const struct question *question, struct choice choice)
{
    uint32_t hosts = question->layout.hosts;
    uint64_t *bytes = xcalloc(hosts, sizeof(uint64_t));
    uint64_t links = 0;
    uint64_t busiest = 0;
    for (uint32_t host = 0; host < hosts; host++) {
        uint64_t total = 0;
        memset(bytes, 0, hosts * sizeof(uint64_t));
        if (choice.algorithm == ALGORITHM_DOUBLING)
            count_doubling(question, host, bytes);
        else
            count_plan(question, choice, host, bytes);
        for (uint32_t peer = 0; peer < hosts; peer++) {
            total += bytes[peer];
            if (bytes[peer] && links++ < LINKS_SHOWN_MAX)
                printf("link       host %u -> host %u: %" PRIu64 " bytes\n", host, peer,
                       bytes[peer]);
        }
        busiest = max_u64(busiest, total);
    }
    if (links > LINKS_SHOWN_MAX)
        printf("link       and %" PRIu64 " more\n", links - LINKS_SHOWN_MAX);
    printf("busiest    host sends %" PRIu64 " bytes\n", busiest);
    free(bytes);
}

static void print_ring(const struct question *question, struct choice choice, uint32_t channel)
{
    const struct layout *layout = &question->layout;
    uint32_t shown = 0;
    printf("ring %-5u", channel);
    for (uint32_t hop = 0; hop < layout->hosts && shown < RING_SHOWN_MAX; hop++) {
        uint32_t host = ring_host(layout->hosts, channel, 0, hop);
        uint32_t count = layout_count(layout, host);
        printf("%s", hop ? " |" : "");
        for (uint32_t at = 0; at < count; at++, shown++)
            printf(" %u",
                   layout_rank(layout, host,
                               ring_device(question->tuning, count, channel, choice.channels, at)));
    }
    puts(shown < layout->size ? " ..." : "");
}

static void print_plan(const struct question *question)
{
    const struct call_spec *spec = &question->spec;
    const struct layout *layout = &question->layout;
    struct choice choice = cost_choose(spec, layout, question->tuning, false);
    printf("call       %s", kind_name(spec->shape.kind));
    if (spec->shape.type)
        printf(" of %" PRIu64 " %s", question->count, type_name(spec->shape.type));
    printf(", %u ranks on %u host%s\n", layout->size, layout->hosts, layout->hosts > 1 ? "s" : "");
    printf("algorithm  %s\nchannels   %u\nsteps      %u\n", algorithm_name(choice.algorithm),
           choice.channels, choice.steps);
    for (uint32_t channel = 0; choice.algorithm == ALGORITHM_RING && channel < choice.channels;
         channel++)
        print_ring(question, choice, channel);
    print_links(question, choice);
    for (unsigned other = ALGORITHM_DIRECT; layout->hosts > 1 && other < ALGORITHM_END; other++)
        if (spec_allows(spec, other))
            printf("estimate   %-8s %12.1f us\n", algorithm_name(other),
                   (double)cost_estimate(spec, layout, question->tuning, other).nanoseconds / 1000);
}

int explain_plan(struct config *config, char **words)
{
    struct question question;
    struct text why;
    if (!*words || strcmp(*words, "--help") == 0) {
        question_print_help(*words ? stdout : stderr);
        return *words ? EXIT_SUCCESS : 2;
    }
    bool valid = question_init(&question, config, words, &why);
    if (valid)
        print_plan(&question);
    else
        fprintf(stderr, "plan: %s\n", why.chars);
    question_fini(&question);
    return valid ? EXIT_SUCCESS : 2;
}
