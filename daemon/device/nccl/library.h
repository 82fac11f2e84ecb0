/* NCCL, loaded at run time. */
#pragma once

#include <nccl.h>
#include <stdbool.h>

#include "proto/support/text.h"

/* clang-format off */
#define EACH_NCCL_CALL(X)                                                                          \
    X(GetVersion) X(GetErrorString) X(GetLastError) X(GetUniqueId) X(CommInitRankConfig)           \
    X(CommGetAsyncError) X(CommAbort) X(GroupStart) X(GroupEnd)                                    \
    X(AllReduce) X(Reduce) X(Broadcast) X(AllGather) X(ReduceScatter)
/* clang-format on */

struct nccl {
#define NCCL_FIELD(name) __typeof__(nccl##name) *name;
    EACH_NCCL_CALL(NCCL_FIELD)
#undef NCCL_FIELD
};

/* Loads it the first time, which takes a while. NULL and the reason if it cannot be had. */
const struct nccl *nccl_library(struct text *why);
/* Whether `result` is success, or on its way to it. If not, sets `why`. */
bool nccl_check(ncclResult_t result, const char *call, struct text *why);
