/* libcolld's connections: the socket and its framing (proto/client.proto). What is asked over them
 * is in requests.c. This folder runs on the control thread, but for memory.h and queue/. */
#pragma once

#include "daemon/base/buffer.h"
#include "daemon/clients/memory.h"
#include "daemon/context/context.h"
#include "proto/client.pb-c.h"

#define SESSION_FDS_MAX 3

struct session;

/* A reply that the socket has not taken yet. */
struct outgoing {
    struct list node;
    int fds[SESSION_FDS_MAX];
    size_t fd_count, bytes, sent;
    uint8_t data[];
};

struct clients {
    struct context *context;
    /* Returns NULL, or how the request breaks the protocol. */
    const char *(*handle)(struct session *session, const Colld__Client__Request *request);
    void (*leave_all)(struct session *session, enum departure how);

    struct list sessions;
    uint32_t session_count;
    uint32_t ending_count; /* of those, the ones whose clients have gone */
    uint32_t gpu_requests; /* that have no answer yet */
    uint64_t last_closed;  /* when a session last did */
    _Atomic uint64_t mapped_bytes;
    uint64_t board_calls; /* that have been counted */
};

struct session {
    struct clients *clients;
    struct context *context;
    struct list node;
    int fd, pidfd;
    uint32_t uid, pid;
    struct charge charge;
    uv_poll_t poll, death;
    int events; /* that `poll` waits for */
    unsigned open_handles;
    struct chore ending; /* once the client has gone */
    bool gone, closed;

    struct buffer in;
    struct list out;
    uint32_t out_count;
    uint64_t clogged_since; /* zero unless its requests wait for it to read replies */

    struct client_memory *memory; /* NULL before the hello */
    uint64_t silence;             /* of the daemon, that its welcome told it to put up with */
    struct list memberships;
};

void clients_init(struct clients *clients, struct context *context);
/* Shows each client that the daemon lives. */
void clients_beat(struct clients *clients);
/* The same, and drops those that read no replies. */
void clients_pulse(struct clients *clients);
/* Drops every client that has a rank. */
void clients_drop_ranks(struct clients *clients, const char *reason);
/* The calls that have ended, in the daemon and on boards. */
uint64_t clients_count_calls(struct clients *clients);
void clients_close(struct clients *clients);

void session_open(struct clients *clients, int fd);
/* For a client that has been admitted. */
struct session *session_new(struct clients *clients, int fd, int pidfd, struct ucred client,
                            struct charge charge);
/* Sends the replies, and handles the requests, that it was restored with. It may close. */
void session_resume(struct session *session);
/* Its ranks depart for this reason. The memory lasts until the loop has run again. */
void session_close(struct session *session, enum departure how);
/* Closes it, with one line in the log, and tells the client why. */
void session_drop(struct session *session, const char *reason);
/* Takes the descriptors over. Never closes the session from within. */
void session_reply(struct session *session, const Colld__Client__Reply *reply, const int *fds,
                   size_t fd_count);
