/* Several jobs on three daemons check every result while one fault follows another. The test knows
 * which ranks a fault concerns: those must fail in the right way and shrink to the right size, and
 * all others must notice nothing.
 *
 * SOAK_FAULTS is how many, SOAK_SECONDS cuts that short, SOAK_SEED varies them, and SOAK_ONLY names
 * one kind. Without SOAK_FAULTS the run is short, and leaves out the kinds that take a
 * peer_timeout. */
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "daemon/base/util.h"
#include "proto/support/clock.h"
#include "tests/support/netns.h"
#include "tests/support/resets.h"
#include "tests/support/suite.h"
#include "tests/system/soak.h"

#define DAEMONS 3
#define JOBS 4
#define SHORT_RUN_FAULTS 20
#define PAUSE_MAX_US 20000
#define OUTAGE_MAX_US (SHORT_PEER_TIMEOUT_MS * 700)
#define HANG_SECONDS 120 /* for one fault */
#define HANG_TIMEOUT_MS 100
/* The allocator keeps some of what was freed. A sanitizer keeps more, and finds leaks itself. */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define GROWTH_MAX_KIB LONG_MAX
#else
#define GROWTH_MAX_KIB 8192
#endif

struct slot {
    char layout[SOAK_RANKS_MAX + 1];
    struct test_job ranks;
    struct soak_job *job;
    bool doomed;
};

struct soak {
    struct cluster *cluster;
    struct netns_cluster *netns; /* NULL if there are no partitions */
    uint64_t random, calls, turn;
    struct slot slots[JOBS];
    uint64_t *delays; /* from a rank's SIGKILL to the last survivor's error */
    size_t delay_count;
};

static int draw(struct soak *soak, int below)
{
    return (int)soak_random(&soak->random, (uint32_t)below);
}

static bool has_moved(const struct slot *slot, const int *before, int rounds)
{
    for (int rank = 0; rank < slot->ranks.size; rank++)
        if (slot->job->rounds[rank] < before[rank] + rounds && !slot->job->failed_at[rank])
            return false;
    return true;
}

static void await_rounds(const struct slot *slot, int rounds)
{
    int before[SOAK_RANKS_MAX] = {0};
    for (int rank = 0; rank < slot->ranks.size; rank++)
        before[rank] = slot->job->rounds[rank];
    AWAIT(has_moved(slot, before, rounds));
}

/* A slot's jobs all have one name. */
static void start_job(struct soak *soak, struct slot *slot)
{
    char name[] = {'s', (char)('0' + slot - soak->slots), '\0'};
    int size = 2 + draw(soak, SOAK_RANKS_MAX - 1);
    int first = draw(soak, DAEMONS);
    int spread = 1 + draw(soak, DAEMONS);
    for (int rank = 0; rank < size; rank++)
        slot->layout[rank] = (char)('0' + (first + draw(soak, spread)) % DAEMONS);
    slot->layout[size] = '\0';
    slot->doomed = false;
    *slot->job = (struct soak_job){.seed = soak->random};
    const char *coordinator = soak->cluster->daemons[draw(soak, DAEMONS)].address;
    slot->ranks = job_start(soak->cluster, (struct job_spec){.layout = slot->layout,
                                                             .name = name,
                                                             .options.coordinator = coordinator,
                                                             .run = soak_rank,
                                                             .argument = slot->job});
}

static void end_job(struct soak *soak, struct slot *slot)
{
    job_wait(&slot->ranks);
    for (int rank = 0; rank < slot->ranks.size; rank++)
        soak->calls += (uint64_t)slot->job->rounds[rank];
    slot->ranks.size = 0;
}

static void end_doomed(struct soak *soak)
{
    for (int i = 0; i < JOBS; i++)
        if (soak->slots[i].doomed)
            end_job(soak, &soak->slots[i]);
}

static void fill_slots(struct soak *soak)
{
    for (int i = 0; i < JOBS; i++)
        if (!soak->slots[i].ranks.size)
            start_job(soak, &soak->slots[i]);
}

/* A job that an earlier fault has harmed, or left hanging, is found here. */
static struct slot *expect_running(struct slot *slot)
{
    await_rounds(slot, 1);
    for (int rank = 0; rank < slot->ranks.size; rank++)
        ck_assert_msg(!slot->job->failed_at[rank], "a group that had no fault has failed");
    return slot;
}

static void expect_all_running(struct soak *soak)
{
    for (int i = 0; i < JOBS; i++)
        expect_running(&soak->slots[i]);
}

/* In turn, so that the others can be forming meanwhile. */
static struct slot *next_slot(struct soak *soak)
{
    return expect_running(&soak->slots[soak->turn++ % JOBS]);
}

static void empty_slots(struct soak *soak)
{
    expect_all_running(soak);
    for (int i = 0; i < JOBS; i++)
        soak->slots[i].job->stop = true;
    for (int i = 0; i < JOBS; i++)
        end_job(soak, &soak->slots[i]);
}

static void expect_fault(struct slot *slot, int rank, colld_status status, int survivors,
                         int culprit)
{
    struct expected_fault *expected = &slot->job->faults[rank];
    expected->survivors = survivors;
    expected->culprit = culprit;
    expected->excludes = status == COLLD_ERR_TIMEOUT;
    expected->status = status;
    slot->doomed = true;
}

/* ---- Faults of ranks ---- */

static int doom_rank(struct soak *soak, struct slot *slot, colld_status status)
{
    int size = slot->ranks.size;
    int victim = draw(soak, size);
    for (int rank = 0; rank < size; rank++)
        expect_fault(slot, rank, status, rank == victim ? 0 : size - 1, victim);
    return victim;
}

static void kill_rank(struct soak *soak)
{
    struct slot *slot = next_slot(soak);
    int size = slot->ranks.size;
    int victim = doom_rank(soak, slot, COLLD_ERR_LOST);
    uint64_t start = clock_now();
    job_kill(&slot->ranks, victim);
    end_job(soak, slot);
    uint64_t last = start;
    for (int rank = 0; rank < size; rank++)
        last = max_u64(last, slot->job->failed_at[rank]);
    soak->delays[soak->delay_count++] = last - start;
}

static void hang_rank(struct soak *soak)
{
    struct slot *slot = next_slot(soak);
    int victim = doom_rank(soak, slot, COLLD_ERR_TIMEOUT);
    pid_t pid = slot->ranks.pids[victim];
    slot->job->timeout_ms = HANG_TIMEOUT_MS;
    await_rounds(slot, 2);
    kill(pid, SIGSTOP); /* on a busy machine it may have timed out and exited already */
    slot->ranks.pids[victim] = 0;
    end_job(soak, slot);
    kill(pid, SIGKILL);
    wait_for_exit(pid);
}

static void pause_process(struct soak *soak, pid_t pid)
{
    freeze(pid);
    usleep((useconds_t)draw(soak, PAUSE_MAX_US));
    kill(pid, SIGCONT);
}

static void pause_rank(struct soak *soak)
{
    const struct test_job *ranks = &next_slot(soak)->ranks;
    pause_process(soak, ranks->pids[draw(soak, ranks->size)]);
}

/* The job grows as it is, or in place of a killed rank. A second newcomer may die meanwhile. */
static void grow_job(struct soak *soak)
{
    struct slot *slot = next_slot(soak);
    struct soak_job *job = slot->job;
    char name[] = {'s', (char)('0' + slot - soak->slots), '\0'};
    int daemon_of[SOAK_NEWCOMERS] = {draw(soak, DAEMONS), draw(soak, DAEMONS)};
    job->kills_newcomer = draw(soak, 2);
    job->lobby = soak->cluster->daemons[draw(soak, DAEMONS)].address;
    if (draw(soak, 2))
        job_kill(&slot->ranks, doom_rank(soak, slot, COLLD_ERR_LOST));
    else
        job->stop = true;
    struct test_job newcomers =
        job_start(soak->cluster, (struct job_spec){.daemon_of = daemon_of,
                                                   .size = 1 + job->kills_newcomer,
                                                   .name = name,
                                                   .options.coordinator = job->lobby,
                                                   .unjoined = true,
                                                   .run = soak_newcomer,
                                                   .argument = job});
    if (job->kills_newcomer) {
        usleep((useconds_t)draw(soak, PAUSE_MAX_US));
        job_kill(&newcomers, 1);
    }
    job_wait(&newcomers);
    end_job(soak, slot);
}

/* ---- Faults of daemons and links ---- */

static void pause_daemon(struct soak *soak)
{
    pause_process(soak, soak->cluster->daemons[draw(soak, DAEMONS)].pid);
}

/* While groups are forming too. An exec would free what daemon 0 is there to leak. */
static void upgrade_daemon(struct soak *soak)
{
    cluster_upgrade(soak->cluster, 1 + draw(soak, DAEMONS - 1));
    expect_all_running(soak);
}

/* If the daemon `lives`, it is only cut off, and its own ranks go on among themselves. */
static void doom_daemon(struct soak *soak, int daemon, bool lives)
{
    expect_all_running(soak);
    for (struct slot *slot = soak->slots; slot < soak->slots + JOBS; slot++) {
        int size = slot->ranks.size;
        int there = 0;
        int culprit = -1;
        for (int rank = 0; rank < size; rank++)
            if (slot->layout[rank] - '0' == daemon)
                culprit = there++ || lives ? -1 : rank;
        for (int rank = 0; there && (there < size || !lives) && rank < size; rank++) {
            if (slot->layout[rank] - '0' != daemon)
                expect_fault(slot, rank, COLLD_ERR_LOST, size - there, culprit);
            else if (lives)
                expect_fault(slot, rank, COLLD_ERR_LOST, there, -1);
            else
                expect_fault(slot, rank, COLLD_ERR_UNAVAILABLE, 0, -1);
        }
    }
}

/* Daemon 0 is never restarted, so that what it leaks adds up. */
static void restart_daemon(struct soak *soak, int signal)
{
    int daemon = 1 + draw(soak, DAEMONS - 1);
    doom_daemon(soak, daemon, false);
    ck_assert_int_eq(cluster_end_daemon(soak->cluster, daemon, signal),
                     signal == SIGKILL ? 128 + SIGKILL : 0);
    if (soak->netns)
        netns_restart_daemon(soak->netns, daemon);
    else
        cluster_restart_daemon(soak->cluster, daemon);
    end_doomed(soak);
}

static void kill_daemon(struct soak *soak)
{
    restart_daemon(soak, SIGKILL);
}

static void stop_daemon(struct soak *soak)
{
    restart_daemon(soak, SIGINT);
}

/* A link that one end has given up would fail the next group, which had no fault of its own. So a
 * fault lasts until both ends have. */
static void outlast_peer_timeout(struct soak *soak, uint64_t start)
{
    end_doomed(soak);
    AWAIT(milliseconds_since(start) > 2L * SHORT_PEER_TIMEOUT_MS);
}

static void freeze_daemon(struct soak *soak)
{
    int daemon = draw(soak, DAEMONS);
    doom_daemon(soak, daemon, false);
    freeze(soak->cluster->daemons[daemon].pid);
    outlast_peer_timeout(soak, clock_now());
    kill(soak->cluster->daemons[daemon].pid, SIGCONT);
}

static void cut_off(struct soak *soak, enum packet_filter filter)
{
    int daemon = draw(soak, DAEMONS);
    doom_daemon(soak, daemon, true);
    netns_set_filter(soak->netns, daemon, filter);
    outlast_peer_timeout(soak, clock_now());
    netns_set_filter(soak->netns, daemon, FILTER_NONE);
}

static void silence_links(struct soak *soak)
{
    cut_off(soak, FILTER_DROP);
}

static void reject_links(struct soak *soak)
{
    cut_off(soak, FILTER_RESET);
}

/* Links resume, and so no group may notice these two. One that is still forming might. */
static void reset_links(struct soak *soak)
{
    expect_all_running(soak);
    for (int count = 1 + draw(soak, 4); count; count--)
        reset_connection(&soak->cluster->daemons[draw(soak, DAEMONS)], (uint32_t)draw(soak, 1000));
    expect_all_running(soak);
}

static void interrupt_links(struct soak *soak)
{
    int daemon = draw(soak, DAEMONS);
    expect_all_running(soak);
    netns_set_filter(soak->netns, daemon, FILTER_DROP);
    usleep((useconds_t)draw(soak, OUTAGE_MAX_US));
    netns_set_filter(soak->netns, daemon, FILTER_NONE);
    expect_all_running(soak);
}

/* ---- The run ---- */

static struct fault {
    const char *name;
    void (*inject)(struct soak *soak);
    int share;
    bool slow, partitions;
    int count;
} faults[] = {
    {"kill-rank", kill_rank, 120},
    {"pause-rank", pause_rank, 30},
    {"hang-rank", hang_rank, 8},
    {"grow", grow_job, 30},
    {"kill-daemon", kill_daemon, 16},
    {"upgrade-daemon", upgrade_daemon, 20},
    {"stop-daemon", stop_daemon, 8},
    {"pause-daemon", pause_daemon, 15},
    {"freeze-daemon", freeze_daemon, 1, true},
    {"silence-links", silence_links, 1, true, true},
    {"reject-links", reject_links, 1, true, true},
    {"reset-links", reset_links, 30},
    {"outage", interrupt_links, 4, true, true},
};

/* Each kind comes once, and then they come by their shares. */
static struct fault *choose_fault(struct soak *soak)
{
    int total = 0;
    for (size_t i = 0; i < COUNT_OF(faults); i++) {
        if (faults[i].share && !faults[i].count)
            return &faults[i];
        total += faults[i].share;
    }
    ck_assert_msg(total, "SOAK_ONLY names no kind of fault that can run here");
    struct fault *fault = faults;
    for (int left = draw(soak, total); left >= fault->share; fault++)
        left -= fault->share;
    return fault;
}

struct footprint {
    long files, kib;
};

static long resident_kib(pid_t process)
{
    struct text path;
    text_set(&path, "/proc/%d/status", process);
    char *status = read_file(path.chars);
    const char *field = strstr(status, "RssAnon:");
    ck_assert(field);
    long kib = strtol(field + strlen("RssAnon:"), NULL, 10);
    free(status);
    return kib;
}

/* Links outlive their groups, so they are not counted. Neither is collctl's own connection. */
static long files_but_links(const struct cluster *cluster)
{
    int files = open_files(cluster->daemons[0].pid);
    return files - cluster_status(cluster, 0, "links");
}

static struct footprint settle(struct soak *soak, long files_max)
{
    empty_slots(soak);
    const struct cluster *cluster = soak->cluster;
    for (int i = 0; i < DAEMONS; i++)
        AWAIT(!shared_mappings(cluster->daemons[i].pid) && !cluster_status(cluster, i, "groups"));
    struct footprint footprint;
    AWAIT((footprint.files = files_but_links(cluster)) <= files_max);
    footprint.kib = resident_kib(cluster->daemons[0].pid);
    return footprint;
}

static int compare_delays(const void *left, const void *right)
{
    uint64_t a = *(const uint64_t *)left;
    uint64_t b = *(const uint64_t *)right;
    return (a > b) - (a < b);
}

static double percentile_ms(const struct soak *soak, size_t percent)
{
    return (double)soak->delays[div_up(soak->delay_count * percent, 100) - 1] / MILLISECOND;
}

static void report(struct soak *soak, struct footprint before, struct footprint after)
{
    for (size_t i = 0; i < COUNT_OF(faults); i++)
        printf("%-14s %d\n", faults[i].name, faults[i].count);
    printf("results checked: %llu\n", (unsigned long long)soak->calls);
    printf("daemon 0: %ld files before, %ld after; %ld KiB of heap before, %ld after\n",
           before.files, after.files, before.kib, after.kib);
    qsort(soak->delays, soak->delay_count, sizeof(*soak->delays), compare_delays);
    if (soak->delay_count)
        printf("SIGKILL to the last survivor's error: median %.1f ms, 99%% %.1f ms, most %.1f ms\n",
               percentile_ms(soak, 50), percentile_ms(soak, 99), percentile_ms(soak, 100));
    fflush(stdout);
}

static long setting(const char *name, long usual)
{
    const char *text = getenv(name);
    char *end = "";
    long value = text && *text ? strtol(text, &end, 10) : usual;
    ck_assert_msg(!*end && value >= 0 && value <= INT_MAX, "%s must be a whole number", name);
    return value;
}

static void set_up(struct soak *soak, bool is_long)
{
    /* Each worker has caches, so their number decides how much memory may stay. */
    const char *flags = is_long ? "--workers 2 " SHORT_PEER_TIMEOUT : "--workers 2";
    const char *only = getenv("SOAK_ONLY");
    const char *obstacle = is_long ? netns_unavailable() : NULL;
    if (obstacle)
        printf("SKIPPED partitions: %s\n", obstacle);
    if (is_long && !obstacle)
        soak->netns = netns_new(DAEMONS, flags);
    soak->cluster = soak->netns ? soak->netns->cluster : cluster_new(DAEMONS, flags);
    for (struct fault *fault = faults; fault < faults + COUNT_OF(faults); fault++)
        if ((fault->slow && !is_long) || (fault->partitions && !soak->netns) ||
            (only && *only && strcmp(only, fault->name) != 0))
            fault->share = 0;
    for (int i = 0; i < JOBS; i++)
        soak->slots[i].job = shared_memory(sizeof(struct soak_job));
}

START_TEST(faults_harm_only_their_own_groups_and_leave_nothing_behind)
{
    long wanted = setting("SOAK_FAULTS", 0);
    long count = wanted ? wanted : SHORT_RUN_FAULTS;
    struct soak soak = {.random = (uint64_t)setting("SOAK_SEED", 1),
                        .delays = xcalloc((size_t)count, sizeof(uint64_t))};
    set_up(&soak, wanted);
    /* Threads and caches come with the first jobs, and stay. */
    fill_slots(&soak);
    struct footprint before = settle(&soak, LONG_MAX);
    int64_t limit_ms = 1000 * setting("SOAK_SECONDS", INT_MAX);
    uint64_t start = clock_now();
    signal(SIGALRM, SIG_DFL);
    for (long done = 0; done < count && milliseconds_since(start) < limit_ms; done++) {
        alarm(HANG_SECONDS);
        struct fault *fault = choose_fault(&soak);
        fill_slots(&soak);
        fault->count++;
        fault->inject(&soak);
    }
    fill_slots(&soak);
    struct footprint after = settle(&soak, before.files);
    if (wanted)
        report(&soak, before, after);
    ck_assert_int_le(after.kib - before.kib, GROWTH_MAX_KIB);
    cluster_free(soak.cluster);
    if (soak.netns)
        netns_free(soak.netns);
    free(soak.delays);
}
END_TEST

SUITE(soak)
{
    if (getenv("SOAK_FAULTS"))
        tcase_set_timeout(tests, 0); /* each fault has a limit of its own */
    tcase_add_test(tests, faults_harm_only_their_own_groups_and_leave_nothing_behind);
}
