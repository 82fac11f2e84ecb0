#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/support/suite.h"

#define SUITES_MAX 256
#define TIMEOUT_SECONDS 120

static struct {
    const char *name;
    void (*add_tests)(TCase *tests);
} suites[SUITES_MAX];
static size_t suite_count;
static int skipped;

void suite_register(const char *name, void (*add_tests)(TCase *tests))
{
    if (suite_count == SUITES_MAX)
        abort();
    suites[suite_count].name = name;
    suites[suite_count++].add_tests = add_tests;
}

void suite_skip(const char *test, const char *reason)
{
    printf("SKIPPED %s: %s\n", test, reason);
    skipped++;
}

int main(void)
{
    const char *only = getenv("CK_RUN_SUITE");
    SRunner *runner = srunner_create(NULL);
    for (size_t i = 0; i < suite_count; i++) {
        if (only && strcmp(only, suites[i].name) != 0)
            continue;
        Suite *suite = suite_create(suites[i].name);
        TCase *tests = tcase_create(suites[i].name);
        tcase_set_timeout(tests, TIMEOUT_SECONDS);
        suites[i].add_tests(tests);
        suite_add_tcase(suite, tests);
        srunner_add_suite(runner, suite);
    }
    fflush(stdout);
    srunner_run_all(runner, CK_ENV);
    int ran = srunner_ntests_run(runner);
    int failed = srunner_ntests_failed(runner);
    srunner_free(runner);
    printf("%d passed, %d failed, %d skipped\n", ran - failed, failed, skipped);
    return failed || ran + skipped == 0 ? EXIT_FAILURE : EXIT_SUCCESS;
}
