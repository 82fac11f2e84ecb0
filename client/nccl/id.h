/* A unique id tells ranks which group to join, and at which daemon they meet. */
#pragma once

#include "client/nccl/error.h"

struct meeting {
    char name[24];
    char coordinator[96];
};

ncclResult_t id_make(ncclUniqueId *out);
ncclResult_t id_read(const ncclUniqueId *in, struct meeting *meeting);
