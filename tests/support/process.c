#include "tests/support/process.h"

#include <errno.h>
#include <fcntl.h>
#include <glob.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/support/clock.h"

#define AWAIT_LIMIT_NS UINT64_C(60000000000)

void expect_failed(const char *file, int line, const char *format, ...)
{
    struct text message = {0};
    va_list args;
    va_start(args, format);
    text_vadd(&message, format, args);
    va_end(args);
    fprintf(stderr, "%s:%d: pid %d: %s\n", file, line, getpid(), message.chars);
    _exit(EXIT_FAILURE);
}

struct text build_path(const char *relative)
{
    char self[PATH_MAX] = "";
    struct text path;
    EXPECT(readlink("/proc/self/exe", self, sizeof(self) - 1) > 0);
    text_set(&path, "%s/%s", dirname(dirname(self)), relative);
    return path;
}

bool has_running_thread(pid_t process, const char *name)
{
    struct text pattern;
    struct text ending;
    glob_t threads = {0};
    bool running = false;
    text_set(&pattern, "/proc/%d/task/*/stat", process);
    text_set(&ending, "%s) ", name);
    glob(pattern.chars, GLOB_NOSORT, NULL, &threads);
    for (size_t i = 0; i < threads.gl_pathc; i++) {
        char *stat = read_file(threads.gl_pathv[i]);
        const char *found = strstr(stat, ending.chars);
        if (found && strtol(stat, NULL, 10) != gettid())
            running |= found[ending.length] == 'R' || found[ending.length] == 'D';
        free(stat);
    }
    globfree(&threads);
    return running;
}

long system_call_of(pid_t thread)
{
    struct text path;
    text_set(&path, "/proc/%d/syscall", thread);
    char *line = read_file(path.chars);
    EXPECT(*line);
    long call = strncmp(line, "running", strlen("running")) ? strtol(line, NULL, 10) : -1;
    free(line);
    return call;
}

static pid_t fork_at_once(void)
{
    fflush(NULL);
    pid_t child = fork();
    EXPECT(child >= 0);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        /* Check's handlers would pass these on to the whole test. */
        signal(SIGTERM, SIG_DFL);
        signal(SIGINT, SIG_DFL);
        signal(SIGALRM, SIG_DFL);
    }
    return child;
}

pid_t fork_bound(void)
{
    AWAIT(!has_running_thread(getpid(), ""));
    return fork_at_once();
}

pid_t shell_start(const char *command, int output)
{
    char *script;
    EXPECT(asprintf(&script, "PATH=\"$1:$PATH\"; shift; %s", command) >= 0);
    struct text programs = build_path("bin");
    pid_t child = fork_at_once();
    if (child == 0) { /* which must not allocate */
        if (output >= 0) {
            dup2(output, STDOUT_FILENO);
            dup2(output, STDERR_FILENO);
        }
        execl("/bin/sh", "sh", "-c", script, "sh", programs.chars, (char *)NULL);
        _exit(127);
    }
    free(script);
    return child;
}

int wait_for_exit(pid_t child)
{
    int how;
    while (waitpid(child, &how, 0) < 0)
        EXPECT(errno == EINTR);
    return WIFSIGNALED(how) ? 128 + WTERMSIG(how) : WEXITSTATUS(how);
}

static char *read_stream(FILE *stream)
{
    char *text = NULL;
    size_t bytes = 0;
    char block[4096];
    FILE *sink = open_memstream(&text, &bytes);
    EXPECT(sink);
    for (size_t got; stream && (got = fread(block, 1, sizeof(block), stream));)
        fwrite(block, 1, got, sink);
    fclose(sink);
    if (stream)
        fclose(stream);
    return text;
}

char *read_file(const char *path)
{
    return read_stream(fopen(path, "re"));
}

struct output shell(const char *format, ...)
{
    char *command;
    int ends[2];
    va_list args;
    va_start(args, format);
    EXPECT(vasprintf(&command, format, args) >= 0);
    va_end(args);
    EXPECT(pipe2(ends, O_CLOEXEC) == 0);
    pid_t child = shell_start(command, ends[1]);
    free(command);
    close(ends[1]);
    char *text = read_stream(fdopen(ends[0], "r"));
    return (struct output){wait_for_exit(child), text};
}

void *shared_memory(size_t bytes)
{
    void *memory = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    EXPECT(memory != MAP_FAILED);
    return memory;
}

void await_pause(uint64_t *since, const char *condition, const char *file, int line)
{
    if (!*since)
        *since = clock_now();
    if (clock_now() - *since > AWAIT_LIMIT_NS)
        expect_failed(file, line, "never came true: %s", condition);
    usleep(1000);
}
