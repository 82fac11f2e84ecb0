#include "tests/support/emulator.h"

#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "tests/support/process.h"

struct emulator *emulator_start(bool hostile)
{
    int fd = memfd_create("emulator", MFD_CLOEXEC);
    EXPECT(fd >= 0 && ftruncate(fd, sizeof(struct emulator)) == 0);
    struct emulator *emulator =
        mmap(NULL, sizeof(*emulator), PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    EXPECT(emulator != MAP_FAILED);
    emulator->fd = fd;

    struct text value;
    text_set(&value, "/proc/%d/fd/%d", getpid(), fd);
    setenv("EMULATOR_STATE", value.chars, 1);
    setenv("EMULATOR_HOSTILE", hostile ? "1" : "0", 1);
    setenv("EMULATOR_LEAKS", "1", 0);
    unsetenv("CUDA_VISIBLE_DEVICES");
    const char *others = getenv("LD_LIBRARY_PATH");
    value = build_path("emulator");
    if (others && *others)
        text_add(&value, ":%s", others);
    setenv("LD_LIBRARY_PATH", value.chars, 1);
    /* This process read that variable when it started, but finds a loaded library by its name. */
    EXPECT_MSG(dlopen(build_path("emulator/libcuda.so.1").chars, RTLD_NOW), "%s", dlerror());
    return emulator;
}

void emulator_stop(struct emulator *emulator)
{
    unsetenv("EMULATOR_STATE");
    close(emulator->fd);
    munmap(emulator, sizeof(*emulator));
}

struct emulator_process *emulator_process(struct emulator *emulator, pid_t pid)
{
    for (int i = emulator_process_count(emulator) - 1; i >= 0; i--)
        if (emulator->processes[i].pid == pid)
            return &emulator->processes[i];
    return NULL;
}

uint64_t emulator_memory_used(const struct emulator *emulator)
{
    uint64_t bytes = 0;
    for (int i = 0; i < emulator_process_count(emulator); i++) {
        const struct emulator_process *process = &emulator->processes[i];
        if (!process->pid || kill(process->pid, 0) != 0)
            continue;
        for (int gpu = 0; gpu < EMULATOR_GPUS_MAX; gpu++)
            bytes += process->allocated[gpu] + process->imported[gpu];
    }
    return bytes;
}

void emulator_fail(struct emulator_process *process, const char *call, int after, int times,
                   int result)
{
    process->fail_times = 0;
    snprintf(process->fail_call, sizeof(process->fail_call), "%s", call);
    process->fail_after = after;
    process->fail_result = result;
    process->fail_times = times;
}
