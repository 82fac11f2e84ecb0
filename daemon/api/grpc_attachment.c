#include "daemon/api/grpc_attachment.h"

#include <stdlib.h>

#include "daemon/base/util.h"

struct abortion {
    struct task task;
    struct inline_seat *seat;
    struct text reason;
};

static struct inline_seat *seat_of(struct member_ops *ops)
{
    return container_of(ops, struct inline_seat, ops);
}

static void hand_back(struct task *task)
{
    struct inline_call *call = container_of(task, struct inline_call, task);
    if (call->seat->owner)
        call->seat->finished(call->seat->owner, call);
    else
        inline_call_free(call);
}

static void on_complete(struct member_ops *ops, struct call *completed)
{
    struct inline_seat *seat = seat_of(ops);
    struct inline_call *call = container_of(completed, struct inline_call, call);
    if (completed->outcome.status)
        call->error = xstrdup(seat->cause);
    seat->seat.worker->calls++;
    mailbox_post(seat->seat.service->mailbox, &call->task, hand_back);
}

static void on_broken(struct member_ops *ops, colld_status status, const char *cause)
{
    (void)status;
    seat_of(ops)->cause = xstrdup(cause);
    text_clean(seat_of(ops)->cause);
}

static void on_released(struct member_ops *ops)
{
    seat_released(&seat_of(ops)->seat);
}

static void attach(struct seat *seat)
{
    struct inline_seat *own = container_of(seat, struct inline_seat, seat);
    member_attach(seat->member, &own->ops, own->windows);
}

/* Calls come by the same mailbox as the departure, so none can follow it. */
static void detach(struct seat *seat)
{
    (void)seat;
}

static void seat_free(struct seat *seat)
{
    struct inline_seat *own = container_of(seat, struct inline_seat, seat);
    free(own->windows);
    free(own->cause);
    free(own);
}

struct inline_seat *inline_seat_new(struct service *service, const struct roster *roster)
{
    static const struct seat_kind kind = {attach, detach, seat_free};
    /* Nothing is staged, so these stay address space, and the client needs no `copy`. */
    char *windows = malloc(member_window_bytes(&service->workers->engine.limits, &roster->tuning));
    if (!windows)
        return NULL;
    struct inline_seat *seat = xcalloc(1, sizeof(*seat));
    seat_init(&seat->seat, &kind, service, roster);
    seat->ops =
        (struct member_ops){.complete = on_complete, .broken = on_broken, .released = on_released};
    seat->windows = windows;
    return seat;
}

static void submit_on_worker(struct task *task)
{
    struct inline_call *call = container_of(task, struct inline_call, task);
    seat_submit(&call->seat->seat, &call->call);
}

void inline_seat_submit(struct inline_seat *seat, struct inline_call *call)
{
    call->seat = seat;
    mailbox_post(&seat->seat.worker->mailbox, &call->task, submit_on_worker);
}

static void abort_on_worker(struct task *task)
{
    struct abortion *abortion = container_of(task, struct abortion, task);
    member_abort(abortion->seat->seat.member, abortion->reason.chars);
    free(abortion);
}

void inline_seat_abort(struct inline_seat *seat, const char *reason)
{
    struct abortion *abortion = xmalloc(sizeof(*abortion));
    abortion->seat = seat;
    text_set(&abortion->reason, "%s", reason);
    mailbox_post(&seat->seat.worker->mailbox, &abortion->task, abort_on_worker);
}
