#include "daemon/context/attachment.h"

#include <stdlib.h>

#include "proto/support/clock.h"

bool attachment_init(struct attachment *attachment, const struct attachment_ops *ops,
                     struct context *context, const struct roster *roster, struct text *why)
{
    struct worker *worker = &context->workers[roster_worker(roster, roster->self, 0)];
    uint32_t members = layout_count(&roster->layout, roster->self);
    uint64_t bytes =
        (uint64_t)LANES * worker->engine.executor.limits.scratch_slots * roster->tuning.chunk_bytes;
    struct need scratch = {.mappings = div_up(LANES, members), .promised = div_up(bytes, members)};
    if (!reserve_take(&context->reserve, scratch, why))
        return false;
    *attachment = (struct attachment){ops, context, worker, scratch};
    context_hold(context);
    return true;
}

struct install_request {
    struct task task;
    struct context *context;
    struct roster *roster;
    struct attachment *const *attachments;
    void (*done)(void *user);
    void *user;
};

static void on_installed(struct task *task)
{
    struct install_request *request = container_of(task, struct install_request, task);
    request->done(request->user);
    context_release(request->context);
    free(request);
}

static void install_on_worker(struct task *task)
{
    struct install_request *request = container_of(task, struct install_request, task);
    struct attachment *const *attachments = request->attachments;
    struct group *group = group_new(&attachments[0]->worker->engine, request->roster);
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        attachments[slot]->member = &group->members[slot];
        attachments[slot]->ops->attach(attachments[slot]);
    }
    mailbox_post(request->context->mailbox, task, on_installed);
}

void attachments_install(struct roster *roster, struct attachment *const *attachments,
                         void (*done)(void *user), void *user)
{
    if (attachments[0]->ops->prepare)
        attachments[0]->ops->prepare(roster, attachments);
    struct install_request *request = xmalloc(sizeof(*request));
    *request =
        (struct install_request){{0}, attachments[0]->context, roster, attachments, done, user};
    context_hold(request->context);
    mailbox_post(&attachments[0]->worker->mailbox, &request->task, install_on_worker);
}

static void on_start(struct task *task)
{
    group_start(container_of(task, struct attachment, start)->member->group);
}

void attachment_start(struct attachment *attachment)
{
    mailbox_post(&attachment->worker->mailbox, &attachment->start, on_start);
}

void attachment_submit(struct attachment *attachment, struct call *call)
{
    /* The turn may have begun long before the call was made, and its timeout must not. */
    struct engine *engine = &attachment->worker->engine;
    engine->now = max_u64(engine->now, clock_now());
    worker_serve(attachment->worker, attachment->member->group->roster->uid);
    member_submit(attachment->member, call);
}

static void on_depart(struct task *task)
{
    struct attachment *attachment = container_of(task, struct attachment, depart);
    if (attachment->ops->detach)
        attachment->ops->detach(attachment);
    if (attachment->abandoned)
        member_fail_join(attachment->member, attachment->abandoned);
    member_depart(attachment->member, attachment->departure);
}

static void on_released(struct task *task)
{
    struct attachment *attachment = container_of(task, struct attachment, depart);
    struct context *context = attachment->context;
    free(attachment->abandoned);
    reserve_return(&context->reserve, attachment->scratch);
    attachment->ops->free(attachment);
    context_release(context);
}

void attachment_depart(struct attachment *attachment, enum departure how, const char *abandoned)
{
    attachment->departure = how;
    attachment->abandoned = abandoned ? xstrdup(abandoned) : NULL;
    mailbox_post(&attachment->worker->mailbox, &attachment->depart, on_depart);
}

void attachment_discard(struct attachment *attachment)
{
    on_released(&attachment->depart);
}

void attachment_released(struct attachment *attachment)
{
    mailbox_post(attachment->context->mailbox, &attachment->depart, on_released);
}
