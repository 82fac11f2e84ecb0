/* The harness on colld. With BENCH_HEAP set its buffers come from malloc, and with
 * BENCH_REPRODUCIBLE its group is reproducible. */
#include <stdio.h>
#include <stdlib.h>

#include "colld.h"
#include "tools/bench/harness.h"

static colld_client *client;
static colld_group *group;

static bool check(colld_status status)
{
    if (status) {
        fprintf(stderr, "%s\n", colld_last_error());
        exit(EXIT_FAILURE);
    }
    return true;
}

static void *allocate(size_t bytes)
{
    void *memory;
    check(colld_alloc(client, COLLD_HOST, bytes, &memory));
    return memory;
}

static bool call(enum collective collective, float *in, float *out, size_t count)
{
    switch (collective) {
    case ALL_REDUCE:
        return check(colld_all_reduce(group, out, out, count, COLLD_F32, COLLD_SUM, NULL));
    case REDUCE:
        return check(colld_reduce(group, in, out, count, COLLD_F32, COLLD_SUM, 0, NULL));
    case REDUCE_SCATTER:
        return check(colld_reduce_scatter(group, in, out, count, COLLD_F32, COLLD_SUM, NULL));
    case ALL_GATHER:
        return check(colld_all_gather(group, in, out, count, COLLD_F32, NULL));
    case BROADCAST:
        return check(colld_broadcast(group, out, count, COLLD_F32, 0, NULL));
    case GATHER:
        return check(colld_gather(group, in, out, count, COLLD_F32, 0, NULL));
    case SCATTER:
        return check(colld_scatter(group, in, out, count, COLLD_F32, 0, NULL));
    default:
        return check(colld_all_to_all(group, in, out, count, COLLD_F32, NULL));
    }
}

static double maximum(double value)
{
    check(colld_all_reduce(group, &value, &value, 1, COLLD_F64, COLLD_MAX, NULL));
    return value;
}

int main(int argc, char **argv)
{
    colld_join_options options = {.flags = getenv("BENCH_REPRODUCIBLE") ? COLLD_REPRODUCIBLE : 0};
    check(colld_connect(NULL, &client));
    check(colld_join_env(client, &options, &group));
    struct library library = {colld_rank(group), colld_size(group),
                              getenv("BENCH_HEAP") ? harness_heap : allocate, call, maximum};
    int status = harness_run(&library, argc, argv);
    colld_disconnect(client);
    return status;
}
