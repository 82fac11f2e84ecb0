/* What the emulated driver shows to a test: the file named by EMULATOR_STATE. Here a GPU's number
 * is the last byte of its UUID, and not a process's ordinal. */
#pragma once

#include <stdint.h>
#include <sys/types.h>

#define EMULATOR_GPUS_MAX 8
#define EMULATOR_STREAMS_MAX 512
#define EMULATOR_PROCESSES_MAX 1024
/* The exit status of a process that would have succeeded, but leaked. */
#define EMULATOR_LEAK_STATUS 99
/* As the result of a fault: the call does nothing, and claims success. */
#define EMULATOR_IGNORE (-1)

enum emulator_kind {
    EMULATOR_CONTEXT,
    EMULATOR_STREAM,
    EMULATOR_EVENT,
    EMULATOR_MODULE,
    EMULATOR_GRAPH,
    EMULATOR_ALLOCATION, /* cuMemAlloc, managed and pool memory */
    EMULATOR_PINNED,     /* allocated or registered host memory */
    EMULATOR_IMPORT,     /* cuIpcOpenMemHandle */
    EMULATOR_HANDLE,     /* cuMemCreate and cuMemImportFromShareableHandle */
    EMULATOR_RESERVATION,
    EMULATOR_MAPPING,
    EMULATOR_KINDS
};

/* Work is counted when it is enqueued. `copies` are from device to device. */
struct emulator_stream {
    int gpu;
    _Atomic uint64_t copies, peer_copies, uploads, downloads, bytes, launches;
};

struct emulator_process {
    _Atomic pid_t pid;
    _Atomic int poison; /* the error that every call returns from now on */
    _Atomic uint64_t created[EMULATOR_KINDS], live[EMULATOR_KINDS];
    _Atomic uint64_t allocated[EMULATOR_GPUS_MAX], imported[EMULATOR_GPUS_MAX];
    _Atomic uint64_t pending;             /* operations in streams */
    _Atomic uint64_t blocking_on_workers; /* calls that may block, from a daemon's worker threads */
    _Atomic int paused;                   /* while a test sets this, no stream advances */

    char fail_call[64];
    _Atomic int fail_after, fail_times, fail_result;

    _Atomic int stream_count; /* in order of creation; the last record stands for any more */
    struct emulator_stream streams[EMULATOR_STREAMS_MAX];
};

struct emulator {
    int fd; /* the test's own */
    _Atomic int count;
    struct emulator_process processes[EMULATOR_PROCESSES_MAX];
};

/* For the emulated NCCL: counts the kernels that it has been asked for, and has yet to launch. */
void cuEmulatorExpectLaunches(int change);

static inline int emulator_process_count(const struct emulator *emulator)
{
    int count = emulator->count;
    return count < EMULATOR_PROCESSES_MAX ? count : EMULATOR_PROCESSES_MAX;
}
