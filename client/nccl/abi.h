/* As much of NCCL's binary interface as the front reads, so that it builds without nccl.h. The
 * tests call it through NVIDIA's own header. */
#pragma once

#include <limits.h>
#include <stddef.h>
#include <stdint.h>

/* The release whose functions are all exported. */
#define FRONT_VERSION 23207

/* Begins the definition of an exported function, which profilers know with a "p" in front. */
#define EXPORT(type, name, ...)                                                                    \
    type name(__VA_ARGS__);                                                                        \
    type p##name(__VA_ARGS__) __attribute__((alias(#name)));                                       \
    type name(__VA_ARGS__)

typedef enum {
    ncclSuccess,
    ncclUnhandledCudaError,
    ncclSystemError,
    ncclInternalError,
    ncclInvalidArgument,
    ncclInvalidUsage,
    ncclRemoteError,
    ncclInProgress,
    ncclTimeout,
} ncclResult_t;

/* A serial number, so that one which has been destroyed is noticed. */
typedef struct handle *ncclComm_t;
typedef int ncclDataType_t;
typedef int ncclRedOp_t;

typedef struct {
    char bytes[128];
} ncclUniqueId;

enum { SPLIT_NO_COLOR = -1, SHRINK_ABORT = 1 };
enum { SCALAR_ON_DEVICE, SCALAR_ON_HOST };

/* These structs grow from release to release. A field is there only if `size` covers it. */
struct versioned {
    size_t size;
    unsigned magic, version;
};
#define VERSIONED_MAGIC 0xcafebeefU
#define HAS_FIELD(pointer, field)                                                                  \
    ((pointer)->header.size >= offsetof(__typeof__(*(pointer)), field) + sizeof((pointer)->field))
#define UNSET INT_MIN

struct comm_config {
    struct versioned header;
    int blocking;
    int tuning[3];
    const char *network;
    int more_tuning[2];
    const char *name;
};

struct call_config {
    struct versioned header;
    uint64_t tuning[6];
    void *launch_event;
};

struct comm_properties {
    struct versioned header;
    int rank, size, cuda_device, nvml_device; /* zeros in the rest turn every feature off */
};

struct encryption_config {
    struct versioned header;
    int mode; /* zero is none */
};

struct team {
    int size, rank, stride;
};
