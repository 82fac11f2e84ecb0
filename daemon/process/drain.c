#include "daemon/process/drain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <systemd/sd-daemon.h>
#include <unistd.h>

#include "daemon/api/health.h"
#include "daemon/base/util.h"
#include "daemon/process/count_calls.h"
#include "proto/operator.pb-c.h"
#include "proto/support/clock.h"

#define POLL_MS 10
/* Stopping cancels gRPC calls, so the answer to a request gets this long to leave. */
#define ANSWER_MS 200
/* Calls that were still in their queues at the start count too. A worker that has been visited
 * twice, a poll apart, has heard their doorbells and taken them. */
#define SETTLING_ROUNDS 2

struct drain {
    struct census census;
    uv_timer_t timer;
    uint64_t deadline;
    unsigned settling; /* rounds before the count means anything */
    bool closed;
};

static void on_timer(uv_timer_t *timer)
{
    census_start(&container_of(timer, struct drain, timer)->census);
}

static void on_counted(struct census *census)
{
    struct drain *drain = container_of(census, struct drain, census);
    if (drain->closed)
        return;
    bool busy = census->calls || census->service->streams_owing;
    bool waiting = drain->settling || (busy && clock_now() < drain->deadline);
    if (drain->settling) {
        drain->settling--;
        census->before = clock_now();
    }
    if (waiting) {
        uv_update_time(drain->timer.loop);
        uv_timer_start(&drain->timer, on_timer, POLL_MS, 0);
        return;
    }
    if (census->calls)
        log_warning("drain_timeout has passed, with %" PRIu64 " calls still in flight",
                    census->calls);
    census->service->stop(census->service);
}

static void begin(struct service *service, const char *cause, uint64_t delay_ms)
{
    if (service->drain)
        return;
    log_info("stopping on %s", cause);
    sd_notifyf(false, "STOPPING=1\nSTATUS=Draining\nEXTEND_TIMEOUT_USEC=%" PRIu64,
               (service->config->drain_timeout + 30 * SECOND) / MICROSECOND);
    struct drain *drain = service->drain = xcalloc(1, sizeof(*drain));
    drain->census = (struct census){.service = service, .done = on_counted};
    drain->settling = list_empty(&service->joins) ? 0 : SETTLING_ROUNDS;
    drain->deadline = clock_now() + service->config->drain_timeout;
    uv_timer_init(service->loop, &drain->timer);
    uv_timer_start(&drain->timer, on_timer, delay_ms, 0);
    health_changed(service);
}

void drain_start(struct service *service, const char *cause)
{
    begin(service, cause, 0);
}

void drain_close(struct service *service)
{
    if (!service->drain)
        return;
    service->drain->closed = true;
    uv_close((uv_handle_t *)&service->drain->timer, NULL);
}

void drain_fini(struct service *service)
{
    free(service->drain);
}

void drain_on_request(void *context, struct rpc_incoming *call, const void *request)
{
    (void)request;
    struct service *service = context;
    uid_t uid = rpc_caller_uid(call);
    if (uid != 0 && uid != geteuid()) {
        rpc_refuse(call, RPC_PERMISSION_DENIED, "only root and the daemon's own user may drain it");
        return;
    }
    struct text cause;
    text_set(&cause, "a request from uid %u", uid);
    if (!service->closed)
        begin(service, cause.chars, ANSWER_MS);
    uint64_t deadline = service->drain ? service->drain->deadline : 0;
    Colld__V1__DrainReply reply = COLLD__V1__DRAIN_REPLY__INIT;
    reply.limit_ms = div_up(deadline - min_u64(deadline, clock_now()), MILLISECOND);
    rpc_reply(call, &reply);
}
