#pragma once

#define COLLD_VERSION_STRING "0.1.0"

/* Client and daemon speak the lower of their versions, and a daemon keeps every older one. */
#define CLIENT_PROTOCOL 2
/* A group speaks the lowest version among its daemons. */
#define PEER_PROTOCOL 2
/* Of handover.proto. A daemon reads this format and every older one. */
#define HANDOVER_FORMAT 1

#define DEFAULT_PORT 7470
#define SYSTEM_SOCKET "/run/colld/colld.sock"
#define CONTROL_SOCKET_SUFFIX ".grpc"

#define GROUP_MAX_SIZE 65536
#define NAME_MAX_BYTES 255 /* of a group's name, and of a call's key */
#define CALLS_IN_FLIGHT_MAX 65536
