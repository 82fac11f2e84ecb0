/* Calls in the order of a stream: how long they take, and what a death in the middle of one does.
 */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#include "proto/support/clock.h"
#include "proto/support/socket_path.h"
#include "tools/collctl/bench_gpu.h"
#include "tools/collctl/collctl.h"
#include "tools/collctl/selftest/checks.h"

#define MARK 0xa7
#define CALLS_BEFORE_DEATH 3
#define LATE_WRITE_US 200000
#define LATE_STREAM_US 5000
#define ROUNDS_BUDGET_NS 1000000000

static bool fail(const struct bench *bench)
{
    return complain(false, "%s", bench_error(bench));
}

/* Sums `count` words, and parks the stream until that is over. */
static colld_status submit(const struct bench *bench, size_t count, CUstream stream,
                           colld_request **request)
{
    colld_call call = {.flags = COLLD_CUDA, .stream = stream, .request = request};
    colld_status status =
        colld_all_reduce(bench->group, bench->in, bench->out, count, COLLD_U32, COLLD_SUM, &call);
    return status ? status : colld_stream_wait(*request, stream);
}

static bool run_round(const struct bench *bench, CUstream stream, uint32_t value, uint32_t *sum)
{
    struct bench_gpu *gpu = bench->gpu;
    colld_request *request = NULL;
    bool ok = GPU_CALL(gpu, MemsetD32Async, (uintptr_t)bench->in, value, 1, stream) &&
              !submit(bench, 1, stream, &request) &&
              GPU_CALL(gpu, MemcpyDtoHAsync, sum, (uintptr_t)bench->out, sizeof(*sum), stream) &&
              GPU_CALL(gpu, StreamSynchronize, stream) && !colld_wait(request, -1);
    if (!ok)
        fail(bench);
    colld_release(request);
    return ok && (*sum == 2 * value ||
                  complain(false, "the stream read %#x after its wait, not %#x", *sum, 2 * value));
}

/* With a `busy` stream, keeps that filling the second half of the input. */
static bool time_rounds(const struct bench *bench, CUstream stream, CUstream busy, uint32_t most,
                        uint32_t *sum)
{
    struct bench_gpu *gpu = bench->gpu;
    size_t half = bench->max_bytes / 2;
    uint64_t spent = 0;
    uint32_t rounds = 0;
    while (rounds < most && spent < ROUNDS_BUDGET_NS) {
        int fills = busy && gpu->cuda->StreamQuery(busy) == CUDA_SUCCESS ? 16 : 0;
        while (fills--)
            if (!GPU_CALL(gpu, MemsetD8Async, (uintptr_t)bench->in + half, 0, half, busy))
                return fail(bench);
        uint64_t start = clock_now();
        if (!run_round(bench, stream, ++rounds, sum))
            return false;
        spent += clock_now() - start;
        if (colld_all_reduce(bench->group, &spent, &spent, 1, COLLD_U64, COLLD_MAX, NULL))
            return fail(bench);
    }
    if (colld_rank(bench->group) == 0)
        printf("  %.1f us a call, %s\n", (double)spent / 1e3 / rounds,
               busy ? "while the clients keep filling memory" : "on idle GPUs");
    return true;
}

/* Rank 1's stream is held up until the daemon has long stopped polling, as behind a long kernel. */
static bool time_late_rounds(const struct bench *bench, CUstream stream, uint32_t rounds,
                             volatile uint32_t *gate)
{
    struct bench_gpu *gpu = bench->gpu;
    bool late = colld_rank(bench->group) == 1;
    uint64_t spent = 0;
    CUdeviceptr word;
    *gate = 0;
    bool ok = GPU_CALL(gpu, MemHostGetDevicePointer, &word, (void *)gate, 0);
    for (uint32_t round = 1; ok && round <= rounds; round++) {
        colld_request *request = NULL;
        ok = (!late ||
              GPU_CALL(gpu, StreamWaitValue32, stream, word, round, CU_STREAM_WAIT_VALUE_GEQ)) &&
             !submit(bench, 1, stream, &request);
        usleep(LATE_STREAM_US);
        uint64_t start = clock_now();
        *gate = round;
        ok = ok && GPU_CALL(gpu, StreamSynchronize, stream);
        spent += clock_now() - start;
        ok = ok && !colld_wait(request, -1);
        colld_release(request);
    }
    if (ok && late)
        printf("  %.1f us a call, from the end of a stream's 5 ms of other work\n",
               (double)spent / 1e3 / rounds);
    return ok || fail(bench);
}

bool check_parked(struct bench *bench, bool quick)
{
    struct bench_gpu *gpu = bench->gpu;
    uint32_t rounds = quick ? 20 : 300;
    CUstream stream, busy;
    uint32_t *sum;
    if (!GPU_CALL(gpu, StreamCreate, &stream, CU_STREAM_NON_BLOCKING) ||
        !GPU_CALL(gpu, StreamCreate, &busy, CU_STREAM_NON_BLOCKING) ||
        !GPU_CALL(gpu, MemHostAlloc, (void **)&sum, sizeof(*sum), CU_MEMHOSTALLOC_DEVICEMAP))
        return fail(bench);
    bool ok = run_round(bench, stream, rounds + 1, sum) &&
              time_rounds(bench, stream, NULL, rounds, sum) &&
              time_late_rounds(bench, stream, rounds / 5, sum) &&
              time_rounds(bench, stream, busy, rounds, sum);
    gpu->cuda->CtxSynchronize();
    gpu->cuda->MemFreeHost(sum);
    gpu->cuda->StreamDestroy(busy);
    gpu->cuda->StreamDestroy(stream);
    return ok;
}

/* Only ever the private daemon, which the same process has started as it has this rank. */
static void kill_daemon(void)
{
    char path[SOCKET_PATH_MAX], line[128];
    struct text text;
    struct ucred daemon = {0};
    long parent = 0;
    int fd = socket_connect(NULL, path, &text);
    getsockopt(fd, SOL_SOCKET, SO_PEERCRED, &daemon, &(socklen_t){sizeof(daemon)});
    text_set(&text, "/proc/%d/status", daemon.pid);
    FILE *status = fopen(text.chars, "re");
    while (status && fgets(line, sizeof(line), status))
        if (strncmp(line, "PPid:", 5) == 0)
            parent = strtol(line + 5, NULL, 10);
    if (parent <= 1 || parent != getppid() || kill(daemon.pid, SIGKILL))
        _exit(complain(EXIT_FAILURE, "the daemon is not this selftest's own"));
    fclose(status);
    close(fd);
}

/* To the daemon and the driver this is as sudden as a kill, and to the launcher no failure. */
static void kill_client(void)
{
    _exit(EXIT_SUCCESS);
}

static bool mark_stands(const struct bench *bench)
{
    usleep(LATE_WRITE_US);
    if (!bench_gpu_copy(bench->gpu, bench->mirror, bench->out, bench->max_bytes))
        return fail(bench);
    for (size_t i = 0; i < bench->max_bytes; i++)
        if ((unsigned char)bench->mirror[i] != MARK)
            return complain(false, "byte %zu was written after the stream's release", i);
    return true;
}

/* Behind each call the stream marks the output, so a late write would show. Rank 1 strikes half way
 * through a call, going by how long the one before took. */
static bool survive(const struct bench *bench, void (*strike)(void), colld_status expected)
{
    struct bench_gpu *gpu = bench->gpu;
    colld_status status = COLLD_OK;
    uint64_t took = 0;
    int calls = 0;
    for (; !status; calls++) {
        uint64_t start = clock_now();
        colld_request *request = NULL;
        status = submit(bench, bench->max_bytes / sizeof(uint32_t), NULL, &request);
        bool ok = GPU_CALL(gpu, MemsetD8Async, (uintptr_t)bench->out, MARK, bench->max_bytes, NULL);
        if (calls == CALLS_BEFORE_DEATH && colld_rank(bench->group) == 1) {
            usleep((useconds_t)(took / 2000));
            strike();
        }
        if (!ok || !GPU_CALL(gpu, StreamSynchronize, NULL))
            return fail(bench);
        status = status ? status : colld_wait(request, -1);
        colld_release(request);
        took = clock_now() - start;
    }
    if (status != expected || calls < CALLS_BEFORE_DEATH)
        return fail(bench);
    if (colld_rank(bench->group) == 0)
        printf("  released after %.1f ms: %s\n", (double)took / 1e6, colld_last_error());
    return mark_stands(bench);
}

bool check_client_death(struct bench *bench, bool quick)
{
    (void)quick;
    return survive(bench, kill_client, COLLD_ERR_LOST);
}

bool check_daemon_death(struct bench *bench, bool quick)
{
    (void)quick;
    return survive(bench, kill_daemon, COLLD_ERR_UNAVAILABLE);
}
