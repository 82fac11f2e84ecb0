/* The public calls. Each only names its arguments. */
#include "client/call.h"

colld_status colld_all_reduce(colld_group *group, const void *in, void *out, size_t count,
                              colld_type type, colld_op op, const colld_call *call)
{
    struct arguments arguments = {
        .kind = CALL_ALL_REDUCE, .in = in, .out = out, .count = count, .type = type, .op = op};
    return call_run(group, &arguments, call);
}

colld_status colld_reduce(colld_group *group, const void *in, void *out, size_t count,
                          colld_type type, colld_op op, int root, const colld_call *call)
{
    struct arguments arguments = {.kind = CALL_REDUCE,
                                  .in = in,
                                  .out = out,
                                  .count = count,
                                  .type = type,
                                  .op = op,
                                  .root = root};
    return call_run(group, &arguments, call);
}

colld_status colld_reduce_scatter(colld_group *group, const void *in, void *out, size_t count,
                                  colld_type type, colld_op op, const colld_call *call)
{
    struct arguments arguments = {
        .kind = CALL_REDUCE_SCATTER, .in = in, .out = out, .count = count, .type = type, .op = op};
    return call_run(group, &arguments, call);
}

colld_status colld_reduce_scatter_v(colld_group *group, const void *in, void *out,
                                    const size_t *counts, colld_type type, colld_op op,
                                    const colld_call *call)
{
    struct arguments arguments = {.kind = CALL_REDUCE_SCATTER_V,
                                  .in = in,
                                  .out = out,
                                  .counts = counts,
                                  .type = type,
                                  .op = op};
    return call_run(group, &arguments, call);
}

colld_status colld_all_gather(colld_group *group, const void *in, void *out, size_t count,
                              colld_type type, const colld_call *call)
{
    struct arguments arguments = {
        .kind = CALL_ALL_GATHER, .in = in, .out = out, .count = count, .type = type};
    return call_run(group, &arguments, call);
}

colld_status colld_all_gather_v(colld_group *group, const void *in, void *out, const size_t *counts,
                                colld_type type, const colld_call *call)
{
    struct arguments arguments = {
        .kind = CALL_ALL_GATHER_V, .in = in, .out = out, .counts = counts, .type = type};
    return call_run(group, &arguments, call);
}

colld_status colld_broadcast(colld_group *group, void *buffer, size_t count, colld_type type,
                             int root, const colld_call *call)
{
    struct arguments arguments = {.kind = CALL_BROADCAST,
                                  .in = buffer,
                                  .out = buffer,
                                  .count = count,
                                  .type = type,
                                  .root = root};
    return call_run(group, &arguments, call);
}

colld_status colld_gather(colld_group *group, const void *in, void *out, size_t count,
                          colld_type type, int root, const colld_call *call)
{
    struct arguments arguments = {
        .kind = CALL_GATHER, .in = in, .out = out, .count = count, .type = type, .root = root};
    return call_run(group, &arguments, call);
}

colld_status colld_scatter(colld_group *group, const void *in, void *out, size_t count,
                           colld_type type, int root, const colld_call *call)
{
    struct arguments arguments = {
        .kind = CALL_SCATTER, .in = in, .out = out, .count = count, .type = type, .root = root};
    return call_run(group, &arguments, call);
}

colld_status colld_all_to_all(colld_group *group, const void *in, void *out, size_t count,
                              colld_type type, const colld_call *call)
{
    struct arguments arguments = {
        .kind = CALL_ALL_TO_ALL, .in = in, .out = out, .count = count, .type = type};
    return call_run(group, &arguments, call);
}

colld_status colld_all_to_all_v(colld_group *group, const void *in, const size_t *in_counts,
                                void *out, const size_t *out_counts, colld_type type,
                                const colld_call *call)
{
    struct arguments arguments = {.kind = CALL_ALL_TO_ALL_V,
                                  .in = in,
                                  .counts = in_counts,
                                  .out = out,
                                  .out_counts = out_counts,
                                  .type = type};
    return call_run(group, &arguments, call);
}

colld_status colld_barrier(colld_group *group, const colld_call *call)
{
    struct arguments arguments = {.kind = CALL_BARRIER};
    return call_run(group, &arguments, call);
}

colld_status colld_send(colld_group *group, const void *in, size_t count, colld_type type, int to,
                        uint64_t tag, const colld_call *call)
{
    struct arguments arguments = {
        .kind = CALL_SEND, .in = in, .count = count, .type = type, .root = to, .tag = tag};
    return call_run(group, &arguments, call);
}

colld_status colld_recv(colld_group *group, void *out, size_t count, colld_type type, int from,
                        uint64_t tag, const colld_call *call)
{
    struct arguments arguments = {
        .kind = CALL_RECV, .out = out, .count = count, .type = type, .root = from, .tag = tag};
    return call_run(group, &arguments, call);
}
