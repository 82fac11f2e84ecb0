/* The description of a call, its names and its rules. libcolld applies the rules to refuse a call
 * at once, and the daemon applies them again because it trusts no client. */
#pragma once

#include <stdbool.h>
#include <stdint.h>

#include "colld.h"
#include "proto/support/text.h"
#include "proto/types.h"

/* These numbers travel in queues and frames: add at the end only. */
enum call_kind {
    CALL_BARRIER = 1,
    CALL_ALL_REDUCE,
    CALL_REDUCE,
    CALL_REDUCE_SCATTER,
    CALL_REDUCE_SCATTER_V,
    CALL_ALL_GATHER,
    CALL_ALL_GATHER_V,
    CALL_BROADCAST,
    CALL_GATHER,
    CALL_SCATTER,
    CALL_ALL_TO_ALL,
    CALL_ALL_TO_ALL_V,
    CALL_SEND,
    CALL_RECV,
    CALL_KIND_END
};

enum algorithm {
    ALGORITHM_AUTO,
    ALGORITHM_DIRECT,
    ALGORITHM_RING,
    ALGORITHM_TREE,
    ALGORITHM_DOUBLING,
    ALGORITHM_END, /* of those that are plans */
    ALGORITHM_NCCL = 15
};

#define CHANNELS_MAX 16
/* The most that the agreement carries, and so the limit of the doubling algorithm. */
#define DOUBLING_MAX_BYTES (256U << 10)
/* Keyed calls wait for their match in thousands, and the daemon holds their payloads meanwhile. */
#define KEYED_DOUBLING_MAX_BYTES 4096U

/* Fields that a kind does not use are zero. Every byte is a field, so shapes compare by memcmp. */
struct shape {
    uint64_t count;
    int32_t root; /* or the other rank of a send or receive */
    uint8_t kind, type, op, algorithm, channels;
    uint8_t reserved[3];
    uint32_t label; /* of COLLD_LABELLED; zero unless the whole group compares labels */
};

/* A shape in its group. */
struct call_spec {
    struct shape shape;
    const uint64_t *counts; /* per rank; all_to_all_v has its in_counts, then its out_counts */
    uint32_t size;
    bool reproducible, keyed;
};

/* What a caller may choose for a call, as it gave them. */
struct call_options {
    const char *algorithm; /* NULL or empty is automatic */
    int64_t channels;
    const char *key; /* NULL unless keyed */
};

/* One rank's buffers. When the call is in place, the smaller one starts `shift` into the larger. */
struct extents {
    uint64_t in_bytes, out_bytes;
    uint64_t in_shift, out_shift;
};

/* Each returns NULL for a value that has no name. */
const char *kind_name(unsigned kind);
const char *type_name(unsigned type);
const char *op_name(unsigned op);
const char *algorithm_name(unsigned algorithm);
/* Adds "u8", or "u8 with label 7". */
void shape_add_type(struct text *text, const struct shape *shape);
/* The value that `name_of` calls `name`, in any letter case, or -1. */
int value_named(const char *(*name_of)(unsigned), const char *name);

bool type_is_float(unsigned type);
bool kind_reduces(unsigned kind);
bool kind_has_root(unsigned kind);
bool kind_is_p2p(unsigned kind);
/* Whether a rank's input, or else its output, is one block of the other buffer. */
bool kind_gathers(unsigned kind);
bool kind_scatters(unsigned kind);
/* Whether each block goes from one rank to one rank: gather, scatter and all-to-all. */
bool kind_is_exchange(unsigned kind);
/* How many arrays of per-rank counts the kind has. */
unsigned kind_count_arrays(unsigned kind);

/* Whether partial results are f32 although the elements are narrower. */
bool shape_widens(const struct shape *shape);

/* The rest need a spec that has passed spec_check(). */
uint64_t spec_in_count(const struct call_spec *spec, uint32_t rank);
/* Whether the doubling algorithm carries one partial result, and not every rank's input. */
bool spec_doubling_reduces(const struct call_spec *spec);
uint64_t spec_doubling_bytes(const struct call_spec *spec);
bool spec_allows(const struct call_spec *spec, enum algorithm algorithm);

/* Before spec_check(). Returns false, with the reason, for one that is not valid. */
bool spec_set_options(struct call_spec *spec, struct call_options options, struct text *why);
colld_status spec_check(const struct call_spec *spec, uint32_t rank, struct extents *extents,
                        struct text *why);
/* Decides whether buffers at these addresses make the call in place. Refuses other overlaps. */
colld_status spec_check_overlap(const struct call_spec *spec, const struct extents *extents,
                                uint64_t in, uint64_t out, bool *in_place, struct text *why);
