#include "daemon/api/admission.h"

#include <fcntl.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"

/* gRPC owns the connection, so its end is seen through a second descriptor. */
struct admission {
    struct list node;
    struct charge charge;
    int fd;
    uv_poll_t poll;
};

static void on_closed(uv_handle_t *poll)
{
    free(poll->data);
}

static void admission_close(struct admission *admission)
{
    list_remove(&admission->node);
    quota_return(&admission->charge);
    uv_close((uv_handle_t *)&admission->poll, on_closed);
    close(admission->fd);
}

static void on_disconnect(uv_poll_t *poll, int status, int events)
{
    (void)status;
    (void)events;
    admission_close(poll->data);
}

bool admission_grant(struct api *api, int fd)
{
    struct ucred caller;
    struct charge charge = {0};
    struct text why;
    int watched = -1;
    /* Root is not counted, so that it can always find out what is wrong. */
    if (getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &caller, &(socklen_t){sizeof(caller)}) ||
        !quota_take(&api->context->quotas, caller.uid, QUOTA_CONTROL, caller.uid != 0, &charge,
                    &why) ||
        (watched = fcntl(fd, F_DUPFD_CLOEXEC, 0)) < 0) {
        quota_return(&charge);
        close(fd);
        return false;
    }
    struct admission *admission = xmalloc(sizeof(*admission));
    *admission = (struct admission){.charge = charge, .fd = watched};
    list_push(&api->admissions, &admission->node);
    uv_poll_init(api->context->loop, &admission->poll, watched);
    admission->poll.data = admission;
    uv_poll_start(&admission->poll, UV_DISCONNECT, on_disconnect);
    return true;
}

void admission_close_all(struct api *api)
{
    while (!list_empty(&api->admissions))
        admission_close(list_first(&api->admissions, struct admission, node));
}
