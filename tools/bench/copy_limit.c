/* The machine's limit on one host: RANKS inputs are each copied to an output, by as many threads as
 * there are usable CPUs. That reads and writes the same bytes as an all-reduce.
 *
 *     copy_limit RANKS BYTES...
 */
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/support/clock.h"
#include "tools/bench/harness.h"

#define THREADS_MAX 8

struct share {
    pthread_t thread;
    pthread_barrier_t *start;
    char *in, *out;
    size_t bytes;
    long calls;
    double seconds;
};

struct trial {
    struct share shares[THREADS_MAX];
    int threads;
};

static void *copy(void *argument)
{
    struct share *share = argument;
    pthread_barrier_wait(share->start);
    uint64_t start = clock_now();
    for (long i = 0; i < share->calls; i++) {
        memcpy(share->out, share->in, share->bytes);
        __asm__ volatile("" ::: "memory");
    }
    share->seconds = (double)(clock_now() - start) / 1e9 / (double)share->calls;
    return NULL;
}

static double time_batch(void *context, long calls)
{
    struct trial *trial = context;
    pthread_barrier_t start;
    double slowest = 0;
    pthread_barrier_init(&start, NULL, (unsigned)trial->threads);
    for (struct share *share = trial->shares; share < trial->shares + trial->threads; share++) {
        share->start = &start;
        share->calls = calls;
        if (pthread_create(&share->thread, NULL, copy, share))
            exit(EXIT_FAILURE);
    }
    for (struct share *share = trial->shares; share < trial->shares + trial->threads; share++) {
        pthread_join(share->thread, NULL);
        slowest = share->seconds > slowest ? share->seconds : slowest;
    }
    pthread_barrier_destroy(&start);
    return slowest;
}

int main(int argc, char **argv)
{
    cpu_set_t allowed;
    if (argc < 3 || sched_getaffinity(0, sizeof(allowed), &allowed))
        return EXIT_FAILURE;
    struct trial trial = {.threads = CPU_COUNT(&allowed) < THREADS_MAX ? CPU_COUNT(&allowed)
                                                                       : THREADS_MAX};
    for (int i = 2; i < argc; i++) {
        size_t bytes =
            strtoull(argv[1], NULL, 10) * strtoull(argv[i], NULL, 10) / (size_t)trial.threads;
        for (struct share *share = trial.shares; share < trial.shares + trial.threads; share++) {
            *share = (struct share){
                .in = harness_heap(bytes), .out = harness_heap(bytes), .bytes = bytes};
            if (!share->in || !share->out)
                return EXIT_FAILURE;
            memset(share->in, 1, bytes);
            memset(share->out, 2, bytes);
        }
        printf("%s %.3f 0\n", argv[i], harness_median(time_batch, &trial) * 1e6);
        for (struct share *share = trial.shares; share < trial.shares + trial.threads; share++) {
            free(share->in);
            free(share->out);
        }
    }
    return EXIT_SUCCESS;
}
