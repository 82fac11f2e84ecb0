/* What it costs for a GPU to go from one process's work to another's. Each of two processes runs a
 * tiny kernel and waits for it: first one of them alone, and then both by turns. */
#include <sched.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/support/clock.h"
#include "tools/collctl/bench_gpu.h"
#include "tools/collctl/launch.h"
#include "tools/collctl/selftest/checks.h"

#define WORDS 1024
#define GIVEN_UP UINT32_MAX

/* Takes every `stride`-th turn in [first, end). */
static bool take_turns(struct bench_gpu *gpu, char *memory, _Atomic uint32_t *turn, uint32_t first,
                       uint32_t end, uint32_t stride)
{
    for (uint32_t own = first; own < end; own += stride) {
        while (*turn < own)
            sched_yield();
        if (!GPU_CALL(gpu, MemsetD32Async, (uintptr_t)memory, own, WORDS, NULL) ||
            !GPU_CALL(gpu, StreamSynchronize, NULL))
            return false;
        if (!atomic_compare_exchange_strong(turn, &(uint32_t){own}, own + 1)) {
            text_set(&gpu->why, "the other process has failed");
            return false;
        }
    }
    return true;
}

/* Turns 0 and 1 warm both up. The leader has the next `rounds` to itself. */
static bool lead(struct bench_gpu *gpu, char *memory, _Atomic uint32_t *turn, uint32_t rounds)
{
    if (!take_turns(gpu, memory, turn, 0, 3, 2))
        return false;
    uint64_t start = clock_now();
    if (!take_turns(gpu, memory, turn, 3, 3 + rounds, 1))
        return false;
    uint64_t middle = clock_now();
    if (!take_turns(gpu, memory, turn, 4 + rounds, 3 + 2 * rounds, 2))
        return false;
    double alone = (double)(middle - start) / 1e3 / rounds;
    double by_turns = (double)(clock_now() - middle) / 1e3 / rounds;
    printf("  %.1f us a kernel alone and %.1f us by turns, so a switch takes %.1f us\n", alone,
           by_turns, by_turns - alone);
    return true;
}

static bool follow(struct bench_gpu *gpu, char *memory, _Atomic uint32_t *turn, uint32_t rounds)
{
    return take_turns(gpu, memory, turn, 1, 2, 1) &&
           take_turns(gpu, memory, turn, 3 + rounds, 3 + 2 * rounds, 2);
}

static bool run_side(bool leads, _Atomic uint32_t *turn, uint32_t rounds)
{
    struct bench_gpu gpu = {0};
    char *memory = NULL;
    bool ok = bench_gpu_open(&gpu, 0) && bench_gpu_alloc(&gpu, WORDS * sizeof(uint32_t), &memory) &&
              (leads ? lead : follow)(&gpu, memory, turn, rounds);
    if (memory)
        bench_gpu_free(&gpu, memory);
    if (!ok)
        *turn = GIVEN_UP;
    return ok || complain(false, "%s", gpu.why.chars);
}

bool check_switch(struct bench *bench, bool quick)
{
    (void)bench;
    uint32_t rounds = quick ? 20 : 1000;
    int how;
    _Atomic uint32_t *turn =
        mmap(NULL, sizeof(*turn), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    pid_t other = turn == MAP_FAILED ? -1 : fork_child(SIGKILL);
    if (other < 0)
        return complain(false, "cannot start a second process");
    if (other == 0)
        exit(!run_side(false, turn, rounds));
    return run_side(true, turn, rounds) && waitpid(other, &how, 0) == other && how == 0;
}
