#include "daemon/device/nccl/team.h"

#include <stdlib.h>
#include <string.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"

/* NCCL only says that some peer failed. The core's own verdict names it, and comes within this. */
#define BLAME_GRACE (200 * MILLISECOND)

_Static_assert(sizeof(ncclUniqueId) == OFFLOAD_ID_BYTES, "the id travels as it is");

/* ncclCommAbort() can hang, so each runs on a thread that can be left behind. Those of one team
 * must run side by side, because each may wait for the others. */
struct abort_request {
    _Atomic uint32_t references; /* the team's, and one for each thread */
    struct abort_thread {
        struct abort_request *request;
        struct communicator local;
        const struct nccl *nccl;
    } threads[];
};

static void abort_request_release(struct abort_request *request)
{
    if (atomic_fetch_sub(&request->references, 1) == 1)
        free(request);
}

static void *abort_one(void *argument)
{
    struct abort_thread *own = argument;
    const struct communicator *local = &own->local;
    const struct cuda_driver *cuda = local->gpu->set->cuda;
    cuda->CtxSetCurrent(local->gpu->context);
    if (local->comm)
        own->nccl->CommAbort(local->comm);
    if (local->stream) {
        cuda->StreamSynchronize(local->stream);
        cuda->StreamDestroy(local->stream);
    }
    if (local->event)
        cuda->EventDestroy(local->event);
    abort_request_release(own->request);
    return NULL;
}

static void begin_abort(struct team *team)
{
    struct abort_request *request =
        xmalloc(sizeof(*request) + team->count * sizeof(struct abort_thread));
    request->references = 1 + team->count;
    team->abort = request;
    team->phase = TEAM_ABORTING;
    team->deadline = clock_now() + team->patience;
    if (!team->failure.length)
        text_set(&team->failure, "its NCCL communicator was aborted");
    for (uint32_t i = 0; i < team->count; i++) {
        pthread_t thread;
        request->threads[i] = (struct abort_thread){request, team->ranks[i], team->nccl};
        if (team->ranks[i].stream &&
            pthread_create(&thread, NULL, abort_one, &request->threads[i]) == 0)
            pthread_detach(thread);
        else
            abort_one(&request->threads[i]);
    }
}

static enum team_progress await_abort(struct team *team)
{
    bool over = team->abort->references == 1;
    if (!over && clock_now() < team->deadline)
        return TEAM_WAITS;
    /* Its kernels may go on for ever, and only a new process gets the GPU back. */
    if (!over)
        gpu_check(team->ranks[0].gpu, CUDA_ERROR_LAUNCH_TIMEOUT, "ncclCommAbort", &team->failure);
    team->wedged = !over;
    abort_request_release(team->abort);
    team->phase = TEAM_ABORTED;
    return TEAM_MOVED;
}

static bool open_stream(struct communicator *local, struct text *why)
{
    const struct cuda_driver *cuda = local->gpu->set->cuda;
    return gpu_enter(local->gpu, why) &&
           gpu_check(local->gpu, cuda->StreamCreate(&local->stream, CU_STREAM_NON_BLOCKING),
                     "cuStreamCreate", why) &&
           gpu_check(local->gpu, cuda->EventCreate(&local->event, CU_EVENT_DISABLE_TIMING),
                     "cuEventCreate", why);
}

/* NCCL takes the GPU from the current context. */
static bool connect_rank(struct team *team, struct communicator *local,
                         const struct offload_job *job)
{
    ncclConfig_t config = NCCL_CONFIG_INITIALIZER;
    ncclUniqueId id;
    config.blocking = 0;
    memcpy(&id, job->id, sizeof(id));
    return open_stream(local, &team->failure) &&
           nccl_check(team->nccl->CommInitRankConfig(&local->comm, (int)team->size, id,
                                                     (int)local->rank, &config),
                      "ncclCommInitRankConfig", &team->failure);
}

static ncclResult_t call_collective(const struct nccl *nccl, const struct communicator *local,
                                    const struct shape *shape, struct offload_buffers buffers)
{
    static const ncclDataType_t types[] = {
        [COLLD_I8] = ncclInt8,     [COLLD_U8] = ncclUint8,      [COLLD_I32] = ncclInt32,
        [COLLD_U32] = ncclUint32,  [COLLD_I64] = ncclInt64,     [COLLD_U64] = ncclUint64,
        [COLLD_F16] = ncclFloat16, [COLLD_BF16] = ncclBfloat16, [COLLD_F32] = ncclFloat32,
        [COLLD_F64] = ncclFloat64};
    static const ncclRedOp_t ops[] = {[COLLD_SUM] = ncclSum,
                                      [COLLD_PROD] = ncclProd,
                                      [COLLD_MIN] = ncclMin,
                                      [COLLD_MAX] = ncclMax,
                                      [COLLD_AVG] = ncclAvg};
    ncclDataType_t type = types[shape->type];
    ncclRedOp_t op = ops[shape->op];
    size_t count = shape->count;
    void *only =
        buffers.out ? buffers.out : (void *)buffers.in; /* a broadcast has one or the other */
    switch (shape->kind) {
    case CALL_ALL_REDUCE:
        return nccl->AllReduce(buffers.in, buffers.out, count, type, op, local->comm,
                               local->stream);
    case CALL_REDUCE:
        return nccl->Reduce(buffers.in, buffers.out, count, type, op, shape->root, local->comm,
                            local->stream);
    case CALL_REDUCE_SCATTER:
        return nccl->ReduceScatter(buffers.in, buffers.out, count, type, op, local->comm,
                                   local->stream);
    case CALL_ALL_GATHER:
        return nccl->AllGather(buffers.in, buffers.out, count, type, local->comm, local->stream);
    default:
        return nccl->Broadcast(only, only, count, type, shape->root, local->comm, local->stream);
    }
}

static bool issue_rank(struct team *team, struct communicator *local, const struct offload_job *job)
{
    return gpu_enter(local->gpu, &team->failure) &&
           nccl_check(
               call_collective(team->nccl, local, &job->shape, job->buffers[local - team->ranks]),
               kind_name(job->shape.kind), &team->failure);
}

/* One thread may serve several ranks only from within a group call. */
static bool for_all_ranks(struct team *team, const struct offload_job *job,
                          bool (*each)(struct team *, struct communicator *,
                                       const struct offload_job *))
{
    struct text why;
    if (!nccl_check(team->nccl->GroupStart(), "ncclGroupStart", &team->failure))
        return false;
    bool good = true;
    for (uint32_t i = 0; good && i < team->count; i++)
        good = each(team, &team->ranks[i], job);
    return nccl_check(team->nccl->GroupEnd(), "ncclGroupEnd", good ? &team->failure : &why) && good;
}

static enum team_progress fail(struct team *team)
{
    team->phase = TEAM_FAILING;
    team->deadline = clock_now() + BLAME_GRACE;
    return TEAM_MOVED;
}

static enum team_progress start_job(struct team *team, struct offload_job *job)
{
    if (!team->nccl && !(team->nccl = nccl_library(&team->failure)))
        return fail(team);
    if (!job->shape.kind) {
        ncclUniqueId id;
        if (!nccl_check(team->nccl->GetUniqueId(&id), "ncclGetUniqueId", &team->failure))
            return fail(team);
        memcpy(job->id, &id, sizeof(id));
        return TEAM_JOB_DONE;
    }
    if (pthread_rwlock_tryrdlock(&team->ranks[0].gpu->set->no_nccl))
        return TEAM_WAITS;
    team->holds_gpus = true;
    team->phase = team->connected ? TEAM_ISSUING : TEAM_CONNECTING;
    return for_all_ranks(team, job, team->connected ? issue_rank : connect_rank) ? TEAM_MOVED
                                                                                 : fail(team);
}

/* ncclSuccess once every communicator has caught up with its last call. */
static ncclResult_t poll_communicators(struct team *team)
{
    ncclResult_t overall = ncclSuccess;
    for (uint32_t i = 0; i < team->count; i++) {
        ncclResult_t state = ncclSuccess;
        ncclResult_t result = team->nccl->CommGetAsyncError(team->ranks[i].comm, &state);
        if (!nccl_check(result ? result : state, "NCCL", &team->failure))
            return ncclInternalError;
        if (state == ncclInProgress)
            overall = state;
    }
    return overall;
}

/* Only now, since an event that is recorded before the kernels are on the stream fires too early.
 */
static enum team_progress record_events(struct team *team)
{
    for (struct communicator *local = team->ranks; local < team->ranks + team->count; local++)
        if (!gpu_enter(local->gpu, &team->failure) ||
            !gpu_check(local->gpu, local->gpu->set->cuda->EventRecord(local->event, local->stream),
                       "cuEventRecord", &team->failure))
            return fail(team);
    team->phase = TEAM_RUNNING;
    return TEAM_MOVED;
}

static enum team_progress poll_events(struct team *team)
{
    for (struct communicator *local = team->ranks; local < team->ranks + team->count; local++) {
        if (!gpu_enter(local->gpu, &team->failure))
            return fail(team);
        CUresult result = local->gpu->set->cuda->EventQuery(local->event);
        if (result == CUDA_ERROR_NOT_READY)
            return TEAM_WAITS;
        if (!gpu_check(local->gpu, result, "cuEventQuery", &team->failure))
            return fail(team);
    }
    if (poll_communicators(team) != ncclSuccess) /* kernels that give up end too */
        return fail(team);
    team->phase = TEAM_IDLE;
    return TEAM_JOB_DONE;
}

static enum team_progress continue_job(struct team *team)
{
    ncclResult_t state = poll_communicators(team);
    if (state != ncclSuccess)
        return state == ncclInProgress ? TEAM_WAITS : fail(team);
    if (team->phase == TEAM_ISSUING)
        return record_events(team);
    if (team->phase == TEAM_RUNNING)
        return poll_events(team);
    team->connected = true;
    team->phase = TEAM_IDLE;
    return TEAM_MOVED;
}

static enum team_progress advance(struct team *team, struct offload_job *job, bool aborts)
{
    if (team->phase == TEAM_ABORTED)
        return job ? TEAM_JOB_FAILED : TEAM_WAITS;
    if (team->phase == TEAM_ABORTING)
        return await_abort(team);
    if (aborts || (team->phase == TEAM_FAILING && clock_now() >= team->deadline)) {
        begin_abort(team);
        return TEAM_MOVED;
    }
    if (!job || team->phase == TEAM_FAILING)
        return TEAM_WAITS;
    return team->phase == TEAM_IDLE ? start_job(team, job) : continue_job(team);
}

enum team_progress team_advance(struct team *team, struct offload_job *job, bool aborts)
{
    enum team_progress progress = advance(team, job, aborts);
    if (team->holds_gpus && (team->phase == TEAM_IDLE || team->phase == TEAM_ABORTED)) {
        pthread_rwlock_unlock(&team->ranks[0].gpu->set->no_nccl);
        team->holds_gpus = false;
    }
    return progress;
}
