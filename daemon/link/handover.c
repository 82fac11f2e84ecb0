#include "daemon/link/handover.h"

#include <inttypes.h>
#include <stdio.h>

#include "daemon/base/util.h"
#include "daemon/link/hub.h"

void mesh_announce_pause(struct mesh *mesh, uint32_t worker, uint64_t duration)
{
    struct hub *hub = &mesh->hubs[worker];
    hub_announce_pause(hub, (uint32_t)(duration / MILLISECOND));
    list_each (node, &hub->links) {
        struct link *link = container_of(node, struct link, node);
        link->pause_told_by = duration ? link->wire.out.end : 0;
    }
}

static void blame(struct obstacle *obstacle, enum obstacle_kind kind, const struct link *link,
                  const char *what)
{
    if (!obstacle_raise(obstacle, kind))
        return;
    if (*link->peer.name)
        text_set(&obstacle->what, "a link to %s %s", link->peer.name, what);
    else
        text_set(&obstacle->what, "a link to daemon %016" PRIx64 " %s", link->name.daemon, what);
}

static void check_link(const struct link *link, bool must_be_excused, struct obstacle *obstacle)
{
    const struct wire *wire = &link->wire;
    if (!wire_is_at_rest(wire) || (link->peer_protocol == 1 && wire_has_output(wire)))
        blame(obstacle, OBSTACLE_RUNNING, link, "is carrying data");
    if (!must_be_excused || link->peer_protocol == 1)
        return;
    if (link->state != LINK_OPEN)
        blame(obstacle, OBSTACLE_WAITING, link,
              "is cut, so its daemon cannot be told of the pause");
    else if (wire->confirmed < link->pause_told_by)
        blame(obstacle, OBSTACLE_RUNNING, link, "has not answered the news of the pause");
    else if (!link->pause_told_by && link->hub->worker->engine.executor.hold == HOLD_ALL)
        blame(obstacle, OBSTACLE_WAITING, link, "is new, and has not been told of the pause");
}

void mesh_find_obstacle(const struct mesh *mesh, uint32_t worker, bool must_be_excused,
                        struct obstacle *obstacle)
{
    list_each (node, &mesh->hubs[worker].links)
        check_link(container_of(node, struct link, node), must_be_excused, obstacle);
}

static Handover__Link *save_link(struct saving *saving, struct link *link)
{
    Handover__Link *saved = SAVING_NEW(saving, link);
    saved->worker = link->hub->worker->index;
    saved->peer = saving_message(saving, &colld__peer__host__descriptor);
    saved->peer->id = link->name.daemon;
    saved->peer->name = (char *)link->peer.name;
    saved->peer->data_address = (char *)link->peer.data_address;
    saved->peer->link_key = bytes_at(link->peer.link_key, LINK_KEY_BYTES);
    saved->remote_worker = link->name.remote_worker;
    saved->index = link->name.index;
    saved->id = link->id;
    saved->peer_id = link->peer_id;
    saved->peer_epoch = link->peer_epoch;
    saved->peer_timeout = link->peer_timeout;
    saved->peer_protocol = link->peer_protocol;
    saved->heard = link->heard;
    saved->excused_until = link->excused_until;
    saved->bytes_sent = link->meter.sent;
    saved->bytes_received = link->meter.received;
    saved->blocked_ns = link->meter.blocked;
    saved->wire = wire_save(saving, &link->wire);
    return saved;
}

/* A link to an older daemon just ends. No group uses it, or that would have been an obstacle. */
void mesh_save(struct saving *saving, const struct mesh *mesh)
{
    Handover__State *state = saving->state;
    struct link_totals totals = mesh_totals(mesh);
    state->counters->link_bytes_sent = totals.bytes_sent;
    state->counters->link_bytes_received = totals.bytes_received;
    state->counters->link_resumes = totals.resumes;
    for (uint32_t i = 0; i < mesh->hub_count; i++) {
        list_each (node, &mesh->hubs[i].links) {
            struct link *link = container_of(node, struct link, node);
            if (link->peer_protocol != 1)
                SAVING_ADD(saving, state, links) = save_link(saving, link);
        }
    }
    state->workers_fixed |= state->n_links > 0;
}

static void restore_link(struct mesh *mesh, const Handover__Link *saved, uint64_t now)
{
    const Colld__Peer__Host *peer = saved->peer;
    struct link *link = link_new(&mesh->hubs[saved->worker],
                                 (struct link_name){peer->id, saved->remote_worker, saved->index});
    snprintf(link->peer.name, sizeof(link->peer.name), "%s", peer->name);
    snprintf(link->peer.data_address, sizeof(link->peer.data_address), "%s", peer->data_address);
    memcpy(link->peer.link_key, peer->link_key.data, LINK_KEY_BYTES);
    link->id = saved->id;
    link->peer_id = saved->peer_id;
    link->peer_epoch = saved->peer_epoch;
    link->peer_timeout = saved->peer_timeout;
    link->peer_protocol = saved->peer_protocol;
    /* The peer's heartbeats may have been far apart, for a longer peer_timeout. */
    link->heard = max_u64(saved->heard, now - min_u64(now, mesh->peer_timeout / 2));
    link->excused_until = saved->excused_until;
    link->meter = (struct link_meter){saved->bytes_sent, saved->bytes_received, saved->blocked_ns};
    wire_restore(&link->wire, saved->wire);
    link_mark_dirty(link);
}

void mesh_restore(struct mesh *mesh, const Handover__State *state)
{
    mesh->hubs[0].bytes_sent = state->counters->link_bytes_sent;
    mesh->hubs[0].bytes_received = state->counters->link_bytes_received;
    mesh->hubs[0].resumes = state->counters->link_resumes;
    for (size_t i = 0; i < state->n_links; i++)
        restore_link(mesh, state->links[i], state->now);
}
