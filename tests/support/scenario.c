#include "tests/support/scenario.h"

#include <dirent.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/ptrace.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/support/clock.h"

struct scenario scenario_start_on(struct cluster *cluster, struct job_spec spec, int variant)
{
    struct scenario scenario = {.cluster = cluster,
                                .shared = shared_memory(sizeof(struct shared_state))};
    scenario.shared->variant = variant;
    spec.argument = scenario.shared;
    scenario.job = job_start(cluster, spec);
    return scenario;
}

struct scenario scenario_start_job(const char *flags, struct job_spec spec, int variant)
{
    int daemons = 1;
    for (const char *digit = spec.layout; *digit; digit++)
        daemons = *digit - '0' >= daemons ? *digit - '0' + 1 : daemons;
    return scenario_start_on(cluster_new(daemons, flags), spec, variant);
}

struct scenario scenario_start(const char *flags, const char *layout,
                               void (*run)(struct rank *rank))
{
    return scenario_start_job(flags, (struct job_spec){.layout = layout, .run = run}, 0);
}

void scenario_end(struct scenario *scenario)
{
    job_wait(&scenario->job);
    cluster_free(scenario->cluster);
}

void await_arrivals(const struct scenario *scenario, int count)
{
    AWAIT(scenario->shared->arrivals >= count);
}

void set_phase(const struct scenario *scenario, int phase)
{
    scenario->shared->phase = phase;
}

void await_others(struct scenario *scenario, int victim)
{
    pid_t pid = scenario->job.pids[victim];
    scenario->job.pids[victim] = 0;
    job_wait(&scenario->job);
    scenario->job.pids[victim] = pid;
    if (pid)
        job_kill(&scenario->job, victim);
}

/* Anywhere else it might hold a lock, or be midway through waking another thread's loop. */
static bool freeze_while_waiting(pid_t thread)
{
    EXPECT(ptrace(PTRACE_SEIZE, thread, NULL, NULL) == 0);
    EXPECT(ptrace(PTRACE_INTERRUPT, thread, NULL, NULL) == 0);
    EXPECT(waitpid(thread, NULL, __WALL) == thread);
    long call = system_call_of(thread);
    bool waits = call == SYS_futex || call == SYS_epoll_pwait;
#ifdef SYS_epoll_wait
    waits |= call == SYS_epoll_wait;
#endif
    if (!waits)
        thaw_thread(thread);
    return waits;
}

pid_t freeze_thread(pid_t child, const char *name)
{
    struct output output = shell("grep -lx %s /proc/%d/task/*/comm | cut -d/ -f5", name, child);
    pid_t thread = (pid_t)strtol(output.text, NULL, 10);
    free(output.text);
    AWAIT(freeze_while_waiting(thread));
    return thread;
}

void thaw_thread(pid_t thread)
{
    EXPECT(ptrace(PTRACE_DETACH, thread, NULL, NULL) == 0);
}

void freeze(pid_t child)
{
    int how;
    EXPECT(child > 0 && kill(child, SIGSTOP) == 0);
    EXPECT(waitpid(child, &how, WUNTRACED) == child && WIFSTOPPED(how));
}

struct shared_state *shared_state_of(const struct rank *rank)
{
    return rank->argument;
}

void arrive(const struct rank *rank)
{
    shared_state_of(rank)->arrivals++;
}

void meet(const struct rank *rank)
{
    arrive(rank);
    AWAIT(shared_state_of(rank)->arrivals >= rank->size);
}

void await_phase(const struct rank *rank, int phase)
{
    AWAIT(shared_state_of(rank)->phase >= phase);
}

void wait_to_be_killed(void)
{
    for (;;)
        pause();
}

void *pages_new(size_t bytes)
{
    void *pages = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    EXPECT(pages != MAP_FAILED);
    return pages;
}

static struct {
    struct shared_state *shared;
    char *page;
} trap;

static void on_trapped(int number)
{
    signal(number, SIG_DFL);
    trap.shared->arrivals++;
    while (!trap.shared->phase)
        nanosleep(&(struct timespec){0, 1000000}, NULL);
    mprotect(trap.page, 1, PROT_READ | PROT_WRITE);
}

void trap_middle(const struct rank *rank, void *pages, size_t bytes)
{
    trap.shared = shared_state_of(rank);
    trap.page = (char *)pages + bytes / 2;
    EXPECT(sigaction(SIGSEGV, &(struct sigaction){.sa_handler = on_trapped}, NULL) == 0);
    EXPECT(mprotect(trap.page, 1, PROT_NONE) == 0);
}

colld_status checked_sum(colld_group *group, size_t count, uint32_t round)
{
    uint32_t size = (uint32_t)colld_size(group);
    uint32_t share = (uint32_t)colld_rank(group) + 1;
    uint32_t *values = malloc(count * sizeof(*values));
    EXPECT(values);
    for (size_t i = 0; i < count; i++)
        values[i] = share * ((uint32_t)i + round);
    colld_status status =
        colld_all_reduce(group, values, values, count, COLLD_U32, COLLD_SUM, NULL);
    for (size_t i = 0; !status && i < count; i++)
        EXPECT_MSG(values[i] == size * (size + 1) / 2 * ((uint32_t)i + round),
                   "element %zu of sum %u is wrong", i, round);
    free(values);
    return status;
}

static void stand_by(struct rank *rank)
{
    for (int round = 1, stop = 0; !stop; round++) {
        EXPECT_OK(checked_sum(rank->group, round % 2 ? 100 : 200000, (uint32_t)round));
        stop = shared_state_of(rank)->phase;
        EXPECT_OK(colld_all_reduce(rank->group, &stop, &stop, 1, COLLD_I32, COLLD_MAX, NULL));
        if (rank->rank == 0)
            arrive(rank);
        usleep(1000); /* leaves the processor to the job under test */
    }
}

struct scenario bystander_start(struct cluster *cluster, const char *layout)
{
    struct scenario scenario =
        scenario_start_on(cluster, (struct job_spec){.layout = layout, .run = stand_by}, 0);
    bystander_await_progress(&scenario, 2);
    return scenario;
}

void bystander_await_progress(const struct scenario *bystander, int sums)
{
    await_arrivals(bystander, bystander->shared->arrivals + sums);
}

void bystander_stop(struct scenario *bystander)
{
    bystander_await_progress(bystander, 2);
    set_phase(bystander, 1);
    job_wait(&bystander->job);
}

int64_t milliseconds_since(uint64_t start)
{
    return (int64_t)((clock_now() - start) / 1000000);
}

static int count_in_file(const char *path, const char *part)
{
    char *text = read_file(path);
    int count = 0;
    for (const char *at = text; (at = strstr(at, part)); at++)
        count++;
    free(text);
    return count;
}

int count_in_log(const struct cluster *cluster, int daemon, const char *part)
{
    free(daemon_log(&cluster->daemons[daemon])); /* which waits for it to be written */
    return count_in_file(cluster->daemons[daemon].log, part);
}

int open_files(pid_t process)
{
    struct text path;
    text_set(&path, "/proc/%d/fd", process);
    DIR *folder = opendir(path.chars);
    EXPECT_MSG(folder, "cannot read %s", path.chars);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}

int shared_mappings(pid_t process)
{
    struct text path;
    text_set(&path, "/proc/%d/maps", process);
    return count_in_file(path.chars, "memfd:colld");
}
