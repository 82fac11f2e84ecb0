#include "daemon/loop/chores.h"

#include "daemon/base/util.h"
#include "proto/support/clock.h"

#define WORK_NS MILLISECOND
#define PAUSE_MS 2

static void run(struct chores *chores, struct chore *chore)
{
    uint64_t start = clock_monotonic();
    chore->run(chore);
    chores->spent += clock_monotonic() - start;
}

static void on_pause_over(uv_timer_t *pause)
{
    struct chores *chores = container_of(pause, struct chores, pause);
    chores->spent = 0;
    while (!list_empty(&chores->waiting) && chores->spent < WORK_NS)
        run(chores, list_take(&chores->waiting, struct chore, node));
    uv_update_time(pause->loop);
    if (chores->spent)
        uv_timer_start(pause, on_pause_over, PAUSE_MS, 0);
}

void chores_open(struct chores *chores, uv_loop_t *loop)
{
    uv_timer_init(loop, &chores->pause);
    list_init(&chores->waiting);
    chores->spent = 0;
}

void chores_close(struct chores *chores)
{
    uv_close((uv_handle_t *)&chores->pause, NULL);
    while (!list_empty(&chores->waiting))
        run(chores, list_take(&chores->waiting, struct chore, node));
}

void chores_do(struct chores *chores, struct chore *chore)
{
    bool is_open = !uv_is_closing((uv_handle_t *)&chores->pause);
    if (!list_empty(&chore->node))
        return;
    if (is_open && !uv_is_active((uv_handle_t *)&chores->pause))
        uv_timer_start(&chores->pause, on_pause_over, PAUSE_MS, 0);
    if (is_open && chores->spent >= WORK_NS)
        list_push(&chores->waiting, &chore->node);
    else
        run(chores, chore);
}
