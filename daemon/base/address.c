#include "daemon/base/address.h"

#include <netdb.h>
#include <stdio.h>
#include <string.h>

#include "proto/support/units.h"
#include "proto/version.h"

bool endpoint_parse(struct endpoint *endpoint, const char *string)
{
    return endpoint_parse_with(endpoint, string, DEFAULT_PORT);
}

bool endpoint_parse_with(struct endpoint *endpoint, const char *string, uint16_t default_port)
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
    uint64_t port = default_port;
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
    *address = address_from(found->ai_addr);
    freeaddrinfo(found);
    return true;
}

bool address_parse(struct address *address, const char *string)
{
    struct endpoint endpoint;
    struct text why;
    return endpoint_parse(&endpoint, string) && address_resolve(address, &endpoint, true, &why);
}

struct address address_from(const struct sockaddr *raw)
{
    struct address address = {.length = raw->sa_family == AF_INET6 ? sizeof(address.v6)
                                                                   : sizeof(address.v4)};
    memcpy(&address.v6, raw, address.length);
    if (raw->sa_family != AF_INET6 || !IN6_IS_ADDR_V4MAPPED(&address.v6.sin6_addr))
        return address;
    struct address plain = {.v4 = {AF_INET, address.v6.sin6_port}, .length = sizeof(plain.v4)};
    plain.v4.sin_addr.s_addr = address.v6.sin6_addr.s6_addr32[3];
    return plain;
}

bool address_of_peer(struct address *address, int fd)
{
    struct address raw = {.length = sizeof(raw.v6)};
    bool connected = getpeername(fd, &raw.any, &raw.length) == 0;
    *address = address_from(&raw.any);
    return connected;
}

void address_format(const struct address *address, char out[ADDRESS_MAX])
{
    struct endpoint endpoint = address_endpoint(address);
    endpoint_format(&endpoint, out);
}

uint16_t address_port(const struct address *address)
{
    return ntohs(address->any.sa_family == AF_INET ? address->v4.sin_port : address->v6.sin6_port);
}

void address_set_port(struct address *address, uint16_t port)
{
    if (address->any.sa_family == AF_INET)
        address->v4.sin_port = htons(port);
    else
        address->v6.sin6_port = htons(port);
}

struct endpoint address_endpoint(const struct address *address)
{
    struct endpoint endpoint = {"?", address_port(address)};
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
