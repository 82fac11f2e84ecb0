/* What libcolld and its one GPU kernel agree on. */
#pragma once

#include <stdint.h>

#define SCALE_KERNEL_NAME "colld_scale"
#define SCALE_BLOCK_THREADS 256
#define SCALE_PACKET_BYTES 16

struct scale_args {
    uint64_t in, out, count;
    uint64_t factor_address; /* zero if the factor is given here */
    uint64_t factor;         /* the bits of one element */
    uint32_t type;
};
