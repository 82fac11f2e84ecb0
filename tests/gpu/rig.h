/* A rank's use of the emulated GPUs, as an application's: its own context, stream and memory. */
#pragma once

#include <jansson.h>

#include "daemon/base/util.h"
#include "proto/cuda/driver.h"
#include "tests/support/checked_call.h"
#include "tests/support/emulator.h"
#include "tests/support/scenario.h"
#include "tests/support/suite.h"

#define CU(call) EXPECT_MSG(rig.cuda->call == CUDA_SUCCESS, "cu%s failed", #call)

extern struct rig {
    const struct cuda_driver *cuda;
    int device; /* this process's ordinal */
    CUcontext context;
    CUstream stream;
    colld_client *client;
    volatile uint32_t *gate;
    uint32_t gates_closed;
} rig;

/* In the test's own process, and inherited by its ranks. */
extern struct emulator *emulator;
/* Runs each test of the suite on the emulator, in its hostile mode. */
void use_emulator(TCase *tests);

/* `gpu` is the last byte of its UUID. Pair 2 and 3 has no peer access. */
void rig_open(const struct rank *rank, int gpu);
/* Disconnects too. The emulator then fails a process that has leaked. */
void rig_close(struct rank *rank);
colld_call on_stream(colld_request **request);

/* Stands for a slow kernel: later work on the stream waits until the gate opens. */
void gate_close(void);
void gate_open(void);

/* From colld_alloc; from cuMemAlloc and registered, or not; and three kinds without IPC. */
extern const struct test_memory daemon_gpu_memory, registered_memory, device_memory;
extern const struct test_memory managed_memory, pool_memory, virtual_memory;

/* Numbers that differ by rank and index, and their sums over `size` ranks. */
void numbers_fill(int32_t *numbers, size_t count, int rank);
void numbers_expect_sums(const int32_t *numbers, size_t count, int size);
/* A buffer that holds the rank's numbers. */
void *numbers_new(const struct rank *rank, const struct test_memory *memory, size_t count);
/* A blocking all-reduce of a fresh buffer. A wrong result ends the process. */
colld_status sum_on_gpu(const struct rank *rank, const struct test_memory *memory, size_t count);

/* The answer of `collctl devices --json`. */
json_t *devices_json(const struct cluster *cluster, int daemon);
/* A field's sum over the daemon's GPUs. */
long long devices_total(const struct cluster *cluster, int daemon, const char *field);
