/* The address space. Device addresses lie in a range that faults on the CPU; their bytes are in
 * memfds, mapped at the same offsets of a second range. Every byte there is stored XOR the poison,
 * so that new memory reads as poison without being touched. */
#pragma once

#include "tests/emulator/cuda/queue.h"

#define POISON_BYTE 0xcd
#define GRANULE (UINT64_C(2) << 20)

/* Physical memory of a GPU: a memfd whose last page says what it is. */
struct block {
    int fd, gpu, references;
    uint64_t bytes, inode;
    bool imported, exportable;
};

enum region_kind {
    REGION_LEGACY,
    REGION_POOL,
    REGION_MANAGED,
    REGION_IMPORT,
    REGION_MAPPING,
    REGION_PINNED,
    REGION_REGISTERED
};

struct region {
    enum region_kind kind;
    struct span span;  /* as a GPU addresses it */
    char *host;        /* where the bytes are */
    CUcontext context; /* NULL for pool memory and mappings */
    int gpu, opens;
    unsigned readers, writers; /* a mapping's GPUs */
    bool portable, device_mapped;
    uint64_t id;
    struct block *block; /* NULL if the CPU can address it */
    struct region *next;
};

/* A range, resolved for a copy or a kernel. */
struct view {
    char *bytes;
    uint8_t mask;
    int gpu;       /* -1 for host memory */
    bool pageable; /* unknown to the driver */
    bool lost;     /* over a link that only claims to exist */
};

enum { ACCESS_WRITE = 1, ACCESS_COPY = 2, ACCESS_ANY_PEER = 4 };

CUresult block_new(struct block **block, int gpu, uint64_t bytes, bool exportable);
/* Takes the descriptor. NULL if it is not a block's. */
struct block *block_import(int fd);
void block_release(struct block *block);

/* The lowest free addresses, so that they are used again soon. Zero if there are none. */
CUdeviceptr addresses_take(uint64_t bytes, uint64_t alignment, bool reservation);
void addresses_return(CUdeviceptr address);
/* The reservation that holds all of `span`, or an empty one. */
struct span addresses_reservation(struct span span);

struct region *region_new(enum region_kind kind, struct span span, char *host);
/* Takes a reference to the block. */
struct region *region_of_block(enum region_kind kind, CUdeviceptr address, struct block *block);
void region_free(struct region *region);
struct region *region_first(void);
/* By a device address, or by the CPU's address of registered memory. */
struct region *region_find(CUdeviceptr address);
CUdeviceptr region_base(const struct region *region, CUdeviceptr address);
/* Waits as the real driver may before it takes memory away. Returns the process's poison. */
CUresult region_quiesce(const struct region *region);

/* Poisons the process unless `context` may touch all of `span`. */
CUresult memory_view(struct view *view, CUcontext context, struct span span, unsigned access);
