#include "daemon/algo/overlay.h"

static uint32_t floor_log2(uint32_t value)
{
    return 31 - (uint32_t)__builtin_clz(value);
}

static void add_stage(struct overlay *overlay, struct stage stage)
{
    overlay->stages[overlay->count++] = stage;
}

void overlay_init(struct overlay *overlay, uint32_t hosts, uint32_t host)
{
    uint32_t cube = 1U << floor_log2(hosts);
    uint32_t pairs = hosts - cube;
    bool paired = host < 2 * pairs;
    overlay->count = 0;
    if (paired && host % 2) {
        add_stage(overlay,
                  (struct stage){.peer = host - 1, .sends = true, .receives = true, .final = true});
        return;
    }
    if (paired)
        add_stage(overlay, (struct stage){.peer = host + 1, .receives = true});
    uint32_t corner = paired ? host / 2 : host - pairs;
    for (uint32_t bit = 1; bit < cube; bit *= 2) {
        uint32_t other = corner ^ bit;
        add_stage(overlay, (struct stage){.peer = other < pairs ? other * 2 : other + pairs,
                                          .sends = true,
                                          .receives = true,
                                          .announces = corner < bit});
    }
    if (paired)
        add_stage(overlay, (struct stage){.peer = host + 1, .sends = true, .announces = true});
}

void overlay_known(uint32_t hosts, uint32_t host, uint32_t stage, uint32_t *first, uint32_t *last)
{
    uint32_t pairs = hosts - (1U << floor_log2(hosts));
    bool paired = host < 2 * pairs;
    *first = *last = host;
    if (paired && stage == 0)
        return;
    uint32_t span = 1U << (stage - paired);
    uint32_t low = (paired ? host / 2 : host - pairs) / span * span;
    uint32_t high = low + span - 1;
    *first = low < pairs ? 2 * low : low + pairs;
    *last = high < pairs ? 2 * high + 1 : high + pairs;
}

uint32_t overlay_depth(uint32_t hosts)
{
    return floor_log2(hosts) + (hosts & (hosts - 1) ? 2 : 0);
}
