#include <stdlib.h>

#include "tools/collctl/bench.h"
#include "tools/collctl/bench_gpu.h"
#include "tools/collctl/collctl.h"

const char *bench_error(const struct bench *bench)
{
    return bench->gpu && bench->gpu->why.length ? bench->gpu->why.chars : colld_last_error();
}

static bool allocate(const struct bench *bench, char **buffer)
{
    size_t bytes = bench->max_bytes;
    bool made;
    if (bench->memory == BENCH_SHARED)
        made = !colld_alloc(bench->client, bench->gpu ? bench->gpu->ordinal : COLLD_HOST, bytes,
                            (void **)buffer);
    else if (bench->gpu)
        made = bench_gpu_alloc(bench->gpu, bytes, buffer) &&
               (bench->memory == BENCH_HEAP || !colld_register_cuda(bench->client, *buffer, bytes));
    else
        return (*buffer = malloc(bytes)) || complain(false, "out of memory");
    return made || complain(false, "%s", bench_error(bench));
}

static void release(const struct bench *bench, char **buffer)
{
    if (!*buffer)
        return;
    if (bench->memory == BENCH_REGISTERED)
        colld_unregister_cuda(bench->client, *buffer);
    if (bench->memory == BENCH_SHARED)
        colld_free(*buffer);
    else if (bench->gpu)
        bench_gpu_free(bench->gpu, *buffer);
    else
        free(*buffer);
    *buffer = NULL;
}

bool bench_use_memory(struct bench *bench, enum bench_memory memory)
{
    release(bench, &bench->in);
    release(bench, &bench->out);
    bench->memory = memory;
    return allocate(bench, &bench->in) && allocate(bench, &bench->out);
}

static bool open_gpu(struct bench *bench)
{
    bench->gpu = calloc(1, sizeof(*bench->gpu));
    bench->mirror = malloc(bench->max_bytes);
    if (!bench->gpu || !bench->mirror)
        return complain(false, "out of memory");
    return bench_gpu_open(bench->gpu, colld_rank(bench->group)) ||
           complain(false, "%s", bench_error(bench));
}

bool bench_open(struct bench *bench, const char *socket)
{
    colld_join_options options = {.flags = bench->reproducible ? COLLD_REPRODUCIBLE : 0};
    if (colld_connect(socket, &bench->client) ||
        colld_join_env(bench->client, &options, &bench->group))
        return complain(false, "%s", colld_last_error());
    return (!bench->cuda || open_gpu(bench)) && bench_use_memory(bench, bench->memory);
}

void bench_close(struct bench *bench)
{
    release(bench, &bench->in);
    release(bench, &bench->out);
    colld_disconnect(bench->client);
    if (bench->gpu)
        bench_gpu_close(bench->gpu);
    free(bench->gpu);
    free(bench->mirror);
}
