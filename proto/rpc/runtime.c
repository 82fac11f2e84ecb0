/* One thread blocks on the completion queue and hands its tags to the loop. */
#include "proto/rpc/runtime.h"

#include <grpc/byte_buffer_reader.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef __SANITIZE_THREAD__
#include <sanitizer/tsan_interface.h>
#else
/* The core is not instrumented, so ThreadSanitizer has to be told that a tag passes through it. */
#define __tsan_release(tag) /* NOLINT(bugprone-reserved-identifier) */
#define __tsan_acquire(tag) /* NOLINT(bugprone-reserved-identifier) */
#endif

static void die(const char *what)
{
    fprintf(stderr, "gRPC: %s\n", what);
    abort();
}

void *rpc_allocate(size_t bytes)
{
    void *memory = calloc(1, bytes);
    if (!memory)
        die("out of memory");
    return memory;
}

bool rpc_socket_pair(int ends[2])
{
    return socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0, ends) == 0;
}

grpc_arg rpc_integer_argument(const char *key, int value)
{
    return (grpc_arg){.type = GRPC_ARG_INTEGER, .key = (char *)key, .value.integer = value};
}

static void *drain_queue(void *argument)
{
    struct rpc *rpc = argument;
    for (;;) {
        grpc_event event =
            grpc_completion_queue_next(rpc->queue, gpr_inf_future(GPR_CLOCK_MONOTONIC), NULL);
        if (event.type == GRPC_QUEUE_SHUTDOWN)
            return NULL;
        if (event.type != GRPC_OP_COMPLETE)
            continue;
        struct rpc_tag *tag = event.tag;
        __tsan_acquire(tag);
        /* Waking under the lock keeps the loop from closing the handle in between. */
        pthread_mutex_lock(&rpc->lock);
        tag->ok = event.success;
        STAILQ_INSERT_TAIL(tag->is_answer ? &rpc->answers : &rpc->finished, tag, next);
        uv_async_send(&rpc->wake);
        pthread_mutex_unlock(&rpc->lock);
    }
}

static void close_if_drained(struct rpc *rpc)
{
    if (!rpc->closing || rpc->holds || rpc->closed)
        return;
    rpc->closed = true;
    uv_close((uv_handle_t *)&rpc->wake, NULL);
}

/* An answer may close a channel and lead to a retry, so thousands at once would keep every caller
 * of this process waiting. */
#define ANSWERS_PER_TURN 16

static void on_wake(uv_async_t *wake)
{
    struct rpc *rpc = wake->data;
    struct rpc_tags tags = STAILQ_HEAD_INITIALIZER(tags);
    pthread_mutex_lock(&rpc->lock);
    STAILQ_CONCAT(&tags, &rpc->finished);
    for (int i = 0; i < ANSWERS_PER_TURN && !STAILQ_EMPTY(&rpc->answers); i++) {
        struct rpc_tag *answer = STAILQ_FIRST(&rpc->answers);
        STAILQ_REMOVE_HEAD(&rpc->answers, next);
        STAILQ_INSERT_TAIL(&tags, answer, next);
    }
    if (!STAILQ_EMPTY(&rpc->answers))
        uv_async_send(wake);
    pthread_mutex_unlock(&rpc->lock);
    while (!STAILQ_EMPTY(&tags)) {
        struct rpc_tag *tag = STAILQ_FIRST(&tags);
        STAILQ_REMOVE_HEAD(&tags, next);
        tag->done(tag->owner, tag->ok);
        rpc->holds--;
    }
    close_if_drained(rpc);
}

struct rpc *rpc_open(uv_loop_t *loop)
{
    struct rpc *rpc = rpc_allocate(sizeof(*rpc));
    grpc_init();
    rpc->loop = loop;
    rpc->queue = grpc_completion_queue_create_for_next(NULL);
    pthread_mutex_init(&rpc->lock, NULL);
    STAILQ_INIT(&rpc->finished);
    STAILQ_INIT(&rpc->answers);
    uv_async_init(loop, &rpc->wake, on_wake);
    rpc->wake.data = rpc;
    if (pthread_create(&rpc->thread, NULL, drain_queue, rpc))
        die("cannot start a thread");
    return rpc;
}

void rpc_close(struct rpc *rpc)
{
    rpc->closing = true;
    rpc_cancel_calls(rpc);
    rpc_close_servers(rpc);
    close_if_drained(rpc);
}

void rpc_free(struct rpc *rpc)
{
    if (rpc->self)
        grpc_channel_destroy(rpc->self);
    grpc_completion_queue_shutdown(rpc->queue);
    pthread_join(rpc->thread, NULL);
    grpc_completion_queue_destroy(rpc->queue);
    pthread_mutex_destroy(&rpc->lock);
    free(rpc);
    grpc_shutdown();
}

struct rpc_tag *rpc_arm(struct rpc *rpc, struct rpc_tag *tag, void (*done)(void *, bool),
                        void *owner)
{
    tag->done = done;
    tag->owner = owner;
    rpc->holds++;
    __tsan_release(tag);
    return tag;
}

void rpc_start_batch(grpc_call *call, const grpc_op *ops, size_t count, struct rpc_tag *tag)
{
    if (grpc_call_start_batch(call, ops, count, tag, NULL) != GRPC_CALL_OK)
        die("a batch of operations was refused");
}

grpc_byte_buffer *rpc_pack(const void *message)
{
    grpc_slice slice = grpc_slice_malloc(protobuf_c_message_get_packed_size(message));
    protobuf_c_message_pack(message, GRPC_SLICE_START_PTR(slice));
    grpc_byte_buffer *buffer = grpc_raw_byte_buffer_create(&slice, 1);
    grpc_slice_unref(slice);
    return buffer;
}

ProtobufCMessage *rpc_unpack(grpc_byte_buffer *buffer, const ProtobufCMessageDescriptor *descriptor)
{
    if (!buffer)
        return NULL;
    ProtobufCMessage *message = NULL;
    grpc_byte_buffer_reader reader;
    if (grpc_byte_buffer_reader_init(&reader, buffer)) {
        grpc_slice slice = grpc_byte_buffer_reader_readall(&reader);
        message = protobuf_c_message_unpack(descriptor, NULL, GRPC_SLICE_LENGTH(slice),
                                            GRPC_SLICE_START_PTR(slice));
        grpc_slice_unref(slice);
        grpc_byte_buffer_reader_destroy(&reader);
    }
    grpc_byte_buffer_destroy(buffer);
    return message;
}
