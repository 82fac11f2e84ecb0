/* The emulator's rules for addresses, access and sharing. */
#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/emulator/fixture.h"

#define GRANULE ((size_t)2 << 20)

static uint32_t read_word(CUdeviceptr address)
{
    uint32_t word;
    OK(MemcpyDtoH(&word, address, sizeof(word)));
    return word;
}

START_TEST(new_memory_is_poisoned_and_out_of_the_cpus_reach)
{
    CUdeviceptr buffer;
    int ends[2];
    fixture_start(false);
    fixture_use(0);
    OK(MemAlloc(&buffer, 100));
    ck_assert_uint_eq(read_word(buffer + 96), 0xcdcdcdcd);
    ck_assert_int_eq(pipe(ends), 0);
    ck_assert(write(ends[1], (void *)buffer, 1) < 0 && errno == EFAULT);
    fixture_hush();
    GIVES(MemsetD8Async(buffer, 0, 101, NULL), CUDA_ERROR_ILLEGAL_ADDRESS);
    GIVES(CtxSynchronize(), CUDA_ERROR_ILLEGAL_ADDRESS);
}
END_TEST

START_TEST(addresses_and_ordinals_differ_between_processes)
{
    struct {
        CUdeviceptr address;
        CUuuid first;
    } *seen = shared_memory(2 * sizeof(*seen));
    emulator_start(false);
    for (int i = 0; i < 2; i++) {
        pid_t child = fork_bound();
        if (child == 0) {
            fixture_use(0);
            OK(MemAlloc(&seen[i].address, 1));
            OK(DeviceGetUuid(&seen[i].first, 0));
            _exit(0);
        }
        ck_assert_int_eq(wait_for_exit(child), 0);
    }
    ck_assert(seen[0].address != seen[1].address);
    ck_assert_mem_ne(&seen[0].first, &seen[1].first, sizeof(CUuuid));
}
END_TEST

static uint64_t attribute(CUpointer_attribute which, CUdeviceptr address)
{
    uint64_t value = 0;
    OK(PointerGetAttributes(1, &which, (void *[]){&value}, address));
    return value;
}

START_TEST(addresses_and_handles_are_recycled_but_not_ids)
{
    CUdeviceptr buffers[2];
    CUipcMemHandle handles[2];
    uint64_t ids[2];
    fixture_start(false);
    fixture_use(0);
    for (int i = 0; i < 2; i++) {
        OK(MemAlloc(&buffers[i], 64));
        OK(IpcGetMemHandle(&handles[i], buffers[i]));
        ids[i] = attribute(CU_POINTER_ATTRIBUTE_BUFFER_ID, buffers[i] + 63);
        OK(MemFree(buffers[i]));
    }
    ck_assert(buffers[0] == buffers[1] && ids[0] != ids[1]);
    ck_assert_mem_eq(&handles[0], &handles[1], sizeof(handles[0]));
}
END_TEST

START_TEST(only_the_base_of_plain_memory_has_an_ipc_handle)
{
    CUdeviceptr plain, managed, pooled;
    CUipcMemHandle handle;
    fixture_start(false);
    fixture_use(1);
    OK(MemAlloc(&plain, 64));
    OK(MemAllocManaged(&managed, 64, CU_MEM_ATTACH_GLOBAL));
    OK(MemAllocAsync(&pooled, 64, NULL));
    GIVES(IpcGetMemHandle(&handle, plain + 4), CUDA_ERROR_INVALID_VALUE);
    GIVES(IpcGetMemHandle(&handle, managed), CUDA_ERROR_INVALID_VALUE);
    GIVES(IpcGetMemHandle(&handle, pooled), CUDA_ERROR_INVALID_VALUE);
    ck_assert(attribute(CU_POINTER_ATTRIBUTE_IS_MANAGED, managed));
    ck_assert_uint_eq(attribute(CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, pooled), 1);
    ck_assert_uint_eq(attribute(CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, plain + 9), plain);
    ck_assert_uint_eq(attribute(CU_POINTER_ATTRIBUTE_MEMORY_TYPE, (uintptr_t)&handle), 0);
}
END_TEST

struct exchange {
    _Atomic int step;
    CUipcMemHandle handle;
};

static void export_then_free(struct exchange *exchange)
{
    CUdeviceptr buffer;
    fixture_use(0);
    OK(MemAlloc(&buffer, 64));
    OK(IpcGetMemHandle(&exchange->handle, buffer));
    exchange->step = 1;
    AWAIT(exchange->step == 2);
    EXPECT(read_word(buffer + 60) == 42);
    fixture_hush();
    OK(MemFree(buffer));
    _exit(0);
}

/* Opened twice, and closed `_i` times. */
START_TEST(freeing_before_the_importer_has_closed_aborts)
{
    struct exchange *exchange = shared_memory(sizeof(*exchange));
    struct emulator *emulator = fixture_start(false);
    CUdeviceptr first, second;
    pid_t child = fork_bound();
    if (child == 0)
        export_then_free(exchange);
    fixture_use(0);
    AWAIT(exchange->step == 1);
    OK(IpcOpenMemHandle(&first, exchange->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    OK(IpcOpenMemHandle(&second, exchange->handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
    ck_assert(first == second && emulator_memory_used(emulator) == 128);
    OK(MemsetD32Async(first, 42, 16, NULL));
    OK(CtxSynchronize());
    for (int i = 0; i < _i; i++)
        OK(IpcCloseMemHandle(first));
    exchange->step = 2;
    ck_assert_int_eq(wait_for_exit(child), _i == 2 ? 0 : 128 + SIGABRT);
    ck_assert_uint_eq(emulator_memory_used(emulator), _i == 2 ? 0 : 64);
}
END_TEST

static CUresult allow(CUdeviceptr address, size_t bytes, int ordinal)
{
    CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, ordinal},
                              CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    return cuda->MemSetAccess(address, bytes, &access, 1);
}

START_TEST(a_mapping_needs_access_for_each_gpu)
{
    CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                      CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                      {CU_MEM_LOCATION_TYPE_DEVICE, 2}};
    CUmemGenericAllocationHandle made, imported;
    CUdeviceptr base;
    int fd;
    fixture_start(false);
    CUcontext owner = fixture_use(2);
    GIVES(MemCreate(&made, 4096, &properties, 0), CUDA_ERROR_INVALID_VALUE);
    OK(MemCreate(&made, GRANULE, &properties, 0));
    OK(MemExportToShareableHandle(&fd, made, properties.requestedHandleTypes, 0));
    OK(MemImportFromShareableHandle(&imported, (void *)(uintptr_t)fd,
                                    properties.requestedHandleTypes));
    OK(MemAddressReserve(&base, 2 * GRANULE, 0, 0, 0));
    OK(MemMap(base, GRANULE, 0, made, 0));
    OK(MemMap(base + GRANULE, GRANULE, 0, imported, 0));
    OK(MemRelease(made));
    ck_assert_int_eq(allow(base, 2 * GRANULE, 2), CUDA_SUCCESS);
    ck_assert_int_ne(allow(base, GRANULE, 3), CUDA_SUCCESS);
    OK(MemsetD32Async(base + GRANULE - 4, 42, 2, NULL));
    ck_assert_uint_eq(read_word(base), 42);
    GIVES(MemAddressFree(base, 2 * GRANULE), CUDA_ERROR_INVALID_VALUE);
    fixture_use(0);
    OK(CtxEnablePeerAccess(owner, 0));
    fixture_hush();
    GIVES(MemsetD32Async(base, 0, 1, NULL), CUDA_ERROR_ILLEGAL_ADDRESS);
}
END_TEST

START_TEST(peers_need_a_link_and_permission)
{
    CUdeviceptr theirs;
    int can;
    fixture_start(false);
    CUcontext owner = fixture_use(2);
    OK(MemAlloc(&theirs, 4));
    fixture_use(3);
    OK(DeviceCanAccessPeer(&can, 3, 2));
    ck_assert(!can);
    GIVES(CtxEnablePeerAccess(owner, 0), CUDA_ERROR_PEER_ACCESS_UNSUPPORTED);
    fixture_use(1);
    OK(CtxEnablePeerAccess(owner, 0));
    ck_assert_uint_eq(read_word(theirs), 0xcdcdcdcd);
    fixture_use(0);
    fixture_hush();
    GIVES(MemsetD32Async(theirs, 0, 1, NULL), CUDA_ERROR_ILLEGAL_ADDRESS);
}
END_TEST

START_TEST(a_link_that_only_claims_to_exist_loses_data)
{
    CUdeviceptr theirs, ours;
    setenv("EMULATOR_LYING_PEERS", "1", 1);
    fixture_start(false);
    CUcontext owner = fixture_use(2);
    OK(MemAlloc(&theirs, 4));
    CUcontext context = fixture_use(3);
    OK(MemAlloc(&ours, 4));
    OK(CtxEnablePeerAccess(owner, 0));
    OK(MemsetD32Async(ours, 42, 1, NULL));
    if (_i)
        OK(MemcpyPeerAsync(theirs, owner, ours, context, 4, NULL));
    else
        OK(MemcpyDtoDAsync(theirs, ours, 4, NULL));
    OK(CtxSynchronize());
    fixture_use(2);
    ck_assert_uint_eq(read_word(theirs), 0xcdcdcdcd);
}
END_TEST

START_TEST(calls_are_found_by_symbol_and_by_version)
{
    void *address;
    fixture_start(false);
    void *library = dlopen("libcuda.so.1", RTLD_NOW);
    PFN_cuGetProcAddress_v12000 find = dlsym(library, "cuGetProcAddress_v2");
    ck_assert(find("cuMemAlloc", &address, 12000, 0, NULL) == CUDA_SUCCESS && address);
    ck_assert_ptr_eq(address, dlsym(library, "cuMemAlloc_v2"));
    ck_assert(find("cuMemAlloc", &address, 2000, 0, NULL) == CUDA_SUCCESS && !address);
    ck_assert(find("cuNothing", &address, 12000, 0, NULL) == CUDA_SUCCESS && !address);
}
END_TEST

SUITE(emulator_memory)
{
    tcase_add_test(tests, new_memory_is_poisoned_and_out_of_the_cpus_reach);
    tcase_add_test(tests, addresses_and_ordinals_differ_between_processes);
    tcase_add_test(tests, addresses_and_handles_are_recycled_but_not_ids);
    tcase_add_test(tests, only_the_base_of_plain_memory_has_an_ipc_handle);
    tcase_add_loop_test(tests, freeing_before_the_importer_has_closed_aborts, 1, 3);
    tcase_add_test(tests, a_mapping_needs_access_for_each_gpu);
    tcase_add_test(tests, peers_need_a_link_and_permission);
    tcase_add_loop_test(tests, a_link_that_only_claims_to_exist_loses_data, 0, 2);
    tcase_add_test(tests, calls_are_found_by_symbol_and_by_version);
}
