/* What a kernel is asked to do, on the host or on a GPU. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

struct job_operand {
    void *data;
    uint8_t place;
    bool wide; /* f32, although `type` is narrower. A pass's targets are all alike in this */
};

/* One pass over `count` elements. A target may be one of the sources, but not overlap it otherwise.
 */
struct pass {
    uint8_t type;
    uint8_t op;       /* zero copies the one source's bytes */
    uint32_t divisor; /* ends an average; otherwise zero */
    uint32_t sources, targets;
    uint64_t count;
    const struct job_operand *operands; /* the sources, then the targets */
    /* The size of the whole operation if nothing in it reads the targets again, else zero. */
    uint64_t footprint;
};
