#include "daemon/forming/head_count.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Rank 0 cannot be interrupted while it waits for an answer. */
#define QUESTION_TIMEOUT_MS 1000

struct lobby_call {
    struct list node;         /* in the forming's `head_counts` */
    struct head_count *count; /* NULL once it is dropped */
    struct rpc_outgoing *call;
    char address[ADDRESS_MAX];
};

static void on_answer(void *user, const struct rpc_result *result);

static struct lobby_call *call_lobby(struct head_count *count, const char *address, bool until_any)
{
    struct forming *forming = count->member->forming;
    PeerInviteRequest request = COLLD__PEER__INVITE_REQUEST__INIT;
    request.name = (char *)count->member->request.name;
    request.uid = count->member->request.uid;
    request.until_any = until_any;
    struct lobby_call *call = xmalloc(sizeof(*call));
    call->count = count;
    list_push(&forming->head_counts, &call->node);
    snprintf(call->address, sizeof(call->address), "%s", address);
    call->call = forming->io->call(
        forming, &(struct rpc_request){.address = call->address,
                                       .path = PEER_INVITE,
                                       .message = &request,
                                       .reply = &colld__peer__invite_reply__descriptor,
                                       .timeout_ms = until_any ? -1 : QUESTION_TIMEOUT_MS,
                                       .done = on_answer,
                                       .user = call,
                                       .uid = request.uid});
    return call;
}

static void on_answer(void *user, const struct rpc_result *result)
{
    struct lobby_call *call = user;
    struct head_count *count = call->count;
    const PeerInviteReply *reply = result->reply;
    list_remove(&call->node);
    if (count && call == count->watch) {
        count->watch = NULL;
    } else if (count) {
        count->question = NULL;
        if (reply && !reply->count && !count->member->forming->in_recess)
            count->watch = call_lobby(count, call->address, true);
        count->done(count, reply ? reply->count : HEAD_COUNT_UNKNOWN);
    }
    free(call);
}

static void drop(struct lobby_call **call)
{
    if (!*call)
        return;
    (*call)->count->member->forming->io->cancel((*call)->call);
    (*call)->count = NULL;
    *call = NULL;
}

void head_count_ask(struct head_count *count, const struct join *member, const char *coordinator,
                    void (*done)(struct head_count *count, uint32_t waiting))
{
    char address[ADDRESS_MAX];
    struct text why;
    count->member = member;
    count->done = done;
    if (join_find_coordinator(member->forming, coordinator, address, &why)) {
        done(count, HEAD_COUNT_UNKNOWN);
    } else if (member->forming->in_recess ||
               (count->watch && strcmp(count->watch->address, address) == 0)) {
        done(count, 0);
    } else {
        drop(&count->watch);
        count->question = call_lobby(count, address, false);
    }
}

void head_count_drop_watches(struct forming *forming)
{
    list_each (node, &forming->head_counts) {
        struct head_count *count = container_of(node, struct lobby_call, node)->count;
        if (count)
            drop(&count->watch);
    }
}

void head_count_fini(struct head_count *count)
{
    drop(&count->question);
    drop(&count->watch);
}
