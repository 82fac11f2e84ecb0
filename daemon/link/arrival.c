/* Taking up a connection that the peer has dialled, on the link's worker. */
#include <stdlib.h>

#include "daemon/base/util.h"
#include "daemon/link/hub.h"

/* A fresh socket has room for it. */
bool link_give_verdict(struct stream *stream, enum link_verdict verdict,
                       const struct link_position *position)
{
    struct iovec parts[] = {{&(uint8_t){verdict}, 1},
                            {(void *)position, position ? sizeof(*position) : 0}};
    return stream_write(stream, parts, 2) == (ssize_t)(1 + parts[1].iov_len);
}

static bool has_lower_id(const struct link *link)
{
    return link->hub->mesh->self->id < link->name.daemon;
}

static enum link_verdict judge_protocol_1(const struct hub *hub, const struct link *link)
{
    if (hub->closing_until)
        return LINK_STOPPING;
    bool keeps_own = link && (link->peer_id || link->state >= LINK_OPEN ||
                              (link->state != LINK_WAITING && has_lower_id(link)));
    return keeps_own ? LINK_CROSSED : LINK_ACCEPTED;
}

/* A newer handshake wins even over a connection that looks open, since the peer has left that. */
static enum link_verdict judge(const struct hub *hub, const struct link *link,
                               struct link_position theirs)
{
    if (!theirs.id)
        return judge_protocol_1(hub, link);
    if (theirs.peer_id && (!link || link->id != theirs.peer_id))
        return LINK_FORGOTTEN;
    if (!link)
        return hub->closing_until ? LINK_STOPPING : LINK_ACCEPTED;
    bool keeps_own = theirs.epoch <= link->peer_epoch ||
                     (link->state >= LINK_OPEN && !link->wire.resumes) ||
                     (link->state == LINK_AWAITS_VERDICT && has_lower_id(link));
    return keeps_own ? LINK_CROSSED : LINK_ACCEPTED;
}

/* The link of that name, unless the peer has given that one up and begun another. */
static struct link *find_current(struct hub *hub, struct link_name name,
                                 struct link_position theirs)
{
    struct link *link = link_find(hub, name);
    if (!link || !link->peer_id || link->peer_id == theirs.id || theirs.epoch <= link->peer_epoch)
        return link;
    wire_set_failure(&link->wire, LINK_GIVEN_UP);
    link_forgotten(link);
    return link_find(hub, name); /* this end may have begun another too */
}

static void take_up(struct link *link, const struct arrival *arrival)
{
    struct link_position theirs = arrival->position;
    if (link->state >= LINK_OPEN)
        link_note_cut(link, "the other end dialled again");
    link_disconnect(link);
    link->peer_timeout = arrival->hello.timeout_ms * MILLISECOND;
    link->peer_protocol = theirs.id ? arrival->hello.protocol : 1;
    connection_attach(&link->connection, &link->hub->worker->loop, arrival->stream);
    struct link_position ours = link_position(link);
    /* If this fails, so does the first read. */
    link_give_verdict(arrival->stream, LINK_ACCEPTED, theirs.id ? &ours : NULL);
    link_open(link, theirs);
}

void link_on_arrival(struct task *task)
{
    struct arrival *arrival = container_of(task, struct arrival, task);
    struct hub *hub = arrival->hub;
    const struct link_hello *hello = &arrival->hello;
    struct link_name name = {hello->daemon, hello->from_worker, hello->index};
    struct link *link = find_current(hub, name, arrival->position);
    enum link_verdict verdict = judge(hub, link, arrival->position);
    if (verdict == LINK_ACCEPTED) {
        take_up(link ? link : link_new(hub, name), arrival);
    } else {
        if (arrival->position.id)
            link_give_verdict(arrival->stream, verdict, &(struct link_position){0});
        else if (verdict == LINK_CROSSED)
            link_give_verdict(arrival->stream, verdict, NULL);
        stream_free(arrival->stream);
    }
    hub->mesh->arriving--;
    free(arrival);
}
