/* The example under the real launchers that are installed, all kept on loopback. */
#include <stdlib.h>

#include "daemon/base/util.h"
#include "tests/support/cluster.h"
#include "tests/support/suite.h"

static const struct {
    const char *program, *flags; /* the flags end where the number of ranks goes */
} launchers[] = {
    {"mpirun.openmpi", "--allow-run-as-root --oversubscribe --mca oob_tcp_if_include lo -n"},
    {"mpiexec.mpich", "-launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -n"},
    {"torchrun", "--no-python --rdzv-backend c10d --rdzv-endpoint 127.0.0.1:0 --rdzv-id $$ "
                 "--rdzv-conf is_host=1 --local-addr 127.0.0.1 --nproc-per-node"},
};

static void expect_sums(const char *output, int size)
{
    for (int rank = 0; rank < size; rank++) {
        struct text line;
        text_set(&line, "rank %d: the sum is %d\n", rank, size);
        ck_assert_msg(strstr(output, line.chars), "no \"%s\" in: %.2000s", line.chars, output);
    }
}

/* Each job's last rank waits for the other job to start, so that their joins overlap. */
START_TEST(two_jobs_of_one_launcher_form_a_group_each)
{
    struct cluster *cluster = cluster_new(1, "");
    struct output output = shell(
        "cd %s && export COLLD_SOCKET=%s && cat >rank <<'END'\n"
        "touch started-$1\n"
        "if [ $(($RANK $PMI_RANK $OMPI_COMM_WORLD_RANK + 1)) = $1 ]; then\n"
        "    until [ -e started-2 ] && [ -e started-3 ]; do sleep 0.01; done\n"
        "fi\n"
        "exec '%s'\n"
        "END\n"
        "for n in 2 3; do mkdir $n; TMPDIR=$PWD/$n timeout 100 sh -c '%s %s $0 sh rank $0' $n & "
        "done; wait",
        cluster->folder, cluster->daemons[0].socket, build_path("examples/all_reduce").chars,
        launchers[_i].program, launchers[_i].flags);
    expect_sums(output.text, 2);
    expect_sums(output.text, 3);
    free(output.text);
    cluster_free(cluster);
}
END_TEST

START_TEST(slurms_variables_form_a_group_across_daemons)
{
    struct cluster *cluster = cluster_new(2, "");
    struct output output = shell(
        "export SLURM_JOB_ID=7 SLURM_STEP_ID=0 SLURM_STEP_NUM_TASKS=3 SLURM_STEP_NUM_NODES=2 "
        "COLLD_COORDINATOR=%s; for rank in 0 1 2; do "
        "SLURM_PROCID=$rank COLLD_SOCKET=%s/$((rank / 2)).sock '%s' & done; wait",
        cluster->daemons[0].address, cluster->folder, build_path("examples/all_reduce").chars);
    expect_sums(output.text, 3);
    free(output.text);
    cluster_free(cluster);
}
END_TEST

SUITE(launchers)
{
    for (int i = 0; i < (int)COUNT_OF(launchers); i++) {
        struct output found = shell("command -v %s", launchers[i].program);
        if (found.status == 0)
            tcase_add_loop_test(tests, two_jobs_of_one_launcher_form_a_group_each, i, i + 1);
        else
            suite_skip(launchers[i].program, "it is not in PATH");
        free(found.text);
    }
    tcase_add_test(tests, slurms_variables_form_a_group_across_daemons);
}
