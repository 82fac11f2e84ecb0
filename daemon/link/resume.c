/* Keeping a link alive: heartbeats, when to dial again, and when to give up.
 *
 * Either end dials again as soon as it finds the connection cut. A refusal, or another daemon's
 * answer, means that the peer has died. Anything else is tried again until the peer has been silent
 * for peer_timeout. */
#include <inttypes.h>
#include <stdio.h>

#include "daemon/base/log.h"
#include "daemon/base/util.h"
#include "daemon/link/hub.h"
#include "proto/support/clock.h"

#define HEARTBEATS_PER_TIMEOUT 10
#define HEARTBEAT_MAX SECOND
/* An outage may begin a heartbeat after the last word, and end just after a dial that failed. */
#define HEARTBEATS_OF_GRACE 3
#define HEARTBEATS_UNHEARD 5
#define PAUSE_MAX (120 * SECOND)
/* A chunk is copied if that costs less than to wait for its acknowledgement. */
#define COPY_LIMIT (64U << 10)
#define LONG_PATH MILLISECOND

uint64_t link_heartbeat(uint64_t peer_timeout)
{
    return min_u64(peer_timeout / HEARTBEATS_PER_TIMEOUT, HEARTBEAT_MAX);
}

static uint64_t own_heartbeat(const struct link *link)
{
    return link_heartbeat(link->hub->mesh->peer_timeout);
}

void link_note_cut(struct link *link, const char *reason)
{
    link->cut_at = clock_now();
    snprintf(link->cut_by, sizeof(link->cut_by), "%.*s", (int)sizeof(link->cut_by) - 1, reason);
}

void link_note_pause(struct link *link)
{
    link->wire.heard_pause = false;
    link->excused_until = clock_now() + min_u64(link->wire.pause_ms * MILLISECOND, PAUSE_MAX);
}

void link_cut(struct link *link)
{
    const struct wire *wire = &link->wire;
    bool all_said = wire->said_goodbye && wire->confirmed == wire->out.end;
    bool distrusted = link->connection.stream && link->connection.stream->refused;
    if (link->peer_protocol == 1 || all_said || distrusted) {
        link_fail(link);
        return;
    }
    if (link->state >= LINK_OPEN)
        link_note_cut(link, wire->failure);
    link_disconnect(link);
    /* At once, and then after 1, 2, 4 ms and so on. */
    uint64_t delay = link->retries ? MILLISECOND << min_u64(link->retries - 1, 20) : 0;
    delay = min_u64(delay, own_heartbeat(link));
    link->retries++;
    link->dial_at = clock_now() + delay;
    if (delay)
        hub_tick_within(link->hub, delay);
    else
        link_mark_dirty(link);
}

/* The host's clock serves as the epoch, since it goes on growing in the daemon's next binary. */
struct link_position link_position(struct link *link)
{
    struct hub *hub = link->hub;
    hub->epoch = max_u64(hub->epoch + 1, clock_monotonic());
    return (struct link_position){link->id, link->peer_id, hub->epoch, link->wire.received};
}

static void report_resumed(struct link *link)
{
    struct text peer;
    if (*link->peer.name)
        text_set(&peer, "%s at %s", link->peer.name, link->peer.data_address);
    else
        text_set(&peer, "daemon %016" PRIx64, link->name.daemon);
    link->hub->resumes++;
    if (link->cut_at)
        log_info("a link to %s has resumed after %" PRIu64 " ms: %s", peer.chars,
                 (link->since - link->cut_at) / MILLISECOND, link->cut_by);
}

bool link_resume(struct link *link, struct link_position theirs)
{
    struct wire *wire = &link->wire;
    if (!wire_resume(wire, theirs.received)) {
        link_fail(link);
        return false;
    }
    if (link->peer_id) {
        report_resumed(link);
        wire_ping(wire);
    }
    link->peer_id = theirs.id;
    link->peer_epoch = theirs.epoch;
    *wire->failure = '\0';
    wire->resumes = true;
    wire->copy_limit = link->round_trip >= LONG_PATH ? FRAME_MAX_CHUNK : COPY_LIMIT;
    return true;
}

/* If this worker was the one that stood still, the peer's pings are waiting in the socket. */
static bool has_unread(const struct link *link)
{
    return link->connection.stream && stream_has_input(link->connection.stream);
}

static bool is_lost(const struct link *link, uint64_t now)
{
    uint64_t grace = link->wire.resumes ? HEARTBEATS_OF_GRACE * own_heartbeat(link) : 0;
    return now >= link->heard + link->hub->mesh->peer_timeout + grace &&
           now >= link->excused_until && !has_unread(link);
}

static void give_up(struct link *link)
{
    struct text last = {0};
    if (link->state < LINK_OPEN && *link->wire.failure)
        text_set(&last, " (%s)", link->wire.failure);
    wire_set_failure(
        &link->wire, "%s for %" PRIu64 " ms (peer_timeout), so its daemon is frozen or cut off%s",
        link->state >= LINK_OPEN || link->peer_id ? "it has been silent" : "it has not answered",
        link->hub->mesh->peer_timeout / MILLISECOND, last.chars);
    link_fail(link);
}

/* A stopping daemon waits out an outage for the sake of what has not reached the peer's host. */
static bool is_worth_waiting_for(const struct link *link)
{
    return link->wire.resumes && link->wire.confirmed < link->wire.owed &&
           (link->state < LINK_OPEN || stream_is_stalled(link->connection.stream));
}

/* After an outage, TCP's back-off may leave a connection idle for as long again, so a new one is
 * quicker. What TCP cannot see, such as a fault in a proxy or in UCX, takes longer to suspect. */
static bool is_stuck(const struct link *link, uint64_t now)
{
    if (!link->connection.stream || link->peer_protocol == 1)
        return false;
    uint64_t quiet_since = max_u64(link->heard, link->since);
    bool is_open = link->state >= LINK_OPEN;
    uint64_t heartbeat = own_heartbeat(link);
    if (now < quiet_since + (is_open ? 2 : 1) * heartbeat || has_unread(link))
        return false;
    uint64_t patience =
        is_open ? HEARTBEATS_UNHEARD * heartbeat : link->hub->mesh->peer_timeout / 2;
    return stream_is_stalled(link->connection.stream) ||
           (link->wire.resumes && now >= quiet_since + patience);
}

void link_tick(struct link *link, uint64_t now)
{
    struct hub *hub = link->hub;
    if (hub->closing_until && now >= hub->closing_until && !is_worth_waiting_for(link)) {
        wire_set_failure(&link->wire, "this daemon is stopping");
        link_fail(link);
    } else if (is_lost(link, now)) {
        give_up(link);
    } else if (is_stuck(link, now)) {
        wire_set_failure(&link->wire, "the connection got no answer");
        link->retries = 0; /* it has waited already */
        link_cut(link);
    } else if (link->state != LINK_WAITING) {
        link_check_idle(link, now);
        if (now >= link->spoke + link_heartbeat(link->peer_timeout))
            link_ping(link);
    } else if (now >= link->dial_at) {
        link_mark_dirty(link);
    } else {
        hub_tick_within(hub, link->dial_at - now);
    }
}
