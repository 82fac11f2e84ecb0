#pragma once

#include "colld.h"
#include "proto/shape.h"

/* A call as the user made it, before any check. */
struct arguments {
    enum call_kind kind;
    const void *in;
    void *out;
    size_t count;
    const size_t *counts, *out_counts;
    colld_type type;
    colld_op op;
    int root;
    uint64_t tag;
};

colld_status call_run(colld_group *group, const struct arguments *arguments,
                      const colld_call *call);
