#include "daemon/api/grpc_attachment.h"

#include <stdlib.h>

#include "daemon/base/util.h"

struct abort_request {
    struct task task;
    struct grpc_attachment *attachment;
    struct text reason;
};

static struct grpc_attachment *attachment_of(struct member_ops *ops)
{
    return container_of(ops, struct grpc_attachment, ops);
}

static void hand_back(struct task *task)
{
    struct grpc_call *call = container_of(task, struct grpc_call, task);
    if (call->attachment->owner)
        call->attachment->finished(call->attachment->owner, call);
    else
        grpc_call_free(call);
}

static void on_complete(struct member_ops *ops, struct call *completed)
{
    struct grpc_attachment *attachment = attachment_of(ops);
    struct grpc_call *call = container_of(completed, struct grpc_call, call);
    if (completed->outcome.status)
        call->error = xstrdup(attachment->cause);
    attachment->attachment.worker->calls++;
    mailbox_post(attachment->attachment.context->mailbox, &call->task, hand_back);
}

static void on_broken(struct member_ops *ops, colld_status status, const char *cause)
{
    (void)status;
    attachment_of(ops)->cause = xstrdup(cause);
}

static void on_released(struct member_ops *ops)
{
    attachment_released(&attachment_of(ops)->attachment);
}

static void attach(struct attachment *attachment)
{
    struct grpc_attachment *own = container_of(attachment, struct grpc_attachment, attachment);
    member_attach(attachment->member, &own->ops, NULL); /* nothing is staged */
}

static void attachment_free(struct attachment *attachment)
{
    struct grpc_attachment *own = container_of(attachment, struct grpc_attachment, attachment);
    free(own->cause);
    free(own);
}

struct grpc_attachment *grpc_attachment_new(struct context *context, const struct roster *roster,
                                            struct text *why)
{
    /* Calls come by the same mailbox as the departure, so there is nothing to detach. */
    static const struct attachment_ops ops = {attach, NULL, attachment_free};
    struct grpc_attachment *attachment = xcalloc(1, sizeof(*attachment));
    if (!attachment_init(&attachment->attachment, &ops, context, roster, why)) {
        free(attachment);
        return NULL;
    }
    attachment->ops =
        (struct member_ops){.complete = on_complete, .broken = on_broken, .released = on_released};
    return attachment;
}

static void submit_on_worker(struct task *task)
{
    struct grpc_call *call = container_of(task, struct grpc_call, task);
    attachment_submit(&call->attachment->attachment, &call->call);
}

void grpc_attachment_submit(struct grpc_attachment *attachment, struct grpc_call *call)
{
    call->attachment = attachment;
    mailbox_post(&attachment->attachment.worker->mailbox, &call->task, submit_on_worker);
}

static void abort_on_worker(struct task *task)
{
    struct abort_request *request = container_of(task, struct abort_request, task);
    member_abort(request->attachment->attachment.member, request->reason.chars);
    free(request);
}

void grpc_attachment_abort(struct grpc_attachment *attachment, const char *reason)
{
    struct abort_request *request = xmalloc(sizeof(*request));
    request->attachment = attachment;
    text_set(&request->reason, "%s", reason);
    mailbox_post(&attachment->attachment.worker->mailbox, &request->task, abort_on_worker);
}
