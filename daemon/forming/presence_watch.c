#include "daemon/forming/presence_watch.h"

#include <stdlib.h>
#include <string.h>

#define ANSWERS_PER_TIMEOUT 5
#define NOTHING_KNOWN UINT32_MAX

struct presence_watch {
    struct forming *forming;
    struct rpc_outgoing *call; /* NULL after the last report */
    PeerPresenceRequest request;
    char address[ADDRESS_MAX];
    uint32_t host;
    presence_heard *heard; /* NULL once stopped */
    void *user;
};

static void ask(struct presence_watch *watch);

static void on_answer(void *user, const struct rpc_result *result)
{
    struct presence_watch *watch = user;
    const PeerPresenceReply *reply = result->reply;
    watch->call = NULL;
    if (!watch->heard) {
        free(watch);
        return;
    }
    if (result->code == RPC_CANCELLED && watch->forming->io->is_stopping(watch->forming))
        return;
    if (reply) {
        watch->request.known = (uint32_t)reply->n_ranks;
        ask(watch);
    }
    bool silent = result->code == RPC_DEADLINE_EXCEEDED;
    watch->heard(watch->user, watch->host, reply,
                 silent ? "it has been silent for peer_timeout" : result->error);
}

static void ask(struct presence_watch *watch)
{
    uint64_t timeout_ms = watch->forming->peer_timeout / MILLISECOND;
    watch->request.hold_ms = (uint32_t)(timeout_ms / ANSWERS_PER_TIMEOUT);
    watch->call = watch->forming->io->call(
        watch->forming,
        &(struct rpc_request){.address = watch->address,
                              .path = PEER_PRESENCE,
                              .message = &watch->request,
                              .reply = &colld__peer__presence_reply__descriptor,
                              .timeout_ms = *watch->address ? (int64_t)timeout_ms : -1,
                              .done = on_answer,
                              .user = watch});
}

struct presence_watch *presence_watch_start(struct forming *forming, const struct roster *roster,
                                            uint32_t host, uint32_t growth, presence_heard *heard,
                                            void *user)
{
    struct presence_watch *watch = xmalloc(sizeof(*watch));
    *watch = (struct presence_watch){.forming = forming,
                                     .request = COLLD__PEER__PRESENCE_REQUEST__INIT,
                                     .host = host,
                                     .heard = heard,
                                     .user = user};
    if (host != roster->self)
        memcpy(watch->address, roster->hosts[host].address, sizeof(watch->address));
    watch->request.daemon = roster->hosts[host].id;
    watch->request.group = roster->id;
    watch->request.asker = roster->self + 1;
    watch->request.growth = growth;
    watch->request.known = NOTHING_KNOWN;
    ask(watch);
    return watch;
}

void presence_watch_stop(struct presence_watch *watch)
{
    if (!watch || !watch->call) {
        free(watch);
        return;
    }
    watch->heard = NULL;
    watch->forming->io->cancel(watch->call);
}
