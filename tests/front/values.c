/* Every call gives the right bits, on every kind of memory. */
#include <stdlib.h>

#include "tests/front/front.h"

#define RANKS 4
#define COUNT ((size_t)1003)
#define ROOT 2

static const colld_type types[ncclNumTypes] = {
    [ncclInt8] = COLLD_I8,       [ncclUint8] = COLLD_U8,          [ncclInt32] = COLLD_I32,
    [ncclUint32] = COLLD_U32,    [ncclInt64] = COLLD_I64,         [ncclUint64] = COLLD_U64,
    [ncclFloat16] = COLLD_F16,   [ncclFloat32] = COLLD_F32,       [ncclFloat64] = COLLD_F64,
    [ncclBfloat16] = COLLD_BF16, [ncclFloat8e4m3] = COLLD_F8E4M3, [ncclFloat8e5m2] = COLLD_F8E5M2};
static const colld_op ops[ncclNumOps] = {[ncclSum] = COLLD_SUM,
                                         [ncclProd] = COLLD_PROD,
                                         [ncclMax] = COLLD_MAX,
                                         [ncclMin] = COLLD_MIN,
                                         [ncclAvg] = COLLD_AVG};

/* Two buffers on the GPU, and one for what they should hold. */
static struct {
    const struct rank *rank;
    ncclComm_t comm;
    char *in, *out;
    uint64_t expected[RANKS * COUNT];
} job;
#define BYTES sizeof(job.expected)

static void upload(const struct test_data *data, size_t count)
{
    memset(job.expected, 0x5a, BYTES);
    CU(MemcpyAsync((uintptr_t)job.out, (uintptr_t)job.expected, BYTES, rig.stream));
    reference_fill(data, job.rank->rank, 0, count, job.expected);
    CU(MemcpyAsync((uintptr_t)job.in, (uintptr_t)job.expected, BYTES, rig.stream));
    CU(StreamSynchronize(rig.stream));
}

static void expect_in(const void *buffer, size_t bytes, int line)
{
    static char got[BYTES];
    CU(MemcpyAsync((uintptr_t)got, (uintptr_t)buffer, bytes, rig.stream));
    CU(StreamSynchronize(rig.stream));
    EXPECT_MSG(memcmp(got, job.expected, bytes) == 0, "rank %d has a wrong result at line %d",
               job.rank->rank, line);
}
#define EXPECT_IN(buffer, bytes) expect_in(buffer, bytes, __LINE__)

static void reduce(ncclDataType_t type, ncclRedOp_t op, bool all_kinds)
{
    struct test_data data = {types[type], ops[op], type * 8 + op};
    size_t bytes = COUNT * reference_size(data.type);
    upload(&data, RANKS * COUNT);
    NCCL(ncclAllReduce(job.in, job.out, COUNT, type, op, job.comm, rig.stream));
    reference_fill_reduced(&data, RANKS, 0, COUNT, job.expected);
    EXPECT_IN(job.out, bytes);
    if (!all_kinds)
        return;
    bool root = job.rank->rank == ROOT;
    NCCL(ncclReduce(job.in, root ? job.out + bytes : NULL, COUNT, type, op, ROOT, job.comm,
                    rig.stream));
    if (root)
        EXPECT_IN(job.out + bytes, bytes);
    char *own = job.in + job.rank->rank * bytes;
    NCCL(ncclReduceScatter(job.in, own, COUNT, type, op, job.comm, rig.stream));
    reference_fill_reduced(&data, RANKS, job.rank->rank * COUNT, COUNT, job.expected);
    EXPECT_IN(own, bytes);
}

static void expect_blocks(const struct test_data *data, size_t first)
{
    for (int rank = 0; rank < RANKS; rank++)
        reference_fill(data, rank, first, COUNT, (int32_t *)job.expected + rank * COUNT);
    EXPECT_IN(job.out, RANKS * COUNT * 4);
}

static void move(void)
{
    int rank = job.rank->rank;
    struct test_data data = {COLLD_I32, 0, 1};
    upload(&data, RANKS * COUNT);
    /* Only the number of bytes has to agree. */
    NCCL(ncclAllGather(job.in, job.out, rank ? COUNT : 4 * COUNT, rank ? ncclInt32 : ncclUint8,
                       job.comm, rig.stream));
    expect_blocks(&data, 0);
    NCCL(ncclAlltoAll(job.in, job.out, COUNT, ncclInt32, job.comm, rig.stream));
    expect_blocks(&data, rank * COUNT);
    NCCL(ncclGather(job.in, job.out, COUNT, ncclInt32, ROOT, job.comm, rig.stream));
    expect_blocks(&data, rank == ROOT ? 0 : rank * COUNT);
    NCCL(ncclScatter(job.in, job.out, COUNT, ncclInt32, ROOT, job.comm, rig.stream));
    reference_fill(&data, ROOT, rank * COUNT, COUNT, job.expected);
    EXPECT_IN(job.out, COUNT * 4);
    NCCL(ncclBroadcast(rank == 1 ? job.in : NULL, job.out, COUNT, ncclInt32, 1, job.comm,
                       rig.stream));
    reference_fill(&data, 1, 0, COUNT, job.expected);
    EXPECT_IN(job.out, COUNT * 4);
    if (rank == 0)
        NCCL(ncclAllReduce(NULL, NULL, 0, ncclInt32, ncclSum, job.comm, rig.stream));

    NCCL(ncclGroupStart());
    for (int peer = 0; peer < RANKS; peer++) {
        NCCL(ncclGroupStart());
        NCCL(ncclRecv(job.out + peer * COUNT * 4, COUNT, ncclInt32, peer, job.comm, rig.stream));
        NCCL(ncclRecv(NULL, 0, ncclInt32, peer, job.comm, rig.stream));
        NCCL(ncclGroupEnd());
        NCCL(ncclSend(job.in + peer * COUNT * 4, COUNT, ncclInt32, peer, job.comm, rig.stream));
        NCCL(ncclSend(NULL, 0, ncclInt32, peer, job.comm, rig.stream));
    }
    NCCL(ncclGroupEnd());
    expect_blocks(&data, rank * COUNT);
    NCCL(ncclBcast(job.in, COUNT, ncclInt32, 3, job.comm, rig.stream));
    reference_fill(&data, 3, 0, COUNT, job.expected);
    EXPECT_IN(job.in, COUNT * 4);
}

/* Each rank has a factor of its own. */
static uint64_t factor_of(colld_type type, int rank)
{
    return type >= COLLD_F8E4M3 ? reference_encode(type, rank % 2 ? 0.5 : -2) : (uint64_t)rank + 2;
}

static void expect_scaled_sums(const struct test_data *data, size_t first, const void *buffer)
{
    static uint64_t products[RANKS][COUNT];
    static uint64_t factors[COUNT];
    const void *inputs[RANKS];
    for (int rank = 0; rank < RANKS; rank++) {
        for (size_t i = 0; i < COUNT; i++)
            reference_store(data->type, factors, i, factor_of(data->type, rank));
        reference_fill(data, rank, first, COUNT, products[rank]);
        reference_reduce(data->type, COLLD_PROD, (const void *[]){products[rank], factors}, 2,
                         COUNT, products[rank]);
        inputs[rank] = products[rank];
    }
    reference_reduce(data->type, COLLD_SUM, inputs, RANKS, COUNT, job.expected);
    EXPECT_IN(buffer, COUNT * reference_size(data->type));
}

static void sum_scaled(ncclDataType_t type)
{
    struct test_data data = {types[type], COLLD_SUM, type};
    size_t size = reference_size(data.type);
    uint64_t factor = factor_of(data.type, job.rank->rank);
    char *on_gpu = job.out + BYTES - 8;
    ncclRedOp_t by_value;
    ncclRedOp_t by_address;
    upload(&data, RANKS * COUNT);
    NCCL(ncclRedOpCreatePreMulSum(&by_value, &factor, type, ncclScalarHostImmediate, job.comm));
    NCCL(ncclRedOpCreatePreMulSum(&by_address, on_gpu, type, ncclScalarDevice, job.comm));
    CU(MemcpyAsync((uintptr_t)on_gpu, (uintptr_t)&factor, size, rig.stream));
    factor = 0;

    NCCL(ncclGroupStart());
    NCCL(ncclAllReduce(job.in + size, job.out, COUNT, type, by_value, job.comm, rig.stream));
    NCCL(ncclRedOpDestroy(by_value, job.comm));
    NCCL(ncclGroupEnd());
    expect_scaled_sums(&data, 1, job.out);
    char *own = job.in + job.rank->rank * COUNT * size;
    NCCL(ncclReduceScatter(job.in, own, COUNT, type, by_address, job.comm, rig.stream));
    expect_scaled_sums(&data, job.rank->rank * COUNT, own);
    NCCL(ncclRedOpDestroy(by_address, job.comm));
}

enum memory { STAGED, ALLOCATED, REGISTERED, PINNED };

static char *memory_new(enum memory memory)
{
    void *buffer;
    void *registration;
    if (memory == ALLOCATED)
        NCCL(ncclMemAlloc(&buffer, BYTES));
    else if (memory == PINNED)
        CU(MemHostAlloc(&buffer, BYTES, CU_MEMHOSTALLOC_DEVICEMAP));
    else
        buffer = device_memory.alloc(job.rank, BYTES);
    if (memory == REGISTERED)
        NCCL(ncclCommRegister(job.comm, buffer, BYTES, &registration));
    return buffer;
}

static void memory_free(enum memory memory, void *buffer)
{
    if (memory == ALLOCATED)
        NCCL(ncclMemFree(buffer));
    else if (memory == PINNED)
        CU(MemFreeHost(buffer));
    else
        device_memory.free(buffer);
}

static void make_every_call(struct rank *rank)
{
    int variant = shared_state_of(rank)->variant;
    enum memory memory = (rank->rank + variant) % 4;
    front_open(rank, variant % 2 ? rank->rank : 1);
    job.rank = rank;
    job.comm = comm_open(rank);
    job.in = memory_new(memory);
    job.out = memory_new(memory);
    move();
    for (int type = 0; type < ncclNumTypes; type++) {
        reduce(type, (type + variant) % ncclNumOps, type % 4 == variant);
        if (type % 2 == variant / 2)
            sum_scaled(type);
    }
    NCCL(ncclCommFinalize(job.comm));
    NCCL(ncclCommDestroy(job.comm));
    memory_free(memory, job.in);
    memory_free(memory, job.out);
    rig_close(rank);
}

/* On one GPU and on four, over one daemon and two. */
START_TEST(every_call_is_exact)
{
    struct job_spec spec = {.layout = _i / 2 ? "0110" : "0000", .run = make_every_call};
    struct scenario scenario = scenario_start_job("", spec, _i);
    scenario_end(&scenario);
}
END_TEST

static long long registered_bytes(const struct rank *rank)
{
    return devices_total(rank->cluster, 0, "registered_bytes");
}

static void deregister_in_flight(struct rank *rank)
{
    front_open(rank, 0);
    ncclComm_t comms[] = {comm_open(rank), comm_open(rank)};
    void *registrations[2];
    int32_t *buffer = numbers_of(0, COUNT);
    for (int i = 0; i < 2; i++)
        NCCL(ncclCommRegister(comms[i], buffer, COUNT * 4, &registrations[i]));
    EXPECT_RESULT(ncclCommDeregister(comms[0], registrations[1]), ncclInvalidUsage);
    NCCL(ncclCommDeregister(comms[0], registrations[0]));
    gate_close();
    NCCL(ncclAllReduce(buffer, buffer, COUNT, ncclInt32, ncclSum, comms[0], rig.stream));
    NCCL(ncclCommDeregister(comms[1], registrations[1]));
    EXPECT(registered_bytes(rank) > 0 && devices_total(rank->cluster, 0, "allocated_bytes") == 0);
    gate_open();
    AWAIT(registered_bytes(rank) == 0);

    /* The emulator aborts if memory is freed while the daemon has it open. */
    for (int round = 0; round < 10; round++) {
        NCCL(ncclCommRegister(comms[0], buffer, COUNT * 4, &registrations[0]));
        NCCL(ncclAllReduce(buffer, buffer, COUNT, ncclInt32, ncclSum, comms[0], rig.stream));
        CU(StreamSynchronize(rig.stream));
        NCCL(ncclCommDeregister(comms[0], registrations[0]));
        expect_sums(buffer, COUNT, 1);
        buffer = numbers_of(0, COUNT);
    }
    device_memory.free(buffer);
    for (int i = 0; i < 2; i++)
        NCCL(ncclCommDestroy(comms[i]));
    rig_close(rank);
}

START_TEST(a_range_stays_registered_while_a_communicator_or_a_call_has_it)
{
    run_job("", (struct job_spec){.layout = "0", .run = deregister_in_flight});
}
END_TEST

SUITE(values)
{
    use_front(tests);
    tcase_add_loop_test(tests, every_call_is_exact, 0, 4);
    tcase_add_test(tests, a_range_stays_registered_while_a_communicator_or_a_call_has_it);
}
