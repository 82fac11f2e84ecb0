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
#define UUID "0f8e2c1a-77b3-4c1d-9a55-3e6d0b9f4a21"
#define MPIEXEC "PMI_RANK=2 PMI_SIZE=3 MPI_LOCALNRANKS=1 "

/* Later settings override earlier ones. */
static const char *const cases[][2] = {
    {"COLLD_RANK=1 COLLD_SIZE=2", "1/2 default at "},
    {"COLLD_RANK=1 COLLD_SIZE=2 COLLD_GROUP=g COLLD_COORDINATOR=h:1", "1/2 g at h:1"},
    {"COLLD_RANK=any COLLD_SIZE=2 COLLD_GROUP=g COLLD_COORDINATOR=h:1", "-1/0 g at h:1"},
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
    {SRUN TORCHRUN "RANK=5 WORLD_SIZE=8", "5/8 torch-abc-29500 at head"},
    {TORCHRUN "COLLD_COORDINATOR=head:7", "3/4 torch-abc-29500 at head:7"},
    {TORCHRUN "COLLD_COORDINATOR=header", "3/4 torch-abc-29500@head at header"},
    {TORCHRUN "MASTER_ADDR=localhost COLLD_COORDINATOR=head", "3/4 torch-abc-29500 at head"},
    {TORCHRUN "COLLD_COORDINATOR=h TORCHELASTIC_RUN_ID=" UUID, "3/4 torch-" UUID "-29500 at h"},
    {"RANK=0 WORLD_SIZE=2 MASTER_ADDR=0.0.0.0 MASTER_PORT=1", "0/2 torch-1 at "},
    {"RANK=0 WORLD_SIZE=2 MASTER_ADDR=192.0.2.77 MASTER_PORT=1", "0/2 torch-1 at 192.0.2.77"},
};

static const char *const mistakes[][2] = {
    {"", "collctl run"},
    {"SLURM_PROCID=0 SLURM_NTASKS=8 SLURM_JOB_ID=77", "srun"},
    {"COLLD_RANK=0", "COLLD_SIZE is not set"},
    {"COLLD_RANK=-1 COLLD_SIZE=2", "COLLD_RANK is \"-1\""},
    {TORCHRUN "WORLD_SIZE=4294967297", "WORLD_SIZE is \"4294967297\""},
    {MPIRUN, "set COLLD_COORDINATOR"},
    {MPIEXEC, "set COLLD_COORDINATOR"},
    {SRUN TORCHRUN, "RANK=3 WORLD_SIZE=4 against SLURM_PROCID=5 SLURM_STEP_NUM_TASKS=8"},
    {MPIEXEC "COLLD_RANK=2 COLLD_SIZE=4",
     "COLLD_RANK=2 COLLD_SIZE=4 against PMI_RANK=2 PMI_SIZE=3"},
};

static bool read_at(const char *settings, struct launch_site site, struct text *result)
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
    site.daemon_address = "";
    environ = variables;
    bool valid = launcher_read(&launched, &site, result);
    environ = own;
    if (valid)
        text_set(result, "%d/%d %s at %s", launched.rank, launched.size, launched.name.chars,
                 launched.coordinator.chars);
    return valid;
}

static bool read_from(const char *settings, const char *coordinator, struct text *result)
{
    return read_at(settings, (struct launch_site){.coordinator = coordinator}, result);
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

START_TEST(the_master_may_be_named_by_this_hosts_name)
{
    char host[256];
    struct text settings;
    struct text result;
    ck_assert_int_eq(gethostname(host, sizeof(host)), 0);
    text_set(&settings, "RANK=1 WORLD_SIZE=2 MASTER_ADDR=%s MASTER_PORT=1", host);
    read_from(settings.chars, NULL, &result);
    ck_assert_str_eq(result.chars, "1/2 torch-1 at ");
}
END_TEST

START_TEST(a_name_says_where_its_port_or_pid_is_if_the_meeting_place_does_not)
{
    static const struct {
        const char *settings;
        struct launch_site site;
        const char *start;
    } placed[] = {
        {TORCHRUN "LOCAL_WORLD_SIZE=4", {.has_own_network = true}, "3/4 torch-abc-29500@"},
        {TORCHRUN "LOCAL_WORLD_SIZE=4", {.coordinator = "h"}, "3/4 torch-abc-29500@"},
        {TORCHRUN "LOCAL_WORLD_SIZE=4", {.has_own_pids = true}, "3/4 torch-abc-29500 at"},
        {TORCHRUN, {.has_own_network = true}, "3/4 torch-abc-29500 at head"},
        {MPIRUN "OMPI_COMM_WORLD_LOCAL_SIZE=6 OMPI_MCA_orte_precondition_transports=5e",
         {.has_own_pids = true},
         "1/6 openmpi-99@5e at"},
    };
    for (size_t i = 0; i < COUNT_OF(placed); i++) {
        struct text result;
        read_at(placed[i].settings, placed[i].site, &result);
        ck_assert_msg(strstr(result.chars, placed[i].start), "case %zu: %s", i, result.chars);
    }
}
END_TEST

SUITE(launcher)
{
    tcase_add_test(tests, the_master_may_be_named_by_this_hosts_name);
    tcase_add_test(tests, a_name_says_where_its_port_or_pid_is_if_the_meeting_place_does_not);
    tcase_add_test(tests, each_launcher_gives_rank_size_name_and_coordinator);
    tcase_add_test(tests, the_callers_coordinator_comes_first);
    tcase_add_test(tests, what_is_missing_is_named);
}
