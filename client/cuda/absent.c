/* A build without the CUDA Toolkit refuses every GPU call, so the later steps are never reached. */
#include <stdlib.h>

#include "client/cuda.h"
#include "client/error.h"

#define ABSENT "this libcolld was built without the CUDA Toolkit, for host memory only"

colld_status cuda_call_begin(colld_request *request, const struct cuda_arguments *arguments,
                             struct queue_entry *entry, struct text *why)
{
    (void)request, (void)arguments, (void)entry;
    text_set(why, ABSENT);
    return COLLD_ERR_UNSUPPORTED;
}

bool cuda_call_settle(colld_request *request, colld_status status, bool daemon_gone)
{
    (void)request, (void)status, (void)daemon_gone;
    abort();
}

bool cuda_call_is_over(const colld_request *request)
{
    (void)request;
    abort();
}

colld_status cuda_region_map(struct region *region, struct text *why)
{
    (void)region;
    text_set(why, ABSENT);
    return COLLD_ERR_UNSUPPORTED;
}

void cuda_region_unmap(const struct region *region)
{
    (void)region;
    abort();
}

void cuda_disconnect(colld_client *client)
{
    (void)client;
}

void cuda_client_free(struct cuda_client *cuda)
{
    (void)cuda;
}

colld_status colld_register_cuda(colld_client *client, void *ptr, size_t bytes)
{
    (void)client, (void)ptr, (void)bytes;
    return error_set(COLLD_ERR_UNSUPPORTED, "colld_register_cuda: " ABSENT);
}

colld_status colld_unregister_cuda(colld_client *client, void *ptr)
{
    (void)client, (void)ptr;
    return error_set(COLLD_ERR_UNSUPPORTED, "colld_unregister_cuda: " ABSENT);
}

colld_status colld_stream_wait(colld_request *request, void *stream)
{
    (void)request, (void)stream;
    return error_set(COLLD_ERR_INVALID, "colld_stream_wait: no call has COLLD_CUDA, as " ABSENT);
}

colld_status colld_hold_stream(colld_group *group, void *stream)
{
    (void)group, (void)stream;
    return error_set(COLLD_ERR_UNSUPPORTED, "colld_hold_stream: " ABSENT);
}

void cuda_release_streams(colld_group *group)
{
    (void)group;
}

colld_status colld_release_streams(colld_group *group)
{
    return group_check_handle(group);
}
