/* collctl selftest, collctl bench --cuda and the CUDA example, on the emulator in hostile mode. */
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/fixture.h"

static void expect_run(const char *command, int status, const char *part)
{
    emulator_start(true);
    struct output output = shell("%s", command);
    EXPECT_MSG(output.status == status && strstr(output.text, part), "status %d from %s:\n%s",
               output.status, command, output.text);
    free(output.text);
}

static const char *const checks[] = {"release",      "switch", "parked",  "client-death",
                                     "daemon-death", "values", "network", "speed"};

START_TEST(each_check_of_selftest_passes)
{
    struct text command;
    text_set(&command, "collctl selftest --quick -n 3 %s", checks[_i]);
    expect_run(command.chars, 0, "\n1 passed, 0 failed, 0 skipped");
}
END_TEST

/* The other user could not open the state that this process shares with the emulator. */
START_TEST(selftest_checks_two_users)
{
    expect_run("env -u EMULATOR_STATE collctl selftest --quick users", 0,
               "\n1 passed, 0 failed, 0 skipped");
}
END_TEST

#ifdef COLLD_NCCL
START_TEST(selftest_checks_nccl)
{
    expect_run("collctl selftest --quick nccl", 0, "12 calls on 4 ranks\n  ok");
    expect_run("EMULATOR_GPUS=1 collctl selftest --quick nccl", 0, "12 calls on 1 ranks\n  ok");
}
END_TEST
#endif

/* A driver that refuses a call, or that only pretends to carry it out. */
static const struct {
    const char *fault, *check, *complaint;
} faults[] = {
    {"cuStreamWaitValue32:801", "release", "cuStreamWaitValue32 failed: CUDA_ERROR_NOT_SUPPORTED"},
    {"cuMemsetD32Async:-1", "release", "in round 1 the stream read 0xcdcdcdcd after its wait"},
    {"cuLaunchKernel:-1", "parked", "after its wait, not"},
    {"cuLaunchKernel:-1", "values", "all_reduce of bool (SUM, colld_alloc memory, algorithm auto)"},
    {"cuMemsetD8Async:-1", "client-death", "was written after the stream's release"},
    {"cuInit:100", "", "cuInit failed: CUDA_ERROR_NO_DEVICE"},
};

START_TEST(selftest_fails_on_a_broken_driver)
{
    struct text command;
    text_set(&command, "EMULATOR_FAIL=%s collctl selftest --quick -n 2 %s", faults[_i].fault,
             faults[_i].check);
    expect_run(command.chars, 1, faults[_i].complaint);
}
END_TEST

START_TEST(selftest_refuses_an_unknown_check)
{
    expect_run("collctl selftest nothing", 2, "there is no check \"nothing\"");
}
END_TEST

START_TEST(bench_checks_each_kind_of_gpu_memory)
{
    static const char *const options[] = {"", "--heap", "--registered --in-place"};
    static const char *const headings[] = {"colld_alloc CUDA", "heap CUDA", "registered CUDA"};
    struct text command;
    text_set(&command, "collctl bench all_gather --cuda %s -n 3 --daemons 1 -e 64K -f 4096 -i 1",
             options[_i]);
    expect_run(command.chars, 0, headings[_i]);
}
END_TEST

START_TEST(bench_says_why_there_is_no_gpu)
{
    expect_run("CUDA_VISIBLE_DEVICES= collctl bench --cuda --daemons 1", 1, "CUDA_ERROR_NO_DEVICE");
}
END_TEST

START_TEST(the_example_sums_the_ranks)
{
    struct text command;
    text_set(&command, "collctl run -n 4 --daemons 1 -- '%s'",
             build_path("examples/cuda/all_reduce").chars);
    expect_run(command.chars, 0, "rank 3: the sum is 10\n");
}
END_TEST

SUITE(cuda_tools)
{
    struct output output = shell("setpriv --reuid 65534 --regid 65534 --clear-groups true");
    if (output.status)
        suite_skip("selftest users", "cannot act as another user");
    else
        tcase_add_test(tests, selftest_checks_two_users);
    tcase_add_loop_test(tests, each_check_of_selftest_passes, 0,
                        sizeof(checks) / sizeof(checks[0]));
    free(output.text);
#ifdef COLLD_NCCL
    tcase_add_test(tests, selftest_checks_nccl);
#else
    suite_skip("selftest nccl", "built without nccl.h");
#endif
    tcase_add_loop_test(tests, selftest_fails_on_a_broken_driver, 0,
                        sizeof(faults) / sizeof(faults[0]));
    tcase_add_test(tests, selftest_refuses_an_unknown_check);
    tcase_add_loop_test(tests, bench_checks_each_kind_of_gpu_memory, 0, 3);
    tcase_add_test(tests, bench_says_why_there_is_no_gpu);
    tcase_add_test(tests, the_example_sums_the_ranks);
}
