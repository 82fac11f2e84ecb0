#include "daemon/process/ports.h"

#include <string.h>

#include "daemon/api/api.h"
#include "daemon/config/load.h"
#include "daemon/net/interface.h"
#include "daemon/net/ucx.h"

static bool is_safe(const struct config *config, const struct address *listen, struct text *why)
{
    if (address_is_loopback(listen) || config_wants_tls(config) || config->insecure)
        return true;
    text_set(why,
             "listening on %s would trust anyone who can reach it; set tls_ca, tls_cert and "
             "tls_key (`collctl certs` makes them), or on a private network set insecure = yes "
             "(--insecure)",
             config->listen);
    return false;
}

static bool leaves_next_port(const char *setting, const char *value, struct text *why)
{
    struct endpoint endpoint;
    if (!endpoint_parse(&endpoint, value) || endpoint.port < UINT16_MAX)
        return true;
    text_set(why, "data links use the port after the one in %s, so that must be lower", setting);
    return false;
}

static bool wants_ucx(const struct config *config)
{
    return strcmp(config->transport, "ucx") == 0;
}

static bool settings_fit(const struct config *config, struct text *why)
{
    if (wants_ucx(config) && config_wants_tls(config) && config->encrypt_data) {
        text_set(why, "UCX cannot encrypt, so with TLS, transport = ucx needs encrypt_data = no");
        return false;
    }
    return leaves_next_port("listen", config->listen, why) &&
           leaves_next_port("advertise", config->advertise, why);
}

static bool can_be_dialled(const struct config *config, const struct address *advertised,
                           struct text *why)
{
    if (address_is_wildcard(advertised))
        text_set(why, "advertise = %s is a wildcard, which nobody can dial", config->advertise);
    return !address_is_wildcard(advertised);
}

/* A name that does not resolve now may do so later, so that is no mistake. */
static bool listens_safely(const struct config *config, struct text *why)
{
    struct endpoint endpoint;
    struct address address;
    return !*config->listen || config_wants_tls(config) || config->insecure ||
           !endpoint_parse(&endpoint, config->listen) ||
           !address_resolve(&address, &endpoint, false, why) || is_safe(config, &address, why);
}

bool ports_check(const struct config *config, struct text *why)
{
    struct address advertised;
    return settings_fit(config, why) && listens_safely(config, why) &&
           (!address_parse(&advertised, config->advertise) ||
            can_be_dialled(config, &advertised, why)) &&
           (!wants_ucx(config) || ucx_check(why));
}

/* This may block, but the daemon is not serving yet. A port of zero means that none was given. */
static bool resolve(const char *setting, const char *value, uint16_t default_port,
                    struct address *address, struct text *why)
{
    struct endpoint endpoint;
    struct text reason = {0};
    if (!endpoint_parse_with(&endpoint, value, default_port) ||
        !address_resolve(address, &endpoint, false, &reason)) {
        text_set(why, "%s = %s: %s", setting, value, reason.chars);
        return false;
    }
    if (address_is_loopback(address) && !address_parse(&(struct address){0}, value) &&
        strcmp(endpoint.host, "localhost") != 0)
        log_warning("%s = %s resolves to %s, which other hosts cannot reach; name an address, or "
                    "listen on [::]",
                    setting, value, address_endpoint(address).host);
    return true;
}

static bool find_advertised(const struct config *config, struct address *address, struct text *why)
{
    return resolve("advertise", config->advertise, 0, address, why) &&
           can_be_dialled(config, address, why);
}

/* A wildcard stays in the data address. That asks a group's coordinator to put in the address that
 * it sees this daemon at (forming/locate.h). */
static void publish(struct host *self, struct address control, struct address data,
                    const struct address *advertised)
{
    if (advertised) {
        uint16_t port = address_port(advertised);
        uint16_t control_port = port ? port : address_port(&control);
        uint16_t data_port = port ? port + 1 : address_port(&data);
        control = data = *advertised;
        address_set_port(&control, control_port);
        address_set_port(&data, data_port);
    } else if (address_is_wildcard(&control)) {
        control = interface_best_address(&control);
    }
    address_format(&control, self->address);
    address_format(&data, self->data_address);
}

/* A socket that listens already, or -1 and the address for a new one. */
struct port {
    int fd;
    struct address address;
};

static bool listen_on(struct ports *ports, struct context *context, struct port *control,
                      struct port *data, struct text *why)
{
    const struct config *config = context->config;
    struct mesh *mesh = context->mesh;
    if (!is_safe(config, &control->address, why) ||
        !certificates_open(&ports->certificates, context, why))
        return false;
    mesh->ucx = ports->ucx = wants_ucx(config) ? ucx_open(why) : NULL;
    return (ports->ucx || !wants_ucx(config)) &&
           tunnels_open(&ports->tunnels, &context->chores, context->rpc, api_for_peers(context),
                        ports->certificates.tls, config->peer_timeout / MILLISECOND, control->fd,
                        &control->address, why) &&
           mesh_listen(mesh, data->fd, &data->address,
                       config->encrypt_data ? ports->certificates.tls : NULL, why);
}

bool ports_open(struct ports *ports, struct context *context, struct host *self, struct text *why)
{
    const struct config *config = context->config;
    struct port control = {-1};
    struct address advertised;
    if (!*config->listen)
        return true;
    if (!resolve("listen", config->listen, DEFAULT_PORT, &control.address, why) ||
        (*config->advertise && !find_advertised(config, &advertised, why)))
        return false;
    struct port data = control;
    uint16_t port = address_port(&control.address);
    address_set_port(&data.address, port ? port + 1 : 0);
    if (!listen_on(ports, context, &control, &data, why))
        return false;
    publish(self, control.address, data.address, *config->advertise ? &advertised : NULL);
    return true;
}

static struct port inherited_port(int fd)
{
    struct port port = {fd, {.length = sizeof(struct sockaddr_in6)}};
    getsockname(fd, &port.address.any, &port.address.length);
    return port;
}

bool ports_inherit(struct ports *ports, struct context *context,
                   const Handover__Listeners *listeners, struct text *why)
{
    if (listeners->control_port < 0)
        return true;
    struct port control = inherited_port(listeners->control_port);
    struct port data = inherited_port(listeners->data_port);
    return listen_on(ports, context, &control, &data, why);
}

void ports_close(struct ports *ports)
{
    certificates_close(&ports->certificates);
    tunnels_close(&ports->tunnels);
}

void ports_fini(struct ports *ports)
{
    certificates_fini(&ports->certificates);
    ucx_close(ports->ucx);
}
