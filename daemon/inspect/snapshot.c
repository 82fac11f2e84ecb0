#include "daemon/inspect/snapshot.h"

#include <stdlib.h>

#include "daemon/context/each_worker.h"
#include "daemon/diagnosis/capture.h"
#include "daemon/forming/coordinator.h"
#include "daemon/forming/join.h"
#include "proto/support/clock.h"

struct taking {
    struct tour tour;
    struct arena arena;
    const SnapshotRequest *request;
    Snapshot *snapshot;
    uint64_t moment;
    void (*done)(void *user, struct arena *arena, const Snapshot *snapshot);
    void *user;
};

SnapshotRequest snapshot_request_for(uid_t caller)
{
    SnapshotRequest request = COLLD__PEER__SNAPSHOT_REQUEST__INIT;
    request.uid = caller;
    request.any_uid = caller == 0 || caller == geteuid();
    return request;
}

static void add_joins(struct taking *taking, const struct service *service)
{
    struct arena *arena = &taking->arena;
    list_each (node, &service->joins) {
        const struct join *join = container_of(node, struct join, node);
        const struct join_request *request = &join->request;
        if (!join->owner || join->seat || !request_covers(taking->request, request->uid))
            continue;
        JoinView *view = message_new(arena, &colld__peer__join_view__descriptor);
        view->name = arena_string(arena, request->name);
        view->uid = request->uid;
        view->scope = request->scope;
        view->rank = request->rank;
        view->size = request->size;
        view->pid = request->pid;
        view->coordinator = arena_string(arena, request->coordinator);
        APPEND(arena, taking->snapshot, joins) = view;
    }
}

static void add_formations(struct taking *taking, const struct service *service)
{
    struct arena *arena = &taking->arena;
    list_each (node, &service->formations) {
        const struct formation *formation = container_of(node, struct formation, node);
        if (!formation->count || !request_covers(taking->request, formation->uid))
            continue;
        FormationView *view = message_new(arena, &colld__peer__formation_view__descriptor);
        view->name = arena_string(arena, formation->name);
        view->uid = formation->uid;
        view->scope = formation->scope;
        view->size = formation->size;
        for (uint32_t rank = 0; taking->request->detailed && rank < formation->size; rank++)
            if (!formation->claims[rank])
                APPEND(arena, view, missing) = rank;
        APPEND(arena, taking->snapshot, formations) = view;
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

static void visit(struct tour *tour, struct engine *engine)
{
    struct taking *taking = container_of(tour, struct taking, tour);
    capture_engine(&taking->arena, taking->snapshot, taking->request, engine, taking->moment);
}

static void finish(struct tour *tour)
{
    struct taking *taking = container_of(tour, struct taking, tour);
    if (taking->request->detailed)
        add_process_states(taking->snapshot);
    taking->done(taking->user, &taking->arena, taking->snapshot);
    arena_fini(&taking->arena);
    free(taking);
}

void snapshot_take(struct service *service, const SnapshotRequest *request,
                   void (*done)(void *user, struct arena *arena, const Snapshot *snapshot),
                   void *user)
{
    struct timespec wall;
    struct taking *taking = xmalloc(sizeof(*taking));
    clock_gettime(CLOCK_REALTIME, &wall);
    *taking =
        (struct taking){.tour = {visit, finish}, .moment = clock_now(), .done = done, .user = user};
    taking->request = message_copy(&taking->arena, request);
    taking->snapshot = message_new(&taking->arena, &colld__peer__snapshot__descriptor);
    taking->snapshot->daemon = service->self->id;
    taking->snapshot->host = arena_string(&taking->arena, service->self->name);
    taking->snapshot->wall_ns = (uint64_t)wall.tv_sec * SECOND + (uint64_t)wall.tv_nsec;
    add_joins(taking, service);
    add_formations(taking, service);
    tour_start(&taking->tour, service);
}
