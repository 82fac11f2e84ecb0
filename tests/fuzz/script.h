/* A fuzzer's input is a script: steps with a mark between them, so that a mutation may change the
 * length of one without disturbing the rest. A step's first byte picks an action. */
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "daemon/base/buffer.h"
#include "tests/fuzz/require.h"

struct bytes {
    const uint8_t *data;
    size_t size;
};

/* What is missing reads as zeros. */
void take(struct bytes *bytes, void *into, size_t size);
uint8_t take_byte(struct bytes *bytes);

struct target {
    void (*begin)(struct bytes setup); /* gets the first step */
    void (*const *actions)(struct bytes argument);
    size_t action_count;
    void (*end)(void); /* checks that nothing is left */
    void (*write_seeds)(void);
};

/* Each fuzzer defines this. Run with --seeds=FOLDER, it first writes its seeds there. */
extern const struct target target;

/* For `write_seeds`. */
void seed_begin(uint8_t setup);
void seed_step(uint8_t action);
void seed_byte(uint8_t byte);
void seed_add(const void *data, size_t size);
void seed_message(const void *message);
void seed_end(void);
