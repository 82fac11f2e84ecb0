#include "daemon/inspect/stall.h"

#include <stdlib.h>

#include "daemon/context/each_worker.h"
#include "daemon/diagnosis/verdict.h"
#include "daemon/forming/formation.h"
#include "daemon/forming/join.h"
#include "daemon/inspect/inquiry.h"
#include "proto/support/clock.h"
#include "proto/support/phrases.h"

/* If every host of a large group asked every other, the connections would swamp them. */
#define INQUIRING_HOSTS 8

struct stall {
    uint64_t group;
    uint32_t uid;
};

struct stall_check {
    struct each_worker each;
    struct stall_watch *watch;
    struct arena arena;
    uint64_t limit, next_due;
    struct stall *stalls;
    size_t n_stalls;
};

static void report(void *user, const struct roster *roster)
{
    struct stall_check *check = user;
    if (roster->self < INQUIRING_HOSTS) {
        APPEND(&check->arena, check, stalls) = (struct stall){roster->id, roster->uid};
        return;
    }
    struct text waited = {0};
    phrase_duration(&waited, check->limit);
    struct text group = {0};
    phrase_group(&group, roster->name, roster->description, "");
    log_warning("%s: a call has waited %s; `collctl why %.8s` says why", group.chars, waited.chars,
                id_string(&check->arena, roster->id));
}

static void look(struct each_worker *each, struct engine *engine)
{
    struct stall_check *check = container_of(each, struct stall_check, each);
    check->next_due =
        min_u64(check->next_due, engine_find_stalls(engine, check->limit, report, check));
}

static void log_verdicts(const struct context *context, const Colld__V1__WhyReply *reply,
                         bool formed)
{
    if (context->phase == PHASE_STOPPING)
        return; /* the questions were cancelled */
    for (size_t v = 0; v < reply->n_verdicts; v++) {
        const Colld__V1__Verdict *verdict = reply->verdicts[v];
        for (size_t i = 0; i < verdict->n_lines && formed == (*verdict->group_id != '\0'); i++)
            log_warning("%s%s", i ? "  " : "stalled: ", verdict->lines[i]);
    }
}

static void log_stalled_group(void *context, struct arena *arena, const struct findings *findings)
{
    log_verdicts(context, judge(arena, findings), true);
}

/* Groups that have formed may bear the same name. */
static void log_stalled_forming(void *context, struct arena *arena, const struct findings *findings)
{
    log_verdicts(context, judge(arena, findings), false);
}

struct forming_check {
    struct stall_check *check;
    struct map seen;
    uint64_t now;
};

/* Only a group's first join counts, so it gets one warning. */
static void check_forming(struct forming_check *forming, uint32_t uid, const char *name,
                          uint64_t started)
{
    struct stall_check *check = forming->check;
    struct context *context = check->watch->context;
    uint64_t identity = hash_mix(hash_bytes(name, strlen(name)), uid);
    uint64_t due = started + check->limit;
    if (map_find(&forming->seen, identity))
        return;
    map_insert(&forming->seen, arena_alloc(&check->arena, 1, sizeof(struct map_node)), identity);
    if (due > forming->now)
        check->next_due = min_u64(check->next_due, due);
    else if (due > check->watch->looked_at)
        inquiry_start(context, &(struct inquiry_request){.caller = uid,
                                                         .group = name,
                                                         .follows = true,
                                                         .done = log_stalled_forming,
                                                         .user = context});
}

/* Both lists have the oldest first. */
static void look_at_forming(struct stall_check *check)
{
    const struct forming *all = &check->watch->context->forming;
    struct forming_check forming = {.check = check, .now = clock_now()};
    list_each (node, &all->formations) {
        const struct formation *formation = container_of(node, struct formation, node);
        check_forming(&forming, formation->uid, formation->name, formation->started);
    }
    list_each (node, &all->joins) {
        const struct join *join = container_of(node, struct join, node);
        if (join->owner && !join->attachment && !join->newcomer)
            check_forming(&forming, join->request.uid, join->request.name, join->started);
    }
    check->watch->looked_at = forming.now;
    map_fini(&forming.seen);
}

static void on_timer(uv_timer_t *timer);

static void follow_up(struct each_worker *each)
{
    struct stall_check *check = container_of(each, struct stall_check, each);
    struct context *context = each->context;
    if (context->phase != PHASE_STOPPING) {
        uint64_t left = check->next_due - min_u64(check->next_due, clock_now());
        uv_timer_start(&check->watch->timer, on_timer, div_up(left, MILLISECOND), 0);
        for (size_t i = 0; i < check->n_stalls; i++)
            inquiry_start(context, &(struct inquiry_request){
                                       .caller = check->stalls[i].uid,
                                       .group = id_string(&check->arena, check->stalls[i].group),
                                       .follows = true,
                                       .done = log_stalled_group,
                                       .user = context});
    }
    arena_fini(&check->arena);
    free(check);
}

static void on_timer(uv_timer_t *timer)
{
    struct stall_watch *watch = container_of(timer, struct stall_watch, timer);
    struct context *context = watch->context;
    uint64_t limit = context->config->stall_warning;
    if (list_empty(&context->forming.joins) && list_empty(&context->forming.formations)) {
        uv_timer_start(timer, on_timer, limit / MILLISECOND, 0);
        return;
    }
    struct stall_check *check = xmalloc(sizeof(*check));
    *check = (struct stall_check){
        .each = {look, follow_up}, .watch = watch, .limit = limit, .next_due = clock_now() + limit};
    look_at_forming(check);
    each_worker_start(&check->each, context);
}

void stall_watch_open(struct stall_watch *watch, struct context *context)
{
    uint64_t limit = context->config->stall_warning;
    watch->context = context;
    watch->looked_at = 0;
    uv_timer_init(context->loop, &watch->timer);
    if (limit)
        uv_timer_start(&watch->timer, on_timer, limit / MILLISECOND, 0);
}

void stall_watch_close(struct stall_watch *watch)
{
    uv_close((uv_handle_t *)&watch->timer, NULL);
}
