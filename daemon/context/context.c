#include "daemon/context/context.h"

#include <malloc.h>

#include "proto/support/clock.h"

void context_init(struct context *context)
{
    context->started = clock_now();
    context->holds = 1;
    chores_open(&context->chores, context->loop);
    reserve_init(&context->reserve, context->self->name);
    quotas_init(&context->quotas, context->config, &context->reserve);
    cordon_init(&context->cordon, context->config->state_dir);
}

void context_stop(struct context *context)
{
    chores_close(&context->chores);
    rpc_close(context->rpc);
    context_release(context);
}

void context_fini(struct context *context)
{
    forming_fini(&context->forming);
    ledger_fini(&context->ledger);
    quotas_fini(&context->quotas);
    reserve_fini(&context->reserve);
}

static void trim(struct task *task)
{
    container_of(task, struct context, trim)->trim_due = false;
    malloc_trim(0);
}

void context_trim(struct context *context)
{
    if (!atomic_exchange(&context->trim_due, true))
        task_thread_post(context->background, &context->trim, trim);
}

void context_hold(struct context *context)
{
    context->holds++;
}

void context_release(struct context *context)
{
    if (--context->holds == 0)
        context->stopped(context);
    /* The last rank has gone, so what the jobs took can go back to the system. */
    else if (context->holds == 1 && context->phase != PHASE_STOPPING)
        context_trim(context);
}

uint64_t context_calls(const struct context *context)
{
    uint64_t calls = 0;
    for (uint32_t i = 0; i < context->self->workers; i++)
        calls += context->workers[i].calls;
    return calls;
}
