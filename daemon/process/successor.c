#include "daemon/process/successor.h"

#include <errno.h>
#include <fcntl.h>
#include <linux/close_range.h>
#include <signal.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#include "daemon/base/util.h"

/* Returns a descriptor, or -1 with errno set. */
static int write_state(const Handover__State *state)
{
    size_t bytes = handover__state__get_packed_size(state);
    int fd = memfd_create("colld-handover", MFD_CLOEXEC);
    if (fd < 0)
        return -1;
    errno = posix_fallocate(fd, 0, (off_t)bytes);
    void *file = errno ? MAP_FAILED : mmap(NULL, bytes, PROT_WRITE, MAP_SHARED, fd, 0);
    if (file == MAP_FAILED) {
        close(fd);
        return -1;
    }
    handover__state__pack(state, file);
    munmap(file, bytes);
    return fd;
}

/* Returns an errno. */
static int spawn_trial(struct successor *successor, int input)
{
    size_t count = 0;
    while (successor->argv[count])
        count++;
    char **argv =
        memcpy(xcalloc(count + 2, sizeof(char *)), successor->argv, count * sizeof(char *));
    argv[count] = "--" TRIAL_FLAG;
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, input, STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, successor->output, STDOUT_FILENO);
    posix_spawn_file_actions_adddup2(&actions, successor->output, STDERR_FILENO);
    sigset_t none;
    sigemptyset(&none);
    posix_spawnattr_t attributes;
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK);
    int error =
        posix_spawn(&successor->trial, successor->path, &actions, &attributes, argv, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    free(argv);
    return error;
}

bool successor_start_trial(struct successor *successor, const Handover__State *state,
                           struct text *why)
{
    struct stat file;
    int input = stat(successor->path, &file) ? -1 : write_state(state);
    successor->output = input < 0 ? -1 : memfd_create("colld-trial", MFD_CLOEXEC);
    int error = successor->output < 0 ? errno : spawn_trial(successor, input);
    if (input >= 0)
        close(input);
    if (successor->output >= 0 && !error) {
        successor->device = file.st_dev;
        successor->inode = file.st_ino;
        return true;
    }
    text_set(why, "cannot run %s: %s", successor->path, strerror(error));
    if (successor->output >= 0)
        close(successor->output);
    successor->trial = 0;
    return false;
}

/* The last line that it has written. */
static struct text last_line(int fd)
{
    struct text line = {0};
    char tail[TEXT_MAX];
    off_t start = lseek(fd, 0, SEEK_END) - (off_t)sizeof(tail);
    ssize_t got = pread(fd, tail, sizeof(tail), start > 0 ? start : 0);
    if (got > 0) {
        const char *newline = memrchr(tail, '\n', (size_t)got - 1);
        const char *first = newline ? newline + 1 : tail;
        text_set(&line, "%.*s", (int)(tail + got - first), first);
    }
    return line;
}

bool successor_poll_trial(struct successor *successor, struct text *why)
{
    int status = 0;
    if (waitpid(successor->trial, &status, WNOHANG) == 0)
        return false;
    struct text line = last_line(successor->output);
    close(successor->output);
    successor->trial = 0;
    *why = (struct text){0};
    if (WIFSIGNALED(status))
        text_set(why, "%s died in its trial run: %s", successor->path, strsignal(WTERMSIG(status)));
    else if (strstr(line.chars, TRIAL_FLAG) || !line.length)
        text_set(why, "%s is not a colld that can take over from another", successor->path);
    else if (status || strcmp(line.chars, TRIAL_PASSED) != 0)
        text_set(why, "%s failed its trial run: %.*s", successor->path,
                 (int)strcspn(line.chars, "\n"), line.chars);
    return true;
}

void successor_end_trial(struct successor *successor)
{
    if (!successor->trial)
        return;
    kill(successor->trial, SIGKILL);
    waitpid(successor->trial, NULL, 0);
    close(successor->output);
    successor->trial = 0;
}

void successor_pass_descriptors(const Handover__State *state, bool passed)
{
    /* A library's descriptor that stayed open could keep a GPU's context alive. */
    if (passed)
        syscall(SYS_close_range, STDERR_FILENO + 1, ~0U, CLOSE_RANGE_CLOEXEC);
    for (size_t i = 0; i < state->n_descriptors; i++)
        fcntl(state->descriptors[i], F_SETFD, passed ? 0 : FD_CLOEXEC);
}

/* Returns an errno. */
static int become(const struct successor *successor, const Handover__State *state, int state_fd,
                  int old_binary)
{
    size_t count = 0;
    while (environ[count])
        count++;
    char **variables = memcpy(xcalloc(count + 2, sizeof(char *)), environ, count * sizeof(char *));
    struct text variable;
    text_set(&variable, HANDOVER_VARIABLE "=%d %d", state_fd, old_binary);
    variables[count] = variable.chars;

    successor_pass_descriptors(state, true);
    fcntl(state_fd, F_SETFD, 0);
    fcntl(old_binary, F_SETFD, 0);
    execve(successor->path, successor->argv, variables);
    int error = errno;
    successor_pass_descriptors(state, false);
    free(variables);
    return error;
}

void successor_exec(const struct successor *successor, const Handover__State *state,
                    struct text *why)
{
    struct stat file;
    if (stat(successor->path, &file) || file.st_dev != successor->device ||
        file.st_ino != successor->inode) {
        text_set(why, "%s has been replaced again since its trial run", successor->path);
        return;
    }
    int old_binary = open("/proc/self/exe", O_PATH | O_CLOEXEC);
    int state_fd = old_binary < 0 ? -1 : write_state(state);
    if (state_fd < 0) {
        text_set(why, "cannot %s: %s", old_binary < 0 ? "open /proc/self/exe" : "save the state",
                 strerror(errno));
    } else {
        int error = become(successor, state, state_fd, old_binary);
        text_set(why, "cannot run %s: %s", successor->path, strerror(error));
        close(state_fd);
    }
    if (old_binary >= 0)
        close(old_binary);
}
