/* What is served over gRPC and HTTP. `struct api` is the `owner` in every method of this folder,
 * which runs on the control thread, but for grpc_attachment.h. */
#pragma once

#include "daemon/clients/session.h"
#include "daemon/context/context.h"

struct api {
    struct context *context;
    struct clients *clients;
    /* Starts to drain, if it has not, and returns when that will end at the latest. */
    uint64_t (*drain)(struct api *api, const char *cause);
    /* Answers an UpgradeRequest from someone who may ask. */
    void (*upgrade)(struct api *api, struct rpc_incoming *call, const void *request);

    const struct rpc_method *methods;
    struct list health_watches, grpc_ranks, errands, drain_waiters;
    uint32_t trials_for_peers;
    struct scrape_port *scrape;
    int streams_owing; /* gRPC ranks whose results are still on their way out */
};

/* control.c. The caller fills in the fields above `methods`. */
void api_init(struct api *api);
bool api_open(struct api *api, struct text *why);
/* Takes over a connection to the control socket. */
void api_serve(struct api *api, int fd);
struct rpc_service api_for_peers(struct context *context);

/* scrape.c. These do nothing unless metrics_listen is set. */
bool scrape_open(struct api *api, struct text *why);
void scrape_close(struct api *api);

/* The methods, as in `struct rpc_method`. */
typedef void api_method(void *owner, struct rpc_incoming *call, const void *request);
api_method devices_on_request, health_on_check, diagnose_on_groups, diagnose_on_ops,
    diagnose_on_peers, diagnose_on_why, diagnose_on_trace, abort_on_request;
api_method cluster_on_status, cluster_on_groups, cluster_on_why, ping_on_request;
/* For other daemons, so their `owner` is the `struct forming`. */
api_method ping_on_describe, ping_on_trial;
typedef void api_stream(void *owner, struct rpc_incoming *call);
api_stream grpc_rank_open, health_open_watch, reflection_open;

/* A call that is being answered by asking other hosts. Taking `node` out of its list ends it. */
struct errand {
    struct list node;
    struct rpc_incoming *call;
};

/* Refuses the call if its user has too many. */
bool errand_begin(struct errand *errand, struct api *api, struct rpc_incoming *call);

/* Ends every rank that is a gRPC stream. */
void grpc_ranks_drop(struct api *api, const char *reason);
/* Tells those who watch the daemon's health. */
void health_changed(struct api *api);
/* The same for a group that does not exist and for one that is another user's. */
void diagnose_refuse_unknown(struct rpc_incoming *call, const char *group);

/* A FileDescriptorSet of the public API, which the build makes (mk/grpc.mk). */
extern const uint8_t reflection_descriptors[];
extern const size_t reflection_descriptors_bytes;
