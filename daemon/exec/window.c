#include "daemon/exec/executor.h"

size_t window_bytes(const struct executor *executor, const struct tuning *tuning)
{
    return (size_t)LANES * executor->limits.window_slots * tuning->chunk_bytes;
}

void window_attach(struct window *window, const struct workspace *workspace, char *memory)
{
    const struct executor *executor = workspace->executor;
    size_t bytes = window_bytes(executor, &workspace->roster->tuning) / LANES;
    for (size_t lane = 0; lane < LANES; lane++)
        pool_init(&window->pools[lane], memory + lane * bytes, executor->limits.window_slots);
}

bool window_copied(struct window *window, uint32_t count)
{
    for (; count && !list_empty(&window->copies); count--) {
        struct client_copy *copy = list_take(&window->copies, struct client_copy, node);
        copy->done(copy);
    }
    return !count || window->abandoned;
}

void window_abandon(struct window *window)
{
    window->abandoned = true;
    window_copied(window, UINT32_MAX);
}
