#include "daemon/forming/install.h"

#include <stdio.h>
#include <stdlib.h>

#include "daemon/forming/join.h"
#include "daemon/forming/newcomer.h"
#include "daemon/forming/parent.h"

#define FAN_OUT 4

struct delivery {
    char host[HOST_NAME_BYTES], address[ADDRESS_MAX];
    void (*done)(void *user, const PeerInstallReply *reply);
    void *user;
    size_t rank_count; /* in a shrink or a growth, which may go on without an unreachable host */
    uint32_t ranks[];
};

static void on_delivered(void *user, const struct rpc_result *result)
{
    struct delivery *delivery = user;
    struct text error;
    PeerInstallReply failure = COLLD__PEER__INSTALL_REPLY__INIT;
    text_set(&error, "cannot reach the daemon of %s at %s: %s", delivery->host, delivery->address,
             result->error);
    failure.status = COLLD_ERR_LOST;
    failure.error = error.chars;
    failure.n_withdrawn = delivery->rank_count;
    failure.withdrawn = delivery->ranks;
    delivery->done(delivery->user, result->reply ? result->reply : &failure);
    free(delivery);
}

void install_send(struct forming *forming, const PeerRoster *roster, uint32_t first, uint32_t end,
                  void (*done)(void *user, const PeerInstallReply *reply), void *user)
{
    const PeerHost *host = roster->hosts[first];
    struct delivery *delivery =
        xcalloc(1, sizeof(*delivery) + roster->n_claimed * sizeof(uint32_t));
    delivery->done = done;
    delivery->user = user;
    for (uint32_t rank = 0; rank < roster->n_claimed; rank++)
        if (roster->host_of[rank] == first)
            delivery->ranks[delivery->rank_count++] = rank;
    snprintf(delivery->host, sizeof(delivery->host), "%s", host->name);
    snprintf(delivery->address, sizeof(delivery->address), "%s", host->address);
    PeerInstallRequest request = COLLD__PEER__INSTALL_REQUEST__INIT;
    request.roster = (PeerRoster *)roster;
    request.first = first;
    request.end = end;
    /* Each level waits longer than the one below, so the error names the daemon at fault. */
    int64_t levels = 1;
    for (uint32_t below = end - first - 1; below; below = (uint32_t)div_up(below, FAN_OUT) - 1)
        levels++;
    forming->io->call(
        forming,
        &(struct rpc_request){.address = peer_address(host, forming->self),
                              .path = PEER_INSTALL,
                              .message = &request,
                              .reply = &colld__peer__install_reply__descriptor,
                              .timeout_ms = levels * (int64_t)(forming->peer_timeout / MILLISECOND),
                              .done = on_delivered,
                              .user = delivery});
}

/* One request, while this daemon's worker and the daemons below it are at work on it. */
struct installation {
    struct forming *forming;
    struct rpc_incoming *call;
    uint32_t awaited;
    colld_status status;
    struct text error;
    uint32_t *withdrawn;
    size_t withdrawn_count, withdrawn_capacity;

    struct roster *roster;
    struct attachment **attachments; /* by member */
};

static void part_done(void *user)
{
    struct installation *installation = user;
    if (--installation->awaited)
        return;
    PeerInstallReply reply = COLLD__PEER__INSTALL_REPLY__INIT;
    text_clean(installation->error.chars);
    reply.status = installation->status;
    reply.error = installation->error.chars;
    reply.n_withdrawn = installation->withdrawn_count;
    reply.withdrawn = installation->withdrawn;
    installation->forming->io->reply(installation->call, &reply);
    roster_release(installation->roster);
    free(installation->withdrawn);
    free(installation->attachments);
    free(installation);
}

static void note_withdrawn(struct installation *installation, uint32_t rank)
{
    installation->withdrawn = xreserve(installation->withdrawn, &installation->withdrawn_capacity,
                                       installation->withdrawn_count + 1, sizeof(uint32_t));
    installation->withdrawn[installation->withdrawn_count++] = rank;
}

static void on_child_done(void *user, const PeerInstallReply *reply)
{
    struct installation *installation = user;
    if (reply->status && !installation->status) {
        installation->status = reply->status;
        text_set(&installation->error, "%s", reply->error);
    }
    for (size_t i = 0; i < reply->n_withdrawn; i++)
        note_withdrawn(installation, reply->withdrawn[i]);
    part_done(installation);
}

static bool has_claimed(const struct join *join, const PeerRoster *message, uint32_t rank)
{
    const struct join_request *request = &join->request;
    if (request->uid != message->uid)
        return false;
    if (newcomer_waits(join) || parent_is_overtaken(request->parent))
        return false;
    if (join->newcomer || parent_shrinks(request->parent) || parent_grows(request->parent))
        return message->n_claimed && message->claimed[rank] == request->rank;
    return request->rank == rank && request->size == message->n_host_of;
}

/* A coordinator's slots count up, and a roster that it has given up on may come after the next. */
static bool is_outdated(const struct join *join, const PeerRoster *message)
{
    return join->roster && (int32_t)(message->slot - join->roster->slot) < 0;
}

/* Returns false if any of this host's ranks no longer waits for this very place. */
static bool find_joins(struct installation *installation, const PeerRoster *message,
                       struct join **joins)
{
    const struct roster *roster = installation->roster;
    for (uint32_t slot = 0; slot < layout_count(&roster->layout, roster->self); slot++) {
        uint32_t rank = layout_rank(&roster->layout, roster->self, slot);
        struct join *join = join_find_waiting(installation->forming, message->tickets[rank]);
        if (!join || !has_claimed(join, message, rank) || is_outdated(join, message))
            note_withdrawn(installation, rank);
        joins[slot] = join;
    }
    return !installation->withdrawn_count;
}

static bool make_attachments(struct installation *installation, struct join **joins, uint32_t count)
{
    for (uint32_t slot = 0; slot < count; slot++) {
        join_detach(joins[slot], "the group is forming anew");
        installation->attachments[slot] = joins[slot]->owner->make_attachment(
            joins[slot], installation->roster, &installation->error);
        if (installation->attachments[slot])
            continue;
        installation->status = COLLD_ERR_LIMIT;
        while (slot--)
            installation->forming->io->discard(installation->attachments[slot]);
        return false;
    }
    return true;
}

static bool install_here(struct installation *installation, const PeerRoster *message)
{
    struct roster *roster = installation->roster;
    uint32_t count = layout_count(&roster->layout, roster->self);
    struct join **joins = xcalloc(count, sizeof(struct join *));
    installation->attachments = xcalloc(count, sizeof(struct attachment *));
    bool ready =
        find_joins(installation, message, joins) && make_attachments(installation, joins, count);
    for (uint32_t slot = 0; ready && slot < count; slot++) {
        joins[slot]->attachment = installation->attachments[slot];
        joins[slot]->roster = roster_hold(roster);
        joins[slot]->place = layout_rank(&roster->layout, roster->self, slot);
        if (parent_shrinks(joins[slot]->request.parent))
            parent_set_survivors(joins[slot]->request.parent, message->claimed, message->n_claimed);
    }
    free(joins);
    if (ready) {
        installation->awaited++;
        installation->forming->io->install(roster, installation->attachments, part_done,
                                           installation);
    }
    return ready;
}

void install_on_request(void *owner, struct rpc_incoming *call, const void *request)
{
    struct forming *forming = owner;
    const PeerInstallRequest *install = request;
    struct roster *roster = roster_from(install->roster, install->first);
    if (!roster || install->end <= install->first || install->end > roster->layout.hosts ||
        (install->roster->n_claimed && install->roster->n_claimed != roster->layout.size)) {
        roster_release(roster);
        forming->io->refuse(call, RPC_INVALID_ARGUMENT, "the roster is not valid");
        return;
    }
    const struct host *named = &roster->hosts[roster->self];
    if (named->id != forming->self->id || named->workers != forming->self->workers) {
        roster_release(roster);
        forming->io->refuse(
            call, RPC_NOT_FOUND,
            "that address leads to another daemon; check `listen` and `advertise` there");
        return;
    }
    struct installation *installation = xcalloc(1, sizeof(*installation));
    installation->forming = forming;
    installation->call = call;
    installation->roster = roster;
    installation->awaited = 1;
    if (install_here(installation, install->roster)) {
        uint32_t share = (uint32_t)div_up(install->end - install->first - 1, FAN_OUT);
        for (uint32_t first = install->first + 1; first < install->end; first += share) {
            installation->awaited++;
            install_send(forming, install->roster, first,
                         (uint32_t)min_u64(first + share, install->end), on_child_done,
                         installation);
        }
    }
    part_done(installation);
}
