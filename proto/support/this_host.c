#include "proto/support/this_host.h"

#include <ifaddrs.h>
#include <limits.h>
#include <netdb.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

bool names_loopback(const char *host)
{
    return strncmp(host, "127.", 4) == 0 || strcmp(host, "::1") == 0 ||
           strncmp(host, "[::1]", 5) == 0 || strcmp(host, "localhost") == 0 ||
           strncmp(host, "localhost:", 10) == 0;
}

/* Empty unless it is an IP address. */
static void format_address(const struct sockaddr *address, char text[NI_MAXHOST])
{
    if (!address || getnameinfo(address,
                                address->sa_family == AF_INET ? sizeof(struct sockaddr_in)
                                                              : sizeof(struct sockaddr_in6),
                                text, NI_MAXHOST, NULL, 0, NI_NUMERICHOST))
        *text = '\0';
}

static bool is_own_address(const struct sockaddr *address)
{
    char wanted[NI_MAXHOST];
    char own[NI_MAXHOST];
    struct ifaddrs *interfaces;
    format_address(address, wanted);
    if (!*wanted || getifaddrs(&interfaces))
        return false;
    bool found = names_loopback(wanted) || strcmp(wanted, "0.0.0.0") == 0;
    for (const struct ifaddrs *interface = interfaces; interface; interface = interface->ifa_next) {
        format_address(interface->ifa_addr, own);
        found |= strcmp(own, wanted) == 0;
    }
    freeifaddrs(interfaces);
    return found;
}

bool names_this_host(const char *host)
{
    char own[HOST_NAME_MAX + 1];
    struct addrinfo *addresses;
    if (gethostname(own, sizeof(own)) == 0 && strcasecmp(own, host) == 0)
        return true;
    if (getaddrinfo(host, NULL, &(struct addrinfo){.ai_socktype = SOCK_STREAM}, &addresses))
        return false;
    bool found = false;
    for (const struct addrinfo *entry = addresses; entry && !found; entry = entry->ai_next)
        found = is_own_address(entry->ai_addr);
    freeaddrinfo(addresses);
    return found;
}

uint64_t namespace_id(const char *kind)
{
    char path[32];
    struct stat status;
    snprintf(path, sizeof(path), "/proc/self/ns/%s", kind);
    return stat(path, &status) ? 0 : status.st_ino;
}

void add_boot_id(struct text *text)
{
    char id[14];
    FILE *file = fopen("/proc/sys/kernel/random/boot_id", "re");
    if (file && fgets(id, sizeof(id), file))
        text_add(text, "%s", id);
    if (file)
        fclose(file);
}
