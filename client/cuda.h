/* Where CUDA enters the library. client/cuda/ has the rest, and cuda/absent.c stands in for it in a
 * build without the toolkit. */
#pragma once

#include "client/group.h"

/* A COLLD_CUDA call that has passed the checks common to all calls. */
struct cuda_arguments {
    struct extents extents;
    bool in_place;
    const colld_call *options;
};

/* Says in `entry` where the buffers and the slot are, and enqueues the copy of a staged input and
 * the write of `ready`. On success the entry must be submitted. */
colld_status cuda_call_begin(colld_request *request, const struct cuda_arguments *arguments,
                             struct queue_entry *entry, struct text *why);
/* The daemon has finished with the call, or is gone. Makes no CUDA call, since that could wait for
 * a parked stream. Returns false if a staged result has yet to reach its buffer, and request_end()
 * then follows on another thread. */
bool cuda_call_settle(colld_request *request, colld_status status, bool daemon_gone);
/* Whether a stream may have been released already, so that the status is only a moment away. */
bool cuda_call_is_over(const colld_request *request);

/* colld_release_streams(), without the checks. */
void cuda_release_streams(colld_group *group);

/* `region` comes with its client, its device and the bytes wanted. */
colld_status cuda_region_map(struct region *region, struct text *why);
void cuda_region_unmap(const struct region *region);

/* Once no call is in flight. It waits for the contexts that the client has used. */
void cuda_disconnect(colld_client *client);
void cuda_client_free(struct cuda_client *cuda);
