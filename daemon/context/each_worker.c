#include "daemon/context/each_worker.h"

static void come_home(struct task *task)
{
    struct tour *tour = container_of(task, struct tour, task);
    struct service *service = tour->service;
    tour->done(tour);
    service_release(service);
}

static void arrive(struct task *task)
{
    struct tour *tour = container_of(task, struct tour, task);
    struct service *service = tour->service;
    struct worker *worker = &service->workers[tour->stop++];
    worker_stir(worker);
    tour->visit(tour, &worker->engine);
    if (tour->stop < service->self->workers)
        mailbox_post(&service->workers[tour->stop].mailbox, task, arrive);
    else
        mailbox_post(service->mailbox, task, come_home);
}

void tour_start(struct tour *tour, struct service *service)
{
    tour->service = service;
    tour->stop = 0;
    service_hold(service);
    mailbox_post(&service->workers[0].mailbox, &tour->task, arrive);
}
