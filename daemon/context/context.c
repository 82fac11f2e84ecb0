#include "daemon/context/context.h"

#include <malloc.h>

#include "proto/support/clock.h"

void context_init(struct context *context)
{
    context->started = clock_now();
    context->holds = 1;
    quotas_init(&context->quotas, &context->config->per_user, context->self->name);
}

void context_stop(struct context *context)
{
    rpc_close(context->rpc);
    context_release(context);
}

void context_fini(struct context *context)
{
    forming_fini(&context->forming);
    quotas_fini(&context->quotas);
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
        malloc_trim(0);
}

uint64_t context_calls(const struct context *context)
{
    uint64_t calls = 0;
    for (uint32_t i = 0; i < context->self->workers; i++)
        calls += context->workers[i].calls;
    return calls;
}
