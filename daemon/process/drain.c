#include "daemon/process/drain.h"

#include <inttypes.h>

#include "daemon/api/maintenance.h"
#include "daemon/process/systemd.h"
#include "proto/support/clock.h"

#define POLL_MS 10
/* Calls that were still in their queues at the start count too. A worker that has been visited
 * twice, a poll apart, has heard their doorbells and taken them. */
#define SETTLING_ROUNDS 2

static void on_timer(uv_timer_t *timer)
{
    struct drain *drain = container_of(timer, struct drain, timer);
    drain->calls = 0;
    each_worker_start(&drain->count, drain->api->context);
}

static void count_calls(struct each_worker *count, struct engine *engine)
{
    struct drain *drain = container_of(count, struct drain, count);
    drain->calls += engine_count_calls(engine, drain->before);
}

static void on_reported(uv_timer_t *timer)
{
    struct drain *drain = container_of(timer, struct drain, timer);
    if (maintenance_report_drained(drain->api))
        uv_timer_start(timer, on_reported, DRAIN_ANSWER_MS, 0);
    else
        drain->done(drain);
}

static void on_counted(struct each_worker *count)
{
    struct drain *drain = container_of(count, struct drain, count);
    if (count->context->phase == PHASE_STOPPING)
        return;
    bool busy = drain->calls || count->incomplete || drain->api->streams_owing;
    bool waiting = drain->settling || (busy && clock_now() < drain->deadline);
    if (drain->settling) {
        drain->settling--;
        drain->before = clock_now();
    }
    if (waiting) {
        uv_update_time(drain->timer.loop);
        uv_timer_start(&drain->timer, on_timer, POLL_MS, 0);
        return;
    }
    if (drain->calls)
        log_warning("drain_timeout has passed, with %" PRIu64 " calls still in flight",
                    drain->calls);
    on_reported(&drain->timer);
}

void drain_open(struct drain *drain)
{
    drain->count = (struct each_worker){count_calls, on_counted};
    uv_timer_init(drain->api->context->loop, &drain->timer);
}

void drain_start(struct drain *drain, const char *cause, uint64_t delay_ms)
{
    struct context *context = drain->api->context;
    if (context->phase != PHASE_SERVING)
        return;
    context->phase = PHASE_DRAINING;
    log_info("stopping on %s", cause);
    sd_notifyf(false, "STOPPING=1\nSTATUS=Draining\nEXTEND_TIMEOUT_USEC=%" PRIu64,
               (context->config->drain_timeout + 30 * SECOND) / MICROSECOND);
    drain->settling = list_empty(&context->forming.joins) ? 0 : SETTLING_ROUNDS;
    drain->deadline = clock_now() + context->config->drain_timeout;
    uv_timer_start(&drain->timer, on_timer, delay_ms, 0);
    health_changed(drain->api);
}

void drain_close(struct drain *drain)
{
    uv_close((uv_handle_t *)&drain->timer, NULL);
}
