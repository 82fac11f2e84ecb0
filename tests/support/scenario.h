/* For tests that do something to a running job: its ranks say where they are, and wait for
 * the test to enter a phase. */
#pragma once

#include <stdatomic.h>

#include "tests/support/cluster.h"

/* Long enough that a busy machine does not pass for a frozen daemon. */
#define SHORT_PEER_TIMEOUT_MS 1000
#define SHORT_PEER_TIMEOUT "--peer-timeout 1s"
/* What a bound in a test allows for a busy machine. `make soak` measures the real times. */
#define SLACK_MS 3000

/* Shared by the test and its ranks. */
struct shared_state {
    atomic_int arrivals, phase;
    int variant; /* of a loop test */
};

struct scenario {
    struct cluster *cluster;
    struct test_job job;
    struct shared_state *shared;
};

/* A job on a cluster made for its layout. `spec.argument` becomes the shared state. */
struct scenario scenario_start_job(const char *flags, struct job_spec spec, int variant);
struct scenario scenario_start_on(struct cluster *cluster, struct job_spec spec, int variant);
struct scenario scenario_start(const char *flags, const char *layout,
                               void (*run)(struct rank *rank));
/* Fails unless the ranks and daemons that are left exit cleanly. */
void scenario_end(struct scenario *scenario);
void await_arrivals(const struct scenario *scenario, int count);
void set_phase(const struct scenario *scenario, int phase);
/* Waits for all other ranks to exit cleanly, and then kills this one. */
void await_others(struct scenario *scenario, int victim);
/* Returns once the test's child has stopped. */
void freeze(pid_t child);

/* Stops the one thread of that name in a child, and returns its id for thaw_thread(). */
pid_t freeze_thread(pid_t child, const char *name);
void thaw_thread(pid_t thread);

/* In a rank. */
struct shared_state *shared_state_of(const struct rank *rank);
void arrive(const struct rank *rank);
/* Arrives, and waits for the first arrival of every rank. */
void meet(const struct rank *rank);
void await_phase(const struct rank *rank, int phase);
void wait_to_be_killed(void) __attribute__((noreturn));
/* Zeroed memory, in pages of its own. */
void *pages_new(size_t bytes);
/* The thread that first touches the middle of these pages arrives, and stays until phase 1. */
void trap_middle(const struct rank *rank, void *pages, size_t bytes);

/* An all-reduce of values that differ by rank, index and `round`. A wrong result ends the process.
 */
colld_status checked_sum(colld_group *group, size_t count, uint32_t round);

/* A job that does checked sums until it is stopped, and must never see an error. */
struct scenario bystander_start(struct cluster *cluster, const char *layout);
void bystander_await_progress(const struct scenario *bystander, int sums);
void bystander_stop(struct scenario *bystander);

int64_t milliseconds_since(uint64_t start);
int count_in_log(const struct cluster *cluster, int daemon, const char *part);
int open_files(pid_t process);
/* Its mappings of memory that is shared with clients. */
int shared_mappings(pid_t process);
