/* Short names for peer.proto. */
#pragma once

#include "daemon/algo/roster.h"
#include "proto/peer.pb-c.h"

#define PEER_JOIN "/colld.peer.Peer/Join"
#define PEER_INSTALL "/colld.peer.Peer/Install"
#define PEER_VERIFY "/colld.peer.Peer/Verify"
#define PEER_PRESENCE "/colld.peer.Peer/Roll"
#define PEER_WAIT "/colld.peer.Peer/Wait"
#define PEER_INVITE "/colld.peer.Peer/Invite"

typedef Colld__Peer__Host PeerHost;
typedef Colld__Peer__Claim PeerClaim;
typedef Colld__Peer__JoinReply PeerJoinReply;
typedef Colld__Peer__Tuning PeerTuning;
typedef Colld__Peer__Roster PeerRoster;
typedef Colld__Peer__InstallRequest PeerInstallRequest;
typedef Colld__Peer__InstallReply PeerInstallReply;
typedef Colld__Peer__VerifyRequest PeerVerifyRequest;
typedef Colld__Peer__VerifyReply PeerVerifyReply;
typedef Colld__Peer__Parent PeerParent;
typedef Colld__Peer__Growth PeerGrowth;
typedef Colld__Peer__Invitation PeerInvitation;
typedef Colld__Peer__InviteRequest PeerInviteRequest;
typedef Colld__Peer__InviteReply PeerInviteReply;
typedef Colld__Peer__PresenceRequest PeerPresenceRequest;
typedef Colld__Peer__PresenceReply PeerPresenceReply;

/* These borrow from their argument. */
PeerHost peer_host_from(const struct host *host);
PeerTuning peer_tuning_from(const struct tuning *tuning);

bool peer_host_is_valid(const PeerHost *host);
/* From a valid message. */
void peer_host_copy(struct host *host, const PeerHost *message);
/* Empty, or of the form host:port. */
bool peer_address_is_valid(const char *address);
/* Whether it is valid, and is this daemon or has an address. */
bool peer_host_is_callable(const PeerHost *host, const struct host *self);
/* NULL if the message is not valid. `self` is an index among its hosts. */
struct roster *roster_from(const PeerRoster *message, uint32_t self);
/* Where to call a daemon: "" for this one. */
const char *peer_address(const PeerHost *host, const struct host *self);
