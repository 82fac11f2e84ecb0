#include "daemon/process/watchdog.h"

#include <stdlib.h>
#include <unistd.h>

#include "daemon/process/systemd.h"

#define PULSES_PER_TIMEOUT 5
/* One pulse may pass before a worker is asked, and one more before its silence is seen. */
#define STUCK_PULSES (PULSES_PER_TIMEOUT - 2)
#define PINGS_PER_SYSTEMD_TIMEOUT 3

static void on_answered(struct each_worker *ping)
{
    if (container_of(ping, struct watchdog, ping)->supervised && !ping->incomplete)
        sd_notify(false, "WATCHDOG=1");
}

void watchdog_ping(struct watchdog *watchdog)
{
    if (!watchdog->ping.running)
        each_worker_start(&watchdog->ping, watchdog->api->context);
}

static void check_workers(struct watchdog *watchdog)
{
    struct context *context = watchdog->api->context;
    struct text why;
    bool stuck = each_worker_find_stuck(
        context, context->config->peer_timeout / PULSES_PER_TIMEOUT * STUCK_PULSES, &why);
    if (stuck && !watchdog->reported)
        log_error("%s, so every rank here gets an error; restart the daemon", why.chars);
    watchdog->reported = stuck;
    if (!stuck)
        return;
    clients_drop_ranks(watchdog->clients, why.chars);
    grpc_ranks_drop(watchdog->api, why.chars);
    if (context->phase != PHASE_SERVING) {
        log_flush();
        _exit(EXIT_FAILURE);
    }
}

static void on_pulse(uv_timer_t *timer)
{
    struct watchdog *watchdog = container_of(timer, struct watchdog, timer);
    struct context *context = watchdog->api->context;
    clients_pulse(watchdog->clients);
    check_workers(watchdog);
    /* A daemon that stops has no joins, but its workers have yet to see their ranks off. */
    if (watchdog->supervised || !list_empty(&context->forming.joins) ||
        context->phase == PHASE_STOPPING)
        watchdog_ping(watchdog);
    if (context->phase != PHASE_STOPPING)
        watchdog->pulsed(watchdog);
}

void watchdog_open(struct watchdog *watchdog)
{
    struct context *context = watchdog->api->context;
    uint64_t period = context->config->peer_timeout / PULSES_PER_TIMEOUT;
    uint64_t microseconds;
    watchdog->supervised = sd_watchdog_enabled(false, &microseconds) > 0;
    if (watchdog->supervised)
        period = min_u64(period, microseconds * MICROSECOND / PINGS_PER_SYSTEMD_TIMEOUT);
    uint64_t period_ms = max_u64(1, period / MILLISECOND);
    watchdog->ping.done = on_answered;
    uv_timer_init(context->loop, &watchdog->timer);
    uv_timer_start(&watchdog->timer, on_pulse, period_ms, period_ms);
}

void watchdog_suit_clients(struct watchdog *watchdog)
{
    uint64_t period_ms = uv_timer_get_repeat(&watchdog->timer);
    list_each (node, &watchdog->clients->sessions) {
        uint64_t silence = container_of(node, struct session, node)->silence;
        if (silence)
            period_ms = min_u64(period_ms, silence / PULSES_PER_TIMEOUT / MILLISECOND);
    }
    uv_timer_start(&watchdog->timer, on_pulse, 0, period_ms);
}

void watchdog_close(struct watchdog *watchdog)
{
    uv_close((uv_handle_t *)&watchdog->timer, NULL);
}
