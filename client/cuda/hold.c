/* Streams that stay held after a failure. The daemon leaves `done` of a failed COLLD_HOLD call
 * alone, so holding costs a call that succeeds nothing. The slot stays retired until the group's
 * streams are released. */
#include "client/cuda/state.h"
#include "client/error.h"

static void let_go(struct cuda_call *call)
{
    call->slot->done = call->ticket;
    call->holder = NULL;
    parked_calls_add(-1);
}

void hold_settle(struct cuda_call *call, colld_status status)
{
    if (!status)
        call->holder = NULL;
    if (!call->holder)
        return;
    parked_calls_add(1);
    if (call->holder->streams_released)
        let_go(call);
}

static colld_status hold(struct cuda_client *cuda, const colld_group *group,
                         struct context *context, CUstream stream, struct text *why)
{
    struct cuda_call *call;
    colld_status status = slot_take(cuda, context, &call, why);
    if (status)
        return status;
    text_set(why, "this CUDA driver cannot make a stream wait for a word in memory");
    if (call->relayed)
        status = COLLD_ERR_UNSUPPORTED;
    else if (!slot_wait(cuda, stream, &call->slot->done, call->ticket, why))
        status = COLLD_ERR_DEVICE;
    call->slot->ready = call->ticket;
    call->holder = group;
    parked_calls_add(1);
    pthread_mutex_lock(&cuda->lock);
    if (status || group->streams_released)
        let_go(call);
    slot_retire(cuda, call);
    pthread_mutex_unlock(&cuda->lock);
    return status;
}

colld_status colld_hold_stream(colld_group *group, void *stream)
{
    struct cuda_client *cuda;
    struct context *context;
    struct text why;
    colld_status status = group_check_handle(group);
    if (status || group->streams_released)
        return status;
    status = cuda_client_of(group->client, &cuda, &why);
    if (!status)
        status = stream_enter(cuda, stream, -1, &context, &why);
    if (!status) {
        status = hold(cuda, group, context, stream, &why);
        stream_leave(cuda);
    }
    return status ? error_set(status, "colld_hold_stream: %s", why.chars) : COLLD_OK;
}

void cuda_release_streams(colld_group *group)
{
    group->streams_released = true;
    struct cuda_client *cuda = group->client->cuda;
    if (!cuda)
        return;
    struct cuda_call *call;
    pthread_mutex_lock(&cuda->lock);
    TAILQ_FOREACH (call, &cuda->retired, node)
        if (call->holder == group)
            let_go(call);
    pthread_mutex_unlock(&cuda->lock);
}

colld_status colld_release_streams(colld_group *group)
{
    colld_status status = group_check_handle(group);
    if (!status)
        cuda_release_streams(group);
    return status;
}
