/* The metrics port: just enough HTTP for Prometheus, one GET on each connection. */
#include <stdlib.h>
#include <string.h>

#include "daemon/api/metrics.h"

#define DEFAULT_METRICS_PORT 7472
#define REQUEST_MAX 8192
#define CONNECTIONS_MAX 16
#define TIMEOUT_MS 10000

struct scrape_port {
    uv_tcp_t listener;
    struct api *api;
    struct list connections; /* oldest first */
    unsigned count;
};

struct connection {
    struct scrape_port *port; /* NULL once closing */
    struct list node;
    unsigned references;
    uv_tcp_t socket;
    uv_timer_t timer;
    uv_write_t write;
    struct text header;
    char *body;
    size_t received;
    char request[REQUEST_MAX];
};

static void release(struct connection *connection)
{
    if (--connection->references)
        return;
    free(connection->body);
    free(connection);
}

static void on_closed(uv_handle_t *handle)
{
    release(handle->data);
}

static void hang_up(struct connection *connection)
{
    if (!connection->port)
        return;
    connection->port->count--;
    connection->port = NULL;
    list_remove(&connection->node);
    uv_close((uv_handle_t *)&connection->socket, on_closed);
    uv_close((uv_handle_t *)&connection->timer, on_closed);
}

static void on_written(uv_write_t *write, int status)
{
    (void)status;
    hang_up(container_of(write, struct connection, write));
}

/* Takes the body over. */
static void respond(struct connection *connection, const char *status, char *body)
{
    connection->body = body;
    if (!connection->port)
        return;
    text_set(&connection->header,
             "HTTP/1.1 %s\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
             "Content-Length: %zu\r\nAllow: GET, HEAD\r\nConnection: close\r\n\r\n",
             status, strlen(body));
    uv_buf_t parts[] = {{connection->header.chars, connection->header.length},
                        {body, strlen(body)}};
    bool with_body = strncmp(connection->request, "HEAD ", 5) != 0;
    if (uv_write(&connection->write, (uv_stream_t *)&connection->socket, parts, 1 + with_body,
                 on_written))
        hang_up(connection);
}

static void on_rendered(void *connection, char *text)
{
    respond(connection, "200 OK", text);
    release(connection);
}

static void answer(struct connection *connection)
{
    const char *request = connection->request;
    const char *target = strchrnul(request, ' ');
    if (strncmp(request, "GET ", 4) != 0 && strncmp(request, "HEAD ", 5) != 0) {
        respond(connection, "405 Method Not Allowed", xstrdup("Use GET.\n"));
    } else if (strncmp(target, " /metrics ", 10) != 0 && strncmp(target, " /metrics?", 10) != 0) {
        respond(connection, "404 Not Found", xstrdup("colld's metrics are at /metrics.\n"));
    } else {
        struct api *api = connection->port->api;
        connection->references++;
        metrics_render(
            api, api->context->config->metrics_detail ? METRICS_OF_EVERYBODY : METRICS_OF_NOBODY,
            on_rendered, connection);
    }
}

/* The last byte stays zero. */
static void offer_room(uv_handle_t *socket, size_t wanted, uv_buf_t *room)
{
    (void)wanted;
    struct connection *connection = socket->data;
    *room = (uv_buf_t){connection->request + connection->received,
                       REQUEST_MAX - 1 - connection->received};
}

static void on_read(uv_stream_t *socket, ssize_t bytes, const uv_buf_t *room)
{
    (void)room;
    struct connection *connection = socket->data;
    if (bytes < 0) { /* also for a request that has outgrown the room */
        hang_up(connection);
        return;
    }
    connection->received += (size_t)bytes;
    if (strstr(connection->request, "\n\r\n") || strstr(connection->request, "\n\n")) {
        uv_read_stop(socket);
        answer(connection);
    }
}

static void on_timeout(uv_timer_t *timer)
{
    hang_up(timer->data);
}

static void on_connection(uv_stream_t *listener, int status)
{
    struct scrape_port *port = listener->data;
    if (status < 0)
        return;
    /* The oldest goes, so that idle connections cannot keep Prometheus out. */
    if (port->count == CONNECTIONS_MAX)
        hang_up(list_first(&port->connections, struct connection, node));
    struct connection *connection = xcalloc(1, sizeof(*connection));
    connection->port = port;
    connection->references = 2;
    list_push(&port->connections, &connection->node);
    port->count++;
    uv_tcp_init(listener->loop, &connection->socket);
    uv_timer_init(listener->loop, &connection->timer);
    connection->socket.data = connection->timer.data = connection;
    uv_timer_start(&connection->timer, on_timeout, TIMEOUT_MS, 0);
    uv_stream_t *socket = (uv_stream_t *)&connection->socket;
    if (uv_accept(listener, socket) || uv_read_start(socket, offer_room, on_read))
        hang_up(connection);
}

bool scrape_open(struct api *api, struct text *why)
{
    const char *wanted = api->context->config->metrics_listen;
    struct endpoint endpoint;
    struct address address;
    if (!*wanted)
        return true;
    if (!endpoint_parse_with(&endpoint, wanted, DEFAULT_METRICS_PORT) ||
        !address_resolve(&address, &endpoint, false, why))
        return false;
    struct scrape_port *port = api->scrape = xcalloc(1, sizeof(*port));
    port->api = api;
    list_init(&port->connections);
    uv_tcp_init(api->context->loop, &port->listener);
    port->listener.data = port;
    int error = uv_tcp_bind(&port->listener, &address.any, 0);
    if (!error)
        error = uv_listen((uv_stream_t *)&port->listener, SOMAXCONN, on_connection);
    if (!error)
        error = uv_tcp_getsockname(&port->listener, &address.any, &(int){(int)address.length});
    char name[ADDRESS_MAX];
    address_format(&address, name);
    if (error)
        text_set(why, "cannot serve metrics on %s: %s", name, uv_strerror(error));
    else
        log_info("metrics are at http://%s/metrics", name);
    return !error;
}

static void free_port(uv_handle_t *listener)
{
    free(listener->data);
}

void scrape_close(struct api *api)
{
    struct scrape_port *port = api->scrape;
    if (!port)
        return;
    while (port->count)
        hang_up(list_first(&port->connections, struct connection, node));
    uv_close((uv_handle_t *)&port->listener, free_port);
}
