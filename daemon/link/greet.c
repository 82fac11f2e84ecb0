/* What a dialler must prove to the data port's listener. On the control thread. */
#include <openssl/crypto.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/link/hub.h"
#include "proto/support/descriptor.h"

_Static_assert(sizeof(struct link_challenge) <= LISTENER_MESSAGE_MAX &&
                   sizeof(struct link_hello) + sizeof(struct link_position) <= LISTENER_MESSAGE_MAX,
               "the listener holds both");

static void greet(struct listener *listener, void *greeting)
{
    const struct mesh *mesh = container_of(listener, struct mesh, listener);
    struct link_challenge challenge = {.magic = mesh->ucx ? LINK_MAGIC_UCX : LINK_MAGIC,
                                       .daemon = mesh->self->id,
                                       .protocol = PEER_PROTOCOL,
                                       .timeout_ms = (uint32_t)listener->patience_ms};
    random_bytes(challenge.nonce, sizeof(challenge.nonce));
    memcpy(greeting, &challenge, sizeof(challenge));
}

static size_t sequel_bytes(const void *answer)
{
    const struct link_hello *hello = answer;
    return hello->magic == LINK_MAGIC && hello->protocol >= 2 ? sizeof(struct link_position) : 0;
}

/* Zero from a daemon of protocol 1. */
static struct link_position position_in(const void *answer)
{
    struct link_position position = {0};
    memcpy(&position, (const struct link_hello *)answer + 1, sequel_bytes(answer));
    return position;
}

/* A link that is cut keeps its memory and its place. One that resumes may still count as open. */
static bool has_room(const struct mesh *mesh, bool resumes)
{
    uint64_t links = mesh->arriving;
    for (uint32_t i = 0; i < mesh->hub_count; i++)
        links += resumes ? mesh->hubs[i].open_links : mesh->hubs[i].link_count;
    return links < descriptor_share(2) + (resumes ? descriptor_share(8) : 0);
}

static const char *check(struct listener *listener, const void *greeting, const void *answer)
{
    const struct mesh *mesh = container_of(listener, struct mesh, listener);
    struct link_hello hello;
    uint8_t proof[sizeof(hello.proof)];
    memcpy(&hello, answer, sizeof(hello));
    if (hello.magic != LINK_MAGIC)
        return "it does not speak colld's link protocol";
    link_prove(mesh->self->link_key, greeting, &hello, proof);
    if (CRYPTO_memcmp(proof, hello.proof, sizeof(proof)) != 0)
        return "it does not have this daemon's link key";
    if (hello.to_worker >= mesh->hub_count || hello.from_worker >= WORKERS_MAX ||
        hello.index > CHANNELS_MAX)
        return "it asks for a link that does not exist";
    struct link_position position = position_in(answer);
    if (sequel_bytes(answer) && !position.id)
        return "it does not speak colld's link protocol";
    if (!has_room(mesh, position.peer_id))
        return "links have half of the descriptors; raise `ulimit -n`";
    return NULL;
}

/* Or it would take the closed connection for a cut, and try again. */
static void turn_away(struct stream *stream, const void *answer)
{
    if (sequel_bytes(answer))
        link_give_verdict(stream, LINK_REFUSED, &(struct link_position){0});
}

static void admit(struct listener *listener, struct stream *stream, const void *answer)
{
    struct arrival *arrival = xmalloc(sizeof(*arrival));
    memcpy(&arrival->hello, answer, sizeof(arrival->hello));
    arrival->hub = &container_of(listener, struct mesh, listener)->hubs[arrival->hello.to_worker];
    arrival->position = position_in(answer);
    arrival->stream = stream;
    arrival->hub->mesh->arriving++;
    mailbox_post(&arrival->hub->worker->mailbox, &arrival->task, link_on_arrival);
}

const struct listener_protocol link_listener_protocol = {"data",
                                                         sizeof(struct link_challenge),
                                                         sizeof(struct link_hello),
                                                         greet,
                                                         check,
                                                         admit,
                                                         sequel_bytes,
                                                         turn_away};
