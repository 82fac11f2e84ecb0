#include "tests/support/usage.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#include "tests/support/process.h"

uint64_t usage_bytes(pid_t pid, const char *field)
{
    struct text path;
    struct text key;
    text_set(&path, "/proc/%d/status", pid);
    text_set(&key, "\n%s:", field);
    char *status = read_file(path.chars);
    const char *found = strstr(status, key.chars);
    EXPECT_MSG(found, "%s has no %s", path.chars, field);
    uint64_t kibibytes = strtoull(found + key.length, NULL, 10);
    free(status);
    return kibibytes << 10;
}

void usage_reset_peak(pid_t pid)
{
    struct text path;
    text_set(&path, "/proc/%d/clear_refs", pid);
    FILE *file = fopen(path.chars, "w");
    EXPECT(file && fputs("5", file) >= 0 && fclose(file) == 0);
}

uint64_t usage_cpu_ns(pid_t pid)
{
    clockid_t clock;
    struct timespec time;
    EXPECT(clock_getcpuclockid(pid, &clock) == 0 && clock_gettime(clock, &time) == 0);
    return (uint64_t)time.tv_sec * 1000000000 + (uint64_t)time.tv_nsec;
}

int usage_fds(pid_t pid)
{
    struct text path;
    text_set(&path, "/proc/%d/fd", pid);
    DIR *folder = opendir(path.chars);
    EXPECT(folder);
    int count = 0;
    for (const struct dirent *entry; (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    closedir(folder);
    return count;
}
