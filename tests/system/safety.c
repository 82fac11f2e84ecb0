/* libcolld under signals, fork, threads and a daemon that dies at awkward moments. */
#include <linux/futex.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/syscall.h>
#include <sys/time.h>
#include <unistd.h>

#include "tests/support/scenario.h"
#include "tests/support/suite.h"

#define ROUNDS 10
/* Of barriers, in the queue of a daemon that takes none out. */
#define QUEUE_ENTRIES 256

static const char *const layouts[] = {"00", "01"};

static atomic_int signals_seen, callbacks_seen;

static colld_client *connect_again(const struct rank *rank)
{
    colld_client *client;
    EXPECT_OK(colld_connect(rank->cluster->daemons[rank->daemon].socket, &client));
    return client;
}

static colld_group *join_alone(colld_client *client)
{
    colld_group *group;
    struct text name;
    text_set(&name, "alone-%d", gettid());
    EXPECT_OK(
        colld_join(client, name.chars, 0, 1, &(colld_join_options){.coordinator = ""}, &group));
    return group;
}

static pthread_t start_thread(void *(*run)(void *), void *argument)
{
    pthread_t thread;
    EXPECT(pthread_create(&thread, NULL, run, argument) == 0);
    return thread;
}

/* ---- Signals ---- */

static void on_alarm(int number)
{
    (void)number;
    EXPECT(gettid() == getpid());
    signals_seen++;
}

static void work_in_a_storm_of_signals(struct rank *rank)
{
    EXPECT(sigaction(SIGALRM, &(struct sigaction){.sa_handler = on_alarm}, NULL) == 0);
    EXPECT(setitimer(ITIMER_REAL, &(struct itimerval){{0, 1000}, {0, 1000}}, NULL) == 0);
    for (int round = 0; round < 10 || signals_seen < 10; round++) {
        colld_client *client = connect_again(rank);
        void *memory;
        EXPECT_OK(colld_alloc(client, COLLD_HOST, 4096, &memory));
        EXPECT_OK(checked_sum(join_alone(client), 10, 1));
        EXPECT_OK(colld_free(memory));
        colld_disconnect(client);
    }
    for (uint32_t round = 0; round < 10; round++) {
        colld_group *part;
        EXPECT_OK(colld_split(rank->group, 0, 0, NULL, &part));
        EXPECT_OK(checked_sum(part, 300000, round));
        EXPECT_OK(colld_leave(part));
    }
}

START_TEST(signals_disturb_no_call_and_reach_no_library_thread)
{
    run_job("", (struct job_spec){.layout = layouts[_i], .run = work_in_a_storm_of_signals});
}
END_TEST

/* ---- Fork ---- */

static void use_inherited_handles(struct rank *rank, colld_request *request, void *memory)
{
    void *more;
    colld_group *other;
    EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_INVALID);
    EXPECT_ERROR_HAS("fork()");
    EXPECT_STATUS(colld_abort(rank->group, "from the child"), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_group_status(rank->group), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_split(rank->group, 0, 0, NULL, &other), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_shrink(rank->group, NULL, 0, 1, NULL, &other), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_join(rank->client, "x", 0, 1, NULL, &other), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_alloc(rank->client, COLLD_HOST, 1, &more), COLLD_ERR_INVALID);
    EXPECT_STATUS(colld_wait(request, -1), COLLD_ERR_INVALID);
    colld_release(request);
    EXPECT_OK(colld_free(memory));
    EXPECT_OK(colld_leave(rank->group));
    colld_disconnect(rank->client);
    EXPECT_OK(checked_sum(join_alone(connect_again(rank)), 100000, 1));
    _exit(EXIT_SUCCESS);
}

static void fork_with_a_call_in_flight(struct rank *rank)
{
    colld_request *request;
    int *memory;
    int peer = 1 - rank->rank;
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, sizeof(int), (void **)&memory));
    EXPECT_OK(
        colld_recv(rank->group, memory, 1, COLLD_I32, peer, 0, &(colld_call){.request = &request}));
    pid_t child = fork_bound();
    if (child == 0)
        use_inherited_handles(rank, request, memory);
    EXPECT(wait_for_exit(child) == 0);
    EXPECT_OK(colld_send(rank->group, &(int){40 + rank->rank}, 1, COLLD_I32, peer, 0, NULL));
    EXPECT_OK(colld_wait(request, -1));
    EXPECT(*memory == 40 + peer);
    colld_release(request);
    EXPECT_OK(colld_free(memory));
}

START_TEST(a_child_cannot_harm_its_parents_handles_and_may_connect_anew)
{
    run_job("", (struct job_spec){.layout = layouts[_i], .run = fork_with_a_call_in_flight});
}
END_TEST

static void on_done(void *user, colld_status status)
{
    EXPECT_STATUS(status, (colld_status)(intptr_t)user);
    callbacks_seen++;
}

/* Rank 1 exits with its threads running, a call in flight, and a child that holds its socket. */
static void exit_without_leaving(struct rank *rank)
{
    static int never;
    EXPECT_OK(colld_barrier(rank->group, NULL));
    if (rank->rank == 0) {
        EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_LOST);
        EXPECT_ERROR_HAS("rank 1 (pid ");
        EXPECT_ERROR_HAS("exited without leaving");
        shared_state_of(rank)->phase = 1;
        return;
    }
    if (fork() == 0) {
        await_phase(rank, 1);
        _exit(EXIT_SUCCESS);
    }
    EXPECT_OK(colld_recv(rank->group, &never, 1, COLLD_I32, 0, 0, &(colld_call){.done = on_done}));
    exit(EXIT_SUCCESS);
}

START_TEST(an_exit_without_leaving_is_seen_though_a_child_holds_the_socket)
{
    struct scenario scenario = scenario_start("", layouts[_i], exit_without_leaving);
    scenario_end(&scenario);
}
END_TEST

/* ---- Threads ---- */

struct racer {
    colld_client *client;
    colld_group *group;
    colld_status expected;
    bool joins;
    atomic_int waiting;
};

/* There is no way to ask whether another thread is inside a call, so it is caught in one. */
static void *block_in_a_call(void *argument)
{
    struct racer *racer = argument;
    colld_group *never;
    int value;
    racer->waiting = gettid();
    EXPECT_STATUS(racer->joins ? colld_join(racer->client, "never", 0, 2, NULL, &never)
                               : colld_recv(racer->group, &value, 1, COLLD_I32, 0, 7, NULL),
                  racer->expected);
    return NULL;
}

/* Only a thread that waits on the daemon's bell sleeps with a timeout on a shared futex. */
static bool waits_in_libcolld(int thread)
{
    struct text path;
    text_set(&path, "/proc/self/task/%d/syscall", thread);
    char *text = read_file(path.chars);
    char *at = text;
    long number = strtol(at, &at, 10);
    strtoull(at, &at, 16);
    bool waits = number == SYS_futex && strtoull(at, &at, 16) == FUTEX_WAIT;
    free(text);
    return waits;
}

static pthread_t start_racer(struct racer *racer)
{
    pthread_t thread = start_thread(block_in_a_call, racer);
    AWAIT(racer->waiting && waits_in_libcolld(racer->waiting));
    return thread;
}

static void end_calls_from_another_thread(struct rank *rank)
{
    for (int round = 0; round < ROUNDS; round++) {
        colld_client *client = connect_again(rank);
        struct racer caller = {client, join_alone(client), COLLD_ERR_ABORTED, false};
        struct racer joiner = {client, NULL, COLLD_ERR_ABORTED, true};
        pthread_t threads[] = {start_racer(&caller), start_racer(&joiner)};
        if (round % 2) {
            EXPECT_OK(colld_abort(caller.group, NULL));
            EXPECT_OK(colld_leave(caller.group));
        }
        colld_disconnect(client);
        for (int i = 0; i < 2; i++)
            pthread_join(threads[i], NULL);
    }
}

START_TEST(leave_and_disconnect_end_other_threads_calls_and_joins)
{
    run_job("", (struct job_spec){.layout = "0", .run = end_calls_from_another_thread});
}
END_TEST

static void disconnect_when_done(void *client, colld_status status)
{
    EXPECT_OK(status);
    colld_disconnect(client);
    callbacks_seen++;
}

static void leave_when_done(void *group, colld_status status)
{
    EXPECT_OK(status);
    EXPECT_STATUS(colld_leave(group), COLLD_ERR_INVALID);
    callbacks_seen++;
}

static void submit_for_ever(void *group, colld_status status)
{
    if (status || colld_barrier(group, &(colld_call){.done = submit_for_ever, .user = group}))
        callbacks_seen++;
}

static void close_from_callbacks(struct rank *rank)
{
    for (int round = 1; round <= ROUNDS; round++) {
        colld_client *client = connect_again(rank);
        colld_group *group = join_alone(client);
        EXPECT_OK(colld_barrier(group, &(colld_call){.done = leave_when_done, .user = group}));
        EXPECT_OK(colld_leave(group));
        EXPECT(callbacks_seen == 3 * round - 2);
        group = join_alone(client);
        EXPECT_OK(colld_barrier(group, &(colld_call){.done = submit_for_ever, .user = group}));
        EXPECT_OK(colld_barrier(join_alone(client),
                                &(colld_call){.done = disconnect_when_done, .user = client}));
        AWAIT(callbacks_seen == 3 * round);
    }
}

START_TEST(a_callback_may_disconnect_but_not_leave_its_own_group)
{
    run_job("", (struct job_spec){.layout = "0", .run = close_from_callbacks});
}
END_TEST

static void disconnect_after_each_broadcast(struct rank *rank)
{
    for (int round = 0; round < ROUNDS; round++) {
        colld_client *client = connect_again(rank);
        colld_group *group;
        colld_request *request;
        int value = rank->rank ? -1 : round;
        EXPECT_OK(colld_join(client, "brief", rank->rank, rank->size, &rank->options, &group));
        EXPECT_OK(
            colld_broadcast(group, &value, 1, COLLD_I32, 0, &(colld_call){.request = &request}));
        EXPECT_OK(colld_wait(request, -1));
        colld_disconnect(client);
        EXPECT_OK(colld_wait(request, 0));
        colld_release(request);
        EXPECT(value == round);
    }
}

START_TEST(a_disconnect_right_after_a_call_fails_nobody)
{
    run_job("", (struct job_spec){.layout = layouts[_i], .run = disconnect_after_each_broadcast});
}
END_TEST

static void abort_joins_as_they_form(struct rank *rank)
{
    for (int round = 0; round < 4 * ROUNDS; round++) {
        colld_group *group;
        colld_request *request;
        struct text name;
        text_set(&name, "hasty-%d", round);
        EXPECT_OK(colld_join(rank->client, name.chars, 0, 1,
                             &(colld_join_options){.request = &request}, &group));
        usleep((useconds_t)round * 30); /* sweeps across the moment at which it forms */
        EXPECT_OK(colld_abort(group, NULL));
        EXPECT(colld_wait(request, -1) != COLLD_PENDING);
        EXPECT_STATUS(colld_group_status(group), COLLD_ERR_ABORTED);
        colld_release(request);
        EXPECT_OK(colld_leave(group));
    }
}

START_TEST(an_abort_may_race_with_the_end_of_a_join)
{
    run_job("", (struct job_spec){.layout = "0", .run = abort_joins_as_they_form});
}
END_TEST

static void *churn(void *client)
{
    for (uint32_t round = 0; round < ROUNDS; round++) {
        void *memory;
        colld_group *part;
        colld_group *group = join_alone(client);
        EXPECT_OK(colld_alloc(client, COLLD_HOST, 4096, &memory));
        EXPECT_OK(colld_all_reduce(group, memory, memory, 1024, COLLD_I32, COLLD_SUM,
                                   &(colld_call){.done = on_done}));
        EXPECT_OK(colld_free(memory));
        EXPECT_OK(colld_split(group, 0, 0, NULL, &part));
        EXPECT_OK(checked_sum(part, 50000, round));
        EXPECT_OK(colld_leave(group));
        EXPECT_OK(colld_leave(part));
    }
    return NULL;
}

static void share_a_client(struct rank *rank)
{
    pthread_t threads[4];
    for (int i = 0; i < 4; i++)
        threads[i] = start_thread(churn, rank->client);
    for (int i = 0; i < 4; i++)
        pthread_join(threads[i], NULL);
    EXPECT(callbacks_seen == 4 * ROUNDS);
}

START_TEST(threads_share_a_client)
{
    run_job("", (struct job_spec){.layout = "0", .run = share_a_client});
}
END_TEST

/* ---- The daemon's death ---- */

enum moment { SUBMITTING, WAITING, POLLING, JOINING, ALLOCATING, ABORTING, MOMENTS };

static void submit_past_a_full_queue(struct rank *rank)
{
    colld_call call = {.done = on_done, .user = (void *)COLLD_ERR_UNAVAILABLE};
    int accepted = 0;
    while (!colld_barrier(rank->group, &call))
        if (++accepted == QUEUE_ENTRIES)
            arrive(rank);
    AWAIT(callbacks_seen == accepted);
}

static void meet_the_daemons_end(struct rank *rank)
{
    enum moment moment = shared_state_of(rank)->variant;
    colld_request *request;
    colld_group *never;
    int *kept;
    void *memory;
    EXPECT_OK(colld_alloc(rank->client, COLLD_HOST, sizeof(int), (void **)&kept));
    *kept = 42;
    arrive(rank);
    await_phase(rank, 1);
    if (moment == SUBMITTING)
        submit_past_a_full_queue(rank);
    else
        arrive(rank);
    if (moment == WAITING)
        EXPECT_STATUS(colld_barrier(rank->group, NULL), COLLD_ERR_UNAVAILABLE);
    if (moment == POLLING && !colld_barrier(rank->group, &(colld_call){.request = &request})) {
        AWAIT(colld_wait(request, 0) == COLLD_ERR_UNAVAILABLE);
        colld_release(request);
    }
    if (moment == JOINING)
        EXPECT_STATUS(colld_join(rank->client, "never", 0, 2, NULL, &never), COLLD_ERR_UNAVAILABLE);
    if (moment == ALLOCATING)
        EXPECT_STATUS(colld_alloc(rank->client, COLLD_HOST, 1, &memory), COLLD_ERR_UNAVAILABLE);
    if (moment == ABORTING)
        EXPECT_OK(colld_abort(rank->group, NULL));
    EXPECT_STATUS(colld_group_status(rank->group), COLLD_ERR_UNAVAILABLE);
    EXPECT_ERROR_HAS(rank->cluster->daemons[0].socket);
    EXPECT(*kept == 42);
    EXPECT_OK(colld_free(kept));
    EXPECT_OK(colld_leave(rank->group));
}

/* The daemon is stopped first, so that each rank is in the middle of something. */
START_TEST(every_kind_of_wait_ends_when_the_daemon_dies_or_freezes)
{
    struct cluster *cluster = cluster_new(1, _i ? SHORT_PEER_TIMEOUT : "--peer-timeout 24h");
    struct scenario scenarios[MOMENTS];
    for (int i = 0; i < MOMENTS; i++)
        scenarios[i] = scenario_start_on(
            cluster, (struct job_spec){.layout = "0", .run = meet_the_daemons_end}, i);
    for (int i = 0; i < MOMENTS; i++)
        await_arrivals(&scenarios[i], 1);
    freeze(cluster->daemons[0].pid);
    for (int i = 0; i < MOMENTS; i++)
        set_phase(&scenarios[i], 1);
    for (int i = 0; i < MOMENTS; i++)
        await_arrivals(&scenarios[i], 2);
    if (!_i)
        cluster_end_daemon(cluster, 0, SIGKILL);
    for (int i = 0; i < MOMENTS; i++)
        job_wait(&scenarios[i].job);
    if (_i) {
        kill(cluster->daemons[0].pid, SIGCONT);
        AWAIT(cluster_status(cluster, 0, "clients") == 0);
    }
    cluster_free(cluster);
}
END_TEST

SUITE(safety)
{
    tcase_add_loop_test(tests, signals_disturb_no_call_and_reach_no_library_thread, 0, 2);
    tcase_add_loop_test(tests, a_child_cannot_harm_its_parents_handles_and_may_connect_anew, 0, 2);
    tcase_add_loop_test(tests, an_exit_without_leaving_is_seen_though_a_child_holds_the_socket, 0,
                        2);
    tcase_add_test(tests, leave_and_disconnect_end_other_threads_calls_and_joins);
    tcase_add_test(tests, a_callback_may_disconnect_but_not_leave_its_own_group);
    tcase_add_loop_test(tests, a_disconnect_right_after_a_call_fails_nobody, 0, 2);
    tcase_add_test(tests, an_abort_may_race_with_the_end_of_a_join);
    tcase_add_test(tests, threads_share_a_client);
    tcase_add_loop_test(tests, every_kind_of_wait_ends_when_the_daemon_dies_or_freezes, 0, 2);
}
