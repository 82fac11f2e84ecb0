/* The machine's limit for a small call through any daemon: RANKS processes each store a number in
 * shared memory, and wait until one more process has seen them all and answered. Nothing is checked
 * or reduced. With fewer cores than processes, this is the price of the context switches.
 *
 *     handoff_limit RANKS
 */
#include <sched.h>
#include <signal.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <unistd.h>

#include "proto/support/clock.h"
#include "tools/bench/harness.h"

#define RANKS_MAX 64

struct slot {
    alignas(64) _Atomic long asked;
    alignas(64) _Atomic long answered;
};

struct trial {
    struct slot *slots;
    long ranks, calls;
};

static void ask_until_orphaned(struct slot *slot, pid_t parent)
{
    if (prctl(PR_SET_PDEATHSIG, SIGKILL) || getppid() != parent)
        _exit(EXIT_FAILURE);
    for (long call = 1;; call++) {
        slot->asked = call;
        while (slot->answered != call)
            sched_yield();
    }
}

static double time_batch(void *context, long calls)
{
    struct trial *trial = context;
    uint64_t start = clock_now();
    for (long i = 0; i < calls; i++) {
        long call = ++trial->calls;
        for (long rank = 0; rank < trial->ranks; rank++)
            while (trial->slots[rank].asked != call)
                sched_yield();
        for (long rank = 0; rank < trial->ranks; rank++)
            atomic_store_explicit(&trial->slots[rank].answered, call, memory_order_release);
    }
    return (double)(clock_now() - start) / 1e9 / (double)calls;
}

int main(int argc, char **argv)
{
    struct trial trial = {.slots = mmap(NULL, RANKS_MAX * sizeof(struct slot),
                                        PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0),
                          .ranks = argc == 2 ? strtol(argv[1], NULL, 10) : 0};
    if (trial.slots == MAP_FAILED || trial.ranks < 1 || trial.ranks > RANKS_MAX)
        return EXIT_FAILURE;
    pid_t parent = getpid();
    for (long rank = 0; rank < trial.ranks; rank++) {
        pid_t child = fork();
        if (child < 0)
            return EXIT_FAILURE;
        if (child == 0)
            ask_until_orphaned(&trial.slots[rank], parent);
    }
    printf("%.3f\n", harness_median(time_batch, &trial) * 1e6);
    return EXIT_SUCCESS;
}
