/* Streams, and the one list that holds the work of them all, oldest first. */
#pragma once

#include "tests/emulator/cuda/driver.h"

struct CUstream_st {
    CUcontext context;
    CUstream next;
    unsigned long long id;
    bool legacy, blocking;
    pthread_t owner; /* of a per-thread default stream */
    bool per_thread;
    CUstreamCaptureStatus capture;
    CUstreamCaptureMode capture_mode;
    pthread_t capturer;
    uint64_t busy; /* the last sweep of the queue that passed work of this stream */
    struct emulator_stream *counts;
};

struct span {
    CUdeviceptr address;
    uint64_t bytes;
};

enum progress { WORK_DONE, WORK_MORE, WORK_PARKED };

/* The start of a larger structure from malloc(), which the queue frees. */
struct work {
    enum progress (*run)(struct work *work);
    void (*drop)(struct work *work); /* optional; whether or not it ran */
    const struct span *spans;        /* the memory that it uses */
    unsigned span_count;

    struct work *next;
    CUstream stream;
    uint64_t serial, due;
};

void queue_start(void);
void queue_wake(void);
/* Work on a stream that is being captured goes into its graph, and so never runs. */
void queue_add(CUstream stream, struct work *work);
/* These wait, without the lock, for work that is there now, and return the process's poison. */
CUresult queue_drain(CUcontext context); /* NULL for all */
CUresult queue_finish(CUstream stream);
CUresult queue_finish_users(struct span span);
CUresult queue_await(const bool *done);
bool queue_holds(CUstream stream);
bool queue_uses(struct span span);

/* ---- stream.c ---- */
/* The stream that a handle means, which must be in the current context to take work. */
CUresult stream_for_work(CUstream *stream);
CUresult capture_check_unsafe_call(void);
