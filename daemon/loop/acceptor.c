#include "daemon/loop/acceptor.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/list.h"
#include "daemon/base/log.h"

#define PAUSE_MS 1000
#define WAIT_MS 2
#define BATCH 64

static void on_readable(uv_poll_t *poll, int status, int events);

static void resume(uv_timer_t *pause)
{
    uv_poll_start(&container_of(pause, struct acceptor, pause)->poll, UV_READABLE, on_readable);
}

static void pause_for(struct acceptor *acceptor, uint64_t milliseconds)
{
    uv_poll_stop(&acceptor->poll);
    uv_timer_start(&acceptor->pause, resume, milliseconds, 0);
}

static void on_readable(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    struct acceptor *acceptor = container_of(poll, struct acceptor, poll);
    if (acceptor->must_wait && acceptor->must_wait(acceptor)) {
        pause_for(acceptor, WAIT_MS);
        return;
    }
    for (int i = 0; i < BATCH; i++) {
        int fd = accept4(acceptor->fd, NULL, NULL, SOCK_NONBLOCK | SOCK_CLOEXEC);
        if (fd >= 0) {
            acceptor->accepted(acceptor, fd);
            continue;
        }
        if (errno != EAGAIN && errno != EINTR && errno != ECONNABORTED) {
            log_warning("cannot accept connections for now: %s", strerror(errno));
            pause_for(acceptor, PAUSE_MS);
        }
        return;
    }
}

void acceptor_open(struct acceptor *acceptor, uv_loop_t *loop, int fd,
                   void (*accepted)(struct acceptor *, int))
{
    acceptor->fd = fd;
    acceptor->accepted = accepted;
    uv_timer_init(loop, &acceptor->pause);
    uv_poll_init(loop, &acceptor->poll, fd);
    resume(&acceptor->pause);
}

void acceptor_close(struct acceptor *acceptor)
{
    if (!acceptor->accepted)
        return;
    acceptor->accepted = NULL;
    uv_close((uv_handle_t *)&acceptor->poll, NULL);
    uv_close((uv_handle_t *)&acceptor->pause, NULL);
    close(acceptor->fd);
}
