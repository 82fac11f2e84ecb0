#include "daemon/link/mesh.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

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
    list_init(&mesh->greeters);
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

int mesh_listen(struct mesh *mesh, const struct address *address, struct text *why)
{
    struct address bound = *address;
    int on = 1;
    int fd = socket(address->any.sa_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0);
    if (fd >= 0 && setsockopt(fd, SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on)) == 0 &&
        bind(fd, &address->any, address->length) == 0 && listen(fd, SOMAXCONN) == 0 &&
        getsockname(fd, &bound.any, &bound.length) == 0) {
        acceptor_open(&mesh->acceptor, mesh->control->wake.loop, fd, greet_accepted);
        return address_endpoint(&bound).port;
    }
    const char *reason = strerror(errno);
    struct endpoint endpoint = address_endpoint(address);
    char name[ADDRESS_MAX];
    endpoint_format(&endpoint, name);
    text_set(why, "cannot listen for data links on %s: %s", name, reason);
    if (fd >= 0)
        close(fd);
    return -1;
}

void mesh_on_hub_closed(struct task *task)
{
    struct mesh *mesh = container_of(task, struct hub, closer)->mesh;
    if (--mesh->hubs_open == 0)
        mesh->closed(mesh);
}

void mesh_close(struct mesh *mesh, void (*closed)(struct mesh *mesh))
{
    mesh->closed = closed;
    acceptor_close(&mesh->acceptor);
    greet_close_all(mesh);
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
    }
    return totals;
}
