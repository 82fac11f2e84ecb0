#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>

#include "daemon/base/util.h"
#include "tests/support/checked_call.h"
#include "tests/support/scale.h"
#include "tests/support/suite.h"

#define THREADS 4

static struct pending_call *start_keyed(const struct rank *rank, uint64_t key,
                                        struct checked_call checked)
{
    char name[32];
    snprintf(name, sizeof(name), "key %d", (int)key);
    checked.call.key = name;
    if (!checked_call_is_supported(rank, &checked))
        checked.call.algorithm = NULL;
    return checked_call_start(rank, &checked);
}

static void submit_in_opposite_orders(struct rank *rank)
{
    enum { KEYS = 10000 };
    struct pending_call **states = xcalloc(KEYS, sizeof(*states));
    for (uint64_t i = 0; i < KEYS; i++) {
        uint64_t key = rank->rank ? KEYS - i : 1 + i;
        size_t count = key % 500 == 0 ? 70000 : key % 50 == 0 ? 3000 : 1 + key % 9;
        states[i] = start_keyed(rank, key,
                                (struct checked_call){.kind = CALL_ALL_REDUCE,
                                                      .type = COLLD_I32,
                                                      .op = COLLD_SUM,
                                                      .count = count,
                                                      .seed = key});
    }
    for (size_t i = 0; i < KEYS; i++)
        checked_call_finish(states[i]);
    free(states);
}

START_TEST(small_and_large_keyed_calls_match_in_opposite_orders)
{
    run_job("", (struct job_spec){.layout = _i ? "10" : "00", .run = submit_in_opposite_orders});
}
END_TEST

static void submit_sixty_thousand(struct rank *rank)
{
    scale_shuffled_keys(rank, 60000);
}

START_TEST(sixty_thousand_keyed_calls_may_be_in_flight)
{
    run_job("", (struct job_spec){.layout = _i ? "102" : "000", .run = submit_sixty_thousand});
}
END_TEST

static void shuffle_every_kind(struct rank *rank)
{
    enum { KEYS = 150 };
    static const uint64_t primes[] = {1, 149, 7, 31};
    struct pending_call *states[KEYS];
    for (uint64_t i = 0; i < KEYS; i++) {
        uint64_t key = i * primes[rank->rank] % KEYS;
        struct checked_call checked = checked_call_draw(rank, key, 200000);
        checked.rough = true;
        checked.in = checked.out = (key + (uint64_t)rank->rank) % 3 ? NULL : &mapped_memory;
        states[i] = start_keyed(rank, key, checked);
        if (i % 50 == 0)
            checked_call_run(
                rank, &(struct checked_call){
                          .kind = CALL_ALL_GATHER, .type = COLLD_I64, .count = 20000, .seed = i});
    }
    for (size_t i = 0; i < KEYS; i++)
        checked_call_finish(states[i]);
}

START_TEST(every_kind_can_be_keyed_beside_ordered_calls)
{
    run_job("--chunk-size 16K", (struct job_spec){.layout = _i ? "2012" : "000",
                                                  .options.flags = COLLD_REPRODUCIBLE,
                                                  .run = shuffle_every_kind});
}
END_TEST

static void reuse_one_key(struct rank *rank)
{
    static const size_t counts[] = {50000, 1, 3000, 2, 50000, 0, 7};
    struct pending_call *states[COUNT_OF(counts)];
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        states[i] = start_keyed(
            rank, 0,
            (struct checked_call){
                .kind = CALL_ALL_GATHER, .type = COLLD_I32, .count = counts[i], .seed = i});
    for (size_t i = 0; i < COUNT_OF(counts); i++)
        checked_call_finish(states[i]);
}

START_TEST(equal_keys_match_oldest_first)
{
    run_job("", (struct job_spec){.layout = _i ? "2012" : "000", .run = reuse_one_key});
}
END_TEST

struct thread {
    const struct rank *rank;
    int number;
    pthread_t id;
};

static void *gather_on_a_thread(void *argument)
{
    static const size_t counts[THREADS] = {1, 700, 9000, 40001};
    const struct thread *thread = argument;
    const char key[] = {(char)('a' + thread->number), '\0'};
    for (uint64_t round = 0; round < 25; round++)
        checked_call_run(thread->rank,
                         &(struct checked_call){.kind = CALL_ALL_GATHER,
                                                .type = COLLD_I32,
                                                .count = counts[thread->number] + round,
                                                .seed = round * THREADS + thread->number,
                                                .call.key = key});
    return NULL;
}

static void gather_on_threads(struct rank *rank)
{
    struct thread threads[THREADS];
    for (int i = 0; i < THREADS; i++) {
        threads[i] = (struct thread){rank, (i + rank->rank) % THREADS};
        EXPECT(pthread_create(&threads[i].id, NULL, gather_on_a_thread, &threads[i]) == 0);
    }
    for (int i = 0; i < THREADS; i++)
        pthread_join(threads[i].id, NULL);
}

START_TEST(threads_may_share_a_group_by_key)
{
    run_job("", (struct job_spec){.layout = _i ? "101" : "000", .run = gather_on_threads});
}
END_TEST

SUITE(keyed)
{
    tcase_add_loop_test(tests, small_and_large_keyed_calls_match_in_opposite_orders, 0, 2);
    tcase_add_loop_test(tests, sixty_thousand_keyed_calls_may_be_in_flight, 0, 2);
    tcase_add_loop_test(tests, every_kind_can_be_keyed_beside_ordered_calls, 0, 2);
    tcase_add_loop_test(tests, equal_keys_match_oldest_first, 0, 2);
    tcase_add_loop_test(tests, threads_may_share_a_group_by_key, 0, 2);
}
