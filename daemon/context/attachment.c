#include "daemon/context/attachment.h"

#include <stdlib.h>

#include "daemon/core/describe.h"
#include "daemon/core/fault.h"
#include "proto/support/clock.h"

void seat_init(struct seat *seat, const struct seat_kind *kind, struct service *service,
               const struct roster *roster)
{
    *seat = (struct seat){.kind = kind,
                          .service = service,
                          .worker = &service->workers[roster_worker(roster, roster->self, 0)]};
    service_hold(service);
}

static void on_start(struct task *task)
{
    group_start(container_of(task, struct seat, start)->member->group);
}

void seat_start(struct seat *seat)
{
    mailbox_post(&seat->worker->mailbox, &seat->start, on_start);
}

void seat_submit(struct seat *seat, struct call *call)
{
    /* The turn may have begun long before the call was made, and its timeout must not. */
    struct engine *engine = &seat->worker->engine;
    engine->now = max_u64(engine->now, clock_now());
    member_submit(seat->member, call);
}

/* Other hosts may have formed the group all the same, so they are told. */
static void break_abandoned(const struct seat *seat)
{
    struct group *group = seat->member->group;
    struct text cause;
    describe_group(&cause, group);
    text_add(&cause, ": ");
    describe_rank(&cause, group, seat->member->rank);
    text_add(&cause, " could not finish joining: %s", seat->abandoned);
    group_start(group);
    fault_raise(group, COLLD_ERR_LOST, &cause, SPARE_NONE);
}

static void on_depart(struct task *task)
{
    struct seat *seat = container_of(task, struct seat, depart);
    seat->kind->detach(seat);
    if (seat->abandoned)
        break_abandoned(seat);
    member_depart(seat->member, seat->departure);
}

static void on_released(struct task *task)
{
    struct seat *seat = container_of(task, struct seat, depart);
    struct service *service = seat->service;
    free(seat->abandoned);
    seat->kind->free(seat);
    service_release(service);
}

void seat_depart(struct seat *seat, enum departure how, const char *abandoned)
{
    seat->departure = how;
    seat->abandoned = abandoned ? xstrdup(abandoned) : NULL;
    mailbox_post(&seat->worker->mailbox, &seat->depart, on_depart);
}

void seat_discard(struct seat *seat)
{
    on_released(&seat->depart);
}

void seat_released(struct seat *seat)
{
    mailbox_post(seat->service->mailbox, &seat->depart, on_released);
}
