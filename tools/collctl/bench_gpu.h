/* A rank's GPU, used as an application would use it. Each function that fails leaves its reason. */
#pragma once

#include "proto/cuda/driver.h"

struct bench_gpu {
    const struct cuda_driver *cuda; /* NULL until it has a context */
    int ordinal;
    struct text why;
};

/* Makes the primary context of GPU (rank modulo GPUs), in PCI order, current. */
bool bench_gpu_open(struct bench_gpu *gpu, int rank);
void bench_gpu_close(struct bench_gpu *gpu);
bool bench_gpu_alloc(struct bench_gpu *gpu, size_t bytes, char **buffer);
void bench_gpu_free(struct bench_gpu *gpu, char *buffer);
/* In either direction, in the order of the legacy default stream. */
bool bench_gpu_copy(struct bench_gpu *gpu, void *to, const void *from, size_t bytes);

/* GPU_CALL(gpu, MemAlloc, &address, bytes) */
#define GPU_CALL(gpu, name, ...)                                                                   \
    cuda_succeeded((gpu)->cuda->name(__VA_ARGS__), "cu" #name, &(gpu)->why)
