#include "tests/support/process.h"

#include <errno.h>
#include <libgen.h>
#include <limits.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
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

pid_t fork_bound(void)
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
    char *path;
    int ends[2];
    va_list args;
    va_start(args, format);
    EXPECT(vasprintf(&command, format, args) >= 0);
    va_end(args);
    EXPECT(pipe(ends) == 0);
    pid_t child = fork_bound();
    if (child == 0) {
        EXPECT(asprintf(&path, "%s:%s", build_path("bin").chars, getenv("PATH")) >= 0);
        setenv("PATH", path, 1);
        dup2(ends[1], STDOUT_FILENO);
        dup2(ends[1], STDERR_FILENO);
        close(ends[0]);
        close(ends[1]);
        execl("/bin/sh", "sh", "-c", command, (char *)NULL);
        _exit(127);
    }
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
