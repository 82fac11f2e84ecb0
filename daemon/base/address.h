/* Network addresses as text: "host", "host:port", "[v6]", "[v6]:port" or a bare IPv6 address. */
#pragma once

#include <netinet/in.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <sys/socket.h>

#include "proto/support/text.h"

#define ADDRESS_MAX 272

struct endpoint {
    char host[256];
    uint16_t port;
};

struct address {
    union {
        struct sockaddr any;
        struct sockaddr_in v4;
        struct sockaddr_in6 v6;
    };
    socklen_t length;
};

/* A missing port is the default one. */
bool endpoint_parse(struct endpoint *endpoint, const char *string);
bool endpoint_parse_with(struct endpoint *endpoint, const char *string, uint16_t default_port);
void endpoint_format(const struct endpoint *endpoint, char out[ADDRESS_MAX]);

/* Unless `numeric`, this may block on a name server. */
bool address_resolve(struct address *address, const struct endpoint *endpoint, bool numeric,
                     struct text *why);
/* Of a numeric host only. */
bool address_parse(struct address *address, const char *string);
/* From an IPv4 or IPv6 socket address. IPv4 that is dressed as IPv6 becomes plain IPv4. */
struct address address_from(const struct sockaddr *raw);
bool address_of_peer(struct address *address, int fd);

void address_format(const struct address *address, char out[ADDRESS_MAX]);
uint16_t address_port(const struct address *address);
void address_set_port(struct address *address, uint16_t port);
struct endpoint address_endpoint(const struct address *address);
bool address_is_loopback(const struct address *address);
bool address_is_wildcard(const struct address *address);
