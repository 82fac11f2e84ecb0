#include "daemon/forming/peer_api.h"

#include <stdio.h>
#include <string.h>

#include "colld.h"
#include "daemon/base/util.h"

PeerHost peer_host_from(const struct host *host)
{
    PeerHost message = COLLD__PEER__HOST__INIT;
    message.id = host->id;
    message.name = (char *)host->name;
    message.address = (char *)host->address;
    message.data_address = (char *)host->data_address;
    message.link_key = (ProtobufCBinaryData){sizeof(host->link_key), (uint8_t *)host->link_key};
    message.workers = host->workers;
    message.protocol = PEER_PROTOCOL;
    return message;
}

PeerTuning peer_tuning_from(const struct tuning *tuning)
{
    PeerTuning message = COLLD__PEER__TUNING__INIT;
    message.chunk_bytes = tuning->chunk_bytes;
    message.channels = tuning->channels;
    message.latency_ns = tuning->latency_ns;
    message.bytes_per_second = tuning->bytes_per_second;
    message.prefers_nccl = tuning->prefers_nccl;
    message.n_ring_offsets = tuning->ring_offset_count;
    message.ring_offsets = (int32_t *)tuning->ring_offsets;
    return message;
}

bool peer_address_is_valid(const char *address)
{
    struct endpoint endpoint;
    return !*address || (strlen(address) < ADDRESS_MAX && endpoint_parse(&endpoint, address));
}

bool peer_host_is_valid(const PeerHost *host)
{
    return host && host->workers >= 1 && host->workers <= WORKERS_MAX && host->protocol >= 1 &&
           host->link_key.len == LINK_KEY_BYTES && peer_address_is_valid(host->address) &&
           peer_address_is_valid(host->data_address);
}

bool peer_host_is_callable(const PeerHost *host, const struct host *self)
{
    return peer_host_is_valid(host) && (host->id == self->id || *host->address);
}

const char *peer_address(const PeerHost *host, const struct host *self)
{
    return host->id == self->id ? "" : host->address;
}

static bool tuning_is_valid(const PeerTuning *tuning)
{
    return tuning && tuning->chunk_bytes && tuning->chunk_bytes % 4096 == 0 &&
           tuning->chunk_bytes <= FRAME_MAX_CHUNK && tuning->channels >= 1 &&
           tuning->channels <= CHANNELS_MAX && tuning->n_ring_offsets <= CHANNELS_MAX;
}

static bool roster_is_valid(const PeerRoster *message, uint32_t self)
{
    if (!message || self >= message->n_hosts || message->n_hosts > message->n_host_of ||
        message->n_host_of > GROUP_MAX_SIZE || message->n_pids != message->n_host_of ||
        message->n_tickets != message->n_host_of || message->weight < 1 ||
        message->protocol > PEER_PROTOCOL || !tuning_is_valid(message->tuning))
        return false;
    for (size_t i = 0; i < message->n_hosts; i++)
        if (!peer_host_is_valid(message->hosts[i]) ||
            (i != self && message->hosts[i]->id == message->hosts[self]->id))
            return false;
    return true;
}

static void copy_name(char *to, size_t bytes, const char *from)
{
    snprintf(to, bytes, "%s", from);
    text_clean(to);
}

void peer_host_copy(struct host *host, const PeerHost *message)
{
    host->id = message->id;
    host->workers = message->workers;
    copy_name(host->name, sizeof(host->name), message->name);
    copy_name(host->address, sizeof(host->address), message->address);
    copy_name(host->data_address, sizeof(host->data_address), message->data_address);
    memcpy(host->link_key, message->link_key.data, LINK_KEY_BYTES);
}

struct roster *roster_from(const PeerRoster *message, uint32_t self)
{
    if (!roster_is_valid(message, self))
        return NULL;
    struct roster *roster =
        roster_new(message->host_of, (uint32_t)message->n_host_of, (uint32_t)message->n_hosts);
    if (!roster)
        return NULL;
    const PeerTuning *tuning = message->tuning;
    roster->id = message->id;
    copy_name(roster->name, sizeof(roster->name), message->name);
    copy_name(roster->description, sizeof(roster->description), message->description);
    if (message->n_global_ranks == message->n_host_of)
        roster->global_ranks =
            xmemdup(message->global_ranks, message->n_global_ranks * sizeof(uint32_t));
    roster->uid = message->uid;
    roster->flags = message->flags;
    roster->labels_types = message->labels_types;
    roster->weight = message->weight;
    roster->slot = message->slot;
    roster->self = self;
    roster->tuning = (struct tuning){.chunk_bytes = tuning->chunk_bytes,
                                     .channels = tuning->channels,
                                     .latency_ns = tuning->latency_ns,
                                     .bytes_per_second = tuning->bytes_per_second,
                                     .prefers_nccl = tuning->prefers_nccl,
                                     .ring_offset_count = (uint32_t)tuning->n_ring_offsets,
                                     .protocol = message->protocol};
    for (size_t i = 0; i < tuning->n_ring_offsets; i++)
        roster->tuning.ring_offsets[i] = tuning->ring_offsets[i];
    for (size_t i = 0; i < message->n_hosts; i++)
        peer_host_copy(&roster->hosts[i], message->hosts[i]);
    memcpy(roster->pids, message->pids, message->n_pids * sizeof(uint32_t));
    return roster;
}
