#include "daemon/process/lifecycle.h"

#include <inttypes.h>
#include <signal.h>

#include "daemon/process/systemd.h"
#include "proto/support/clock.h"

#define PINGS_PER_TIMEOUT 3

static const int caught[] = {SIGINT, SIGTERM, SIGHUP};

static void reload(struct lifecycle *lifecycle)
{
    struct text why;
    sd_notifyf(false, "RELOADING=1\nMONOTONIC_USEC=%" PRIu64, clock_monotonic() / MICROSECOND);
    if (!config_reload(lifecycle->settings, &why))
        log_error("the settings stay as they were: %s", why.chars);
    log_set_level(lifecycle->settings->config.log_level);
    lifecycle->reload(lifecycle);
    log_info("reloaded on SIGHUP");
    sd_notify(false, "READY=1");
}

static void on_signal(uv_signal_t *handle, int number)
{
    struct lifecycle *lifecycle = handle->data;
    if (number == SIGTERM) {
        drain_start(lifecycle->drain, "SIGTERM", 0);
    } else if (number == SIGINT) {
        log_info("stopping at once on SIGINT");
        lifecycle->stop(lifecycle);
    } else if (lifecycle->context->phase == PHASE_SERVING) {
        reload(lifecycle);
    }
}

static void on_workers_answered(struct each_worker *ping)
{
    ping->context = NULL;
    sd_notify(false, "WATCHDOG=1");
}

static void on_watchdog(uv_timer_t *timer)
{
    struct lifecycle *lifecycle = container_of(timer, struct lifecycle, watchdog);
    if (!lifecycle->ping.context)
        each_worker_start(&lifecycle->ping, lifecycle->context);
}

void lifecycle_open(struct lifecycle *lifecycle, uv_loop_t *loop)
{
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(caught); i++) {
        uv_signal_init(loop, &lifecycle->signals[i]);
        lifecycle->signals[i].data = lifecycle;
        uv_signal_start(&lifecycle->signals[i], on_signal, caught[i]);
    }
    uv_timer_init(loop, &lifecycle->watchdog);
    lifecycle->ping = (struct each_worker){.done = on_workers_answered};
}

void lifecycle_ready(struct lifecycle *lifecycle)
{
    sd_notifyf(false, "READY=1\nSTATUS=Serving %s", lifecycle->settings->config.socket);
    uint64_t microseconds;
    if (sd_watchdog_enabled(false, &microseconds) <= 0)
        return;
    uint64_t period = max_u64(1, microseconds / 1000 / PINGS_PER_TIMEOUT);
    uv_timer_start(&lifecycle->watchdog, on_watchdog, period, period);
}

void lifecycle_close(struct lifecycle *lifecycle)
{
    sd_notify(false, "STOPPING=1");
    uv_close((uv_handle_t *)&lifecycle->watchdog, NULL);
    /* Closing a handle restores the default action, and a repeated SIGTERM would then cut the
     * flushing of the links short. A second SIGINT is meant to. */
    for (size_t i = 0; i < COUNT_OF(caught); i++) {
        uv_close((uv_handle_t *)&lifecycle->signals[i], NULL);
        if (caught[i] != SIGINT)
            signal(caught[i], SIG_IGN);
    }
}
