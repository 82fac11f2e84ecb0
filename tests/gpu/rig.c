#include "tests/gpu/rig.h"

#include <stdlib.h>

#define ADDRESS(pointer) ((CUdeviceptr)(uintptr_t)(pointer))
#define VIRTUAL_UNIT ((size_t)2 << 20)

struct rig rig;
struct emulator *emulator;

static void start_emulator(void)
{
    emulator = emulator_start(true);
}

static void stop_emulator(void)
{
    for (int i = 0; i < emulator_process_count(emulator); i++)
        ck_assert_msg(!emulator->processes[i].blocking_on_workers,
                      "a worker waited for the driver");
    emulator_stop(emulator);
}

void use_emulator(TCase *tests)
{
    tcase_add_checked_fixture(tests, start_emulator, stop_emulator);
}

void rig_open(const struct rank *rank, int gpu)
{
    struct text why;
    CUuuid uuid;
    rig = (struct rig){.cuda = cuda_driver(&why), .client = rank->client, .device = -1};
    EXPECT_MSG(rig.cuda, "%s", why.chars);
    do
        CU(DeviceGetUuid(&uuid, ++rig.device));
    while (uuid.bytes[15] != gpu);
    CU(DevicePrimaryCtxRetain(&rig.context, rig.device));
    CU(CtxSetCurrent(rig.context));
    CU(StreamCreate(&rig.stream, CU_STREAM_NON_BLOCKING));
    CU(MemHostAlloc((void **)&rig.gate, sizeof(*rig.gate), CU_MEMHOSTALLOC_DEVICEMAP));
    *rig.gate = 0;
}

void rig_close(struct rank *rank)
{
    colld_disconnect(rank->client);
    rank->client = NULL;
    CU(StreamSynchronize(rig.stream));
    CU(MemFreeHost((void *)rig.gate));
    CU(StreamDestroy(rig.stream));
    CU(DevicePrimaryCtxRelease(rig.device));
}

colld_call on_stream(colld_request **request)
{
    return (colld_call){.flags = COLLD_CUDA, .stream = rig.stream, .request = request};
}

void gate_close(void)
{
    CUdeviceptr word;
    CU(MemHostGetDevicePointer(&word, (void *)rig.gate, 0));
    CU(StreamWaitValue32(rig.stream, word, ++rig.gates_closed, CU_STREAM_WAIT_VALUE_GEQ));
}

void gate_open(void)
{
    __atomic_store_n(rig.gate, rig.gates_closed, __ATOMIC_RELEASE);
}

static void upload(void *buffer, const void *from, size_t bytes)
{
    CU(MemcpyHtoDAsync(ADDRESS(buffer), from, bytes, rig.stream));
    CU(StreamSynchronize(rig.stream));
}

static void download(void *to, const void *buffer, size_t bytes)
{
    CU(MemcpyDtoHAsync(to, ADDRESS(buffer), bytes, rig.stream));
    CU(StreamSynchronize(rig.stream));
}

static void *daemon_alloc(const struct rank *rank, size_t bytes)
{
    void *buffer;
    EXPECT_OK(colld_alloc(rank->client, rig.device, bytes, &buffer));
    return buffer;
}

static void daemon_free(void *buffer)
{
    EXPECT_OK(colld_free(buffer));
}

static void *device_alloc(const struct rank *rank, size_t bytes)
{
    (void)rank;
    CUdeviceptr address;
    CU(MemAlloc(&address, bytes));
    return (void *)(uintptr_t)address;
}

static void device_free(void *buffer)
{
    CU(MemFree(ADDRESS(buffer)));
}

/* The range starts inside its allocation, as a tensor from a caching allocator does. */
#define REGISTERED_OFFSET 512

static void *registered_alloc(const struct rank *rank, size_t bytes)
{
    char *buffer = (char *)device_alloc(rank, REGISTERED_OFFSET + bytes) + REGISTERED_OFFSET;
    EXPECT_OK(colld_register_cuda(rank->client, buffer, bytes));
    return buffer;
}

static void registered_free(void *buffer)
{
    EXPECT_OK(colld_unregister_cuda(rig.client, buffer));
    device_free((char *)buffer - REGISTERED_OFFSET);
}

static void *managed_alloc(const struct rank *rank, size_t bytes)
{
    (void)rank;
    CUdeviceptr address;
    CU(MemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL));
    return (void *)(uintptr_t)address;
}

static void *pool_alloc(const struct rank *rank, size_t bytes)
{
    (void)rank;
    CUdeviceptr address;
    CU(MemAllocAsync(&address, bytes, rig.stream));
    return (void *)(uintptr_t)address;
}

static void pool_free(void *buffer)
{
    CU(MemFreeAsync(ADDRESS(buffer), rig.stream));
}

static void *virtual_alloc(const struct rank *rank, size_t bytes)
{
    (void)rank;
    CUmemLocation location = {.type = CU_MEM_LOCATION_TYPE_DEVICE, .id = rig.device};
    CUmemAllocationProp properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED, .location = location};
    CUmemAccessDesc access = {location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    CUmemGenericAllocationHandle handle;
    CUdeviceptr address;
    EXPECT(bytes <= VIRTUAL_UNIT);
    CU(MemCreate(&handle, VIRTUAL_UNIT, &properties, 0));
    CU(MemAddressReserve(&address, 2 * VIRTUAL_UNIT, 0, 0, 0));
    CU(MemMap(address, VIRTUAL_UNIT, 0, handle, 0));
    CU(MemSetAccess(address, VIRTUAL_UNIT, &access, 1));
    CU(MemRelease(handle));
    return (void *)(uintptr_t)address;
}

static void virtual_free(void *buffer)
{
    CU(MemUnmap(ADDRESS(buffer), VIRTUAL_UNIT));
    CU(MemAddressFree(ADDRESS(buffer), 2 * VIRTUAL_UNIT));
}

const struct test_memory daemon_gpu_memory = {"GPU", daemon_alloc, daemon_free, upload, download};
const struct test_memory registered_memory = {"registered", registered_alloc, registered_free,
                                              upload, download};
const struct test_memory device_memory = {"device", device_alloc, device_free, upload, download};
const struct test_memory managed_memory = {"managed", managed_alloc, device_free, upload, download};
const struct test_memory pool_memory = {"pool", pool_alloc, pool_free, upload, download};
const struct test_memory virtual_memory = {"virtual", virtual_alloc, virtual_free, upload,
                                           download};

void numbers_fill(int32_t *numbers, size_t count, int rank)
{
    for (size_t i = 0; i < count; i++)
        numbers[i] = (int32_t)i * 3 + rank + 1;
}

void numbers_expect_sums(const int32_t *numbers, size_t count, int size)
{
    for (size_t i = 0; i < count; i++) {
        int32_t sum = (int32_t)i * 3 * size + size * (size + 1) / 2;
        EXPECT_MSG(numbers[i] == sum, "element %zu is %d, not %d", i, numbers[i], sum);
    }
}

void *numbers_new(const struct rank *rank, const struct test_memory *memory, size_t count)
{
    int32_t *numbers = xcalloc(count, sizeof(int32_t));
    void *buffer = memory->alloc(rank, count * sizeof(int32_t));
    numbers_fill(numbers, count, rank->rank);
    memory->upload(buffer, numbers, count * sizeof(int32_t));
    free(numbers);
    return buffer;
}

colld_status sum_on_gpu(const struct rank *rank, const struct test_memory *memory, size_t count)
{
    void *buffer = numbers_new(rank, memory, count);
    colld_call call = on_stream(NULL);
    colld_status status =
        colld_all_reduce(rank->group, buffer, buffer, count, COLLD_I32, COLLD_SUM, &call);
    int32_t *sums = xcalloc(count, sizeof(int32_t));
    memory->download(sums, buffer, count * sizeof(int32_t));
    if (!status)
        numbers_expect_sums(sums, count, rank->size);
    free(sums);
    memory->free(buffer);
    return status;
}

json_t *devices_json(const struct cluster *cluster, int daemon)
{
    struct output output =
        shell("collctl --socket %s devices --json", cluster->daemons[daemon].socket);
    json_t *reply = json_loads(output.text, 0, NULL);
    EXPECT_MSG(reply, "collctl devices said: %s", output.text);
    free(output.text);
    return reply;
}

long long devices_total(const struct cluster *cluster, int daemon, const char *field)
{
    json_t *reply = devices_json(cluster, daemon);
    json_t *devices = json_object_get(reply, "devices");
    long long total = 0;
    for (size_t i = 0; i < json_array_size(devices); i++) {
        json_t *value = json_object_get(json_array_get(devices, i), field);
        EXPECT_MSG(value, "a device has no %s", field);
        total += json_is_true(value) + json_integer_value(value);
    }
    json_decref(reply);
    return total;
}
