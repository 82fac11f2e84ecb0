/* This host's CUDA GPUs. The driver is loaded when a client first asks for a GPU, and a GPU gets
 * its context when it is first used. GPU i is place 1 + i on every worker. */
#pragma once

#include "daemon/loop/worker.h"
#include "daemon/seam/gpus.h"

struct gpus_setup {
    struct worker *workers;
    uint32_t worker_count, copy_streams, gpu_chunk_bytes;
};

#ifdef COLLD_CUDA_TOOLKIT
/* Before the workers start. NULL if GPUs cannot be had. */
struct gpus *gpus_new(struct gpus_setup setup);
/* After the workers are freed. */
void gpus_free(struct gpus *gpus);
#else
static inline struct gpus *gpus_new(struct gpus_setup setup)
{
    (void)setup;
    return NULL;
}

static inline void gpus_free(struct gpus *gpus)
{
    (void)gpus;
}
#endif
