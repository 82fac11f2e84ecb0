#include <inttypes.h>

#include "tools/collctl/collctl.h"
#include "tools/collctl/plan.h"

#define LINKS_SHOWN_MAX 32
#define RING_SHOWN_MAX 64

static const uint32_t *ring_of(const struct plan_report *answer, const struct layout *layout,
                               uint32_t channel)
{
    return answer->rings + (size_t)channel * layout->size;
}

static void print_ring(const uint32_t *ring, const struct layout *layout, uint32_t channel)
{
    printf("ring %-5u", channel);
    for (uint32_t at = 0; at < layout->size && at < RING_SHOWN_MAX; at++) {
        bool crosses = at && layout->host_of[ring[at]] != layout->host_of[ring[at - 1]];
        printf("%s %u", crosses ? " |" : "", ring[at]);
    }
    puts(layout->size > RING_SHOWN_MAX ? " ..." : "");
}

void plan_report_print(const struct plan_report *answer, const struct plan_query *query)
{
    const struct shape *shape = &query->spec.shape;
    const struct layout *layout = &query->layout;
    printf("call       %s", kind_name(shape->kind));
    if (shape->type)
        printf(" of %" PRIu64 " %s", query->count, type_name(shape->type));
    printf(", %u rank%s on %u host%s\n", layout->size, layout->size > 1 ? "s" : "", layout->hosts,
           layout->hosts > 1 ? "s" : "");
    printf("algorithm  %s\nchannels   %u\nsteps      %u\n",
           algorithm_name(answer->choice.algorithm), answer->choice.channels, answer->choice.steps);
    for (uint32_t channel = 0; channel < answer->ring_count; channel++)
        print_ring(ring_of(answer, layout, channel), layout, channel);
    for (size_t i = 0; i < answer->link_count && i < LINKS_SHOWN_MAX; i++)
        printf("link       host %u -> host %u: %" PRIu64 " bytes\n", answer->links[i].from,
               answer->links[i].to, answer->links[i].bytes);
    if (answer->link_count > LINKS_SHOWN_MAX)
        printf("link       and %zu more\n", answer->link_count - LINKS_SHOWN_MAX);
    printf("busiest    host sends %" PRIu64 " bytes\n", answer->busiest);
    for (uint32_t i = 0; i < answer->estimate_count; i++)
        printf("estimate   %-8s %12.1f us\n", algorithm_name(answer->estimates[i].algorithm),
               (double)answer->estimates[i].nanoseconds / 1000);
}

static json_t *rings_json(const struct plan_report *answer, const struct layout *layout)
{
    json_t *rings = json_array();
    for (uint32_t channel = 0; channel < answer->ring_count; channel++) {
        json_t *ring = json_array();
        for (uint32_t at = 0; at < layout->size; at++)
            json_array_append_new(ring, json_integer(ring_of(answer, layout, channel)[at]));
        json_array_append_new(rings, ring);
    }
    return rings;
}

static json_t *links_json(const struct plan_report *answer)
{
    json_t *links = json_array();
    for (size_t i = 0; i < answer->link_count; i++) {
        const struct link_load *load = &answer->links[i];
        json_array_append_new(links, json_pack("{si si sI}", "from", (int)load->from, "to",
                                               (int)load->to, "bytes", (json_int_t)load->bytes));
    }
    return links;
}

static json_t *estimates_json(const struct plan_report *answer)
{
    json_t *estimates = json_object();
    for (uint32_t i = 0; i < answer->estimate_count; i++)
        json_object_set_new(estimates, algorithm_name(answer->estimates[i].algorithm),
                            json_integer((json_int_t)answer->estimates[i].nanoseconds));
    return estimates;
}

void plan_report_print_json(const struct plan_report *answer, const struct plan_query *query)
{
    const struct shape *shape = &query->spec.shape;
    const char *type = type_name(shape->type);
    json_print(json_pack("{ss sI ss? si si ss si si so so sI so}", "collective",
                         kind_name(shape->kind), "count", (json_int_t)(type ? query->count : 0),
                         "type", type, "ranks", (int)query->layout.size, "hosts",
                         (int)query->layout.hosts, "algorithm",
                         algorithm_name(answer->choice.algorithm), "channels",
                         (int)answer->choice.channels, "steps", (int)answer->choice.steps, "rings",
                         rings_json(answer, &query->layout), "links", links_json(answer),
                         "busiest_host_bytes", (json_int_t)answer->busiest, "estimates_ns",
                         estimates_json(answer)),
               JSON_INDENT(2));
}
