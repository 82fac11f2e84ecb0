#include "daemon/link/mesh.h"

#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/link/hub.h"

void mesh_init(struct mesh *mesh, const struct host *self, uint64_t peer_timeout,
               struct mailbox *control, struct worker *workers, uint32_t count)
{
    *mesh = (struct mesh){.self = self,
                          .peer_timeout = peer_timeout,
                          .control = control,
                          .hubs_open = count,
                          .hub_count = count,
                          .hubs = xcalloc_aligned(count * sizeof(struct hub))};
    for (uint32_t i = 0; i < count; i++)
        hub_init(&mesh->hubs[i], mesh, &workers[i]);
}

void mesh_fini(struct mesh *mesh)
{
    for (uint32_t i = 0; i < mesh->hub_count; i++)
        map_fini(&mesh->hubs[i].by_name);
    free(mesh->hubs);
}

struct network *mesh_network(struct mesh *mesh, uint32_t worker)
{
    return &mesh->hubs[worker].network;
}

bool mesh_listen(struct mesh *mesh, int fd, struct address *address, struct tls *tls,
                 struct text *why)
{
    mesh->listener =
        (struct listener){&link_listener_protocol, tls, mesh->peer_timeout / MILLISECOND};
    return listener_open(&mesh->listener, mesh->control->wake.loop, fd, address, why);
}

void mesh_probe(struct mesh *mesh)
{
    for (uint32_t i = 0; i < mesh->hub_count; i++) {
        struct hub *hub = &mesh->hubs[i];
        if (hub->bytes_received && !atomic_exchange(&hub->probing, true))
            mailbox_post(&hub->worker->mailbox, &hub->prober, hub_probe);
    }
}

void mesh_on_hub_closed(struct task *task)
{
    struct mesh *mesh = container_of(task, struct hub, closer)->mesh;
    if (--mesh->hubs_open)
        return;
    listener_close(&mesh->listener); /* only now, so that links could still resume */
    mesh->closed(mesh);
}

void mesh_close(struct mesh *mesh, void (*closed)(struct mesh *mesh))
{
    mesh->closed = closed;
    for (uint32_t i = 0; i < mesh->hub_count; i++)
        mailbox_post(&mesh->hubs[i].worker->mailbox, &mesh->hubs[i].closer, hub_close);
}

struct link_totals mesh_totals(const struct mesh *mesh)
{
    struct link_totals totals = {0};
    for (uint32_t i = 0; i < mesh->hub_count; i++) {
        totals.links += mesh->hubs[i].open_links;
        totals.bytes_sent += mesh->hubs[i].bytes_sent;
        totals.bytes_received += mesh->hubs[i].bytes_received;
        totals.resumes += mesh->hubs[i].resumes;
    }
    return totals;
}
