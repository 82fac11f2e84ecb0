#include "daemon/inspect/stall.h"

#include <stdlib.h>

#include "daemon/context/each_worker.h"
#include "daemon/core/group.h"
#include "daemon/diagnosis/verdict.h"
#include "daemon/inspect/inquiry.h"
#include "proto/support/clock.h"
#include "proto/support/phrases.h"

/* If every host of a large group asked every other, the connections would swamp them. */
#define INQUIRING_HOSTS 8

struct stall {
    uint64_t group;
    uint32_t uid;
};

struct patrol {
    struct tour tour;
    struct arena arena;
    uint64_t limit, next_due;
    struct stall *stalls;
    size_t n_stalls;
};

/* When the oldest call that no warning has covered was submitted, or NEVER. */
static uint64_t oldest_unreported(const struct group *group)
{
    uint64_t oldest = NEVER;
    for (uint32_t slot = 0; slot < group->member_count; slot++) {
        list_each (node, &group->members[slot].calls) {
            uint64_t submitted = container_of(node, struct call, node)->submitted;
            if (submitted > group->history->warned_at) {
                oldest = min_u64(oldest, submitted);
                break;
            }
        }
    }
    return oldest;
}

static void report(struct patrol *patrol, const struct roster *roster)
{
    if (roster->self < INQUIRING_HOSTS) {
        APPEND(&patrol->arena, patrol, stalls) = (struct stall){roster->id, roster->uid};
        return;
    }
    struct text waited = {0};
    phrase_duration(&waited, patrol->limit);
    log_warning("group \"%s\": a call has waited %s; `collctl why %.8s` says why", roster->name,
                waited.chars, id_string(&patrol->arena, roster->id));
}

static void look(struct tour *tour, struct engine *engine)
{
    struct patrol *patrol = container_of(tour, struct patrol, tour);
    list_each (node, &engine->groups) {
        struct group *group = container_of(node, struct group, node);
        uint64_t oldest = group->fault.status ? NEVER : oldest_unreported(group);
        if (oldest == NEVER)
            continue;
        if (oldest + patrol->limit > engine->now) {
            patrol->next_due = min_u64(patrol->next_due, oldest + patrol->limit);
            continue;
        }
        group->history->warned_at = engine->now;
        report(patrol, group->roster);
    }
}

static void log_verdicts(void *user, struct arena *arena, const struct findings *findings)
{
    const struct service *service = user;
    if (uv_is_closing((const uv_handle_t *)&service->stall_timer))
        return; /* the questions were cancelled */
    const Colld__V1__WhyReply *reply = judge(arena, findings);
    for (size_t v = 0; v < reply->n_verdicts; v++)
        for (size_t i = 0; i < reply->verdicts[v]->n_lines; i++)
            log_warning("%s%s", i ? "  " : "stalled: ", reply->verdicts[v]->lines[i]);
}

static void on_timer(uv_timer_t *timer);

static void follow_up(struct tour *tour)
{
    struct patrol *patrol = container_of(tour, struct patrol, tour);
    struct service *service = tour->service;
    if (!uv_is_closing((uv_handle_t *)&service->stall_timer)) {
        uint64_t left = patrol->next_due - min_u64(patrol->next_due, clock_now());
        uv_timer_start(&service->stall_timer, on_timer, div_up(left, MILLISECOND), 0);
        for (size_t i = 0; i < patrol->n_stalls; i++)
            inquiry_start(service, &(struct question){
                                       .caller = patrol->stalls[i].uid,
                                       .group = id_string(&patrol->arena, patrol->stalls[i].group),
                                       .records = VERDICT_RECORDS,
                                       .follows = true,
                                       .done = log_verdicts,
                                       .user = service});
    }
    arena_fini(&patrol->arena);
    free(patrol);
}

static void on_timer(uv_timer_t *timer)
{
    struct service *service = container_of(timer, struct service, stall_timer);
    uint64_t limit = service->config->stall_warning;
    if (list_empty(&service->joins)) {
        stall_watch(service);
        return;
    }
    struct patrol *patrol = xmalloc(sizeof(*patrol));
    *patrol =
        (struct patrol){.tour = {look, follow_up}, .limit = limit, .next_due = clock_now() + limit};
    tour_start(&patrol->tour, service);
}

void stall_watch(struct service *service)
{
    uint64_t limit = service->config->stall_warning;
    if (limit)
        uv_timer_start(&service->stall_timer, on_timer, limit / MILLISECOND, 0);
}
