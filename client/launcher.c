#include "proto/support/launcher.h"

#include <sys/socket.h>

#include "client/error.h"
#include "client/group.h"
#include "proto/support/this_host.h"

static struct launch_site find_site(const colld_client *client, const char *coordinator)
{
    struct ucred daemon = {0};
    /* The pid is zero if this namespace does not hold the daemon. */
    getsockopt(client->fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){sizeof(daemon)});
    return (struct launch_site){
        .coordinator = coordinator,
        .daemon_address = client->address,
        .has_own_network = client->network ? client->network != namespace_id("net") : !daemon.pid,
        .has_own_pids = !daemon.pid};
}

colld_status colld_join_env(colld_client *client, const colld_join_options *options,
                            colld_group **group)
{
    struct launched launched;
    struct text why;
    colld_status status = join_begin(&options, group);
    if (!status)
        status = client_check(client);
    if (status)
        return status;
    struct launch_site site = find_site(client, options->coordinator);
    if (!launcher_read(&launched, &site, &why))
        return error_set(COLLD_ERR_INVALID, "%s", why.chars);
    colld_join_options completed = *options;
    completed.coordinator = launched.coordinator.chars;
    return colld_join(client, launched.name.chars, launched.rank, launched.size, &completed, group);
}
