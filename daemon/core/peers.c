#include "daemon/core/group.h"

void peers_add_contact(struct group *group, uint32_t host)
{
    if (group->peers[host].contacted)
        return;
    group->peers[host].contacted = true;
    group->contacts = xreserve(group->contacts, &group->contact_capacity, group->contact_count + 1,
                               sizeof(uint32_t));
    group->contacts[group->contact_count++] = host;
}

void peers_watch(struct group *group)
{
    struct network *network = group->engine->executor.network;
    for (uint32_t i = 0; i < group->overlay.count; i++) {
        uint32_t host = group->overlay.stages[i].peer;
        struct route route = route_to(group->roster, host, LINK_INDEX_MESSAGES);
        peers_add_contact(group, host);
        network->watch(network, &route);
    }
}

void peers_send(struct group *group, uint32_t host, enum message_kind kind, struct iovec *parts,
                size_t count)
{
    if (group->peers[host].gone)
        return;
    peers_add_contact(group, host);
    struct message_header header = {group->roster->id, kind, group->roster->self};
    struct route route = route_to(group->roster, host, LINK_INDEX_MESSAGES);
    struct network *network = group->engine->executor.network;
    parts[0] = (struct iovec){&header, sizeof(header)};
    network->post(network, &route, parts, count);
    parts[0] = (struct iovec){0};
}

void peers_pass_down(struct group *group, enum message_kind kind, struct iovec *parts, size_t count)
{
    for (uint32_t i = 0; i < group->overlay.count; i++)
        if (group->overlay.stages[i].announces)
            peers_send(group, group->overlay.stages[i].peer, kind, parts, count);
}

void peers_flood(struct group *group, uint32_t except, enum message_kind kind, struct iovec *parts,
                 size_t count)
{
    for (uint32_t i = 0; i < group->overlay.count; i++)
        peers_add_contact(group, group->overlay.stages[i].peer);
    for (size_t i = 0; i < group->contact_count; i++)
        if (group->contacts[i] != except)
            peers_send(group, group->contacts[i], kind, parts, count);
}
