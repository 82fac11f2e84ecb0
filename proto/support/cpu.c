#include "proto/support/cpu.h"

#include <sched.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/param.h>

#include "proto/support/text.h"

#define CGROUPS "/sys/fs/cgroup"

enum cpu_simd cpu_best_simd(void)
{
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
        __builtin_cpu_supports("avx512dq") && __builtin_cpu_supports("avx512vl"))
        return CPU_SIMD_AVX512;
    /* Every processor with AVX2 has F16C too. */
    if (__builtin_cpu_supports("avx2"))
        return CPU_SIMD_AVX2;
#endif
    return CPU_SIMD_PORTABLE;
}

/* The `index`th number in a file; zero or less for none, as for "max". */
static long long read_number(const char *folder, const char *name, int index)
{
    struct text path;
    text_set(&path, "%s/%s", folder, name);
    char line[64] = "";
    FILE *file = fopen(path.chars, "re");
    if (!file)
        return 0;
    char *at = fgets(line, sizeof(line), file);
    fclose(file);
    long long number = 0;
    while (at && index-- >= 0)
        number = strtoll(at, &at, 10);
    return number;
}

/* Lowers `least` to the limits of a cgroup and its ancestors. Workers poll, so a part of a CPU
 * counts for nothing. In a container the path may not exist, and the limit is then at the root. */
static uint64_t cgroup_limit(char *path, bool unified, uint64_t least)
{
    for (char *end = strchr(path, '\0'); end; end = strrchr(path, '/')) {
        struct text folder;
        *end = '\0';
        text_set(&folder, "%s%s", unified ? CGROUPS : CGROUPS "/cpu", path);
        long long quota = read_number(folder.chars, unified ? "cpu.max" : "cpu.cfs_quota_us", 0);
        long long period =
            read_number(folder.chars, unified ? "cpu.max" : "cpu.cfs_period_us", unified);
        if (quota > 0 && period > 0)
            least = MIN(least, (uint64_t)(quota / period));
    }
    return least;
}

unsigned cpu_usable(void)
{
    cpu_set_t allowed;
    uint64_t count = sched_getaffinity(0, sizeof(allowed), &allowed) ? 1 : CPU_COUNT(&allowed);
    FILE *cgroups = fopen("/proc/self/cgroup", "re");
    /* Lines are "0::/path", or in cgroup v1 such as "4:cpu,cpuacct:/path". */
    for (char line[TEXT_MAX]; cgroups && fgets(line, sizeof(line), cgroups);) {
        char *rest = line;
        strsep(&rest, ":");
        char *controllers = strsep(&rest, ":");
        bool unified = rest && !*controllers;
        while (rest && controllers)
            if (strcmp(strsep(&controllers, ","), unified ? "" : "cpu") == 0)
                count = cgroup_limit(strsep(&rest, "\n"), unified, count);
    }
    if (cgroups)
        fclose(cgroups);
    return (unsigned)MAX(count, 1);
}
