#include "daemon/inspect/snapshot.h"

#include <stdlib.h>

#include "daemon/context/each_worker.h"
#include "daemon/diagnosis/capture.h"
#include "daemon/forming/formation.h"
#include "daemon/forming/join.h"
#include "daemon/link/meter.h"
#include "proto/support/clock.h"

struct pending_snapshot {
    struct each_worker each;
    struct task task;
    struct arena arena;
    const SnapshotRequest *request;
    Snapshot *snapshot;
    struct map peers;
    uint64_t moment;
    void (*done)(void *user, struct arena *arena, const Snapshot *snapshot);
    void *user;
};

struct known_peer {
    struct map_node by_id;
    LinkView *view;
    uint64_t most_sent; /* by one link */
};

SnapshotRequest snapshot_request_for(uid_t caller)
{
    SnapshotRequest request = COLLD__PEER__SNAPSHOT_REQUEST__INIT;
    request.uid = caller;
    request.any_uid = caller == 0 || caller == geteuid();
    return request;
}

static void add_joins(struct pending_snapshot *pending, const struct context *context)
{
    struct arena *arena = &pending->arena;
    list_each (node, &context->forming.joins) {
        const struct join *join = container_of(node, struct join, node);
        const struct join_request *request = &join->request;
        if (!join->owner || join->attachment || !request_covers(pending->request, request->uid))
            continue;
        JoinView *view = message_new(arena, &colld__peer__join_view__descriptor);
        view->name = arena_string(arena, request->name);
        view->description = arena_string(arena, request->description);
        view->uid = request->uid;
        view->scope = request->scope;
        view->rank = request->rank;
        view->size = request->size;
        view->pid = request->pid;
        view->age_ns = pending->moment - join->started;
        view->coordinator = arena_string(arena, join_coordinator(join));
        APPEND(arena, pending->snapshot, joins) = view;
    }
}

static void add_formations(struct pending_snapshot *pending, const struct context *context)
{
    struct arena *arena = &pending->arena;
    list_each (node, &context->forming.formations) {
        const struct formation *formation = container_of(node, struct formation, node);
        if (!formation->count || !request_covers(pending->request, formation->uid))
            continue;
        FormationView *view = message_new(arena, &colld__peer__formation_view__descriptor);
        view->name = arena_string(arena, formation->name);
        view->description = arena_string(arena, formation_description(formation));
        view->uid = formation->uid;
        view->scope = formation->scope;
        view->size = formation->required;
        view->age_ns = pending->moment - formation->started;
        for (uint32_t rank = 0; pending->request->detailed && rank < formation->required; rank++)
            if (!formation->claims[rank])
                APPEND(arena, view, missing) = rank;
        APPEND(arena, pending->snapshot, formations) = view;
    }
}

static Colld__Peer__ProcessState process_state(uint32_t pid)
{
    char line[128];
    snprintf(line, sizeof(line), "/proc/%u/stat", pid);
    FILE *file = fopen(line, "re");
    if (!file) /* in another pid namespace, or hidden from this user */
        return COLLD__PEER__PROCESS_STATE__PROCESS_UNKNOWN;
    line[fread(line, 1, sizeof(line) - 1, file)] = '\0';
    fclose(file);
    const char *name_end = strrchr(line, ')'); /* the name may hold any byte */
    switch (name_end && name_end[1] ? name_end[2] : '?') {
    case 'R':
    case 'S':
        return COLLD__PEER__PROCESS_STATE__PROCESS_RUNNING;
    case 'T':
    case 't':
        return COLLD__PEER__PROCESS_STATE__PROCESS_STOPPED;
    case 'D':
        return COLLD__PEER__PROCESS_STATE__PROCESS_IN_KERNEL;
    default:
        return COLLD__PEER__PROCESS_STATE__PROCESS_UNKNOWN;
    }
}

static void add_process_states(Snapshot *snapshot)
{
    for (size_t g = 0; g < snapshot->n_groups; g++) {
        for (size_t r = 0; r < snapshot->groups[g]->n_ranks; r++) {
            RankView *rank = snapshot->groups[g]->ranks[r];
            if (!rank->departure)
                rank->process = process_state(rank->pid);
        }
    }
}

/* The links to one daemon work side by side, so their bytes add up and their times do not. */
static void add_link(void *user, const struct link_reading *link)
{
    struct pending_snapshot *pending = user;
    struct map_node *node = map_find(&pending->peers, link->daemon);
    if (!node) {
        struct known_peer *peer = arena_alloc(&pending->arena, 1, sizeof(*peer));
        peer->view = message_new(&pending->arena, &colld__peer__link_view__descriptor);
        APPEND(&pending->arena, pending->snapshot, links) = peer->view;
        map_insert(&pending->peers, node = &peer->by_id, link->daemon);
    }
    struct known_peer *peer = container_of(node, struct known_peer, by_id);
    LinkView *view = peer->view;
    if (link->sent > peer->most_sent) { /* on a quiet link, delayed acknowledgements stretch it */
        peer->most_sent = link->sent;
        view->round_trip_ns = link->round_trip;
    }
    view->daemon = link->daemon;
    view->sent_bytes += link->sent;
    view->received_bytes += link->received;
    view->retransmits += link->retransmits;
    view->recent_bytes += link->recent_received;
    view->blocked_ns = max_u64(view->blocked_ns, link->blocked);
    view->recent_span_ns = max_u64(view->recent_span_ns, link->span);
    view->recent_awaited_ns = max_u64(view->recent_awaited_ns, link->recent_awaited);
}

static void visit(struct each_worker *each, struct engine *engine)
{
    struct pending_snapshot *pending = container_of(each, struct pending_snapshot, each);
    capture_engine(&pending->arena, pending->snapshot, pending->request, engine, pending->moment);
    if (pending->request->detailed)
        link_meters_read(each->context->mesh, engine, add_link, pending);
}

static void finish(struct task *task)
{
    struct pending_snapshot *pending = container_of(task, struct pending_snapshot, task);
    pending->done(pending->user, &pending->arena, pending->snapshot);
    arena_fini(&pending->arena);
    context_release(pending->each.context);
    free(pending);
}

/* On the inspector's thread, since there is a file to read for each rank. */
static void look_at_processes(struct task *task)
{
    struct pending_snapshot *pending = container_of(task, struct pending_snapshot, task);
    add_process_states(pending->snapshot);
    mailbox_post(pending->each.context->mailbox, task, finish);
}

static void on_visited(struct each_worker *each)
{
    struct pending_snapshot *pending = container_of(each, struct pending_snapshot, each);
    struct text why;
    map_fini(&pending->peers);
    if (each->incomplete && !each_worker_find_stuck(each->context, 0, &why))
        text_set(&why, "a worker of the daemon on %s was stuck for a while",
                 each->context->self->name);
    if (each->incomplete)
        pending->snapshot->stuck = arena_string(&pending->arena, why.chars);
    context_hold(each->context);
    if (pending->request->detailed)
        task_thread_post(each->context->inspector, &pending->task, look_at_processes);
    else
        finish(&pending->task);
}

void snapshot_take(struct context *context, const SnapshotRequest *request,
                   void (*done)(void *user, struct arena *arena, const Snapshot *snapshot),
                   void *user)
{
    struct timespec wall;
    struct pending_snapshot *pending = xmalloc(sizeof(*pending));
    clock_gettime(CLOCK_REALTIME, &wall);
    *pending = (struct pending_snapshot){
        .each = {visit, on_visited}, .moment = clock_now(), .done = done, .user = user};
    pending->request = message_copy(&pending->arena, request);
    pending->snapshot = message_new(&pending->arena, &colld__peer__snapshot__descriptor);
    pending->snapshot->daemon = context->self->id;
    pending->snapshot->host = arena_string(&pending->arena, context->self->name);
    pending->snapshot->wall_ns = (uint64_t)wall.tv_sec * SECOND + (uint64_t)wall.tv_nsec;
    add_joins(pending, context);
    add_formations(pending, context);
    each_worker_start(&pending->each, context);
}
