#include "daemon/link/meter.h"

#include <string.h>

#include "daemon/base/util.h"
#include "daemon/link/hub.h"

#define PERIOD (10 * SECOND)

static uint64_t now_of(const struct link *link)
{
    return link->hub->worker->engine.now;
}

static uint64_t since(const struct link *link, uint64_t time)
{
    return now_of(link) - min_u64(now_of(link), time);
}

/* Since the last read, if that ended within a frame. */
static uint64_t awaited(const struct link *link)
{
    return link->wire.unreceived || buffer_size(&link->wire.in) ? since(link, link->heard) : 0;
}

static uint64_t blocked(const struct link *link)
{
    return link->meter.blocked_since ? since(link, link->meter.blocked_since) : 0;
}

static void forget_old(struct link_meter *meter, uint64_t now)
{
    uint64_t period = now / PERIOD;
    for (uint64_t i = 0; i < min_u64(period - meter->period, 2); i++)
        memset(&meter->recent[(period - i) % 2], 0, sizeof(*meter->recent));
    meter->period = period;
}

void link_meter_input(struct link *link, uint64_t bytes)
{
    struct link_meter *meter = &link->meter;
    forget_old(meter, now_of(link));
    meter->received += bytes;
    meter->recent[meter->period % 2].received += bytes;
    meter->recent[meter->period % 2].awaited += awaited(link);
}

void link_meter_output(struct link *link, uint64_t bytes)
{
    link->meter.sent += bytes;
    link->meter.blocked += blocked(link);
    link->meter.blocked_since = 0;
}

void link_meter_blocked(struct link *link)
{
    if (!link->meter.blocked_since)
        link->meter.blocked_since = now_of(link);
}

static struct link_reading read_meter(struct link *link)
{
    struct link_meter *meter = &link->meter;
    forget_old(meter, now_of(link));
    struct link_reading reading = {
        .daemon = link->name.daemon,
        .sent = meter->sent,
        .received = meter->received,
        .blocked = meter->blocked + blocked(link),
        .span = PERIOD + now_of(link) % PERIOD,
        .recent_received = meter->recent[0].received + meter->recent[1].received,
        .recent_awaited = meter->recent[0].awaited + meter->recent[1].awaited + awaited(link)};
    if (link->state >= LINK_OPEN)
        stream_measure(link->connection.stream, &reading.round_trip, &reading.retransmits);
    return reading;
}

void link_meters_read(const struct mesh *mesh, const struct engine *engine,
                      void (*take)(void *user, const struct link_reading *reading), void *user)
{
    for (uint32_t i = 0; i < mesh->hub_count; i++) {
        struct hub *hub = &mesh->hubs[i];
        if (&hub->worker->engine != engine)
            continue;
        list_each (node, &hub->links) {
            struct link_reading reading = read_meter(container_of(node, struct link, node));
            take(user, &reading);
        }
    }
}
