#include "daemon/base/address.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "proto/units.h"
#include "proto/version.h"

bool endpoint_parse(struct endpoint *endpoint, const char *string)
{
    static const char allowed[] =
        "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789.-_:%";
    const char *colon = strchr(string, ':');
    const char *rest = colon && !strchr(colon + 1, ':') ? colon : string + strlen(string);
    size_t length = (size_t)(rest - string);
    if (*string == '[') {
        rest = strchr(++string, ']');
        if (!rest)
            return false;
        length = (size_t)(rest++ - string);
    }
    uint64_t port = DEFAULT_PORT;
    if (!length || length >= sizeof(endpoint->host) || strspn(string, allowed) < length ||
        (*rest && (*rest != ':' || !parse_number(rest + 1, &port) || port > UINT16_MAX)))
        return false;
    snprintf(endpoint->host, sizeof(endpoint->host), "%.*s", (int)length, string);
    endpoint->port = (uint16_t)port;
    return true;
}

void endpoint_format(const struct endpoint *endpoint, char out[ADDRESS_MAX])
{
    snprintf(out, ADDRESS_MAX, strchr(endpoint->host, ':') ? "[%s]:%u" : "%s:%u", endpoint->host,
             endpoint->port);
}

bool address_resolve(struct address *address, const struct endpoint *endpoint, bool numeric,
                     struct text *why)
{
    struct addrinfo hints = {.ai_socktype = SOCK_STREAM,
                             .ai_flags = AI_NUMERICSERV | (numeric ? AI_NUMERICHOST : 0)};
    struct addrinfo *found;
    char port[8];
    snprintf(port, sizeof(port), "%u", endpoint->port);
    int error = getaddrinfo(endpoint->host, port, &hints, &found);
    if (error) {
        text_set(why, "cannot resolve \"%s\": %s", endpoint->host, gai_strerror(error));
        return false;
    }
    *address = (struct address){.length = found->ai_addrlen};
    memcpy(&address->v6, found->ai_addr, found->ai_addrlen);
    freeaddrinfo(found);
    return true;
}

struct endpoint address_endpoint(const struct address *address)
{
    struct endpoint endpoint = {
        "?",
        ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port)};
    getnameinfo(&address->any, address->length, endpoint.host, sizeof(endpoint.host), NULL, 0,
                NI_NUMERICHOST);
    return endpoint;
}

bool address_is_loopback(const struct address *address)
{
    if (address->any.sa_family == AF_INET)
        return ntohl(address->v4.sin_addr.s_addr) >> 24 == IN_LOOPBACKNET;
    return IN6_IS_ADDR_LOOPBACK(&address->v6.sin6_addr);
}

bool address_is_wildcard(const struct address *address)
{
    if (address->any.sa_family == AF_INET)
        return address->v4.sin_addr.s_addr == htonl(INADDR_ANY);
    return IN6_IS_ADDR_UNSPECIFIED(&address->v6.sin6_addr);
}
