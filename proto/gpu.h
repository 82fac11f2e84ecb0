/* How a client and its daemon name a GPU, and tell each other where a call on one stands. */
#pragma once

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>

#define GPU_IPC_HANDLE_BYTES 64

/* Ordinals differ from process to process, and this does not. */
struct gpu_uuid {
    uint8_t bytes[16];
};

/* As nvidia-smi writes it. */
struct gpu_uuid_text {
    char chars[41];
};
struct gpu_uuid_text gpu_uuid_format(struct gpu_uuid uuid);

/* Lies in host memory from colld_alloc, which the client's streams can write to and wait on. Each
 * call that uses the slot has the next ticket, and an event is that ticket stored in a word. */
struct gpu_slot {
    _Atomic uint32_t ready;  /* by the client's stream: the buffers may be touched */
    _Atomic uint32_t done;   /* by the daemon or its stream, after the last touch */
    _Atomic uint32_t copied; /* the client's own: a staged result has reached its buffer */
    _Atomic uint32_t held;   /* since protocol 2: if the call fails, the client stores `done` */
};
