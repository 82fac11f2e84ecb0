/* What a dialler must prove at the data port's door. */
#include <openssl/crypto.h>
#include <string.h>

#include "daemon/base/util.h"
#include "daemon/link/hub.h"

_Static_assert(sizeof(struct link_challenge) <= DOOR_MESSAGE_MAX &&
                   sizeof(struct link_hello) <= DOOR_MESSAGE_MAX,
               "the door holds both");

static void greet(struct door *door, void *greeting)
{
    const struct mesh *mesh = container_of(door, struct mesh, door);
    struct link_challenge challenge = {.magic = mesh->ucx ? LINK_MAGIC_UCX : LINK_MAGIC,
                                       .daemon = mesh->self->id,
                                       .protocol = PEER_PROTOCOL,
                                       .timeout_ms = (uint32_t)door->patience_ms};
    random_bytes(challenge.nonce, sizeof(challenge.nonce));
    memcpy(greeting, &challenge, sizeof(challenge));
}

static const char *check(struct door *door, const void *greeting, const void *answer)
{
    const struct mesh *mesh = container_of(door, struct mesh, door);
    struct link_hello hello;
    uint8_t proof[sizeof(hello.proof)];
    memcpy(&hello, answer, sizeof(hello));
    if (hello.magic != LINK_MAGIC)
        return "it does not speak colld's link protocol";
    link_prove(mesh->self->link_key, greeting, &hello, proof);
    if (CRYPTO_memcmp(proof, hello.proof, sizeof(proof)) != 0)
        return "it does not have this daemon's link key";
    if (hello.to_worker >= mesh->hub_count || hello.index > CHANNELS_MAX)
        return "it asks for a link that does not exist";
    return NULL;
}

static void admit(struct door *door, struct stream *stream, const void *answer)
{
    struct arrival *arrival = xmalloc(sizeof(*arrival));
    memcpy(&arrival->hello, answer, sizeof(arrival->hello));
    arrival->hub = &container_of(door, struct mesh, door)->hubs[arrival->hello.to_worker];
    arrival->stream = stream;
    mailbox_post(&arrival->hub->worker->mailbox, &arrival->task, link_on_arrival);
}

const struct door_protocol link_door_protocol = {
    "data", sizeof(struct link_challenge), sizeof(struct link_hello), greet, check, admit};
