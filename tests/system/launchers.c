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

/* Each function stands for a launcher: a process that starts ranks with its variables. `srun` has
 * no such process above its ranks but slurmstepd, which lacks the caller's variables. */
static const char stand_ins[] =
    "ranks() { n=$1 rank=$2 size=$3; shift 3; for r in $(seq 0 $((n - 1))); do\n"
    "    env $rank=$r $size=$n \"$@\" & done; wait; }\n"
    "torch() { n=$1; shift; ranks $n RANK WORLD_SIZE MASTER_ADDR=localhost MASTER_PORT=$$ \"$@\"; "
    "}\n"
    "srun() { n=$1; shift; ranks $n SLURM_PROCID SLURM_STEP_NUM_TASKS SLURM_STEP_ID=$$ "
    "SLURM_STEP_NUM_NODES=1 \"$@\"; }\n"
    "hydra() { n=$1; shift; ranks $n PMI_RANK PMI_SIZE MPI_LOCALNRANKS=$n \"$@\"; }\n"
    "\"$@\"\n";

static struct output launch(const struct cluster *cluster, const char *command)
{
    return shell("cd %s && cat >as <<'END'\n%sEND\n"
                 "export COLLD_SOCKET=%s; ln -s '%s' sum; ln -s /bin/sh hydra_pmi_proxy; %s",
                 cluster->folder, stand_ins, cluster->daemons[0].socket,
                 build_path("examples/all_reduce").chars, command);
}

/* The innermost launcher starts 2 ranks, as often as `jobs` says. */
static const struct {
    const char *command;
    int jobs;
} nestings[] = {
    {"collctl run -n 1 -- sh as torch 2 ./sum", 1},
    {"collctl run -n 2 -- sh as torch 2 ./sum", 2},
    {"collctl run -n 1 -- sh as srun 2 ./sum", 1},
    {"sh as torch 1 collctl run -n 2 -- ./sum", 1},
    {"sh as srun 3 sh as torch 2 sh -c './sum; true'", 3},
    {"collctl run -n 2 -- sh as torch 1 collctl run -n 2 -- ./sum", 2},
    {"COLLD_RANK=0 RANK=0 WORLD_SIZE=1 sh as hydra 2 ./sum", 1},
    {"./hydra_pmi_proxy as hydra 2 SLURM_PROCID=0 SLURM_STEP_NUM_TASKS=1 ./sum", 1},
};

static int count_in(const char *text, const char *part)
{
    int count = 0;
    for (; (text = strstr(text, part)); text++)
        count++;
    return count;
}

START_TEST(the_innermost_launcher_gives_the_rank)
{
    struct cluster *cluster = cluster_new(1, "");
    struct output output = launch(cluster, nestings[_i].command);
    ck_assert_msg(count_in(output.text, "rank 0: the sum is 2\n") == nestings[_i].jobs &&
                      count_in(output.text, "rank 1: the sum is 2\n") == nestings[_i].jobs,
                  "%s: %.2000s", nestings[_i].command, output.text);
    free(output.text);
    cluster_free(cluster);
}
END_TEST

START_TEST(launchers_that_cannot_be_told_apart_are_both_named)
{
    struct cluster *cluster = cluster_new(1, "");
    struct output output = launch(cluster, "sh as srun 2 RANK=0 WORLD_SIZE=1 ./sum");
    ck_assert_msg(count_in(output.text, "RANK=0 WORLD_SIZE=1 against SLURM_PROCID=") == 2, "%s",
                  output.text);
    free(output.text);
    cluster_free(cluster);
}
END_TEST

/* Jobs of 2 and 3 ranks whose launchers say the same in both containers. Rank 0 of each comes
 * first, and the others only once both of those wait, or have been refused. */
static const char *const contained[] = {
    "unshare -rn sh as torch $n MASTER_PORT=29500 TORCHELASTIC_RUN_ID=none",
    "unshare -rpf --mount-proc mpiexec.mpich -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 "
    "-n $n",
};

START_TEST(jobs_in_two_containers_stay_apart)
{
    struct cluster *cluster = cluster_new(1, "");
    struct text command;
    text_set(&command,
             "echo '[ $RANK$PMI_RANK = 0 ] || until [ -e go ]; do sleep 0.01; done\n"
             "./sum; touch go' >rank\n"
             "for n in 2 3; do %s sh rank & done\n"
             "until [ -e go ] || [ $(collctl groups | grep -c forming) = 2 ]; do sleep 0.01; done\n"
             "touch go; wait",
             contained[_i]);
    struct output output = launch(cluster, command.chars);
    expect_sums(output.text, 2);
    expect_sums(output.text, 3);
    free(output.text);
    cluster_free(cluster);
}
END_TEST

static bool succeeds(const char *command)
{
    struct output output = shell("%s", command);
    free(output.text);
    return output.status == 0;
}

SUITE(launchers)
{
    tcase_add_loop_test(tests, the_innermost_launcher_gives_the_rank, 0, COUNT_OF(nestings));
    tcase_add_test(tests, launchers_that_cannot_be_told_apart_are_both_named);
    if (succeeds("command -v mpiexec.mpich && unshare -rnpf --mount-proc true"))
        tcase_add_loop_test(tests, jobs_in_two_containers_stay_apart, 0, COUNT_OF(contained));
    else
        suite_skip("jobs_in_two_containers_stay_apart", "it needs MPICH, and user namespaces");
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
