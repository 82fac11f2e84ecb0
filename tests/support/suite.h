/* Each test file is one Check suite, and registers itself:
 *
 *     SUITE(barrier)
 *     {
 *         tcase_add_test(tests, a_barrier_waits_for_every_rank);
 *     }
 *
 * CK_RUN_SUITE=barrier runs only that one. A test that outlasts its timeout has hung, and fails. */
#pragma once

#include <check.h>

void suite_register(const char *name, void (*add_tests)(TCase *tests));

#define SUITE(name)                                                                                \
    static void add_##name##_tests(TCase *tests);                                                  \
    __attribute__((constructor)) static void register_##name(void)                                 \
    {                                                                                              \
        suite_register(#name, add_##name##_tests);                                                 \
    }                                                                                              \
    static void add_##name##_tests(TCase *tests)

/* Within SUITE, in place of adding a test that cannot run here. It is reported, and is no pass. */
void suite_skip(const char *test, const char *reason);
