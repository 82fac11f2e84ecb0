/* The tests' own children. Under AddressSanitizer, one hangs in malloc() if it was forked while
 * another thread was in there. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/support/process.h"
#include "tests/support/suite.h"

#define FORKS 100
#define BLOCKS 2000

static void allocate_every_size(void)
{
    void *volatile blocks[BLOCKS];
    for (size_t i = 0; i < BLOCKS; i++)
        blocks[i] = malloc(1 + i % 512);
    for (size_t i = 0; i < BLOCKS; i++)
        free(blocks[i]);
}

static void *allocate_until_stopped(void *stopped)
{
    while (!atomic_load((atomic_bool *)stopped))
        allocate_every_size();
    return NULL;
}

START_TEST(a_command_runs_beside_a_thread_that_allocates)
{
    atomic_bool stopped = false;
    pthread_t thread;
    ck_assert_int_eq(pthread_create(&thread, NULL, allocate_until_stopped, &stopped), 0);
    for (int i = 0; i < FORKS; i++) {
        struct output output = shell("echo ran");
        ck_assert_str_eq(output.text, "ran\n");
        free(output.text);
    }
    stopped = true;
    pthread_join(thread, NULL);
}
END_TEST

static void *allocate_once(void *unused)
{
    allocate_every_size();
    return unused;
}

START_TEST(a_child_can_allocate_though_a_thread_had_just_started)
{
    for (int i = 0; i < FORKS; i++) {
        pthread_t thread;
        ck_assert_int_eq(pthread_create(&thread, NULL, allocate_once, NULL), 0);
        pid_t child = fork_bound();
        if (child == 0) {
            allocate_every_size();
            _exit(EXIT_SUCCESS);
        }
        ck_assert_int_eq(wait_for_exit(child), 0);
        pthread_join(thread, NULL);
    }
}
END_TEST

SUITE(forking)
{
    tcase_add_test(tests, a_command_runs_beside_a_thread_that_allocates);
    tcase_add_test(tests, a_child_can_allocate_though_a_thread_had_just_started);
}
