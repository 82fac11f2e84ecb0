#include "daemon/algo/layout.h"

#include <stdlib.h>

#include "daemon/base/util.h"

bool layout_init(struct layout *layout, const uint32_t *host_of, uint32_t size, uint32_t hosts)
{
    *layout = (struct layout){.size = size, .hosts = hosts};
    layout->host_of = xmemdup(host_of, size * sizeof(uint32_t));
    layout->slot_of = xcalloc(size, sizeof(uint32_t));
    layout->ranks = xcalloc(size, sizeof(uint32_t));
    layout->first = xcalloc(hosts + 1, sizeof(uint32_t));
    bool valid = size > 0;
    for (uint32_t rank = 0; valid && rank < size; rank++) {
        valid = host_of[rank] < hosts;
        if (valid)
            layout->slot_of[rank] = layout->first[host_of[rank] + 1]++;
    }
    for (uint32_t host = 0; valid && host < hosts; host++) {
        valid = layout->first[host + 1] > 0;
        layout->first[host + 1] += layout->first[host];
    }
    for (uint32_t rank = 0; valid && rank < size; rank++)
        layout->ranks[layout->first[host_of[rank]] + layout->slot_of[rank]] = rank;
    if (!valid)
        layout_fini(layout);
    return valid;
}

void layout_fini(struct layout *layout)
{
    free(layout->host_of);
    free(layout->slot_of);
    free(layout->ranks);
    free(layout->first);
    *layout = (struct layout){0};
}

uint32_t ring_host(uint32_t hosts, uint32_t channel, uint32_t host, int64_t hops)
{
    int64_t at = ((int64_t)host + (channel % 2 ? -hops : hops)) % hosts;
    return (uint32_t)(at < 0 ? at + hosts : at);
}

uint32_t ring_device(const struct tuning *tuning, uint32_t devices, uint32_t channel,
                     uint32_t channels, uint32_t position)
{
    int64_t offset = (int64_t)(channel * max_u64(1, devices / channels)) * (channel % 2 ? -1 : 1);
    if (tuning->ring_offset_count)
        offset = tuning->ring_offsets[channel % tuning->ring_offset_count];
    uint32_t device = (uint32_t)((position + llabs(offset)) % devices);
    return offset < 0 ? devices - 1 - device : device;
}
