/* Results by NCCL's rule for narrow floats: rounded at every hop. */
#include "daemon/device/cuda/kernel_lane.h"
#include "tests/emulator/nccl/comm.h"

static unsigned colld_type_of(ncclDataType_t type)
{
    static const uint8_t types[ncclNumTypes] = {
        [ncclInt8] = COLLD_I8,      [ncclUint8] = COLLD_U8,    [ncclInt32] = COLLD_I32,
        [ncclUint32] = COLLD_U32,   [ncclInt64] = COLLD_I64,   [ncclUint64] = COLLD_U64,
        [ncclFloat16] = COLLD_F16,  [ncclFloat32] = COLLD_F32, [ncclFloat64] = COLLD_F64,
        [ncclBfloat16] = COLLD_BF16};
    return (unsigned)type < ncclNumTypes ? types[type] : 0;
}

size_t element_bytes(ncclDataType_t type)
{
    return colld_type_of(type) ? type_size(colld_type_of(type)) : 0;
}

static uint64_t reduce_at(const struct ncclComm *comm, const struct signature *signature,
                          size_t offset)
{
    static const unsigned ops[] = {[ncclSum] = COLLD_SUM,
                                   [ncclProd] = COLLD_PROD,
                                   [ncclMax] = COLLD_MAX,
                                   [ncclMin] = COLLD_MIN,
                                   [ncclAvg] = COLLD_SUM};
    unsigned type = colld_type_of(signature->type);
    uint64_t result = 0;
    for (int rank = 0; rank < comm->size; rank++) {
        uint64_t bits = 0;
        memcpy(&bits, comm->clique->inputs[rank] + offset, type_size(type));
        lane next = lane_decode(bits, type);
        result = lane_encode(
            rank ? lane_apply(lane_decode(result, type), next, type, ops[signature->op]) : next,
            type);
    }
    if (signature->op == ncclAvg)
        result =
            lane_encode(lane_divide(lane_decode(result, type), type, (uint32_t)comm->size), type);
    return result;
}

void compute(const struct ncclComm *comm, const struct signature *signature, char *out)
{
    size_t element = element_bytes(signature->type);
    size_t bytes = signature->count * element;
    if (signature->kind == BROADCAST) {
        memcpy(out, comm->clique->inputs[signature->root], bytes);
    } else if (signature->kind == ALL_GATHER) {
        for (int rank = 0; rank < comm->size; rank++)
            memcpy(out + rank * bytes, comm->clique->inputs[rank], bytes);
    } else {
        size_t start = signature->kind == REDUCE_SCATTER ? comm->rank * bytes : 0;
        for (size_t at = 0; at < bytes; at += element)
            memcpy(out + at, &(uint64_t){reduce_at(comm, signature, start + at)}, element);
    }
}
