#include "daemon/inspect/survey.h"

#include <stdlib.h>

#include "daemon/inspect/inquiry.h"

/* Asking all at once would overrun the resolver. So this many are asked at first, and one more for
 * each answer. Silent hosts must not hold the rest up, so as many again follow at every step. */
#define BURST 32
#define STEP_MS 100

struct question {
    struct survey *survey;
    size_t host;
};

static void ask_more(struct survey *survey, size_t count);

static void on_closed(uv_handle_t *pace)
{
    struct survey *survey = container_of(pace, struct survey, pace);
    struct context *context = survey->context;
    survey->done(survey);
    context_release(context);
}

static void on_answer(void *user, const struct rpc_result *result)
{
    struct question question = *(struct question *)user;
    struct survey *survey = question.survey;
    free(user);
    survey->answered(survey, question.host, result->reply,
                     result->reply ? NULL : inquiry_silence(result));
    ask_more(survey, 1);
    if (++survey->heard == survey->host_count)
        uv_close((uv_handle_t *)&survey->pace, on_closed);
}

static void ask_more(struct survey *survey, size_t count)
{
    for (; count && survey->asked < survey->host_count; count--) {
        struct question question = {survey, survey->asked++};
        rpc_call(survey->context->rpc,
                 &(struct rpc_request){.address = survey->hosts[question.host],
                                       .path = survey->path,
                                       .message = survey->question,
                                       .reply = survey->reply,
                                       .timeout_ms = INQUIRY_ANSWER_LIMIT / MILLISECOND,
                                       .done = on_answer,
                                       .user = xmemdup(&question, sizeof(question)),
                                       .uid = survey->caller});
    }
}

static void on_step(uv_timer_t *pace)
{
    ask_more(container_of(pace, struct survey, pace), BURST);
}

void survey_start(struct survey *survey)
{
    survey->asked = survey->heard = 0;
    context_hold(survey->context);
    uv_timer_init(survey->context->loop, &survey->pace);
    uv_timer_start(&survey->pace, on_step, STEP_MS, STEP_MS);
    ask_more(survey, BURST);
}

bool survey_check_address(const struct context *context, struct rpc_incoming *call,
                          const char *address)
{
    struct endpoint endpoint;
    struct text error;
    if (strlen(address) >= ADDRESS_MAX || !endpoint_parse(&endpoint, address) || !endpoint.port) {
        text_set(&error, "\"%.300s\" is not of the form host[:port]", address);
        text_clean(error.chars);
        rpc_refuse(call, RPC_INVALID_ARGUMENT, error.chars);
        return false;
    }
    if (!*context->self->address)
        rpc_refuse(call, RPC_FAILED_PRECONDITION,
                   "this host's daemon has no network port, so it cannot ask others; set `listen`");
    return *context->self->address;
}
