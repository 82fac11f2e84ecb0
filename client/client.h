/* A connection to the daemon.
 *
 * No thread is set aside to read from it. Whichever thread waits for something also pumps: it takes
 * replies from the socket and events from a group's queue, and finishes what they belong to. */
#pragma once

#include <pthread.h>
#include <sys/queue.h>

#include "colld.h"
#include "proto/client.pb-c.h"
#include "proto/queue.h"
#include "proto/support/socket_path.h"

#define REPLY_FDS_MAX 3
/* The longest that a thread in a call goes without a look at the daemon. */
#define WATCH_NS UINT64_C(40000000)

typedef Colld__Client__Request Request;
typedef Colld__Client__Reply Reply;

/* A request on the socket that awaits its reply. */
struct question {
    TAILQ_ENTRY(question) node;
    uint64_t id;
    /* Runs once, under the client's `reading` lock. It may keep a descriptor by setting it to -1.
     */
    void (*answered)(struct question *question, const Reply *reply, int fds[REPLY_FDS_MAX]);
};

/* The threads that serve asynchronous calls. */
struct helpers {
    pthread_cond_t work, callbacks_due;
    pthread_t progress, callbacks;
    bool has_progress, has_callbacks, stopping;
    _Atomic uint32_t in_flight; /* asynchronous calls and joins */
    _Atomic uint32_t attended;  /* those that a thread is waiting for */
    uint32_t bursts;            /* how often that has left zero */
    bool urgent, asleep;
    TAILQ_HEAD(, colld_request) due;
};

struct colld_client {
    _Atomic uint32_t references;
    unsigned generation;
    int fd;
    struct bell *bell;
    char socket[SOCKET_PATH_MAX];
    char *address;
    uint32_t protocol;
    uint64_t network; /* the id of the daemon's network namespace; zero if it does not say */

    _Atomic bool dead; /* stored after `cause` */
    struct text cause;

    pthread_mutex_t sending;
    _Atomic uint64_t last_id;

    pthread_mutex_t reading; /* comes before `lock` */
    _Atomic uint32_t replies_seen;
    uint64_t silence_limit, silence;
    _Atomic uint64_t checked_at;
    uint32_t pulse_seen;

    pthread_mutex_t lock;
    TAILQ_HEAD(, question) questions;
    TAILQ_HEAD(, colld_group) groups;
    bool closing; /* takes no new group */
    struct helpers helpers;
    struct cuda_client *_Atomic cuda; /* NULL until it uses CUDA */
};

colld_client *client_hold(colld_client *client);
void client_release(colld_client *client);
/* Refuses a handle that is NULL or inherited. */
colld_status client_check(const colld_client *client);
/* The first cause wins. Everything in flight then fails with COLLD_ERR_UNAVAILABLE. */
void client_fail(colld_client *client, const char *what);

/* socket.c */
uint64_t client_next_id(colld_client *client);
/* If it cannot be sent the client is dead, which answers the question too. `question` may be NULL;
 * it comes with its id. */
void client_send(colld_client *client, Request *request, struct question *question);
/* Returns whether it was still unanswered. If not, its callback has finished. */
bool client_retract(colld_client *client, struct question *question);
/* Reads one reply, and returns it. NULL if there is none yet, or the client has died of it. */
Reply *client_read_reply(colld_client *client, int fds[REPLY_FDS_MAX], int timeout_ms);
void reply_free(Reply *reply, const int fds[REPLY_FDS_MAX]);
bool client_has_replies(colld_client *client);
bool client_pump_replies(colld_client *client);
/* Looks whether the daemon has died or frozen. */
void client_check_daemon(colld_client *client);
/* The same, unless some thread has just done it. */
static inline void client_watch_daemon(colld_client *client, uint64_t now)
{
    if (now - client->checked_at >= WATCH_NS / 2)
        client_check_daemon(client);
}

/* wait.c */
struct waiter {
    colld_client *client;
    colld_group *group; /* whose queue to pump; may be NULL */
    bool all_groups;    /* pump every queue that has asynchronous calls */
    bool (*ready)(const void *subject);
    const void *subject;
};
/* Returns whether it became ready. A negative timeout is none. */
bool client_wait(const struct waiter *waiter, int timeout_ms);

/* helpers.c */
/* Makes sure that the threads for one more asynchronous call exist. */
colld_status helpers_prepare(colld_client *client, bool with_callback);
/* An asynchronous call or join has begun, or ended. An urgent one gets the progress thread at once.
 */
void helpers_begin(colld_client *client, bool urgent);
void helpers_end(colld_client *client);
/* A thread starts, or stops, to wait for one of them that no other thread waits for. */
void helpers_attend(colld_client *client);
void helpers_unattend(colld_client *client);
void helpers_call_back(colld_client *client, colld_request *request);
bool helpers_is_callback_thread(const colld_client *client);
void helpers_stop(colld_client *client);
