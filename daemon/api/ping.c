/* `collctl ping`: checks, one after the other, what a group that spans two daemons would need. It
 * stops at the first that fails. Both ends are here. */
#include <stdlib.h>

#include "daemon/api/api.h"
#include "daemon/diagnosis/views.h"
#include "daemon/inspect/inquiry.h"
#include "daemon/inspect/survey.h"
#include "daemon/inspect/trial.h"
#include "daemon/link/knock.h"
#include "proto/cluster.pb-c.h"
#include "proto/support/clock.h"
#include "proto/support/phrases.h"
#include "proto/survey.pb-c.h"

/* Each trial has twice the chunks of the last, until one has taken this long. The first does not
 * count, since it may have to open the link. */
#define TRIAL_ENOUGH (100 * MILLISECOND)
#define TRIAL_ANSWER_LIMIT_MS 8000
#define TRIALS_FOR_PEERS_MAX 32

typedef Colld__Peer__Description Description;
typedef Colld__Peer__TrialRequest TrialRequest;

struct ping {
    struct errand errand;
    struct context *context;
    struct arena arena;
    const char *address;
    Colld__V1__PingReply reply;
    struct knock knock;
    struct trial trial;
    uint64_t trial_started;
    uint32_t halves;     /* of the trial, that have yet to end */
    struct text failure; /* the first of either */
};

/* A daemon that listens on a wildcard is taken to be where its control connection was seen. */
static void locate(struct host *host, const struct sockaddr_storage *seen)
{
    struct address data;
    if (!address_parse(&data, host->data_address) || !address_is_wildcard(&data) ||
        seen->ss_family == AF_UNSPEC)
        return;
    struct address there = address_from((const struct sockaddr *)seen);
    if (data.any.sa_family == AF_INET && there.any.sa_family != AF_INET)
        address_parse(&there, host->address);
    address_set_port(&there, address_port(&data));
    address_format(&there, host->data_address);
}

static Description describe(const struct context *context)
{
    Description description = COLLD__PEER__DESCRIPTION__INIT;
    description.version = COLLD_VERSION_STRING;
    description.transport = (char *)context->config->transport;
    description.encrypts_data = context->mesh->listener.tls != NULL;
    return description;
}

void ping_on_describe(void *owner, struct rpc_incoming *call, const void *request)
{
    (void)request;
    const struct context *context = context_of(owner);
    struct host self = *context->self;
    locate(&self, &rpc_caller_route(call)->local);
    PeerHost host = peer_host_from(&self);
    Description description = describe(context);
    description.host = &host;
    rpc_reply(call, &description);
}

struct trial_for_peer {
    struct trial trial;
    struct rpc_incoming *call;
};

static void answer_trial(struct trial *trial)
{
    struct trial_for_peer *served = container_of(trial, struct trial_for_peer, trial);
    text_clean(trial->failure.chars);
    if (trial->failure.length)
        rpc_refuse(served->call, RPC_ABORTED, trial->failure.chars);
    else
        rpc_reply(served->call, &(Colld__Peer__TrialReply)COLLD__PEER__TRIAL_REPLY__INIT);
    trial->context->api->trials_for_peers--;
    free(served);
}

void ping_on_trial(void *owner, struct rpc_incoming *call, const void *request)
{
    struct context *context = context_of(owner);
    const TrialRequest *wanted = request;
    if (!peer_host_is_valid(wanted->asker) || wanted->asker->id == context->self->id ||
        !wanted->chunks || wanted->chunks > TRIAL_CHUNKS_MAX || !*context->self->data_address) {
        rpc_refuse(call, RPC_INVALID_ARGUMENT, "that trial cannot be run");
        return;
    }
    if (context->api->trials_for_peers >= TRIALS_FOR_PEERS_MAX) {
        rpc_refuse(call, RPC_RESOURCE_EXHAUSTED, "too many hosts are pinging it; try again");
        return;
    }
    struct trial_for_peer *served = xmalloc(sizeof(*served));
    *served = (struct trial_for_peer){{.context = context,
                                       .id = wanted->id,
                                       .chunks = wanted->chunks,
                                       .sends = !wanted->asker_sends,
                                       .done = answer_trial},
                                      call};
    peer_host_copy(&served->trial.peer, wanted->asker);
    locate(&served->trial.peer, &rpc_caller_route(call)->remote);
    context->api->trials_for_peers++;
    trial_start(&served->trial);
}

static void finish(struct ping *ping)
{
    rpc_reply(ping->errand.call, &ping->reply);
    list_remove(&ping->errand.node);
    arena_fini(&ping->arena);
    free(ping);
}

/* Returns `passed`. A failure ends the ping, and frees it. */
__attribute__((format(printf, 4, 5))) static bool check(struct ping *ping, char *name, bool passed,
                                                        const char *format, ...)
{
    Colld__V1__Check *entry = message_new(&ping->arena, &colld__v1__check__descriptor);
    struct text detail = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&detail, format, args);
    va_end(args);
    entry->name = name;
    entry->passed = passed;
    entry->detail = arena_string(&ping->arena, detail.chars);
    APPEND(&ping->arena, &ping->reply, checks) = entry;
    if (!passed)
        finish(ping);
    return passed;
}

static void report_bandwidth(struct ping *ping)
{
    struct text there = {0};
    struct text back = {0};
    phrase_bytes(&there, ping->reply.sent_bytes_per_second);
    phrase_bytes(&back, ping->reply.received_bytes_per_second);
    check(ping, "bandwidth", true, "%s/s there and %s/s back, on one link", there.chars,
          back.chars);
    finish(ping);
}

static void start_trial(struct ping *ping, bool sends, uint32_t chunks);

static void end_half(struct ping *ping, const char *failure)
{
    const struct trial *trial = &ping->trial;
    if (!ping->failure.length)
        text_set(&ping->failure, "%s", failure);
    if (--ping->halves)
        return;
    uint64_t took = max_u64(1, clock_now() - ping->trial_started);
    uint64_t rate = (uint64_t)trial->chunks * TRIAL_CHUNK_BYTES * SECOND / took;
    if (ping->failure.length) {
        check(ping, "bandwidth", false, "%s", ping->failure.chars);
    } else if (trial->chunks == 1 || (took < TRIAL_ENOUGH && trial->chunks < TRIAL_CHUNKS_MAX)) {
        start_trial(ping, trial->sends, 2 * trial->chunks);
    } else if (trial->sends) {
        ping->reply.sent_bytes_per_second = rate;
        start_trial(ping, false, 1);
    } else {
        ping->reply.received_bytes_per_second = rate;
        report_bandwidth(ping);
    }
}

static void on_own_half(struct trial *trial)
{
    end_half(container_of(trial, struct ping, trial), trial->failure.chars);
}

static void on_their_half(void *ping, const struct rpc_result *result)
{
    struct text failure = {0};
    if (!result->reply)
        text_set(&failure, "at that end: %s", inquiry_silence(result));
    end_half(ping, failure.chars);
}

static void start_trial(struct ping *ping, bool sends, uint32_t chunks)
{
    struct trial *trial = &ping->trial;
    PeerHost self = peer_host_from(ping->context->self);
    TrialRequest request = COLLD__PEER__TRIAL_REQUEST__INIT;
    random_bytes(&trial->id, sizeof(trial->id));
    request.asker = &self;
    request.id = trial->id;
    request.chunks = trial->chunks = chunks;
    request.asker_sends = trial->sends = sends;
    ping->halves = 2;
    ping->trial_started = clock_now();
    trial_start(trial);
    rpc_call(ping->context->rpc,
             &(struct rpc_request){ping->address, SURVEY_TRIAL, &request,
                                   &colld__peer__trial_reply__descriptor, TRIAL_ANSWER_LIMIT_MS,
                                   on_their_half, ping, rpc_caller_uid(ping->errand.call)});
}

static void on_knocked(struct knock *knock)
{
    struct ping *ping = container_of(knock, struct ping, knock);
    struct context *context = ping->context;
    const struct host *peer = &ping->trial.peer;
    struct text found = knock->failure;
    if (!found.length) {
        text_set(&found, "a round trip takes ");
        phrase_duration(&found, knock->round_trip);
    }
    ping->reply.round_trip_ns = knock->round_trip;
    if (check(ping, "data port", !knock->failure.length, "%s: %s", peer->data_address,
              found.chars)) {
        if (peer->id == context->self->id)
            finish(ping); /* a daemon has no link to itself */
        else
            start_trial(ping, true, 1);
    }
    context_release(context);
}

static bool check_settings(struct ping *ping, const Description *theirs)
{
    Description own = describe(ping->context);
    if (strcmp(own.transport, theirs->transport) != 0)
        return check(ping, "settings", false, "transport is %s here and %s there; they must agree",
                     own.transport, theirs->transport);
    if (own.encrypts_data != theirs->encrypts_data)
        return check(ping, "settings", false, "encrypt_data is %s there; they must agree",
                     own.encrypts_data ? "yes here and no" : "no here and yes");
    return check(ping, "settings", true, "transport and encrypt_data agree");
}

static const char *tls_in_words(const struct context *context)
{
    if (!*context->config->tls_ca)
        return "neither daemon uses it";
    return "each daemon accepts the other's certificate";
}

static void on_described(void *user, const struct rpc_result *result)
{
    struct ping *ping = user;
    const Description *theirs = result->reply;
    bool answers = theirs || result->code == RPC_UNIMPLEMENTED;
    if (!check(ping, "control port", answers, "%s: %s", ping->address,
               answers ? "a daemon answers" : inquiry_silence(result)))
        return;
    check(ping, "tls", true, "%s", tls_in_words(ping->context));
    if (!theirs || !peer_host_is_valid(theirs->host)) {
        check(
            ping, "version", false, "%s",
            theirs
                ? "its answer makes no sense"
                : "it runs an older release, which can share groups but cannot be tested further");
        return;
    }
    struct host *peer = &ping->trial.peer;
    peer_host_copy(peer, theirs->host);
    ping->reply.host = peer->name;
    ping->reply.id = id_string(&ping->arena, peer->id);
    ping->reply.version = arena_string(&ping->arena, theirs->version);
    check(ping, "version", true, "%s here and %s on %s; they speak protocol %u",
          COLLD_VERSION_STRING, theirs->version, peer->name,
          (unsigned)min_u64(PEER_PROTOCOL, theirs->host->protocol));
    if (!check_settings(ping, theirs))
        return;
    context_hold(ping->context);
    knock_start(&ping->knock, ping->context->mesh, peer, INQUIRY_ANSWER_LIMIT, on_knocked);
}

void ping_on_request(void *owner, struct rpc_incoming *call, const void *request)
{
    struct api *api = owner;
    const char *address = ((const Colld__V1__PingRequest *)request)->host;
    if (!survey_check_address(api->context, call, address))
        return;
    struct ping *ping = xmalloc(sizeof(*ping));
    *ping = (struct ping){.context = api->context,
                          .address = address,
                          .reply = COLLD__V1__PING_REPLY__INIT,
                          .trial = {.context = api->context, .done = on_own_half}};
    if (!errand_begin(&ping->errand, api, call)) {
        free(ping);
        return;
    }
    rpc_call(api->context->rpc,
             &(struct rpc_request){
                 address, SURVEY_DESCRIBE,
                 &(Colld__Peer__DescribeRequest)COLLD__PEER__DESCRIBE_REQUEST__INIT,
                 &colld__peer__description__descriptor, INQUIRY_ANSWER_LIMIT / MILLISECOND,
                 on_described, ping, rpc_caller_uid(call)});
}
