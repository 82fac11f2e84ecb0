/* The state of what is served over gRPC and HTTP. It is the `owner` in every method of this folder,
 * which runs on the control thread, but for grpc_attachment.h. */
#ifndef API_API_H
#define API_API_H

#include "daemon/clients/session.h"
#include "daemon/context/context.h"

struct api {
    struct context *context;
    const struct clients *clients;
    /* Starts to drain, if it has not, and returns when that will end at the latest. */
    uint64_t (*drain)(struct api *api, const char *cause);

    const struct rpc_method *methods;
    struct list admissions, health_watches;
    struct scrape_port *scrape;
    int streams_owing; /* gRPC ranks whose results are still on their way out */
};

#endif
