/* NCCL behind seam/offload.h. One thread, started on first use, makes every call into it,
 * and none of those calls blocks. */
#pragma once

#include "daemon/loop/worker.h"
#include "daemon/seam/gpus.h"

struct nccl_engine;

#ifdef COLLD_NCCL
/* Call it before any thread starts, since it sets NCCL's variables. An
 * abort that takes longer than `patience` counts as a fatal GPU error. */
struct nccl_engine *nccl_engine_new(struct gpus *gpus, struct worker *workers, uint32_t count,
                                    uint64_t patience);
struct offload *nccl_engine_handle(struct nccl_engine *engine, uint32_t worker);
/* After the workers are freed, and before the GPUs are. If an abort is still hanging, this ends the
 * process, since shutting CUDA down would hang too. */
void nccl_engine_free(struct nccl_engine *engine);
/* Loads the library now, so that a daemon which is told to prefer it fails at its start. */
bool nccl_engine_check(struct text *why);
#else
static inline struct nccl_engine *nccl_engine_new(struct gpus *gpus, struct worker *workers,
                                                  uint32_t count, uint64_t patience)
{
    (void)gpus;
    (void)workers;
    (void)count;
    (void)patience;
    return NULL;
}

static inline struct offload *nccl_engine_handle(struct nccl_engine *engine, uint32_t worker)
{
    (void)engine;
    (void)worker;
    return NULL;
}

static inline void nccl_engine_free(struct nccl_engine *engine)
{
    (void)engine;
}

static inline bool nccl_engine_check(struct text *why)
{
    text_set(why, "gpu_engine is nccl, but this daemon was built without nccl.h");
    return false;
}
#endif
