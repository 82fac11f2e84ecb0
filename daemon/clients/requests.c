/* What libcolld asks of its daemon. */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/sysinfo.h>

#include "daemon/clients/gpu_requests.h"
#include "daemon/clients/membership.h"
#include "daemon/forming/parent.h"
#include "proto/support/clock.h"
#include "proto/support/this_host.h"

typedef Colld__Client__Reply Reply;

static Reply reply_to(uint64_t id)
{
    Reply reply = COLLD__CLIENT__REPLY__INIT;
    reply.id = id;
    return reply;
}

static void refuse_blaming(struct session *session, uint64_t id, colld_status status,
                           const char *error, const PeerJoinReply *refusal)
{
    struct text clean = text_cleaned(error);
    Reply reply = reply_to(id);
    reply.status = status;
    reply.error = clean.chars;
    if (refusal) {
        reply.culprits = refusal->missing;
        reply.n_culprits = min_u64(refusal->n_missing, CULPRITS_MAX);
    }
    session_reply(session, &reply, NULL, 0);
}

static void refuse(struct session *session, uint64_t id, colld_status status, const char *error)
{
    refuse_blaming(session, id, status, error, NULL);
}

static const char *on_hello(struct session *session, uint64_t id, const Colld__Client__Hello *hello)
{
    struct context *context = session->context;
    if (session->memory || hello->protocol < 1)
        return "its hello is not valid";
    int fd;
    struct text why;
    session->memory = client_memory_new(context, &session->clients->mapped_bytes, &fd, &why);
    if (!session->memory) {
        refuse(session, id, COLLD_ERR_LIMIT, why.chars);
        return NULL;
    }
    Colld__Client__Welcome welcome = COLLD__CLIENT__WELCOME__INIT;
    welcome.protocol = (uint32_t)min_u64(hello->protocol, CLIENT_PROTOCOL);
    welcome.address = (char *)context->self->address;
    welcome.network = namespace_id("net");
    session->silence = context->config->peer_timeout;
    welcome.silence_ms = (uint32_t)(session->silence / MILLISECOND);
    Reply reply = reply_to(id);
    reply.body_case = COLLD__CLIENT__REPLY__BODY_WELCOME;
    reply.welcome = &welcome;
    session_reply(session, &reply, &fd, 1);
    return NULL;
}

static uint64_t host_memory_bytes(void)
{
    struct sysinfo info;
    return sysinfo(&info) ? UINT64_MAX : ((uint64_t)info.totalram + info.totalswap) * info.mem_unit;
}

static void on_alloc(struct session *session, uint64_t id, const Colld__Client__Alloc *alloc)
{
    if (!alloc->bytes || alloc->bytes > host_memory_bytes()) {
        struct text error;
        text_set(&error, "cannot allocate %" PRIu64 " bytes: this host has %" PRIu64, alloc->bytes,
                 host_memory_bytes());
        refuse(session, id, COLLD_ERR_LIMIT, error.chars);
        return;
    }
    struct charge charge;
    struct text why;
    if (!quota_take(&session->context->quotas, session->uid, QUOTA_HOST_MEMORY, alloc->bytes,
                    &charge, &why)) {
        refuse(session, id, COLLD_ERR_LIMIT, why.chars);
        return;
    }
    int fd;
    Colld__Client__Allocated allocated = COLLD__CLIENT__ALLOCATED__INIT;
    allocated.region = region_add(session->memory, alloc->bytes, charge, &fd, &why);
    if (!allocated.region) {
        refuse(session, id, COLLD_ERR_LIMIT, why.chars);
        return;
    }
    Reply reply = reply_to(id);
    reply.body_case = COLLD__CLIENT__REPLY__BODY_ALLOCATED;
    reply.allocated = &allocated;
    session_reply(session, &reply, &fd, 1);
}

static struct membership *find_membership(struct session *session, uint64_t id)
{
    list_each (node, &session->memberships) {
        struct membership *membership = container_of(node, struct membership, node);
        if (membership->id == id)
            return membership;
    }
    return NULL;
}

static void count_board_calls(const struct membership *membership)
{
    struct clients *clients = membership->session->clients;
    if (membership->join->formed)
        clients->board_calls += board_count_calls(&queue_of_join(membership->join)->board,
                                                  clock_now() - membership->since);
}

uint64_t clients_count_calls(struct clients *clients)
{
    list_each (session, &clients->sessions)
        list_each (node, &container_of(session, struct session, node)->memberships)
            count_board_calls(container_of(node, struct membership, node));
    return context_calls(clients->context) + clients->board_calls;
}

static void answer_count(struct session *session, uint64_t id, uint32_t count)
{
    Colld__Client__Waiting waiting = COLLD__CLIENT__WAITING__INIT;
    Reply reply = reply_to(id);
    waiting.count = count;
    reply.body_case = COLLD__CLIENT__REPLY__BODY_WAITING;
    reply.waiting = &waiting;
    session_reply(session, &reply, NULL, 0);
}

static void on_counted(struct head_count *head_count, uint32_t count)
{
    struct membership *membership = container_of(head_count, struct membership, head_count);
    answer_count(membership->session, membership->head_count_id, count);
}

static void on_count_waiting(struct session *session, uint64_t id,
                             const Colld__Client__CountWaiting *message)
{
    struct membership *membership = find_membership(session, message->join);
    if (!membership || membership->head_count.question) {
        answer_count(session, id, HEAD_COUNT_UNKNOWN);
        return;
    }
    membership->head_count_id = id;
    head_count_ask(&membership->head_count, membership->join, message->coordinator, on_counted);
}

static void leave(struct membership *membership, enum departure how)
{
    /* libcolld does not leave while it waits for the count. */
    head_count_fini(&membership->head_count);
    count_board_calls(membership);
    join_close(membership->join, how);
    list_remove(&membership->node);
    free(membership);
}

static void leave_all(struct session *session, enum departure how)
{
    list_each (node, &session->memberships)
        leave(container_of(node, struct membership, node), how);
}

static void on_violation(void *owner, const char *how)
{
    session_drop(owner, how);
}

void membership_own_queue(const struct membership *membership, struct queue *queue)
{
    queue->violated = on_violation;
    queue->owner = membership->session;
}

static struct attachment *make_attachment(struct join *join, const struct roster *roster,
                                          struct text *why)
{
    const struct membership *membership = join->user;
    struct session *session = membership->session;
    struct queue *queue = queue_new(session->context, roster, session->memory, why);
    if (!queue)
        return NULL;
    membership_own_queue(membership, queue);
    queue->board.known = membership->knows_board;
    return &queue->attachment;
}

static void lose_attachment(struct join *join)
{
    queue_of_join(join)->owner = NULL;
}

static void on_join_finished(struct join *join, colld_status status, const char *error)
{
    struct membership *membership = join->user;
    struct session *session = membership->session;
    if (status) {
        refuse_blaming(session, membership->id, status, error, join->refusal);
        leave(membership, DEPARTURE_DROPPED);
        return;
    }
    struct queue *queue = queue_of_join(join);
    int fds[QUEUE_FDS];
    queue_take_fds(queue, fds);
    Reply reply = reply_to(membership->id);
    reply.body_case = COLLD__CLIENT__REPLY__BODY_JOINED;
    Colld__Client__Joined joined = queue->layout;
    joined.parent_ranks = parent_survivors(join->request.parent, &joined.n_parent_ranks);
    joined.labels_types = join->roster->labels_types;
    joined.global_ranks = join->roster->global_ranks;
    joined.n_global_ranks = joined.global_ranks ? join->roster->layout.size : 0;
    joined.can_grow = join->roster->tuning.protocol >= 2;
    Colld__Client__Grown grown = COLLD__CLIENT__GROWN__INIT;
    grown.rank = join->request.rank;
    grown.size = join->request.size;
    grown.parent_size = parent_size_before_growth(join);
    joined.grown = grown.parent_size ? &grown : NULL;
    reply.joined = &joined;
    session_reply(session, &reply, fds, joined.board ? QUEUE_FDS : QUEUE_FDS - 1);
}

const struct join_owner membership_owner = {make_attachment, lose_attachment, on_join_finished};

static colld_status inherit(struct session *session, const Colld__Client__Join *message,
                            struct join_request *request, struct text *why)
{
    const struct membership *parent = find_membership(session, message->parent);
    const Colld__Client__Shrink *shrink = message->shrink;
    if (!parent || !parent->join->formed) {
        text_set(why, "the parent group has been left");
        return COLLD_ERR_INVALID;
    }
    if (message->grow)
        return parent_grow(parent->join, message->grow->number, message->grow->most, request, why);
    if (shrink)
        return parent_shrink(parent->join, shrink->excluded, shrink->n_excluded, shrink->min_size,
                             request, why);
    return parent_split(parent->join, message->members, message->n_members, request, why);
}

static void on_join(struct session *session, uint64_t id, const Colld__Client__Join *message)
{
    struct join_request request = {.name = message->name,
                                   .coordinator = message->coordinator,
                                   .uid = session->uid,
                                   .pid = session->pid,
                                   .rank = message->rank,
                                   .size = message->size,
                                   .flags = message->flags,
                                   .weight = message->weight,
                                   .labels_types = message->labels_types,
                                   .has_other_groups = !list_empty(&session->memberships),
                                   .global_rank = message->global_rank,
                                   .is_newcomer = message->is_newcomer,
                                   .timeout_ms = message->timeout_ms};
    snprintf(request.description, sizeof(request.description), "%s", message->description);
    struct text why;
    colld_status status = message->parent ? inherit(session, message, &request, &why) : COLLD_OK;
    if (status) {
        refuse(session, id, status, why.chars);
        return;
    }
    struct membership *membership = xmalloc(sizeof(*membership));
    *membership = (struct membership){
        .session = session, .id = id, .since = clock_now(), .knows_board = message->knows_board};
    membership->join = join_start(&session->context->forming, &request, &membership_owner,
                                  membership, &status, &why);
    if (membership->join) {
        list_push(&session->memberships, &membership->node);
    } else {
        refuse(session, id, status, why.chars);
        free(membership);
    }
}

static void on_leave(struct session *session, const Colld__Client__Leave *message)
{
    struct membership *membership = find_membership(session, message->join);
    if (membership) /* else the join has failed, and the client may not know yet */
        leave(membership, DEPARTURE_LEFT);
}

static const char *handle(struct session *session, const Colld__Client__Request *request)
{
    if (request->body_case == COLLD__CLIENT__REQUEST__BODY_HELLO)
        return on_hello(session, request->id, request->hello);
    if (!session->memory)
        return "it did not start with a hello";
    switch (request->body_case) {
    case COLLD__CLIENT__REQUEST__BODY_ALLOC:
        on_alloc(session, request->id, request->alloc);
        return NULL;
    case COLLD__CLIENT__REQUEST__BODY_FREE:
        return region_remove(session->memory, request->free->region)
                   ? NULL
                   : "it freed memory that is not its own";
    case COLLD__CLIENT__REQUEST__BODY_MAP_GPU:
        return gpu_on_map(session, request->id, request->map_gpu);
    case COLLD__CLIENT__REQUEST__BODY_UNMAP_GPU:
        return gpu_on_unmap(session, request->id, request->unmap_gpu->region);
    case COLLD__CLIENT__REQUEST__BODY_JOIN:
        on_join(session, request->id, request->join);
        return NULL;
    case COLLD__CLIENT__REQUEST__BODY_LEAVE:
        on_leave(session, request->leave);
        return NULL;
    case COLLD__CLIENT__REQUEST__BODY_COUNT_WAITING:
        on_count_waiting(session, request->id, request->count_waiting);
        return NULL;
    default:
        refuse(session, request->id, COLLD_ERR_UNSUPPORTED,
               "the daemon is older than this libcolld, and does not know the request");
        return NULL;
    }
}

void clients_init(struct clients *clients, struct context *context)
{
    *clients = (struct clients){context, handle, leave_all};
    list_init(&clients->sessions);
}
