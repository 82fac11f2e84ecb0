#include "daemon/inspect/trial.h"

#include <stdlib.h>

#define LIMIT_MS 5000

static struct worker *worker_of(const struct trial *trial)
{
    return &trial->context->workers[0];
}

static struct network *network_of(const struct trial *trial)
{
    return worker_of(trial)->engine.executor.network;
}

static void report(struct task *task)
{
    struct trial *trial = container_of(task, struct trial, task);
    struct context *context = trial->context;
    free(trial->chunk);
    trial->done(trial);
    context_release(context);
}

/* From here on, all but trial_start() runs on the worker. */
static void on_closed(uv_handle_t *timer)
{
    struct trial *trial = container_of(timer, struct trial, timer);
    mailbox_post(trial->context->mailbox, &trial->task, report);
}

static void fail(struct trial *trial, const char *reason)
{
    if (trial->failure.length)
        return;
    text_set(&trial->failure, "%s", reason);
    network_of(trial)->cancel(network_of(trial), trial->id, 0);
}

static void on_transferred(struct transfer *transfer);

static void fill(struct trial *trial, struct trial_slot *slot)
{
    if (trial->started == trial->chunks || trial->failure.length)
        return;
    *slot = (struct trial_slot){
        {.route = {.host = &trial->peer, .index = LINK_INDEX_MESSAGES + 1},
         .tag = {.group = trial->id, .slice = trial->started++, .bytes = TRIAL_CHUNK_BYTES},
         .data = trial->chunk,
         .sends = trial->sends,
         .share = {.flow = trial->id, .weight = 1},
         .done = on_transferred},
        trial};
    trial->in_flight++;
    network_of(trial)->transfer(network_of(trial), &slot->transfer);
}

static void on_transferred(struct transfer *transfer)
{
    struct trial_slot *slot = container_of(transfer, struct trial_slot, transfer);
    struct trial *trial = slot->trial;
    if (transfer->error)
        fail(trial, transfer->error);
    free(transfer->error);
    fill(trial, slot);
    if (--trial->in_flight == 0)
        uv_close((uv_handle_t *)&trial->timer, on_closed);
}

static void on_timeout(uv_timer_t *timer)
{
    struct trial *trial = container_of(timer, struct trial, timer);
    worker_stir(worker_of(trial));
    fail(trial,
         "the data did not cross in 5 s; check that the path carries packets of the full MTU");
    uv_stop(timer->loop); /* the worker has a turn to take before it sleeps on */
}

static void begin(struct task *task)
{
    struct trial *trial = container_of(task, struct trial, task);
    uv_update_time(&worker_of(trial)->loop);
    uv_timer_init(&worker_of(trial)->loop, &trial->timer);
    uv_timer_start(&trial->timer, on_timeout, LIMIT_MS, 0);
    for (size_t i = 0; i < TRIAL_DEPTH; i++)
        fill(trial, &trial->slots[i]);
}

void trial_start(struct trial *trial)
{
    trial->failure = (struct text){0};
    trial->started = trial->in_flight = 0;
    trial->chunk = xcalloc(1, TRIAL_CHUNK_BYTES);
    context_hold(trial->context);
    mailbox_post(&worker_of(trial)->mailbox, &trial->task, begin);
}
