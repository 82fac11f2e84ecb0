#include "daemon/process/lifecycle.h"

#include <inttypes.h>
#include <signal.h>

#include "daemon/process/systemd.h"
#include "proto/support/clock.h"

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

void lifecycle_open(struct lifecycle *lifecycle, uv_loop_t *loop)
{
    signal(SIGPIPE, SIG_IGN);
    for (size_t i = 0; i < COUNT_OF(caught); i++) {
        uv_signal_init(loop, &lifecycle->signals[i]);
        lifecycle->signals[i].data = lifecycle;
        uv_signal_start(&lifecycle->signals[i], on_signal, caught[i]);
    }
}

void lifecycle_ready(struct lifecycle *lifecycle)
{
    sd_notifyf(false, "READY=1\nSTATUS=Serving %s", lifecycle->settings->config.socket);
}

void lifecycle_close(struct lifecycle *lifecycle)
{
    sd_notify(false, "STOPPING=1");
    /* Closing a handle restores the default action, and a repeated SIGTERM would then cut the
     * flushing of the links short. A second SIGINT is meant to. */
    for (size_t i = 0; i < COUNT_OF(caught); i++) {
        uv_close((uv_handle_t *)&lifecycle->signals[i], NULL);
        if (caught[i] != SIGINT)
            signal(caught[i], SIG_IGN);
    }
}
