/* The emulated CUDA driver's insides; docs/emulator.md has its rules. One lock covers everything,
 * and one thread does the work of every stream. */
#pragma once

#include <cuda.h>
#include <pthread.h>
#include <stdbool.h>
#include <stdint.h>

#include "tests/emulator/cuda/state.h"

#define GPU_BYTES (UINT64_C(8) << 30)
#define PRINTS(at) __attribute__((format(printf, at, (at) + 1)))

struct driver {
    pthread_mutex_t lock;
    bool ready, forked;
    bool hostile, exclusive, lying_peers, mps, dry;
    uid_t user;                             /* at cuInit */
    int launches_due;                       /* of NCCL's */
    int visible, gpu_of[EMULATOR_GPUS_MAX]; /* by ordinal */
    uint64_t random;
    struct emulator *shared; /* or NULL */
    struct emulator_process *self;
};
extern struct driver driver;

struct CUctx_st {
    int gpu, references;
    bool dead;                               /* and kept, to catch those who still use it */
    CUcontext peers[EMULATOR_GPUS_MAX];      /* whose memory it has been given access to */
    CUstream streams;                        /* with the implicit ones */
    uint64_t busy, legacy_busy, others_busy; /* the last sweep of the queue that passed such work */
};

/* ---- driver.c ---- */
enum needs { NEEDS_INIT, NEEDS_HEALTH, NEEDS_CONTEXT, NEEDS_NO_CAPTURE };
/* The body of an entry point: `action` runs under the lock, if the call may go ahead. */
#define CALL(needs, action) call_leave(call_enter(__func__, needs) ?: (action))
CUresult call_enter(const char *name, enum needs needs);
CUresult call_leave(CUresult result);

void undefined(const char *format, ...) PRINTS(1) __attribute__((noreturn));
CUresult poison(CUresult error, const char *format, ...) PRINTS(2);
long setting(const char *name, long fallback);
/* For calls that make or free device memory, which may wait for any kernel. */
void check_no_launch_is_due(void);
uint64_t random_next(void);
void *zeroed(size_t bytes);

void count_new(enum emulator_kind kind);
void count_gone(enum emulator_kind kind);
/* Zeroed objects that the caller holds handles to. A stale handle is undefined behaviour. */
void *object_new(enum emulator_kind kind, size_t bytes);
void *object_check(enum emulator_kind kind, void *handle);
void object_retire(enum emulator_kind kind, void *handle); /* but does not free */

/* ---- device.c and context.c ---- */
bool ordinal_is_valid(CUdevice ordinal);
int ordinal_of(int gpu); /* or -1 */
bool gpus_are_linked(int a, int b);
bool gpus_claim_link(int a, int b);
CUcontext context_current(void);
CUcontext context_check(CUcontext context);
