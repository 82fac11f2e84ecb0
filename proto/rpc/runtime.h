/* What the files of this folder share. */
#pragma once

#include <grpc/grpc.h>
#include <grpc/grpc_posix.h>
#include <grpc/grpc_security.h>
#if __has_include(<grpc/credentials.h>)
#include <grpc/credentials.h>
#endif
#include <pthread.h>
#include <sys/queue.h>

#include "proto/rpc/rpc.h"

#define RPC_MESSAGE_MAX (64 << 20)
#define RPC_USER_MESSAGE_MAX (4 << 20) /* of a request on the control socket */

/* The tag of one operation on the completion queue. */
struct rpc_tag {
    STAILQ_ENTRY(rpc_tag) next;
    void (*done)(void *owner, bool ok);
    void *owner;
    bool ok;
    bool is_answer; /* it ends an outgoing call */
};

struct rpc {
    uv_loop_t *loop;
    grpc_completion_queue *queue;
    pthread_t thread;
    uv_async_t wake;
    pthread_mutex_t lock;
    STAILQ_HEAD(rpc_tags, rpc_tag) finished, answers; /* under `lock` */

    unsigned holds; /* tags on the queue, and calls that await their answer */
    bool closing, closed;
    LIST_HEAD(, rpc_server) servers;
    LIST_HEAD(, rpc_outgoing) calls;
    void *channels; /* a tsearch() tree of their addresses */
    grpc_channel *self;
    struct rpc_dialer *dialer;
};

/* Returns `tag`, ready to be passed to the core. */
struct rpc_tag *rpc_arm(struct rpc *rpc, struct rpc_tag *tag, void (*done)(void *, bool),
                        void *owner);
void rpc_start_batch(grpc_call *call, const grpc_op *ops, size_t count, struct rpc_tag *tag);
void *rpc_allocate(size_t bytes) __attribute__((returns_nonnull));
bool rpc_socket_pair(int ends[2]);
grpc_arg rpc_integer_argument(const char *key, int value);

grpc_byte_buffer *rpc_pack(const void *message);
/* Consumes `buffer`. NULL if that is NULL or malformed. */
ProtobufCMessage *rpc_unpack(grpc_byte_buffer *buffer,
                             const ProtobufCMessageDescriptor *descriptor);

void rpc_close_servers(struct rpc *rpc);
void rpc_cancel_calls(struct rpc *rpc);
