#include "tests/front/front.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

static int output = -1;

void expect_result(const char *file, int line, const char *call, ncclResult_t got,
                   ncclResult_t wanted)
{
    if (got != wanted)
        expect_failed(file, line, "%s gave %d, not %d: %s", call, got, wanted,
                      ncclGetLastError(NULL));
}

char *front_output(void)
{
    struct text path;
    text_set(&path, "/proc/self/fd/%d", output);
    return read_file(path.chars);
}

static void open_output(void)
{
    output = memfd_create("output", MFD_CLOEXEC);
    EXPECT(output >= 0 && fcntl(output, F_SETFL, O_APPEND) == 0);
}

void use_front(TCase *tests)
{
    use_emulator(tests);
    tcase_add_checked_fixture(tests, open_output, NULL);
}

static ssize_t divert(void *cookie, const char *text, size_t bytes)
{
    (void)cookie;
    return write(bytes >= 7 && memcmp(text, "colld: ", 7) == 0 ? output : STDERR_FILENO, text,
                 bytes);
}

void front_open(const struct rank *rank, int gpu)
{
    stderr = fopencookie(NULL, "w", (cookie_io_functions_t){.write = divert});
    setlinebuf(stderr);
    setenv("COLLD_SOCKET", rank->cluster->daemons[rank->daemon].socket, 1);
    unsetenv("COLLD_COORDINATOR");
    rig_open(rank, gpu);
}

ncclUniqueId shared_id(const struct rank *rank)
{
    ncclUniqueId id;
    if (rank->rank == rank->size - 1)
        NCCL(ncclGetUniqueId(&id));
    EXPECT_OK(colld_broadcast(rank->group, &id, sizeof(id), COLLD_U8, rank->size - 1, NULL));
    return id;
}

ncclComm_t comm_open(const struct rank *rank)
{
    ncclComm_t comm;
    NCCL(ncclCommInitRank(&comm, rank->size, shared_id(rank), rank->rank));
    return comm;
}

static ncclResult_t state_of(ncclComm_t comm)
{
    ncclResult_t state;
    NCCL(ncclCommGetAsyncError(comm, &state));
    return state;
}

ncclResult_t comm_await(ncclComm_t comm)
{
    AWAIT(state_of(comm) != ncclInProgress);
    return state_of(comm);
}

ncclResult_t comm_await_failure(ncclComm_t comm)
{
    AWAIT(comm_await(comm) != ncclSuccess);
    return state_of(comm);
}

int32_t *numbers_of(int rank, size_t count)
{
    return numbers_new(&(struct rank){.rank = rank}, &device_memory, count);
}

void expect_sums(int32_t *buffer, size_t count, int size)
{
    int32_t *sums = xcalloc(count, sizeof(int32_t));
    device_memory.download(sums, buffer, count * sizeof(int32_t));
    numbers_expect_sums(sums, count, size);
    device_memory.free(buffer);
    free(sums);
}

void sum_on(ncclComm_t comm)
{
    int rank;
    int size;
    NCCL(ncclCommUserRank(comm, &rank));
    NCCL(ncclCommCount(comm, &size));
    int32_t *buffer = numbers_of(rank, 1001);
    NCCL(ncclAllReduce(buffer, buffer, 1001, ncclInt32, ncclSum, comm, rig.stream));
    expect_sums(buffer, 1001, size);
}
