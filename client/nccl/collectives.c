/* NCCL's collectives, sends and receives, and their operators. */
#include <stdlib.h>
#include <string.h>

#include "client/nccl/batch.h"

static const colld_type types[] = {COLLD_I8,  COLLD_U8,   COLLD_I32,    COLLD_U32,
                                   COLLD_I64, COLLD_U64,  COLLD_F16,    COLLD_F32,
                                   COLLD_F64, COLLD_BF16, COLLD_F8E4M3, COLLD_F8E5M2};
static const colld_op ops[] = {COLLD_SUM, COLLD_PROD, COLLD_MAX, COLLD_MIN, COLLD_AVG};
#define TYPE_COUNT (sizeof(types) / sizeof(types[0]))
#define BUILT_IN_OPS (sizeof(ops) / sizeof(ops[0]))
#define NO_OP (-1)

static ncclResult_t find_type(const char *function, ncclDataType_t type, colld_type *found)
{
    if ((unsigned)type >= TYPE_COUNT)
        return report(ncclInvalidArgument, "%s: %d is not a data type", function, type);
    *found = types[type];
    return ncclSuccess;
}

/* Under the lock. */
static struct scalar *find_scalar(const struct comm *comm, ncclRedOp_t op)
{
    size_t index = (size_t)op - BUILT_IN_OPS;
    return index < comm->scalar_count && comm->scalars[index].type ? &comm->scalars[index] : NULL;
}

static ncclResult_t take_op(const struct comm *comm, struct call *call, ncclRedOp_t op)
{
    call->op = (unsigned)op < BUILT_IN_OPS ? ops[op] : COLLD_SUM;
    if ((unsigned)op < BUILT_IN_OPS)
        return ncclSuccess;
    pthread_mutex_lock(&comms_lock);
    const struct scalar *scalar = find_scalar(comm, op);
    if (scalar)
        call->scalar = *scalar;
    pthread_mutex_unlock(&comms_lock);
    if (call->scalar.type == call->type)
        return ncclSuccess;
    return report(ncclInvalidArgument, "%s: %d is not an operator of this communicator for type %s",
                  call->function, op, type_name(call->type));
}

/* As in NCCL, ranks that only move data need agree only on the number of bytes. */
static ncclResult_t count_bytes(struct call *call)
{
    if (__builtin_mul_overflow(call->count, type_size(call->type), &call->count))
        return report(ncclInvalidArgument, "%s: the count is too large", call->function);
    call->type = COLLD_U8;
    return ncclSuccess;
}

static ncclResult_t check(const struct comm *comm, struct call *call, ncclDataType_t type,
                          ncclRedOp_t op, const struct call_config *config)
{
    int size = colld_size(comm->group);
    if (size < 0)
        return report(ncclInvalidArgument, "%s: the communicator has not formed", call->function);
    if (call->peer < 0 || call->peer >= size)
        return report(ncclInvalidArgument, "%s: there is no rank %d in a communicator of %d",
                      call->function, call->peer, size);
    if (config && config->header.magic != VERSIONED_MAGIC)
        return report(ncclInvalidArgument,
                      "%s: the config must start as NCCL_COLLCONFIG_INITIALIZER", call->function);
    if (config && HAS_FIELD(config, launch_event))
        call->launch_event = config->launch_event;
    ncclResult_t result = find_type(call->function, type, &call->type);
    bool reduces = call->kind == CALL_ALL_REDUCE || call->kind == CALL_REDUCE ||
                   call->kind == CALL_REDUCE_SCATTER;
    return result ? result : reduces ? take_op(comm, call, op) : count_bytes(call);
}

static ncclResult_t add(struct call call, ncclDataType_t type, ncclRedOp_t op,
                        const struct call_config *config)
{
    batch_begin();
    struct comm *comm = comm_enter(call.function, call.handle);
    if (!comm)
        return batch_end(ncclInvalidArgument);
    ncclResult_t result = check(comm, &call, type, op, config);
    comm_exit(comm);
    call.references = 1;
    /* NCCL drops an empty collective, so a rank may skip one that others make. */
    if (!result && (call.count || kind_is_p2p(call.kind)))
        result = batch_add_call(&call);
    return batch_end(result);
}

/* It takes the arguments that all have by their names. */
#define CALL(what, from, to, rank)                                                                 \
    (struct call)                                                                                  \
    {                                                                                              \
        .function = __func__, .kind = (what), .handle = handle, .in = (from), .out = (to),         \
        .count = count, .peer = (rank), .stream = stream                                           \
    }

/* Exports a collective twice: plain, and with a config. Its own parameters follow the type. */
#define COLLECTIVE(name, kind, op, root, ...)                                                      \
    EXPORT(ncclResult_t, name, const void *in, void *out, size_t count, ncclDataType_t type,       \
           ##__VA_ARGS__, ncclComm_t handle, CUstream stream)                                      \
    {                                                                                              \
        return add(CALL(kind, in, out, root), type, op, NULL);                                     \
    }                                                                                              \
    EXPORT(ncclResult_t, name##Config, const void *in, void *out, size_t count,                    \
           ncclDataType_t type, ##__VA_ARGS__, ncclComm_t handle, CUstream stream,                 \
           const struct call_config *config)                                                       \
    {                                                                                              \
        return add(CALL(kind, in, out, root), type, op, config);                                   \
    }

COLLECTIVE(ncclAllReduce, CALL_ALL_REDUCE, op, 0, ncclRedOp_t op)
COLLECTIVE(ncclReduce, CALL_REDUCE, op, root, ncclRedOp_t op, int root)
COLLECTIVE(ncclReduceScatter, CALL_REDUCE_SCATTER, op, 0, ncclRedOp_t op)
COLLECTIVE(ncclAllGather, CALL_ALL_GATHER, NO_OP, 0)
COLLECTIVE(ncclAlltoAll, CALL_ALL_TO_ALL, NO_OP, 0)
COLLECTIVE(ncclBroadcast, CALL_BROADCAST, NO_OP, root, int root)
COLLECTIVE(ncclGather, CALL_GATHER, NO_OP, root, int root)
COLLECTIVE(ncclScatter, CALL_SCATTER, NO_OP, root, int root)

EXPORT(ncclResult_t, ncclBcast, void *buffer, size_t count, ncclDataType_t type, int root,
       ncclComm_t handle, CUstream stream)
{
    return add(CALL(CALL_BROADCAST, buffer, buffer, root), type, NO_OP, NULL);
}

EXPORT(ncclResult_t, ncclSend, const void *in, size_t count, ncclDataType_t type, int to,
       ncclComm_t handle, CUstream stream)
{
    return add(CALL(CALL_SEND, in, NULL, to), type, NO_OP, NULL);
}

EXPORT(ncclResult_t, ncclRecv, void *out, size_t count, ncclDataType_t type, int from,
       ncclComm_t handle, CUstream stream)
{
    return add(CALL(CALL_RECV, NULL, out, from), type, NO_OP, NULL);
}

/* ---- Pre-multiplied sums ---- */

/* Under the lock. */
static ncclResult_t add_scalar(struct comm *comm, struct scalar scalar, ncclRedOp_t *op)
{
    size_t index = 0;
    while (index < comm->scalar_count && comm->scalars[index].type)
        index++;
    if (index == comm->scalar_count) {
        struct scalar *more = reallocarray(comm->scalars, index + 1, sizeof(*more));
        if (!more)
            return report_no_memory();
        comm->scalars = more;
        comm->scalar_count++;
    }
    comm->scalars[index] = scalar;
    *op = (ncclRedOp_t)(BUILT_IN_OPS + index);
    return ncclSuccess;
}

EXPORT(ncclResult_t, ncclRedOpCreatePreMulSum, ncclRedOp_t *op, void *value, ncclDataType_t type,
       int residence, ncclComm_t handle)
{
    if (op)
        *op = INT_MAX; /* PyTorch ignores an error here, and must then be refused the collective */
    if (!op || !value)
        return report_null(__func__);
    if (residence != SCALAR_ON_DEVICE && residence != SCALAR_ON_HOST)
        return report(ncclInvalidArgument, "%s: %d is not a residence", __func__, residence);
    struct scalar scalar = {.on_gpu = residence == SCALAR_ON_DEVICE ? value : NULL};
    struct comm *comm =
        find_type(__func__, type, &scalar.type) ? NULL : comm_enter(__func__, handle);
    if (!comm)
        return ncclInvalidArgument;
    if (!scalar.on_gpu)
        memcpy(&scalar.bits, value, type_size(scalar.type));
    pthread_mutex_lock(&comms_lock);
    ncclResult_t result = add_scalar(comm, scalar, op);
    pthread_mutex_unlock(&comms_lock);
    comm_exit(comm);
    return result;
}

EXPORT(ncclResult_t, ncclRedOpDestroy, ncclRedOp_t op, ncclComm_t handle)
{
    pthread_mutex_lock(&comms_lock);
    const struct comm *comm = comm_find(handle);
    struct scalar *scalar = comm ? find_scalar(comm, op) : NULL;
    if (scalar)
        *scalar = (struct scalar){0};
    pthread_mutex_unlock(&comms_lock);
    if (scalar)
        return ncclSuccess;
    return report(ncclInvalidArgument, "%s: %d is not an operator that this communicator has made",
                  __func__, op);
}
