/* From a call's arguments to an entry in the queue. */
#include "client/call.h"

#include <stdlib.h>

#include "client/cuda.h"
#include "client/error.h"
#include "client/group.h"

#define CALL_FLAGS (COLLD_CUDA | COLLD_HOLD | COLLD_SCALE_ON_GPU | COLLD_WILL_WAIT)

_Static_assert(sizeof(size_t) == sizeof(uint64_t), "counts are passed on as they are");

/* A call that has passed its checks. */
struct checked {
    struct call_spec spec;
    struct extents extents;
    bool in_place, on_gpu;
    bool waits; /* the caller has nothing else to do until it ends */
    const char *key, *site;
    const colld_call *options;
    uint64_t tag;
    int timeout_ms;
    uint64_t *joined_counts; /* all_to_all_v's two arrays, back to back */
};

static colld_status refuse(colld_status status, const struct arguments *arguments, const char *why)
{
    return error_set(status, "colld_%s: %s", kind_name(arguments->kind), why);
}

static colld_status check_options(const colld_group *group, const struct arguments *arguments,
                                  const colld_call *call, struct call_spec *spec)
{
    unsigned label_max = group->own_flags & COLLD_TYPE_LABELS ? COLLD_LABEL_MAX : 0;
    static const uint64_t zeros[8];
    struct text why;
    struct call_options options = {call->algorithm, call->channels, call->key};
    if (memcmp(call->reserved, zeros, sizeof(call->reserved)) != 0)
        text_set(&why, "the options' `reserved` must be zero");
    else if (call->flags & ~CALL_FLAGS)
        text_set(&why, "flags 0x%x are unknown", call->flags & ~CALL_FLAGS);
    else if (!(call->flags & COLLD_CUDA) && (call->scale || call->flags & COLLD_HOLD))
        text_set(&why, "`scale` and COLLD_HOLD need COLLD_CUDA");
    else if ((unsigned)arguments->type >> 8 > label_max || (unsigned)arguments->op > UINT8_MAX)
        text_set(&why, "the type (%d) or the op (%d) is not valid", arguments->type, arguments->op);
    else if (spec_set_options(spec, options, &why))
        return COLLD_OK;
    return refuse(COLLD_ERR_INVALID, arguments, why.chars);
}

static colld_status check_buffers(const struct arguments *arguments, struct checked *checked)
{
    const struct extents *extents = &checked->extents;
    uintptr_t in = (uintptr_t)arguments->in;
    uintptr_t out = (uintptr_t)arguments->out;
    struct text why;
    if ((extents->in_bytes && !in) || (extents->out_bytes && !out))
        return refuse(COLLD_ERR_INVALID, arguments,
                      extents->in_bytes && !in ? "the input is NULL" : "the output is NULL");
    if (extents->in_bytes > UINTPTR_MAX - in || extents->out_bytes > UINTPTR_MAX - out)
        return refuse(COLLD_ERR_INVALID, arguments, "a buffer runs past the end of memory");
    if (spec_check_overlap(&checked->spec, extents, in, out, &checked->in_place, &why))
        return refuse(COLLD_ERR_INVALID, arguments, why.chars);
    return COLLD_OK;
}

static colld_status check_call(const colld_group *group, const struct arguments *arguments,
                               const colld_call *call, struct checked *checked)
{
    struct call_spec *spec = &checked->spec;
    *spec = (struct call_spec){.shape = {.count = arguments->count,
                                         .root = arguments->root,
                                         .kind = (uint8_t)arguments->kind,
                                         .type = (uint8_t)arguments->type,
                                         .op = (uint8_t)arguments->op},
                               .counts = arguments->counts,
                               .size = (uint32_t)group->size,
                               .reproducible = group->flags & COLLD_REPRODUCIBLE};
    if (group->compares_labels)
        spec->shape.label = (unsigned)arguments->type >> 8;
    checked->on_gpu = call->flags & COLLD_CUDA;
    checked->options = call;
    checked->key = call->key;
    checked->site = call->site;
    checked->tag = arguments->tag;
    checked->timeout_ms = call->timeout_ms ? call->timeout_ms : group->timeout_ms;
    colld_status status = check_options(group, arguments, call, spec);
    if (status)
        return status;
    if (arguments->kind == CALL_ALL_TO_ALL_V && arguments->counts && arguments->out_counts) {
        size_t bytes = spec->size * sizeof(uint64_t);
        checked->joined_counts = malloc(2 * bytes);
        if (!checked->joined_counts)
            return refuse(COLLD_ERR_LIMIT, arguments, "out of memory");
        memcpy(checked->joined_counts, arguments->counts, bytes);
        memcpy(checked->joined_counts + spec->size, arguments->out_counts, bytes);
    }
    if (arguments->kind == CALL_ALL_TO_ALL_V)
        spec->counts = checked->joined_counts;
    struct text why;
    status = spec_check(spec, (uint32_t)group->rank, &checked->extents, &why);
    return status ? refuse(status, arguments, why.chars) : check_buffers(arguments, checked);
}

/* Returns NULL, or what is wrong with a buffer that starts in memory from colld_alloc. `near` is a
 * region that the call holds already, or NULL. */
static const char *find_region(const colld_group *group, const char *data, uint64_t bytes,
                               const struct region *near, struct placement *place, uint32_t *id,
                               uint64_t *offset)
{
    const struct region *region = near && region_holds(near, data) ? near : NULL;
    if (bytes && !region)
        region = place->region = region_find(data);
    if (!bytes || !region)
        return NULL;
    if (region->client == group->client) { /* another connection's is staged, like any memory */
        *id = region->id;
        *offset = (uint64_t)(data - region->base);
    }
    if (region->device != COLLD_HOST)
        return "a buffer is on a GPU, so the call needs COLLD_CUDA";
    if (bytes > region->bytes - (size_t)(data - region->base))
        return "a buffer runs past the end of its memory from colld_alloc";
    region_commit(region, (size_t)(data - region->base), bytes);
    return NULL;
}

static colld_status place_buffers(colld_request *request, const struct checked *checked,
                                  struct queue_entry *entry, struct text *why)
{
    if (checked->on_gpu) {
        struct cuda_arguments arguments = {checked->extents, checked->in_place, checked->options};
        return cuda_call_begin(request, &arguments, entry, why);
    }
    const char *wrong = find_region(request->group, request->in, checked->extents.in_bytes, NULL,
                                    &request->places[0], &entry->in_region, &entry->in_offset);
    if (!wrong)
        wrong =
            find_region(request->group, request->out, request->out_bytes, request->places[0].region,
                        &request->places[1], &entry->out_region, &entry->out_offset);
    if (wrong)
        text_set(why, "%s", wrong);
    return wrong ? COLLD_ERR_INVALID : COLLD_OK;
}

static bool take_block(colld_group *group, uint64_t bytes, struct placement *place)
{
    if (!bytes || bytes > group->queue.arena_call_bytes)
        return false;
    place->block = arena_take(&group->arena, bytes);
    place->block_bytes = bytes;
    return place->block;
}

/* Under the group's lock. Gives small buffers that are not mapped a block of the arena. Returns
 * where the input has to be copied, if anywhere. */
static char *use_arena(colld_request *request, const struct checked *checked,
                       struct queue_entry *entry)
{
    colld_group *group = request->group;
    const struct extents *extents = &checked->extents;
    bool in_staged = entry->in_region == REGION_STAGED;
    bool out_staged = entry->out_region == REGION_STAGED;
    char *in = NULL;
    char *out = NULL;
    /* An all-reduce may as well run in place there, which halves the cache that it takes. */
    if (in_staged && out_staged && (checked->in_place || entry->shape.kind == CALL_ALL_REDUCE)) {
        uint64_t larger =
            extents->in_bytes > extents->out_bytes ? extents->in_bytes : extents->out_bytes;
        if (take_block(group, larger, &request->places[0])) {
            in = request->places[0].block + extents->in_shift;
            out = request->places[0].block + extents->out_shift;
        }
    } else {
        if (in_staged && take_block(group, extents->in_bytes, &request->places[0]))
            in = request->places[0].block;
        if (out_staged && take_block(group, extents->out_bytes, &request->places[1]))
            out = request->places[1].block;
    }
    if (in) {
        entry->in_region = REGION_ARENA;
        entry->in_offset = (uint64_t)(in - group->arena.base);
    }
    if (out) {
        entry->out_region = REGION_ARENA;
        entry->out_offset = (uint64_t)(out - group->arena.base);
    }
    request->arena_out = out;
    return in;
}

static void enqueue(colld_request *request, const struct checked *checked,
                    struct queue_entry *entry)
{
    colld_group *group = request->group;
    const struct call_spec *spec = &checked->spec;
    struct iovec tail[] = {
        {(void *)spec->counts, kind_count_arrays(spec->shape.kind) * sizeof(uint64_t) * spec->size},
        {(void *)checked->key, checked->key ? strlen(checked->key) : 0},
        {(void *)request->site, entry->site_bytes}};
    entry->bytes = queue_entry_bytes(tail[0].iov_len, tail[1].iov_len + tail[2].iov_len);
    entry->key_bytes = (uint16_t)tail[1].iov_len;
    if ((group->own_flags & COLLD_TIMEOUT_IN_TURN) && group->client->protocol >= 2)
        entry->flags |= ENTRY_IN_TURN;
    bool asynchronous = request->references;
    if (request->done)
        atomic_fetch_add(&group->callbacks, 1);
    atomic_fetch_add(&group->calls, 1);
    if (asynchronous) {
        atomic_fetch_add(&group->asynchronous, 1);
        helpers_begin(group->client, request->done);
    }
    /* Once it is listed, a daemon's death may finish it, so nothing of it is touched afterwards. */
    pthread_mutex_lock(&group->lock);
    char *copy = checked->on_gpu ? NULL : use_arena(request, checked, entry);
    if (copy)
        memcpy(copy, request->in, checked->extents.in_bytes);
    TAILQ_INSERT_TAIL(&group->requests, request, node);
    pthread_mutex_unlock(&group->lock);
    queue_submit(group, entry, tail, 3);
}

/* The end of a long site is kept, as that has the file and the line. */
static void take_site(colld_request *request, const char *site, struct queue_entry *entry)
{
    size_t bytes = strlen(site);
    while (bytes > LABEL_MAX_BYTES || (*site & 0xc0) == 0x80) { /* within a UTF-8 character */
        size_t skipped = bytes > LABEL_MAX_BYTES ? bytes - LABEL_MAX_BYTES : 1;
        site += skipped;
        bytes -= skipped;
    }
    request->site = site;
    entry->site_bytes = (uint32_t)bytes;
}

/* `request` comes with its group, buffers and callbacks. If this fails it was never in flight. */
static colld_status submit(colld_request *request, const struct checked *checked)
{
    struct board *board = &request->group->board;
    const struct shape *shape = &checked->spec.shape;
    struct queue_entry entry = {.flags = (checked->key ? ENTRY_KEYED : 0) |
                                         (checked->in_place ? ENTRY_IN_PLACE : 0),
                                .cookie = (uintptr_t)request,
                                .shape = *shape,
                                .tag = checked->tag,
                                .timeout_ms = checked->timeout_ms};
    request->out_bytes = checked->extents.out_bytes;
    if (checked->site && request->group->client->protocol >= 2)
        take_site(request, checked->site, &entry);
    struct text why;
    colld_status status = place_buffers(request, checked, &entry, &why);
    if (status) {
        request_unplace(request);
        return error_set(status, "colld_%s: %s", kind_name(shape->kind), why.chars);
    }
    if (!board->header || checked->key || kind_is_p2p(shape->kind)) {
        enqueue(request, checked, &entry);
        return COLLD_OK;
    }
    board_lock(board);
    if (checked->waits && !checked->on_gpu && board_try(request, &checked->extents, &entry))
        return COLLD_OK;
    board_pass(board);
    request->counted = true;
    enqueue(request, checked, &entry);
    board_unlock(board);
    return COLLD_OK;
}

static colld_status run_blocking(colld_group *group, const struct arguments *arguments,
                                 const colld_call *call, const struct checked *checked)
{
    colld_request request = {.status = COLLD_PENDING,
                             .group = group,
                             .in = arguments->in,
                             .out = arguments->out,
                             .stats = call->stats};
    colld_status status = submit(&request, checked);
    return status || request.status == COLLD_OK ? status : request_await(&request, -1);
}

static colld_status run_asynchronous(colld_group *group, const struct arguments *arguments,
                                     const colld_call *call, const struct checked *checked,
                                     continuation *then)
{
    colld_status status = helpers_prepare(group->client, call->done);
    if (status)
        return status;
    colld_request *request = request_new(group, call->request);
    if (!request)
        return refuse(COLLD_ERR_LIMIT, arguments, "out of memory");
    request->in = arguments->in;
    request->out = arguments->out;
    request->stats = call->stats;
    request->done = call->done;
    request->then = then;
    request->user = call->user;
    if (call->request)
        *call->request = request; /* before the callback can run */
    status = submit(request, checked);
    if (!status)
        return COLLD_OK;
    if (call->request)
        *call->request = NULL;
    request->references = 1;
    colld_release(request);
    return status;
}

static colld_status run(colld_group *group, const struct arguments *arguments,
                        const colld_call *call, continuation *then)
{
    struct checked checked;
    checked.joined_counts = NULL;
    if (call->request)
        *call->request = NULL;
    colld_status status = group_enter(group);
    if (status)
        return status;
    status = check_call(group, arguments, call, &checked);
    checked.waits = !call->done && !then && (!call->request || call->flags & COLLD_WILL_WAIT);
    if (!status && (call->request || call->done || then))
        status = run_asynchronous(group, arguments, call, &checked, then);
    else if (!status)
        status = run_blocking(group, arguments, call, &checked);
    free(checked.joined_counts);
    group_exit(group);
    return status;
}

colld_status call_run(colld_group *group, const struct arguments *arguments, const colld_call *call)
{
    static const colld_call defaults;
    return run(group, arguments, call ? call : &defaults, NULL);
}

colld_status call_internal(colld_group *group, struct shape shape, const void *in, void *out,
                           int timeout_ms, continuation *then, void *user)
{
    struct arguments arguments = {.kind = shape.kind,
                                  .in = in,
                                  .out = out,
                                  .count = shape.count,
                                  .type = shape.type,
                                  .op = shape.op};
    return run(group, &arguments, &(colld_call){.user = user, .timeout_ms = timeout_ms}, then);
}
