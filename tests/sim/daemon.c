#include "tests/sim/daemon.h"

#include <stdio.h>
#include <stdlib.h>

struct attachment {
    struct member_ops ops;
    struct sim_daemon *daemon;
    struct sim_worker *worker;
    struct join *join; /* NULL once it has lost this */
    struct member *member;
    struct task start, submit, abort, depart;
    struct call barrier;
    void (*barrier_done)(struct join *join, colld_status status);
    enum departure departure;
    char *abandoned;
    uint32_t holds;
};

struct install_request {
    struct task task;
    struct roster *roster;
    struct attachment *const *attachments;
    void (*done)(void *user);
    void *user;
};

/* An event cannot be taken back, so a timer that is stopped leaves one of these empty. */
struct timer_event {
    struct timer *timer;
};

struct charge {
    struct sim_daemon *daemon;
};

static struct sim_daemon *daemon_of(struct forming *forming)
{
    return container_of(forming, struct sim_daemon, forming);
}

void sim_daemon_schedule(struct sim_daemon *daemon, uint64_t delay, void (*run)(void *),
                         void *subject)
{
    sim_schedule(daemon->host->workers, delay, run, subject);
}

static uint64_t now(struct forming *forming)
{
    return daemon_of(forming)->sim->now;
}

static void fire(void *subject)
{
    struct timer *timer = ((struct timer_event *)subject)->timer;
    free(subject);
    if (!timer)
        return;
    timer->handle = NULL;
    timer->fired(timer);
}

static void set_timer(struct forming *forming, struct timer *timer, uint64_t at)
{
    if (timer->handle)
        ((struct timer_event *)timer->handle)->timer = NULL;
    timer->handle = NULL;
    if (at == NEVER)
        return;
    timer->handle = xmemdup(&(struct timer_event){timer}, sizeof(struct timer_event));
    sim_daemon_schedule(daemon_of(forming), at - min_u64(at, now(forming)), fire, timer->handle);
}

static uint64_t draw_id(struct forming *forming)
{
    return draw(&daemon_of(forming)->sim->state, UINT64_MAX);
}

static bool is_stopping(struct forming *forming)
{
    return daemon_of(forming)->stopping;
}

static bool has_room(struct forming *forming, struct text *why)
{
    (void)forming;
    (void)why;
    return true;
}

static colld_status admit(struct forming *forming, const struct join_request *request,
                          struct charge **charge, struct text *why)
{
    (void)request;
    (void)why;
    *charge = xmemdup(&(struct charge){daemon_of(forming)}, sizeof(struct charge));
    daemon_of(forming)->charges++;
    return COLLD_OK;
}

static void dismiss(struct charge *charge)
{
    charge->daemon->charges--;
    free(charge);
}

/* ---- Attachments ---- */

static void release(struct attachment *attachment)
{
    if (--attachment->holds)
        return;
    struct sim_host *host = attachment->daemon->host;
    if (--host->ranks == 0 && host->drains)
        sim_close_links(host);
    free(attachment->abandoned);
    free(attachment);
}

static void report_barrier(void *subject)
{
    struct attachment *attachment = subject;
    if (attachment->join)
        attachment->barrier_done(attachment->join, attachment->barrier.outcome.status);
    release(attachment);
}

static void on_complete(struct member_ops *ops, struct call *call)
{
    (void)call;
    struct attachment *attachment = container_of(ops, struct attachment, ops);
    attachment->holds++;
    sim_daemon_schedule(attachment->daemon, 0, report_barrier, attachment);
}

static void on_broken(struct member_ops *ops, colld_status status, const char *cause)
{
    (void)ops;
    (void)status;
    (void)cause;
}

static void on_released(struct member_ops *ops)
{
    release(container_of(ops, struct attachment, ops));
}

struct attachment *sim_attachment_new(struct join *join, const struct roster *roster,
                                      struct text *why)
{
    (void)why;
    struct sim_daemon *daemon = daemon_of(join->forming);
    struct attachment *attachment = xmalloc(sizeof(*attachment));
    *attachment = (struct attachment){
        .ops = {.complete = on_complete, .broken = on_broken, .released = on_released},
        .daemon = daemon,
        .worker = &daemon->host->workers[roster_worker(roster, roster->self, 0)],
        .join = join,
        .holds = 1};
    daemon->host->ranks++;
    return attachment;
}

void sim_attachment_lose(struct join *join)
{
    join->attachment->join = NULL;
}

static void on_installed(void *subject)
{
    struct install_request *request = subject;
    request->done(request->user);
    free(request);
}

static void install_on_worker(struct task *task)
{
    static char no_windows[1]; /* a barrier stages nothing */
    struct install_request *request = container_of(task, struct install_request, task);
    struct attachment *const *attachments = request->attachments;
    struct group *group = group_new(&attachments[0]->worker->engine, request->roster);
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        attachments[slot]->member = &group->members[slot];
        member_attach(&group->members[slot], &attachments[slot]->ops, no_windows);
    }
    sim_daemon_schedule(attachments[0]->daemon, 0, on_installed, request);
}

static void install(struct roster *roster, struct attachment *const *attachments,
                    void (*done)(void *user), void *user)
{
    struct install_request *request = xmalloc(sizeof(*request));
    *request = (struct install_request){{0}, roster, attachments, done, user};
    sim_post(attachments[0]->worker, &request->task, install_on_worker);
}

static void start_on_worker(struct task *task)
{
    group_start(container_of(task, struct attachment, start)->member->group);
}

static void start(struct attachment *attachment)
{
    sim_post(attachment->worker, &attachment->start, start_on_worker);
}

static void submit_on_worker(struct task *task)
{
    struct attachment *attachment = container_of(task, struct attachment, submit);
    attachment->barrier = (struct call){.shape.kind = CALL_BARRIER, .timeout_ms = -1};
    member_submit(attachment->member, &attachment->barrier);
}

void sim_barrier(struct join *join, void (*done)(struct join *join, colld_status status))
{
    join->attachment->barrier_done = done;
    sim_post(join->attachment->worker, &join->attachment->submit, submit_on_worker);
}

static void abort_on_worker(struct task *task)
{
    member_abort(container_of(task, struct attachment, abort)->member, "it is shrinking");
}

void sim_abort(struct join *join)
{
    if (!join->attachment->abort.run)
        sim_post(join->attachment->worker, &join->attachment->abort, abort_on_worker);
}

static void depart_on_worker(struct task *task)
{
    struct attachment *attachment = container_of(task, struct attachment, depart);
    if (attachment->abandoned)
        member_fail_join(attachment->member, attachment->abandoned);
    member_depart(attachment->member, attachment->departure);
}

static void depart(struct attachment *attachment, enum departure how, const char *abandoned)
{
    attachment->departure = how;
    attachment->abandoned = abandoned ? xstrdup(abandoned) : NULL;
    sim_post(attachment->worker, &attachment->depart, depart_on_worker);
}

/* ---- Daemons ---- */

void sim_daemons_new(struct sim *sim)
{
    static struct forming_io io = {.now = now,
                                   .set_timer = set_timer,
                                   .random = draw_id,
                                   .is_stopping = is_stopping,
                                   .has_room = has_room,
                                   .admit = admit,
                                   .dismiss = dismiss,
                                   .install = install,
                                   .start = start,
                                   .depart = depart,
                                   .discard = release};
    sim_calls_init(&io);
    for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->host_count; host++) {
        struct sim_daemon *daemon = host->daemon = xmalloc(sizeof(*daemon));
        *daemon =
            (struct sim_daemon){.forming = {.io = &io,
                                            .self = &daemon->self,
                                            .tuning = &daemon->tuning,
                                            .peer_timeout = SIM_PEER_TIMEOUT},
                                .sim = sim,
                                .host = host,
                                .self = {.id = host->index + 1, .workers = host->worker_count},
                                .tuning = {.chunk_bytes = 4096, .channels = 1}};
        snprintf(daemon->self.name, HOST_NAME_BYTES, "host%u", host->index);
        snprintf(daemon->self.address, ADDRESS_MAX, "host%u:7470", host->index);
        snprintf(daemon->self.data_address, ADDRESS_MAX, "host%u:7471", host->index);
        forming_init(&daemon->forming);
        list_init(&daemon->outgoing);
        list_init(&daemon->incoming);
    }
}

void sim_daemon_stop(struct sim_daemon *daemon)
{
    daemon->stopping = daemon->host->drains = true;
    sim_calls_close(daemon);
    if (!daemon->host->ranks)
        sim_close_links(daemon->host);
}

void sim_daemons_free(struct sim *sim)
{
    for (struct sim_host *host = sim->hosts; host < sim->hosts + sim->host_count; host++) {
        struct sim_daemon *daemon = host->daemon;
        struct forming *forming = &daemon->forming;
        const char *left = !list_empty(&forming->joins) || daemon->charges ? "a join"
                           : !list_empty(&forming->formations)             ? "a formation"
                           : !list_empty(&daemon->outgoing) || !list_empty(&daemon->incoming)
                               ? "a call"
                           : host->ranks ? "an attachment"
                                         : NULL;
        if (left)
            sim_fail(sim, "host %u has %s left", host->index, left);
        forming_fini(forming);
        free(daemon);
    }
}
