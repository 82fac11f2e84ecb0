/* The cost model. Its choice depends on the membership and the agreed call alone, so every host
 * makes the same one. */
#pragma once

#include "daemon/algo/layout.h"

struct choice {
    enum algorithm algorithm;
    uint32_t channels;
    uint32_t steps;       /* hops between hosts on the longest path; 1 on one host */
    uint64_t nanoseconds; /* the estimate, for the network only */
};

/* The estimate for an algorithm that spec_allows(). */
struct choice cost_estimate(const struct call_spec *spec, const struct layout *layout,
                            const struct tuning *tuning, enum algorithm algorithm);
/* The algorithm that the call names, or else the cheapest. */
struct choice cost_choose(const struct call_spec *spec, const struct layout *layout,
                          const struct tuning *tuning);
