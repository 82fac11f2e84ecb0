#include "daemon/clients/handover.h"

#include "daemon/clients/gpu_requests.h"
#include "daemon/clients/membership.h"
#include "daemon/clients/queue/handover.h"
#include "daemon/context/handover.h"
#include "daemon/context/shared_memory.h"
#include "daemon/forming/newcomer.h"
#include "proto/support/clock.h"

void clients_find_obstacle(const struct clients *clients, struct obstacle *obstacle)
{
    if (clients->gpu_requests && obstacle_raise(obstacle, OBSTACLE_WAITING))
        text_set(&obstacle->what, "a client waits for GPU memory");
    list_each (session, &clients->sessions)
        list_each (node, &container_of(session, struct session, node)->memberships)
            if (container_of(node, struct membership, node)->head_count.question &&
                obstacle_raise(obstacle, OBSTACLE_RUNNING))
                text_set(&obstacle->what, "a client asks whether newcomers wait");
}

/* ---- Saving ---- */

static void save_region(struct saving *saving, const struct region *region, bool freed,
                        Handover__Session *session)
{
    Handover__Region *saved = SAVING_NEW(saving, region);
    saved->id = (uint32_t)region->by_id.hash;
    saved->bytes = region->bytes;
    saved->fd = saving_descriptor(saving, region->fd);
    saved->freed = freed;
    if (region->place != PLACE_HOST)
        gpu_region_save(region, saved);
    SAVING_ADD(saving, session, regions) = saved;
}

/* `seen` has those that are saved already. */
static void save_freed_regions(struct saving *saving, const struct queue *queue, struct map *seen,
                               Handover__Session *session)
{
    list_each (node, &queue->attachment.member->calls) {
        if (node == &queue->board.reader.call.node)
            continue;
        const struct queue_call *call = container_of(node, struct queue_call, call.node);
        for (size_t i = 0; i < COUNT_OF(call->regions); i++) {
            const struct region *region = call->regions[i];
            if (!region || map_find(&queue->memory->regions, region->by_id.hash) ||
                map_find(seen, region->by_id.hash))
                continue;
            map_insert(seen, arena_alloc(&saving->arena, 1, sizeof(struct map_node)),
                       region->by_id.hash);
            save_region(saving, region, true, session);
        }
    }
}

static Handover__Membership *save_membership(struct saving *saving,
                                             const struct membership *membership)
{
    const struct join *join = membership->join;
    Handover__Membership *saved = SAVING_NEW(saving, membership);
    saved->id = membership->id;
    saved->group = join->roster->id;
    saved->rank = join->attachment->member->rank;
    saved->name = (char *)join->request.name;
    saved->since = membership->since;
    saved->succeeded = join->succeeded;
    saved->shrinking = join->shrinking;
    saved->growths_ended = join->growths_ended;
    saved->queue = queue_save(saving, queue_of_join(join));
    return saved;
}

/* A spare may wait for days, so it cannot be waited for. */
static Colld__Client__Request *save_newcomer(struct saving *saving,
                                             const struct membership *membership)
{
    const struct join *join = membership->join;
    uint64_t left = join->deadline - min_u64(join->deadline, clock_now());
    Colld__Client__Request *saved = saving_message(saving, &colld__client__request__descriptor);
    saved->id = membership->id;
    saved->body_case = COLLD__CLIENT__REQUEST__BODY_JOIN;
    saved->join = saving_message(saving, &colld__client__join__descriptor);
    saved->join->is_newcomer = true;
    saved->join->name = (char *)join->request.name;
    saved->join->coordinator = (char *)join->request.coordinator;
    saved->join->timeout_ms = join->deadline == NEVER ? -1 : (int32_t)(left / MILLISECOND);
    saved->join->weight = join->request.weight;
    saved->join->flags = join->request.flags;
    saved->join->knows_board = membership->knows_board;
    saved->join->labels_types = join->request.labels_types;
    saved->join->description = (char *)join->request.description;
    saved->join->global_rank = join->request.global_rank;
    return saved;
}

static Handover__Outgoing *save_outgoing(struct saving *saving, const struct outgoing *message)
{
    Handover__Outgoing *saved = SAVING_NEW(saving, outgoing);
    saved->data = bytes_at(message->data + message->sent, message->bytes - message->sent);
    for (size_t i = 0; i < message->fd_count; i++)
        SAVING_ADD(saving, saved, fds) = saving_descriptor(saving, message->fds[i]);
    return saved;
}

static Handover__Session *save_session(struct saving *saving, const struct session *session)
{
    const struct client_memory *memory = session->memory;
    Handover__Session *saved = SAVING_NEW(saving, session);
    saved->fd = saving_descriptor(saving, session->fd);
    saved->pidfd = saving_descriptor(saving, session->pidfd);
    saved->uid = session->uid;
    saved->pid = session->pid;
    saved->unread = bytes_at(buffer_data(&session->in), buffer_size(&session->in));
    list_each (node, &session->out)
        SAVING_ADD(saving, saved, unsent) =
            save_outgoing(saving, container_of(node, struct outgoing, node));
    saved->bell = saving_descriptor(saving, memory ? memory->bell_fd : -1);
    if (!memory)
        return saved;
    saved->silence_ns = session->silence;
    saved->last_region = memory->last_id;
    for (struct map_node *node = NULL; (node = map_next(&memory->regions, node));)
        save_region(saving, container_of(node, struct region, by_id), false, saved);
    struct map seen = {0};
    list_each (node, &session->memberships) {
        const struct membership *membership = container_of(node, struct membership, node);
        if (newcomer_waits(membership->join)) {
            SAVING_ADD(saving, saved, newcomers) = save_newcomer(saving, membership);
            continue;
        }
        SAVING_ADD(saving, saved, memberships) = save_membership(saving, membership);
        save_freed_regions(saving, queue_of_join(membership->join), &seen, saved);
    }
    map_fini(&seen);
    return saved;
}

void clients_save(struct saving *saving, const struct clients *clients)
{
    saving->state->counters->board_calls = clients->board_calls;
    list_each (node, &clients->sessions)
        SAVING_ADD(saving, saving->state, sessions) =
            save_session(saving, container_of(node, struct session, node));
}

/* ---- Restoring ---- */

static void restore_outgoing(struct session *session, const Handover__Outgoing *saved)
{
    struct outgoing *message = xcalloc(1, sizeof(*message) + saved->data.len);
    message->bytes = saved->data.len;
    memcpy(message->data, saved->data.data, saved->data.len);
    for (; message->fd_count < saved->n_fds; message->fd_count++)
        message->fds[message->fd_count] = saved->fds[message->fd_count];
    list_push(&session->out, &message->node);
    session->out_count++;
}

static bool restore_connection(struct clients *clients, const Handover__Session *saved,
                               struct text *why)
{
    struct context *context = clients->context;
    struct charge charge;
    if (!quota_take(&context->quotas, saved->uid, QUOTA_CLIENTS, 1, &charge, why))
        return false;
    struct session *session =
        session_new(clients, saved->fd, saved->pidfd,
                    (struct ucred){.pid = (pid_t)saved->pid, .uid = saved->uid}, charge);
    buffer_append(&session->in, saved->unread.data, saved->unread.len);
    for (size_t i = 0; i < saved->n_unsent; i++)
        restore_outgoing(session, saved->unsent[i]);
    if (saved->bell < 0)
        return true;
    struct bell *bell = shared_map_again(context, saved->bell, sizeof(*bell), why);
    if (!bell)
        return false;
    session->memory = client_memory_around(context, &clients->mapped_bytes, bell, saved->bell);
    session->silence = saved->silence_ns;
    return true;
}

static struct region *restore_host_region(struct session *session, const Handover__Region *saved,
                                          struct text *why)
{
    struct charge charge;
    if (!quota_take(&session->context->quotas, session->uid, QUOTA_HOST_MEMORY, saved->bytes,
                    &charge, why))
        return NULL;
    char *base = shared_map_again(session->context, saved->fd, saved->bytes, why);
    return base ? region_around(session->memory, base, saved->bytes, saved->fd, charge) : NULL;
}

static bool restore_regions(struct session *session, const Handover__Session *saved,
                            struct text *why)
{
    for (size_t i = 0; i < saved->n_regions; i++) {
        struct region *region =
            (saved->regions[i]->gpu.len ? gpu_region_restore
                                        : restore_host_region)(session, saved->regions[i], why);
        if (!region)
            return false;
        session->memory->last_id = saved->regions[i]->id - 1;
        region_insert(session->memory, region);
    }
    session->memory->last_id = saved->last_region;
    return true;
}

static bool restore_membership(struct session *session, const Handover__Membership *saved,
                               struct text *why)
{
    struct context *context = session->context;
    struct group *group = context_find_group(context, saved->group);
    struct roster *roster = group->roster;
    struct queue *queue =
        queue_restore(context, group_local(group, saved->rank), session->memory, saved->queue, why);
    if (!queue)
        return false;
    struct membership *membership = xmalloc(sizeof(*membership));
    *membership = (struct membership){.session = session, .id = saved->id, .since = saved->since};
    membership_own_queue(membership, queue);
    struct join_request request = {.name = saved->name,
                                   .uid = session->uid,
                                   .pid = session->pid,
                                   .rank = saved->rank,
                                   .size = roster->layout.size,
                                   .flags = roster->flags,
                                   .weight = roster->weight};
    membership->join = join_restore(&context->forming, &request, &membership_owner, membership,
                                    roster, &queue->attachment, why);
    list_push(&session->memberships, &membership->node);
    if (!membership->join)
        return false;
    membership->join->succeeded = saved->succeeded;
    membership->join->shrinking = saved->shrinking;
    membership->join->growths_ended = saved->growths_ended;
    return true;
}

/* Every bell comes first, so that all clients hear from the daemon while GPUs are opened. */
bool clients_restore(struct clients *clients, const Handover__State *state, struct text *why)
{
    clients->board_calls = state->counters->board_calls;
    for (size_t i = 0; i < state->n_sessions; i++)
        if (!restore_connection(clients, state->sessions[i], why))
            return false;
    clients_beat(clients);
    Handover__Session *const *next = state->sessions;
    list_each (node, &clients->sessions) {
        struct session *session = container_of(node, struct session, node);
        const Handover__Session *saved = *next++;
        if (session->memory && !restore_regions(session, saved, why))
            return false;
        for (size_t i = 0; i < saved->n_memberships; i++)
            if (!restore_membership(session, saved->memberships[i], why))
                return false;
    }
    return true;
}

void clients_resume_newcomers(struct clients *clients, const Handover__State *state)
{
    Handover__Session *const *next = state->sessions;
    list_each (node, &clients->sessions) {
        const Handover__Session *saved = *next++;
        for (size_t i = 0; i < saved->n_newcomers; i++)
            clients->handle(container_of(node, struct session, node), saved->newcomers[i]);
    }
}

void clients_resume(struct clients *clients, const Handover__State *state)
{
    Handover__Session *const *next = state->sessions;
    list_each (node, &clients->sessions) {
        struct session *session = container_of(node, struct session, node);
        const Handover__Session *saved = *next++;
        for (size_t i = 0; i < saved->n_regions; i++)
            if (saved->regions[i]->freed)
                region_remove(session->memory, saved->regions[i]->id);
        session_resume(session);
    }
}
