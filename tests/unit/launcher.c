#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/launcher.h"
#include "tests/support/suite.h"

#define SRUN                                                                                       \
    "SLURM_PROCID=5 SLURM_NTASKS=64 SLURM_STEP_NUM_TASKS=8 SLURM_JOB_ID=77 SLURM_STEP_ID=2 "       \
    "SLURM_STEP_NUM_NODES=2 SLURM_STEP_NODELIST=n[08-09] SLURM_JOB_NODELIST=n[01-09] "
#define TORCHRUN                                                                                   \
    "RANK=3 WORLD_SIZE=4 MASTER_ADDR=head MASTER_PORT=29500 TORCHELASTIC_RUN_ID=abc "              \
    "TORCHELASTIC_RESTART_COUNT=1 LOCAL_WORLD_SIZE=2 GROUP_WORLD_SIZE=2 "
#define MPIRUN                                                                                     \
    "OMPI_COMM_WORLD_RANK=1 OMPI_COMM_WORLD_SIZE=6 OMPI_COMM_WORLD_LOCAL_SIZE=3 "                  \
    "PMIX_NAMESPACE=99 "
#define MPIEXEC "PMI_RANK=2 PMI_SIZE=3 MPI_LOCALNRANKS=1 "

/* Later settings override earlier ones. */
static const char *const cases[][2] = {
    {"COLLD_RANK=1 COLLD_SIZE=2", "1/2 default at "},
    {"COLLD_RANK=1 COLLD_SIZE=2 COLLD_GROUP=g COLLD_COORDINATOR=h:1", "1/2 g at h:1"},
    {TORCHRUN, "3/4 torch-abc-29500 at head"},
    {TORCHRUN "LOCAL_WORLD_SIZE=4 GROUP_WORLD_SIZE=1", "3/4 torch-abc-29500-r1 at "},
    {TORCHRUN "COLLD_GROUP=g COLLD_COORDINATOR=h", "3/4 g at h"},
    {"RANK=0 WORLD_SIZE=2 MASTER_ADDR=127.0.0.1 MASTER_PORT=1", "0/2 torch-1 at "},
    {SRUN, "5/8 slurm-77.2 at n08"},
    {SRUN "SLURM_RESTART_COUNT=3 SLURM_STEP_NUM_NODES=1", "5/8 slurm-77.2-r3 at "},
    {SRUN "SLURM_STEP_NODELIST=alpha,n[1-4]", "5/8 slurm-77.2 at alpha"},
    {SRUN "SLURM_STEP_NODELIST=r[1-2]-n[07,09-12]ib,x", "5/8 slurm-77.2 at r1-n07ib"},
    {SRUN "SLURM_STEP_NODELIST=n[3", "5/8 slurm-77.2 at n3"},
    {SRUN "PMI_RANK=5 PMI_SIZE=8 PMI_JOBID=77.2", "5/8 slurm-77.2 at n08"},
    {SRUN "RANK=9 COLLD_COORDINATOR=", "5/8 slurm-77.2 at n08"},
    {MPIRUN "OMPI_COMM_WORLD_LOCAL_SIZE=6", "1/6 openmpi-99 at "},
    {MPIRUN "COLLD_COORDINATOR=h", "1/6 openmpi-99 at h"},
    {MPIEXEC "MPI_LOCALNRANKS=3", "2/3 mpich at "},

    {SRUN TORCHRUN, "3/4 torch-abc-29500 at head"},
    {SRUN MPIRUN, "1/6 openmpi-99 at n01"},
    {SRUN MPIEXEC, "2/3 mpich-77 at n01"},
    {SRUN TORCHRUN "COLLD_RANK=0 COLLD_SIZE=1", "0/1 default at "},
};

static const char *const mistakes[][2] = {
    {"", "collctl run"},
    {"SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=77", "srun"},
    {"COLLD_RANK=0", "COLLD_SIZE is not set"},
    {"COLLD_RANK=-1 COLLD_SIZE=2", "COLLD_RANK is \"-1\""},
    {TORCHRUN "WORLD_SIZE=4294967297", "WORLD_SIZE is \"4294967297\""},
    {MPIRUN, "set COLLD_COORDINATOR"},
    {MPIEXEC, "set COLLD_COORDINATOR"},
};

static bool read_from(const char *settings, const char *coordinator, struct text *result)
{
    static char *variables[32];
    static struct text words;
    char **own = environ;
    size_t count = 0;
    text_set(&words, "%s", settings);
    for (char *word; (word = strrchr(words.chars, ' ')); *word = '\0')
        variables[count++] = word + 1;
    variables[count++] = words.chars;
    variables[count] = NULL;
    struct launched launched;
    environ = variables;
    bool valid = launcher_read(&launched, coordinator, result);
    environ = own;
    if (valid)
        text_set(result, "%d/%d %s at %s", launched.rank, launched.size, launched.name.chars,
                 launched.coordinator.chars);
    return valid;
}

START_TEST(each_launcher_gives_rank_size_name_and_coordinator)
{
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        struct text result;
        read_from(cases[i][0], NULL, &result);
        ck_assert_str_eq(result.chars, cases[i][1]);
    }
}
END_TEST

START_TEST(the_callers_coordinator_comes_first)
{
    struct text result;
    read_from(SRUN "COLLD_COORDINATOR=h", "mine", &result);
    ck_assert_str_eq(result.chars, "5/8 slurm-77.2 at mine");
}
END_TEST

START_TEST(what_is_missing_is_named)
{
    for (size_t i = 0; i < COUNT_OF(mistakes); i++) {
        struct text why;
        ck_assert(!read_from(mistakes[i][0], NULL, &why));
        ck_assert_msg(strstr(why.chars, mistakes[i][1]), "case %zu: %s", i, why.chars);
    }
}
END_TEST

SUITE(launcher)
{
    tcase_add_test(tests, each_launcher_gives_rank_size_name_and_coordinator);
    tcase_add_test(tests, the_callers_coordinator_comes_first);
    tcase_add_test(tests, what_is_missing_is_named);
}
