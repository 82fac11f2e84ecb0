/* Ranks that call the NCCL front through NVIDIA's header, on the emulator. */
#pragma once

#include <nccl.h>

#include "tests/gpu/rig.h"

void expect_result(const char *file, int line, const char *call, ncclResult_t got,
                   ncclResult_t wanted);
#define EXPECT_RESULT(call, wanted) expect_result(__FILE__, __LINE__, #call, call, wanted)
#define NCCL(call) expect_result(__FILE__, __LINE__, #call, call, ncclSuccess)
#define EXPECT_SAID(part)                                                                          \
    EXPECT_MSG(strstr(ncclGetLastError(NULL), part), "\"%s\" is not in: %s", part,                 \
               ncclGetLastError(NULL))

/* The emulator, and a file that takes what the front prints in each rank. */
void use_front(TCase *tests);
/* What the ranks have printed so far. The caller frees it. */
char *front_output(void);

/* Opens the rig, and points the front at the rank's daemon. */
void front_open(const struct rank *rank, int gpu);
/* The last rank makes it, and all get it. */
ncclUniqueId shared_id(const struct rank *rank);
ncclComm_t comm_open(const struct rank *rank);
/* Polls until it is no longer in progress, and returns its state. */
ncclResult_t comm_await(ncclComm_t comm);
/* The same, until it has failed. */
ncclResult_t comm_await_failure(ncclComm_t comm);

/* Device memory that holds numbers_fill(rank). */
int32_t *numbers_of(int rank, size_t count);
/* Frees it too. */
void expect_sums(int32_t *buffer, size_t count, int size);
/* An all-reduce that must give the right result. */
void sum_on(ncclComm_t comm);
