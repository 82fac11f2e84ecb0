#include <sched.h>
#include <stdlib.h>

#include "tests/support/cluster.h"
#include "tests/support/suite.h"

START_TEST(workers_run_only_on_the_cpus_in_affinity)
{
    struct text flags;
    struct text wanted;
    int cpu = sched_getcpu();
    text_set(&flags, "--workers 3 --affinity %d-%d", cpu, cpu);
    text_set(&wanted, "%d\n%d\n%d\n", cpu, cpu, cpu);
    struct cluster *cluster = cluster_new(1, flags.chars);
    struct output output = shell("grep -l colld-worker /proc/%d/task/*/status | xargs sed -n "
                                 "'s/^Cpus_allowed_list:\\s*//p'",
                                 cluster->daemons[0].pid);
    ck_assert_str_eq(output.text, wanted.chars);
    free(output.text);
    cluster_free(cluster);
}
END_TEST

START_TEST(a_list_that_names_no_cpus_is_refused)
{
    static const char *const lists[] = {"3-1", "0-", "-1", "0,x", "99999", ""};
    for (size_t i = 0; i < sizeof(lists) / sizeof(lists[0]); i++) {
        struct output output = shell("colld --check --affinity='%s'", lists[i]);
        ck_assert_msg(output.status != 0 && strstr(output.text, "0-3,8"), "%s: %s", lists[i],
                      output.text);
        free(output.text);
    }
}
END_TEST

SUITE(affinity)
{
    tcase_add_test(tests, workers_run_only_on_the_cpus_in_affinity);
    tcase_add_test(tests, a_list_that_names_no_cpus_is_refused);
}
