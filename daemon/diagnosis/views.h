/* Short names for snapshot.proto, and the building of messages in an arena.
 *
 * This folder turns groups into snapshots, and snapshots into answers. Like the core, it does no
 * I/O. A snapshot may come from another daemon, so no number in one is trusted. */
#pragma once

#include "daemon/base/arena.h"
#include "proto/diagnosis.pb-c.h"
#include "proto/snapshot.pb-c.h"

typedef Colld__Peer__SnapshotRequest SnapshotRequest;
typedef Colld__Peer__Snapshot Snapshot;
typedef Colld__Peer__GroupView GroupView;
typedef Colld__Peer__HostView HostView;
typedef Colld__Peer__LinkView LinkView;
typedef Colld__Peer__RankView RankView;
typedef Colld__Peer__CallView CallView;
typedef Colld__Peer__JoinView JoinView;
typedef Colld__Peer__FormationView FormationView;

void *message_new(struct arena *arena, const ProtobufCMessageDescriptor *descriptor);
/* NULL if it is malformed. */
void *message_unpack(struct arena *arena, const ProtobufCMessageDescriptor *descriptor,
                     ProtobufCBinaryData packed);
void *message_copy(struct arena *arena, const void *message);
/* NULL if there is no snapshot, or it has no link to that daemon. */
const LinkView *snapshot_link(const Snapshot *snapshot, uint64_t daemon);
/* A group's or a daemon's id as users see it. */
char *id_string(struct arena *arena, uint64_t id);

/* NULL if the group has none, or is NULL itself. */
const uint32_t *global_rank_of(const GroupView *group, uint32_t rank);
/* Returns how many it has put in `*global`: none unless each of the ranks has one. */
size_t global_ranks_of(struct arena *arena, const GroupView *group, const uint32_t *ranks,
                       size_t count, uint32_t **global);

/* Makes room in a repeated field, and stands for the new element. */
#define APPEND(arena, message, field)                                                              \
    (*((message)->field =                                                                          \
           arena_grow(arena, (message)->field, (message)->n_##field, sizeof(*(message)->field)),   \
       &(message)->field[(message)->n_##field++]))
