#include "daemon/forming/locate.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"

/* Returns false unless the call came from another host, by a route that a third could use too. */
static bool find_route(const struct rpc_route *route, struct address *here, struct address *there)
{
    if (route->remote.ss_family == AF_UNSPEC)
        return false;
    *here = address_from((const struct sockaddr *)&route->local);
    *there = address_from((const struct sockaddr *)&route->remote);
    if (there->any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&there->v6.sin6_addr))
        return false;
    return !address_is_loopback(there) &&
           strcmp(address_endpoint(here).host, address_endpoint(there).host) != 0;
}

static void replace(char **field, struct address address, uint16_t port)
{
    char name[ADDRESS_MAX];
    address_set_port(&address, port);
    address_format(&address, name);
    free(*field); /* not protobuf-c's shared empty string, since it parsed */
    *field = xstrdup(name);
}

/* With no address that it listens on in `seen`, the daemon's own guess stands. */
static void settle(PeerHost *host, const struct address *seen)
{
    struct address data;
    struct address guess;
    if (!address_parse(&data, host->data_address) || !address_is_wildcard(&data) ||
        !address_parse(&guess, host->address))
        return;
    if (!seen || (data.any.sa_family == AF_INET && seen->any.sa_family != AF_INET))
        seen = &guess;
    replace(&host->address, *seen, address_port(&guess));
    replace(&host->data_address, *seen, address_port(&data));
}

void locate_caller(const struct rpc_route *route, PeerHost *host)
{
    struct address here;
    struct address there;
    if (find_route(route, &here, &there))
        settle(host, &there);
}

void locate_neighbours(struct claim *const *claims, uint32_t size)
{
    struct address here;
    struct address there;
    bool reached = false;
    for (uint32_t rank = 0; rank < size && !reached; rank++)
        reached = find_route(claims[rank]->route, &here, &there);
    for (uint32_t rank = 0; rank < size; rank++) {
        const struct claim *claim = claims[rank];
        const struct rpc_route *route = claim->route;
        struct address from = address_from((const struct sockaddr *)&route->remote);
        bool link_local =
            from.any.sa_family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&from.v6.sin6_addr);
        settle(claim->message->host, reached && !link_local ? &here : NULL);
    }
}
