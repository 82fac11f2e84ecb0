/* Makes any call on a rank, and checks it against the reference: the output is poisoned first, and
 * every byte in and around both buffers is compared afterwards.
 *
 *     checked_call_run(rank, &(struct checked_call){.kind = CALL_ALL_REDUCE, .type = COLLD_F32,
 *                                                   .op = COLLD_SUM, .count = 1001});
 *
 * All ranks pass the same values, except for the fields that are marked as their own. */
#pragma once

#include "proto/shape.h"
#include "tests/support/cluster.h"
#include "tests/support/reference.h"

/* Where a buffer lives. Each function ends the process if it fails, and has finished on return. */
struct test_memory {
    const char *name;
    void *(*alloc)(const struct rank *rank, size_t bytes);
    void (*free)(void *buffer);
    void (*upload)(void *buffer, const void *from, size_t bytes);
    void (*download)(void *to, const void *buffer, size_t bytes);
};

/* From malloc(), and from colld_alloc(). */
extern const struct test_memory plain_memory, mapped_memory;

struct checked_call {
    /* CALL_SEND passes a buffer to the rank `root` further on, and receives one likewise. */
    enum call_kind kind;
    colld_type type;
    colld_op op;  /* ignored where nothing is reduced */
    size_t count; /* the uneven kinds draw each count from zero to this */
    int root;     /* taken modulo the size */
    uint64_t seed;
    bool rough; /* see struct test_data; for reproducible groups */
    colld_call call;

    /* A rank's own. All ranks must agree on `in_place` for all_to_all_v. */
    bool in_place;
    const struct test_memory *in, *out; /* default: plain_memory. In place, `in` holds both */
    size_t shift;                       /* elements by which the buffers are misaligned */
};

void checked_call_run(const struct rank *rank, const struct checked_call *checked);
/* The same with an asynchronous call, in two halves. */
struct pending_call *checked_call_start(const struct rank *rank,
                                        const struct checked_call *checked);
void checked_call_finish(struct pending_call *state);

/* Whether the call's algorithm can serve it, in a group of this size. */
bool checked_call_is_supported(const struct rank *rank, const struct checked_call *checked);
/* Draws everything but `rough` and the memories from the seed, with an algorithm that can serve. */
struct checked_call checked_call_draw(const struct rank *rank, uint64_t seed, size_t most_bytes);
