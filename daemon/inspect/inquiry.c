#include "daemon/inspect/inquiry.h"

#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/diagnosis/capture.h"
#include "daemon/inspect/snapshot.h"
#include "proto/support/clock.h"

#define PATIENCE_MAX SECOND

struct inquiry {
    struct context *context;
    struct inquiry_request question;
    struct arena arena;
    SnapshotRequest request;
    struct findings findings;
    uint64_t started;
    uint32_t awaited;
};

struct peer_request {
    struct contact contact;
    struct inquiry *inquiry;
    uint64_t started;
};

static void settle(struct inquiry *inquiry)
{
    if (--inquiry->awaited)
        return;
    findings_index(&inquiry->arena, &inquiry->findings);
    inquiry->question.done(inquiry->question.user, &inquiry->arena, &inquiry->findings);
    arena_fini(&inquiry->arena);
    free(inquiry);
}

const char *inquiry_silence(const struct rpc_result *result)
{
    if (result->code == RPC_UNIMPLEMENTED)
        return "it runs an older release, which cannot be asked this";
    return result->code == RPC_DEADLINE_EXCEEDED ? "it is frozen, or the network drops its packets"
                                                 : result->error;
}

static void on_answer(void *user, const struct rpc_result *result);

static void ask(struct inquiry *inquiry, const char *address)
{
    struct endpoint endpoint;
    if (findings_contact(&inquiry->findings, address) ||
        (*address && !endpoint_parse(&endpoint, address)))
        return;
    struct peer_request *asked = arena_alloc(&inquiry->arena, 1, sizeof(*asked));
    *asked = (struct peer_request){{.address = address}, inquiry, clock_now()};
    APPEND(&inquiry->arena, &inquiry->findings, contacts) = &asked->contact;
    inquiry->awaited++;
    rpc_call(inquiry->context->rpc,
             &(struct rpc_request){.address = address,
                                   .path = PEER_INSPECT,
                                   .message = &inquiry->request,
                                   .reply = &colld__peer__snapshot__descriptor,
                                   .timeout_ms = INQUIRY_ANSWER_LIMIT / MILLISECOND,
                                   .done = on_answer,
                                   .user = asked,
                                   .uid = inquiry->question.caller});
}

static void ask_hosts(struct inquiry *inquiry, const GroupView *group)
{
    for (size_t i = 0; i < group->n_hosts; i++) {
        const HostView *host = group->hosts[i];
        ask(inquiry, host->id == inquiry->context->self->id ? "" : host->address);
    }
}

static bool is_stalled(const GroupView *group, uint64_t patience)
{
    for (size_t i = 0; i < group->n_ranks && !group->status; i++)
        if (group->ranks[i]->oldest_ns >= patience)
            return true;
    return false;
}

static void on_answer(void *user, const struct rpc_result *result)
{
    struct peer_request *asked = user;
    struct inquiry *inquiry = asked->inquiry;
    struct arena *arena = &inquiry->arena;
    uint64_t now = clock_now();
    const Snapshot *snapshot = result->reply ? message_copy(arena, result->reply) : NULL;
    asked->contact.snapshot = snapshot;
    asked->contact.answer_ns = now - asked->started;
    asked->contact.error = arena_string(arena, inquiry_silence(result));
    bool follows =
        snapshot && inquiry->question.follows && now - inquiry->started < INQUIRY_ANSWER_LIMIT;
    for (size_t i = 0; follows && i < snapshot->n_groups; i++)
        if (is_stalled(snapshot->groups[i], inquiry->findings.patience))
            ask_hosts(inquiry, snapshot->groups[i]);
    settle(inquiry);
}

static uint32_t records_of_each(const struct inquiry_request *question, const Snapshot *subjects)
{
    uint64_t ranks = 0;
    for (size_t i = 0; i < subjects->n_groups; i++)
        ranks += subjects->groups[i]->size;
    if (!ranks || !question->records_in_all)
        return question->records;
    return (uint32_t)min_u64(question->records, question->records_in_all / ranks);
}

static void on_own_snapshot(void *user, struct arena *arena, const Snapshot *own)
{
    struct inquiry *inquiry = user;
    SnapshotRequest *request = &inquiry->request;
    Snapshot *subjects =
        message_copy(&inquiry->arena, choose_subjects(arena, own, inquiry->question.group));
    subjects->stuck = arena_string(&inquiry->arena, own->stuck);
    inquiry->findings.subjects = subjects;
    request->records = records_of_each(&inquiry->question, subjects);
    for (size_t i = 0; i < subjects->n_groups; i++)
        APPEND(&inquiry->arena, request, subjects) = subjects->groups[i]->id;
    if (request->n_subjects)
        qsort(request->subjects, request->n_subjects, sizeof(uint64_t), compare_u64);
    for (size_t i = 0; i < subjects->n_groups; i++)
        ask_hosts(inquiry, subjects->groups[i]);
    for (size_t i = 0; i < subjects->n_joins && inquiry->question.follows; i++)
        ask(inquiry, subjects->joins[i]->coordinator);
    for (size_t i = 0; i < subjects->n_formations && inquiry->question.follows; i++)
        ask(inquiry, subjects->formations[i]->coordinator);
    settle(inquiry);
}

void inquiry_start(struct context *context, const struct inquiry_request *question)
{
    uint64_t warning = context->config->stall_warning;
    struct inquiry *inquiry = xmalloc(sizeof(*inquiry));
    *inquiry = (struct inquiry){.context = context,
                                .question = *question,
                                .request = snapshot_request_for(question->caller),
                                .findings.patience =
                                    warning ? min_u64(warning, PATIENCE_MAX) : PATIENCE_MAX,
                                .findings.link_bandwidth = context->config->tuning.bytes_per_second,
                                .started = clock_now(),
                                .awaited = 1};
    inquiry->question.group = arena_string(&inquiry->arena, question->group);
    inquiry->request.detailed = true;
    if (question->among)
        on_own_snapshot(inquiry, &inquiry->arena, question->among);
    else
        snapshot_take(context, &inquiry->request, on_own_snapshot, inquiry);
}

static void reply_with_snapshot(void *call, struct arena *arena, const Snapshot *snapshot)
{
    (void)arena;
    if (*snapshot->stuck)
        rpc_refuse(call, RPC_FAILED_PRECONDITION, snapshot->stuck);
    else
        rpc_reply(call, snapshot);
}

void inquiry_on_inspect(void *owner, struct rpc_incoming *call, const void *request)
{
    snapshot_take(context_of(owner), request, reply_with_snapshot, call);
}
