#include "daemon/net/interface.h"

#include <ifaddrs.h>
#include <net/if.h>
#include <stdio.h>
#include <string.h>

/* `format` matches a line of the kernel's table that is a default route, and takes its interface.
 */
static bool routes_by_default(const char *table, const char *format, const char *interface)
{
    FILE *routes = fopen(table, "re");
    bool found = false;
    for (char line[256]; routes && !found && fgets(line, sizeof(line), routes);) {
        char name[IF_NAMESIZE];
        int matched = 0;
        found = sscanf(line, format, name, &matched) == 1 && matched && !strcmp(name, interface);
    }
    if (routes)
        fclose(routes);
    return found;
}

static bool has_default_route(const char *interface, int family)
{
    if (family == AF_INET)
        return routes_by_default("/proc/net/route", "%15s 00000000 %*s %*s %*s %*s %*s 00000000%n",
                                 interface);
    return routes_by_default("/proc/net/ipv6_route", "%*[0] 00 %*s %*s %*s %*s %*s %*s %*s %15s%n",
                             interface);
}

/* Zero if others cannot use it. */
static int merit(const struct ifaddrs *entry, const struct address *wildcard)
{
    int family = entry->ifa_addr ? entry->ifa_addr->sa_family : AF_UNSPEC;
    if (!(entry->ifa_flags & IFF_UP) || (family != AF_INET && family != wildcard->any.sa_family))
        return 0;
    struct address address = address_from(entry->ifa_addr);
    if (address_is_loopback(&address) ||
        (family == AF_INET6 && IN6_IS_ADDR_LINKLOCAL(&address.v6.sin6_addr)))
        return 0;
    /* IPv4 wins a tie: a host's IPv6 addresses are often temporary. */
    return 1 + (family == AF_INET) + 2 * !!(entry->ifa_flags & IFF_RUNNING) +
           4 * has_default_route(entry->ifa_name, family);
}

struct address interface_best_address(const struct address *wildcard)
{
    struct address best = {.v4 = {.sin_family = AF_INET, .sin_addr = {htonl(INADDR_LOOPBACK)}},
                           .length = sizeof(best.v4)};
    struct ifaddrs *entries;
    if (getifaddrs(&entries) == 0) {
        int most = 0;
        for (const struct ifaddrs *entry = entries; entry; entry = entry->ifa_next) {
            int score = merit(entry, wildcard);
            if (score > most) {
                most = score;
                best = address_from(entry->ifa_addr);
            }
        }
        freeifaddrs(entries);
    }
    address_set_port(&best, address_port(wildcard));
    return best;
}
