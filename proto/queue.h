/* The memory that a client shares with its daemon: one bell per connection, and one queue per rank
 * in a group. Each is a sealed memfd that only those two processes map.
 *
 * A queue is a header, a ring of submitted calls, a ring of events from the daemon, an arena that
 * the client fills with small payloads, and the windows through which it stages large ones. The
 * join reply says where each part lies. Ring positions count for ever and wrap at 2^32. */
#pragma once

#include <limits.h>
#include <linux/futex.h>
#include <sched.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "proto/labels.h"
#include "proto/shape.h"

#define CACHE_LINE 64

/* Every waiting thread of a client sleeps on `word`. */
struct bell {
    _Atomic uint32_t word, sleepers;
    _Atomic uint32_t replies;                   /* grows after each write to the socket */
    alignas(CACHE_LINE) _Atomic uint32_t pulse; /* grows for as long as the daemon runs */
};

/* Call after publishing anything that a sleeper may wait for. */
static inline void bell_ring(struct bell *bell)
{
    /* Pairs with the fence that a sleeper passes between counting itself and its last look: either
     * it sees the news, or this sees it. */
    atomic_thread_fence(memory_order_seq_cst);
    if (!atomic_load_explicit(&bell->sleepers, memory_order_relaxed))
        return;
    atomic_fetch_add(&bell->word, 1);
    syscall(SYS_futex, &bell->word, FUTEX_WAKE, INT_MAX, NULL, NULL, 0);
}

/* The two ends of a queue tell each other where they run, so that neither polls on a core that the
 * other needs. That is only a hint. Older ones leave it at zero, which is no CPU. */
static inline uint32_t cpu_hint(void)
{
    return (uint32_t)(sched_getcpu() + 1);
}

/* A store would take the cache line from the other end, so this avoids a needless one. */
static inline void cpu_hint_publish(_Atomic uint32_t *where, uint32_t cpu)
{
    if (atomic_load_explicit(where, memory_order_relaxed) != cpu)
        atomic_store_explicit(where, cpu, memory_order_relaxed);
}

/* Each position is stored with release and loaded with acquire, which covers the bytes before it.
 */
struct queue_header {
    /* Written by the client. */
    alignas(CACHE_LINE) _Atomic uint32_t submit_tail; /* bytes */
    _Atomic uint32_t copies_done;                     /* FETCH and PUT events carried out */
    _Atomic uint32_t client_cpu;                      /* where it last submitted or waited */
    _Atomic uint32_t client_sleepers;                 /* its threads that sleep for these calls */
    alignas(CACHE_LINE) _Atomic uint32_t event_head;
    /* Written by the daemon. */
    alignas(CACHE_LINE) _Atomic uint32_t submit_head;
    alignas(CACHE_LINE) _Atomic uint32_t event_tail;
    /* The daemon has stopped polling. The client that clears this writes to the doorbell. */
    alignas(CACHE_LINE) _Atomic uint32_t parked;
    _Atomic uint32_t broken; /* the group's first failure, stored after `cause` */
    char cause[TEXT_MAX];
    _Atomic uint32_t worker_cpu;
    struct culprits culprits; /* since protocol 2; stored with `cause` */
};

/* Other values are the ids of memory from colld_alloc. */
enum { REGION_STAGED, REGION_ARENA, REGION_FIRST_ID };

enum {
    ENTRY_KEYED = 1,
    ENTRY_IN_PLACE = 2, /* said of staged buffers; the daemon sees it for itself in the others */
    ENTRY_ABORT = 4,    /* no call: breaks the group, and the key is the reason. With a cookie,
                           protocol 2 times that call out instead */
    ENTRY_NOTICE = 16,  /* no call: the one on the board whose sequence is `tag` needs a deadline */
    ENTRY_IN_TURN = 64, /* since protocol 2: COLLD_TIMEOUT_IN_TURN */
};

/* The counts follow, then the key, the site, and padding to a whole cache line. Entries wrap
 * freely. */
struct queue_entry {
    uint32_t bytes; /* of all that */
    uint16_t flags, key_bytes;
    uint64_t cookie; /* comes back in events */
    struct shape shape;
    uint64_t tag;
    int32_t timeout_ms; /* negative: none */
    uint32_t in_region, out_region;
    uint32_t slot_region; /* of an array of gpu.h's slots; zero unless the call follows a stream */
    uint64_t in_offset, out_offset;
    uint32_t slot_index, ticket;
    uint64_t waited_ns;  /* on the board, which counts toward its timeout */
    uint32_t site_bytes; /* since protocol 2 */
    uint32_t reserved_words[7];
};
_Static_assert(sizeof(struct queue_entry) == 128, "the layout is part of the protocol");

enum queue_event_kind {
    EVENT_DONE = 1,
    EVENT_FETCH, /* copy from the call's input to the queue */
    EVENT_PUT,   /* copy from the queue to the call's output */
};

/* What a call reports when it ends. The sentence for a failure is the header's `cause`. */
struct outcome {
    uint64_t net_bytes_sent, net_bytes_received, wait_ns, run_ns;
    uint32_t steps;
    int32_t source;
    uint8_t status, algorithm, channels;
};

struct queue_event {
    alignas(CACHE_LINE) uint64_t cookie;
    uint32_t kind;
    union {
        struct outcome outcome;
        struct {
            uint64_t buffer_offset, queue_offset, bytes;
        } copy;
    };
};
_Static_assert(sizeof(struct queue_event) == CACHE_LINE, "the layout is part of the protocol");

/* `size` is a power of two. */
static inline void ring_write(char *ring, uint32_t size, uint32_t at, const void *data,
                              size_t bytes)
{
    at &= size - 1;
    if (bytes <= size - at) {
        memcpy(ring + at, data, bytes);
        return;
    }
    memcpy(ring + at, data, size - at);
    memcpy(ring, (const char *)data + (size - at), bytes - (size - at));
}

static inline void ring_read(const char *ring, uint32_t size, uint32_t at, void *data, size_t bytes)
{
    at &= size - 1;
    if (bytes <= size - at) {
        memcpy(data, ring + at, bytes);
        return;
    }
    memcpy(data, ring + at, size - at);
    memcpy((char *)data + (size - at), ring, bytes - (size - at));
}

static inline uint32_t queue_entry_bytes(size_t count_bytes, size_t text_bytes)
{
    size_t bytes = sizeof(struct queue_entry) + count_bytes + text_bytes;
    return (uint32_t)((bytes + CACHE_LINE - 1) / CACHE_LINE * CACHE_LINE);
}
