/* Processes, files and waiting, for tests. Every child dies with the test. */
#pragma once

#include <stdbool.h>
#include <stdint.h>
#include <sys/types.h>

#include "proto/support/text.h"

/* The path of something in the build folder that this test belongs to, such as "bin/colld". */
struct text build_path(const char *relative);

/* Whether a thread whose name ends with `name`, other than the caller, is not asleep. */
bool has_running_thread(pid_t process, const char *name);
/* The one that it is blocked or stopped in, or -1. */
long system_call_of(pid_t thread);
/* Like fork(), and fails the test if it cannot. It waits for the caller's other threads to sleep:
 * a lock that one held in AddressSanitizer's allocator would be held for ever in the child. */
pid_t fork_bound(void);
/* Starts a shell command, with the build's bin/ first in PATH, whatever other threads are doing.
 * It prints to `output`, or with -1 where the caller does. */
pid_t shell_start(const char *command, int output);
/* The exit status, or 128 plus the signal. */
int wait_for_exit(pid_t child);

struct output {
    int status;
    char *text; /* standard output and error together; the caller frees it */
};
/* shell_start(), and waits for the end. */
struct output shell(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* The caller frees it. Empty if the file cannot be read. */
char *read_file(const char *path);
/* Zeroed memory that children share with their parent. */
void *shared_memory(size_t bytes);

/* Naps, and ends the process if the wait that began at `*since` has gone on for a minute. */
void await_pause(uint64_t *since, const char *condition, const char *file, int line);
/* Waits for a condition, in the test or in any process of its. */
#define AWAIT(condition)                                                                           \
    for (uint64_t since_ = 0; !(condition);)                                                       \
    await_pause(&since_, #condition, __FILE__, __LINE__)

/* For processes other than the test's own, where Check's assertions do not work. */
void expect_failed(const char *file, int line, const char *format, ...)
    __attribute__((format(printf, 3, 4), noreturn));
#define EXPECT_MSG(condition, ...)                                                                 \
    ((condition) ? (void)0 : expect_failed(__FILE__, __LINE__, __VA_ARGS__))
#define EXPECT(condition) EXPECT_MSG(condition, "%s", #condition)
