/* What every type and operator should give, in plain scalar code that shares nothing with the
 * daemon's kernels, and test data that differs by rank and index. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "colld.h"

size_t reference_size(colld_type type);
/* Whether the operator makes sense on the type. */
bool reference_defines(colld_type type, colld_op op);

/* An element's bits, in the low end of the number. */
uint64_t reference_load(colld_type type, const void *buffer, size_t index);
void reference_store(colld_type type, void *buffer, size_t index, uint64_t bits);

/* For the float types. Encoding rounds to nearest, ties to even, and knows one NaN. */
double reference_decode(colld_type type, uint64_t bits);
uint64_t reference_encode(colld_type type, double value);

/* A loop over the inputs, in order. `out` may be one of them. */
void reference_reduce(colld_type type, colld_op op, const void *const *inputs, size_t sources,
                      size_t count, void *out);

struct test_data {
    colld_type type;
    colld_op op; /* what the data is meant for; zero for any bits at all */
    uint64_t seed;
    /* Floats whose sum or product depends on the order, with some infinities, NaNs and subnormals.
     * Otherwise every order gives the same bits, for up to 256 ranks. */
    bool rough;
};

/* Writes elements `first` to `first + count` of a rank's data to the start of `buffer`. */
void reference_fill(const struct test_data *data, int rank, size_t first, size_t count,
                    void *buffer);
/* Those elements, reduced over `size` ranks. */
void reference_fill_reduced(const struct test_data *data, int size, size_t first, size_t count,
                            void *buffer);

/* Bits that look random, and depend on the arguments alone. */
uint64_t reference_hash(uint64_t a, uint64_t b, uint64_t c);
