#include "daemon/process/lifecycle.h"

#include <errno.h>
#include <inttypes.h>
#include <signal.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "daemon/process/systemd.h"
#include "proto/support/clock.h"

static sigset_t handled_signals(void)
{
    sigset_t signals;
    sigemptyset(&signals);
    sigaddset(&signals, SIGINT);
    sigaddset(&signals, SIGTERM);
    sigaddset(&signals, SIGHUP);
    return signals;
}

void lifecycle_block_signals(void)
{
    sigset_t signals = handled_signals();
    pthread_sigmask(SIG_SETMASK, &signals, NULL);
}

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

static void on_signal(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct lifecycle *lifecycle = container_of(poll, struct lifecycle, poll);
    struct signalfd_siginfo received;
    if (read(lifecycle->signals, &received, sizeof(received)) != sizeof(received))
        return;
    if (received.ssi_signo == SIGTERM) {
        drain_start(lifecycle->drain, "SIGTERM", 0);
    } else if (received.ssi_signo == SIGINT) {
        log_info("stopping at once on SIGINT");
        lifecycle->stop(lifecycle);
    } else if (lifecycle->context->phase == PHASE_SERVING) {
        reload(lifecycle);
    }
}

int lifecycle_open(struct lifecycle *lifecycle, uv_loop_t *loop)
{
    signal(SIGPIPE, SIG_IGN);
    sigset_t signals = handled_signals();
    lifecycle->signals = signalfd(-1, &signals, SFD_NONBLOCK | SFD_CLOEXEC);
    if (lifecycle->signals < 0)
        return errno;
    return -(uv_poll_init(loop, &lifecycle->poll, lifecycle->signals)
                 ?: uv_poll_start(&lifecycle->poll, UV_READABLE, on_signal));
}

void lifecycle_ready(struct lifecycle *lifecycle)
{
    sd_notifyf(false, "READY=1\nSTATUS=Serving %s", lifecycle->settings->config.socket);
}

void lifecycle_close(struct lifecycle *lifecycle)
{
    sd_notify(false, "STOPPING=1");
    uv_close((uv_handle_t *)&lifecycle->poll, NULL);
    close(lifecycle->signals);
    /* A second SIGINT may cut the flushing of the links short, but a repeated SIGTERM may not. */
    sigset_t interrupt;
    sigemptyset(&interrupt);
    sigaddset(&interrupt, SIGINT);
    signal(SIGINT, SIG_IGN); /* discards one that came before now */
    signal(SIGINT, SIG_DFL);
    pthread_sigmask(SIG_UNBLOCK, &interrupt, NULL);
}
